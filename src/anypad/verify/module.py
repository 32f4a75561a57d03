"""A converted model on its target, against the eager module."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anypad.export import hooks
from anypad.export.hooks import pytree
from anypad.export.programs import Captured
from anypad.export.proofs import Point
from anypad.export.state import preserved
from anypad.lowering.report import Finding, Report, Status
from anypad.verify.compare import allowed, difference
from anypad.verify.inputs import Call, Examples, as_array
from anypad.verify.sizes import sizes_to_try
from anypad.verify.worker import Failure, Worker

if TYPE_CHECKING:
    from anypad.targets.built import Built

progress = logging.getLogger("anypad.verify")
_OUTPUTS = "the outputs"


class Comparison:
    def __init__(
        self, captured: Captured, examples: Examples, module: torch.nn.Module, reference: str
    ) -> None:
        self._captured, self._examples = captured, examples
        self._module, self._reference = module, reference
        self._trials: list[tuple[Call, list[Any]]] = []
        self._findings: list[Finding] = []
        self._notes: list[str] = []

    def report(self, built: "Built", worker: Worker, given: Sequence[Call]) -> Report:
        """The model's own report, with what the runs showed."""
        report, compared = built.report, ""
        if isinstance(runtime := built.runtime(worker), Failure):
            self._unknown(runtime.message)
        elif self._collect(given):
            if finding := self._compare(built, worker):
                self._findings.append(finding)
            count = len(self._trials)
            compared = f"Compared with {self._reference} on {count} input{'s' * (count > 1)}."
            labels = "; ".join(call.label for call, _ in self._trials)
            self._notes[:0] = f"Sampled on {runtime}: {labels}.", allowed(built.share)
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
        args, kwargs = self._examples.arguments(call.copied())
        try:
            with preserved(self._module), torch.no_grad(), torch.random.fork_rng([]):
                hooks.copy_buffers(self._module)
                leaves = pytree.tree_leaves(self._module(*args, **kwargs))
        except Exception as error:  # the user's code
            return Failure.of(error).message
        wanted = [as_array(x) for x in leaves if isinstance(x, torch.Tensor | int | float)]
        if any(x.size and np.all(x != x) for x in wanted):
            return "an output is all NaN"
        self._trials.append((call, wanted))
        return ""

    def _compare(self, built: "Built", worker: Worker) -> Finding | None:
        progress.info("running the converted model")
        results = []
        for result in built.run(worker, [call for call, _ in self._trials]):
            results.append(result)
            progress.info(
                "running the converted model: input %d of %d", len(results), len(self._trials)
            )
        failed = []
        for (call, wanted), got in zip(self._trials, results, strict=False):
            if isinstance(got, Failure):
                failed.append((call, got))
            elif words := _difference(got, wanted, built.share):
                training = "; call .eval(), since it is in training mode" * _trains(self._module)
                reason = f"{words} at {call.label}{training}"
                return self._blamed(built, worker, call, None, Status.WRONG, reason)
        if not failed:
            return None
        call, failure = failed[0]
        if failure.late:
            self._unknown(f"the target gave {failure.message}")
            return None
        if len(failed) == len(results):
            return self._blamed(
                built, worker, call, failure, Status.REFUSED, f"fails: {failure.message}"
            )
        reason = f"fails at {call.label}: {failure.message}"
        return self._blamed(built, worker, call, failure, Status.CONDITIONAL, reason)

    def _blamed(
        self,
        built: "Built",
        worker: Worker,
        call: Call,
        failure: Failure | None,
        status: Status,
        reason: str,
    ) -> Finding:
        progress.info("looking for the operator at fault")
        finding = Finding(where=_OUTPUTS, form="", status=status, reason=reason)
        if (culprit := built.culprit(worker, call, failure)) is None:
            return finding
        link = " " if failure else " is the first to differ, and "
        reason = f"the operator {culprit.operator}{link}{reason}"
        return replace(finding, reason=reason, source=culprit.source)


def _trains(module: torch.nn.Module) -> bool:
    return module.training and not isinstance(module, torch.fx.GraphModule)


def _difference(got: list[Any], wanted: list[Any], share: float) -> str:
    if len(got) != len(wanted):
        return f"there are {len(got)} outputs, not {len(wanted)}"
    for number, (have, want) in enumerate(zip(got, wanted, strict=True)):
        if words := difference(have, want, share):
            return f"output {number} {words}"
    return ""
