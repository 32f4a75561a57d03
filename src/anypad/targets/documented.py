"""Targets known from their documentation and source alone. None of them has been run.

Their rewrites are verified on ONNX Runtime, so each also keeps clear of that runtime's faults.
"""

from collections.abc import Iterable, Iterator

from anypad.core.sizes import is_known
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx_graph import backend
from anypad.onnx_graph.analysis.windows import QUANTIZED
from anypad.onnx_graph.backend import FALLS_BACK, Backend, refused
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.ambiguities import open_points
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets import onnxruntime

_COREML_OPERATORS = frozenset({"Concat", "Div", "Gather", "Identity", "Pad", "Reshape"})
_HIGHEST_RANK = 5


def _tensorrt(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    if not spelling.literal_axes or not spelling.constant_axes:
        yield refused("takes only `axes` that are an initializer")
    if site.dtype == "uint8":
        yield refused("has no Pad for uint8")
    yield from backend.negative_widths(site, "is rejected")
    yield from _as_undocumented(onnxruntime.faults(site, spelling, opset))


def _tensorrt_types(site: Site) -> Verdict:
    return _documented_types(site, "float32", "float16", "bfloat16", "int32", "int64", "uint8")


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
    return _documented_types(site, "float32", "float16")


def _tensorrt_windows(site: WindowSite) -> Iterator[Verdict]:
    if site.op in QUANTIZED:
        yield refused(f"has no {site.op}")
    if site.indices:
        yield refused("gives no indices")
    if site.is_pool and site.dilated:
        yield refused("has no pool with a dilation")
    yield from _undocumented(site)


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
    yield from _undocumented(site)


def _undocumented(site: WindowSite) -> Iterator[Verdict]:
    """What runtimes differ on is not taken for granted of one that has not been run."""
    if open_points(site) or any(slide.output_length is not None for slide in site.slides):
        yield Verdict(Status.UNKNOWN, "does not document how it reads this padding")
    yield from _as_undocumented(onnxruntime.window_faults(site))


def _as_undocumented(verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
    for verdict in verdicts:
        if not verdict.runs:
            yield Verdict(Status.UNKNOWN, f"is not documented; ONNX Runtime {verdict.reason}")


def _documented_types(site: Site, *types: str) -> Verdict:
    if site.dtype in types:
        return RUNS
    return Verdict(Status.UNKNOWN, f"{site.dtype or 'untyped'} data is not documented")


BACKENDS = (
    Backend(
        "tensorrt",
        "from documentation, not run: TensorRT 10",
        None,
        _tensorrt,
        _tensorrt_types,
        _tensorrt_windows,
        folds_shapes=True,
        carriers={"uint8": "float32"},  # It casts uint8 to and from floats only.
        first_concat=onnxruntime.BACKEND.first_concat,
    ),
    Backend(
        "ort-coreml",
        "from documentation, not run: ONNX Runtime's Core ML provider (ML Program)",
        None,
        _coreml,
        _coreml_limits,
        _coreml_windows,
        first_concat=onnxruntime.BACKEND.first_concat,
        operators=_coreml_operators,
        fixed_sizes=True,
    ),
)
