"""What it takes to pad CPU tensors straight into one batch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from anypad.arrays.tensors import hooks
from anypad.arrays.tensors.lent import view
from anypad.arrays.tensors.memory import (
    NO_MEMORY,
    PLAIN_TYPES,
    allocated,
    is_watched,
    numpy_dtype,
    typed_view,
)

__all__ = ["empty", "typed_view", "views", "with_gradient"]

Sides = Callable[[int], tuple[int, int]]


def views(items: Sequence[Any]) -> tuple[Any, ...] | None:
    """The memory of real CPU tensors of one type and rank, as NumPy arrays. None for others."""
    dtype, rank = items[0].dtype, items[0].ndim
    if is_watched() or dtype.is_complex or items[0].is_quantized or not items[0].is_cpu:
        return None
    for x in items:
        if type(x) not in PLAIN_TYPES or x.dtype is not dtype or x.ndim != rank or x.is_neg():
            return None
    meaning = numpy_dtype(dtype)
    try:
        arrays = tuple(map(view, items))
    except NO_MEMORY:
        return None
    return arrays if arrays[0].dtype == meaning else tuple(a.view(meaning) for a in arrays)


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step)
        step *= length or 1
    if step >= 2**63:
        raise MemoryError(f"cannot allocate a tensor of shape {shape}")
    return allocated(lambda _: hooks.empty_strided(shape, tuple(strides[::-1]), dtype), shape)


def with_gradient(items: Sequence[torch.Tensor], batch: torch.Tensor, sides: Sides) -> Any:
    """Record, if need be, that the new tensor `batch` holds these items."""
    if torch.is_grad_enabled() and any([x.requires_grad for x in items]):
        # In a list, `batch` is no input to autograd, which would return a view of it.
        return _Stacked.apply([batch], sides, *items)  # type: ignore[no-untyped-call]
    return batch


class _Stacked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: list[torch.Tensor], sides: Sides, *items: torch.Tensor) -> Any:
        ctx.sides, ctx.shapes = sides, [x.shape for x in items]
        return result.pop()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        parts = []
        for part, shape in zip(grad.unbind(), ctx.shapes, strict=True):
            for axis, length in enumerate(shape):
                part = part.narrow(axis, ctx.sides(part.shape[axis] - length)[0], length)
            parts.append(part)
        return None, None, *parts
