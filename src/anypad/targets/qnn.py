"""ONNX Runtime's QNN provider, on the simulator of Qualcomm's HTP."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from anypad.core.sizes import Size, is_known, is_zero
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx_graph import backend
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.backend import FALLS_BACK, NARROW_16, NARROW_64, Backend, Session, refused
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.reader import WindowSite

_FLOATS = ("float32", "float16")
_OPERATORS = frozenset({"Concat", "Div", "Expand", "Gather", "Identity", "Pad", "Reshape", "Slice"})


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    mode = backend.mode_of(site)
    yield from backend.run_time_operands(site, spelling)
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
        yield from backend.negative_widths(site, FALLS_BACK)
        yield from backend.wide_reflects(site, Status.REFUSED, FALLS_BACK)


def _merged(pad: Site, window: WindowSite) -> Verdict:
    """ONNX Runtime merges a pad with zeros into the window operator behind it."""
    if pad.fills != (0,) or window.op not in ("AveragePool", "Conv"):
        return RUNS
    widths = {each.axis: each for each in pad.spec.active}
    within_reach = all(
        pad.sizes.proves(width + own, slide.reach - 1)
        for axis, slide, _ in window.axes
        if (each := widths.get(axis))
        for width, own in ((each.before, slide.before), (each.after, slide.after))
    )
    if window.op == "Conv" and within_reach and not _spans(window, pad.shape):
        return RUNS
    return Verdict(Status.WRONG, f"gives other numbers once it is merged into the {window.op}")


def _spans(window: WindowSite, shape: Sequence[Size]) -> bool:
    """Whether the kernel is as large as the data. It may then run as a product of matrices."""
    return all(is_zero(shape[axis] - slide.kernel) for axis, slide, _ in window.axes)


def _limits(site: Site) -> Verdict:
    result = site.spec.output_shape(site.shape, site.sizes)
    if any(map(is_zero, (*site.shape, *result))):
        return refused(f"{FALLS_BACK}, or crashes: the data or the result is empty")
    if len(site.shape) > 5:
        return refused(f"{FALLS_BACK}: the rank is over 5")
    if site.dtype and site.dtype not in (*_FLOATS, "int32", "int64", "bool"):
        return refused(f"{FALLS_BACK}: it does not move {site.dtype} data")
    if backend.has_run_time_widths(site) and is_known(*site.shape):
        return refused(f"{FALLS_BACK}: the result's shape is not fixed")
    if not is_known(*site.shape):
        return Verdict(Status.CONDITIONAL, f"{FALLS_BACK} unless every size is fixed")
    if "int" in site.dtype and backend.rounds_in_float32(site.fills):
        return Verdict(Status.WRONG, "rounds an integer fill to float32")
    if site.dtype == "int64":
        return Verdict(Status.CONDITIONAL, "narrows int64 data: wrong past int32", NARROW_64)
    fills = [float(fill) for fill in site.fills if fill is not None]
    if site.dtype == "float32" and not all(
        abs(x) <= float(np.finfo(np.float16).max) for x in fills
    ):
        return Verdict(Status.WRONG, "computes in 16 bits, where the fill is lost", NARROW_16)
    return RUNS if site.dtype else backend.measured_types(site, ())


def _window_faults(site: WindowSite) -> Iterator[Verdict]:
    rank = len(site.slides)
    if site.op == "ConvInteger" or (site.is_pool and "int" in site.dtype):
        yield refused(f"{FALLS_BACK}: no {site.op} for {site.dtype}")
    if site.indices:
        yield refused(f"{FALLS_BACK}: no indices")
    if rank > (2 if site.op == "MaxPool" else 3):
        yield refused(f"{FALLS_BACK}: no {site.op} over {rank} axes")
    if site.dilated and (site.is_pool or site.transposed or rank > 2 or site.slides[0].is_same):
        yield refused(f"{FALLS_BACK}: no dilation in this form")
    if site.dilated and site.strided and site.groups > 1:
        yield refused(f"{FALLS_BACK}: no dilation with groups and a stride")
    if site.strided and site.op == "Conv" and site.spec.active and _spans(site, site.shape):
        yield Verdict(Status.WRONG, "drops the padding of a kernel that is as large as the data")
    erratic = site.transposed and (rank > 2 or site.groups > 1)
    erratic |= site.strided and (site.op == "QLinearConv" or (site.op == "Conv" and rank > 2))
    if erratic or site.op == "LpPool":
        yield Verdict(Status.UNKNOWN, f"runs such a {site.op} right only at times")
    if not all(_is_plain(site, slide, length) for _, slide, length in site.axes):
        yield Verdict(Status.UNKNOWN, "gives other numbers for some padding of this kind")


def _is_plain(site: WindowSite, slide: Slide, length: Size) -> bool:
    """Its faults follow no rule that was found. These forms showed none."""
    proves = site.sizes.proves
    if site.transposed:
        if slide.output_length is not None or (slide.is_same and slide.output_padding):
            return False
        return all(proves(0, w) and proves(w, slide.reach - 1) for w in slide.crop(length))
    widths = slide.stated(length)
    if not site.is_pool:
        return all(proves(width, slide.reach - 1) for width in widths)
    if slide.is_same and not proves(0, slide.shortfall(length)):
        return False
    if slide.kernel % 2 == 0 and not is_zero(widths[0]):
        return False
    if slide.stride == 2 and slide.kernel > 5 and not all(map(is_zero, widths)):
        return False
    rounds = slide.ceil_mode and not slide.is_same and not is_zero(slide.rounding(length))
    if rounds and not (site.op == "MaxPool" and slide.rounds_up):
        return False
    if rounds and not proves(slide.late_start(length), -1):
        return False
    totals = (0, slide.kernel - 1) if len(site.slides) > 1 else (0,)
    if site.op == "AveragePool" and slide.stride == 1 and sum(widths) not in totals:
        return False
    fits = slide.stride <= slide.kernel and proves(slide.kernel, length)
    return fits and all(proves(width, slide.kernel // 2) for width in widths)


def load(path: Path) -> Session:
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.set_default_logger_severity(4)
    if all(device.ep_name != qnn.EP_NAME for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == qnn.EP_NAME]
    options = onnxruntime.SessionOptions()
    # Or the CPU would take what QNN refuses, without a word.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(
        devices, {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "60"}
    )
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    return lambda feed: list(session.run(None, feed))


BACKEND = Backend(
    "ort-qnn",
    "measured on ONNX Runtime's QNN provider 2.7 (HTP simulator, SoC model 60)",
    "onnxruntime_qnn",
    _faults,
    _limits,
    _window_faults,
    lambda node: refused(f"{FALLS_BACK}: no {node.op_type} to run it in"),
    first_opset=7,
    operators=lambda site: _OPERATORS,
    merged=_merged,
    faulty_sources=frozenset({"Where"}),
    fixed_sizes=True,
    half_precision=True,
    notes=("It holds floats in 16 bits, so it rounds all data and loses values past 65,504.",),
    load=load,
)
