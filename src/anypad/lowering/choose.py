"""Choose the cheapest way for a target to run a pad that is right at every size."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import assert_never

from anypad.core.sizes import Size, is_known, is_zero
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.target import Capabilities, Site


class Rung(Enum):
    """A way to do one step, from the cheapest down. The values are the words of a report."""

    CROP = "slice"
    SPREAD = "gather with interior fills"
    NATIVE = "native pad"
    SLICES = "slices and concat"
    BORDERS = "gather the borders and concat"
    GATHER = "gather the whole axis"


@dataclass(frozen=True)
class Step:
    rung: Rung
    spec: PadSpec


@dataclass(frozen=True)
class Strategy:
    """Smaller pads that add up to the whole one. With no steps, the pad does nothing."""

    steps: tuple[Step, ...]

    def describe(self) -> str:
        parts = []
        for step in self.steps:
            axes = ", ".join(str(pad.axis) for pad in step.spec.axes)
            noun = "axes" if len(step.spec.axes) > 1 else "axis"
            parts.append(f"{step.rung.value} ({noun} {axes})")
        return ", then ".join(parts) or "remove it: it does nothing"


def choose(site: Site, target: Capabilities) -> Strategy:
    """Pick each axis's cheapest rung. Raises PadError if the known sizes allow no result."""
    pads = site.spec.active
    if any(is_zero(length) for length in site.spec.output_shape(site.shape, site.sizes)):
        # There is nothing to copy, and runtimes stumble over copying modes on empty tensors.
        pads = tuple(replace(pad, mode="constant", mode_after=None) for pad in pads)
    if not pads:
        return Strategy(())
    if _runs(site, target, pads):
        return Strategy((Step(Rung.NATIVE, PadSpec(pads)),))

    # Crops commute with the pads of other axes, so they can all go first or last.
    first, middle, last = [], [], []
    for pad in pads:
        if pad.mode_after:  # it is one step, since it is never known to crop
            middle.append(pad)
            continue
        crop, grow = _split(pad, site)
        if crop.idle or _runs(site, target, (pad,)) or not _can_slice(crop, target):
            middle.append(pad)
            continue
        if "empty border" in target.lacks and _may_vanish(pad, grow, site):
            middle.append(pad)
            continue
        middle.append(grow)
        if pad.crop_first and pad.mode != "constant":
            first.append(crop)
        else:
            last.append(crop)

    steps = [Step(Rung.CROP, PadSpec(tuple(first)))] if first else []
    site = _after(site, PadSpec(tuple(first)))
    start = site  # the data before the last step, which a native pad may yet join
    for pad in middle:
        if pad.interior and not _runs(site, target, (pad,)):
            steps.append(Step(Rung.SPREAD, PadSpec((replace(pad, before=0, after=0),))))
            site, pad = _after(site, steps[-1].spec), replace(pad, interior=0)
        if pad.idle:
            continue
        joined: tuple[AxisPad, ...] = ()
        if steps and steps[-1].rung is Rung.NATIVE:
            joined = (*steps[-1].spec.axes, pad)
        if joined and _runs(start, target, joined):
            steps[-1] = Step(Rung.NATIVE, PadSpec(joined))
        else:
            steps.append(Step(_rung(pad, site, target), PadSpec((pad,))))
            start = site
        site = _after(site, PadSpec((pad,)))
    if last:
        steps.append(Step(Rung.CROP, PadSpec(tuple(last))))
    return Strategy(tuple(steps))


def one_bounce(pad: AxisPad, length: Size) -> Size | None:
    """The widest border that is a single slice of the data. None if the mode has no limit."""
    match pad.mode:
        case "constant" | "edge":
            return None
        case "reflect":
            return length - 1
        case "symmetric" | "wrap":
            return length
        case _:
            assert_never(pad.mode)


def _rung(pad: AxisPad, site: Site, target: Capabilities) -> Rung:
    if _runs(site, target, (pad,)):
        return Rung.NATIVE
    widths = pad.before, pad.after
    if not all(site.sizes.proves(0, width) for width in widths):
        return Rung.GATHER
    if pad.modes == ("constant", "constant"):
        return Rung.SLICES
    if not target.concat:
        return Rung.GATHER
    if not (target.sliced_borders and _can_slice(pad, target)):
        return Rung.BORDERS
    if all(_is_one_slice(pad.side(side), widths[side], site, target) for side in (0, 1)):
        return Rung.SLICES
    return Rung.BORDERS


def _is_one_slice(pad: AxisPad, width: Size, site: Site, target: Capabilities) -> bool:
    """Whether a border of this width needs no gather."""
    if pad.mode == "edge":
        return _can_repeat(width, site, target)
    limit = one_bounce(pad, site.shape[pad.axis])
    return limit is None or site.sizes.proves(width, limit)


def _split(pad: AxisPad, site: Site) -> tuple[AxisPad, AxisPad]:
    """The pad's negative widths alone, and the rest of it."""
    least, most = site.sizes.minimum, site.sizes.maximum
    crop = AxisPad(pad.axis, least(pad.before, 0), least(pad.after, 0))
    return crop, replace(pad, before=most(pad.before, 0), after=most(pad.after, 0))


def _may_vanish(pad: AxisPad, grow: AxisPad, site: Site) -> bool:
    """Whether the crop may leave nothing to copy, and the result still be valid."""
    if pad.mode == "constant" or grow.idle:
        return False
    length, proves = site.shape[pad.axis], site.sizes.proves
    start, stop = pad.window(length, site.sizes)
    return not proves(start + 1, stop) and not proves(1, pad.output_length(length, site.sizes))


def _can_slice(pad: AxisPad, target: Capabilities) -> bool:
    if "slice" in target.lacks:
        return False
    return target.symbolic_slices or is_known(pad.before, pad.after)


def _can_repeat(width: Size, site: Site, target: Capabilities) -> bool:
    if is_known(width) and width <= 1:
        return True
    if "repeat" in target.lacks:
        return False
    return "empty repeat" not in target.lacks or site.sizes.proves(1, width)


def _runs(site: Site, target: Capabilities, pads: tuple[AxisPad, ...]) -> bool:
    if any(pad.mode_after for pad in pads):  # no target's own pad has a mode for each side
        return False
    return target.native(replace(site, spec=PadSpec(pads))).runs


def _after(site: Site, spec: PadSpec) -> Site:
    return replace(site, shape=spec.output_shape(site.shape, site.sizes))
