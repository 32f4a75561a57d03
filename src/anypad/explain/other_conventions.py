"""Read and spell the conventions with no drop-in: anypad, scipy.ndimage, Core ML and TVM."""

from dataclasses import replace
from typing import Any

import numpy as np

from anypad.compat._common import in_pairs, integers, named_mode, require_scalar
from anypad.compat._request import Request, Unsayable, call, literal, names_by_mode
from anypad.compat.numpy import widths_by_axis
from anypad.core.arguments import parse_pad
from anypad.core.errors import PadError
from anypad.core.sizes import INTEGERS
from anypad.core.spec import MODES, AxisPad, Mode, PadSpec, spec_of_pairs

# Only the "grid-" names mean the same in filters and in interpolation.
_SCIPY: dict[str, Mode] = {
    "constant": "constant",
    "grid-constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "grid-mirror": "symmetric",
    "reflect": "symmetric",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
_COREML: dict[str, Mode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
_TVM: dict[str, Mode] = {**_COREML, "circular": "wrap"}


def read_anypad(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    return Request(shape, *parse_pad(len(shape), widths, mode, value))


def spell_anypad(request: Request) -> str:
    """One call, or two where the pad must come before the crop."""
    pads = request.spec.active
    if all(pad.crop_first or not request.order_matters(pad) for pad in pads):
        return _anypad_call(request, "x")
    grown = [replace(pad, before=max(pad.before, 0), after=max(pad.after, 0)) for pad in pads]
    crops = [AxisPad(pad.axis, min(pad.before, 0), min(pad.after, 0)) for pad in pads]
    padded = _anypad_call(replace(request, spec=PadSpec(tuple(grown))), "x")
    return _anypad_call(Request(request.shape, PadSpec(tuple(crops))), padded)


def _anypad_call(request: Request, operand: str) -> str:
    pads = request.spec.active
    modes = {pad.axis: pad.modes if pad.mode_after else pad.mode for pad in pads}
    has_one_mode = len({mode for pad in pads for mode in pad.modes}) <= 1
    try:
        value = request.only_fill(colour_axis=-1)
    except Unsayable:
        filled = [pad for pad in pads if pad.has_fill]
        value = {pad.axis: tuple(map(request.fill, pad.fills)) for pad in filled}
        colours = {literal(fill): fill for sides in value.values() for fill in sides}
        if len(colours) == 1:
            (value,) = colours.values()
    return call(
        "anypad.pad",
        operand,
        literal({pad.axis: (pad.before, pad.after) for pad in pads}),
        mode=request.mode if has_one_mode else modes,
        value=value,
        interior={pad.axis: pad.interior for pad in pads if pad.interior} or 0,
    )


def read_scipy(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    require_scalar(value, "cval")
    spec = spec_of_pairs(widths_by_axis(widths, len(shape)), named_mode(mode, _SCIPY))
    return Request(shape, spec, (value,))


def spell_scipy(request: Request) -> str:
    """scipy.ndimage has no pad, but a shift onto a larger grid is one."""
    mode = request.mode_name(names_by_mode(_SCIPY), pad_first=MODES)
    return call(
        "scipy.ndimage.affine_transform",
        "x",
        f"np.eye({len(request.shape)})",
        literal([-before for before, _ in request.pairs]),
        literal(request.spec.output_shape(request.shape)),
        "order=0",
        mode=mode,
        cval=request.only_fill(),
    )


def read_coreml(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    flat = integers(widths, "pad", INTEGERS)
    if len(flat) % 2 or len(flat) > 2 * len(shape) or min(flat, default=0) < 0:
        raise PadError(
            "Core ML takes (before, after), 0 or more, for each of the last axes in turn"
        )
    require_scalar(value, "constant_val")
    spec = spec_of_pairs(in_pairs(flat), named_mode(mode, _COREML), len(shape) - len(flat) // 2)
    return Request(shape, spec, (value,))


def spell_coreml(request: Request) -> str:
    mode = request.mode_name(names_by_mode(_COREML), crops=False)
    if len(request.shape) > 5:
        raise Unsayable("takes a rank up to 5")
    if mode != "constant" and request.first_axis < len(request.shape) - 2:
        raise Unsayable(f"pads only the last two axes in mode '{mode}'")
    request.limit_width("reflect", 1, "forbids a reflection")
    request.limit_width("edge", 0, "forbids replicating")
    flat = [width for pair in request.pairs[request.first_axis :] for width in pair]
    return call("mb.pad", "x=x", pad=flat, mode=mode, constant_val=float(request.only_fill()))


def read_tvm(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    flat = integers(widths, "pad_width", INTEGERS)
    if len(flat) != 2 * len(shape):
        raise PadError(f"TVM takes {2 * len(shape)} widths: (before, after) for each axis in turn")
    require_scalar(value, "pad_value")
    spec = spec_of_pairs(in_pairs(flat), named_mode(mode, _TVM), crop_first=False)
    return Request(shape, spec, (value,))


def spell_tvm(request: Request) -> str:
    mode = request.mode_name(names_by_mode(_TVM), pad_first=MODES)
    request.limit_width("reflect", 1, "gives wrong values for a reflection")
    flat = literal(np.ravel(request.pairs))
    return call("relax.op.nn.pad", "x", flat, pad_mode=mode, pad_value=float(request.only_fill()))
