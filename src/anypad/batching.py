"""`anypad.stack`: pad ragged arrays into one batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import cache, partial, reduce
from importlib import import_module
from typing import Any, cast

import numpy as np

from anypad.api import pad
from anypad.arrays import Stacking, backend_for, is_instance, ndarray
from anypad.arrays.recording import one_call, opaque
from anypad.core.errors import PadError, brief
from anypad.core.fills import reshaped_fill, shape_of_fill
from anypad.core.sizes import INTEGERS, Arithmetic, Size, is_known
from anypad.fitting import Lengths, Side, by_axis, check_side, missing, on_sides
from anypad.kernel import try_stack

_LISTS = (list, tuple, range)
_HALVES_BEFORE = {"end": 0, "both": 1, "start": 2}
"""How much of an item's padding goes before it."""
_FIELDS = "for samples with several fields, use anypad.collate"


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


@opaque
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
        items = from_lists(items)
    batch = batch_of(items, size, multiple, side, value)
    if is_instance(batch, "tensorflow", "Tensor"):  # in a graph, its `shape` may hold None
        shapes = tuple([backend_for(item).shape(item) for item in items])
    else:
        shapes = tuple([tuple(item.shape) for item in items])
    return Stacked(batch, shapes, (size, multiple, side))


@one_call
def batch_of(items: list[Any], size: Lengths, multiple: Lengths, side: Side, value: Any) -> Any:
    """The batch that `stack` makes, of arrays that are not lists."""
    check_side(side)
    if items and is_instance(items[0], "torch", "Tensor"):
        grow = None
        if size is not None or multiple is not None:
            grow = partial(_grown, size=size, multiple=multiple, sizes=INTEGERS)
        batch = _torch_batches().try_stack(items, _HALVES_BEFORE[side], value, grow)
        if batch is not None:
            return batch
    items = _alike(items)
    backend = backend_for(items[0])
    shapes = [item.shape if backend is ndarray else backend.shape(item) for item in items]
    shape, ragged = _common_shape(shapes, size, multiple, backend.sizes)
    value = _on_its_axis(value, items[0].dtype, shape, ragged)
    if backend is ndarray:
        out = np.empty((len(items), *shape), items[0].dtype)
        _write_rows(tuple(items), ragged, side, value, out)
        return out
    padded = [
        pad(item, _widths(own, shape, ragged, side), value=value, axes=ragged)
        for item, own in zip(items, shapes, strict=True)
    ]
    return cast(Stacking, backend_for(padded[0])).stack(padded)


@cache
def _torch_batches() -> Any:
    return import_module("anypad.arrays.tensors.batch")


def _write_rows(
    arrays: tuple[Any, ...], ragged: list[int], side: Side, value: Any, out: Any
) -> None:
    if not try_stack(arrays, _HALVES_BEFORE[side], value, out):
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
    shape = [
        max(column) if sizes is INTEGERS else reduce(sizes.maximum, column) for column in columns
    ]
    if size is not None or multiple is not None:
        shape = _grown(shape, size, multiple, sizes)
    if sizes is INTEGERS:
        return shape, [axis for axis, column in enumerate(columns) if min(column) < shape[axis]]
    ragged = [
        axis
        for axis, column in enumerate(columns)
        if not all(sizes.proves(shape[axis], length) for length in column)
    ]
    return shape, ragged


def _on_its_axis(value: Any, dtype: Any, shape: list[Size], ragged: list[int]) -> Any:
    """A flat colour, on the unpadded axis of its length, whichever others this batch pads."""
    given = shape_of_fill(value, dtype)
    if not ragged or len(given) != 1 or given[0] == 1:
        return value
    fitting = [
        axis
        for axis, length in enumerate(shape)
        if axis not in ragged and is_known(length, *given) and length == given[0]
    ]
    forms = [(given[0], *[1] * (len(shape) - 1 - axis)) for axis in fitting]
    if len(forms) > 1:
        raise PadError(
            f"the value fits axes {fitting} of shape {tuple(shape)}; say which by giving it an "
            f"entry for every axis, as in the shape {(1,) * fitting[0] + forms[0]}"
        )
    return reshaped_fill(value, forms[0]) if forms else value


def _grown(
    shape: Sequence[Size], size: Lengths, multiple: Lengths, sizes: Arithmetic
) -> list[Size]:
    extras = by_axis(shape, None, sizes, missing, size=size, multiple=multiple)
    return [length + extras.get(axis, 0) for axis, length in enumerate(shape)]


@one_call
def _mask(batch: Any, shapes: Any, size: Lengths, multiple: Lengths, side: Side) -> Any:
    backend = cast(Stacking, backend_for(batch))
    trues = [backend.trues(batch, shape) for shape in shapes]
    return batch_of(trues, size, multiple, side, False)


def from_lists(items: list[Any]) -> list[Any]:
    """Lists, such as of token ids, as NumPy arrays of one type. An empty list fits any rank."""
    arrays = [_from_list(item, index) for index, item in enumerate(items)]
    dtypes = {array.dtype for array in arrays if array.size}
    dtype = np.result_type(*dtypes) if dtypes else np.dtype(float)
    # NumPy's common type of uint64 and int64 is a float, which would round both.
    if dtype.kind == "f" and not any(each.kind == "f" for each in dtypes):
        dtype = next((array.dtype for array in arrays if array.dtype.kind == "u"), dtype)
    typed = [
        array if array.dtype == dtype or hasattr(item, "dtype") else _retyped(item, dtype)
        for item, array in zip(items, arrays, strict=True)
    ]
    nothing = (0,) * max(array.ndim for array in typed)
    return [
        array.reshape(nothing) if isinstance(item, _LISTS) and not item else array
        for item, array in zip(items, typed, strict=True)
    ]


def _retyped(item: Any, dtype: np.dtype[Any]) -> Any:
    try:
        return np.asarray(item, dtype)
    except OverflowError:
        raise PadError(f"no one integer type holds {brief(item)} and the other items") from None


def _from_list(item: Any, index: int) -> Any:
    if isinstance(item, np.ndarray):
        return item
    if backend_for(item) is not ndarray:
        raise TypeError("cannot stack lists with arrays other than NumPy's; convert the lists")
    if isinstance(item, tuple) and any(getattr(part, "ndim", 0) for part in item):
        raise TypeError(f"item {index} is a tuple of arrays; {_FIELDS}")
    if isinstance(item, _LISTS) and item and backend_for(item[0]) is not ndarray:
        raise TypeError(
            f"item {index} is a list of {type(item[0]).__name__}; stack it, or {_FIELDS}"
        )
    try:
        return np.asarray(item)
    except ValueError:
        cause = f"the parts of item {index} differ in length"
        raise PadError(f"{cause}; pad them first or, {_FIELDS}") from None


def _alike(items: list[Any]) -> list[Any]:
    """Arrays of one library, type and rank. If one is masked, all are."""
    if not items:
        raise PadError("cannot stack no arrays, which have no rank or type; give one at least")
    kinds = {type(item): item for item in items}.values()
    if any(is_instance(item, "numpy.ma", "MaskedArray") for item in kinds):
        items = [np.ma.asarray(item) if type(item) is np.ndarray else item for item in items]
    first = items[0]
    for index, item in enumerate(items):
        if not hasattr(item, "dtype"):
            hint = f"; {_FIELDS}" if isinstance(item, Mapping) or is_dataclass(item) else ""
            raise TypeError(f"stack takes arrays, but item {index} is {brief(item)}{hint}")
        if type(item) is not type(first) and backend_for(item) is not backend_for(first):
            raise TypeError(f"items 0 and {index} are arrays of two libraries; convert one of them")
        if item.dtype != first.dtype:
            raise PadError(
                f"item {index} has type {item.dtype}, but item 0 has {first.dtype}; cast them alike"
            )
        if _rank(item) != _rank(first):
            raise PadError(
                f"item {index} has {_rank(item)} axes, but item 0 has {_rank(first)}; use one rank"
            )
    return items


def _rank(item: Any) -> int:
    return item.ndim if type(item) is np.ndarray else len(backend_for(item).shape(item))
