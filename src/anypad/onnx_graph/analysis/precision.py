"""Check that a tensor's type can hold its expressions without rounding or overflow."""

import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from anypad.core.sizes import Size
from anypad.onnx_graph.analysis.facts import LONGEST_AXIS, Dimension, Fact, Origin
from anypad.onnx_graph.analysis.scalars import ELEMENTWISE, Condition
from anypad.sizes.bounds import Bound
from anypad.sizes.reals import FLOAT32_EXACT, NotUnderstood, Real
from anypad.sizes.symbols import Symbolic, bounds, operation, terms, unknowns

_EXACT = {
    ir.DataType.INT64: 2**63,
    ir.DataType.DOUBLE: 2**52,
    ir.DataType.INT32: 2**31,
    ir.DataType.FLOAT: FLOAT32_EXACT,
}
# An expression that grows faster, like `n * 22050`, overflows or rounds at everyday lengths.
_STEEPEST = 8


def exact_below(fact: Fact, origins: Mapping[Symbolic, Origin]) -> float:
    """The length under which the fact's content is exact. Raises NotUnderstood if it is low."""
    limit = math.inf
    if fact.content is None or fact.constant is not None or fact.dtype not in _EXACT:
        return limit
    room = _EXACT[fact.dtype]
    for x in fact.content.flat:
        if isinstance(x, Condition):
            raise NotUnderstood
        size = x.ratio()[0] if isinstance(x, Real) else x
        low, high = bounds(size)
        if (-room <= low and high < room) or (room > 2**31 and _peak(size, LONGEST_AXIS) < room):
            continue
        # Only a length with no stated end may be taken to be short, and the report says so.
        open_ended = [symbol for symbol in unknowns(size) if bounds(symbol)[1] == math.inf]
        if room > 2**31 or not open_ended:
            raise NotUnderstood
        if not all(isinstance(origins.get(symbol), Dimension) for symbol in open_ended):
            raise NotUnderstood
        fitting = (room // k for k in range(1, 2 * _STEEPEST + 1))
        longest = next((n for n in fitting if _peak(size, n - 1) < room), None)
        if longest is None:
            raise NotUnderstood
        limit = min(limit, longest)
    return limit


def may_be_vast(node: ir.Node, inputs: Sequence[Fact | None], result: Fact) -> bool:
    """A sum or a product that could not be followed may have overflowed, or come near to it."""
    if result.dtype != ir.DataType.INT64 or node.op_type in ("Mod", "Shape", "Size"):
        return False
    grows = node.op_type in ("Add", "Mul", "Sub") and not result.folded
    return grows or any(fact.vast for fact in inputs if fact is not None)


def regroups_a_vast_value(node: ir.Node, inputs: Sequence[Fact | None]) -> bool:
    """Whether simplifying may overflow: `3 * (v % 7) % 7` is `3 * v % 7` only if that fits."""
    computes = node.op_type in ELEMENTWISE or node.op_type in ("Clip", "Mod", "Range")
    return computes and any(fact.vast for fact in inputs if fact is not None)


def stays_small(fact: Fact) -> bool:
    """Whether float32 holds these integers, at lengths up to a million."""
    sizes = None if fact.content is None else fact.content.ravel().tolist()
    return sizes is not None and all(_peak(size, 2**20) <= 2**24 for size in sizes)


def _peak(size: Size, longest: int) -> Bound:
    """A bound on the size's magnitude, if each unknown with no end stays within `longest`."""
    return sum(
        math.prod((_factor_peak(factor, longest) for factor in factors), start=abs(scale))
        for scale, factors in terms(size)
    )


def _factor_peak(factor: Symbolic, longest: int) -> Bound:
    low, high = bounds(factor)
    peak = max(-low, high)
    if peak < math.inf:
        return peak
    found = operation(factor)
    if found is None:
        return max(longest, low, -high)
    return max(_peak(operand, longest) for operand in found[1:])
