"""Pad CPU tensors straight into one batch, and record its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from anypad.kernel import try_stack_tensors


def try_stack(
    items: Sequence[Any], halves: int, value: Any, grow: Callable[[Any], Any] | None
) -> Any:
    """The batch, or None if the kernel cannot read the tensors or the fill.

    `halves` of what an item lacks go before it. `grow` turns the longest lengths into those wanted.
    """
    batch = try_stack_tensors(tuple(items), halves, value, grow)
    if batch is not None and torch.is_grad_enabled() and any([x.requires_grad for x in items]):
        # In a list, `batch` is no input to autograd, which would return a view of it.
        return _Stacked.apply([batch], halves, *items)  # type: ignore[no-untyped-call]
    return batch


class _Stacked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: list[torch.Tensor], halves: int, *items: torch.Tensor) -> Any:
        ctx.halves, ctx.shapes = halves, [x.shape for x in items]
        return result.pop()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        parts = []
        for part, shape in zip(grad.unbind(), ctx.shapes, strict=True):
            for axis, length in enumerate(shape):
                before = (part.shape[axis] - length) * ctx.halves // 2
                part = part.narrow(axis, before, length)
            parts.append(part)
        return None, None, *parts
