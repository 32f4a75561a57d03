"""Reach oneDNN's fast kernels for the CPU convolutions that torch would give to a slow one."""

import math
from typing import Any

import torch
from torch import Tensor

from anypad.arrays.tensors import hooks
from anypad.torch.convolution_plan import Plan

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_HAS_ONLY_AVX2 = _CAPABILITY == "AVX2"
_WAS_MEASURED = _CAPABILITY in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
_WIDE_DILATED_SPAN = 8
_FEWEST_CHANNELS_IN_GROUP = 4
_FEWEST_VOXELS = 512


def is_passed_over(padded: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> bool:
    """Whether torch would unfold this volume, which takes up to five times as long as oneDNN.

    torch does so for a batch of one that it takes to be small, and it overlooks the last axis.
    """
    if not (
        padded.ndim == weight.ndim == 5
        and _WAS_MEASURED
        and torch.backends.mkldnn.enabled
        and plan.output_padding is None
        and weight.shape[1] >= _FEWEST_CHANNELS_IN_GROUP
        and math.prod(padded.shape[2:]) >= _FEWEST_VOXELS
        and all(_is_dense_float(x) for x in (padded, weight, bias) if x is not None)
        and not hooks.any_autocast()
    ):
        return False
    backend = hooks.convolution_backend(
        padded, weight, bias, plan.stride, plan.padding, plan.dilation, False, (0,) * 3, plan.groups
    )
    return getattr(backend, "name", None) == "Slow3d"


def _is_dense_float(x: Tensor) -> bool:
    return x.is_cpu and x.dtype is torch.float32 and x.is_contiguous()


def convolve(padded: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Any:
    return torch.mkldnn_convolution(
        padded, weight, bias, plan.padding, plan.stride, plan.dilation, plan.groups
    )


def is_faster_channels_last(x: Tensor, weight: Tensor, plan: Plan) -> bool:
    """Whether the gradient of the padded input is worth two changes of the memory order.

    With AVX2, oneDNN has no direct kernel for a wide dilation of channels-first data, and its
    fallback takes about twice as long as the channels-last kernel. Other CPUs were not measured.
    """
    dilation = plan.dilation[-1]
    return (
        dilation > 1
        and (weight.shape[-1] - 1) * dilation >= _WIDE_DILATED_SPAN
        and weight.shape[1] >= _FEWEST_CHANNELS_IN_GROUP
        and plan.output_padding is None
        and plan.stride in ((1,), (1, 1))
        and x.ndim == weight.ndim
        and x.is_cpu
        and x.dtype is torch.float32
        and x.is_contiguous()
        and _HAS_ONLY_AVX2
    )


def input_gradient_channels_last(grad: Tensor, weight: Tensor, plan: Plan) -> Tensor:
    """At stride 1, the input's gradient is the transposed convolution of the output's."""
    padding, dilation = plan.padding, plan.dilation
    is_1d = len(dilation) == 1
    if is_1d:  # only torch's 2-D convolution has this memory order
        grad, weight = grad.unsqueeze(2), weight.unsqueeze(2)
        padding, dilation = (0, *padding), (1, *dilation)
    grad = grad.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    result = torch.conv_transpose2d(grad, weight, None, 1, padding, 0, plan.groups, dilation)
    return result.squeeze(2) if is_1d else result
