"""Check a captured program against the eager module, where the capture may have gone wrong."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from anypad.capture.programs import Captured, nodes_of
from anypad.capture.source_lines import forward_line
from anypad.lowering.report import Status
from anypad.verify.compare import difference
from anypad.verify.loop import gather
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.reference import CapturedReference, outputs_of
from anypad.verify.modules.state import announce_state
from anypad.verify.modules.tensors import can_run
from anypad.verify.reference import Trial
from anypad.verify.runtime import Call, Outputs, Runtime
from anypad.verify.tolerance import EXACT, FLOAT, HALF
from anypad.verify.trials import Scope
from anypad.verify.worker import Failure, Worker


def announce_faults(captured: Captured, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
    """Add to the capture's doubts what runs of the module show."""
    if not can_run(module, (args, kwargs)):
        return
    examples = Examples(captured, (args, dict(kwargs or {})))
    announce_state(captured, examples, module, keeps_buffers=True)
    fault = _difference(captured, examples, module)
    if fault:
        captured.guards.note_unknown(fault, forward_line(module))


def _difference(captured: Captured, examples: Examples, module: torch.nn.Module) -> str:
    """How the program differs from the module on some path, or at size 0 or 1. Empty if not."""
    spans = captured.sizes.domain.spans.values()
    branches = captured.merged or captured.unseen_branches()
    if not branches and all(span.low > 1 for span in spans):
        return ""
    reference = CapturedReference(captured, examples, module)
    with Worker(time_limit=1) as unused, reference.many_runs():
        outcome = gather(reference, _Program(captured, examples), unused, (), Scope.CAPTURE).outcome
        if outcome.trial is None or outcome.status is Status.UNKNOWN:
            return ""
        if outcome.failure is not None:
            label = outcome.trial.call.label
            return f"the program fails at {label}, where the module runs: {outcome.failure.message}"
        if _is_random(reference, outcome.trial):
            return ""
    return f"the program differs from the module: {outcome.reason}"


class _Program(Runtime):
    """Runs a captured program in this process, as the user will run it."""

    def __init__(self, captured: Captured, examples: Examples) -> None:
        self._program, self._examples = captured.program, examples

    @cached_property
    def _module(self) -> torch.nn.Module:
        return self._program.module()

    def describe(self, worker: Worker) -> str:
        return f"torch {torch.__version__}"

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[Outputs | Failure]:
        return (outputs_of(self._module, *self._examples.arguments(call)) for call in calls)

    @property
    def share(self) -> float:
        dtypes = {getattr(node.meta.get("val"), "dtype", None) for node in nodes_of(self._program)}
        return HALF if dtypes & {torch.float16, torch.bfloat16} else FLOAT


def _is_random(reference: CapturedReference, trial: Trial) -> bool:
    """Whether the module's own result changes with the state of the random generators."""
    with torch.random.fork_rng([]):
        torch.rand(1)
        again = reference.run(trial.call)
    return isinstance(again, Failure) or bool(difference(again.outputs, trial.outputs, EXACT))
