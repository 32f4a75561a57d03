"""Find the declared sizes of a model's inputs at which a condition on its lengths holds."""

import contextlib

import numpy as np
import sympy

from anypad.core.sizes import Size
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.sizes.evaluate import Table, Untabulated, table
from anypad.sizes.prover import UNKNOWNS
from anypad.sizes.symbols import SYMBOLS, Symbolic

_LISTED_FROM = 16_384
"""The sizes that a message names are taken from so many of an axis's lowest."""


def sizes_where(margin: Size, facts: Analysis) -> str | None:
    """Where `margin >= 0` holds, such as `at n = 4, 8, 12 and more`. None only if it never does."""
    if SYMBOLS.proves(margin, -1):
        return None
    if isinstance(margin, int):
        return "at the declared sizes"
    condition = sympy.Ge(facts.expanded(margin), 0, evaluate=False)
    if UNKNOWNS.possible(condition) is False:
        return None
    symbols = [Symbolic(symbol) for symbol in condition.free_symbols]
    if not symbols:
        return "at the declared sizes"
    if len(symbols) == 1 and symbols[0] in facts.input_axes:
        name, sizes = facts.input_axes[symbols[0]]
        # The axis's unknown counts multiples.
        first = sizes.low // sizes.multiple
        last = min(sizes.high, sizes.low + (_LISTED_FROM - 1) * sizes.multiple)
        counts = np.arange(first, int(last) // sizes.multiple + 1)
        with contextlib.suppress(Untabulated):
            hits = counts[table(condition, counts)]
            if hits.size:
                return f"at {name} = {_listed(hits, sizes.multiple)}"
    return "at sizes that could not be ruled out"


def _listed(counts: Table, multiple: int) -> str:
    sizes = (counts * multiple).tolist()
    first_three = ", ".join(map(str, sizes[:3]))
    if len(sizes) <= 3:
        return first_three
    is_one_run = counts[-1] - counts[0] == len(sizes) - 1
    if is_one_run and len(sizes) < _LISTED_FROM:
        return f"{sizes[0]} to {sizes[-1]}"
    return f"{first_three} and more"
