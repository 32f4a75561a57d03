"""Find ranges of sizes in which a condition is proved, for a target that cannot compute it."""

import bisect
from collections.abc import Mapping
from dataclasses import replace

import sympy

from anypad.sizes.bounds import Span
from anypad.sizes.expressions import Expr
from anypad.sizes.prover import Domain

_LONGEST = 2**31 - 1


def box_around_example(condition: Expr, spans: Mapping[Expr, Span]) -> Expr:
    """Bounds on each symbol, which together imply the condition. It must hold at the example."""
    own = {symbol: span for symbol, span in spans.items() if symbol in condition.free_symbols}
    box = {s: replace(span, low=span.example, high=span.example) for s, span in own.items()}
    bounds = []
    for symbol, span in own.items():
        low = _farthest(condition, box, symbol, "low", range(span.example, span.low - 1, -1))
        box[symbol] = replace(box[symbol], low=low)
        top = int(min(span.high, _LONGEST))
        high = _farthest(condition, box, symbol, "high", range(span.example, top + 1))
        box[symbol] = replace(box[symbol], high=high)
        if low > span.low:
            bounds.append(symbol >= low)
        if high < top:
            bounds.append(symbol <= high)
    return sympy.And(*bounds)


def _farthest(condition: Expr, box: dict[Expr, Span], symbol: Expr, end: str, sizes: range) -> int:
    """The last of the sizes to which one end of the box can move. It stands at the first."""

    def is_unproved(size: int) -> bool:
        moved = replace(box[symbol], **{end: size})
        return not Domain(box | {symbol: moved}).proves(condition)

    return sizes[bisect.bisect_left(sizes, True, lo=1, key=is_unproved) - 1]
