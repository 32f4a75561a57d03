"""Tell whether a kernel may read a tensor's memory, and view that memory as a NumPy array."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anypad.arrays.tensors import hooks
from anypad.arrays.tensors.interop import view
from anypad.core.errors import missing_extra

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# `is_watched` is false unless one of these is true, or forward mode is on. The kernel asks them.
SIGNS_OF_WATCHING = hooks.is_tracing, hooks.dispatch_modes, hooks.transforming, hooks.function_modes


def is_watched() -> bool:
    """Whether something is recording or transforming torch's operators, and would miss a kernel."""
    return bool(
        hooks.is_tracing()
        or hooks.dispatch_modes()
        or hooks.transforming()
        or hooks.forward_mode[hooks.FORWARD_LEVEL] >= 0
        or (hooks.function_modes() and hooks.pre_dispatch_modes())
    )


def in_reach(x: torch.Tensor) -> bool:
    """Whether a kernel may read `x`: it is a plain tensor, and nothing records its operators."""
    return type(x) in PLAIN_TYPES and not is_watched() and hooks.has_storage(x)


def typed_view(x: torch.Tensor) -> NDArray[Any]:
    """The memory of `x` as an array. After `x.numpy()`, its storage could never be resized."""
    dtype = numpy_dtype(x.dtype)
    # DLPack lacks some of the types that NumPy does.
    is_numpys = dtype.type is not np.void and dtype.type.__module__ == "numpy"
    array = view(x if is_numpys else x.view(BITS[x.itemsize]))
    return array if array.dtype is dtype else array.view(dtype)


@cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """The type with the same bits and meaning. Packed and opaque types are raw bytes."""
    name = str(dtype).removeprefix("torch.")
    if name not in np.sctypeDict:
        try:
            import ml_dtypes  # noqa: F401  (teaches NumPy the narrow floats' names)
        except ImportError as error:
            raise missing_extra("torch", error) from error
    return np.dtype(np.sctypeDict.get(name, f"V{dtype.itemsize}"))


@contextmanager
def untraced() -> Iterator[None]:
    """Hide from `torch.jit.trace` the making or reading of a constant, which it would warn of."""
    if not hooks.is_tracing():
        yield
        return
    state = hooks.get_tracing_state()
    hooks.set_tracing_state(None)
    try:
        yield
    finally:
        hooks.set_tracing_state(state)


def memory_order(x: torch.Tensor) -> list[int]:
    """The axes, outermost first."""
    strides, axes = x.stride(), list(range(x.ndim))
    return axes if x.is_contiguous() or 0 in strides else sorted(axes, key=lambda i: -strides[i])


def resolved(x: torch.Tensor) -> torch.Tensor:
    """`x` with its values in its memory. torch may keep a conjugate, a sign or zeros as a flag."""
    return x.clone() if x.is_conj() or x.is_neg() or hooks.is_flagged_as_zeros(x) else x


def allocated(empty: Callable[[Sequence[int]], torch.Tensor], shape: Sequence[int]) -> torch.Tensor:
    """`empty(shape)`, or a MemoryError: torch has no class of error for that on the CPU."""
    try:
        return empty(shape)
    except RuntimeError as error:
        raise MemoryError(f"cannot allocate a tensor of shape {tuple(shape)}") from error


def empty_like(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    if x.is_contiguous():
        return x.new_empty(shape)
    return torch.empty_permuted(shape, memory_order(x), dtype=x.dtype, device=x.device)
