"""Hold one pad of one shape, and answer what a convention asks in order to spell it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np

from anypad.core.fills import fill_shape
from anypad.core.spec import MODES, AxisPad, Mode, PadSpec


class Unsayable(Exception):
    """A convention has no call for a pad. The text completes "The convention ..."."""


@dataclass(frozen=True)
class Request:
    shape: tuple[int, ...]
    spec: PadSpec
    fills: tuple[Any, ...] = (0,)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The widths of every axis, first axis first."""
        named = {pad.axis: (pad.before, pad.after) for pad in self.spec.axes}
        return [named.get(axis, (0, 0)) for axis in range(len(self.shape))]

    @property
    def first_axis(self) -> int:
        """The first axis that changes, or the last axis if none does."""
        return min((pad.axis for pad in self.spec.active), default=len(self.shape) - 1)

    @property
    def mode(self) -> Mode:
        if any(pad.mode_after for pad in self.spec.active):
            raise Unsayable("takes one mode for both sides of an axis")
        modes = {pad.mode for pad in self.spec.active or self.spec.axes[-1:]}
        if len(modes) > 1:
            raise Unsayable("takes one mode for all axes; pad once for each mode")
        return modes.pop() if modes else "constant"

    def mode_name(
        self,
        names: Mapping[Mode, str],
        *,
        crops: bool = True,
        pad_first: Collection[Mode] = (),
        interior: bool = False,
    ) -> str:
        """The peer's name for the mode, if the peer can also crop and interleave as asked."""
        if self.mode not in names:
            raise Unsayable(f"has no mode for '{self.mode}' ({_SAMPLES[self.mode]})")
        for pad in self.spec.active:
            if pad.interior and not interior:
                raise Unsayable("cannot put fills between elements")
            if min(pad.before, pad.after) < 0 and not crops:
                when = "first" if pad.crop_first else "afterwards"
                raise Unsayable(f"refuses negative widths; crop with a slice {when}")
            if pad.crop_first == (pad.mode in pad_first) and self.order_matters(pad):
                order = "pads before it crops" if pad.crop_first else "crops before it pads"
                raise Unsayable(f"{order}, which changes the border of axis {pad.axis}")
        return names[self.mode]

    def kept(self, pad: AxisPad) -> int:
        """How many elements the crop leaves. Negative if it takes more than there are."""
        return int(self.shape[pad.axis] + min(pad.before, 0) + min(pad.after, 0))

    def order_matters(self, pad: AxisPad) -> bool:
        """Whether the border reads what the crop removes."""
        width = max(pad.before, pad.after)
        if min(pad.before, pad.after) >= 0 or width <= 0:
            return False
        match pad.mode:
            case "constant":
                return False
            case "edge":
                return self.kept(pad) < 1
            case "reflect":
                return bool(width >= self.kept(pad))
            case "symmetric":
                return bool(width > self.kept(pad))
            case "wrap":
                return True
            case _:
                assert_never(pad.mode)

    def limit_width(self, mode: Mode, short_by: int, reason: str) -> None:
        """Refuse a border in `mode` that is wider than its axis less `short_by`."""
        for pad in self.spec.active:
            most = self.shape[pad.axis] - short_by
            if pad.mode == mode and max(pad.before, pad.after) > most:
                raise Unsayable(f"{reason} over {most} on axis {pad.axis}")

    def fill(self, slot: int) -> Any:
        """A number, or a colour as an array of the data's rank."""
        given = np.array(self.fills[slot], object)
        if all(value == given.flat[0] for value in given.ravel()[1:]):
            return given.flat[0]
        return given.reshape(fill_shape(given.shape, self.spec, self.shape))

    def only_fill(self, colour_axis: int | None = None) -> Any:
        """The one number that fills every border, or a list of them along `colour_axis`."""
        fills = [
            self.fill(slot)
            for pad in self.spec.active
            for slot, width, mode in zip(pad.fills, (pad.before, pad.after), pad.modes, strict=True)
            if mode == "constant" and (width > 0 or pad.interior)
        ] or [0]
        if len({literal(fill) for fill in fills}) > 1:
            raise Unsayable("takes one fill for all sides")
        fill = fills[0]
        if not isinstance(fill, np.ndarray):
            return fill
        if colour_axis is None or fill.shape[colour_axis] != fill.size:
            raise Unsayable("cannot fill with this colour")
        return fill.ravel().tolist()


_SAMPLES = dict(
    zip(
        MODES,
        ("0 0|1 2 3|0 0", "1 1|1 2 3|3 3", "3 2|1 2 3|2 1", "2 1|1 2 3|3 2", "2 3|1 2 3|1 2"),
        strict=True,
    )
)


def literal(value: Any) -> str:
    """Python source for a number, a name, or a container of them."""
    match value:
        case np.ndarray() | np.generic():
            return literal(value.tolist())
        case str():
            return f'"{value}"'
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            entries = ", ".join(map(literal, value))
            return f"({entries},)" if len(value) == 1 else f"({entries})"
        case dict():
            return f"{{{', '.join(f'{key}: {literal(item)}' for key, item in value.items())}}}"
    return repr(value)


def call(function: str, *arguments: str, **keywords: Any) -> str:
    """Source for a call. A keyword that is 0 or "constant" is the default, and is left out."""
    shown = {name: literal(value) for name, value in keywords.items()}
    given = [f"{name}={text}" for name, text in shown.items() if text not in _DEFAULTS]
    return f"{function}({', '.join([*arguments, *given])})"


_DEFAULTS = ("0", "0.0", '"constant"', '"CONSTANT"')


def names_by_mode(modes: Mapping[str, Mode], *lacking: Mode) -> dict[Mode, str]:
    """A peer's own name for each mode that it has. Of two names, the later one is used."""
    return {mode: name for name, mode in modes.items() if mode not in lacking}
