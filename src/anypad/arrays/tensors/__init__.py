"""Pad torch tensors: by a kernel where it can read their memory, else by torch's operators."""

from collections.abc import Sequence
from typing import Any

import torch

from anypad.arrays.tensors import cpu, hooks, lowered, native, quantized, shortcut
from anypad.arrays.tensors.assertions import AssertingDimensions, with_crops_checked
from anypad.arrays.tensors.dimensions import shape
from anypad.arrays.tensors.fills import tensor_fill
from anypad.arrays.tensors.memory import in_reach
from anypad.arrays.validation import check_out
from anypad.core.errors import PadError
from anypad.core.sizes import Size
from anypad.core.spec import PadSpec

__all__ = ["pad", "shape", "sizes", "stack", "trues"]

sizes = AssertingDimensions()
shortcut.register()


def pad(x: torch.Tensor, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    lengths = shape(x)
    padded = spec.output_shape(lengths, sizes)
    if x.is_quantized:
        if out is not None:
            raise TypeError("out= cannot be used with quantized tensors; assign the result instead")
        stored = quantized.integers(x, spec)
        fills = [quantized.fill(fill, x, spec, lengths) for fill in fills]
        return quantized.like(x, pad(stored, spec, fills))
    cast = [tensor_fill(fill, x, spec, lengths) for fill in fills]
    tensors = [fill for fill in cast if isinstance(fill, torch.Tensor)]
    learned = any(fill.requires_grad for fill in tensors) and torch.is_grad_enabled()
    if out is not None:
        _check_out(out, x, learned)
    kernel = None if learned or not all(map(in_reach, tensors)) else native.kernel_for(x)
    if kernel is cpu and out is not None and cpu.can_write(out):
        check_out(out, padded, x.dtype, x.device)
        return cpu.write(x, spec, cast, out)
    if kernel is None or not kernel.can_pad(x.dtype, spec, cast):
        y = lowered.pad(with_crops_checked(x, spec, lengths), spec, cast, lengths, sizes)
    else:
        y = native.pad(x, spec, cast, padded, kernel)
    if out is None:
        return y
    check_out(out, y.shape, x.dtype, x.device)
    return out.copy_(y)


def stack(arrays: Sequence[torch.Tensor]) -> Any:
    if arrays[0].is_quantized:
        return quantized.stack(arrays)
    if any(hooks.is_thin_subclass(x) and vars(x) for x in arrays):
        raise TypeError(
            f"each {type(arrays[0]).__name__} has attributes of its own, and a batch has room for "
            "one set; pad each with anypad.pad_to, and batch them with their own library"
        )
    return torch.stack(list(arrays))


def trues(like: torch.Tensor, shape: Sequence[Size]) -> torch.Tensor:
    return like.new_ones(shape, dtype=torch.bool)


def _check_out(out: Any, x: torch.Tensor, learned: bool) -> None:
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a tensor, as the data is, not {type(out).__name__}")
    if learned or (torch.is_grad_enabled() and (x.requires_grad or out.requires_grad)):
        raise PadError("out= records no gradient; leave it out, or pad under torch.no_grad()")
    shape(out)  # refuses a sparse one
