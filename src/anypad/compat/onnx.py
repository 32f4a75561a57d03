"""ONNX's `Pad`: all the widths before, then all the widths after. It crops first."""

from typing import Any

import numpy as np

from anypad.arrays import backend_for
from anypad.arrays.recording import one_call
from anypad.compat._common import OWN_MODES, as_array, integers, is_single, named_mode, run
from anypad.compat._request import Request, Unsayable, call, literal, names_by_mode
from anypad.core.arguments import parse_axes
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, Arithmetic
from anypad.core.spec import AxisPad, PadSpec

__all__ = ["pad"]


@one_call
def pad(
    data: Any, pads: Any, constant_value: Any = None, axes: Any = None, mode: Any = "constant"
) -> Any:
    """ONNX's `Pad`, with its inputs in their order and then its attribute."""
    x = as_array(data)
    spec = _spec(x.ndim, pads, axes, mode, backend_for(x).sizes)
    if constant_value is None:
        constant_value = "" if isinstance(x, np.ndarray) and x.dtype.kind in "OSUT" else 0
    return run(x, spec, (_single(constant_value),), pads)


def _spec(rank: int, pads: Any, axes: Any, name: Any, sizes: Arithmetic) -> PadSpec:
    mode = named_mode(name.decode() if isinstance(name, bytes) else name, OWN_MODES)
    listed = list(range(rank)) if axes is None else parse_axes(axes, rank)
    flat, count = integers(pads, "pads", sizes), len(listed)
    if len(flat) != 2 * count:
        raise PadError(
            f"got {len(flat)} pads for {count} axes; give {2 * count}: "
            "the width before each axis, then the width after each"
        )
    pairs = {axis: (flat[i], flat[count + i]) for i, axis in enumerate(listed)}
    return PadSpec(tuple(AxisPad(axis, *pairs[axis], mode) for axis in sorted(pairs)))


def _single(value: Any) -> Any:
    if not is_single(value):
        raise PadError(f"constant_value must hold one element, not {brief(value)}")
    return value


def read(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    return Request(shape, _spec(len(shape), widths, None, mode, INTEGERS), (_single(value),))


def spell(request: Request) -> str:
    mode = request.mode_name(names_by_mode(OWN_MODES, "symmetric"))
    for pad in request.spec.active:
        kept = request.kept(pad)
        if mode != "constant" and kept < 1:
            raise Unsayable(f"has nothing to copy once axis {pad.axis} is cropped away")
        if mode == "reflect" and max(pad.before, pad.after) >= kept:
            raise Unsayable(
                f"is refused by ONNX Runtime for a reflection over {kept - 1} on axis {pad.axis}"
            )
    pads = [pair[side] for side in (0, 1) for pair in request.pairs]
    fill = literal(request.only_fill())
    inputs = [f"np.array({pads})"]
    if fill != "0":
        inputs.append(f"np.array({fill}, x.dtype)")
    return call("onnxscript.opset19.Pad", "x", *inputs, mode=mode) + ".value"
