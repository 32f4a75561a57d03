"""Run a converted model on some trials, and decide whether it is right."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anypad.lowering.report import Status
from anypad.verify import tolerance
from anypad.verify.compare import difference
from anypad.verify.inputs import Use
from anypad.verify.reference import Reference, Trial
from anypad.verify.runtime import Call, Outputs, Runtime
from anypad.verify.worker import Failure, Worker

progress = logging.getLogger("anypad.verify")
_FEW_ELEMENTS = 1024
_NUDGES = (1 + 1 / 64, 1 - 1 / 64, 1 + 1 / 32)


@dataclass(frozen=True)
class Outcome:
    """The verdict on one model, with the run that decided it."""

    status: Status
    reason: str = ""
    trial: Trial | None = None
    failure: Failure | None = None
    """Why that run gave no outputs."""
    output: int | None = None
    """Which of its outputs differs."""
    got: Outputs | None = None
    factor: float = 1
    """How many times the usual tolerance the reference's own rounding error allowed."""

    @property
    def runs(self) -> bool:
        return self.status is Status.RUNS

    @classmethod
    def unverified(cls, why: str) -> "Outcome":
        return cls(Status.UNKNOWN, f"not verified: {why}")


def results_of(
    runtime: Runtime, worker: Worker, calls: Sequence[Call], stage: str, more: Sequence[Call] = ()
) -> list[Outputs | Failure]:
    """The results for `calls`, up to a failure that ends the runs, and then for each of `more`."""
    progress.info("%s", stage)
    # A crash gets a second try in a new process, since an earlier model may be to blame.
    for _ in range(2):
        results: list[Outputs | Failure] = []
        for result in runtime.run(worker, [*calls, *more]):
            results.append(result)
            progress.info("%s: input %d of %d", stage, len(results), len(calls) + len(more))
        if not any(isinstance(each, Failure) and each.crashed for each in results[: len(calls)]):
            break
    if any(isinstance(each, Failure) for each in results[: len(calls)]):
        return results[: len(calls)]
    while len(results) < len(calls) + len(more):
        rest = list(runtime.run(worker, [*calls, *more][len(results) :]))
        results += rest or [Failure("the runtime gave no result")]
    return results


class Judge:
    """Compares a runtime's results with the trials'."""

    def __init__(
        self, runtime: Runtime, worker: Worker, reference: Reference | None = None
    ) -> None:
        """Without a reference, no rounding error is measured."""
        self._runtime, self._worker, self._reference = runtime, worker, reference
        self._share = runtime.share

    def run(self, trials: Sequence[Trial], stage: str) -> Outcome:
        calls = [trial.call for trial in trials]
        return self.decide(trials, results_of(self._runtime, self._worker, calls, stage))

    def decide(self, trials: Sequence[Trial], results: Sequence[Outputs | Failure]) -> Outcome:
        differing, failed = [], []
        for trial, result in zip(trials, results, strict=False):
            if isinstance(result, Failure):
                failed.append((trial, result))
            elif not self.compare(trial, result).runs:
                differing.append((trial, result))
        values = self._allowing_for_rounding(differing)
        if values.status is Status.WRONG or not failed:
            return values
        trial, failure = failed[0]
        if failure.late:
            outcome = Outcome.unverified(f"the target gave {failure.message}")
        elif failure.undecided:
            outcome = Outcome.unverified(failure.message)
        elif len(failed) == len(results):
            outcome = Outcome(Status.REFUSED, f"fails: {failure.message}")
        else:
            where = at(trial.call) or " at times"
            outcome = Outcome(Status.CONDITIONAL, f"fails{where}: {failure.message}")
        return replace(outcome, trial=trial, failure=failure)

    def compare(self, trial: Trial, got: Outputs, factors: Sequence[float] = ()) -> Outcome:
        """`factors` widen the tolerance of each output."""
        wanted = trial.outputs
        if len(got) != len(wanted):
            reason = f"there are {len(got)} outputs, not {len(wanted)}"
            return Outcome(Status.WRONG, reason + at(trial.call), trial, got=got)
        for number, (have, want) in enumerate(zip(got, wanted, strict=True)):
            factor = factors[number] if factors else 1
            words = difference(self._runtime.comparable(have, want), want, self._share, factor)
            if words:
                name = self._reference.output_name(number) if self._reference else "the result"
                reason = f"{name} {words}{at(trial.call)}"
                return Outcome(Status.WRONG, reason, trial, output=number, got=got, factor=factor)
        return Outcome(Status.RUNS)

    def _allowing_for_rounding(self, differing: list[tuple[Trial, Outputs]]) -> Outcome:
        """Judge again those that differ by more than the usual tolerance."""
        if not differing:
            return Outcome(Status.RUNS)
        measured = self._measure([trial for trial, _ in differing])
        widest, unknown = 1.0, None
        for trial, got in differing:
            factors = next(measured, None)
            if factors is None or isinstance(factors, Failure):
                return self.compare(trial, got)
            outcome = self.compare(trial, got, factors)
            if not outcome.runs:
                return outcome
            limits = (tolerance.widest_factor(want, self._share) for want in trial.outputs)
            telling = list(map(min, factors, limits))
            outcome = self.compare(trial, got, telling)
            if outcome.runs:
                widest = max(widest, *telling)
            elif unknown is None:
                why = (
                    f"{outcome.reason}, but the model's own rounding error is as large, and a "
                    "tolerance that wide would check nothing; use a higher precision"
                )
                unknown = replace(Outcome.unverified(why), trial=trial)
        next(measured, None)  # to its end, which leaves the worker ready for its next job
        return unknown or Outcome(Status.RUNS, factor=widest)

    def _measure(self, trials: list[Trial]) -> Iterator[list[float] | Failure | None]:
        reference = self._reference
        if reference is None or not reference.rounds_at(self._share):
            return iter(())
        progress.info("measuring the rounding error of %s", reference.name)
        if reference.in_worker:
            return self._worker.stream(rounding_factors, reference, trials, self._share)
        return rounding_factors(reference, trials, self._share)


def rounding_factors(
    reference: Reference, trials: Sequence[Trial], share: float
) -> Iterator[list[float]]:
    """For each trial, how many times `share` the reference's rounding allows each output."""
    for trial in trials:
        factors = [1.0] * len(trial.outputs)
        calls = [trial.call]
        # The error in a few numbers may be small by chance, so it is drawn again nearby.
        if any(getattr(want, "size", _FEW_ELEMENTS) < _FEW_ELEMENTS for want in trial.outputs):
            calls += [_nudged(reference, trial.call, scale) for scale in _NUDGES]
        for call in calls:
            coarse, fine = reference.at_two_precisions(call, share) or ([], [])
            if len(coarse) == len(fine) == len(factors):
                for number, pair in enumerate(zip(coarse, fine, strict=True)):
                    needed = tolerance.factor_for_rounding(*pair, share)
                    factors[number] = max(factors[number], needed)
        yield factors


def at(call: Call) -> str:
    return f" at {call.label}" if call.label else ""


def _nudged(reference: Reference, call: Call, scale: float) -> Call:
    inputs = dict(call.inputs)
    for each in reference.inputs:
        x = inputs.get(each.name)
        if each.use is Use.DATA and isinstance(x, np.ndarray) and "float" in x.dtype.name:
            inputs[each.name] = np.asarray(tolerance.widened(x) * scale).astype(x.dtype)
    return replace(call, inputs=inputs)
