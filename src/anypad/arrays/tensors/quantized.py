"""Pad quantized tensors. Their integers are padded, and a fill is a real value."""

from collections.abc import Sequence
from typing import Any

import torch

from anypad.arrays.tensors import hooks
from anypad.arrays.tensors.fills import constant, tensor_fill
from anypad.core.errors import PadError
from anypad.core.spec import PadSpec

_UNPACKED = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
_WAY_OUT = "pad the result of dequantize() instead"


def integers(x: torch.Tensor, spec: PadSpec) -> torch.Tensor:
    if x.dtype not in _UNPACKED:
        raise TypeError(f"{x.dtype} packs several elements into each byte; {_WAY_OUT}")
    if _by_channel(x) and any(pad.axis == x.q_per_channel_axis() for pad in spec.active):
        raise PadError(
            f"each channel of axis {x.q_per_channel_axis()} has a scale of its own, and new ones "
            f"would have none; {_WAY_OUT}"
        )
    return x.int_repr()


def fill(value: Any, x: torch.Tensor, spec: PadSpec, shape: Sequence[int]) -> torch.Tensor:
    """The integers that stand for `value`. As in torch, one out of range becomes the nearest."""
    if isinstance(value, torch.Tensor) and value.is_quantized:
        value = value.dequantize()
    floats = torch.empty(0, dtype=torch.float32, device=x.device)
    real = constant(tensor_fill(value, floats, spec, shape), floats.dtype, x.device).detach()
    if real.isnan().any():
        raise PadError(f"{x.dtype} has no NaN; give a number as the value, or {_WAY_OUT}")
    scales = torch.as_tensor(_scales(x), dtype=torch.float32, device=x.device)
    exact: torch.Tensor = real.double() * scales.reciprocal().double() + _zero_points(x)
    rounded = exact.float().round().double()
    limits = torch.iinfo(_UNPACKED[x.dtype])
    stored = rounded.clamp(limits.min, limits.max).to(_UNPACKED[x.dtype])
    if _by_channel(x):
        return stored
    # torch's builds round a tie in different ways, so ask this one. It overflows far out of range.
    quantized = torch.quantize_per_tensor(real, x.q_scale(), x.q_zero_point(), x.dtype)
    return torch.where(stored == rounded, quantized.int_repr(), stored)


def like(x: torch.Tensor, stored: torch.Tensor) -> Any:
    """The tensor with these integers, and the scales and zero points of `x`."""
    if not _by_channel(x):
        return hooks.quantized_by_tensor(stored, x.q_scale(), x.q_zero_point())
    scales, zeros = x.q_per_channel_scales(), x.q_per_channel_zero_points()
    return hooks.quantized_by_channel(stored, scales, zeros, x.q_per_channel_axis())


def stack(tensors: Sequence[torch.Tensor]) -> Any:
    """torch would round all to the scale of the first."""
    if any(map(_by_channel, tensors)) or len({(_scales(x), _zero_points(x)) for x in tensors}) > 1:
        raise PadError(
            "a quantized batch has one scale and one zero point, but these tensors have several; "
            "stack the results of dequantize() instead"
        )
    return like(tensors[0], torch.stack([x.int_repr() for x in tensors]))


def _by_channel(x: torch.Tensor) -> bool:
    return x.qscheme() not in (torch.per_tensor_affine, torch.per_tensor_symmetric)


def _scales(x: torch.Tensor) -> Any:
    return _along_channels(x, x.q_per_channel_scales()) if _by_channel(x) else x.q_scale()


def _zero_points(x: torch.Tensor) -> Any:
    return _along_channels(x, x.q_per_channel_zero_points()) if _by_channel(x) else x.q_zero_point()


def _along_channels(x: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
    return numbers.reshape([-1 if i == x.q_per_channel_axis() else 1 for i in range(x.ndim)])
