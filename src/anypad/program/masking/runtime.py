"""The functions that a masked graph calls, beside torch's own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from anypad.arrays.tensors.memory import BITS


def filled(x: Tensor, keep: Tensor, number: float, overwrite: bool = False) -> Tensor:
    """`number` wherever `keep` is false. With `overwrite`, nothing else reads `x`."""
    if number != 0 or not _is_plain_cpu_data(x):
        return torch.where(keep, x, number)
    # On a CPU `where` goes element by element, and clearing bits is several times faster.
    bits = x.view(BITS[x.itemsize])
    kept_bits = keep.to(bits.dtype).neg_()
    if overwrite:
        bits.bitwise_and_(kept_bits)
        return x
    return (bits & kept_bits).view(x.dtype)


def _is_plain_cpu_data(x: Tensor) -> bool:
    if torch.compiler.is_compiling() or x.requires_grad or type(x) is not Tensor:
        return False
    if not (x.is_cpu and x.is_floating_point()):
        return False
    return forward_ad.unpack_dual(x).tangent is None  # type: ignore[no-untyped-call]


def resized(x: Tensor, axis: int, length: int) -> Tensor:
    """Cropped or padded with zeros at the end of the axis."""
    missing = length - x.shape[axis]
    if missing > 0:
        return torch.constant_pad_nd(x, [0, 0] * (-axis - 1) + [0, missing])
    return x.narrow(axis, 0, length) if missing < 0 else x


def gathered(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """`index_select`, with a row of indices for each sample."""
    index = index.expand(x.shape[0], -1)
    spread, shape = [1] * x.ndim, list(x.shape)
    spread[0] = x.shape[0]
    spread[axis] = shape[axis] = index.shape[1]
    return x.gather(axis, index.reshape(spread).expand(shape))


def widened(x: Tensor) -> Tensor:
    """16-bit floats in 32 bits, as torch's own norms compute. Autocast decides which those are."""
    return x.float() if x.itemsize < 4 else x


def in_one_block(weights: Sequence[Tensor]) -> list[Tensor]:
    """cuDNN warns unless a recurrent layer's weights are the whole of one block of memory."""
    if not weights[0].is_cuda:
        return list(weights)
    block = torch.cat([weight.flatten() for weight in weights])
    parts = torch.split(block, [weight.numel() for weight in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def uncompiled(function: Callable[..., Any], *args: Any) -> Any:
    """The compiler would unroll a recurrent layer, so it leaves torch's own out too."""
    return function(*args)


def overwritten(old: Tensor, new: Tensor) -> Tensor:
    """The values of `new`, with a gradient that goes straight to `old`."""
    result = old.clone()
    result.detach().copy_(new.detach())
    return result


def store(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Update a buffer of the module."""
    with torch.no_grad():
        return function(*args, **kwargs)


def under_autocast(
    settings: Sequence[Any], function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    device, dtype, enabled = settings
    with torch.autocast(torch.device(device).type, dtype, enabled):
        return function(*args, **kwargs)
