"""What stock TVM does with padding in an ONNX file, through its Relax importer and for llvm."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from anypad.core.sizes import Size, is_known, is_zero
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx_graph.analysis.windows import QUANTIZED, Slide
from anypad.onnx_graph.backend import (
    Backend,
    Gate,
    Session,
    has_run_time_widths,
    mode_of,
    refused,
)
from anypad.onnx_graph.protos import required_inputs
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.versions import FIRST_WRAP
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets.common import onnx_rules
from anypad.targets.common.onnx_rules import COMMON_TYPES, unless
from anypad.targets.tvm import BASIS


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    mode = mode_of(site)
    if opset < 2:
        yield refused("has no Pad at opset 1")
    if mode == "wrap" and opset < FIRST_WRAP:
        yield refused(f"has no wrap mode before opset {FIRST_WRAP}")
    if not spelling.literal_widths:
        yield refused("takes only widths that are a literal")
    if not spelling.literal_axes:
        yield refused("takes only `axes` that are a literal")
    if not spelling.literal_fill:
        yield refused("takes only a fill that is a literal")
    if spelling.overridable:
        yield Verdict(Status.CONDITIONAL, "keeps the default, if an operand's input is given")
    elif has_run_time_widths(site):
        yield refused("takes only widths that are a literal")
    elif onnx_rules.has_run_time_fill(site):
        yield refused("takes only a fill that is a literal")
    if has_run_time_widths(site):
        return
    yield from onnx_rules.wide_reflects(site, Status.WRONG, "reads the wrong elements or memory")
    for pad in site.spec.active:
        if mode == "wrap" and pad.before * pad.after < 0:
            yield Verdict(Status.WRONG, f"wraps axis {pad.axis} before it crops it")
    if _trips_the_reshape_search(site):
        yield Verdict(Status.CONDITIONAL, "may not compile: a dynamic axis follows two fixed ones")


def _trips_the_reshape_search(site: Site) -> bool:
    """TVM tests each kernel for being a reshape, and that test fails on these index patterns."""
    mode, shape = mode_of(site), site.spec.output_shape(site.shape, site.sizes)
    # A reflect gets by if every padded axis is dynamic and has a border.
    plain = any(
        is_known(shape[pad.axis]) or max(pad.before, pad.after) <= 0 for pad in site.spec.active
    )
    if is_known(*shape) or not (mode == "wrap" or (mode == "reflect" and plain)):
        return False
    return sum(length > 1 for length in itertools.takewhile(is_known, shape)) >= 2


def _limits(site: Site) -> Verdict:
    return onnx_rules.measured_types(site, COMMON_TYPES, ("complex64", "complex128", "string"))


def _window_faults(site: WindowSite) -> Iterator[Verdict]:
    if site.op in QUANTIZED:
        yield refused(f"has no {site.op}")
    if site.indices:
        yield refused("gives no indices")
    yield onnx_rules.up_to_three_axes(site)
    for _, slide, length in site.axes:
        if site.transposed:
            yield from _transposed_faults(site, slide, length)
        elif slide.is_same:
            yield onnx_rules.unless_fixed(site, Status.REFUSED, "takes no SAME")
        if site.is_pool:
            yield from _pool_faults(site, slide, length)


def _pool_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    yield onnx_rules.rounds_up_under_valid(site, slide, length)
    if slide.is_same and site.op == "MaxPool":
        if slide.auto_pad == "SAME_LOWER":
            fault = "rounds the length down under SAME_LOWER"
            yield unless(site, length % slide.stride, 0, Status.WRONG, fault)
        fault = "crops the data where SAME has a stride past the window"
        yield unless(site, 0, slide.shortfall(length), Status.WRONG, fault)
    elif slide.is_same and slide.reach > slide.kernel:
        yield Verdict(Status.WRONG, "leaves the dilation out of SAME")
    yield onnx_rules.scales_a_short_window(site, slide, length)


def _transposed_faults(site: WindowSite, slide: Slide, length: Size) -> Iterator[Verdict]:
    if slide.output_padding >= slide.stride:
        yield refused("takes only an `output_padding` that is under the stride")
    excess = slide.excess(length)
    if slide.output_length is not None:
        exact = is_zero(excess) and not (slide.is_same or slide.before or slide.after)
        yield RUNS if exact else Verdict(Status.WRONG, "ignores `output_shape`")
    elif slide.is_same:
        yield unless(site, 0, excess, Status.WRONG, "gives too short a result under SAME")


def _runs_body(node: ir.Node) -> Verdict:
    return RUNS if node.op_type == "If" else refused(f"has no {node.op_type} to run it in")


def load(path: Path) -> Session:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    model, printed = onnx.load(path), io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            module = from_onnx(model)
    except Exception as error:
        # The importer prints the operator's name, and leaves it out of the error.
        named = re.search(r"Error converting operator \w+", printed.getvalue())
        raise RuntimeError(f"{named[0]}: {error}" if named else error) from None
    built = tvm.compile(module, tvm.target.Target("llvm"))
    main = tvm.relax.VirtualMachine(built, tvm.cpu())["main"]

    def plain(value: Any) -> Any:
        if hasattr(value, "numpy"):
            return value.numpy()
        if isinstance(value, tvm.runtime.ShapeTuple):
            return np.array(list(value), np.int64)
        return np.array(value) if np.isscalar(value) else [plain(item) for item in value]

    names = required_inputs(model.graph)
    single = len(model.graph.output) == 1

    def call(feed: dict[str, Any]) -> list[Any]:
        result = plain(main(*[tvm.runtime.tensor(feed[name]) for name in names]))
        return [result] if single else list(result)

    return call


BACKEND = Backend(
    name="tvm",
    basis=BASIS,
    runtime="tvm",
    faults=_faults,
    limits=_limits,
    window_faults=_window_faults,
    runs_body=_runs_body,
    runs_functions=False,
    static_graph=True,
    gate=Gate.ALLOCATION,
    load=load,
)
