"""Convert a captured program to ExecuTorch, and run the result."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

# `executorch.runtime` wraps this, and would load the whole compiler into each worker.
from executorch.extension.pybindings import _C as runtime

from anypad.capture import hooks
from anypad.capture.programs import Captured, nodes_of
from anypad.core.errors import PadError
from anypad.core.sizes import is_known
from anypad.lowering.report import Finding, Report, Status
from anypad.lowering.target import Site, Verdict, unless_cropping
from anypad.program import decompose, integer_sizes
from anypad.program.attention_layout import with_plain_attention
from anypad.program.range_guard import (
    STORED_AS,
    StoredRanges,
    checks_of,
    fed_names,
    ranges_to_store,
)
from anypad.targets.common.errors import refusal
from anypad.targets.common.interface import Built, Saved, Source, ranges_from_a_worker
from anypad.targets.executorch import layouts
from anypad.verify.modules.reference import culprit_of
from anypad.verify.modules.tensors import as_array, leaves_of
from anypad.verify.runtime import Call
from anypad.verify.worker import Failure

_BASIS = "measured on ExecuTorch 1.5 (XNNPACK)"
_RUNTIME = f"ExecuTorch {version('executorch')}"
# Its runtime has these operators on sizes, and its verifier turns them down.
_UNLISTED_OPERATORS = [torch.sym_max, torch.sym_min, torch.sym_not, torch.sym_float]


def _faults(site: Site) -> Iterator[Verdict]:
    for pad in site.spec.active:
        if pad.mode == "constant":
            yield from unless_cropping(site, pad.widths, Status.REFUSED, "fails as it runs")
        elif pad.mode == "wrap" and not is_known(*site.shape, pad.before, pad.after):
            yield Verdict(Status.REFUSED, "does not convert a circular pad at a dynamic size")
        elif is_known(pad.before, pad.after):
            yield Verdict(Status.RUNS, "is slow, since it splits the XNNPACK delegate", slow=True)


# XNNPACK has neither a flip nor a repeat.
RULES = decompose.Rules(_faults, unrolls=16)


def check(source: Source, options: dict[str, Any]) -> Report:
    _require_upper_bounds(source.captured)
    pads = decompose.findings(source.captured, RULES, fixed=False)
    remainders = integer_sizes.truncated_remainders(source.captured)
    return source.report(_BASIS, [*pads, *_refused_operators(source.captured), *remainders])


def _refused_operators(captured: Captured) -> Iterator[Finding]:
    for node in nodes_of(captured.program):
        if node.target in _UNLISTED_OPERATORS:
            culprit = culprit_of(node)
            yield Finding(
                where="a size",
                form="",
                status=Status.REFUSED,
                reason=f"does not convert {culprit.operator}",
                fix="let it pass, since the runtime has it",
                source=culprit.source,
            )


def build(source: Source, options: dict[str, Any]) -> Built:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    from anypad.targets.executorch import range_guard

    captured = source.captured
    _require_upper_bounds(captured)
    ranges = {STORED_AS: json.dumps(ranges_to_store(captured))}
    options["constant_methods"] = ranges | (options.get("constant_methods") or {})
    options.setdefault("partitioner", [XnnpackPartitioner()])
    config = EdgeCompileConfig(_core_aten_ops_exception_list=_UNLISTED_OPERATORS)
    options.setdefault("compile_config", config)
    orders, notes = layouts.channels_last(captured), layouts.notes(captured)
    # Its passes ask torch which kernel a convolution would take, and NNPACK wants a batch of 16.
    with _upper_bounds(captured), captured.converting(), torch.backends.nnpack.flags(enabled=False):
        plain = integer_sizes.without_floats(layouts.with_runnable_layouts(captured), True)
        plain = decompose.decomposed(plain, RULES)
        program = with_plain_attention(integer_sizes.with_floored_remainders(plain).program)
        try:
            lowered = to_edge_transform_and_lower(program, **options)
            edge = lowered.exported_program()
            names = fed_names(edge)
            range_guard.add(edge, checks_of(captured, names, fixed_axes=True))
            manager = lowered.to_executorch()
        except Exception as error:  # ExecuTorch's errors share no class
            raise refusal("ExecuTorch", error, captured.program) from error
    report = source.report(_BASIS, decompose.findings(captured, RULES, fixed=True), *notes)

    def write(path: Path) -> None:
        path.write_bytes(manager.buffer)

    return Saved(source, report, _RUNTIME, run, write, lambda: manager, (orders,))


def load(source: Source, path: Path) -> Built:
    orders = layouts.channels_last(source.captured)
    return Saved.at(path, source, source.report(_BASIS), _RUNTIME, run, orders)


def stored_ranges(path: Path) -> StoredRanges:
    return ranges_from_a_worker(_read_ranges, path)


def _require_upper_bounds(captured: Captured) -> None:
    """Without a bound, ExecuTorch plans for the example's size and fails at any larger one."""
    for symbol, axis in captured.sizes.axis_of.items():
        if captured.sizes.domain.spans[symbol].high == math.inf:
            raise PadError(
                f"ExecuTorch plans its memory ahead, so {axis.name} needs a largest size; "
                "give its Dim a max"
            )


@contextlib.contextmanager
def _upper_bounds(captured: Captured) -> Iterator[None]:
    """A saved export does not know the sizes that were declared for it afterwards."""
    with contextlib.ExitStack() as stack:
        for symbol, axis in captured.sizes.axis_of.items():
            if hooks.expr_of(axis.length).is_Symbol:
                high = int(captured.sizes.domain.spans[symbol].high)
                stack.enter_context(hooks.at_most(axis.length, high))
        yield


def _read_ranges(path: Path) -> Iterator[str]:
    program = runtime._load_program(str(path))
    yield from program.load_method(STORED_AS)([])


def run(
    path: Path, calls: Sequence[Call], channels_last: Sequence[bool]
) -> Iterator[list[Any] | Failure]:
    program = runtime._load_program(str(path))
    method = program.load_method("forward")
    for call in calls:
        inputs = [
            x.contiguous(memory_format=torch.channels_last) if chosen else x
            for x, chosen in zip(leaves_of(call), channels_last, strict=True)
        ]
        try:
            outputs = method(inputs)
        except RuntimeError as error:
            yield Failure.of(error)
        else:
            yield [as_array(y) for y in outputs if y is not None]
