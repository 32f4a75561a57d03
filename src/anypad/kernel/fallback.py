"""Allocate and view arrays in Python, where the C++ kernel could not be compiled."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray


def decline(*arguments: Any) -> Any:
    """Stand in for a shortcut of the native kernel. The caller then takes the general path."""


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
    # The view of a tensor that has no memory has its offset as its address.
    lacks_memory = tensor.numel() and address in (0, tensor.storage_offset() * dtype.itemsize)
    if not tensor.is_cpu or tensor.is_quantized or lacks_memory:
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
