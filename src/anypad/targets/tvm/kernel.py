"""Write a pad as one TIR kernel, which reads nothing out of bounds at any size."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from tvm import te, tirx

from anypad.core.sizes import IndexOp, Size, is_known
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.builder import Builder
from anypad.lowering.indices import axis_indices
from anypad.sizes.symbols import SYMBOLS
from anypad.targets.tvm import hooks
from anypad.targets.tvm.hooks import Expr
from anypad.targets.tvm.sizes import Sizes, integer

TIR_OPERATORS: dict[IndexOp, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": tirx.min,
    "max": tirx.max,
}


def emit_kernel(builder: Any, sizes: Sizes, x: Expr, spec: PadSpec, fill: Expr) -> Expr:
    """`fill` is a 0-d tensor of the data's type. It also stands in for an empty axis's elements."""
    shape = list(x.ty.shape)
    pads, widths = [], []
    for pad in spec.active:
        length = pad.output_length(sizes.length(shape[pad.axis]))
        # A pad with no result may stand in a branch that is never taken, and must still compile.
        shape[pad.axis] = sizes.expression(max(length, 0) if is_known(length) else length)
        crops = not (SYMBOLS.proves(0, pad.before) and SYMBOLS.proves(0, pad.after))
        pads.append(replace(pad, crop_first=pad.crop_first and crops))
        widths.append((sizes.expression(pad.before), sizes.expression(pad.after)))

    # TVM gives the kernel its own copy of each variable, so the sizes come in as arguments.
    def kernel(data: Any, value: Any, lengths: list[Expr], pairs: list[tuple[Expr, Expr]]) -> Any:
        own = [replace(p, before=b, after=a) for p, (b, a) in zip(pads, pairs, strict=True)]
        return te.compute(lengths, lambda *index: _element(data, value, own, index), "padded")

    return hooks.emit_fusable(builder, "pad", kernel, x, fill, shape, widths)


def emit_gather(builder: Any, x: Expr, axis: int, index: Expr, fill: Expr) -> Expr:
    """`take`, with each index kept within the axis."""

    def kernel(data: Any, positions: Any, value: Any, lengths: list[Expr]) -> Any:
        def element(*at: Expr) -> Expr:
            last = data.shape[axis] - 1
            position = tirx.max(tirx.min(positions[at[axis]].astype("int64"), last), 0)
            source = (*at[:axis], position, *at[axis + 1 :])
            return tirx.if_then_else(last >= 0, data[source], value[()])

        return te.compute(lengths, element, "gathered")

    shape = [index.ty.shape[0] if i == axis else n for i, n in enumerate(x.ty.shape)]
    return hooks.emit_fusable(builder, "gather", kernel, x, index, fill, shape)


def _element(data: Any, fill: Any, pads: list[AxisPad], index: Sequence[Expr]) -> Expr:
    source, readable = list(index), []
    for pad in pads:
        length, position = data.shape[pad.axis], index[pad.axis] - pad.before
        inside = tirx.all(position >= 0, position < length)
        if pad.mode == "constant":
            source[pad.axis] = position
            readable.append(inside)
            continue
        scalars = _Scalars(index[pad.axis])
        border = axis_indices(cast(Builder[Expr], scalars), scalars, pad, length)
        # Most elements are inside, and need no division.
        source[pad.axis] = tirx.if_then_else(inside, position, border)
        readable.append(length > 0)
    return tirx.if_then_else(tirx.all(*readable), data[tuple(source)], fill[()])


class _Scalars:
    """The lowering's index vectors and sizes, as TIR integers for one output position."""

    def __init__(self, position: Expr) -> None:
        self._position = position

    def arange(self, count: Size) -> Expr:
        return self._position

    def index_op(self, op: IndexOp, a: Expr, b: Expr) -> Expr:
        return TIR_OPERATORS[op](a, b)

    def scalar(self, size: Size) -> Expr:
        return integer(size)

    integer = scalar

    def maximum(self, a: Size, b: Size) -> Size:
        return tirx.max(integer(a), integer(b))

    def minimum(self, a: Size, b: Size) -> Size:
        return tirx.min(integer(a), integer(b))

    def proves(self, low: Size, high: Size) -> bool:
        return is_known(low, high) and bool(low <= high)
