"""Read the arguments of `anypad.pad` into a spec."""

import difflib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias

from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, Arithmetic, Size
from anypad.core.spec import MODES, AxisPad, Mode, PadSpec

# Arrays and symbolic sizes are widths too, and share no type that a checker could name.
Widths: TypeAlias = Any
Modes: TypeAlias = str | Sequence[str | Sequence[str]] | Mapping[Any, str | Sequence[str]]
Axes: TypeAlias = SupportsIndex | str | Sequence[SupportsIndex | str]
Interior: TypeAlias = SupportsIndex | Mapping[Any, SupportsIndex]
Names: TypeAlias = tuple[Hashable, ...]
"""The names of the data's axes, if it has any."""

_MODE_NAMES: dict[str, Mode] = {
    **{mode: mode for mode in MODES},
    "zeros": "constant",
    "replicate": "edge",
    "circular": "wrap",
}
# Other libraries' words: too far from ours in spelling for a fuzzy match to find.
_FOREIGN_NAMES = {
    "nearest": "edge",
    "clamp": "edge",
    "border": "edge",
    "mirror": "reflect",
    "reflect_101": "reflect",
    "periodic": "wrap",
    "cyclic": "wrap",
    "fill": "constant",
}
_ODD = 'anypad.compat.numpy.pad(x, widths, "reflect", reflect_type="odd")'
# Pads that are no mode here, and the call that does each.
_OTHER_CALLS = {
    **{
        name: f'anypad.compat.numpy.pad(x, widths, "{name}")'
        for name in ("empty", "linear_ramp", "maximum", "mean", "median", "minimum")
    },
    "average": 'anypad.compat.numpy.pad(x, widths, "mean")',
    "max": 'anypad.compat.numpy.pad(x, widths, "maximum")',
    "min": 'anypad.compat.numpy.pad(x, widths, "minimum")',
    **dict.fromkeys(("same", "same_upper"), "anypad.pad_same(x, kernel)"),
    "causal": 'anypad.pad_same(x, kernel, side="start")',
    "valid": "anypad.pad(x, 0), or no pad at all",
    "full": "anypad.pad(x, kernel - 1)",
    **dict.fromkeys(("odd", "antireflect"), _ODD),
    "antisymmetric": _ODD.replace('"reflect"', '"symmetric"'),
    "longest": "anypad.collate(samples)",
    "max_length": "anypad.collate(samples, size=length)",
}
_WIDTH_FORMS = "an integer, (before, after), one such pair an axis, or {axis: (before, after)}"


def parse_pad(
    rank: int,
    widths: Widths,
    mode: Modes = "constant",
    value: Any = 0,
    axes: Axes | None = None,
    interior: Interior = 0,
    sizes: Arithmetic = INTEGERS,
    names: Names = (),
) -> tuple[PadSpec, tuple[Any, ...]]:
    """The spec, and the fills for its slots as the caller gave them: none if all modes copy."""
    listed = list(range(rank)) if axes is None else parse_axes(axes, rank, names)
    widths, mode, interior = (_by_axis(given, rank, names) for given in (widths, mode, interior))
    if isinstance(widths, Mapping):
        if axes is not None:
            raise PadError("a dict of widths names its own axes; leave out axes=")
        pairs = {axis: _pair(entry, sizes) for axis, entry in widths.items()}
    else:
        pairs = dict(zip(listed, _pairs(widths, len(listed), sizes), strict=True))
    modes = _modes(mode, listed, rank)
    gaps = _gaps(interior, list(pairs))
    named = sorted({*pairs, *gaps})
    modes = {axis: modes.get(axis, ("constant", "constant")) for axis in named}
    filled = [axis for axis in named if "constant" in modes[axis]]
    slots, fills = _fills(_by_axis(value, rank, names), filled) if filled else ({}, ())
    pads = []
    for axis in named:
        before, after = pairs.get(axis, (0, 0))
        mode_before, mode_after = modes[axis]
        gap, fill_slots = gaps.get(axis, 0), slots.get(axis, (0, 0))
        if gap:
            _check_interior(axis, modes[axis], fill_slots)
        pads.append(
            AxisPad(axis, before, after, mode_before, gap, fill_slots, mode_after=mode_after)
        )
    return PadSpec(tuple(pads)), fills


def parse_axes(axes: Any, rank: int, names: Names = ()) -> list[int]:
    """Axis numbers counted from the start, in the order given."""
    found: list[int] = []
    for entry in axes if is_sequence(axes) else [axes]:
        axis = _axis_number(entry, names)
        if not -rank <= axis < rank:
            valid = f"use {-rank} to {rank - 1}" if rank else "a 0-d array has no axes"
            raise PadError(f"there is no axis {axis}; {valid}")
        if axis % rank in found:
            raise PadError(f"axis {axis % rank} is repeated in {brief(axes)}; name each axis once")
        found.append(axis % rank)
    return found


def parse_mode(name: Any) -> Mode:
    if not isinstance(name, str):
        raise TypeError(f"a mode is one of the strings {', '.join(MODES)}, not {brief(name)}")
    if name in _MODE_NAMES:
        return _MODE_NAMES[name]
    call = other_call(name)
    if call:
        raise PadError(f"unknown mode {brief(name)}; for that pad, call {call}")
    known = [*_MODE_NAMES, *_FOREIGN_NAMES]
    nearest = difflib.get_close_matches(name[:40].strip().lower(), known, 1, 0)[0]
    raise PadError(
        f"unknown mode {brief(name)}; the nearest is '{_FOREIGN_NAMES.get(nearest, nearest)}' "
        f"(the modes are {', '.join(MODES)})"
    )


def parse_sides(entry: Any) -> tuple[Mode, Mode]:
    """The modes before and after the data of one axis, from one name or a pair of names."""
    if not is_sequence(entry):
        mode = parse_mode(entry)
        return mode, mode
    if len(entry) != 2:
        raise PadError(f"an axis takes one mode or (mode before, mode after), not {brief(entry)}")
    return parse_mode(entry[0]), parse_mode(entry[1])


def other_call(name: str) -> str | None:
    """The call for a pad that users know by this name, or by one very like it."""
    known = [*_OTHER_CALLS, *_MODE_NAMES, *_FOREIGN_NAMES]
    close = difflib.get_close_matches(name[:40].strip().lower(), known, 1, 0.8)
    return _OTHER_CALLS.get(close[0]) if close else None


def parse_integer(value: Any, role: str, sizes: Arithmetic = INTEGERS) -> Size:
    try:
        return sizes.integer(value)
    except TypeError:
        raise TypeError(
            f"{role} must be an integer, not the {type(value).__name__} {brief(value)}"
        ) from None


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or bool(getattr(value, "ndim", 0))


def _axis_number(axis: Any, names: Names) -> int:
    if names and not hasattr(axis, "__index__"):
        if axis not in names:
            raise PadError(f"there is no axis {brief(axis)}; use one of {brief(names)}")
        return names.index(axis)
    number: int = parse_integer(axis, "an axis")
    return number


def _by_axis(given: Any, rank: int, names: Names) -> Any:
    """A dict with axis numbers as its keys. Anything else as it is."""
    if not isinstance(given, Mapping):
        return given
    return dict(zip(parse_axes(list(given), rank, names), given.values(), strict=True))


def _pair(entry: Any, sizes: Arithmetic) -> tuple[Size, Size]:
    if not is_sequence(entry):
        entry = (entry, entry)
    if len(entry) != 2:
        raise PadError(f"an axis takes an integer or (before, after), not {brief(entry)}")
    return parse_integer(entry[0], "a width", sizes), parse_integer(entry[1], "a width", sizes)


def _pairs(widths: Any, count: int, sizes: Arithmetic) -> list[tuple[Size, Size]]:
    if not is_sequence(widths):
        return [_pair(widths, sizes)] * count
    if len(widths) == 0 or any(is_sequence(entry) for entry in widths):
        if len(widths) != count:
            raise PadError(
                f"got {len(widths)} pairs of widths for {count} axes; give one pair an axis, "
                "first axis first, or name the axes with axes= or {axis: (before, after)}"
            )
        return [_pair(entry, sizes) for entry in widths]
    if len(widths) != 2:
        raise PadError(f"got a flat list of {len(widths)} widths; {_flat_list_hint(widths, count)}")
    return [_pair(widths, sizes)] * count


def _flat_list_hint(widths: Any, count: int) -> str:
    if len(widths) % 2 or len(widths) > 2 * max(count, 2):
        return f"give {_WIDTH_FORMS}"
    flat = [width.item() if hasattr(width, "item") else width for width in widths]
    by_axis = {-1 - i: (flat[2 * i], flat[2 * i + 1]) for i in range(len(flat) // 2)}
    return f"if that is torch's order (last axis first), write {by_axis}; else give {_WIDTH_FORMS}"


def _modes(mode: Any, listed: list[int], rank: int) -> dict[int, tuple[Mode, Mode]]:
    if isinstance(mode, Mapping):
        return {axis: parse_sides(entry) for axis, entry in mode.items()}
    if not is_sequence(mode):
        return dict.fromkeys(range(rank), parse_sides(mode))
    if len(mode) != len(listed):
        raise PadError(
            f"got {len(mode)} modes for {len(listed)} axes; "
            "give one name, one an axis, {axis: name}, or {axis: (mode before, mode after)}"
        )
    return {axis: parse_sides(entry) for axis, entry in zip(listed, mode, strict=True)}


def _gaps(interior: Any, named: list[int]) -> dict[int, int]:
    """How many fills go between the elements of each axis."""
    if isinstance(interior, Mapping):
        return {axis: _gap(entry) for axis, entry in interior.items()}
    gap = _gap(interior)
    return {axis: gap for axis in named}


def _gap(entry: Any) -> int:
    gap: int = parse_integer(entry, "interior, or each value in its {axis: n},")
    if gap < 0:
        raise PadError(f"interior is {gap}; it must be 0 or more")
    return gap


def _fills(value: Any, filled: list[int]) -> tuple[dict[int, tuple[int, int]], tuple[Any, ...]]:
    """The slots before and after each of these axes, and the fill in each slot."""
    if not isinstance(value, Mapping):
        return {}, (value,)
    slots: dict[int, tuple[int, int]] = {}
    fills: list[Any] = []
    for axis in filled:
        entry = value.get(axis, 0)
        sides = list(entry) if isinstance(entry, (tuple, list)) else [entry]
        if len(sides) not in (1, 2):
            raise PadError(
                f"the value of axis {axis} is one fill or (before, after), not {brief(entry)}; "
                "give a colour as an array, or as (colour, colour)"
            )
        first = len(fills)
        fills.append(sides[0])
        if sides[-1] is not sides[0]:
            fills.append(sides[-1])
        slots[axis] = (first, len(fills) - 1)
    return slots, tuple(fills)


def _check_interior(axis: int, modes: tuple[Mode, Mode], slots: tuple[int, int]) -> None:
    for mode in modes:
        if mode != "constant":
            raise PadError(
                f"interior padding needs mode 'constant', but axis {axis} has '{mode}'; "
                "pad twice, or give interior={axis: n} for the constant axes only"
            )
    if slots[0] != slots[1]:
        raise PadError(
            f"axis {axis} has two fills, so its interior has no one value; give it one fill"
        )
