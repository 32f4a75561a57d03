"""Pad a tensor with one of anypad's kernels, and give autograd its gradient."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import torch

from anypad.arrays import ndarray
from anypad.arrays.tensors import cpu
from anypad.arrays.tensors.fills import Fill
from anypad.arrays.tensors.memory import allocated, empty_like, in_reach, resolved
from anypad.core.spec import PadSpec
from anypad.kernel import is_native, try_gradient_tensor

_SUMMED = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.cfloat, torch.cdouble}


class Kernel(Protocol):
    """The module `cpu` or `gpu`."""

    def can_pad(self, dtype: torch.dtype, spec: PadSpec, fills: Sequence[Fill]) -> bool: ...

    def pad_into(
        self, x: torch.Tensor, spec: PadSpec, fills: Sequence[Fill], out: torch.Tensor
    ) -> None: ...

    def pad_gradient(self, grad: torch.Tensor, spec: PadSpec, out: torch.Tensor) -> None: ...


def kernel_for(x: torch.Tensor) -> Kernel | None:
    if not in_reach(x):
        return None
    if x.is_cuda and os.environ.get("ANYPAD_TRITON") == "1":
        return _gpu_kernel()
    return cpu if x.is_cpu else None


@cache
def _gpu_kernel() -> Kernel:
    from anypad.arrays.tensors import gpu

    return gpu


def pad(
    x: torch.Tensor, spec: PadSpec, fills: Sequence[Fill], shape: Sequence[int], kernel: Kernel
) -> Any:
    """Pad `x` to `shape` with this kernel. No fill may need a gradient."""
    y = allocated(partial(empty_like, x), shape) if x.is_cpu else empty_like(x, shape)
    kernel.pad_into(resolved(x.detach()), spec, fills, y)
    return with_gradient(x, y, spec) if x.requires_grad and torch.is_grad_enabled() else y


def with_gradient(x: torch.Tensor, y: torch.Tensor, spec: PadSpec) -> Any:
    """Record that the new tensor `y` is this pad of `x`."""
    # In a list, `y` is no input to autograd, which would return a view of it.
    return _apply_pad(x, [y], spec)


class _Pad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, result: list[torch.Tensor], spec: PadSpec) -> Any:
        ctx.spec, ctx.shape = spec, x.shape
        return result.pop()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return gradient(grad, ctx.spec, ctx.shape), None, None


# `Function.apply` adds only support for `torch.func`, under which no kernel runs.
_apply_pad: Any = super(torch.autograd.Function, _Pad).apply


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grad: torch.Tensor, spec: PadSpec, shape: Sequence[int]) -> Any:
        ctx.spec = spec
        return gradient(grad, spec, shape)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        from anypad.arrays import tensors

        slots = 1 + max((slot for pad in ctx.spec.axes for slot in pad.fills), default=0)
        return tensors.pad(grad, ctx.spec, [0] * slots), None, None


def gradient(grad: torch.Tensor, spec: PadSpec, shape: Sequence[int]) -> Any:
    """The gradient of a pad for data of this shape. It can be differentiated again."""
    again = grad.requires_grad and torch.is_grad_enabled()
    if not again and type(grad) is torch.Tensor:
        out = try_gradient_tensor(grad, spec.numbers, tuple(shape))
        if out is not None:
            return out
    kernel = kernel_for(grad)
    if kernel is None or grad.dtype not in _SUMMED or not kernel.can_pad(grad.dtype, spec, ()):
        return _gradient_by_operators(grad, spec, shape)
    if kernel is cpu and not is_native:
        return empty_like(grad, shape).copy_(_gradient_by_operators(grad, spec, shape))
    if again:
        return _Gradient.apply(grad, spec, shape)  # type: ignore[no-untyped-call]
    out = empty_like(grad, shape)
    kernel.pad_gradient(resolved(grad), spec, out)
    return out


def _gradient_by_operators(grad: torch.Tensor, spec: PadSpec, shape: Sequence[int]) -> torch.Tensor:
    """Sum the gradient with torch's operators.

    This serves a backward pass that is batched or captured, or that has no native kernel.
    """
    total = grad
    if grad.dtype not in (torch.float64, torch.cdouble):
        total = grad.to(torch.cfloat if grad.is_complex() else torch.float32)
    for pad in spec.active:
        length, lengths = shape[pad.axis], list(total.shape)
        # The gradients of the fills gather in one more element, which is then dropped.
        sources = ndarray.pad(
            np.arange(length), PadSpec((replace(pad, axis=0, fills=(0, 0)),)), [length]
        )
        lengths[pad.axis] = length + 1
        index = torch.tensor(sources, device=grad.device)
        total = (
            total.new_zeros(lengths).index_add(pad.axis, index, total).narrow(pad.axis, 0, length)
        )
    return total.to(grad.dtype)
