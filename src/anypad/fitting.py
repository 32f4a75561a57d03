"""Pad or crop to a size, a multiple or "same". Nothing branches on a size, so each exports."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, assert_never, get_args

from anypad.api import pad
from anypad.arrays import axis_names, backend_for
from anypad.arrays.recording import one_call
from anypad.arrays.validation import required
from anypad.core.arguments import Axes, Modes, is_sequence, parse_axes, parse_integer
from anypad.core.errors import PadError, brief
from anypad.core.sizes import Arithmetic, Size, is_known
from anypad.core.windows import Window

Side: TypeAlias = Literal["start", "end", "both"]
_SIDES = get_args(Side)
# One integer, or one an axis. Symbolic sizes count, and share no type that a checker could name.
Lengths: TypeAlias = Any


@one_call
def pad_to(
    x: Any,
    size: Lengths = None,
    *,
    multiple: Lengths = None,
    axes: Axes | None = None,
    side: Side = "end",
    mode: Modes = "constant",
    value: Any = 0,
) -> Any:
    """Pad to `size`, up to a `multiple`, or to `size` rounded up to a `multiple`.

    Each is an integer or one an axis, and covers the last axes unless `axes` names others. An
    entry of None leaves its axis alone. An axis longer than its `size` is an error.
    """
    if size is None and multiple is None:
        raise TypeError("pad_to needs size=, multiple= or both")
    widths = _widths(x, axes, side, missing, size=size, multiple=multiple)
    return pad(x, list(widths.values()), mode, value=value, axes=list(widths))


@one_call
def crop_to(x: Any, size: Lengths, *, axes: Axes | None = None, side: Side = "end") -> Any:
    """Undo `pad_to`: cut from `side` until the last axes, or `axes`, have `size`. It copies."""
    if size is None:
        raise TypeError("crop_to needs a size")

    def excess(length: Size, sizes: Arithmetic, size: Size) -> Size:
        if size is None:
            return 0
        if is_known(length, size) and size > length:
            raise PadError(f"its length {length} is under the size {size}; use pad_to to grow it")
        cut = length - sizes.minimum(length, size)
        return required(cut, length - size, "an axis is shorter than the size of crop_to", sizes)

    cuts = _widths(x, axes, side, excess, size=size)
    return pad(x, {axis: (-before, -after) for axis, (before, after) in cuts.items()})


@one_call
def pad_same(
    x: Any,
    kernel: Lengths,
    *,
    stride: Lengths = 1,
    dilation: Lengths = 1,
    axes: Axes | None = None,
    side: Side = "both",
    mode: Modes = "constant",
    value: Any = 0,
) -> Any:
    """Pad so that an unpadded convolution gives `ceil(length / stride)` outputs.

    This is TensorFlow's "same". With `side="start"` it is causal at a stride of 1 only.
    `kernel`, `stride` and `dilation` are each an integer or one an axis, and cover the last axes
    unless `axes` names others.
    """

    def extra(length: Size, sizes: Arithmetic, kernel: Size, stride: Size, dilation: Size) -> Size:
        if kernel is None or stride is None or dilation is None:
            raise TypeError("kernel, stride and dilation must be integers, not None")
        return Window(kernel, stride, dilation).same(length, sizes)

    widths = _widths(x, axes, side, extra, kernel=kernel, stride=stride, dilation=dilation)
    return pad(x, list(widths.values()), mode, value=value, axes=list(widths))


def missing(length: Size, sizes: Arithmetic, size: Size | None, multiple: Size | None) -> Size:
    """How far a length falls short of `size`, and then of a `multiple`."""
    extra = 0
    if size is not None:
        if is_known(length, size) and length > size:
            raise PadError(
                f"its length {length} is over the size {size}; give a larger size, or crop_to first"
            )
        extra = sizes.maximum(size - length, 0)
        extra = required(extra, size - length, "an axis is longer than the size to pad to", sizes)
    return extra if multiple is None else extra + _up_to_multiple(length + extra, multiple)


def on_sides(extra: Size, side: Side) -> tuple[Size, Size]:
    """The widths before and after that add up to `extra`."""
    match side:
        case "start":
            return extra, 0
        case "end":
            return 0, extra
        case "both":
            return extra // 2, extra - extra // 2
        case _:
            assert_never(side)


def check_side(side: Any) -> None:
    if not isinstance(side, str) or side not in _SIDES:
        raise PadError(f"side is 'start' (left, top), 'end' or 'both', not {brief(side)}")


def by_axis(
    shape: Sequence[Size],
    axes: Axes | None,
    sizes: Arithmetic,
    rule: Callable[..., Size],
    **given: Any,
) -> dict[int, Size]:
    """`rule` for each axis that the `given` arguments cover, with that axis's entry of each."""
    counts = {name: len(entries) for name, entries in given.items() if is_sequence(entries)}
    if axes is None:
        count = max(counts.values(), default=1)
        if count > len(shape):
            raise PadError(
                f"got lengths for {count} axes, but shape {tuple(shape)} has {len(shape)}; "
                "give one for each axis to fit"
            )
        listed = list(range(len(shape) - count, len(shape)))
    else:
        listed = parse_axes(axes, len(shape))
    for name, count in counts.items():
        if count != len(listed):
            raise PadError(
                f"{name} has {count} entries for {len(listed)} axes; give one, or one an axis"
            )
    found = {}
    for place, axis in enumerate(listed):
        entries = {
            name: _entry(name, argument[place] if name in counts else argument, sizes)
            for name, argument in given.items()
        }
        try:
            found[axis] = rule(shape[axis], sizes, **entries)
        except PadError as error:
            raise PadError(f"cannot fit axis {axis} of shape {tuple(shape)}: {error}") from None
    return found


def _widths(
    x: Any, axes: Axes | None, side: Side, rule: Callable[..., Size], **given: Any
) -> dict[int, tuple[Size, Size]]:
    check_side(side)
    backend = backend_for(x)
    shape = backend.shape(x)
    if axes is not None:
        axes = parse_axes(axes, len(shape), axis_names(x))
    totals = by_axis(shape, axes, backend.sizes, rule, **given)
    return {axis: on_sides(total, side) for axis, total in totals.items()}


def _entry(name: str, entry: Any, sizes: Arithmetic) -> Size | None:
    if entry is None:
        return None
    number = parse_integer(entry, name, sizes)
    least = 0 if name == "size" else 1
    if is_known(number) and number < least:
        raise PadError(f"{name} must be {least} or more, not {number}")
    return number


def _up_to_multiple(length: Size, multiple: Size) -> Size:
    # In this form torch can prove that the padded length divides, so a reshape adds no guard.
    return (length + multiple - 1) // multiple * multiple - length
