"""What ONNX Runtime's QNN provider does with padding, and how to run a file on its simulator."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from anypad.core.sizes import Size, is_known, is_zero
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx_graph.analysis.windows import OPERATORS as WINDOW_OPERATORS
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.backend import (
    NARROW_16,
    NARROW_64,
    Backend,
    Session,
    has_run_time_widths,
    mode_of,
    refused,
)
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.measured import Extent, MeasuredRegion, unmeasured
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets.common import onnx_rules
from anypad.targets.common.onnx_rules import FALLS_BACK, falls_back

# The rules for windows come from runs over this region. docs/onnx-support.md shows it.
_MEASURED = MeasuredRegion(
    convolutions={1: Extent(512, 256, 1024), 2: Extent(32, 32, 128), 3: Extent(7, 4, 10)},
    transposed={1: Extent(32, 16, 32), 2: Extent(16, 8, 16)},
    pools={1: Extent(64, 64, 64), 2: Extent(64, 64, 64), 3: Extent(4, 4, 10)},
)
_LONGEST_MAXIMUM, _LONGEST_STRIDED_MAXIMUM = 13, 5
_ROWS = 8
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_FLOATS = ("float32", "float16")
_OPERATORS = frozenset({"Concat", "Div", "Expand", "Gather", "Identity", "Pad", "Reshape", "Slice"})
_STOP_A_PAD = frozenset({*WINDOW_OPERATORS, "BatchNormalization", "InstanceNormalization", "Pad"})
"""The operators that a pad was measured to stay behind."""
_KEEP_ZERO = frozenset({"Abs", "Elu", "Gelu", "HardSwish", "LeakyRelu", "Neg", "Relu", "Tanh"})
_MOVE_DATA = frozenset({"Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    mode = mode_of(site)
    yield from onnx_rules.run_time_operands(site, spelling)
    if site.dtype not in _FLOATS:
        yield falls_back(f"no Pad for {site.dtype}")
    if spelling.axes:
        yield falls_back("no `axes` input")
    if mode == "wrap":
        yield falls_back("no wrap mode")
    if mode != "constant" and len(site.shape) > 4:
        yield falls_back(f"no {mode} mode over rank 4")
    widths = site.spec.widths
    if mode == "edge" and not all(site.sizes.proves(width, 0) for width in widths):
        yield Verdict(Status.WRONG, "gives other numbers for an edge border")
    if mode == "reflect":
        yield from onnx_rules.negative_widths(site, FALLS_BACK)
        yield from onnx_rules.wide_reflects(site, Status.REFUSED, FALLS_BACK)


def _behind(pad: Site, data: ir.Value) -> Verdict:
    """It may pad before the elementwise operators in front, so that Exp turns a fill of 0 to 1."""
    only_crops = all(pad.sizes.proves(width, 0) for width in pad.spec.widths)
    if mode_of(pad) != "constant" or only_crops:
        return RUNS
    harmless = _MOVE_DATA | _KEEP_ZERO if pad.fills == (0,) else _MOVE_DATA
    source = data.producer()
    while source is not None and source.op_type in harmless and source.inputs[0] is not None:
        source = source.inputs[0].producer()
    if source is None or source.op_type in _STOP_A_PAD:
        return RUNS
    return Verdict(Status.CONDITIONAL, f"may give another fill behind {source.op_type}")


def _merged(pad: Site, window: WindowSite) -> Verdict:
    """ONNX Runtime merges a pad with zeros into the window operator behind it."""
    if window.transposed and pad.spec.active:
        return unmeasured("gives other numbers for some pads in front of a ConvTranspose")
    if pad.fills != (0,) or window.op not in ("AveragePool", "Conv"):
        return RUNS
    within_reach = onnx_rules.pads_within(pad, window, lambda slide: slide.reach - 1)
    goes_wrong = _spans(window, pad.shape) or any(
        _passes_a_row(window, pad.shape[each.axis], each.widths) for each in pad.spec.active
    )
    if window.op == "Conv" and within_reach and not goes_wrong:
        return RUNS
    return Verdict(Status.WRONG, f"gives other numbers once it is merged into the {window.op}")


def _spans(window: WindowSite, shape: Sequence[Size]) -> bool:
    """Whether the kernel is as large as the data. It may then run as a product of matrices."""
    return all(is_zero(shape[axis] - slide.kernel) for axis, slide, _ in window.axes)


def _passes_a_row(window: WindowSite, length: Size, widths: Sequence[Size]) -> bool:
    """It seems to fold one axis into 8 rows, and to take each row's border from the next row."""
    proves = window.sizes.proves
    if len(window.slides) > 1 or proves(1, length % _ROWS):
        return False
    return not all(proves(_ROWS * width, length) for width in widths)


def _window_limits(site: WindowSite) -> Verdict:
    if site.follows_a_pad and (site.spec.active or site.dequantized):
        return unmeasured("gives other numbers for some pads in front of such an operator")
    is_short = any(site.sizes.proves(length + 1, slide.kernel) for _, slide, length in site.axes)
    if is_short and not site.transposed:
        return unmeasured("may fail on a kernel that is longer than the data")
    return RUNS


def _limits(site: Site) -> Verdict:
    result = site.spec.output_shape(site.shape, site.sizes)
    if any(map(is_zero, (*site.shape, *result))):
        return refused(f"{FALLS_BACK}, or crashes: the data or the result is empty")
    if len(site.shape) > 5:
        return falls_back("the rank is over 5")
    if site.dtype and site.dtype not in (*_FLOATS, "int32", "int64", "bool"):
        return falls_back(f"it does not move {site.dtype} data")
    if has_run_time_widths(site) and is_known(*site.shape):
        return falls_back("the result's shape is not fixed")
    if not is_known(*site.shape):
        return Verdict(Status.CONDITIONAL, f"{FALLS_BACK} unless every size is fixed")
    if "int" in site.dtype and onnx_rules.rounds_in_float32(site.fills):
        return Verdict(Status.WRONG, "rounds an integer fill to float32")
    if site.dtype == "int64":
        return Verdict(Status.CONDITIONAL, "narrows int64 data: wrong past int32", NARROW_64)
    fills = [float(fill) for fill in site.fills if fill is not None]
    if site.dtype == "float32" and not all(abs(fill) <= _FLOAT16_MAX for fill in fills):
        return Verdict(Status.WRONG, "computes in 16 bits, where the fill is lost", NARROW_16)
    return RUNS if site.dtype else onnx_rules.measured_types(site, ())


def _window_faults(site: WindowSite) -> Iterator[Verdict]:
    rank = len(site.slides)
    if site.op == "ConvInteger" or (site.is_pool and "int" in site.dtype):
        yield falls_back(f"no {site.op} for {site.dtype}")
    if site.indices:
        yield falls_back("no indices")
    if rank > (2 if site.op == "MaxPool" else 3):
        yield falls_back(f"no {site.op} over {rank} axes")
    if site.dilated and (site.is_pool or site.transposed or rank > 2 or site.slides[0].is_same):
        yield falls_back("no dilation in this form")
    if site.dilated and site.strided and site.groups > 1:
        yield falls_back("no dilation with groups and a stride")
    skips = site.strided or site.dilated
    if skips and site.op == "Conv" and site.spec.active and _spans(site, site.shape):
        yield Verdict(Status.WRONG, "drops the padding of a kernel that is as large as the data")
    # Its other faults follow no rule that was found, so only forms that showed none are trusted.
    if _is_erratic(site):
        yield unmeasured(f"runs such a {site.op} right only at times")
    if not all(_has_trusted_padding(site, slide, length) for _, slide, length in site.axes):
        yield unmeasured("gives other numbers for some padding of this kind")


def _is_erratic(site: WindowSite) -> bool:
    """Whether operators of this kind went wrong even with no padding."""
    over_three_axes = len(site.slides) > 2
    if site.transposed:
        return site.groups > 1
    odd_stride = any(slide.stride.bit_count() > 1 for slide in site.slides)
    if len(site.slides) > 1 and odd_stride and not _is_global_pool(site):
        return True
    if site.is_pool:
        return _is_an_erratic_pool(site)
    if not site.strided:
        return False
    if is_zero(site.shape[1] - 1):  # With one channel, a result may be infinite.
        return True
    # A stride of 2 over a kernel of 1 is the shortcut of a ResNet, and showed no fault.
    skips_data = any(slide.stride > max(slide.kernel, 2) for slide in site.slides)
    return site.op == "QLinearConv" or over_three_axes or site.dilated or skips_data


def _is_global_pool(site: WindowSite) -> bool:
    return site.is_pool and _spans(site, site.shape) and not site.spec.active


def _is_an_erratic_pool(site: WindowSite) -> bool:
    if site.op == "LpPool" or any(slide.stride > slide.kernel for slide in site.slides):
        return True
    if _is_global_pool(site):
        return False
    if site.op == "AveragePool":
        return any(slide.stride < slide.kernel for slide in site.slides)
    longest = _LONGEST_STRIDED_MAXIMUM if site.strided else _LONGEST_MAXIMUM
    return any(slide.kernel > longest for slide in site.slides)


def _has_trusted_padding(site: WindowSite, slide: Slide, length: Size) -> bool:
    proves = site.sizes.proves
    if site.transposed:
        if slide.output_length is not None or (slide.is_same and slide.output_padding):
            return False
        return all(proves(0, w) and proves(w, slide.reach - 1) for w in slide.crop(length))
    if slide.is_same and not proves(0 if site.is_pool else -1, slide.shortfall(length)):
        return False
    if not site.is_pool:
        widths = slide.stated(length)
        if _passes_a_row(site, length, widths):
            return False
        return all(proves(width, slide.reach - 1) for width in widths)
    if not proves(slide.kernel, length) or (slide.is_same and slide.ceil_mode):
        return False
    rounds = slide.ceil_mode and not is_zero(slide.rounding(length))
    if site.op == "MaxPool":
        return _has_trusted_maximum(site, slide, length, rounds)
    return not rounds and all(map(is_zero, slide.stated(length)))


def _has_trusted_maximum(site: WindowSite, slide: Slide, length: Size, rounds: bool) -> bool:
    proves = site.sizes.proves
    before, after = slide.stated(length)
    if slide.kernel % 2 == 0 and not is_zero(before):
        return False
    if slide.stride > 2 and not (is_zero(before) and is_zero(after)):
        return False
    if rounds and not (slide.rounds_up and proves(slide.late_start(length), -1)):
        return False
    return proves(before, slide.kernel // 2) and proves(after, slide.kernel // 2)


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
    name="ort-qnn",
    basis="measured on ONNX Runtime's QNN provider 2.7 (HTP simulator, SoC model 60)",
    runtime="onnxruntime_qnn",
    faults=_faults,
    limits=_limits,
    window_faults=_window_faults,
    window_limits=_window_limits,
    runs_body=lambda node: falls_back(f"no {node.op_type} to run it in"),
    first_opset=7,
    operators=lambda site: _OPERATORS,
    merged=_merged,
    behind=_behind,
    fixed_sizes=True,
    half_precision=True,
    notes=("It holds floats in 16 bits, so it rounds all data and loses values past 65,504.",),
    load=load,
    measured=_MEASURED,
)
