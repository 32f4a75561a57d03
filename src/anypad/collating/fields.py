"""Pad and stack one field of every sample, and make its lengths and its mask."""

from collections.abc import Hashable, Sequence
from sys import modules
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.arrays import is_instance
from anypad.batching import batch_of, from_lists
from anypad.core.arguments import is_sequence, parse_axes
from anypad.core.errors import PadError, brief
from anypad.fitting import Lengths, Side, check_side, on_sides

Path = tuple[Hashable, ...]
"""The keys that lead from a sample to one of its fields."""

DEFAULTS: dict[str, Any] = {"value": 0, "side": "end", "multiple": None, "size": None, "axis": 0}
NUMBERS = (int, float, complex, np.number, np.bool_)
NO_ELEMENT = object()


class Field:
    """The arrays, lists, numbers or other objects at one place of every sample."""

    def __init__(self, path: Path, items: list[Any]) -> None:
        self.path = path
        self.items = items
        self.settings = DEFAULTS.copy()
        self.results: dict[str, Any] = {}
        self.holds_plain_numbers = False
        """Whether the items are numbers or lists of them, and so belong to no array library."""

    def build(self, part: str) -> Any:
        """The "batch", the "lengths" or the "mask". None where the field has no such part."""
        return self.results.get(part)

    def collate(self, lengths: bool, mask: bool) -> None:
        arrays = self._as_arrays()
        if arrays is None:
            self.results["batch"] = self.items
            return
        value, side, multiple, size, axis = self.settings.values()
        rank = len(arrays[0].shape)
        if rank == 0:
            check_side(side)
            self.results["batch"] = batch_of(arrays, None, None, side, 0)
            return
        axes = [0] if axis is DEFAULTS["axis"] else parse_axes(axis, rank)
        if not axes:
            raise PadError("axis is empty; name one axis at least")
        if size is not None or multiple is not None:
            size = _for_last_axes("size", size, axis, axes, rank)
            multiple = _for_last_axes("multiple", multiple, axis, axes, rank)
        batch = self.results["batch"] = batch_of(arrays, size, multiple, side, value)
        if not (lengths or mask):
            return
        if any(batch.shape[1 + each] is None for each in (range(rank) if mask else axes)):
            raise TypeError("in a tf.function, lengths and masks need a known length; use stack")
        counts = np.array([[x.shape[each] for each in axes] for x in arrays], np.int64)
        self.results["lengths"] = _beside(batch, counts if is_sequence(axis) else counts[:, 0])
        if mask:
            _check_maskable(arrays, batch.shape[1:], axes)
            self.results["mask"] = _beside(batch, _mask(counts, batch.shape[1:], axes, side))

    def convert_to_torch(self) -> None:
        from_numpy = modules["torch"].from_numpy
        self.results = {part: from_numpy(array) for part, array in self.results.items()}

    def _as_arrays(self) -> list[Any] | None:
        """The items as arrays, or None if they are text or other objects."""
        items = self.items
        if is_instance(items[0], "torch", "Tensor"):  # spares the slower questions below
            return items
        first = first_element(items)
        if isinstance(first, NUMBERS) or first is NO_ELEMENT:
            arrays = from_lists(items)
            is_plain = isinstance(items[0], np.generic) or not hasattr(items[0], "dtype")
            if is_plain and not _is_numeric(arrays[0]):
                index = next(i for i, item in enumerate(items) if not _is_numeric(item))
                raise TypeError(f"item {index} holds {brief(items[index])}; give numbers only")
            self.holds_plain_numbers = is_plain
            return arrays
        if hasattr(first, "dtype") and not isinstance(first, str | bytes):
            return items
        if hasattr(first, "ndim"):
            raise TypeError(f"it is a {type(first).__name__}; give numpy.asarray of it")
        elements = (first_element([item]) for item in items)
        if any(hasattr(each, "ndim") or isinstance(each, NUMBERS) for each in elements):
            raise TypeError(f"it is {brief(first)} in some samples and a number in others")
        return None


def first_element(items: Sequence[Any]) -> Any:
    """The first thing that is no list, looking into lists. NO_ELEMENT if all are empty."""
    for item in items:
        found = first_element(item) if isinstance(item, (list, tuple, range)) else item
        if found is not NO_ELEMENT:
            return found
    return NO_ELEMENT


def _is_numeric(item: Any) -> bool:
    return np.asarray(item).dtype.kind in "biufc"


def _for_last_axes(name: str, setting: Lengths, axis: Any, axes: list[int], rank: int) -> Lengths:
    """A `size` or a `multiple` of the named axes, as `stack` takes it: for the last axes."""
    if setting is None or (is_sequence(setting) and not is_sequence(axis)):
        return setting
    entries = list(setting) if is_sequence(setting) else [setting] * len(axes)
    if len(entries) != len(axes):
        raise PadError(
            f"{name} has {len(entries)} entries for {len(axes)} axes; give one, or one an axis"
        )
    by_axis = dict(zip(axes, entries, strict=True))
    return tuple(by_axis.get(each) for each in range(rank))


def _check_maskable(arrays: list[Any], padded: Sequence[int], axes: list[int]) -> None:
    """A mask over `axes` alone would be True on the fill of any other axis."""
    others = [axis for axis in range(len(padded)) if axis not in axes]
    if not others:
        return
    shapes = [x.shape for x in arrays if all(x.shape[axis] for axis in axes)]
    missed = [axis for axis in others if any(shape[axis] != padded[axis] for shape in shapes)]
    if missed:
        raise PadError(
            f"axis {missed[0]} is padded too, so a mask that lacks it would be True on fill; "
            f"name every axis that varies, as in axis={(*axes, *missed)}"
        )


def _mask(counts: NDArray[Any], padded: Sequence[int], axes: list[int], side: Side) -> NDArray[Any]:
    """The batch axis and `axes`, in the data's order. `counts` has a column for each of `axes`."""
    mask = np.ones(len(counts), bool)
    for axis in sorted(axes):
        count = counts[:, [axes.index(axis)]]
        before, _ = on_sides(padded[axis] - count, side)
        places = np.arange(padded[axis]) - before
        on_data = (places >= 0) & (places < count)
        mask = mask[..., None] & np.expand_dims(on_data, tuple(range(1, mask.ndim)))
    return mask


def _beside(batch: Any, array: NDArray[Any]) -> Any:
    """The array as a tensor on the batch's device if the batch is torch's, and else as it is."""
    if is_instance(batch, "torch", "Tensor"):
        return modules["torch"].from_numpy(array).to(batch.device)
    return array
