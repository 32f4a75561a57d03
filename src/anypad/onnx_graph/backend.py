"""Describe what an ONNX target does with padding, with the rules that several targets share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from anypad.core.sizes import Size, is_known
from anypad.core.spec import AxisPad
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, need, status_unless, worst
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.measured import MeasuredRegion
from anypad.onnx_graph.windows.reader import WindowSite

COMMON_TYPES = frozenset(
    {"bool", "float16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
FALLS_BACK = "falls back to the CPU"
NARROW_64, NARROW_16 = "64-bit", "16-bit"
Session: TypeAlias = Callable[[dict[str, Any]], list[Any]]
"""A loaded model: from its inputs by name to its outputs."""


class Gate(Enum):
    """How the nodes fail that refuse an input outside the declared range.

    All but the first make a factor of 1 for the input, whose fixed axes a compiler still knows.
    """

    RESHAPE = auto()
    """The input itself is reshaped to the wrong number of elements. That copies nothing."""
    INDEX = auto()
    """An index is out of bounds. OpenVINO does not check a shape again once it has failed."""
    VOLUME = auto()
    """The factor is reshaped to the wrong number of elements, where no index is checked."""
    ALLOCATION = auto()
    """A tensor is too large to allocate, where no shape is checked either."""


@dataclass(frozen=True)
class Backend:
    name: str
    basis: str
    runtime: str | None
    """The runtime that can verify it. None for a target known from its documentation alone."""
    faults: Callable[[Site, Spelling, int], Iterable[Verdict]]
    """What goes wrong with a Pad node at an opset. A rewrite can mend these."""
    limits: Callable[[Site], Verdict]
    """What goes wrong with such data in every operator. No rewrite can mend that."""
    window_faults: Callable[[WindowSite], Iterable[Verdict]]
    """What goes wrong with a convolution or a pool in this form."""
    runs_body: Callable[[ir.Node], Verdict] = lambda node: RUNS
    """Whether it gets as far as a pad inside this If, Loop or Scan."""
    runs_functions: bool = True
    static_graph: bool = False
    """It compiles shapes ahead of the run, and cannot use a tensor of integers as a size."""
    first_concat: int = 1
    """The oldest opset at which it has Concat."""
    carriers: Mapping[str, str] = field(default_factory=dict)
    """For a dtype that it cannot pad, a wider one that holds every value."""
    notes: tuple[str, ...] = ()
    """What every report for this target says."""
    float32_remainders: bool = False
    """It takes the remainder of integers in float32."""
    first_opset: int = 1
    operators: Callable[[Site], frozenset[str] | None] = lambda site: None
    """Which of a rewrite's operators it has for such data. None if it has them all."""
    precautions: Callable[[Site], Iterable[Verdict]] = lambda site: ()
    """What goes wrong in its other releases. `fix` mends these too."""
    merged: Callable[[Site, WindowSite], Verdict] = lambda pad, window: RUNS
    """What goes wrong when it merges a native Pad into the window operator behind it."""
    faulty_sources: frozenset[str] = frozenset()
    """The operators behind which a native Pad gets another fill."""
    empty_gathers: bool = True
    """Whether it survives a Gather of nothing once the sizes are fixed."""
    faulty_in_widths: frozenset[str] = frozenset()
    """The operators that it gets wrong on the way from a shape to a width."""
    folds_shapes: bool = False
    """It may replace a Shape node by what ONNX's inference says."""
    fixed_sizes: bool = False
    """It wants the size of each dynamic axis when it loads the model."""
    half_precision: bool = False
    """It holds floats in 16 bits."""
    gate: Gate = Gate.RESHAPE
    """How a file for it refuses the sizes outside its range."""
    load: Callable[[Path], Session] | None = None
    """Opens a file on its runtime, or on its stand-in. For a worker process only."""
    measured: MeasuredRegion | None = None
    """Where `window_faults` holds, if it comes from runs alone. Any other window is unknown."""

    def judge_window(self, site: WindowSite) -> Verdict:
        coverage = RUNS if self.measured is None else self.measured.verdict(site)
        return worst([*self.window_faults(site), coverage])


def refused(reason: str) -> Verdict:
    return Verdict(Status.REFUSED, reason)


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
    """For a target that makes an LpPool of an average times the kernel's size."""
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
            for width in (pad.before, pad.after):
                yield need(site, width, limit, status, effect, cause)


def negative_widths(site: Site, effect: str) -> Iterator[Verdict]:
    for pad in site.spec.active:
        for width in (pad.before, pad.after):
            yield need(site, 0, width, Status.REFUSED, effect, "a width is negative")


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


def has_run_time_widths(site: Site) -> bool:
    return not all(is_known(pad.before, pad.after) for pad in site.spec.axes)


def has_run_time_fill(site: Site) -> bool:
    return mode_of(site) == "constant" and any(fill is None for fill in site.fills)


def mode_of(site: Site) -> str:
    """An ONNX Pad has one mode."""
    return site.spec.axes[0].mode if site.spec.axes else "constant"
