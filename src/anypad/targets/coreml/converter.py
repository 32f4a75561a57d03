"""Convert a captured program to Core ML.

Its verdicts come from evaluating the final MIL program, so they are the same on every system.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import coremltools as ct
import torch

from anypad.capture.programs import input_nodes
from anypad.core.errors import PadError
from anypad.core.sizes import is_known
from anypad.lowering.describe import describe
from anypad.lowering.report import Finding, Report, Status
from anypad.lowering.target import Verdict
from anypad.program.attention_layout import with_plain_attention
from anypad.program.range_guard import (
    STORED_AS,
    StoredRanges,
    checks_of,
    fed_names,
    ranges_to_store,
)
from anypad.sizes.symbols import bounds
from anypad.targets.common.errors import refusal
from anypad.targets.common.interface import Built, Source
from anypad.targets.common.quiet import quietly
from anypad.targets.coreml import hooks, passes, patched_convert, range_guard
from anypad.targets.coreml.hooks import main_function
from anypad.targets.coreml.lengths import INT16_MAX, INT32_MAX
from anypad.targets.coreml.native_pad import native
from anypad.targets.coreml.runtime import CoreMLRuntime
from anypad.targets.coreml.torch_ops import LoweredPad
from anypad.verify.runtime import Call
from anypad.verify.worker import Failure, Worker

_DEFAULTS = {"convert_to": "mlprogram", "minimum_deployment_target": ct.target.iOS17}
_BASIS = f"the rules of MIL in coremltools {ct.__version__}; Apple's runtime was not run"


def check(source: Source, options: dict[str, Any]) -> Report:
    done = _convert(source, {**options, "skip_model_load": True})
    findings = [*map(_stock_finding, done.pads), *done.hazards]
    if all(finding.status is Status.RUNS for finding in findings):
        findings += _stock_failures(source)
    return source.report(_BASIS, findings)


def build(source: Source, options: dict[str, Any]) -> Built:
    if options.get("convert_to", "mlprogram") != "mlprogram":
        raise PadError("convert writes an ML Program; for others, call anypad.coreml.convert")
    done = _convert(source, options)
    mended = [replace(_stock_finding(pad), status=Status.RUNS, reason="") for pad in done.pads]
    return _Package(source, source.report(_BASIS, [*mended, *done.hazards]), done.model)


def load(source: Source, path: Path) -> Built:
    return _Package(source, source.report(_BASIS), _read(path))


def stored_ranges(path: Path) -> StoredRanges:
    ranges: StoredRanges = json.loads(_read(path).user_defined_metadata.get(STORED_AS, "{}"))
    return ranges


def _read(path: Path) -> Any:
    try:
        model = ct.models.MLModel(str(path), skip_model_load=True)
        hooks.program_of(model)
    except Exception as error:  # coremltools has no error class of its own
        raise PadError(f"cannot read {str(path)!r}: {Failure.of(error).message}") from None
    return model


@dataclass
class _Package(Built):
    mlmodel: Any

    def model(self) -> Any:
        return self.mlmodel

    def write(self, path: Path) -> None:
        self.mlmodel.save(str(path))

    @property
    def _runtime(self) -> CoreMLRuntime:
        return CoreMLRuntime(self.mlmodel)

    def describe(self, worker: Worker) -> str | Failure:
        return self._runtime.describe(worker)

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[list[Any] | Failure]:
        return self._runtime.run(worker, calls)

    @property
    def share(self) -> float:
        return self._runtime.share

    @property
    def is_stand_in(self) -> bool:
        return True

    def comparable(self, got: Any, want: Any) -> Any:
        return self._runtime.comparable(got, want)


def _convert(source: Source, options: dict[str, Any]) -> patched_convert.Conversion:
    captured = source.captured
    names = fed_names(captured.program)
    # A RangeDim checks its own ends, but the caller's `inputs` may take more.
    has_own_inputs = "inputs" in options
    options = _DEFAULTS | {"inputs": _inputs(source)} | options

    def guard(program: Any) -> None:
        range_guard.add(program, names, checks_of(captured, plain_ranges=has_own_inputs))

    try:
        with captured.converting(), quietly():
            plain = replace(captured, program=with_plain_attention(captured.program))
            done = patched_convert.of_captured(plain, guard, **options)
    except Exception as error:  # coremltools has no error class of its own
        raise refusal("coremltools", error, captured.program) from error
    done.model.user_defined_metadata[STORED_AS] = json.dumps(ranges_to_store(captured))
    return done


def _inputs(source: Source) -> list[Any]:
    sizes = source.captured.sizes

    @cache  # Axes of one length share their RangeDim, so that MIL knows them to be equal.
    def axis(length: Any) -> Any:
        low, high = sizes.ends(length)
        usual = max(sizes.domain.at_example(length), low)
        return low if low == high else ct.RangeDim(low, int(min(high, INT32_MAX)), usual)

    found = []
    for node in input_nodes(source.captured.program):
        like = node.meta.get("val")
        if not isinstance(like, torch.Tensor):
            raise PadError(f"Core ML takes only tensors, and {node.name} is none; leave it out")
        found.append(ct.TensorType(shape=[axis(sizes.read(n)) for n in like.shape] or [1]))
    return found


def _stock_finding(pad: LoweredPad) -> Finding:
    verdict = native(pad.site)
    has_run_time_widths = not is_known(*pad.site.spec.widths)
    if verdict.runs and has_run_time_widths and bounds(pad.site.shape[0])[1] > INT16_MAX:
        verdict = Verdict(Status.CONDITIONAL, f"sizes pass through int16: wrong past {INT16_MAX}")
    return Finding(
        where=pad.name,
        form=describe(pad.site),
        status=verdict.status,
        reason=verdict.reason,
        fix="" if verdict.runs else pad.strategy.describe(),
        source=pad.source,
    )


def _stock_failures(source: Source) -> list[Finding]:
    """Legal pads can still fail: in the arithmetic of their widths, or in coremltools' passes."""
    fault = Finding(where="the model", form="", status=Status.REFUSED, fix="convert it with anypad")
    try:
        with source.captured.converting(), quietly():
            program = patched_convert.functional(source.captured.program)
            model = ct.convert(program, inputs=_inputs(source), skip_model_load=True, **_DEFAULTS)
    except Exception as error:  # coremltools has no error class of its own
        return [replace(fault, reason=f"coremltools alone fails: {Failure.of(error).message}")]
    # The evaluator stops at an operator that it does not know, and sees no pad after it.
    for op, site, _ in passes.illegal_pads(main_function(hooks.program_of(model))):
        verdict = native(site)
        if verdict.status is Status.REFUSED:
            reason = f"coremltools' passes make the pad {op.name} illegal: {verdict.reason}"
            return [replace(fault, reason=reason)]
    report = _Package(source, source.report(_BASIS), model).verify()
    return [
        replace(fault, status=found.status, reason=f"with coremltools alone, {found.reason}")
        for found in report.findings
        if found.status not in (Status.RUNS, Status.UNKNOWN)
    ]
