"""The usual call on a CPU tensor. Each step here shows in the time of a small pad."""

from functools import lru_cache
from typing import Any

import torch

from anypad.arrays.tensors.memory import NO_MEMORY, is_watched
from anypad.arrays.tensors.native import with_gradient
from anypad.core.arguments import parse_pad
from anypad.core.spec import PadSpec
from anypad.kernel import try_pad_tensor, try_spec_tensor

# DLPack shows no conjugate flag, and gives narrower integers the name of a byte.
_USUAL = {
    *(torch.bool, torch.bfloat16, torch.float16, torch.float32, torch.float64),
    *(getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def pad(
    x: torch.Tensor, widths: Any, mode: Any, value: Any, axes: Any, interior: Any, c_order: bool
) -> Any:
    """`anypad.pad`, or None if the call is unusual."""
    dtype = x.dtype
    if dtype not in _USUAL or not x.is_cpu or x.is_neg() or is_watched():
        return None
    try:
        y = try_pad_tensor(x, widths, mode, value, axes, interior, dtype, c_order)
    except NO_MEMORY:
        return None
    if x.requires_grad and y is not None and torch.is_grad_enabled():
        return with_gradient(x, y, _spec(x.ndim, widths, mode, axes, interior))
    return y


def pad_by_spec(x: torch.Tensor, spec: PadSpec, value: Any) -> Any:
    """The same, for a plain tensor that nothing watches, and a spec that has a result."""
    if x.dtype not in _USUAL or not x.is_cpu or x.is_neg():
        return None
    try:
        y = try_spec_tensor(x, spec, value)
    except NO_MEMORY:
        return None
    if x.requires_grad and y is not None and torch.is_grad_enabled():
        return with_gradient(x, y, spec)
    return y


def _spec(rank: int, widths: Any, mode: str, axes: Any, interior: int) -> PadSpec:
    # The kernel has accepted these arguments, so equal ones mean the same pad.
    by_axis = type(widths) is dict
    key = rank, tuple(widths.items()) if by_axis else widths, by_axis, mode, axes, interior
    try:
        return _parsed(*key)
    except TypeError:  # a list has no hash
        return _parsed.__wrapped__(*key)


@lru_cache(maxsize=256)
def _parsed(rank: int, widths: Any, by_axis: bool, mode: str, axes: Any, interior: int) -> PadSpec:
    return parse_pad(rank, dict(widths) if by_axis else widths, mode, 0, axes, interior)[0]
