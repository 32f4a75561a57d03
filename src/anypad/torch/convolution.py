"""`anypad.torch.conv`: anypad's pad and torch's convolution, with no padded copy kept."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from anypad.arrays import tensors
from anypad.arrays.recording import is_recorded, record
from anypad.arrays.tensors import shortcut
from anypad.arrays.tensors.memory import PLAIN_TYPES, empty_like, is_watched
from anypad.core.arguments import Modes, Widths, parse_integer
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS
from anypad.core.spec import PadSpec
from anypad.torch.borders import Plan, plan_for

_CONVOLUTIONS = {3: torch.conv1d, 4: torch.conv2d, 5: torch.conv3d}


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
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor)):
        raise TypeError(
            f"conv takes torch tensors, not {type(x).__name__} and {type(weight).__name__}; "
            "for other arrays, anypad.pad_same gives the border"
        )
    if weight.ndim not in _CONVOLUTIONS or weight.ndim - x.ndim not in (0, 1):
        raise PadError(
            f"cannot convolve shape {tuple(x.shape)} with a weight of {tuple(weight.shape)}; give "
            "(batch, in, *lengths) and (out, in / groups, *kernel), with 1 to 3 spatial axes"
        )
    eager = type(x) in PLAIN_TYPES and type(weight) in PLAIN_TYPES and not is_watched()
    arguments = stride, padding, dilation, mode, value
    try:
        if eager and _are_plain(arguments):
            plan, fills = _known_plan(x.shape, weight.shape[2:], *arguments, INTEGERS)
        else:
            kernel = [int(taps) for taps in weight.shape[2:]]
            plan, fills = plan_for(tensors.shape(x), kernel, *arguments, tensors.sizes)
        if plan.flipped:
            weight = weight.flip(plan.flipped)
        return _run(x, weight, bias, plan, fills, parse_integer(groups, "groups"), eager)
    except PadError as error:
        raise PadError(f"cannot convolve shape {brief(tuple(x.shape))}: {error}") from None


_known_plan = lru_cache(maxsize=1024, typed=True)(plan_for)


def _are_plain(arguments: tuple[Any, ...]) -> bool:
    """Whether equal arguments mean the same: `(1,)` equals `(True,)`, and `0.0` equals `-0.0`."""
    for entry in arguments:
        kind = type(entry)
        if not (kind is int or kind is str or (kind is tuple and _are_plain(entry))):
            return False
    return True


def _run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Plan,
    fills: Sequence[Any],
    groups: int,
    eager: bool,
) -> Any:
    convolve = _CONVOLUTIONS[weight.ndim]
    if not plan.spec.active:
        return convolve(x, weight, bias, plan.stride, plan.zeros, plan.dilation, groups)
    if eager and torch.is_grad_enabled() and x.is_floating_point():
        if torch._C._is_any_autocast_enabled():
            x, weight, bias = (_autocast(operand) for operand in (x, weight, bias))
        padded = _pad(x, plan.spec, fills, eager)
        return _Convolution.apply(padded, weight, bias, x, plan, fills, groups)  # type: ignore[no-untyped-call]
    padded = _pad(x, plan.spec, fills, eager)
    return convolve(padded, weight, bias, plan.stride, plan.zeros, plan.dilation, groups)


def _pad(x: Tensor, spec: PadSpec, fills: Sequence[Any], eager: bool) -> Any:
    y = shortcut.pad_by_spec(x, spec, fills[0] if fills else 0) if eager else None
    return tensors.pad(x, spec, fills) if y is None else y


def _autocast(x: Any) -> Any:
    """As autocast gives it to a convolution, so that the backward pass meets the same type."""
    if x is None or x.dtype is torch.float64 or not torch.amp.is_autocast_available(x.device.type):
        return x
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


class _Convolution(torch.autograd.Function):
    """Of `padded`, which is the pad of `x`. It keeps `x` instead, and pads that again."""

    @staticmethod
    def forward(
        ctx: Any,
        padded: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        x: Tensor,
        plan: Plan,
        fills: Sequence[Any],
        groups: int,
    ) -> Any:
        ctx.save_for_backward(x, weight, *[f if isinstance(f, Tensor) else None for f in fills])
        ctx.plan, ctx.groups, ctx.shape = plan, groups, padded.shape
        ctx.fills = [None if isinstance(fill, Tensor) else copy(fill) for fill in fills]
        convolve = _CONVOLUTIONS[weight.ndim]
        return convolve(padded, weight, bias, plan.stride, plan.zeros, plan.dilation, groups)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight, *saved), plan, wanted = ctx.saved_tensors, ctx.plan, ctx.needs_input_grad[:3]
        if wanted[1]:
            fills = [a if b is None else b for a, b in zip(ctx.fills, saved, strict=True)]
            padded = _pad(x, plan.spec, fills, not is_watched())
        else:
            padded = empty_like(x, ctx.shape)  # only the weight's gradient reads it
        batched = x.ndim == weight.ndim
        to_padded, to_weight, to_bias = torch.ops.aten.convolution_backward.default(
            grad if batched else grad[None],
            padded if batched else padded[None],
            weight,
            weight.shape[:1],
            plan.stride,
            plan.zeros,
            plan.dilation,
            False,
            [0] * len(plan.stride),
            ctx.groups,
            wanted,
        )
        if wanted[0] and not batched:
            to_padded = to_padded[0]
        found = to_padded, to_weight, to_bias
        return *(g if w else None for g, w in zip(found, wanted, strict=True)), *[None] * 4
