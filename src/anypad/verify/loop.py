"""Verify a converted model: choose inputs, run it and its reference, and report the result.

1. Choose sizes (`sizes.py`), make up inputs (`inputs.py`) and run the reference (`trials.py`).
2. Run the converted model, and compare the outputs (`verdict.py`, `compare.py`, `tolerance.py`).
3. See that it refuses the sizes that were not declared, if it claims to.
4. Let the reference find the first operator at fault, and word the findings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from anypad.lowering.report import Finding, Report, Status
from anypad.verify import tolerance
from anypad.verify.reference import Reference, Trial
from anypad.verify.runtime import Call, Outputs, Runtime
from anypad.verify.trials import Scope, Survey, find_trials
from anypad.verify.verdict import Judge, Outcome, progress, results_of
from anypad.verify.worker import Failure, Worker

GUARD = "the guard of the range"
NOTHING_RAN = "nothing was run"


@dataclass
class Evidence:
    """All that the runs showed."""

    runtime: Runtime
    worker: Worker
    given: Sequence[Call]
    runs_on: str = ""
    trials: list[Trial] = field(default_factory=list)
    """The trials that the converted model ran. There are none if it could not be verified."""
    survey: Survey = field(default_factory=Survey)
    outcome: Outcome = field(default_factory=lambda: Outcome(Status.RUNS))
    others: list[Finding | str] = field(default_factory=list)
    """The findings and the notes on sizes outside the trials."""


def verify(
    reference: Reference,
    runtime: Runtime,
    report: Report,
    worker: Worker,
    given: Sequence[Call] = (),
    scope: Scope = Scope.ALL,
) -> Report:
    """`report`, with what runs on the `given` calls and on made-up ones showed."""
    with reference.many_runs():
        evidence = gather(reference, runtime, worker, given, scope)
        said = [*reference.explain(evidence), *evidence.survey.notes, *evidence.others]
    findings = [each for each in said if isinstance(each, Finding)]
    notes = [each for each in said if isinstance(each, str)]
    if evidence.trials and evidence.outcome.runs and not findings and not runtime.is_stand_in:
        report = report.verified()
    basis = f"a run on {evidence.runs_on}" if evidence.trials else NOTHING_RAN
    return replace(
        report,
        basis=report.basis or basis,
        findings=(*report.findings, *findings),
        notes=(*report.notes, *notes),
        compared=reference.compared(evidence.trials) if evidence.trials else "",
    )


def gather(
    reference: Reference, runtime: Runtime, worker: Worker, given: Sequence[Call], scope: Scope
) -> Evidence:
    """Run both models."""
    evidence = Evidence(runtime, worker, given)
    runs_on = runtime.describe(worker)
    if isinstance(runs_on, Failure):
        return replace(evidence, outcome=Outcome.unverified(runs_on.message))
    failure = _run_reference(reference, evidence, scope)
    if failure is not None:
        why = f"{reference.name} does not run: {failure.message}"
        if not given and not failure.late:
            why += "; try inputs of your own"
        return replace(evidence, trials=[], outcome=Outcome.unverified(why))
    evidence.runs_on = runs_on
    if evidence.trials:
        _run_converted(reference, evidence)
    return evidence


def describe_tolerance(evidence: Evidence) -> str:
    return tolerance.describe(evidence.runtime.share, evidence.outcome.factor)


def _run_reference(reference: Reference, evidence: Evidence, scope: Scope) -> Failure | None:
    calls = list(evidence.given)
    if reference.example is not None and scope is Scope.ALL:
        calls.append(reference.example)
    job = reference, calls, scope, evidence.runtime.refuses_other_sizes
    found = evidence.worker.stream(find_trials, *job) if reference.in_worker else find_trials(*job)
    progress.info("running %s", reference.name)
    failure = None
    for item in found:
        if isinstance(item, Failure):
            failure = item
        elif isinstance(item, Survey):
            evidence.survey = item
        else:
            evidence.trials.append(item)
            progress.info("running %s: input %d", reference.name, len(evidence.trials))
    return failure


def _run_converted(reference: Reference, evidence: Evidence) -> None:
    runtime, trials, survey = evidence.runtime, evidence.trials, evidence.survey
    # All in one batch, since a runtime may compile the model for each.
    more = [*(trial.call for trial in survey.named), *survey.outside]
    calls = [trial.call for trial in trials]
    results = results_of(runtime, evidence.worker, calls, runtime.stage, more)
    judge = Judge(runtime, evidence.worker, reference)
    evidence.outcome = judge.decide(trials, results[: len(trials)])
    rest = results[len(trials) :]
    for trial, result in zip(survey.named, rest, strict=False):
        evidence.others.append(_at_a_named_size(judge, trial, result))
    evidence.others += _outside_the_range(survey.outside, rest[len(survey.named) :])


def _at_a_named_size(judge: Judge, trial: Trial, result: Outputs | Failure) -> str:
    """A note on a run at a size that a finding names. The finding stands whatever the run shows."""
    start = f"At {trial.call.label}, which a finding names, the converted model"
    if isinstance(result, Failure):
        return f"{start} fails."
    if judge.compare(trial, result).runs:
        return f"{start} was right for one input."
    return f"{start} gives a wrong result."


def _outside_the_range(
    calls: Sequence[Call], results: Sequence[Outputs | Failure]
) -> Iterator[Finding | str]:
    refused = []
    for call, result in zip(calls, results, strict=False):
        if not isinstance(result, Failure):
            reason = f"the model runs at {call.label}, which is outside its range; convert it again"
            yield Finding(where=GUARD, form="", status=Status.WRONG, reason=reason)
            return
        if result.late or result.crashed:
            reason = f"at {call.label}, outside its range, it gives no error: {result.message}"
            yield Finding(where=GUARD, form="", status=Status.UNKNOWN, reason=reason)
            return
        refused.append(call.label)
    if refused:
        yield f"Refused, as it should be: {'; '.join(refused)}."
