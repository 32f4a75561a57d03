"""What ONNX Runtime's Core ML provider does with padding, read from its source and not run.

The rules follow the provider's builders for an ML Program (microsoft/onnxruntime, under
core/providers/coreml/builders), and coremltools' definition of the pools that they write.
"""

from collections.abc import Iterator

from anypad.core.sizes import Size, is_known
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, worst
from anypad.onnx_graph.analysis.windows import QUANTIZED, Slide
from anypad.onnx_graph.backend import (
    Backend,
    mode_of,
)
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.reader import Operand, WindowSite
from anypad.targets import onnxruntime
from anypad.targets.common import onnx_rules
from anypad.targets.common.documented import documented_types, window_doubts
from anypad.targets.common.onnx_rules import FALLS_BACK, falls_back, unless

_OPERATORS = frozenset({"Concat", "Div", "Gather", "Identity", "Pad", "Reshape"})
_HIGHEST_RANK = 5
_LONGEST_AXIS = 16_384


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    mode = mode_of(site)
    if mode not in ("constant", "reflect"):
        yield falls_back(f"no {mode} mode")
    if opset < 11:
        yield falls_back("no Pad before opset 11")
    yield from onnx_rules.run_time_operands(site, spelling)
    yield from onnx_rules.negative_widths(site, FALLS_BACK)
    yield from onnx_rules.wide_reflects(site, Status.REFUSED, FALLS_BACK)
    yield from onnxruntime.faults(site, spelling, opset)
    if any(pad.mode == "reflect" and pad.axis < len(site.shape) - 2 for pad in site.spec.active):
        yield falls_back("reflect works on the last two axes only")
    if mode == "reflect" and not is_known(*site.shape):
        yield falls_back("reflect needs fixed sizes")
    if site.dtype not in ("float32", "float16", ""):
        yield falls_back(f"no Pad for {site.dtype}")
    yield from onnx_rules.empty_axes(site, Status.REFUSED, FALLS_BACK)


def _operators(site: Site) -> frozenset[str]:
    if is_known(*site.shape):
        return _OPERATORS | {"Slice"}
    return _OPERATORS


def _limits(site: Site) -> Verdict:
    if len(site.shape) > _HIGHEST_RANK:
        return falls_back(f"the rank is over {_HIGHEST_RANK}")
    return worst([_long_axes(site), documented_types(site, "float32", "float16")])


def _long_axes(site: Site | WindowSite) -> Verdict:
    """The provider tests only the lengths that it knows on loading. A note covers the others."""
    for axis, length in enumerate(site.shape):
        if site.sizes.proves(_LONGEST_AXIS + 1, length):
            return falls_back(f"axis {axis} is longer than {_LONGEST_AXIS:,}")
    return RUNS


def _window_faults(site: WindowSite) -> Iterator[Verdict]:
    if site.op in (*QUANTIZED, "LpPool"):
        yield falls_back(f"no {site.op}")
    yield _long_axes(site)  # A pad in front may take the data past the limit.
    if site.is_pool:
        yield from _pool_faults(site)
    elif site.transposed:
        yield from _transposed_faults(site)
    elif len(site.slides) > 2:
        yield falls_back("no Conv over more than two axes")
    if site.bias is Operand.RUN_TIME:
        yield falls_back("the bias is not constant")
    yield from window_doubts(site)


def _pool_faults(site: WindowSite) -> Iterator[Verdict]:
    if len(site.slides) != 2:
        yield falls_back("a pool must have two axes")
    if site.indices or site.dilated or site.states_column_major:
        yield falls_back("no pool with indices, a dilation or `storage_order`")
    for _, slide, length in site.axes:
        if slide.ceil_mode:
            yield from _ceil_mode_faults(site, slide, length)


def _ceil_mode_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    """The provider hands `ceil_mode` to Core ML unchecked, so these do not fall back."""
    if slide.is_same or slide.before != slide.after:
        yield Verdict(Status.REFUSED, "takes `ceil_mode` only with the same `pads` on both sides")
    yield onnx_rules.rounds_up_under_valid(site, slide, length)
    if slide.rounds_up and not slide.before:
        fault = "keeps a last window that starts past the data"
        yield unless(site, slide.late_start(length), -1, Status.WRONG, fault)


def _transposed_faults(site: WindowSite) -> Iterator[Verdict]:
    for slide in site.slides:
        if slide.is_same or slide.output_length is not None or slide.output_padding:
            yield falls_back("no SAME, `output_shape` or `output_padding`")
    if len({width for slide in site.slides for width in (slide.before, slide.after)}) > 1:
        yield falls_back("a ConvTranspose needs the same `pads` on every side")
    if site.weights is Operand.RUN_TIME:
        yield falls_back("the weights are not constant")


BACKEND = Backend(
    name="ort-coreml",
    basis="from documentation and source, not run: ONNX Runtime's Core ML provider (ML Program)",
    runtime=None,
    faults=_faults,
    limits=_limits,
    window_faults=_window_faults,
    first_concat=onnxruntime.BACKEND.first_concat,
    load=onnxruntime.load,
    operators=_operators,
    fixed_sizes=True,
    notes=(
        f"Assumes Core ML 6 or later, and that no dynamic axis is longer than {_LONGEST_AXIS:,}.",
    ),
)
