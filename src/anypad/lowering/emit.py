"""Write out a chosen strategy with a builder's operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, assert_never

from anypad.core.sizes import Arithmetic, Size, is_known, is_zero
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.builder import Builder, T
from anypad.lowering.choose import Rung, Strategy
from anypad.lowering.indices import axis_indices, border_indices, spread_indices
from anypad.lowering.target import Site


def emit(strategy: Strategy, site: Site, builder: Builder[T], x: T) -> T:
    """The padded `x`. It is `x` itself if there are no steps, and may be a view after a crop."""
    shape = site.shape
    for step in strategy.steps:
        if step.rung is Rung.NATIVE:
            x, shape = builder.pad(x, step.spec), step.spec.output_shape(shape, site.sizes)
            continue
        for pad in step.spec.axes:
            x = _Axis(builder, site.sizes, x, shape, pad).run(step.rung)
            shape = PadSpec((pad,)).output_shape(shape, site.sizes)
    return x


@dataclass(frozen=True)
class _Axis(Generic[T]):
    """Emits the pad of one axis of `x`. A `side` is 0 before the data, and 1 after it."""

    builder: Builder[T]
    sizes: Arithmetic
    x: T
    shape: Sequence[Size]
    pad: AxisPad

    @property
    def length(self) -> Size:
        return self.shape[self.pad.axis]

    def run(self, rung: Rung) -> T:
        pad = self.pad
        if rung is Rung.CROP:
            return self._slice(-pad.before, self._from_end(-pad.after))
        if rung is Rung.GATHER:
            return self._gather_all()
        if rung is Rung.SPREAD:
            pool = self.builder.concat([self.x, self._fill(0, 1)], pad.axis)
            index = spread_indices(self.builder, self.sizes, pad, self.length)
            return self.builder.gather(pool, pad.axis, index)
        border = self._sliced_border if rung is Rung.SLICES else self._gathered_border
        before = [] if is_zero(pad.before) else [border(0, pad.before)]
        after = [] if is_zero(pad.after) else [border(1, pad.after)]
        return self.builder.concat([*before, self.x, *after], pad.axis)

    def _sliced_border(self, side: int, width: Size) -> T:
        mode = self.pad.modes[side]
        match mode:
            case "constant":
                return self._fill(side, width)
            case "edge":
                edge = self._end(side, 0, 1)
                if is_known(width) and width == 1:
                    return edge
                return self.builder.repeat(edge, self.pad.axis, self._shape_with(width))
            case "wrap":
                return self._end(1 - side, 0, width)
            case "reflect" | "symmetric":
                skip = 1 if mode == "reflect" else 0
                part = self._end(side, skip, width)
                if is_known(width) and width == 1:
                    return part
                return self.builder.flip(part, self.pad.axis)
            case _:
                assert_never(mode)

    def _gathered_border(self, side: int, width: Size) -> T:
        if self.pad.modes[side] == "constant":
            return self._fill(side, width)
        index = border_indices(self.builder, self.sizes, self.pad, self.length, side)
        return self.builder.gather(self.x, self.pad.axis, index)

    def _gather_all(self) -> T:
        pool = self.x
        if self.pad.has_fill:
            pool = self.builder.concat([self._fill(0, 1), pool, self._fill(1, 1)], self.pad.axis)
        index = axis_indices(self.builder, self.sizes, self.pad, self.length)
        return self.builder.gather(pool, self.pad.axis, index)

    def _fill(self, side: int, width: Size) -> T:
        slot = self.pad.fills[side]
        return self.builder.full(self.x, self.pad.axis, slot, self._shape_with(width))

    def _end(self, side: int, skip: int, count: Size) -> T:
        """`count` elements at one end of the data, after `skip` of them."""
        if side == 0:
            return self._slice(skip, skip + count)
        return self._slice(self._from_end(skip + count), self._from_end(skip))

    def _from_end(self, count: Size) -> Size | None:
        # A negative constant needs no shape arithmetic, but a symbolic count may be 0.
        if not is_known(count):
            return self.length - count
        return -count if count else None

    def _slice(self, start: Size, stop: Size | None) -> T:
        return self.builder.slice(self.x, self.pad.axis, start, stop)

    def _shape_with(self, length: Size) -> tuple[Size, ...]:
        return tuple(length if i == self.pad.axis else n for i, n in enumerate(self.shape))
