"""What TensorRT does with padding, read from its source and not run.

The rules follow the ONNX parser (onnx/onnx-tensorrt: onnxOpImporters.cpp, onnxOpCheckers.cpp and
importerUtils.cpp) and the formulas of `PaddingMode` in NvInfer.h.
"""

from collections.abc import Iterator

from anypad.core.sizes import Size, is_zero
from anypad.lowering.report import Status
from anypad.lowering.target import Site, Verdict
from anypad.onnx_graph.analysis.windows import QUANTIZED, Slide
from anypad.onnx_graph.backend import (
    Backend,
    Gate,
    refused,
)
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.reader import Operand, WindowSite
from anypad.targets import onnxruntime
from anypad.targets.common import onnx_rules
from anypad.targets.common.documented import as_undocumented, documented_types, window_doubts
from anypad.targets.common.onnx_rules import unless

_HIGHEST_RANK = 8


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    # Later releases of the parser take these two, and a rewrite suits every release.
    if not spelling.literal_axes or not spelling.constant_axes:
        yield refused("in some releases, takes only `axes` that are an initializer")
    yield from onnx_rules.negative_widths(site, "is rejected by some releases")
    if site.dtype == "uint8":
        yield refused("has no Pad for uint8")
    yield from as_undocumented(onnxruntime.faults(site, spelling, opset))


def _limits(site: Site) -> Verdict:
    if len(site.shape) > _HIGHEST_RANK:
        return refused(f"has no tensors of a rank over {_HIGHEST_RANK}")
    return documented_types(site, "float32", "float16", "bfloat16", "int32", "int64", "uint8")


def _window_faults(site: WindowSite) -> Iterator[Verdict]:
    if site.op in QUANTIZED:
        yield refused(f"has no {site.op}")
    yield onnx_rules.up_to_three_axes(site)
    if site.slides[0].is_same and site.states_pads:
        yield refused("takes no `pads` beside SAME, even of zeros")
    if site.is_pool:
        yield from _pool_faults(site)
    for _, slide, length in site.axes:
        if site.transposed:
            yield from _transposed_faults(site, slide)
        elif site.is_pool:
            yield from _pooled_axis_faults(site, slide, length)
    yield from window_doubts(site)


def _pool_faults(site: WindowSite) -> Iterator[Verdict]:
    if site.indices:
        yield refused("gives no indices")
    if site.dilated:
        yield refused("has no pool with a dilation")
    if site.dtype == "uint8":
        yield refused("has no pool for uint8")
    if site.op != "LpPool":
        return
    if site.power not in (1, 2):
        yield refused("has an LpPool only for p = 1 and p = 2")
    if len(site.slides) == 1:  # The parser adds a second axis for the other pools only.
        yield refused("has no LpPool over one axis")
    if site.dtype == "bfloat16":
        yield refused("has no LpPool for bfloat16")


def _pooled_axis_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    yield onnx_rules.rounds_up_under_valid(site, slide, length)
    if slide.rounds_up:
        fault = "keeps a last window that starts in the padding"
        yield unless(site, slide.late_start(length), -1, Status.WRONG, fault)
    # An LpPool becomes an average that counts the padding, times the kernel's size.
    if not site.counts_padding and site.op != "LpPool":
        return
    before, after = slide.stated(length)
    if not is_zero(before - after):
        yield Verdict(Status.UNKNOWN, "may refuse an average that counts uneven padding")
    if site.op == "LpPool" and slide.rounds_up and slide.widths(length)[1] > slide.after:
        yield Verdict(Status.UNKNOWN, "does not document how it scales a window past `pads`")


def _transposed_faults(site: WindowSite, slide: Slide) -> Iterator[Verdict]:
    if slide.auto_pad and slide.output_padding:
        yield Verdict(Status.WRONG, f"ignores `output_padding` under {slide.auto_pad}")
    if slide.output_padding > slide.after and site.bias is not Operand.LITERAL:
        yield Verdict(Status.WRONG, "leaves a computed bias out of what `output_padding` adds")


BACKEND = Backend(
    name="tensorrt",
    basis="from documentation and source, not run: TensorRT 10",
    runtime=None,
    faults=_faults,
    limits=_limits,
    window_faults=_window_faults,
    folds_shapes=True,
    gate=Gate.VOLUME,
    carriers={"uint8": "float32"},  # It casts uint8 to and from floats only.
    first_concat=onnxruntime.BACKEND.first_concat,
    load=onnxruntime.load,
)
