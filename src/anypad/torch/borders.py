"""A convolution's border: the least that must be padded, and what torch does for free."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anypad.core.arguments import is_sequence, parse_axes, parse_integer, parse_mode, parse_pad
from anypad.core.errors import PadError, brief
from anypad.core.sizes import Arithmetic, Size, is_known
from anypad.core.spec import AxisPad, Mode, PadSpec
from anypad.core.windows import Window
from anypad.fitting import on_sides
from anypad.kernel import Pads, pads_of


@dataclass(frozen=True)
class Plan:
    """Pad by `spec`, flip the weight, and give torch's convolution the rest."""

    spec: PadSpec
    fills: tuple[Any, ...]
    pads: Pads
    """The spec again, as the kernel reads it. Empty if torch's zeros are all the border."""
    flipped: tuple[int, ...]
    stride: tuple[int, ...]
    zeros: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def plan_for(
    shape: Sequence[Size],
    weight_shape: Sequence[Any],
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    mode: Any,
    value: Any,
    sizes: Arithmetic,
) -> Plan:
    if not 3 <= len(weight_shape) <= 5 or len(weight_shape) - len(shape) not in (0, 1):
        raise PadError(
            f"the weight has shape {tuple(weight_shape)}; give (batch, in, *lengths) and "
            "(out, in / groups, *kernel), with 1 to 3 spatial axes"
        )
    kernel = [int(taps) for taps in weight_shape[2:]]
    if 0 in kernel:
        raise PadError(f"the kernel {tuple(kernel)} is empty; give it one tap an axis at least")
    rank, count = len(shape), len(kernel)
    axes = range(rank - count, rank)
    strides, dilations = _steps(stride, "stride", count), _steps(dilation, "dilation", count)
    reaches = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True)]
    widths = {
        axis: _named_width(entry, shape[axis], reach, step, sizes)
        for axis, entry, reach, step in zip(
            axes, _by_axis(padding, rank, count), reaches, strides, strict=True
        )
    }
    modes = dict(zip(axes, spatial_modes(mode, rank, count), strict=True))
    spec, fills = parse_pad(rank, widths, modes, value, sizes=sizes)
    padded = spec.output_shape(shape, sizes)
    pads, flipped, zeros, gaps = [], [], [], []
    for pad, taps, step, gap, reach in zip(
        spec.axes, kernel, strides, dilations, reaches, strict=True
    ):
        length = padded[pad.axis]
        if is_known(length) and length < reach:
            raise PadError(
                f"axis {pad.axis} has {length} elements once padded, but the kernel reaches over "
                f"{reach}; pad more, or use padding='same'"
            )
        if taps > 1 and is_known(shape[pad.axis], pad.before, pad.after):
            span = (length - reach) // step * step + 1
            pad, gap = _drawn_in(pad, shape[pad.axis], span, taps, gap)
        free = 0
        if pad.mode == "constant" and _is_plain_zero(value) and is_known(pad.before, pad.after):
            free = max(min(pad.before, pad.after), 0)
            pad = replace(pad, before=pad.before - free, after=pad.after - free)
        if gap < 0:
            flipped.append(pad.axis - rank)
        pads.append(pad)
        zeros.append(free)
        gaps.append(abs(gap))
    spec, groups = PadSpec(tuple(pads)), parse_integer(groups, "groups")
    return Plan(
        spec, fills, pads_of(spec), tuple(flipped), strides, tuple(zeros), tuple(gaps), groups
    )


def spatial_modes(mode: Any, rank: int, count: int) -> tuple[Mode, ...]:
    if isinstance(mode, Mapping):
        mode = _listed(mode, rank, count, "constant")
    if not is_sequence(mode):
        return (parse_mode(mode),) * count
    if len(mode) != count:
        raise PadError(
            f"got {len(mode)} modes for {count} spatial axes; give one name, or one for each"
        )
    return tuple(map(parse_mode, mode))


def _drawn_in(pad: AxisPad, length: int, span: int, taps: int, gap: int) -> tuple[AxisPad, int]:
    """A shorter pad and dilation under which every tap reads the same, if there are any.

    Each tap reads a run of `span` elements. A negative dilation takes the taps backward.
    """
    start, stop = pad.window(length)
    size, first = stop - start, -pad.before - start
    if size < 1 or gap < size:
        return pad, gap
    if period := pad.period(size):
        near = (gap + period // 2) % period - period // 2 or period
        first = (first + min((taps - 1) * near, 0)) % -period
    else:
        # A run wholly outside the data reads the same at any distance. So keep the one tap that
        # may touch the data, and bring the others as close as they stay outside.
        kept = min(max((-span - first) // gap + 1, 0), taps - 1)
        place = min(max(first + kept * gap, -span), size)
        near = max(place + span, size - place)
        first = place - kept * near
    if abs(near) >= gap:
        return pad, gap
    before = -first - start
    after = span + (taps - 1) * abs(near) - before - length
    drawn = replace(pad, before=before, after=after, crop_first=False)
    # The new widths must see the same window as the old.
    return (drawn, near) if size == length else (pad, gap)


def _is_plain_zero(value: Any) -> bool:
    return type(value) in (int, float) and value == 0


def _steps(given: Any, name: str, count: int) -> tuple[int, ...]:
    entries = list(given) if is_sequence(given) else [given]
    steps = tuple(parse_integer(entry, name) for entry in entries)
    if len(steps) not in (1, count) or min(steps) < 1:
        raise PadError(
            f"{name} is {brief(given)}; give an integer of 1 or more, or one for each of the "
            f"{count} spatial axes"
        )
    return steps * (count // len(steps))


def _by_axis(padding: Any, rank: int, count: int) -> list[Any]:
    if isinstance(padding, Mapping):
        return _listed(padding, rank, count, 0)
    if not is_sequence(padding):
        return [padding] * count
    if len(padding) == 2 and not any(is_sequence(e) or isinstance(e, str) for e in padding):
        return [padding] * count
    if len(padding) != count:
        raise PadError(
            f"padding has {len(padding)} entries for {count} spatial axes; give an integer, "
            "(before, after), 'same', 'causal' or 'valid', or one of them for each axis"
        )
    return list(padding)


def _listed(entries: Mapping[Any, Any], rank: int, count: int, default: Any) -> list[Any]:
    named = dict(zip(parse_axes(list(entries), rank), entries.values(), strict=True))
    if named and min(named) < rank - count:
        raise PadError(
            f"axis {min(named)} is not spatial; name the axes from {-count} to -1, or give a tuple"
        )
    return [named.get(axis, default) for axis in range(rank - count, rank)]


def _named_width(entry: Any, length: Size, reach: int, stride: int, sizes: Arithmetic) -> Any:
    if not isinstance(entry, str):
        return entry
    match entry:
        case "same":
            return on_sides(Window(reach, stride).same(length, sizes), "both")
        case "causal":
            return reach - 1, 0
        case "valid":
            return 0
    raise PadError(
        f"unknown padding {brief(entry)}; give widths, 'same', 'causal' or 'valid', "
        "and the kind of border as mode="
    )
