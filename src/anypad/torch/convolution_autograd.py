"""A padded convolution for autograd, which keeps its input and not the padded copy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from anypad.arrays import tensors
from anypad.arrays.tensors.memory import empty_like, in_reach, is_watched, resolved
from anypad.arrays.tensors.native import gradient
from anypad.kernel import try_spec_tensor
from anypad.torch import onednn
from anypad.torch.convolution_plan import Plan

_CONVOLUTIONS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
_TRANSPOSED = {1: torch.conv_transpose1d, 2: torch.conv_transpose2d, 3: torch.conv_transpose3d}


def torch_convolution(padded: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Any:
    """The part of the plan that is left to torch."""
    count, stride, padding = len(plan.stride), plan.stride, plan.padding
    if plan.output_padding is None:
        convolve = _CONVOLUTIONS[count]
        return convolve(padded, weight, bias, stride, padding, plan.dilation, plan.groups)
    return _TRANSPOSED[count](
        padded, weight, bias, stride, padding, plan.output_padding, plan.groups, plan.dilation
    )


def pad_eagerly(x: Tensor, plan: Plan, fills: Sequence[Any]) -> Any:
    """The plan's pad of a plain tensor, where no graph or gradient is being recorded."""
    padded = try_spec_tensor(x, plan.spec.numbers, fills[0] if fills else 0)
    return tensors.pad(x, plan.spec, fills) if padded is None else padded


def convolve_eagerly(padded: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Any:
    """`torch_convolution`, where no graph or gradient is being recorded."""
    if onednn.is_passed_over(padded, weight, bias, plan):
        return onednn.convolve(padded, weight, bias, plan)
    return torch_convolution(padded, weight, bias, plan)


class PaddedConvolution(torch.autograd.Function):
    """Keeps `x` instead of its pad, and pads it again in the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan, *fills: Any
    ) -> Any:
        padded = pad_eagerly(x, plan, fills)
        tensor_fills = [fill if isinstance(fill, Tensor) else None for fill in fills]
        ctx.save_for_backward(x, weight, *tensor_fills)
        ctx.number_fills = [None if isinstance(fill, Tensor) else fill for fill in fills]
        ctx.plan, ctx.padded_shape = plan, padded.shape
        y = convolve_eagerly(padded, weight, bias, plan)
        # Without a batch it is a view, which no later operator could change in place.
        return y if x.ndim == weight.ndim else y.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        plan = ctx.plan
        x, weight, *tensor_fills = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, _, *needs_fills = ctx.needs_input_grad
        fills = [
            number if tensor is None else tensor
            for number, tensor in zip(ctx.number_fills, tensor_fills, strict=True)
        ]
        if not needs_weight:
            padded = empty_like(x, ctx.padded_shape)  # only the weight's gradient reads it
        elif is_grad_enabled() or is_watched():
            padded = tensors.pad(x, plan.spec, fills)
        else:
            padded = pad_eagerly(x, plan, fills)
        needs_padded = needs_x or any(needs_fills)
        reorder = needs_padded and onednn.is_faster_channels_last(x, weight, plan)
        wanted = needs_padded and not reorder, needs_weight, needs_bias
        grad_padded, grad_weight, grad_bias = _torch_gradients(grad, padded, weight, plan, wanted)
        del padded
        if reorder:
            grad_padded = onednn.input_gradient_channels_last(grad, weight, plan)
        grad_x = gradient(grad_padded, plan.spec, x.shape) if needs_x else None
        if reorder and grad_x is not None:
            grad_x = grad_x.contiguous()
        grad_fills = [
            _fill_gradient(grad_padded, x, plan, fills, slot) if needed else None
            for slot, needed in enumerate(needs_fills)
        ]
        return (
            grad_x,
            grad_weight if needs_weight else None,
            grad_bias if needs_bias else None,
            None,
            *grad_fills,
        )


# `Function.apply` adds only support for `torch.func`, under which this is not used.
padded_convolution: Any = super(torch.autograd.Function, PaddedConvolution).apply


def _torch_gradients(
    grad: Tensor, padded: Tensor, weight: Tensor, plan: Plan, wanted: tuple[bool, bool, bool]
) -> Any:
    """The gradients of `torch_convolution` for its input, its weight and its bias."""
    has_batch = padded.ndim == weight.ndim
    if not has_batch:
        grad, padded = grad[None], padded[None]
    # Tensors in oneDNN's layout take torch there. No graph or transform can follow them.
    on_onednn = (
        not is_grad_enabled()
        and in_reach(grad)
        and onednn.is_passed_over(padded, weight, None, plan)
    )
    if on_onednn:
        grad, padded = resolved(grad).to_mkldnn(), padded.to_mkldnn()
    grad_padded, grad_weight, grad_bias = torch.ops.aten.convolution_backward.default(
        grad,
        padded,
        weight,
        grad.shape[1:2],
        plan.stride,
        plan.padding,
        plan.dilation,
        plan.output_padding is not None,
        plan.output_padding or [0] * len(plan.stride),
        plan.groups,
        wanted,
    )
    if wanted[0] and on_onednn:
        grad_padded = grad_padded.to_dense()
    if wanted[0] and not has_batch:
        grad_padded = grad_padded[0]
    return grad_padded, grad_weight, grad_bias


def _fill_gradient(grad: Tensor, x: Tensor, plan: Plan, fills: list[Any], slot: int) -> Any:
    """The gradient of one fill, from that of the padded tensor."""
    # The data and the other fills may depend on this one. Detached, they do not count twice.
    fills = [fill.detach() if isinstance(fill, Tensor) else fill for fill in fills]
    create_graph = is_grad_enabled()
    with torch.enable_grad():
        fill = fills[slot].requires_grad_()
        padded = tensors.pad(x.detach(), plan.spec, fills)
        if not padded.requires_grad:  # the fill's side has no width
            return torch.zeros_like(fill)
        return torch.autograd.grad(padded, fill, grad, create_graph=create_graph)[0]
