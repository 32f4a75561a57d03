"""CUDA tensors on the Triton kernels: one launch for any mode and rank."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from anypad.arrays.tensors.fills import Fill
from anypad.arrays.tensors.memory import BITS, resolved
from anypad.core.spec import AxisPad, PadSpec

try:
    import triton.language as tl

    from anypad.arrays.tensors import gpu_kernels
except ImportError as error:
    raise ImportError("ANYPAD_TRITON=1 needs Triton: pip install triton, or unset it") from error

_BLOCK = 512


class Axis(NamedTuple):
    """A pad of one axis, as the kernels read it."""

    length: int
    padded: int
    stride: int
    """Of the tensor that is read."""
    start: int
    size: int
    """Of the window, with its interior fills."""
    first: int
    last: int
    """The positions of the result, the last one excluded."""
    period: int
    turn: int
    """In a mirror mode, positions `p` and `turn - p` hold the same element."""
    fill_before: int = 0
    fill_after: int = 0
    fill_stride: int = 0


def pad_into(x: torch.Tensor, spec: PadSpec, fills: Sequence[Fill], out: torch.Tensor) -> None:
    if out.numel() == 0:
        return
    filled = [pad for pad in spec.active if pad.mode == "constant"]
    x, out = _words(x), _words(out)
    sides = [fills[slot] for pad in filled for slot in pad.fills]
    table = _fill_table(sides, x) if sides else x.new_empty([1] * (x.ndim + 1))
    pads = _by_axis(spec, x.ndim)
    axes = []
    for pad in pads:
        row = 2 * filled.index(pad) if pad in filled else 0
        axes.append(
            _axis(pad, x.shape[pad.axis], x.stride(pad.axis))._replace(
                fill_before=row * table.stride(0),
                fill_after=(row + 1) * table.stride(0),
                fill_stride=table.stride(pad.axis + 1) if table.shape[pad.axis + 1] > 1 else 0,
            )
        )
    _launch(gpu_kernels.pad, (x, table, out), pads, axes)


def pad_gradient(grad: torch.Tensor, spec: PadSpec, out: torch.Tensor) -> None:
    if grad.numel() == 0 or out.numel() == 0:
        out.zero_()
        return
    grad, out = (torch.view_as_real(t) if t.is_complex() else t[..., None] for t in (grad, out))
    pads = _by_axis(spec, out.ndim)
    axes = [_axis(pad, out.shape[pad.axis], grad.stride(pad.axis)) for pad in pads]
    wide = tl.float64 if grad.dtype is torch.float64 else tl.float32
    _launch(gpu_kernels.gradient, (grad, out), pads, axes, SUM=wide)


def _launch(
    kernel: Any, tensors: Sequence[torch.Tensor], pads: list[AxisPad], axes: list[Axis], **rest: Any
) -> None:
    out = tensors[-1]
    # The result is dense, so with its axes in this order a lane's number is its offset.
    order = sorted(range(out.ndim), key=out.stride)
    order = [i for i in order if out.shape[i] > 1 or not pads[i].idle] or order[:1]
    with torch.cuda.device_of(out):  # type: ignore[no-untyped-call]
        kernel[(-(-out.numel() // _BLOCK),)](
            *tensors,
            out.numel(),
            tuple(axes[i] for i in order),
            MODES=tuple("idle" if pads[i].idle else pads[i].mode for i in order),
            BLOCK=_BLOCK,
            **rest,
        )


def _by_axis(spec: PadSpec, rank: int) -> list[AxisPad]:
    pads = {pad.axis: pad for pad in spec.active}
    return [pads.get(axis, AxisPad(axis, 0, 0)) for axis in range(rank)]


def _axis(pad: AxisPad, length: int, stride: int) -> Axis:
    start, stop = (0, pad.spread(length)) if pad.mode == "constant" else pad.window(length)
    size, padded, first = stop - start, pad.output_length(length), -pad.before - start
    period = pad.period(size) or (pad.interior + 1 if length > 1 else 1)
    turn = {"reflect": period, "symmetric": period - 1}.get(pad.mode, 0)
    return Axis(length, padded, stride, start, size, first, first + padded, period, turn)


def _words(x: torch.Tensor) -> torch.Tensor:
    """The bits of `x` as integers, with one more axis: the widest type takes two of them."""
    if x.itemsize > 8:
        return torch.view_as_real(x).view(torch.int64)
    return x.view(BITS[x.itemsize])[..., None]


def _fill_table(sides: Sequence[Fill], words: torch.Tensor) -> torch.Tensor:
    """The fills along a new first axis, each of the rank of `words`."""
    if all(isinstance(side, np.ndarray) for side in sides):
        block = np.stack(np.broadcast_arrays(*sides))
        table = _uploaded(block.tobytes(), block.shape, words.dtype, words.device)
    else:
        rows = [
            _words(resolved(side))
            if isinstance(side, torch.Tensor)
            else _uploaded(side.tobytes(), side.shape, words.dtype, words.device)
            for side in sides
        ]
        table = torch.stack(torch.broadcast_tensors(*rows))  # type: ignore[no-untyped-call]
    return table.reshape(len(sides), *[1] * (words.ndim + 1 - table.ndim), *table.shape[1:])


@lru_cache(maxsize=256)
def _uploaded(
    bits: bytes, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """Kept, because a copy to the device waits for it."""
    return torch.frombuffer(bytearray(bits), dtype=dtype).reshape(*shape, -1).to(device)
