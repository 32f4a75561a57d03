"""Plan a convolution's border: the least that must be padded, and what torch does for free."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anypad.core.arguments import is_sequence, parse_integer, parse_pad
from anypad.core.errors import PadError, brief
from anypad.core.sizes import Arithmetic, Size, is_known
from anypad.core.spec import AxisPad, PadSpec
from anypad.core.windows import Window
from anypad.fitting import on_sides
from anypad.torch.spatial import per_axis, spatial_entries, spatial_modes


@dataclass(frozen=True)
class Plan:
    """Pad by `spec`, flip the weight on the axes in `flipped`, and give torch the rest."""

    spec: PadSpec
    fills: tuple[Any, ...]
    flipped: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    output_padding: tuple[int, ...] | None = None
    """None unless the convolution is transposed."""


def plan_convolution(
    shape: Sequence[Size], weight_shape: Sequence[Any], options: tuple[Any, ...], sizes: Arithmetic
) -> Plan:
    """`options` are the stride, padding, dilation, groups, mode and value that `conv` takes."""
    stride, padding, dilation, groups, mode, value = options
    kernel = _kernel_of(shape, weight_shape)
    rank, count = len(shape), len(kernel)
    axes = range(rank - count, rank)
    strides = _parse_steps(stride, "stride", count)
    dilations = _parse_steps(dilation, "dilation", count)
    windows = [Window(*settings) for settings in zip(kernel, strides, dilations, strict=True)]
    entries = _padding_by_axis(padding, rank, count)
    widths = {
        axis: _widths_for(entry, shape[axis], window, sizes)
        for axis, entry, window in zip(axes, entries, windows, strict=True)
    }
    modes = dict(zip(axes, spatial_modes(mode, rank, count), strict=True))
    spec, fills = parse_pad(rank, widths, modes, value, sizes=sizes)
    padded_shape = spec.output_shape(shape, sizes)

    pads, flipped, zeros, new_dilations = [], [], [], []
    for pad, window in zip(spec.axes, windows, strict=True):
        padded_length, new_dilation = padded_shape[pad.axis], window.dilation
        if is_known(padded_length) and padded_length < window.reach:
            raise PadError(
                f"axis {pad.axis} has {padded_length} elements once padded, but the kernel reaches "
                f"over {window.reach}; pad more, or use padding='same'"
            )
        if is_known(shape[pad.axis], pad.before, pad.after):
            pad, new_dilation = _shrink_dilation(pad, shape[pad.axis], window)
        if new_dilation < 0:
            flipped.append(pad.axis - rank)
        free = _free_zeros(pad, value)
        pads.append(replace(pad, before=pad.before - free, after=pad.after - free))
        zeros.append(free)
        new_dilations.append(abs(new_dilation))
    spec = PadSpec(tuple(pads))
    return Plan(
        spec=spec,
        fills=fills,
        flipped=tuple(flipped),
        stride=strides,
        padding=tuple(zeros),
        dilation=tuple(new_dilations),
        groups=parse_integer(groups, "groups"),
    )


def plan_layer(
    shape: Sequence[Size], weight_shape: Sequence[Any], options: tuple[Any, ...], sizes: Arithmetic
) -> Plan:
    """`options` are a layer's stride, padding, dilation, groups and mode."""
    stride, padding, dilation, groups, mode = options
    if not isinstance(padding, str):
        padding = [(width, width) for width in per_axis(padding, len(weight_shape) - 2)]
    return plan_convolution(
        shape, weight_shape, (stride, padding, dilation, groups, mode, 0), sizes
    )


def plan_transposed(
    shape: Sequence[Size], weight_shape: Sequence[Any], options: tuple[Any, ...], sizes: Arithmetic
) -> Plan:
    """`options` are a layer's stride, padding, output padding, dilation, groups and mode.

    Each element that is added to a side of the input adds a stride to that side of the output.
    torch's `padding` crops the output, so a larger one takes that off again.
    """
    strides, paddings, output_paddings, dilations, groups, mode = options
    kernel = _kernel_of(shape, weight_shape)
    rank, count = len(shape), len(kernel)
    modes = dict(zip(range(rank - count, rank), spatial_modes(mode, rank, count), strict=True))
    widths, crops = {}, []
    for axis, taps, stride, padding, output_padding, dilation in zip(
        modes, kernel, strides, paddings, output_paddings, dilations, strict=True
    ):
        if modes[axis] == ("constant", "constant"):
            widths[axis] = 0
        else:
            widths[axis] = transposed_width(taps, stride, padding, output_padding, dilation)
        crops.append(padding + widths[axis] * stride)
    spec, fills = parse_pad(rank, widths, modes, sizes=sizes)
    spec.output_shape(shape, sizes)  # refuses an empty axis
    return Plan(
        spec=spec,
        fills=fills,
        flipped=(),
        stride=strides,
        padding=tuple(crops),
        dilation=dilations,
        groups=groups,
        output_padding=output_paddings,
    )


def transposed_width(
    taps: int, stride: int, padding: int, output_padding: int, dilation: int
) -> int:
    """How many elements past an end of the input can reach a transposed convolution's output."""
    return max(((taps - 1) * dilation - padding + output_padding) // stride, 0)


def _kernel_of(shape: Sequence[Size], weight_shape: Sequence[Any]) -> list[int]:
    if not 3 <= len(weight_shape) <= 5 or len(weight_shape) - len(shape) not in (0, 1):
        raise PadError(
            f"the weight has shape {tuple(weight_shape)}; give (batch, in, *lengths) and "
            "(out, in / groups, *kernel), with 1 to 3 spatial axes"
        )
    kernel = [int(taps) for taps in weight_shape[2:]]
    if 0 in kernel:
        raise PadError(f"the kernel {tuple(kernel)} is empty; give it one tap an axis at least")
    return kernel


def _free_zeros(pad: AxisPad, value: Any) -> int:
    """The width, on both sides, that torch's convolution can fill with its own zeros."""
    is_zero = type(value) in (int, float) and value == 0
    if is_zero and pad.modes == ("constant", "constant") and is_known(pad.before, pad.after):
        return int(max(min(pad.before, pad.after), 0))
    return 0


def _shrink_dilation(pad: AxisPad, length: int, window: Window) -> tuple[AxisPad, int]:
    """A shorter pad and dilation under which every tap reads the same values, or else the old.

    This applies where the dilation is wider than the data. A negative result takes the taps in
    reverse order.
    """
    taps, dilation = window.kernel, window.dilation
    is_cropped = pad.window(length) != (0, length)
    if taps == 1 or not 1 <= length <= dilation or is_cropped:
        return pad, dilation
    # Each tap reads a run of `run` elements. That of the first tap starts at position `first`.
    run = (pad.output_length(length) - window.reach) // window.stride * window.stride + 1
    first = -pad.before
    period = pad.period(length)
    if period is not None:
        # Take the dilation nearest to zero that is equal modulo the period, but not zero itself.
        shorter = (dilation + period // 2) % period - period // 2
        if shorter == 0:
            shorter = period
        first = (first + min((taps - 1) * shorter, 0)) % -period
    elif set(pad.modes) <= {"constant", "edge"}:
        # A run wholly outside the data reads the same at any distance. So keep the one tap that
        # may touch the data, and bring the others as close as they stay outside.
        kept_tap = min(max((-run - first) // dilation + 1, 0), taps - 1)
        position = min(max(first + kept_tap * dilation, -run), length)
        shorter = max(position + run, length - position)
        first = position - kept_tap * shorter
    else:
        return pad, dilation
    if abs(shorter) >= dilation:
        return pad, dilation
    after = first + run + (taps - 1) * abs(shorter) - length
    return replace(pad, before=-first, after=after, crop_first=False), shorter


def _parse_steps(given: Any, name: str, count: int) -> tuple[int, ...]:
    steps = tuple(parse_integer(entry, name) for entry in per_axis(given, count))
    if len(steps) != count or min(steps) < 1:
        raise PadError(
            f"{name} is {brief(given)}; give an integer of 1 or more, or one for each of the "
            f"{count} spatial axes"
        )
    return steps


def _padding_by_axis(padding: Any, rank: int, count: int) -> list[Any]:
    if isinstance(padding, Mapping):
        return spatial_entries(padding, rank, count, 0)
    if not is_sequence(padding):
        return [padding] * count
    is_flat = not any(is_sequence(entry) or isinstance(entry, str) for entry in padding)
    if is_flat and len(padding) == 2:
        return [padding] * count
    if len(padding) != count:
        raise PadError(
            f"padding has {len(padding)} entries for {count} spatial axes; give an integer, "
            "(before, after), 'same', 'causal' or 'valid', or one of them for each axis"
        )
    return list(padding)


def _widths_for(entry: Any, length: Size, window: Window, sizes: Arithmetic) -> Any:
    """One axis's entry of `padding`, with a name such as "same" turned into widths."""
    if not isinstance(entry, str):
        return entry
    match entry:
        case "same":
            return on_sides(window.same(length, sizes), "both")
        case "causal":
            return window.reach - 1, 0
        case "valid":
            return 0
    raise PadError(
        f"unknown padding {brief(entry)}; give widths, 'same', 'causal' or 'valid', "
        "and the kind of border as mode="
    )
