"""ONNX Runtime's Core ML provider, from its documentation and source. It has not been run."""

from collections.abc import Iterator

from anypad.core.sizes import is_known
from anypad.lowering.report import Status
from anypad.lowering.target import Site, Verdict
from anypad.onnx_graph import backend
from anypad.onnx_graph.analysis.windows import QUANTIZED
from anypad.onnx_graph.backend import FALLS_BACK, Backend, refused
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets import onnxruntime
from anypad.targets.common.documented import documented_types, undocumented

_COREML_OPERATORS = frozenset({"Concat", "Div", "Gather", "Identity", "Pad", "Reshape"})
_HIGHEST_RANK = 5


def _coreml(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    if (mode := backend.mode_of(site)) not in ("constant", "reflect"):
        yield refused(f"{FALLS_BACK}: no {mode} mode")
    if opset < 11:
        yield refused(f"{FALLS_BACK}: no Pad before opset 11")
    yield from backend.run_time_operands(site, spelling)
    yield from backend.negative_widths(site, FALLS_BACK)
    yield from backend.wide_reflects(site, Status.REFUSED, FALLS_BACK)
    yield from onnxruntime.faults(site, spelling, opset)
    if any(pad.mode == "reflect" and pad.axis < len(site.shape) - 2 for pad in site.spec.active):
        yield refused(f"{FALLS_BACK}: reflect works on the last two axes only")
    if mode == "reflect" and not is_known(*site.shape):
        yield refused(f"{FALLS_BACK}: reflect needs fixed sizes")
    if site.dtype not in ("float32", "float16", ""):
        yield refused(f"{FALLS_BACK}: no Pad for {site.dtype}")
    yield from backend.empty_axes(site, Status.REFUSED, FALLS_BACK)


def _coreml_operators(site: Site) -> frozenset[str]:
    return _COREML_OPERATORS | ({"Slice"} if is_known(*site.shape) else set())


def _coreml_limits(site: Site) -> Verdict:
    if len(site.shape) > _HIGHEST_RANK:
        return refused(f"{FALLS_BACK}: the rank is over {_HIGHEST_RANK}")
    return documented_types(site, "float32", "float16")


def _coreml_windows(site: WindowSite) -> Iterator[Verdict]:
    first = site.slides[0]
    if site.op in (*QUANTIZED, "LpPool"):
        yield refused(f"{FALLS_BACK}: no {site.op}")
    if (site.is_pool and len(site.slides) != 2) or (site.op == "Conv" and len(site.slides) > 2):
        yield refused(f"{FALLS_BACK}: no {site.op} of this rank")
    if site.is_pool and (site.indices or site.dilated or first.ceil_mode):
        yield refused(f"{FALLS_BACK}: no pool with indices, a dilation or `ceil_mode`")
    extends = any(slide.output_padding for slide in site.slides)
    if site.transposed and (first.is_same or first.output_length is not None or extends):
        yield refused(f"{FALLS_BACK}: no SAME, `output_shape` or `output_padding`")
    yield from undocumented(site)


BACKEND = Backend(
    "ort-coreml",
    "from documentation, not run: ONNX Runtime's Core ML provider (ML Program)",
    None,
    _coreml,
    _coreml_limits,
    _coreml_windows,
    first_concat=onnxruntime.BACKEND.first_concat,
    load=onnxruntime.load,
    operators=_coreml_operators,
    fixed_sizes=True,
)
