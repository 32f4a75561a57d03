"""A torch module as the reference, and the search for the first operator that differs."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks
from anypad.capture.hooks import pytree
from anypad.capture.operators import operator_name
from anypad.capture.programs import Captured
from anypad.capture.source_lines import line_of
from anypad.capture.state import preserved
from anypad.core.errors import PadError
from anypad.lowering.report import Finding, Status
from anypad.verify.loop import Evidence, describe_tolerance
from anypad.verify.modules import precision
from anypad.verify.modules.every_size import check_rounded_floats
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.program_sizes import space_of
from anypad.verify.modules.tensors import flat_outputs
from anypad.verify.reference import Reference, Trial
from anypad.verify.runtime import Call, Culprit, Outputs
from anypad.verify.space import Space
from anypad.verify.tolerance import HALF
from anypad.verify.verdict import Judge, Outcome, progress
from anypad.verify.worker import Failure

_OUTPUTS = "the outputs"


class ModuleReference(Reference):
    """Anything that can be called on tensors. A subclass says which it takes."""

    def __init__(self, module: Callable[..., Any]) -> None:
        self.module = module
        exported = isinstance(module, fx.GraphModule)
        self.name = "the exported program" if exported else "the eager module"
        self.trains = getattr(module, "training", False) and not exported

    @abstractmethod
    def arguments(self, call: Call) -> tuple[Any, Any]:
        """New args and kwargs for the module."""

    def many_runs(self) -> AbstractContextManager[Any]:
        return preserved(self.module)

    def run(self, call: Call) -> Trial | Failure:
        outputs = outputs_of(self.module, *self.arguments(call))
        if isinstance(outputs, Failure):
            return outputs
        if any(y.size and np.all(y != y) for y in outputs):
            return Failure("an output is all NaN")
        return Trial(call, outputs)

    def at_two_precisions(self, call: Call, share: float) -> tuple[Outputs, Outputs] | None:
        args, kwargs = self.arguments(call)
        # The target may hold in 16 bits what the module has in 32.
        narrowed = share == HALF and not _has_16_bit_floats(self.module, (args, kwargs))
        coarse = outputs_of(self.module, args, kwargs, precision.in_float16 if narrowed else None)
        fine = outputs_of(self.module, *self.arguments(call), precision.in_float64)
        if isinstance(coarse, Failure) or isinstance(fine, Failure):
            return None
        return coarse, fine

    def compared(self, trials: Sequence[Trial]) -> str:
        inputs = "1 input" if len(trials) == 1 else f"{len(trials)} inputs"
        return f"Compared with {self.name} on {inputs}."


class CapturedReference(ModuleReference):
    """A module whose captured program shows its sizes, its cases and its operators."""

    def __init__(self, captured: Captured, examples: Examples, module: torch.nn.Module) -> None:
        super().__init__(module)
        self._captured, self._examples = captured, examples
        self.inputs, self.example = examples.inputs, examples.example

    def space(self) -> Space:
        return space_of(self._captured)

    def arguments(self, call: Call) -> tuple[Any, Any]:
        return self._examples.arguments(call)

    def explain(self, evidence: Evidence) -> Iterator[Finding | str]:
        outcome, trials = evidence.outcome, evidence.trials
        if trials:
            labels = (trial.call.label or "the example's size" for trial in trials)
            yield f"Sampled on {evidence.runs_on}: {'; '.join(labels)}."
            yield describe_tolerance(evidence)
        for failing in evidence.survey.failing:
            words = f"on made-up inputs, {self.name} {failing.words} ({failing.message})"
            if failing.promised and not evidence.given:
                yield _unknown(f"{words}; declare fewer sizes, or give inputs of your own")
            else:
                yield f"Left out: {words}."
        if not outcome.runs:
            yield self._blame(evidence)
        elif not any(np.any(y) for trial in trials for y in trial.outputs):
            yield _unknown("every output was 0 on every input; give inputs of your own")
        else:
            yield from check_rounded_floats(self._captured, self._examples, evidence)

    def _blame(self, evidence: Evidence) -> Finding:
        outcome = evidence.outcome
        finding = Finding(where=_OUTPUTS, form="", status=outcome.status, reason=outcome.reason)
        if outcome.trial is None:
            return finding
        if outcome.failure is None and self.trains:
            reason = f"{finding.reason}; call .eval(), since it is in training mode"
            finding = replace(finding, reason=reason)
        if outcome.status is Status.UNKNOWN:
            return finding
        progress.info("looking for the operator at fault")
        call = outcome.trial.call
        if outcome.failure is None:
            culprit, link = self._first_wrong(evidence, call), " is the first to differ, and "
        else:
            culprit, link = evidence.runtime.failing(evidence.worker, call, outcome.failure), " "
        if culprit is None:
            return finding
        reason = f"the operator {culprit.operator}{link}{finding.reason}"
        return replace(finding, reason=reason, source=culprit.source)

    def _first_wrong(self, evidence: Evidence, call: Call) -> Culprit | None:
        """Convert the model again, with each operator's result as an output."""
        program = self._captured.program
        nodes = _results_of(program)
        try:
            probe = evidence.runtime.with_outputs(nodes) if nodes else None
        except PadError:  # This is only a search for a hint.
            return None
        if probe is None:
            return None
        module = hooks.with_outputs(program, nodes).module(check_guards=False)
        wanted = outputs_of(module, *self.arguments(call))
        if isinstance(wanted, Failure):
            return None
        judge = Judge(
            probe, evidence.worker, CapturedReference(self._captured, self._examples, module)
        )
        first = judge.run([Trial(call, wanted)], "looking for the operator at fault").output
        return None if first is None else culprit_of(nodes[first])


def culprit_of(node: fx.Node) -> Culprit:
    return Culprit(operator_name(node.target), line_of(node))


def outputs_of(
    module: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    in_precision: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None,
) -> Outputs | Failure:
    """The module's flat outputs. It is left as it was, and so is torch's random generator."""
    run = in_precision(module) if in_precision else module
    try:
        with preserved(module), torch.no_grad():
            return flat_outputs(run(*args, **kwargs))
    except Exception as error:  # the user's code
        return Failure.of(error)


def _has_16_bit_floats(module: Any, arguments: Any) -> bool:
    weights = module.parameters() if isinstance(module, torch.nn.Module) else ()
    tensors = (x for x in (*pytree.tree_leaves(arguments), *weights) if isinstance(x, torch.Tensor))
    return any(x.dtype in (torch.float16, torch.bfloat16) for x in tensors)


def _unknown(why: str) -> Finding:
    reason = Outcome.unverified(why).reason
    return Finding(where=_OUTPUTS, form="", status=Status.UNKNOWN, reason=reason)


def _results_of(program: ExportedProgram) -> list[fx.Node]:
    """The operators that give a tensor which no later one overwrites."""

    def overwrites(user: Any, node: fx.Node) -> bool:
        return hooks.writes_in_place(user) and user.args[0] is node

    return [
        node
        for node in program.graph.nodes
        if node.op == "call_function"
        and torch.is_tensor(node.meta.get("val"))
        and not any(overwrites(user, node) for user in node.users)
    ]
