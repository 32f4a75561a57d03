"""`anypad.torch.conv` and its transpose: anypad's pad, followed by torch's convolution."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, is_grad_enabled

from anypad.api import pad
from anypad.arrays import tensors
from anypad.arrays.recording import is_recorded, one_call, record
from anypad.arrays.tensors.fills import tensor_fill
from anypad.arrays.tensors.hooks import any_autocast
from anypad.arrays.tensors.memory import PLAIN_TYPES, is_watched, untraced
from anypad.core.arguments import Modes, Widths
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, is_known
from anypad.torch import allocator
from anypad.torch.convolution_autograd import (
    convolve_eagerly,
    pad_eagerly,
    padded_convolution,
    torch_convolution,
)
from anypad.torch.convolution_plan import Plan, plan_convolution, plan_layer, plan_transposed

_Planner = Callable[..., Plan]
_CACHED_TYPES = (int, str, np.int64)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: Widths = "same",
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    mode: Modes = "constant",
    value: Any = 0,
) -> Any:
    """torch's `conv1d`, `conv2d` or `conv3d`, by the rank of `weight`, with any border.

    Args:
        padding: `"same"`, `"causal"`, `"valid"`, an integer or `(before, after)`; or one of them
            for each spatial axis. Two integers are `(before, after)`, as in `anypad.pad`.
        mode: A mode of `anypad.pad`, one entry for each spatial axis, or `{axis: entry}`. An entry
            is a name or `(before, after)`.
        value: The fill of constant mode, as in `anypad.pad`.

    Raises:
        PadError: The arguments do not describe a convolution of this tensor.
        TypeError: An argument is of the wrong type.
    """
    if is_recorded(x):
        options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, mode=mode)
        return record(__name__, "conv", x, weight, bias, value=value, **options)
    return _run(plan_convolution, x, weight, bias, (stride, padding, dilation, groups, mode, value))


@one_call
def conv_of_layer(x: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]) -> Any:
    """`conv` with the settings as one of torch's layers holds them. `plan_layer` lists them."""
    return _run(plan_layer, x, weight, bias, options)


@one_call
def conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]) -> Any:
    """torch's transposed convolution of `x` extended by a mode. `plan_transposed` has the rest."""
    strides, paddings, output_paddings, *others = options
    if is_known(*output_paddings):
        return _run(plan_transposed, x, weight, bias, options)
    # It comes from a symbolic `output_size`, which exporters refuse. Take the most, and crop.
    most = tuple(stride - 1 for stride in strides)
    y = _run(plan_transposed, x, weight, bias, (strides, paddings, most, *others))
    crops = [(0, wanted - given) for wanted, given in zip(output_paddings, most, strict=True)]
    return pad(y, crops, axes=range(-len(crops), 0))


def _run(planner: _Planner, x: Tensor, weight: Tensor, bias: Any, options: tuple[Any, ...]) -> Any:
    eager = type(x) in PLAIN_TYPES and type(weight) in PLAIN_TYPES and not is_watched()
    if not (eager or (isinstance(x, Tensor) and isinstance(weight, Tensor))):
        raise TypeError(
            f"conv takes torch tensors, not {type(x).__name__} and {type(weight).__name__}; "
            "for other arrays, anypad.pad_same gives the border"
        )
    try:
        if eager and _can_be_cached(options):
            plan = _cached_plan(planner, x.shape, weight.shape, options)
        else:
            with untraced():
                weight_shape = weight.shape
            plan = planner(tensors.shape(x), weight_shape, options, tensors.sizes)
        if plan.flipped:
            weight = weight.flip(plan.flipped)
        if not plan.spec.active:
            return torch_convolution(x, weight, bias, plan)
        # torch has no backward operator for a complex convolution, which it makes of real ones.
        if not eager or not x.is_floating_point():
            return torch_convolution(tensors.pad(x, plan.spec, plan.fills), weight, bias, plan)
        if x.is_cpu and x.nbytes >= allocator.LARGE_BLOCK:
            allocator.keep_freed_memory()
        if not is_grad_enabled():
            return convolve_eagerly(pad_eagerly(x, plan, plan.fills), weight, bias, plan)
        if any_autocast():
            x, weight, bias = (_autocast(operand) for operand in (x, weight, bias))
        # Cast now: autograd would not find a tensor inside a list, and the user may change one.
        fills = [
            fill if type(fill) in (int, float) else tensor_fill(fill, x, plan.spec, x.shape)
            for fill in plan.fills
        ]
        return padded_convolution(x, weight, bias, plan, *fills)
    except PadError as error:
        raise PadError(f"cannot convolve shape {brief(tuple(x.shape))}: {error}") from None


@lru_cache(maxsize=1024)
def _cached_plan(
    planner: _Planner, shape: torch.Size, weight_shape: torch.Size, options: tuple[Any, ...]
) -> Plan:
    return planner(shape, weight_shape, options, INTEGERS)


def _can_be_cached(options: tuple[Any, ...]) -> bool:
    """Whether equal options mean the same: `(1,)` equals `(True,)`, and `0.0` equals `-0.0`."""
    for entry in options:
        kind = type(entry)
        if kind not in _CACHED_TYPES and not (kind is tuple and _can_be_cached(entry)):
            return False
    return True


def _autocast(x: Any) -> Any:
    """Cast as autocast would for a convolution, so that the backward pass meets the same type."""
    if x is None or x.dtype is torch.float64 or not x.is_floating_point():
        return x
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return x.to(torch.get_autocast_dtype(device))
    return x
