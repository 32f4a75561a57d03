"""Pad subclasses of NumPy's array. The result inherits what a slice of one would."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.arrays import ndarray
from anypad.arrays.ndarray import shape, sizes, trues
from anypad.arrays.unsupported import refusal
from anypad.core.spec import PadSpec

__all__ = ["like", "pad", "shape", "sizes", "stack", "trues"]


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    if out is not None:
        return ndarray.pad(x, spec, fills, out)
    for name, part in _attributes(x).items():
        if isinstance(part, np.ndarray) and x.ndim and part.shape == x.shape:
            raise refusal(x, f"pad numpy.asarray(x) and x.{name} apart")
    return like(x, ndarray.pad(x, spec, fills))


def stack(arrays: Sequence[Any]) -> Any:
    first, batch = arrays[0], np.stack([np.asarray(x) for x in arrays])
    try:
        if all(type(x) is type(first) and _attributes(x) == _attributes(first) for x in arrays):
            typed = like(first, batch)
            if typed.shape == batch.shape:
                return typed
    except ValueError:  # an attribute is an array, or the class has a fixed rank
        pass
    raise TypeError(
        f"these {type(first).__name__} arrays cannot be one of their class; "
        "if their bare numbers are all that you need, stack numpy.asarray of each"
    )


def like(x: Any, y: NDArray[Any]) -> Any:
    """`y` with the class of `x`, and what that class hands on in `__array_finalize__`."""
    return np.ndarray.__array_wrap__(x, y)


def _attributes(x: Any) -> dict[str, Any]:
    return getattr(x, "__dict__", {})
