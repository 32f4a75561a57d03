"""Find ranges of sizes in which a condition is proved, for a target that cannot compute it."""

import bisect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import sympy

from anypad.sizes.bounds import Span
from anypad.sizes.expressions import Expr
from anypad.sizes.prover import Domain

_LONGEST = 2**31 - 1


def box_around_example(condition: Expr, spans: Mapping[Expr, Span]) -> Expr:
    """Bounds on each symbol, which together imply the condition. It must hold at the example."""
    own = {symbol: span for symbol, span in spans.items() if symbol in condition.free_symbols}
    box = {s: replace(span, low=span.example, high=span.example) for s, span in own.items()}

    def is_proved(symbol: Expr, end: str, size: int) -> bool:
        moved = replace(box[symbol], **{end: size})
        return Domain(box | {symbol: moved}).proves(condition)

    bounds = []
    for symbol, span in own.items():
        low = farthest(span.example, span.low, partial(is_proved, symbol, "low"))
        box[symbol] = replace(box[symbol], low=low)
        top = int(min(span.high, _LONGEST))
        high = farthest(span.example, top, partial(is_proved, symbol, "high"))
        box[symbol] = replace(box[symbol], high=high)
        if low > span.low:
            bounds.append(symbol >= low)
        if high < top:
            bounds.append(symbol <= high)
    return sympy.And(*bounds)


def farthest(start: int, end: int, holds: Callable[[int], bool]) -> int:
    """The size nearest to `end` up to which it holds, by bisection. It holds at `start`."""
    step = 1 if end >= start else -1
    sizes = range(start, end + step, step)
    return sizes[bisect.bisect_left(sizes, True, lo=1, key=lambda size: not holds(size)) - 1]
