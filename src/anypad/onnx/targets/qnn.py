"""ONNX Runtime's QNN provider, on the simulator of Qualcomm's HTP."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from anypad.core.reals import NotUnderstood
from anypad.core.sizes import is_known, is_zero
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx.analysis import windows
from anypad.onnx.analysis.walk import Analysis
from anypad.onnx.reader import PadNode, Spelling
from anypad.onnx.targets import profile
from anypad.onnx.targets.profile import FALLS_BACK, NARROW_16, NARROW_64, Profile, refused

_FLOATS = ("float32", "float16")
_OPERATORS = frozenset({"Concat", "Expand", "Gather", "Identity", "Pad", "Reshape", "Slice"})


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    mode = profile.mode_of(site)
    yield from profile.run_time_operands(site, spelling)
    if site.dtype not in _FLOATS:
        yield refused(f"{FALLS_BACK}: no Pad for {site.dtype}")
    if spelling.axes:
        yield refused(f"{FALLS_BACK}: no `axes` input")
    if mode == "wrap":
        yield refused(f"{FALLS_BACK}: no wrap mode")
    if mode != "constant" and len(site.shape) > 4:
        yield refused(f"{FALLS_BACK}: no {mode} mode over rank 4")
    if mode == "edge" and not all(
        site.sizes.proves(w, 0) for pad in site.spec.active for w in (pad.before, pad.after)
    ):
        yield Verdict(Status.WRONG, "gives other numbers for an edge border")
    if mode == "reflect":
        yield from profile.negative_widths(site, FALLS_BACK)
        yield from profile.wide_reflects(site, Status.REFUSED, FALLS_BACK)


def _with_its_reader(pad: PadNode, facts: Analysis) -> Verdict:
    """ONNX Runtime merges a pad with zeros into the window operator behind it."""
    if pad.site is None or pad.site.fills != (0,):
        return RUNS
    readers = [use.node for use in pad.node.outputs[0].uses()]
    readers += [
        use.node for cast in readers if cast.op_type == "Cast" for use in cast.outputs[0].uses()
    ]
    for node in readers:
        if node.op_type == "AveragePool" or (
            node.op_type == "Conv" and _outruns(pad.site, node, facts)
        ):
            return Verdict(
                Status.WRONG, f"gives other numbers once it is merged into the {node.op_type}"
            )
    return RUNS


def _outruns(site: Site, conv: ir.Node, facts: Analysis) -> bool:
    """Whether a window may lie in the padding alone."""
    try:
        found = windows.windows(conv, [None if x is None else facts[x] for x in conv.inputs])
    except (NotUnderstood, IndexError, ValueError):
        return True
    return not all(
        site.sizes.proves(width + own, window.reach - 1)
        for pad in site.spec.active
        for window in found[pad.axis - 2 : pad.axis - 1]
        for width, own in ((pad.before, window.before), (pad.after, window.after))
    )


def _limits(site: Site) -> Verdict:
    result = site.spec.output_shape(site.shape, site.sizes)
    if any(map(is_zero, (*site.shape, *result))):
        return refused(f"{FALLS_BACK}, or crashes: the data or the result is empty")
    if len(site.shape) > 5:
        return refused(f"{FALLS_BACK}: the rank is over 5")
    if site.dtype and site.dtype not in (*_FLOATS, "int32", "int64", "bool"):
        return refused(f"{FALLS_BACK}: it does not move {site.dtype} data")
    if profile.has_run_time_widths(site) and is_known(*site.shape):
        return refused(f"{FALLS_BACK}: the result's shape is not fixed")
    if not is_known(*site.shape):
        return Verdict(Status.CONDITIONAL, f"{FALLS_BACK} unless every size is fixed")
    if "int" in site.dtype and profile.rounds_in_float32(site.fills):
        return Verdict(Status.WRONG, "rounds an integer fill to float32")
    if site.dtype == "int64":
        return Verdict(Status.CONDITIONAL, "narrows int64 data: wrong past int32", NARROW_64)
    fills = [float(fill) for fill in site.fills if fill is not None]
    if site.dtype == "float32" and not all(
        abs(x) <= float(np.finfo(np.float16).max) for x in fills
    ):
        return Verdict(Status.WRONG, "computes in 16 bits, where the fill is lost", NARROW_16)
    return RUNS if site.dtype else profile.measured_types(site, ())


PROFILE = Profile(
    "ort-qnn",
    "measured on ONNX Runtime's QNN provider 2.7 (HTP simulator, SoC model 60)",
    "onnxruntime_qnn",
    _faults,
    _limits,
    lambda node: refused(f"{FALLS_BACK}: no {node.op_type} to run it in"),
    first_opset=7,
    operators=lambda site: _OPERATORS,
    with_its_reader=_with_its_reader,
    fixed_sizes=True,
    half_precision=True,
    notes=("It holds floats in 16 bits, so it rounds all data and loses values past 65,504.",),
)
