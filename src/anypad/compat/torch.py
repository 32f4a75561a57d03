"""`torch.nn.functional.pad`: flat pairs, last axis first. Reflect and replicate pad first."""

import math
from sys import modules
from typing import Any

import numpy as np

from anypad.arrays import SHORTCUTS, backend_for, is_instance
from anypad.arrays.recording import is_recorded, record
from anypad.compat import _torch_limits as limits
from anypad.compat._common import (
    as_array,
    dtype_name,
    in_pairs,
    integer_range,
    integers,
    named_mode,
    run,
)
from anypad.compat._request import Request, Unsayable, names_by_mode
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, is_known
from anypad.core.spec import Mode, PadSpec, spec_of_pairs

__all__ = ["pad"]

MODES: dict[str, Mode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}
MODE_NAMES = names_by_mode(MODES, "symmetric")
"""torch's name for each mode that it has."""
PAD_FIRST: tuple[Mode, ...] = ("reflect", "edge")
_OPERATORS = {"reflect": "reflection_pad", "replicate": "replication_pad"}


def pad(
    input: Any, pad: Any, mode: str = "constant", value: Any = None, *, strict: bool = False
) -> Any:
    """`torch.nn.functional.pad` at any rank, width and dtype, and with a `"symmetric"` mode.

    With `strict=True` it refuses what torch refuses, and names the nearest call torch accepts.
    """
    # Dynamo must not see the table of shortcuts, which grows: it would compile again.
    torch = modules.get("torch")
    if torch is not None and not torch.compiler.is_dynamo_compiling():
        shortcut = not strict and type(mode) is str and mode in MODES and SHORTCUTS.get(type(input))
        if shortcut and (value is None or mode == "constant" or (type(value) is int and not value)):
            if mode in _OPERATORS and input.itemsize < 4 and type(pad) in (tuple, list):
                input = _autocast(input, mode, len(pad) // 2)
            y = shortcut(input, pad, mode, 0 if value is None else value, None, 0, True)
            if y is not None:
                return y
    if is_recorded(input):
        return record(__name__, "pad", input, pad, mode, value, strict=strict)
    x = as_array(input)
    backend = backend_for(x)
    if strict:
        _require_torchs_types(pad, value)
    flat = integers(pad, "pad", backend.sizes)
    if not isinstance(mode, str):
        raise TypeError(f"mode must be a string, not {brief(mode)}")
    named_mode(mode, MODES, NotImplementedError)
    if _is_tensor(x):
        x = _autocast(x, mode, len(flat) // 2)
    if strict:
        limits.enforce(backend.shape(x), dtype_name(x), flat, mode, value)
    misuse = limits.misuse(x.ndim, flat, mode, value)
    if misuse:
        raise RuntimeError(misuse)
    spec = _spec(x.ndim, flat, mode)
    unused = mode != "constant" or all(is_known(width) and width <= 0 for width in flat)
    y = run(x, spec, (0 if unused else cast(value, x),), pad, RuntimeError)
    return laid_out(y, x, keeps_channels_last=mode != "circular")


def _autocast(x: Any, mode: str, count: int) -> Any:
    """`x` as autocast would give it to torch's pad operator, which may run in float32."""
    if mode not in _OPERATORS or not 1 <= count <= 3 or x.itemsize > 2 or not x.is_cpu:
        return x
    on = modules["torch"].is_autocast_enabled("cpu") and x.is_floating_point()
    return x.float() if on and limits.widens(f"{_OPERATORS[mode]}{count}d") else x


def _spec(rank: int, flat: list[Any], name: str) -> PadSpec:
    mode, pairs = MODES[name], in_pairs(flat)[::-1]
    return spec_of_pairs(pairs, mode, rank - len(pairs), crop_first=mode not in PAD_FIRST)


def _require_torchs_types(widths: Any, value: Any) -> None:
    if not isinstance(widths, (tuple, list)):
        raise TypeError(f"torch takes pad as a tuple or list of integers, not {brief(widths)}")
    if getattr(value, "ndim", 0) or getattr(value, "requires_grad", False):
        raise TypeError(f"torch takes value as a number, not {brief(value)}; use float(value)")


def _is_tensor(x: Any) -> bool:
    return is_instance(x, "torch", "Tensor")


def cast(value: Any, x: Any) -> Any:
    """torch's fill for `x`: a fraction is dropped, and a value out of range is an error."""
    if value is None:
        return 0
    if hasattr(value, "dtype"):
        if math.prod(value.shape) != 1:
            raise TypeError(f"value must be one number, not {brief(value)}")
        if value.dtype == x.dtype:
            return value
        value = value.item()
    if isinstance(value, (str, complex, list, tuple)):
        raise TypeError(f"value must be a real number, not {brief(value)}")
    name = dtype_name(x)
    if name == "bool":
        return bool(value)
    bounds = integer_range(name)
    if bounds:
        low, high = bounds
        if low <= value <= high or (high < value < high + 1 and limits.since("2.14")):
            return int(value)
    elif _is_tensor(x) and x.is_floating_point() and abs(value) != math.inf:
        top = modules["torch"].finfo(x.dtype).max
        bounds = (-top, top) if abs(value) > top else None
    if bounds:
        raise RuntimeError(
            f"value {brief(value)} cannot be converted to type {name} without overflow; "
            f"give a number from {bounds[0]} to {bounds[1]}"
        )
    return value


def laid_out(y: Any, x: Any, keeps_channels_last: bool) -> Any:
    """`y` contiguous or channels_last, as torch's result is: callers go on to `view` it."""
    if not _is_tensor(x) or x.is_contiguous():
        return y
    torch = modules["torch"]
    layout = torch.channels_last if y.ndim == 4 else torch.channels_last_3d
    if keeps_channels_last and y.is_contiguous(memory_format=layout):
        # To torch, `image.permute(2, 0, 1)[None]` is not channels_last: its batch stride is small.
        batch, _, row, *_ = x.stride()
        if batch > row or (batch == row and x.shape[2] == 1):
            return y
    return y.contiguous()


def read(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    flat = integers(widths, "pad", INTEGERS)
    named_mode(mode, MODES)
    misuse = limits.misuse(len(shape), flat, mode, value)
    if misuse:
        raise PadError(misuse)
    if np.ndim(value):
        raise PadError(f"torch's value is one number, not {brief(value)}")
    return Request(shape, _spec(len(shape), flat, mode), (value,))


def spell(request: Request) -> str:
    mode = request.mode_name(MODE_NAMES, pad_first=PAD_FIRST)
    flat = [width for pair in request.pairs[request.first_axis :][::-1] for width in pair]
    if mode != "constant" and len(flat) > 6:
        raise Unsayable(f"pads only the last three axes in mode '{mode}'")
    form = limits.fitted(request.shape, flat, mode)
    reason = limits.size_refusal(form.shape, form.flat, mode, repeatable=True)
    if reason:
        raise Unsayable(reason)
    return form.source(mode, request.only_fill())
