"""Modes and widths for the spatial axes of a layer's input, which are its last axes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from torch import Tensor

from anypad.api import pad
from anypad.core.arguments import is_sequence, parse_axes, parse_sides
from anypad.core.errors import PadError
from anypad.core.spec import Mode

Sides: TypeAlias = tuple[Mode, Mode]
"""The modes before and after the data on one axis."""


def spatial_modes(mode: Any, rank: int, count: int) -> tuple[Sides, ...]:
    """The modes of each of the last `count` axes, from any form that a user may give."""
    if isinstance(mode, Mapping):
        mode = spatial_entries(mode, rank, count, "constant")
    if not is_sequence(mode):
        return (parse_sides(mode),) * count
    if len(mode) != count:
        raise PadError(
            f"got {len(mode)} modes for {count} spatial axes; give one name, one entry for each "
            "axis, or {axis: (before, after)}"
        )
    return tuple(parse_sides(entry) for entry in mode)


def spatial_entries(entries: Mapping[Any, Any], rank: int, count: int, default: Any) -> list[Any]:
    """The values of a dict by axis, as a list with one for each spatial axis."""
    named = dict(zip(parse_axes(list(entries), rank), entries.values(), strict=True))
    if named and min(named) < rank - count:
        raise PadError(
            f"axis {min(named)} is not spatial; name the axes from {-count} to -1, or give a tuple"
        )
    return [named.get(axis, default) for axis in range(rank - count, rank)]


def per_axis(setting: Any, count: int) -> tuple[Any, ...]:
    """A layer's setting for each spatial axis. torch repeats a single one."""
    # Dynamo cannot ask a symbolic number whether it is a sequence.
    is_single = isinstance(setting, (int, float)) or not is_sequence(setting)
    entries = (setting,) if is_single else tuple(setting)
    return entries * count if len(entries) == 1 else entries


def integers_per_axis(setting: Any, count: int) -> tuple[int, ...]:
    return tuple(int(entry) for entry in per_axis(setting, count))


def extend(x: Tensor, widths: Sequence[tuple[int, int]], modes: Sequence[Sides]) -> Any:
    """Pad the last axes of `x`."""
    axes = tuple(range(-len(widths), 0))
    first = modes[0][0]
    # With one name, the pad takes its quickest path.
    mode = first if all(sides == (first, first) for sides in modes) else tuple(modes)
    return pad(x, tuple(widths), mode, axes=axes)


def crop(x: Tensor, widths: Sequence[tuple[int, int]]) -> Any:
    """Take these widths off the last axes of `x`. The result is no view, as a layer's is none."""
    if all(pair == (0, 0) for pair in widths):
        return x
    negative = tuple((-before, -after) for before, after in widths)
    return pad(x, negative, axes=tuple(range(-len(widths), 0)))
