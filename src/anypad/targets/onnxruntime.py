"""What ONNX Runtime's CPU provider does with padding, and how to run a file on it."""

import functools
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from anypad.core.sizes import Size
from anypad.lowering.report import Status
from anypad.lowering.target import Site, Verdict, need
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.backend import (
    Backend,
    Session,
    mode_of,
    refused,
)
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.ambiguities import DROPS_THE_LAST_WINDOW
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets.common import onnx_rules
from anypad.targets.common.onnx_rules import COMMON_TYPES, unless

_SPARSE = "where SAME has a stride past the window"
_MISINFERS = "may fail or go wrong later, since it infers another length than it computes"


def faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    if opset < 2:
        yield refused("has no Pad at opset 1")
    if opset < 6 and site.dtype == "float16":
        yield refused("has no Pad for float16 before opset 6")
    if site.dtype in ("int16", "uint16", "string"):
        yield refused(f"has no Pad for {site.dtype}")
    if spelling.axes == "int32":
        yield refused("takes no int32 `axes`")
    yield from onnx_rules.wide_reflects(site, Status.REFUSED, "stops with an error")
    mode = mode_of(site)
    if mode == "wrap":
        yield from onnx_rules.empty_axes(site, Status.REFUSED, "stops with an error")
        if _is_up_to(1, 30):
            yield from _wide_wraps(site)
    if _is_up_to(1, 23):
        for pad in site.spec.active:
            yield onnx_rules.crop_past_the_end(site, pad, "up to 1.23, stops with an error")
    if mode != "constant":
        for pad in site.spec.active:
            cause = f"nothing is left of axis {pad.axis}"
            kept = onnx_rules.kept_length(site, pad)
            yield need(site, 1, kept, Status.REFUSED, "stops with an error", cause)


def _wide_wraps(site: Site) -> Iterator[Verdict]:
    effect = "up to 1.30, gives wrong numbers"
    for pad in site.spec.active:
        if pad.mode == "wrap":
            kept = onnx_rules.kept_length(site, pad)
            cause = f"a width on axis {pad.axis} passes the length"
            for width in pad.widths:
                yield need(site, width, kept, Status.WRONG, effect, cause)


@functools.cache
def _is_up_to(*release: int) -> bool:
    """Whether the installed release, of whichever build, is this one or an older one."""
    for name in ("onnxruntime", "onnxruntime-gpu"):
        for build in metadata.distributions(name=name):
            return tuple(map(int, build.version.split(".")[:2])) <= release
    return False


def limits(site: Site) -> Verdict:
    return onnx_rules.measured_types(site, {*COMMON_TYPES, "string"}, ("complex64", "complex128"))


def window_faults(site: WindowSite) -> Iterator[Verdict]:
    if site.dtype == "float64" and (site.op != "MaxPool" or site.opset < 8):
        yield refused(f"has no {site.op} for float64")
    if site.is_pool:
        yield onnx_rules.up_to_three_axes(site)
    if site.op == "AveragePool" and site.dequantized and site.states_dilations:
        yield refused("takes no `dilations` on a quantized average")
    if site.long_output_shape:
        yield refused("takes only the spatial axes in `output_shape`")
    for _, slide, length in site.axes:
        if site.transposed:
            yield from _transposed_faults(site, slide, length)
        elif site.is_pool:
            yield from _pool_faults(site, slide, length)
        elif slide.is_same and site.dilated:
            yield refused("takes no dilation with SAME")
        if slide.is_same and not site.transposed:
            # It halves a negative width toward zero.
            least = -1 if slide.auto_pad == "SAME_UPPER" else -2
            yield unless(site, least, slide.shortfall(length), Status.WRONG, f"crops {_SPARSE}")


def _pool_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    if max(slide.before, slide.after) >= slide.kernel:
        yield refused("takes only `pads` that are under the kernel's length")
    if slide.rounds_up and site.counts_padding and site.dequantized:
        fault = "counts what `ceil_mode` adds to a quantized average"
        yield unless(site, slide.widths(length)[1], slide.after, Status.WRONG, fault)
    if slide.ceil_mode and site.feeds_others and site.opset < DROPS_THE_LAST_WINDOW:
        late = -1 - slide.shortfall(length) if slide.is_same else slide.late_start(length)
        yield unless(site, late, -1, Status.CONDITIONAL, _MISINFERS)
    if slide.is_same and slide.reach > slide.kernel:
        yield Verdict(Status.WRONG, "leaves the dilation out of SAME")
    elif slide.is_same and _takes_the_fast_pool(site):
        yield unless(site, 0, slide.shortfall(length), Status.REFUSED, f"stops {_SPARSE}")
    elif not site.sizes.proves(0, slide.late_start(length)):
        yield onnx_rules.rounds_up_under_valid(site, slide, length)


def _takes_the_fast_pool(site: WindowSite) -> bool:
    """Whether it runs on the optimised kernel, which refuses the negative widths of SAME."""
    if site.op == "AveragePool":
        return site.opset < 19
    return site.op == "MaxPool" and not ("int" in site.dtype or site.indices or site.dilated)


def _transposed_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    if slide.output_padding >= slide.stride:
        yield refused("takes only an `output_padding` that is under the stride")
    if slide.is_same and slide.output_padding and site.feeds_others:
        yield Verdict(Status.CONDITIONAL, _MISINFERS)
    if slide.output_length is not None:
        fault = "takes no `output_shape` that is a stride past the windows"
        most = slide.spread(length) + slide.stride - 1
        yield unless(site, slide.output_length, most, Status.REFUSED, fault)
    elif slide.is_same:
        fault = "gives too short a result under SAME"
        yield unless(site, 0, slide.excess(length), Status.WRONG, fault)


def load(path: Path) -> Session:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda feed: list(session.run(None, feed))


BACKEND = Backend(
    name="onnxruntime",
    basis="measured on ONNX Runtime 1.32 (CPU)",
    runtime="onnxruntime",
    faults=faults,
    limits=limits,
    window_faults=window_faults,
    first_concat=4,
    folds_shapes=True,
    precautions=_wide_wraps,
    load=load,
)
