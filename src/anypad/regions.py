"""`anypad.region`: read a box that may hang over an array's edge."""

from collections.abc import Mapping
from dataclasses import replace
from sys import modules
from typing import Any

from anypad.arrays import axis_names, backend_for, is_instance, unwrapped
from anypad.arrays.narrowing import narrow, pinned
from anypad.arrays.recording import one_call
from anypad.core.arguments import Modes, is_sequence, parse_axes, parse_integer, parse_pad
from anypad.core.errors import PadError, brief, with_prefix
from anypad.core.sizes import Arithmetic, Size, is_known
from anypad.core.spec import AxisPad, PadSpec


@one_call
def region(x: Any, bounds: Mapping[Any, Any], mode: Modes = "constant", *, value: Any = 0) -> Any:
    """Copy a box out of `x`, as if `x` were padded endlessly. Only what the box shows is read.

    Args:
        x: An array, or a store such as zarr's or h5py's.
        bounds: `{axis: (start, stop)}`. A negative start lies before the array, and a stop may lie
            past its end. Other axes are taken whole.
        mode: As in `anypad.pad`. A tuple of modes follows the order of `bounds`.
        value: The fill of constant mode, as in `anypad.pad`.
    """
    backend = backend_for(x)
    shape, sizes, names = backend.shape(x), backend.sizes, axis_names(x)
    try:
        if not isinstance(bounds, Mapping):
            raise TypeError("bounds must be a dict, {axis: (start, stop)}")
        axes = parse_axes(list(bounds), len(shape), names)
        ends = [_ends(entry, sizes) for entry in bounds.values()]
        widths = [
            (-start, stop - shape[axis]) for axis, (start, stop) in zip(axes, ends, strict=True)
        ]
        spec, fills = parse_pad(len(shape), widths, mode, value, axes, 0, sizes, names)
        fills = unwrapped(fills)
        spec = PadSpec(tuple(_seeing_all_data(pad, shape[pad.axis]) for pad in spec.axes))
        if is_instance(x, "torch", "Tensor") and not x.is_quantized:
            # torch's operators would pad the whole tensor, and crop afterwards.
            spec.output_shape(shape, sizes)
            narrowed = narrow(spec, shape)
            fills = tuple(pinned(fill, x.dtype, spec, shape, narrowed) for fill in fills)
            x, spec = narrowed.read(x, modules["torch"].cat), narrowed.spec
        return backend.pad(x, spec, fills)
    except (PadError, TypeError) as error:
        raise with_prefix(error, f"cannot read {brief(bounds)} of shape {shape}") from None


def _ends(entry: Any, sizes: Arithmetic) -> tuple[Size, Size]:
    if not is_sequence(entry) or len(entry) != 2:
        raise TypeError(f"an axis takes (start, stop), not {brief(entry)}")
    start, stop = (parse_integer(end, "a start or a stop", sizes) for end in entry)
    if is_known(start, stop) and stop < start:
        raise PadError(f"the stop {stop} is before the start {start}; neither counts from the end")
    return start, stop


def _seeing_all_data(pad: AxisPad, length: Size) -> AxisPad:
    """The pad that crops last. A box far from the data moves to a near one with its contents."""
    if not is_known(length, pad.before, pad.after):
        return replace(pad, crop_first=False)
    count = pad.output_length(length)
    period = pad.period(length) if length else None
    start = -pad.before % period if period else min(max(-pad.before, -count), length)
    return replace(pad, before=-start, after=start + count - length, crop_first=False)
