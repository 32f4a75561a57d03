"""The rules that several ONNX targets share. Each gives the verdict on one kind of fault."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from anypad.core.sizes import Size, is_known
from anypad.core.spec import AxisPad
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, need, status_unless, unless_cropping
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.backend import has_run_time_widths, mode_of, refused
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.reader import WindowSite

COMMON_TYPES = frozenset(
    {"bool", "float16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


FALLS_BACK = "falls back to the CPU"


def falls_back(cause: str) -> Verdict:
    """An accelerator's provider leaves the node to ONNX Runtime's CPU provider."""
    return refused(f"{FALLS_BACK}: {cause}")


def unless(site: WindowSite, low: Size, high: Size, status: Status, fault: str) -> Verdict:
    """The verdict on a fault that shows at the sizes where `low > high`."""
    found = status_unless(site.sizes, low, high, status)
    if found is Status.RUNS:
        return RUNS
    if found is Status.CONDITIONAL:
        return Verdict(found, f"{fault}, at some sizes")
    return Verdict(found, fault)


def rounds_up_under_valid(site: WindowSite, slide: Slide, length: Size) -> Verdict:
    if not slide.ceil_mode or slide.auto_pad != "VALID":
        return RUNS
    return unless(site, slide.rounding(length), 0, Status.WRONG, "rounds up under VALID")


def scales_a_short_window(site: WindowSite, slide: Slide, length: Size) -> Verdict:
    """The verdict for a target that computes an LpPool as an average times the kernel's size."""
    if not slide.rounds_up or site.op != "LpPool":
        return RUNS
    fault = "scales a window that passes `pads`"
    return unless(site, slide.widths(length)[1], slide.after, Status.WRONG, fault)


def up_to_three_axes(site: WindowSite) -> Verdict:
    return RUNS if len(site.slides) <= 3 else refused(f"has no {site.op} over more than three axes")


def unless_fixed(site: WindowSite, status: Status, fault: str) -> Verdict:
    """The verdict on a fault that shows where the target does not know the lengths on loading."""
    if site.fixed:
        return RUNS
    if is_known(*site.shape[2:]):
        return Verdict(Status.CONDITIONAL, f"{fault}, unless it can work each length out")
    return Verdict(status, f"{fault} where a length is dynamic")


def pads_within(pad: Site, window: WindowSite, widest: Callable[[Slide], int]) -> bool:
    """Whether each side stays this narrow once the pad is added to the window's own `pads`."""
    pads = {each.axis: each for each in pad.spec.active}
    for axis, slide, _ in window.axes:
        if axis in pads:
            sides = pads[axis].before + slide.before, pads[axis].after + slide.after
            if not all(pad.sizes.proves(side, widest(slide)) for side in sides):
                return False
    return True


def measured_types(site: Site, runs: Iterable[str], refuses: Iterable[str] = ()) -> Verdict:
    if site.dtype in runs:
        return RUNS
    if site.dtype in refuses:
        return refused(f"has no {site.dtype} tensors")
    if not site.dtype:
        return Verdict(Status.UNKNOWN, "the type of its data is not known")
    return Verdict(Status.UNKNOWN, f"{site.dtype} data has not been measured")


def kept_length(site: Site, pad: AxisPad) -> Size:
    start, stop = pad.window(site.shape[pad.axis], site.sizes)
    return stop - start


def crop_past_the_end(site: Site, pad: AxisPad, effect: str) -> Verdict:
    cause = f"the crop passes the end of axis {pad.axis}"
    return need(site, 0, kept_length(site, pad), Status.REFUSED, effect, cause)


def wide_reflects(site: Site, status: Status, effect: str) -> Iterator[Verdict]:
    for pad in site.spec.active:
        if pad.mode == "reflect":
            limit = site.sizes.maximum(kept_length(site, pad) - 1, 0)
            crops = not (site.sizes.proves(0, pad.before) and site.sizes.proves(0, pad.after))
            length = "cropped length" if crops else "length"
            cause = f"a width on axis {pad.axis} reaches the {length}"
            for width in pad.widths:
                yield need(site, width, limit, status, effect, cause)


def negative_widths(site: Site, effect: str) -> Iterator[Verdict]:
    return unless_cropping(site, site.spec.widths, Status.REFUSED, effect)


def run_time_operands(site: Site, spelling: Spelling) -> Iterator[Verdict]:
    """What ONNX Runtime's providers for accelerators leave to the CPU."""
    if has_run_time_widths(site) or not spelling.constant_axes:
        yield falls_back("the widths are not constant")
    if not spelling.literal_widths:
        yield Verdict(Status.CONDITIONAL, f"{FALLS_BACK} unless ONNX Runtime folds the widths")
    if has_run_time_fill(site):
        yield falls_back("the fill is not constant")


def empty_axes(site: Site, status: Status, effect: str) -> Iterator[Verdict]:
    for length in site.shape:
        yield need(site, 1, length, status, effect, "an axis is empty")


def rounds_in_float32(fills: Iterable[Any]) -> bool:
    """Whether float32 would change one of these integer fills."""
    return any(fill is not None and int(np.float32(int(fill))) != int(fill) for fill in fills)


def has_run_time_fill(site: Site) -> bool:
    return mode_of(site) == "constant" and any(fill is None for fill in site.fills)
