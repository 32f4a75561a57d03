"""TensorRT, from its documentation and source. It has not been run."""

from collections.abc import Iterator

from anypad.lowering.target import Site, Verdict
from anypad.onnx_graph import backend
from anypad.onnx_graph.analysis.windows import QUANTIZED
from anypad.onnx_graph.backend import Backend, refused
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets import onnxruntime
from anypad.targets.common.documented import as_undocumented, documented_types, undocumented


def _tensorrt(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    if not spelling.literal_axes or not spelling.constant_axes:
        yield refused("takes only `axes` that are an initializer")
    if site.dtype == "uint8":
        yield refused("has no Pad for uint8")
    yield from backend.negative_widths(site, "is rejected")
    yield from as_undocumented(onnxruntime.faults(site, spelling, opset))


def _tensorrt_types(site: Site) -> Verdict:
    return documented_types(site, "float32", "float16", "bfloat16", "int32", "int64", "uint8")


def _tensorrt_windows(site: WindowSite) -> Iterator[Verdict]:
    if site.op in QUANTIZED:
        yield refused(f"has no {site.op}")
    if site.indices:
        yield refused("gives no indices")
    if site.is_pool and site.dilated:
        yield refused("has no pool with a dilation")
    yield from undocumented(site)


BACKEND = Backend(
    "tensorrt",
    "from documentation, not run: TensorRT 10",
    None,
    _tensorrt,
    _tensorrt_types,
    _tensorrt_windows,
    folds_shapes=True,
    gate=backend.Gate.VOLUME,
    carriers={"uint8": "float32"},  # It casts uint8 to and from floats only.
    first_concat=onnxruntime.BACKEND.first_concat,
    load=onnxruntime.load,
)
