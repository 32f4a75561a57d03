"""Write a pad in MIL operators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.core.sizes import IndexOp, Size, is_known
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.choose import Rung, Step, Strategy, choose
from anypad.lowering.emit import emit
from anypad.lowering.target import Site
from anypad.sizes.symbols import SYMBOLS, bounds
from anypad.targets.coreml.hooks import Var, mb, types
from anypad.targets.coreml.native_pad import COREML, MIL_MODES, native
from anypad.targets.coreml.size_writer import Writer, index_op, joined
from anypad.targets.coreml.sizes import Sizes, element, is_static

GATHER_NAME = "anypad_gather"
# A run-time width that varies by no more than this is padded at its largest, and then cut.
_MOST_WASTE = 32


def site_of(x: Var, spec: PadSpec, fill: Any, sizes: Sizes) -> Site:
    """`fill` is a NumPy scalar, or a MIL scalar if only the run will tell."""
    known = fill if isinstance(fill, np.generic) else None
    return Site(spec, sizes.shape(x), numpy_type(x).name, (known,), SYMBOLS)


def lower(x: Var, site: Site, fill: Any, sizes: Sizes) -> tuple[Var, Strategy]:
    strategy = _strategy(site)
    dtype = x.dtype
    # Not every operator takes bools and narrow integers. int32 holds them all.
    widened = not types.is_float(dtype) and dtype != types.int32
    if widened:
        x = mb.cast(x=x, dtype="int32")
    y = emit(strategy, site, MilBuilder(sizes, fill), x)
    return (mb.cast(x=y, dtype=types.builtin_to_string(dtype)) if widened else y), strategy


def numpy_type(var: Var) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(types.nptype_from_builtin(var.dtype))
    return dtype


def _strategy(site: Site) -> Strategy:
    """The shared ladder, after each run-time width is made constant, or else at least 1.

    A slice then takes off the excess. So no tensor on the way is empty, which `tile` forbids,
    and the usual pad to a multiple stays a native pad.
    """
    if native(site).runs:
        return choose(site, COREML)
    first, grown, last = [], [], []
    for pad in site.spec.active:
        if is_known(pad.before, pad.after):
            grown.append(pad)
            continue
        before, after = pad.before, pad.after
        if pad.crop_first and pad.mode != "constant":
            first.append(AxisPad(pad.axis, SYMBOLS.minimum(before, 0), SYMBOLS.minimum(after, 0)))
            before, after = SYMBOLS.maximum(before, 0), SYMBOLS.maximum(after, 0)
        wide = _widened(before), _widened(after)
        grown.append(replace(pad, before=wide[0], after=wide[1]))
        last.append(AxisPad(pad.axis, before - wide[0], after - wide[1]))
    shape = PadSpec(tuple(first)).output_shape(site.shape, SYMBOLS)
    middle = choose(replace(site, spec=PadSpec(tuple(grown)), shape=shape), COREML)
    return Strategy((*_crop(first), *middle.steps, *_crop(last)))


def _widened(width: Size) -> Size:
    low, high = bounds(width)
    return int(max(high, 0)) if high - max(low, 0) <= _MOST_WASTE else SYMBOLS.maximum(width, 1)


def _from_the_start(bound: Any, length: Size) -> Any:
    is_from_the_end = isinstance(bound, int) and bound < 0
    return SYMBOLS.maximum(length + bound, 0) if is_from_the_end else bound


def _crop(pads: list[AxisPad]) -> list[Step]:
    active = PadSpec(tuple(pads)).active
    return [Step(Rung.CROP, PadSpec(active))] if active else []


class MilBuilder:
    def __init__(self, sizes: Sizes, fill: Any = None) -> None:
        self.sizes, self.fill, self.writer = sizes, fill, Writer(sizes)

    def pad(self, x: Var, spec: PadSpec) -> Var:
        widths: list[Size] = [0] * (2 * x.rank)
        for pad in spec.active:
            widths[2 * pad.axis : 2 * pad.axis + 2] = pad.before, pad.after
        mode = spec.active[0].mode
        fill = numpy_type(x).type(self.fill if mode == "constant" else 0)
        vector = self.writer.vector(widths)
        return mb.pad(x=x, pad=vector, mode=MIL_MODES[mode], constant_val=fill)

    def slice(self, x: Var, axis: int, start: Size, stop: Size | None) -> Var:
        # coremltools resolves a negative bound in place, at the first length that it meets. That
        # corrupts a flexible model in `materialize_dynamic_shape_mlmodel`. `x[-1:]` is spared.
        if not is_static(x.shape[axis]) and (start, stop) != (-1, None):
            length = self.sizes.shape(x)[axis]
            start, stop = _from_the_start(start, length), _from_the_start(stop, length)
        others = [i != axis for i in range(x.rank)]
        return mb.slice_by_index(
            x=x,
            begin=self._one_axis(x, axis, start),
            end=self._one_axis(x, axis, 0 if stop is None else stop),
            begin_mask=others,
            end_mask=[other or stop is None for other in others],
        )

    def flip(self, x: Var, axis: int) -> Var:
        return mb.reverse(x=x, axes=[axis])

    def concat(self, parts: Sequence[Var], axis: int) -> Var:
        return mb.concat(values=list(parts), axis=axis)

    def repeat(self, x: Var, axis: int, shape: Sequence[Size]) -> Var:
        return self.tile(x, [shape[axis] if i == axis else 1 for i in range(x.rank)])

    def tile(self, x: Var, reps: Sequence[Size]) -> Var:
        return mb.tile(x=x, reps=self.writer.vector(reps))

    def full(self, like: Var, axis: int, slot: int, shape: Sequence[Size]) -> Var:
        # Read from `like`, so that MIL sees that the other axes are the same.
        lengths = [
            np.int32(dim) if is_static(dim) else element(mb.shape(x=like), i)
            for i, dim in enumerate(like.shape)
        ]
        lengths[axis] = self.writer.scalar(shape[axis])
        if isinstance(self.fill, np.generic):
            return mb.fill(shape=joined(lengths), value=numpy_type(like).type(self.fill))
        fill = mb.cast(x=self.fill, dtype=types.builtin_to_string(like.dtype))
        return mb.tile(x=mb.reshape(x=fill, shape=[1] * like.rank), reps=joined(lengths))

    def gather(self, x: Var, axis: int, index: Var) -> Var:
        name = f"{GATHER_NAME}_{x.name}_{index.name}"
        return mb.gather(x=x, indices=index, axis=axis, name=name)

    def indices(self, values: NDArray[np.int64]) -> Var:
        return mb.const(val=values.astype(np.int32))

    def arange(self, count: Size) -> Var:
        return mb.range_1d(start=0, end=self.writer.scalar(count), step=1)

    def index_op(self, op: IndexOp, a: Var, b: Var) -> Var:
        return index_op(op, a, b)

    def scalar(self, size: Size) -> Var:
        return self.writer.scalar(size)

    def _one_axis(self, x: Var, axis: int, size: Size) -> Var:
        return self.writer.vector([size if i == axis else 0 for i in range(x.rank)])
