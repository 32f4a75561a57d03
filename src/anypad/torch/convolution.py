"""`anypad.torch.conv`: anypad's pad and torch's convolution, with no padded copy kept."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from anypad.arrays import tensors
from anypad.arrays.recording import is_recorded, record
from anypad.arrays.tensors.fills import tensor_fill
from anypad.arrays.tensors.hooks import any_autocast
from anypad.arrays.tensors.memory import PLAIN_TYPES, empty_like, is_watched, untraced
from anypad.arrays.tensors.native import gradient
from anypad.core.arguments import Modes, Widths
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS
from anypad.kernel import try_spec_tensor
from anypad.torch.borders import Plan, plan_for

_CONVOLUTIONS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}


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
        mode: A mode of `anypad.pad`, or one for each spatial axis.
        value: The fill of constant mode, as in `anypad.pad`.

    Raises:
        PadError: The arguments do not describe a convolution of this tensor.
        TypeError: An argument is of the wrong type.
    """
    if is_recorded(x):
        options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, mode=mode)
        return record(__name__, "conv", x, weight, bias, value=value, **options)
    eager = type(x) in PLAIN_TYPES and type(weight) in PLAIN_TYPES and not is_watched()
    if not (eager or (isinstance(x, Tensor) and isinstance(weight, Tensor))):
        raise TypeError(
            f"conv takes torch tensors, not {type(x).__name__} and {type(weight).__name__}; "
            "for other arrays, anypad.pad_same gives the border"
        )
    arguments = stride, padding, dilation, groups, mode, value
    try:
        if eager and _are_plain(arguments):
            plan = _known_plan(x.shape, weight.shape, *arguments, INTEGERS)
        else:
            with untraced():
                lengths = weight.shape
            plan = plan_for(tensors.shape(x), lengths, *arguments, tensors.sizes)
        if plan.flipped:
            weight = weight.flip(plan.flipped)
        if not plan.pads:
            return _convolve(x, weight, bias, plan)
        # torch has no backward operator for a complex convolution, which it makes of real ones.
        if not eager or not x.is_floating_point():
            return _convolve(tensors.pad(x, plan.spec, plan.fills), weight, bias, plan)
        if not is_grad_enabled():
            return _convolve(_pad(x, plan, plan.fills), weight, bias, plan)
        if any_autocast():
            x, weight, bias = (_autocast(operand) for operand in (x, weight, bias))
        # Cast now: autograd would not find a tensor inside a list, and the user may change one.
        fills = [
            fill if type(fill) in (int, float) else tensor_fill(fill, x, plan.spec, x.shape)
            for fill in plan.fills
        ]
        return _Convolution.apply(x, weight, bias, plan, *fills)  # type: ignore[no-untyped-call]
    except PadError as error:
        raise PadError(f"cannot convolve shape {brief(tuple(x.shape))}: {error}") from None


_known_plan = lru_cache(maxsize=1024)(plan_for)


def _are_plain(arguments: tuple[Any, ...]) -> bool:
    """Whether equal arguments mean the same: `(1,)` equals `(True,)`, and `0.0` equals `-0.0`."""
    for entry in arguments:
        kind = type(entry)
        if not (kind is int or kind is str or (kind is tuple and _are_plain(entry))):
            return False
    return True


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Any:
    convolve = _CONVOLUTIONS[len(plan.stride)]
    return convolve(x, weight, bias, plan.stride, plan.zeros, plan.dilation, plan.groups)


def _pad(x: Tensor, plan: Plan, fills: Sequence[Any]) -> Any:
    """For a plain tensor that nothing watches, where no gradient is recorded."""
    y = try_spec_tensor(x, plan.pads, fills[0] if fills else 0)
    return tensors.pad(x, plan.spec, fills) if y is None else y


def _autocast(x: Any) -> Any:
    """As autocast gives it to a convolution, so that the backward pass meets the same type."""
    if x is None or x.dtype is torch.float64 or not x.is_floating_point():
        return x
    device = x.device.type
    on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return x.to(torch.get_autocast_dtype(device)) if on else x


class _Convolution(torch.autograd.Function):
    """Keeps `x` instead of its pad, and pads it again in the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan, *fills: Any
    ) -> Any:
        padded = _pad(x, plan, fills)
        ctx.save_for_backward(x, weight, *[f if isinstance(f, Tensor) else None for f in fills])
        ctx.plan, ctx.shape = plan, padded.shape
        ctx.fills = [None if isinstance(fill, Tensor) else fill for fill in fills]
        y = _convolve(padded, weight, bias, plan)
        # Without a batch it is a view, which no later operator could change in place.
        return y if x.ndim == weight.ndim else y.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight, *saved), plan = ctx.saved_tensors, ctx.plan
        for_x, for_weight, for_bias, _, *for_fills = ctx.needs_input_grad
        fills = [a if b is None else b for a, b in zip(ctx.fills, saved, strict=True)]
        if not for_weight:
            padded = empty_like(x, ctx.shape)  # only the weight's gradient reads it
        elif is_grad_enabled() or is_watched():
            padded = tensors.pad(x, plan.spec, fills)
        else:
            padded = _pad(x, plan, fills)
        wanted = for_x or any(for_fills), for_weight, for_bias
        to_padded, to_weight, to_bias = _gradients(grad, padded, weight, plan, wanted)
        del padded
        return (
            gradient(to_padded, plan.spec, x.shape) if for_x else None,
            to_weight if for_weight else None,
            to_bias if for_bias else None,
            None,
            *[
                _fill_gradient(to_padded, x, plan, fills, slot) if learned else None
                for slot, learned in enumerate(for_fills)
            ],
        )


def _gradients(
    grad: Tensor, padded: Tensor, weight: Tensor, plan: Plan, wanted: tuple[bool, bool, bool]
) -> Any:
    batched = padded.ndim == weight.ndim
    to_padded, *others = torch.ops.aten.convolution_backward.default(
        grad if batched else grad[None],
        padded if batched else padded[None],
        weight,
        weight.shape[:1],
        plan.stride,
        plan.zeros,
        plan.dilation,
        False,
        [0] * len(plan.stride),
        plan.groups,
        wanted,
    )
    return to_padded if batched or not wanted[0] else to_padded[0], *others


def _fill_gradient(grad: Tensor, x: Tensor, plan: Plan, fills: list[Any], slot: int) -> Any:
    """A pad is linear in a fill. Detached, nothing else leads back to that fill."""
    fills = [fill.detach() if isinstance(fill, Tensor) else fill for fill in fills]
    again = is_grad_enabled()
    with torch.enable_grad():
        fill = fills[slot].requires_grad_()
        padded = tensors.pad(x.detach(), plan.spec, fills)
        if not padded.requires_grad:  # its side has no width
            return torch.zeros_like(fill)
        return torch.autograd.grad(padded, fill, grad, create_graph=again)[0]
