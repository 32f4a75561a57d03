"""Find narrower ranges, around the example, in which a condition is proved to hold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import sympy

from anypad.sizes.bounds import Span
from anypad.sizes.boxes import farthest
from anypad.sizes.expressions import Expr, Mod
from anypad.sizes.prover import Domain

_LARGEST_MULTIPLE = 512
_FARTHEST = 2**20


def working_range(
    spans: dict[Expr, Span], declared: Sequence[Expr], condition: Expr
) -> dict[Expr, tuple[Span, int]]:
    """For each symbol of the condition, its span and its multiple. Empty if none was found.

    Args:
        declared: What is known of the sizes beside their spans.
    """

    def holds(box: dict[Expr, tuple[Span, int]]) -> bool:
        domain = Domain(spans | {symbol: span for symbol, (span, _) in box.items()})
        for known in declared:
            domain.assume(known)
        multiples = (sympy.Eq(Mod(symbol, step), 0) for symbol, (_, step) in box.items())
        return domain.proves(condition, sympy.And(*multiples))

    box = {}
    for symbol in (symbol for symbol in spans if symbol in condition.free_symbols):
        example = spans[symbol].example
        box[symbol] = Span(example, example, example), 1
    if not holds(box):
        return {}
    for symbol in box:
        box[symbol] = _widest(spans[symbol], lambda sizes, s=symbol: holds(box | {s: sizes}))  # type: ignore[misc]
    return box


def _widest(declared: Span, holds: Callable[[tuple[Span, int]], bool]) -> tuple[Span, int]:
    """The sizes around the example, or else the whole span's multiples if those are more."""
    example, top = declared.example, int(min(declared.high, _FARTHEST))
    low = farthest(example, declared.low, lambda n: holds((Span(n, example, example), 1)))
    high: float = declared.high
    if not holds((replace(declared, low=low), 1)):
        high = farthest(example, max(top, example), lambda n: holds((Span(low, n, example), 1)))
    for step in range(2, min(example, _LARGEST_MULTIPLE) + 1):
        is_more = (top - declared.low) // step > min(high, top) - low
        if example % step == 0 and is_more and holds((declared, step)):
            last = declared.high if declared.high == math.inf else declared.high // step * step
            return Span(-(-declared.low // step) * step, last, example), step
    return Span(low, high, example), 1
