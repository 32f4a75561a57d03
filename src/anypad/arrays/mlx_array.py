"""Pad MLX arrays with MLX's own operators."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from anypad.arrays.array_api import ArrayBuilder
from anypad.arrays.operators import WITHOUT_PAD, by_operators
from anypad.arrays.validation import check_unread_fill, named_dtype, nests, stacked_fill
from anypad.core.errors import PadError
from anypad.core.fills import cast_fill, fill_shape, numpy_fill
from anypad.core.sizes import INTEGERS, Size
from anypad.core.spec import PadSpec
from anypad.lowering.target import Site

sizes = INTEGERS


def shape(x: Any) -> tuple[Size, ...]:
    return tuple(x.shape)


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    if out is not None:
        raise TypeError("an MLX array is lazy, and has no memory to write to; leave out out=")
    if max(spec.output_shape(x.shape), default=0) >= 2**31:
        raise PadError("an axis of an MLX array has under 2**31 elements; use smaller widths")
    builder = _Builder(mx, [_fill(fill, x, spec) for fill in fills])
    # Assigning to an MLX array changes the Python object, so the result must be another.
    return mx.array(by_operators(x, Site(spec, shape(x)), WITHOUT_PAD, builder))


def stack(arrays: Sequence[Any]) -> Any:
    return mx.stack(list(arrays))


def trues(like: Any, shape: Sequence[Size]) -> Any:
    return mx.ones(tuple(shape), mx.bool_)


def _is_array(value: Any) -> bool:
    return isinstance(value, mx.array)


def _fill(value: Any, x: Any, spec: PadSpec) -> Any:
    dtype = named_dtype(x.dtype)
    if nests(value, _is_array):
        value = stacked_fill(value, lambda entry: _fill(entry, x, spec), mx.stack)
    if not isinstance(value, mx.array):
        fill = numpy_fill(value, dtype, spec, x.shape)
        # As bits, since MLX would narrow float64 on the way in.
        return mx.array(fill.view(f"u{dtype.itemsize}")).view(x.dtype)
    if value.dtype != x.dtype:
        try:
            numbers = value.tolist()
        except ValueError:  # under mx.compile or mx.vmap
            check_unread_fill(named_dtype(value.dtype), dtype)
        else:
            cast_fill(numbers, dtype)
    return value.astype(x.dtype).reshape(fill_shape(value.shape, spec, x.shape))


class _Builder(ArrayBuilder):
    def flip(self, x: Any, axis: int) -> Any:
        return x[(*[slice(None)] * axis, slice(None, None, -1))]

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return mx.concatenate(list(parts), axis)

    def full(self, like: Any, axis: int, slot: int, shape: Sequence[Size]) -> Any:
        fill = self.fills[slot] if slot < len(self.fills) else mx.zeros((), like.dtype)
        return mx.broadcast_to(fill, tuple(shape))

    def indices(self, values: NDArray[np.int64]) -> Any:
        return mx.array(values)

    def arange(self, count: Size) -> Any:
        return mx.arange(count, dtype=mx.int64)

    def scalar(self, size: Size) -> Any:
        return mx.array(size, mx.int64)
