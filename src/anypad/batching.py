"""Ragged arrays in one batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from anypad.api import pad
from anypad.arrays import Stacking, backend_for, is_instance, ndarray
from anypad.arrays.recording import one_call
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, Arithmetic, Size
from anypad.fitting import Lengths, Side, by_axis, check_side, missing, on_sides
from anypad.kernel import try_stack

_LISTS = (list, tuple, range)


@dataclass(frozen=True, eq=False)
class Stacked:
    """What `anypad.stack` returns."""

    batch: Any
    """The padded arrays, along a new first axis."""
    shapes: tuple[tuple[int, ...], ...]
    """The shape that each array had."""
    _fit: tuple[Lengths, Lengths, Side] = field(repr=False)

    def mask(self) -> Any:
        """A bool array of the batch's shape, library and device: True on data, False on fill."""
        return _mask(self.batch, self.shapes, *self._fit)


def stack(
    arrays: Iterable[Any],
    *,
    size: Lengths = None,
    multiple: Lengths = None,
    side: Side = "end",
    value: Any = 0,
) -> Stacked:
    """Pad arrays of one rank and dtype to the longest on each axis, and stack them.

    `size` and `multiple` make the last axes longer still, as in `pad_to`.
    """
    items = list(arrays)
    if any(issubclass(kind, _LISTS) for kind in set(map(type, items))):
        items = _from_lists(items)
    batch = _batch(items, size, multiple, side, value)
    return Stacked(batch, tuple([tuple(item.shape) for item in items]), (size, multiple, side))


@one_call
def _batch(items: list[Any], size: Lengths, multiple: Lengths, side: Side, value: Any) -> Any:
    check_side(side)
    if items and isinstance(value, int | float) and is_instance(items[0], "torch", "Tensor"):
        from anypad.arrays.tensors import batch, memory

        if arrays := batch.views(items):
            shape, ragged = _common_shape([a.shape for a in arrays], size, multiple, INTEGERS)
            y = memory.allocated(items[0].new_empty, (len(items), *shape))
            _write_rows(arrays, ragged, side, value, memory.typed_view(y), on_torch=True)
            return batch.with_gradient(items, y, partial(on_sides, side=side))
    _check_alike(items)
    backend = backend_for(items[0])
    shapes = [item.shape if backend is ndarray else backend.shape(item) for item in items]
    shape, ragged = _common_shape(shapes, size, multiple, backend.sizes)
    # Only a subclass can be a masked array, and asking NumPy loads that module.
    if backend is ndarray and not any(type(i) is not np.ndarray and np.ma.isMA(i) for i in items):
        out = np.empty((len(items), *shape), items[0].dtype)
        _write_rows(tuple(items), ragged, side, value, out, on_torch=False)
        return out
    if backend is ndarray:
        items = [np.ma.asarray(item) for item in items]
    padded = [
        pad(item, _widths(own, shape, ragged, side), value=value, axes=ragged)
        for item, own in zip(items, shapes, strict=True)
    ]
    return np.ma.stack(padded) if backend is ndarray else cast(Stacking, backend).stack(padded)


def _write_rows(
    arrays: tuple[Any, ...], ragged: list[int], side: Side, value: Any, out: Any, on_torch: bool
) -> None:
    if not try_stack(arrays, on_sides(2, side)[0], value, out, on_torch):
        for index, item in enumerate(arrays):
            widths = _widths(item.shape, out.shape[1:], ragged, side)
            pad(item, widths, value=value, axes=ragged, out=out[index, ...])


def _widths(
    own: Sequence[Size], shape: Sequence[Size], ragged: list[int], side: Side
) -> list[tuple[Size, Size]]:
    return [on_sides(shape[axis] - own[axis], side) for axis in ragged]


def _common_shape(
    shapes: list[tuple[Size, ...]], size: Lengths, multiple: Lengths, sizes: Arithmetic
) -> tuple[list[Size], list[int]]:
    """The shape to pad to, and the axes that need it. A colour may vary along the others."""
    columns = list(zip(*shapes, strict=True))
    if sizes is INTEGERS:
        columns = [(min(column), max(column)) for column in columns]
    shape = [reduce(sizes.maximum, column) for column in columns]
    if size is not None or multiple is not None:
        for axis, extra in by_axis(
            shape, None, sizes, missing, size=size, multiple=multiple
        ).items():
            shape[axis] += extra
    ragged = [
        axis
        for axis, column in enumerate(columns)
        if not all(sizes.proves(shape[axis], length) for length in column)
    ]
    return shape, ragged


@one_call
def _mask(batch: Any, shapes: Any, size: Lengths, multiple: Lengths, side: Side) -> Any:
    backend = backend_for(batch)
    if backend is ndarray:
        trues = [np.ones(shape, bool) for shape in shapes]
    else:
        trues = [cast(Stacking, backend).trues(batch, shape) for shape in shapes]
    return _batch(trues, size, multiple, side, False)


def _from_lists(items: list[Any]) -> list[Any]:
    """Lists, such as of token ids, as NumPy arrays of one type. An empty list has no say in it."""
    if any(backend_for(item) is not ndarray for item in items):
        raise TypeError("cannot stack lists with arrays other than NumPy's; convert the lists")
    arrays = [np.asarray(item) for item in items]
    dtype = np.result_type(*{array.dtype for array in arrays if array.size} or [float])
    return [np.asarray(item, dtype) if isinstance(item, _LISTS) else item for item in items]


def _check_alike(items: list[Any]) -> None:
    if not items:
        raise PadError("cannot stack no arrays, which have no rank or type; give one at least")
    first = items[0]
    for index, item in enumerate(items):
        if not hasattr(item, "dtype"):
            raise TypeError(f"stack takes arrays, but item {index} is {brief(item)}")
        if type(item) is not type(first) and backend_for(item) is not backend_for(first):
            raise TypeError(f"items 0 and {index} are arrays of two libraries; convert one of them")
        if item.dtype != first.dtype:
            raise PadError(
                f"item {index} has type {item.dtype}, but item 0 has {first.dtype}; cast them alike"
            )
        if item.ndim != first.ndim:
            raise PadError(
                f"item {index} has {item.ndim} axes, but item 0 has {first.ndim}; use one rank"
            )
