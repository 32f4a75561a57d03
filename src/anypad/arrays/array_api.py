"""Pad the arrays of any library that follows the array API standard, such as CuPy."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.arrays.operators import NO_PAD, WITHOUT_PAD, by_operators
from anypad.arrays.validation import check_out
from anypad.core.errors import PadError, missing_extra
from anypad.core.fills import fill_shape, numpy_fill
from anypad.core.sizes import INTEGERS, IndexOp, Size
from anypad.core.spec import PadSpec
from anypad.lowering.target import Site

sizes = INTEGERS


def shape(x: Any) -> tuple[Size, ...]:
    if None in x.shape:
        raise PadError(f"the shape {x.shape} is not fully known; compute the array's shape first")
    return tuple(x.shape)


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    xp, site = namespace(x), Site(spec, shape(x))
    cast = [_fill(xp, fill, x, spec) for fill in fills]
    y = by_operators(x, site, WITHOUT_PAD, ArrayBuilder(xp, cast, x.device))
    if out is not None:
        if not isinstance(out, type(x)):
            raise TypeError(f"out must be an array of the data's library, not {type(out).__name__}")
        check_out(out, y.shape, x.dtype, x.device)
    if not spec.active or any(min(pad.before, pad.after) < 0 for pad in spec.active):  # a view
        y = xp.asarray(y, copy=True)
    if out is None:
        return y
    out[...] = y
    return out


def stack(arrays: Sequence[Any]) -> Any:
    return namespace(arrays[0]).stack(arrays)


def trues(like: Any, shape: Sequence[Size]) -> Any:
    xp = namespace(like)
    return xp.ones(tuple(shape), dtype=xp.bool, device=like.device)


def namespace(x: Any) -> Any:
    if hasattr(x, "__array_namespace__"):
        return x.__array_namespace__()
    try:
        from array_api_compat import array_namespace
    except ImportError as error:
        raise missing_extra("array-api", error) from error
    return array_namespace(x)


def _fill(xp: Any, value: Any, x: Any, spec: PadSpec) -> Any:
    if isinstance(value, type(x)):
        if value.dtype == x.dtype:
            fill = xp.asarray(value, device=x.device)
            return xp.reshape(fill, fill_shape(value.shape, spec, x.shape))
        value = np.from_dlpack(value, device="cpu")
    fill = numpy_fill(value, _numpy_dtype(xp, x.dtype), spec, x.shape)
    return xp.asarray(fill, dtype=x.dtype, device=x.device)


def _numpy_dtype(xp: Any, dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, np.dtype):
        return dtype
    for name, known in xp.__array_namespace_info__().dtypes().items():
        if known == dtype:
            return np.dtype(str(name))
    raise TypeError(f"{dtype} is no type of the array API; give the value as an array of that type")


@dataclass(frozen=True)
class ArrayBuilder:
    xp: Any
    fills: Sequence[Any]
    device: Any = None

    def pad(self, x: Any, spec: PadSpec) -> Any:
        raise AssertionError(NO_PAD.reason)

    def slice(self, x: Any, axis: int, start: Size, stop: Size | None) -> Any:
        return x[(*[slice(None)] * axis, slice(start, stop), ...)]

    def flip(self, x: Any, axis: int) -> Any:
        return self.xp.flip(x, axis=axis)

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return self.xp.concat(parts, axis=axis)

    def repeat(self, x: Any, axis: int, shape: Sequence[Size]) -> Any:
        return self.xp.broadcast_to(x, tuple(shape))

    def full(self, like: Any, axis: int, slot: int, shape: Sequence[Size]) -> Any:
        if slot >= len(self.fills):
            return self.xp.zeros(tuple(shape), dtype=like.dtype, device=self.device)
        return self.xp.broadcast_to(self.fills[slot], tuple(shape))

    def gather(self, x: Any, axis: int, index: Any) -> Any:
        return self.xp.take(x, index, axis=axis)

    def indices(self, values: NDArray[np.int64]) -> Any:
        return self.xp.asarray(values, device=self.device)

    def arange(self, count: Size) -> Any:
        return self.xp.arange(count, device=self.device)

    def index_op(self, op: IndexOp, a: Any, b: Any) -> Any:
        extremes = {"min": self.xp.minimum, "max": self.xp.maximum}
        return (extremes.get(op) or getattr(operator, op))(a, b)

    def scalar(self, size: Size) -> Any:
        return self.xp.asarray(size, device=self.device)
