"""Find narrower ranges, around the example, in which a condition is proved to hold."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import sympy

from anypad.sizes.bounds import Span
from anypad.sizes.expressions import Expr, Mod
from anypad.sizes.prover import Domain

_LARGEST_MULTIPLE = 512
_FARTHEST = 2**31 - 1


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
        box[symbol] = _example_alone(spans[symbol]), 1
    if not holds(box):
        return {}
    for symbol in box:
        box[symbol] = _widest(spans[symbol], lambda sizes, s=symbol: holds(box | {s: sizes}))  # type: ignore[misc]
    return box


def working_condition(spans: dict[Expr, Span], condition: Expr) -> Expr:
    """The working range as bounds and multiples, for a target that cannot compute the condition."""
    box = working_range(spans, (), condition)
    parts = []
    for symbol in (symbol for symbol in spans if symbol in condition.free_symbols):
        declared = spans[symbol]
        span, step = box.get(symbol, (_example_alone(declared), 1))
        if span.low > declared.low:
            parts.append(symbol >= span.low)
        if span.high < min(declared.high, _FARTHEST):
            parts.append(symbol <= int(span.high))
        if step > 1:
            parts.append(sympy.Eq(Mod(symbol, step), 0))
    return sympy.And(*parts)


def _example_alone(span: Span) -> Span:
    return replace(span, low=span.example, high=span.example)


def _widest(declared: Span, holds: Callable[[tuple[Span, int]], bool]) -> tuple[Span, int]:
    """The sizes around the example, or else the whole span's multiples if those are more."""
    example, top = declared.example, int(min(declared.high, _FARTHEST))
    low = _farthest(example, declared.low, lambda n: holds((Span(n, example, example), 1)))
    high: float = declared.high
    if not holds((replace(declared, low=low), 1)):
        high = _farthest(example, max(top, example), lambda n: holds((Span(low, n, example), 1)))
    for step in range(2, min(example, _LARGEST_MULTIPLE) + 1):
        is_more = (top - declared.low) // step > min(high, top) - low
        if example % step == 0 and is_more and holds((declared, step)):
            last = declared.high if declared.high == math.inf else declared.high // step * step
            return Span(-(-declared.low // step) * step, last, example), step
    return Span(low, high, example), 1


def _farthest(start: int, end: int, holds: Callable[[int], bool]) -> int:
    """The size nearest to `end` up to which it holds, by bisection. It holds at `start`."""
    step = 1 if end >= start else -1
    sizes = range(start, end + step, step)
    return sizes[bisect.bisect_left(sizes, True, lo=1, key=lambda size: not holds(size)) - 1]
