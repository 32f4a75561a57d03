"""At which of a model's declared sizes a condition on its lengths holds."""

import contextlib
import math
from typing import Any

import numpy as np

from anypad.core.sizes import Size
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.sizes.symbols import (
    SYMBOLS,
    Symbolic,
    bounds,
    denominator,
    operation,
    substitute,
    terms,
    unknown,
    unknowns,
)

_SCANNED = 16_384
"""So many sizes of an axis are worked through, from its lowest."""
_OPERATIONS: dict[str, np.ufunc] = {"mod": np.mod, "floordiv": np.floor_divide, "max": np.maximum}


class Reach:
    def __init__(self, facts: Analysis) -> None:
        self._facts = facts
        self._values: dict[Symbolic, Any] = {}
        self._beyond: dict[Symbolic, Size] = {}
        """Each unknown again, with the bounds that it has past the scanned sizes."""
        self._axes: dict[Symbolic, set[Symbolic]] = {axis: {axis} for axis in facts.input_axes}
        for symbol, size in facts.definitions.items():
            if (axes := self._axes_of(size)) is not None:
                self._axes[symbol] = axes

    def where(self, margin: Size) -> str:
        """Such as `at n = 4, 8, 12 and more`. Empty only if `margin >= 0` never holds."""
        if SYMBOLS.proves(margin, -1):
            return ""
        if isinstance(margin, int):
            return "at the declared sizes"
        if len(axes := self._axes_of(margin) or set()) == 1:
            (axis,) = axes
            name, sizes = self._facts.input_axes[axis]
            low, high, multiple = sizes.low, sizes.high, sizes.multiple
            with np.errstate(all="ignore"), contextlib.suppress(OverflowError):
                self._define(margin)
                if (hits := self._evaluate(margin) >= 0).any():
                    return f"at {name} = {_listed(np.unique(self._values[axis][hits]), multiple)}"
                scanned_all = high - low < _SCANNED * multiple
                if scanned_all or SYMBOLS.proves(substitute(margin, self._beyond), -1):
                    return ""
        return "at sizes that could not be ruled out"

    def _axes_of(self, size: Size) -> set[Symbolic] | None:
        """The input axes that decide a size. None if something else has a say."""
        parts = [self._axes.get(symbol) for symbol in unknowns(size)]
        return None if None in parts else set().union(*filter(None, parts))

    def _define(self, size: Size) -> None:
        # Without recursion: a chain of definitions is as deep as the model.
        pending = list(unknowns(size))
        while pending:
            symbol = pending[-1]
            if symbol in self._facts.input_axes:
                sizes = self._facts.input_axes[symbol][1]
                low, high, multiple = sizes.low, sizes.high, sizes.multiple
                last = int(min(high, low + _SCANNED * multiple)) // multiple
                self._values[symbol] = np.minimum(low // multiple + np.arange(_SCANNED), last)
                self._beyond.setdefault(symbol, unknown("count", last, bounds(symbol)[1]))
            elif symbol not in self._values:
                definition = self._facts.definitions[symbol]
                if missing := unknowns(definition) - self._values.keys():
                    pending += missing
                    continue
                self._values[symbol] = self._evaluate(definition)
                self._beyond[symbol] = unknown(
                    "length", *bounds(substitute(definition, self._beyond))
                )
            pending.pop()

    def _evaluate(self, size: Size) -> Any:
        divisor = denominator(size)
        parts = terms(size * divisor)
        return sum(math.prod(map(self._factor, f), start=int(k)) for k, f in parts) // divisor

    def _factor(self, factor: Symbolic) -> Any:
        if (found := operation(factor)) is None:
            return self._values[factor]
        return _OPERATIONS[found[0]](*map(self._evaluate, found[1:]))


def _listed(counts: Any, multiple: int) -> str:
    sizes = (counts * multiple).tolist()
    if len(sizes) > 3 and counts[-1] - counts[0] == len(sizes) - 1 < _SCANNED - 1:
        return f"{sizes[0]} to {sizes[-1]}"
    return ", ".join(map(str, sizes[:3])) + " and more" * (len(sizes) > 3)
