"""Compute the indices that a pad gathers, on whole vectors and with no branch on a size."""

from collections.abc import Callable
from typing import Any, Generic, assert_never

import numpy as np

from anypad.core.sizes import Arithmetic, IndexOp, Size, is_known, is_zero
from anypad.core.spec import AxisPad, Mode
from anypad.lowering.builder import Builder, T

# A longer vector is computed by the graph, so that a model's size does not grow with a width.
LONGEST_CONSTANT = 4096
_NUMPY: dict[IndexOp, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
}


class _Vector(Generic[T]):
    """Integers that stay in NumPy for as long as every operand is known."""

    def __init__(self, builder: Builder[T], values: Any, known: bool) -> None:
        self.builder, self.values, self.known = builder, values, known

    def built(self) -> T:
        built: T = self.builder.indices(self.values) if self.known else self.values
        return built

    def apply(self, op: IndexOp, other: Any) -> "_Vector[T]":
        if op in ("add", "sub") and is_zero(other):
            return self
        is_vector = isinstance(other, _Vector)
        if self.known and (other.known if is_vector else is_known(other)):
            values = _NUMPY[op](self.values, other.values if is_vector else other)
            return _Vector(self.builder, values, True)
        operand = other.built() if is_vector else self.builder.scalar(other)
        return _Vector(self.builder, self.builder.index_op(op, self.built(), operand), False)


def _range(builder: Builder[T], start: Size, count: Size) -> _Vector[T]:
    known = is_known(count) and count <= LONGEST_CONSTANT
    values = np.arange(count, dtype=np.int64) if known else builder.arange(count)
    return _Vector(builder, values, known).apply("add", start)


def axis_indices(builder: Builder[T], sizes: Arithmetic, pad: AxisPad, length: Size) -> T:
    """The source of each output element. A pad with a fill indexes the data between two fills."""
    count = pad.output_length(length, sizes)
    if pad.modes == ("constant", "constant"):
        return _extend(_range(builder, 1 - pad.before, count), sizes, "edge", length + 2).built()
    start, stop = pad.window(length, sizes)
    # Some runtimes do not check a gather, so even a window that is cropped away stays in bounds.
    if not is_zero(start):
        start = sizes.minimum(start, sizes.maximum(length - 1, 0))
    offset = _range(builder, -pad.before - start, count)
    if pad.mode_after is None:
        return _extend(offset, sizes, pad.mode, stop - start).apply("add", start).built()
    first = start + 1 if pad.has_fill else start
    return _extend_each_side(offset, sizes, pad.modes, stop - start).apply("add", first).built()


def border_indices(
    builder: Builder[T], sizes: Arithmetic, pad: AxisPad, length: Size, side: int
) -> T:
    """The source of each element of one border, of a pad that does not crop."""
    width = pad.after if side else pad.before
    # A border sees only this much of one end. OpenVINO takes remainders in float32, so they
    # must not grow with the axis.
    reach = sizes.minimum(length, width + 1)
    mode = pad.modes[side]
    end_read = 1 - side if mode == "wrap" else side
    start = length - reach if end_read else 0
    offset = _range(builder, reach if side else -width, width)
    return _extend(offset, sizes, mode, reach).apply("add", start).built()


def _extend(offset: _Vector[T], sizes: Arithmetic, mode: Mode, size: Size) -> _Vector[T]:
    """Offsets of any size, brought into a window of `size` elements."""
    size = sizes.maximum(size, 1)
    match mode:
        case "constant" | "edge":
            return offset.apply("max", 0).apply("min", size - 1)
        case "wrap":
            return offset.apply("mod", size)
        case "reflect":
            period = sizes.maximum(2 * size - 2, 1)
            return _fold(offset.apply("mod", period), period)
        case "symmetric":
            return _fold(offset.apply("mod", 2 * size), 2 * size - 1)
        case _:
            assert_never(mode)


def _extend_each_side(
    offset: _Vector[T], sizes: Arithmetic, modes: tuple[Mode, Mode], size: Size
) -> _Vector[T]:
    """`_extend` with two modes. The fill before the window is at -1, and the one after at `size`.

    Every mode leaves the offset 0 where it is, so the two sides can be added.
    """
    before, after = offset.apply("min", 0), offset.apply("max", 0)
    if modes[0] == "constant":
        before = before.apply("max", -1)
    else:
        before = _extend(before, sizes, modes[0], size)
    if modes[1] == "constant":
        after = after.apply("min", sizes.maximum(size, 0))
    else:
        after = _extend(after, sizes, modes[1], size)
    return before.apply("add", after)


def spread_indices(builder: Builder[T], sizes: Arithmetic, pad: AxisPad, length: Size) -> T:
    """Indices into the data with one fill after it, that put fills between the elements."""
    position = _range(builder, 0, pad.spread(length, sizes))
    in_gap = position.apply("mod", pad.interior + 1).apply("min", 1).apply("mul", length)
    return position.apply("floordiv", pad.interior + 1).apply("max", in_gap).built()


def _fold(phase: _Vector[T], turn: Size) -> _Vector[T]:
    """The smaller of `phase` and `turn - phase`, which is where a mirror reads."""
    return phase.apply("min", phase.apply("mul", -1).apply("add", turn))
