"""Describe a pad: the spec that every reader produces and every executor consumes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, assert_never, get_args

from anypad.core.errors import PadError
from anypad.core.sizes import INTEGERS, Arithmetic, Size, is_known, is_zero

Mode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
MODES: tuple[Mode, ...] = get_args(Mode)

# Leaves room to add a length and two widths, or to double a length, in 64 bits.
LARGEST_SIZE = 2**61


@dataclass(frozen=True)
class AxisPad:
    """A pad of one axis.

    Output element `i` stands at position `i - before` of the data. The data is cut to its
    `window`, and the window is extended endlessly by the mode. `interior` spreads the data out
    before all that, so a crop counts the fills between elements too.
    """

    axis: int
    before: Size
    after: Size
    mode: Mode = "constant"
    interior: int = 0
    fills: tuple[int, int] = (0, 0)
    """The slots of the fills before and after the data, in a sequence kept beside the spec."""
    crop_first: bool = True
    """Whether a copying mode sees only what the crop leaves (ONNX), or all the data (torch)."""
    mode_after: Mode | None = None
    """The mode after the data, if it differs from `mode`, which is then the one before.

    A side that is known to add nothing has no mode of its own. So a pad with known widths and
    two modes never crops.
    """

    def __post_init__(self) -> None:
        if self.mode_after is None:
            return
        if self.mode_after == self.mode or _adds_nothing(self.after):
            object.__setattr__(self, "mode_after", None)
        elif _adds_nothing(self.before):
            object.__setattr__(self, "mode", self.mode_after)
            object.__setattr__(self, "mode_after", None)

    @property
    def modes(self) -> tuple[Mode, Mode]:
        """The modes before and after the data."""
        return self.mode, self.mode_after or self.mode

    @property
    def widths(self) -> tuple[Size, Size]:
        return self.before, self.after

    @property
    def has_fill(self) -> bool:
        return "constant" in self.modes

    def side(self, side: int) -> "AxisPad":
        """The pad with one mode that has the same border on this side: 0 before, 1 after."""
        if self.mode_after is None:
            return self
        return replace(self, mode=self.modes[side], mode_after=None)

    @property
    def idle(self) -> bool:
        return is_zero(self.before) and is_zero(self.after) and not self.interior

    def spread(self, length: Size, sizes: Arithmetic = INTEGERS) -> Size:
        """The data's length with its interior fills."""
        return length + sizes.maximum(length - 1, 0) * self.interior if self.interior else length

    def output_length(self, length: Size, sizes: Arithmetic = INTEGERS) -> Size:
        return self.spread(length, sizes) + self.before + self.after

    def window(self, length: Size, sizes: Arithmetic = INTEGERS) -> tuple[Size, Size]:
        """The start and stop of what a copying mode reads. Cropping too much crosses them."""
        if not self.crop_first:
            return 0, length
        return sizes.maximum(-self.before, 0), length + sizes.minimum(self.after, 0)

    def period(self, size: int) -> int | None:
        """The distance at which a window of this size repeats. None if it does not."""
        if self.mode_after is not None:
            return None
        match self.mode:
            case "constant" | "edge":
                return None
            case "reflect":
                return max(2 * size - 2, 1)
            case "symmetric":
                return 2 * size
            case "wrap":
                return size
            case _:
                assert_never(self.mode)


@dataclass(frozen=True)
class PadSpec:
    """The pads of the axes that the caller named, in rising order of axis.

    They apply in that order, so where two fills meet the later axis owns the corner.
    """

    axes: tuple[AxisPad, ...]

    @cached_property
    def active(self) -> tuple[AxisPad, ...]:
        """The pads that change their axis."""
        return tuple(pad for pad in self.axes if not pad.idle)

    @cached_property
    def numbers(self) -> tuple[tuple[Any, ...], ...]:
        """The active pads, as the native kernel reads them."""
        return tuple(
            (
                pad.axis,
                pad.before,
                pad.after,
                *map(MODES.index, pad.modes),
                min(pad.interior, LARGEST_SIZE),  # a larger one is valid where there is no gap
                pad.fills,
                pad.crop_first,
            )
            for pad in self.active
        )

    @property
    def widths(self) -> list[Size]:
        """Both widths of each pad that changes its axis."""
        return [width for pad in self.active for width in pad.widths]

    def output_shape(self, shape: Sequence[Size], sizes: Arithmetic = INTEGERS) -> tuple[Size, ...]:
        """The result's shape. Raises PadError where the sizes known now allow no result."""
        result = list(shape)
        for pad in self.active:
            length = shape[pad.axis]
            if is_known(length, pad.before, pad.after):
                _check_axis(pad, length)
            result[pad.axis] = pad.output_length(length, sizes)
        return tuple(result)


def spec_of_pairs(
    pairs: Iterable[tuple[Size, Size]],
    mode: Mode = "constant",
    first: int = 0,
    crop_first: bool = True,
) -> PadSpec:
    """One mode and one fill on consecutive axes, starting at axis `first`."""
    pads = [
        AxisPad(first + i, before, after, mode, crop_first=crop_first)
        for i, (before, after) in enumerate(pairs)
    ]
    return PadSpec(tuple(pads))


def _adds_nothing(width: Size) -> bool:
    return is_known(width) and width <= 0


def _check_axis(pad: AxisPad, length: int) -> None:
    size = pad.output_length(length)
    if size < 0:
        raise PadError(
            f"axis {pad.axis} would have {size} elements; "
            f"its two widths must add up to {-pad.spread(length)} or more"
        )
    if max(size, abs(pad.before), abs(pad.after), pad.spread(length)) > LARGEST_SIZE:
        raise PadError(
            f"the size of axis {pad.axis} overflows; keep each width and length within 2**61"
        )
    start, stop = pad.window(length)
    copying = [mode for mode in pad.modes if mode != "constant"]
    if copying and size > 0 and start >= stop:
        cause = "is empty" if length == 0 else "is cropped away"
        way_out = "" if length == 0 else "crop less, or "
        raise PadError(
            f"axis {pad.axis} {cause}, so mode '{copying[0]}' has nothing to copy; "
            f"{way_out}use mode 'constant'"
        )
