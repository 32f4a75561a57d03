"""`anypad.collate`: samples with ragged fields, as one batch of the same structure."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from sys import modules
from typing import Any

import numpy as np

from anypad.arrays import is_instance
from anypad.batching import batch_of, from_lists
from anypad.core.arguments import is_sequence, parse_axes
from anypad.core.errors import PadError, brief
from anypad.fitting import Lengths, Side, check_side, on_sides

Path = tuple[Hashable, ...]
_DEFAULTS = {"value": 0, "side": "end", "multiple": None, "size": None, "axis": 0}
_NUMBERS = (int, float, complex, np.number, np.bool_)


def collate(
    samples: Iterable[Any],
    *,
    value: Any = 0,
    side: Side | Mapping[Any, Any] = "end",
    multiple: Lengths = None,
    size: Lengths = None,
    axis: int | Mapping[Any, Any] = 0,
    lengths: bool = False,
    mask: bool = False,
) -> Any:
    """Pad each field of the samples to its longest, and stack it. It is a `collate_fn`.

    A sample is an array, or a dict, tuple or dataclass of them, nested to any depth. Each of
    `value`, `side`, `multiple`, `size` and `axis` is one setting, or `{key: setting}`.

    Args:
        value: The fill.
        side: `"start"`, `"end"` or `"both"`.
        multiple: Rounds the time axis up.
        size: A fixed length for the time axis. A longer sample is an error.
        axis: Which axis of a field is time.
        lengths: Also return each sample's length in time, in the samples' structure.
        mask: Also return (batch, time) masks that are True on data, in the samples' structure.

    Returns:
        The batch, or a tuple of the batch and what else was asked for, in the order above.
    """
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise TypeError(f"collate takes a list of samples, not a {type(samples).__name__}")
    column = list(samples)
    if not column:
        raise PadError("cannot collate no samples, which have no structure; give one at least")
    fields: list[_Field] = []
    tree = _gather(column, (), fields)
    given = {"value": value, "side": side, "multiple": multiple, "size": size, "axis": axis}
    for name, setting in given.items():
        if setting is not _DEFAULTS[name]:
            _apply(name, setting, fields)
    if type(tree) is _Group and isinstance(value, list | tuple):
        raise TypeError(
            "value is one fill, or {key: fill}; the key of a tuple's field is its index"
        )
    tensors = any(is_instance(each.items[0], "torch", "Tensor") for each in fields)
    for each in fields:
        try:
            each.collate(tensors, lengths, mask)
        except (PadError, TypeError) as error:
            kind = PadError if isinstance(error, PadError) else TypeError
            raise kind(f"cannot collate {_named(each.path)}: {error}") from None
    if not (lengths or mask):
        return tree.build("batch")
    return tuple(tree.build(part) for part in ["batch"] + ["lengths"] * lengths + ["mask"] * mask)


@dataclass
class _Field:
    """One field of every sample."""

    path: Path
    items: list[Any]
    settings: dict[str, Any] = field(default_factory=_DEFAULTS.copy)
    results: dict[str, Any] = field(default_factory=dict)

    def build(self, part: str) -> Any:
        return self.results.get(part)

    def collate(self, tensors: bool, lengths: bool, mask: bool) -> None:
        items, first = self.items, _first_element(self.items)
        if isinstance(first, _NUMBERS) or first is _EMPTY:
            plain = isinstance(items[0], np.generic) or not hasattr(items[0], "dtype")
            items = from_lists(items)
            if plain and items[0].dtype.kind not in "biufc":
                index = next(i for i, item in enumerate(self.items) if _is_odd(item))
                raise TypeError(f"item {index} holds {brief(self.items[index])}; give numbers only")
        elif hasattr(first, "dtype") and not isinstance(first, str | bytes):
            plain = False
        else:
            if hasattr(first, "ndim"):
                raise TypeError(f"it is a {type(first).__name__}; give numpy.asarray of it")
            elements = (_first_element([item]) for item in items)
            if any(hasattr(each, "ndim") or isinstance(each, _NUMBERS) for each in elements):
                raise TypeError(f"it is {brief(first)} in some samples and a number in others")
            self.results["batch"] = items
            return
        self._stack(items, lengths, mask, **self.settings)
        if plain and tensors:
            from_numpy = modules["torch"].from_numpy
            self.results = {part: from_numpy(array) for part, array in self.results.items()}

    def _stack(
        self,
        items: list[Any],
        lengths: bool,
        mask: bool,
        *,
        value: Any,
        side: Side,
        multiple: Lengths,
        size: Lengths,
        axis: Any,
    ) -> None:
        check_side(side)
        rank = len(items[0].shape)
        if rank == 0:
            self.results["batch"] = batch_of(items, None, None, side, 0)
            return
        time = 0 if axis is _DEFAULTS["axis"] else parse_axes([axis], rank)[0]
        if size is not None or multiple is not None:
            size, multiple = (
                n if n is None or is_sequence(n) else (n, *[None] * (rank - 1 - time))
                for n in (size, multiple)
            )
        batch = self.results["batch"] = batch_of(items, size, multiple, side, value)
        if not (lengths or mask):
            return
        total = batch.shape[time + 1]
        if total is None:
            raise TypeError("in a tf.function, lengths and masks need a known length; use stack")
        counts = np.array([item.shape[time] for item in items], np.int64)
        self.results["lengths"] = _beside(batch, counts)
        if mask:
            places = np.arange(total) - np.reshape(on_sides(total - counts, side)[0], (-1, 1))
            self.results["mask"] = _beside(batch, (places >= 0) & (places < counts[:, None]))


@dataclass
class _Group:
    """The dicts, tuples or dataclasses at one place of every sample."""

    like: Any
    children: dict[Hashable, "_Group | _Field"]

    def build(self, part: str) -> Any:
        like, built = self.like, {key: child.build(part) for key, child in self.children.items()}
        if type(like) is dict:
            return built
        if isinstance(like, Mapping):
            # Its class may take other arguments, as a defaultdict does.
            with contextlib.suppress(TypeError, KeyError):
                typed = type(like)(built)  # type: ignore[call-arg]
                if all(typed[key] is entry for key, entry in built.items()):
                    return typed
            return built
        if isinstance(like, list | tuple):
            kind = tuple if is_instance(like, "torch", "Size") else type(like)
            return getattr(kind, "_make", kind)(built.values())
        # Not through `__init__`, whose checks and derived attributes are for one sample.
        result = object.__new__(type(like))
        for name, entry in built.items():
            object.__setattr__(result, str(name), entry)
        return result


_EMPTY = object()


def _beside(batch: Any, array: Any) -> Any:
    if is_instance(batch, "torch", "Tensor"):
        return modules["torch"].from_numpy(array).to(batch.device)
    return array


def _first_element(items: Sequence[Any]) -> Any:
    """The first thing that is no list, looking into lists."""
    for item in items:
        found = _first_element(item) if isinstance(item, list | tuple | range) else item
        if found is not _EMPTY:
            return found
    return _EMPTY


def _is_odd(item: Any) -> bool:
    return np.asarray(item).dtype.kind not in "biufc"


def _parts(sample: Any) -> Mapping[Any, Any] | None:
    if isinstance(sample, dict):
        return sample
    if is_instance(sample, "torch", "Tensor"):  # spares the slower questions below
        return None
    if isinstance(sample, Mapping):
        return sample
    if isinstance(sample, list | tuple):
        return dict(zip(getattr(sample, "_fields", range(len(sample))), sample, strict=True))
    if dataclasses.is_dataclass(sample) and not isinstance(sample, type):
        return {each.name: getattr(sample, each.name) for each in dataclasses.fields(sample)}
    return None


def _gather(column: list[Any], path: Path, fields: list[_Field]) -> _Group | _Field:
    first = column[0]
    keys = None if isinstance(first, list) and _is_data(column) else _parts(first)
    if keys is None:
        fields.append(_Field(path, column))
        return fields[-1]
    if type(first) is tuple and all([type(s) is tuple and len(s) == len(first) for s in column]):
        columns = dict(enumerate(map(list, zip(*column, strict=True))))
    else:
        parts = [sample if type(sample) is dict else _parts(sample) for sample in column]
        for index, own in enumerate(parts):
            if own is None or own.keys() != keys.keys():
                hint = ". A tuple holds fields, so give ragged data as a list" * (
                    type(first) is tuple
                )
                raise PadError(
                    f"cannot collate {_named(path)}: sample 0 has the fields {brief(list(keys))}, "
                    f"but sample {index} has {brief(list(own or ()))}; give each the same{hint}"
                )
        columns = {key: [own[key] for own in parts] for key in keys}  # type: ignore[index]
    return _Group(first, {key: _gather(c, (*path, key), fields) for key, c in columns.items()})


def _is_data(lists: list[Any]) -> bool:
    """Whether lists hold numbers or words, as token ids do, and not fields."""
    first = _first_element(lists)
    if first is _EMPTY:
        return True
    kind = _NUMBERS if isinstance(first, _NUMBERS) else (str, bytes)
    entries = set(map(type, lists[0]))
    return isinstance(first, kind) and all(issubclass(e, (*kind, list, tuple)) for e in entries)


def _apply(name: str, setting: Any, fields: list[_Field], depth: int = 0) -> None:
    """A key sets every field at or under it. Of two names, the deeper one counts."""
    if type(setting) is int or not isinstance(setting, dict | Mapping):
        for each in fields:
            each.settings[name] = setting
        return
    unused = set(setting)
    for level in range(depth, max(len(each.path) for each in fields)):
        for key in setting:
            if type(key) is int and level > depth:  # Every tuple has an index 0.
                continue
            if under := [each for each in fields if each.path[level : level + 1] == (key,)]:
                unused.discard(key)
                _apply(name, setting[key], under, level + 1)
    if unused:
        known = list(dict.fromkeys(key for each in fields for key in each.path[depth:]))
        raise PadError(
            f"{name} has the key {brief(unused.pop())}, which no sample has; "
            f"their keys are {brief(known)}"
        )


def _named(path: Path) -> str:
    return "field " + "".join(f"[{key!r}]" for key in path) if path else "the samples"
