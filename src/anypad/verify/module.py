"""A converted model on its target, against the eager module."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from anypad.capture import hooks
from anypad.capture.hooks import pytree
from anypad.capture.programs import results_of
from anypad.capture.state import preserved
from anypad.core.errors import PadError
from anypad.lowering.report import Finding, Report, Status
from anypad.sizes.prover import Point
from anypad.targets.common.interface import Built, Culprit
from anypad.verify.compare import difference
from anypad.verify.inputs import Call, as_array
from anypad.verify.sizes import sizes_to_try
from anypad.verify.tolerance import allowed
from anypad.verify.worker import Failure, Worker

progress = logging.getLogger("anypad.verify")
_OUTPUTS = "the outputs"


class Comparison:
    def __init__(self, built: Built, worker: Worker) -> None:
        self._built, self._worker, source = built, worker, built.source
        self._captured, self._examples, self._module = (
            source.captured,
            source.examples,
            source.reference,
        )
        exported = isinstance(source.reference, torch.fx.GraphModule)
        self._reference = "the exported program" if exported else "the eager module"
        self._trials: list[tuple[Call, list[Any]]] = []
        self._findings: list[Finding] = []
        self._notes: list[str] = []

    def report(self, given: Sequence[Call]) -> Report:
        """The model's own report, with what the runs showed."""
        report, compared = self._built.report, ""
        if isinstance(runtime := self._built.runtime(self._worker), Failure):
            self._unknown(runtime.message)
        elif self._collect(given):
            if finding := self._compare():
                self._findings.append(finding)
            elif not any(np.any(y) for _, wanted in self._trials for y in wanted):
                self._unknown("every output was 0 on every input; give inputs of your own")
            count = len(self._trials)
            compared = f"Compared with {self._reference} on {count} input{'s' * (count > 1)}."
            labels = "; ".join(call.label for call, _ in self._trials)
            self._notes[:0] = f"Sampled on {runtime}: {labels}.", allowed(self._built.share)
        findings, notes = (*report.findings, *self._findings), (*report.notes, *self._notes)
        return replace(report, findings=findings, notes=notes, compared=compared)

    def _unknown(self, why: str) -> None:
        reason = f"not verified: {why}"
        self._findings.append(
            Finding(where=_OUTPUTS, form="", status=Status.UNKNOWN, reason=reason)
        )

    def _collect(self, given: Sequence[Call]) -> bool:
        progress.info("running the module")
        for call in (*given, self._examples.example):
            if why := self._add(call):
                self._unknown(f"{self._reference} fails on {call.label}: {why}")
                return False
        plan, refused = sizes_to_try(self._captured), []
        self._notes += plan.notes
        for turn, point in enumerate(plan.points):
            progress.info("running the module: size %d of %d", turn + 1, len(plan.points))
            for call in self._examples.made_up(point, turn):
                if not (why := self._add(call)):
                    break
            else:
                refused.append((self._was_declared(point), call.label, why))
        if refused:
            declared, label, why = max(refused, key=lambda each: each[0])
            words = f"{self._reference} fails on made-up inputs at {len(refused)} of the sizes"
            words += f", such as {label} ({why})"
            if declared and not given:
                self._unknown(f"{words}; declare fewer sizes, or give inputs of your own")
            else:
                self._notes.append(f"Left out: {words}.")
        return True

    def _was_declared(self, point: Point) -> bool:
        sizes = self._captured.sizes
        return all(
            size >= sizes.domain.spans[symbol].example or sizes.axis_of[symbol].low is not None
            for symbol, size in point.items()
        )

    def _add(self, call: Call) -> str:
        """Returns why the module gives nothing to compare with."""
        wanted = outputs_of(self._module, *self._examples.arguments(call.copied()))
        if isinstance(wanted, str):
            return wanted
        self._trials.append((call, wanted))
        return ""

    def _compare(self) -> Finding | None:
        progress.info("running the converted model")
        results, count = [], len(self._trials)
        for result in self._built.run(self._worker, [call for call, _ in self._trials]):
            results.append(result)
            progress.info("running the converted model: input %d of %d", len(results), count)
        failed = []
        for (call, wanted), got in zip(self._trials, results, strict=False):
            if isinstance(got, Failure):
                failed.append((call, got))
            elif words := self._difference(got, wanted):
                training = "; call .eval(), since it is in training mode" * _trains(self._module)
                return self._blamed(call, None, Status.WRONG, f"{words} at {call.label}{training}")
        if not failed:
            return None
        call, failure = failed[0]
        if failure.late or failure.undecided:
            self._unknown("the target gave " * failure.late + failure.message)
            return None
        if len(failed) == len(results):
            return self._blamed(call, failure, Status.REFUSED, f"fails: {failure.message}")
        reason = f"fails at {call.label}: {failure.message}"
        return self._blamed(call, failure, Status.CONDITIONAL, reason)

    def _difference(self, got: list[Any], wanted: list[Any]) -> str:
        if len(got) != len(wanted):
            return f"there are {len(got)} outputs, not {len(wanted)}"
        share = self._built.share
        for number, (have, want) in enumerate(zip(got, wanted, strict=True)):
            if words := difference(self._built.comparable(have, want), want, share):
                return f"output {number} {words}"
        return ""

    def _blamed(self, call: Call, failure: Failure | None, status: Status, reason: str) -> Finding:
        progress.info("looking for the operator at fault")
        finding = Finding(where=_OUTPUTS, form="", status=status, reason=reason)
        if failure is None:
            culprit, link = self._first_wrong(call), " is the first to differ, and "
        else:
            culprit, link = self._built.failing(self._worker, call, failure), " "
        if culprit is None:
            return finding
        reason = f"the operator {culprit.operator}{link}{reason}"
        return replace(finding, reason=reason, source=culprit.source)

    def _first_wrong(self, call: Call) -> Culprit | None:
        """Converts the model again, with each operator's result as an output."""
        built, nodes = self._built, results_of(self._captured.program)
        if built.options is None or not nodes:
            return None
        try:
            probe = built.with_outputs(nodes)
        except PadError:  # This is only a search for a hint.
            return None
        module = probe.source.captured.program.module(check_guards=False)
        wanted = outputs_of(module, *self._examples.arguments(call.copied()), nans=True)
        *_, got = probe.run(self._worker, [call])
        if isinstance(wanted, str) or isinstance(got, Failure) or len(got) != len(wanted):
            return None
        share = built.share
        for node, have, want in zip(nodes, got, wanted, strict=True):
            if difference(built.comparable(have, want), want, share):
                return Culprit.of(node)
        return None


def outputs_of(
    module: Any, args: Sequence[Any], kwargs: dict[str, Any], nans: bool = False
) -> list[Any] | str:
    """What the reference gives, or else why it gives nothing to compare with."""
    holder = module if isinstance(module, torch.nn.Module) else torch.nn.Module()
    try:
        with preserved(holder), torch.no_grad(), torch.random.fork_rng([]):
            hooks.copy_buffers(holder)
            leaves = pytree.tree_leaves(module(*args, **kwargs))
            wanted = [as_array(x) for x in leaves if isinstance(x, torch.Tensor | int | float)]
    except Exception as error:  # the user's code
        return Failure.of(error).message
    if not nans and any(x.size and np.all(x != x) for x in wanted):
        return "an output is all NaN"
    return wanted


def _trains(module: torch.nn.Module) -> bool:
    return module.training and not isinstance(module, torch.fx.GraphModule)
