"""Pad NumPy arrays, and whatever `numpy.asarray` takes."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad import kernel
from anypad.arrays import array_api
from anypad.core.errors import PadError
from anypad.core.fills import is_unitless, numpy_fill, unit_of
from anypad.core.sizes import INTEGERS, Size
from anypad.core.spec import PadSpec

sizes = INTEGERS

# Proving that two strided arrays share no byte can take exponential time.
_OVERLAP_EFFORT = 100_000


def shape(x: Any) -> tuple[Size, ...]:
    return tuple(np.shape(x if hasattr(x, "__array__") else as_array(x)))


def as_array(x: Any) -> NDArray[Any]:
    array = np.asarray(x)
    # NumPy wraps whatever it cannot read, and a 0-d array would come back unpadded.
    if array.ndim == 0 and array.dtype.kind in "OSU" and not hasattr(x, "__array__"):
        raise TypeError(f"the data must be an array or a list, not a {type(x).__name__}")
    return array


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    if out is not None and not is_unitless(out) and unit_of(out) != unit_of(x):
        raise PadError(f"out is in {unit_of(out)}, and the data is not; give both one unit")
    x = np.asarray(x)
    result_shape = _result_shape(x, spec)
    cast = [numpy_fill(fill, x.dtype, spec, x.shape) for fill in fills]
    if out is None:
        # NumPy's other constructors widen a string of no characters.
        if x.itemsize:
            out = kernel.empty_like(x, result_shape)
        else:
            out = np.ndarray(result_shape, x.dtype)
    else:
        check_out(out, x, result_shape)
    if x.dtype.hasobject:
        _pad_references(x, spec, cast, np.asarray(out))
    else:
        pad_into(x, spec, cast, out)
    return out


def pad_into(
    x: NDArray[Any],
    spec: PadSpec,
    fills: Sequence[NDArray[Any]],
    out: NDArray[Any],
    on_torch: bool = False,
) -> None:
    """`kernel.pad_into`, or the same bytes from NumPy's operators if no kernel was compiled."""
    if kernel.is_native:
        kernel.pad_into(x, spec, fills, out, on_torch)
    elif out.nbytes:
        _bits(out)[...] = array_api.pad(_bits(x), spec, [_bits(fill) for fill in fills])


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy skips the gaps in a record, and copies integers faster than raw items."""
    size = array.itemsize
    return np.asarray(array).view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def stack(arrays: Sequence[Any]) -> Any:
    return np.stack(arrays, dtype=arrays[0].dtype)


def trues(like: Any, shape: Sequence[Size]) -> Any:
    return np.ones(shape, bool)


def _result_shape(x: NDArray[Any], spec: PadSpec) -> tuple[int, ...]:
    result = spec.output_shape(x.shape)
    if math.prod(filter(None, (*result, x.itemsize))) > sys.maxsize:
        raise PadError(
            f"the size of the result, {result} of {x.dtype}, overflows; use smaller widths"
        )
    return result


def check_out(out: Any, x: NDArray[Any], result_shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, as the data is, not a {type(out).__name__}")
    if type(out) is not np.ndarray and hasattr(out, "mask"):
        raise TypeError("out= cannot be used with masked arrays; assign the result instead")
    if out.shape != result_shape:
        raise PadError(f"out has shape {out.shape}; give it the result's shape, {result_shape}")
    if out.dtype != x.dtype:
        raise PadError(f"out has dtype {out.dtype}; give it the data's dtype, {x.dtype}")
    if not out.flags.writeable:
        raise PadError("out is read-only; give a writable array, or leave out= out")
    if _may_overlap(out, x):
        raise PadError("out overlaps the data; give a separate array, or pad a copy of the data")
    if _may_overlap_itself(np.asarray(out)):
        raise PadError(
            f"the elements of out overlap each other (its strides are {out.strides}); "
            "give an array from numpy.empty, not a broadcast or windowed view"
        )


def _may_overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    try:
        return np.shares_memory(a, b, _OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _may_overlap_itself(array: NDArray[Any]) -> bool:
    # If two elements share memory, so do two of which one is first on the axis where they differ.
    while array.ndim and not array.flags.forc:
        if _may_overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _pad_references(
    x: NDArray[Any], spec: PadSpec, fills: Sequence[NDArray[Any]], out: NDArray[Any]
) -> None:
    """Objects and StringDType own memory, so NumPy must copy them: pad their positions instead."""
    if out.size == 0:
        return
    positions, count = [], 0
    for part in (x, *fills):
        positions.append(np.arange(count, count + part.size).reshape(part.shape))
        count += part.size
    padded = np.empty(out.shape, np.intp)
    pad_into(positions[0], spec, positions[1:], padded)
    elements = np.concatenate([part.ravel() for part in (x, *fills)])
    out[...] = elements[padded.ravel()].reshape(out.shape)
