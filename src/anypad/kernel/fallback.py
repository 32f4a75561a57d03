"""What stands in for `_native` where it could not be compiled: the same values, from NumPy."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.core.spec import PadSpec


def decline(*arguments: Any) -> Any:
    """For each shortcut of the native kernel. Its caller then takes the general path."""


def pad_into(
    x: NDArray[Any], spec: PadSpec, fills: Sequence[NDArray[Any]], out: NDArray[Any]
) -> None:
    # Not at the top: the array backends import the kernel, and most installs never come here.
    from anypad.arrays import array_api

    if out.nbytes:
        _bits(out)[...] = array_api.pad(_bits(x), spec, [_bits(fill) for fill in fills])


def empty_like(x: NDArray[Any], shape: tuple[int, ...], /) -> NDArray[Any]:
    axes = list(range(x.ndim))
    # A broadcast axis has no place in memory, and keeps its own.
    placed = [axis for axis in axes if x.strides[axis]]
    strides = [x.strides[axis] for axis in placed]
    if x.flags.c_contiguous or (x.flags.f_contiguous and strides == sorted(strides)):
        return np.empty(shape, x.dtype, "C" if x.flags.c_contiguous else "F")
    outermost = iter(sorted(placed, key=lambda i: (-abs(x.strides[i]), x.shape[i] < 2)))
    order = [next(outermost) if axis in placed else axis for axis in axes]
    return np.empty([shape[axis] for axis in order], x.dtype).transpose(np.argsort(order))


def view(tensor: Any, /) -> NDArray[Any]:
    """The memory of a CPU tensor, as raw items. It keeps the tensor alive."""
    address, dtype = tensor.data_ptr(), np.dtype(f"V{tensor.itemsize}")
    if not tensor.is_cpu or tensor.is_quantized or (tensor.numel() and not address):
        raise BufferError("the tensor has no plain memory on the CPU")
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": dtype.str,
        "shape": tuple(tensor.shape),
        "strides": tuple(step * dtype.itemsize for step in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy skips the gaps in a record, and copies integers faster than raw items."""
    size = array.itemsize
    return np.asarray(array).view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
