"""Take nested samples apart into fields, and build the same structure around the results."""

import contextlib
import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from anypad.arrays import is_instance
from anypad.collating.fields import NO_ELEMENT, NUMBERS, Field, Path, first_element
from anypad.core.errors import PadError, brief


@dataclass
class Group:
    """The dicts, tuples or dataclasses at one place of every sample."""

    like: Any
    """The first sample's container."""
    children: dict[Hashable, "Group | Field"]

    def build(self, part: str) -> Any:
        """A container like the samples', with this part of each field."""
        like = self.like
        built = {key: child.build(part) for key, child in self.children.items()}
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


def gather(column: list[Any], path: Path, fields: list[Field]) -> Group | Field:
    """The structure of what each sample has at `path`. Its fields are added to `fields`."""
    first = column[0]
    parts = None if isinstance(first, list) and _is_data(column) else _parts(first)
    if parts is None:
        fields.append(Field(path, column))
        return fields[-1]
    children = {}
    for key, entries in _columns(column, parts, path).items():
        children[key] = gather(entries, (*path, key), fields)
    return Group(first, children)


def apply_setting(name: str, setting: Any, fields: list[Field], depth: int = 0) -> None:
    """Give the fields a setting, or `{key: setting}`.

    A key sets every field at or under it. Where two keys lead to a field, the deeper one counts.
    """
    if type(setting) is int or not isinstance(setting, (dict, Mapping)):
        for field in fields:
            field.settings[name] = setting
        return
    unused = set(setting)
    deepest = max([len(field.path) for field in fields], default=0)
    for level in range(depth, deepest):
        for key in setting:
            # An index is of the outermost tuple only, since every tuple has an index 0.
            if type(key) is int and level > depth:
                continue
            under = [field for field in fields if field.path[level : level + 1] == (key,)]
            if under:
                unused.discard(key)
                apply_setting(name, setting[key], under, level + 1)
    if unused:
        known = list(dict.fromkeys(key for field in fields for key in field.path[depth:]))
        raise PadError(
            f"{name} has the key {brief(unused.pop())}, which no sample has; "
            f"their keys are {brief(known)}"
        )


def describe_path(path: Path) -> str:
    if not path:
        return "the samples"
    return "field " + "".join(f"[{key!r}]" for key in path)


def _parts(sample: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by key. None if it is no container."""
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


def _columns(samples: list[Any], first: Mapping[Any, Any], path: Path) -> dict[Any, list[Any]]:
    """For each key of the first sample's parts, the entries of all the samples."""
    if all([type(sample) is tuple and len(sample) == len(first) for sample in samples]):
        return dict(enumerate(map(list, zip(*samples, strict=True))))
    keys, rows = first.keys(), []
    for index, sample in enumerate(samples):
        row = sample if type(sample) is dict else _parts(sample)
        if row is None or row.keys() != keys:
            way_out = "give each the same"
            if type(samples[0]) is tuple:
                way_out += ". A tuple holds fields, so give ragged data as a list"
            raise PadError(
                f"cannot collate {describe_path(path)}: sample 0 has the fields "
                f"{brief(list(keys))}, but sample {index} has {brief(list(row or ()))}; {way_out}"
            )
        rows.append(row)
    return {key: [row[key] for row in rows] for key in keys}


def _is_data(lists: list[Any]) -> bool:
    """Whether lists hold numbers or words, as token ids do, and not fields."""
    first = first_element(lists)
    if first is NO_ELEMENT:
        return True
    kinds = NUMBERS if isinstance(first, NUMBERS) else (str, bytes)
    if not isinstance(first, kinds):
        return False
    return all(issubclass(kind, (*kinds, list, tuple)) for kind in set(map(type, lists[0])))
