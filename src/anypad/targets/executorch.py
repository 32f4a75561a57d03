"""ExecuTorch, with its XNNPACK delegate."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

# `executorch.runtime` wraps this, and would load the whole compiler into each worker.
from executorch.extension.pybindings import _C as runtime

from anypad.capture import hooks
from anypad.capture.programs import Captured, nodes_of, with_plain_attention
from anypad.core.errors import PadError
from anypad.core.sizes import is_known
from anypad.lowering.report import Finding, Report, Status
from anypad.lowering.target import Site, Verdict, need
from anypad.program import decompose, integer_sizes
from anypad.targets.common.interface import Built, Saved, Source, refusal
from anypad.verify.modules.reference import culprit_of
from anypad.verify.modules.tensors import as_array, leaves_of
from anypad.verify.runtime import Call

_BASIS = "measured on ExecuTorch 1.5 (XNNPACK)"
_RUNTIME = f"ExecuTorch {version('executorch')}"
# Its runtime has these operators on sizes, and its verifier turns them down.
_CHOICES = [torch.sym_max, torch.sym_min, torch.sym_not, torch.sym_float]


def _faults(site: Site) -> Iterator[Verdict]:
    for pad in site.spec.active:
        for width in (pad.before, pad.after) * (pad.mode == "constant"):
            yield need(site, 0, width, Status.REFUSED, "fails as it runs", "a width is negative")
        if pad.mode == "wrap" and not is_known(*site.shape, pad.before, pad.after):
            yield Verdict(Status.REFUSED, "does not convert a circular pad at a dynamic size")
        elif pad.mode != "constant" and is_known(pad.before, pad.after):
            yield Verdict(Status.RUNS, "is slow, since it splits the XNNPACK delegate")


# XNNPACK has neither a flip nor a repeat.
RULES = decompose.Rules(_faults, unrolls=16)


def check(source: Source, options: dict[str, Any]) -> Report:
    pads = decompose.findings(source.captured, RULES, fixed=False)
    choices = [
        Finding(
            where="a size",
            form="",
            status=Status.REFUSED,
            reason=f"does not convert {culprit.operator}",
            fix="let it pass, since the runtime has it",
            source=culprit.source,
        )
        for culprit in (
            culprit_of(n) for n in nodes_of(source.captured.program) if n.target in _CHOICES
        )
    ]
    return source.report(
        _BASIS, [*pads, *choices, *integer_sizes.truncated_remainders(source.captured)]
    )


def build(source: Source, options: dict[str, Any]) -> Built:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    captured = source.captured
    options.setdefault("partitioner", [XnnpackPartitioner()])
    options.setdefault("compile_config", EdgeCompileConfig(_core_aten_ops_exception_list=_CHOICES))
    with _upper_bounds(captured), captured.converting():
        plain = decompose.decomposed(integer_sizes.without_floats(captured, exact_only=True), RULES)
        program = with_plain_attention(integer_sizes.with_floored_remainders(plain).program)
        try:
            manager = to_edge_transform_and_lower(program, **options).to_executorch()
        except Exception as error:  # ExecuTorch's errors share no class
            raise refusal("ExecuTorch", error, captured.program) from error
    report = source.report(_BASIS, decompose.findings(captured, RULES, fixed=True))
    return Saved(
        source, report, _RUNTIME, run, lambda p: p.write_bytes(manager.buffer), lambda: manager
    )


def load(source: Source, path: Path) -> Built:
    return Saved.at(path, source, source.report(_BASIS), _RUNTIME, run)


@contextlib.contextmanager
def _upper_bounds(captured: Captured) -> Iterator[None]:
    """Without one, ExecuTorch plans for the example's size, and fails at any that is larger."""
    with contextlib.ExitStack() as stack:
        for symbol, axis in captured.sizes.axis_of.items():
            if (high := captured.sizes.domain.spans[symbol].high) == math.inf:
                raise PadError(
                    f"ExecuTorch plans its memory ahead, so {axis.name} needs a largest size; "
                    "give its Dim a max"
                )
            # A saved export does not know the sizes that were declared for it afterwards.
            if hooks.expr_of(axis.length).is_Symbol:
                stack.enter_context(hooks.at_most(axis.length, int(high)))
        yield


def run(path: Path, calls: Sequence[Call]) -> Iterator[list[Any]]:
    program = runtime._load_program(str(path))
    method = program.load_method("forward")
    for call in calls:
        outputs = method(leaves_of(call))
        yield [as_array(y) for y in outputs if y is not None]
