"""What OpenVINO's CPU plugin does with padding at float32, and how to run a file on it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from anypad.core.sizes import Size, is_known, is_zero
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, need
from anypad.onnx_graph.analysis.facts import REDUCED_DIVISION
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.backend import (
    NARROW_64,
    Backend,
    Gate,
    Session,
    has_run_time_widths,
    mode_of,
    refused,
)
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.measured import Extent, MeasuredRegion, unmeasured, widest_padding
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets.common import onnx_rules
from anypad.targets.common.onnx_rules import COMMON_TYPES, unless

# The rules for windows come from runs over this region. docs/onnx-support.md shows it.
_MEASURED = MeasuredRegion(
    convolutions={1: Extent(2048, 1024, 4096), 2: Extent(32, 32, 128), 3: Extent(16, 16, 16)},
    transposed={1: Extent(2048, 1024, 2048), 2: Extent(32, 16, 32), 3: Extent(4, 4, 10)},
    pools={1: Extent(512, 512, 512), 2: Extent(64, 64, 64), 3: Extent(8, 8, 10)},
)
_INT32 = np.iinfo(np.int32)
# It plans a dynamic operator for a made-up length: 64, or what gives a convolution 16 windows.
_PLANNED_LENGTH, _PLANNED_WINDOWS = 64, 16
_PLANS_TOO_FEW = "cannot plan a dynamic convolution whose padding alone gives many windows"
_MISSES = "may crash where a stride steps over all of the data"
_MOVES_STRIDE = "may take the stride of a 1x1 convolution before its padding"
_PADS_INTEGERS = "pads a quantized average with the integer 0, and not with the zero point"


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    mode = mode_of(site)
    if mode == "wrap":
        yield refused("has no wrap mode")
    if mode == "reflect":
        yield from onnx_rules.empty_axes(site, Status.REFUSED, "stops with an error")
    yield from _fill_faults(site, opset)
    widths = site.spec.widths
    may_crop = not all(site.sizes.proves(0, width) for width in widths)
    status = Status.WRONG if may_crop or has_run_time_widths(site) else Status.REFUSED
    yield from onnx_rules.wide_reflects(site, status, "fails, or gives wrong numbers")
    for pad in site.spec.active:
        # It works out bounds for a length ahead of the run, and gets them wrong under a crop.
        for width in pad.widths:
            cause = f"a computed width crops axis {pad.axis}"
            if spelling.width_operators and not is_known(width):
                yield need(site, 0, width, Status.REFUSED, "fails", cause)
            elif spelling.width_operators and not spelling.fixed_inputs:
                # The declared sizes may be what fixes this width, and it does not know them.
                yield need(site, 0, width, Status.CONDITIONAL, "may fail", cause)
        yield onnx_rules.crop_past_the_end(site, pad, "may crash")


def _fill_faults(site: Site, opset: int) -> Iterator[Verdict]:
    if onnx_rules.has_run_time_fill(site):
        if is_known(*site.shape) and not has_run_time_widths(site):
            yield Verdict(Status.WRONG, "takes a run-time fill for 0")
        else:
            yield Verdict(Status.CONDITIONAL, "takes a run-time fill for 0 if shapes are static")
    elif "int" in site.dtype and onnx_rules.rounds_in_float32(site.fills):
        yield Verdict(Status.WRONG, "rounds an integer fill to float32")
    floats = [fill for fill in site.fills if isinstance(fill, float | np.floating)]
    if opset < 11 and any(np.isinf(fill) for fill in floats):
        yield refused("takes no infinite fill before opset 11")


def _limits(site: Site) -> Verdict:
    if any(map(is_zero, site.shape)) and has_run_time_widths(site):
        return Verdict(Status.UNKNOWN, "may lose the shape of empty data under run-time widths")
    if site.dtype == "float64":
        return Verdict(Status.WRONG, "rounds float64 data to float32, in every operator", NARROW_64)
    if site.dtype in ("int64", "uint64", "uint32"):
        fills = [int(fill) for fill in site.fills if fill is not None]
        if not all(_INT32.min <= fill <= _INT32.max for fill in fills):
            fault = f"narrows {site.dtype} to int32, and the fill does not fit"
            return Verdict(Status.WRONG, fault)
        fault = f"narrows {site.dtype} data: wrong if a value passes int32"
        return Verdict(Status.CONDITIONAL, fault, NARROW_64)
    return onnx_rules.measured_types(site, COMMON_TYPES, ("complex64", "complex128", "string"))


def _window_faults(site: WindowSite) -> Iterator[Verdict]:
    yield onnx_rules.up_to_three_axes(site)
    if site.indices and "int" in site.dtype:
        yield Verdict(
            Status.CONDITIONAL, "gives a wrong index if a window holds only the lowest value"
        )
    if site.column_major and len(site.slides) > 1:
        yield Verdict(Status.WRONG, "gives other indices under `storage_order`")
    if site.spec.active and _moves_its_stride(site):
        yield Verdict(Status.CONDITIONAL, _MOVES_STRIDE)
    for _, slide, length in site.axes:
        if site.transposed:
            yield from _transposed_faults(site, slide, length)
        elif site.is_pool:
            yield from _pool_faults(site, slide, length)
        elif _may_miss_the_data(site, slide, slide.before, length):
            yield refused(_MISSES)
        elif _outgrows_its_plan(site, slide, 0):
            yield refused(_PLANS_TOO_FEW)


def _outgrows_its_plan(site: WindowSite, slide: Slide, more_padding: Size) -> bool:
    room = slide.before + slide.after + more_padding - slide.reach
    return not site.fixed and is_known(room) and room >= (_PLANNED_WINDOWS - 1) * slide.stride


def _window_limits(site: WindowSite) -> Verdict:
    """The forms in which the fuzzer found a fault that follows no known rule."""
    slides = site.slides
    if site.dequantized and site.follows_a_pad and (site.spec.active or slides[0].ceil_mode):
        return unmeasured("may merge two paddings of quantized data wrongly")
    is_quantized = site.dequantized or site.op == "QLinearConv"
    if is_quantized and not site.is_pool and _may_read_only_padding(site):
        return unmeasured("may go wrong on a quantized convolution with a window of padding alone")
    if is_quantized and site.groups > 1 and not site.keeps_channels:
        return unmeasured("may go wrong on a quantized convolution whose groups change in width")
    skips_padded_data = any(s.stride > s.reach > 1 and (s.before or s.after) for s in slides)
    if skips_padded_data and not (site.is_pool or site.transposed):
        return unmeasured("gives other numbers for some padded strides that pass the window")
    if site.fixed:
        return RUNS
    if site.is_pool and any(s.dilation > 1 and s.reach > _PLANNED_LENGTH for s in slides):
        return unmeasured("may fail to plan a wide dilated pool where a length is dynamic")
    is_odd = any(s.stride > s.reach or s.output_length is not None for s in slides)
    if len(slides) > 2 and not site.is_pool and is_odd:
        return unmeasured(f"runs such a dynamic {site.op} over 3 axes right only at times")
    return RUNS


def _may_read_only_padding(site: WindowSite) -> bool:
    """Whether a window may lie within the padding, or step over the data by its dilation."""
    for _, slide, length in site.axes:
        is_padded = slide.is_same or slide.before or slide.after
        steps_over = slide.dilation > 1 and not site.sizes.proves(slide.dilation, length)
        if max(slide.before, slide.after) >= slide.reach or (is_padded and steps_over):
            return True
    return False


def _moves_its_stride(site: WindowSite) -> bool:
    """OpenVINO hands the stride of a 1x1 convolution to the operator before, padded or not."""
    pointwise = all(slide.kernel == 1 for slide in site.slides)
    return pointwise and site.strided and not (site.is_pool or site.transposed)


def _may_miss_the_data(site: WindowSite, slide: Slide, before: Size, length: Size) -> bool:
    """Whether one window may lie in the padding before the data, and the next one after it."""
    proves = site.sizes.proves
    return not (proves(before + 1, slide.reach) or proves(slide.stride + 1, length + slide.reach))


def _pool_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    yield onnx_rules.rounds_up_under_valid(site, slide, length)
    # Once there are `pads`, its average counts the whole of each window.
    padded = any(each.before or each.after for each in site.slides)
    if not padded:
        yield onnx_rules.scales_a_short_window(site, slide, length)
    if site.op == "AveragePool" and not site.counts_padding:
        fault = "takes only `pads` that are under the length of an average's window"
        yield unless(site, max(slide.before, slide.after), slide.reach - 1, Status.REFUSED, fault)
    if site.counts_padding and site.zero_point and not all(map(is_zero, slide.stated(length))):
        yield Verdict(Status.WRONG, _PADS_INTEGERS)
    if slide.is_same and site.indices and not is_zero(slide.stated(length)[0]):
        yield onnx_rules.unless_fixed(site, Status.WRONG, "leaves SAME out of a pool with indices")
    if slide.is_same and slide.ceil_mode and site.op == "MaxPool":
        yield unless(site, 0, slide.shortfall(length), Status.WRONG, "rounds up under SAME")
    if not slide.rounds_up:
        return
    if site.op == "MaxPool":
        fault = "keeps a last window that starts in the padding"
        yield unless(site, slide.late_start(length), -1, Status.WRONG, fault)
    fault = "takes no window that is longer than the data with its `pads`"
    yield unless(site, slide.reach, length + slide.before + slide.after, Status.REFUSED, fault)
    if site.counts_padding and padded:
        fault = "counts what `ceil_mode` adds to an average"
        yield unless(site, slide.rounding(length), 0, Status.WRONG, fault)


def _transposed_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    if slide.output_length is not None:
        yield onnx_rules.unless_fixed(site, Status.WRONG, "does not crop to `output_shape` evenly")
        if slide.auto_pad == "SAME_UPPER":
            fault = "may crop the other side to `output_shape` under SAME_UPPER"
            yield unless(site, slide.excess(length) % 2, 0, Status.WRONG, fault)
        if site.groups > 1:
            fault = "crops only the end of a grouped result to `output_shape`"
            yield unless(site, slide.crop(length)[0], 0, Status.WRONG, fault)
    elif slide.is_same:
        excess = slide.excess(length)
        yield unless(site, 0, excess, Status.WRONG, "gives too short a result under SAME")
        if not is_zero(excess):
            yield onnx_rules.unless_fixed(site, Status.WRONG, "does not crop under SAME")


def _merged(pad: Site, window: WindowSite) -> Verdict:
    """OpenVINO merges a pad with zeros into the window operator behind it."""
    if mode_of(pad) != "constant" or pad.fills != (0,) or not pad.spec.active:
        return RUNS
    if window.op == "AveragePool" and window.zero_point:
        return Verdict(Status.WRONG, _PADS_INTEGERS)
    if not all(pad.sizes.proves(1, pad.shape[each.axis]) for each in pad.spec.active):
        return Verdict(Status.CONDITIONAL, f"reads past empty data once it is in the {window.op}")
    if _moves_its_stride(window):
        return Verdict(Status.CONDITIONAL, _MOVES_STRIDE)
    befores = {each.axis: each.before for each in pad.spec.active}
    if window.op == "Conv" and any(
        _may_miss_the_data(window, slide, slide.before + befores.get(axis, 0), pad.shape[axis])
        for axis, slide, _ in window.axes
    ):
        return refused(_MISSES)
    totals = {each.axis: each.before + each.after for each in pad.spec.active}
    if window.op == "Conv" and any(
        _outgrows_its_plan(window, slide, totals.get(axis, 0)) for axis, slide, _ in window.axes
    ):
        return refused(_PLANS_TOO_FEW)
    if _loses_the_shape(window):
        fault = f"may give a wrong shape once it is merged into the {window.op}"
        return Verdict(Status.CONDITIONAL, fault)
    is_measured = onnx_rules.pads_within(pad, window, widest_padding)
    if window.op in ("Conv", "AveragePool") and not is_measured:
        return unmeasured(f"was not measured on a pad this wide merged into a {window.op}")
    return RUNS


def _loses_the_shape(window: WindowSite) -> bool:
    if window.transposed:
        return bool(window.spec.active)
    is_same = window.slides[0].is_same
    return window.op in ("Conv", "AveragePool") and is_same and not window.fixed


def _runs_body(node: ir.Node) -> Verdict:
    body = node.attributes.get_graph("body") if node.op_type == "Scan" else None
    if body is not None and any(
        value is not None and value.graph is not body for inner in body for value in inner.inputs
    ):
        return refused("has no Scan whose body reads a value from outside")
    return RUNS


def load(path: Path) -> Session:
    import openvino

    # By default it computes in bfloat16 where the processor can.
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def call(feed: dict[str, Any]) -> list[Any]:
        # It drops unused inputs, and may rename one that is also an output.
        used = list(feed)
        if len(compiled.inputs) < len(used):
            used = [name for port in compiled.inputs for name in feed if name in port.get_names()]
        results = compiled([feed[name] for name in used], share_inputs=False)
        return [results[port] for port in compiled.outputs]

    return call


BACKEND = Backend(
    name="openvino",
    basis="measured on OpenVINO 2026.5 (CPU)",
    runtime="openvino",
    faults=_faults,
    limits=_limits,
    window_faults=_window_faults,
    window_limits=_window_limits,
    runs_body=_runs_body,
    grows_behind_if=False,
    runs_functions=False,
    gate=Gate.INDEX,
    merged=_merged,
    float32_remainders=True,
    divides_by_reciprocal=True,
    empty_gathers=False,
    faulty_in_widths=frozenset({"Abs", REDUCED_DIVISION}),
    misjudged_lengths=frozenset({"Unique"}),
    load=load,
    measured=_MEASURED,
)
