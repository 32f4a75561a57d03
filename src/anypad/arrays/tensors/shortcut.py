"""Pad a plain tensor with usual arguments, without the general path's work in Python.

The C++ kernel reads the call. It comes here only to record a gradient, or for a tensor on a GPU.
"""

import marshal
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from anypad import kernel
from anypad.arrays import SHORTCUTS
from anypad.arrays.tensors import native
from anypad.arrays.tensors.hooks import FORWARD_LEVEL, forward_mode
from anypad.arrays.tensors.memory import (
    PLAIN_TYPES,
    SIGNS_OF_WATCHING,
    empty_like,
    is_watched,
    numpy_dtype,
    resolved,
)
from anypad.core.arguments import parse_pad
from anypad.core.errors import PadError
from anypad.core.fills import numpy_fill
from anypad.core.spec import PadSpec


def register() -> None:
    kernel.use_shortcut(
        PLAIN_TYPES, SIGNS_OF_WATCHING, forward_mode, FORWARD_LEVEL, is_watched, _record, _off_cpu
    )
    SHORTCUTS.update(dict.fromkeys(PLAIN_TYPES, kernel.try_pad_tensor))


def _record(
    x: Tensor, y: Tensor, widths: Any, mode: str, axes: Any, interior: int, as_torch: bool
) -> Any:
    if not is_grad_enabled():
        return y
    if as_torch:
        widths = _by_axis(widths)
    return native.with_gradient(x, y, _spec(x.ndim, widths, mode, axes, interior))


def _by_axis(flat: Any) -> dict[int, Any]:
    """torch's widths, which are two for each axis from the last."""
    return {-1 - i // 2: (flat[i], flat[i + 1]) for i in range(0, len(flat), 2)}


def _spec(rank: int, widths: Any, mode: str, axes: Any, interior: int) -> PadSpec:
    # The kernel has accepted these arguments, so equal ones mean the same pad.
    by_axis = type(widths) is dict
    key = rank, tuple(widths.items()) if by_axis else widths, by_axis, mode, axes, interior
    try:
        return _parsed(*key)
    except TypeError:  # a list has no hash
        return _parsed.__wrapped__(*key)


@lru_cache(maxsize=256)
def _parsed(rank: int, widths: Any, by_axis: bool, mode: str, axes: Any, interior: int) -> PadSpec:
    return parse_pad(rank, dict(widths) if by_axis else widths, mode, 0, axes, interior)[0]


def _off_cpu(x: Tensor, *call: Any) -> Any:
    """The pad of a CUDA tensor, or None to leave it to the general path."""
    if not x.is_cuda or x.is_quantized or x.is_nested or x.layout is not torch.strided:
        return None
    gpu: Any = native.kernel_for(x)
    if gpu is None or resolved(x) is not x:
        return None
    try:
        # As a key, these bytes tell 1 from True and 0.0 from -0.0, and take lists and dicts.
        arguments = marshal.dumps(call, 2)
    except ValueError:  # an argument is of no built-in type
        return None
    pad = _gpu_pad(gpu, gpu.layout_of(x), arguments)
    return None if pad is None else pad(x)


@lru_cache(maxsize=1024)
def _gpu_pad(gpu: Any, layout: Any, arguments: bytes) -> Callable[[Tensor], Any] | None:
    widths, mode, value, axes, interior, as_torch = marshal.loads(arguments)
    like = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="meta")
    if type(value) not in (int, float) or (as_torch and not _means_the_same(like, widths, mode)):
        return None
    try:
        given = _by_axis(widths) if as_torch else widths
        spec, values = parse_pad(like.ndim, given, mode, value, axes, interior)
        fills = [numpy_fill(each, numpy_dtype(like.dtype), spec, like.shape) for each in values]
        shape = spec.output_shape(layout.shape)
    except (PadError, TypeError):  # the general path words the error
        return None
    if not gpu.can_pad(like.dtype, spec, fills):
        return None
    strides = empty_like(like, shape).stride()
    launch = gpu.forward(layout, spec, gpu.bits_of(fills), strides)

    def pad(x: Tensor) -> Any:
        y = x.new_empty_strided(shape, strides)
        launch(x, y)
        return native.with_gradient(x, y, spec) if x.requires_grad and is_grad_enabled() else y

    return pad


def _means_the_same(x: Tensor, flat: Any, mode: str) -> bool:
    """Whether `F.pad` with these widths has the values and the memory order of `anypad.pad`."""
    if type(flat) not in (tuple, list) or len(flat) % 2:
        return False
    if not all(type(width) is int and width >= 0 for width in flat):
        return False
    if x.is_contiguous():
        return True
    if x.ndim != 4 or mode == "circular":
        return False
    batch, channel, row, column = x.stride()
    return batch > row > column > channel > 0
