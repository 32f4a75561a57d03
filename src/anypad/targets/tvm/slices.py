"""Import a slice of a dynamic axis. TVM's own has a length that it cannot compare, or none."""

import sys
from typing import Any

from torch import fx
from tvm import te, tirx

from anypad.capture.dims import Sizes
from anypad.capture.hooks import named_arguments
from anypad.core.sizes import Size, is_known
from anypad.sizes.symbols import SYMBOLS
from anypad.targets.tvm.hooks import Converter, Expr, TorchScope
from anypad.targets.tvm.sizes import integer
from anypad.targets.tvm.torch_sizes import ProgramSizes


def sliced(
    scope: TorchScope, own: ProgramSizes, declared: Sizes, stock: Converter, node: Any
) -> Expr:
    """Write a slice. A bound is clamped unless the declared sizes prove it inside the axis."""
    given, like = named_arguments(node), node.args[0].meta["val"]
    axis, step = given.get("dim", 0) % like.ndim, given.get("step", 1)
    end = sys.maxsize if given.get("end") is None else given["end"]
    bounds = given.get("start") or 0, end
    whole, proves = declared.read(like.shape[axis]), declared.domain.proves
    places = [declared.read(b.meta["val"] if isinstance(b, fx.Node) else b) for b in bounds]
    signed = all(declared.knows(p + whole) and (proves(p >= 0) or proves(p < 0)) for p in places)
    if is_known(like.shape[axis], *bounds) or not signed or type(step) is not int:
        return stock(node)
    x = own.tensor(node.args[0])
    length = own.sizes.length(x.ty.shape[axis])

    def position(bound: Any, place: Any) -> Size:
        if place.is_number and place >= sys.maxsize:
            return length
        if proves(place < 0):
            at = own.size(bound) + length
            return at if proves(place + whole >= 0) else SYMBOLS.maximum(at, 0)
        if proves(place <= whole):
            return own.size(bound)
        return SYMBOLS.minimum(own.size(bound), length)

    start, stop = map(position, bounds, places)
    count = (stop - start + step - 1) // step
    if not proves(declared.read(node.meta["val"].shape[axis]) > 0):
        count = SYMBOLS.maximum(count, 0)

    def crop(data: Any, first: Expr, count: Expr) -> Any:
        def element(*index: Expr) -> Expr:
            at = tirx.max(tirx.min(first + index[axis] * step, data.shape[axis] - 1), integer(0))
            return data[(*index[:axis], at, *index[axis + 1 :])]

        shape = [count if i == axis else n for i, n in enumerate(data.shape)]
        return te.compute(shape, element, "crop")

    return scope.builder.emit_te(
        crop, x, *(integer(own.sizes.expression(n)) for n in (start, count))
    )
