"""The steps of a verification, and the report that they lead to.

The whole model runs first. A tolerance can hide a wrong border, and a failure may be another
operator's, so unless the whole model matched exactly, each pad then runs alone and must.
"""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from anypad.core.errors import PadError, brief, missing_extra
from anypad.core.termination import unwinding_on_termination
from anypad.lowering.report import Finding, Report, Status, WindowFinding
from anypad.lowering.target import RUNS, Verdict, worst
from anypad.onnx_graph import files, sparse
from anypad.onnx_graph.acceptance import FAILING_SIZES, Accept, Acceptance, parse_accept
from anypad.onnx_graph.analysis.ranges import Dims
from anypad.onnx_graph.backend import NARROW_64, Backend
from anypad.onnx_graph.reference import graphs
from anypad.onnx_graph.reference.graphs import Place
from anypad.onnx_graph.reference.pad import Call
from anypad.onnx_graph.rewrite import frozen_pads
from anypad.onnx_graph.verification import runtimes, words
from anypad.onnx_graph.verification.compare import outputs_difference, tolerance
from anypad.onnx_graph.verification.culprit import first_failing_node, named_operator
from anypad.onnx_graph.verification.gaps import Gap
from anypad.onnx_graph.verification.inputs import conform, read_inputs, read_ranges
from anypad.onnx_graph.verification.pieces import Case, Piece, cut_out
from anypad.onnx_graph.verification.runtimes import Feed, Outputs
from anypad.onnx_graph.verification.trials import Trial, given_trials, made_up_trials
from anypad.verify.tolerance import EXACT, FLOAT, HALF, allowed
from anypad.verify.worker import Failure, Worker

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
WHOLE = "the whole model"
DECLARED = "the declared sizes"
TIME_LIMIT = 600
_FLOAT32_STEP = 2e-7
_NO_PAD_ALONE = (
    "; no pad alone is wrong, so look at the other operators, "
    "or run check, which knows where the target merges a pad with its neighbours"
)
_EXTRAS = {"onnxruntime": "onnx", "onnxruntime_qnn": "qnn"}
progress = logging.getLogger("anypad.verify")


@unwinding_on_termination()
def verify(
    original: files.Source,
    fixed: files.Source,
    backend: Backend,
    *,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    time_limit: float = TIME_LIMIT,
    accept: Accept = None,
) -> Report:
    """Run `fixed` on the target, and compare it with ONNX's meaning of `original`.

    `inputs` is a dict of arrays by name, or a list of them. Without it, inputs are made up at
    several sizes within `dims`. `time_limit` is in seconds, for each compilation and each run.
    There is one finding for each pad and each window operator, one more if the model as a whole
    fails or was not verified, and one for each axis in `dims` at some of whose sizes the original
    fails. `accept` is as in `check`.
    """
    if not 0 < time_limit <= 1e6:
        raise PadError(f"the time limit is {time_limit}; give from 1 to a million seconds")
    with Worker(time_limit) as worker:
        before = files.sendable(files.load(original), worker.folder / "original.onnx")
        after = files.sendable(files.load(fixed), worker.folder / "fixed.onnx")
        return Verification(before, after, backend, worker).report(inputs, dims, accept)


def runtime_for(backend: Backend) -> str:
    """The runtime that stands for a target."""
    return backend.runtime or "onnxruntime"


def missing_runtime(backend: Backend) -> str:
    """How to install what verifying this target takes, or nothing if it is all there."""
    for module in ("onnxruntime", runtime_for(backend)):
        if importlib.util.find_spec(module) is None:
            return str(missing_extra(_EXTRAS.get(module, module), ImportError(name=module)))
    return ""


def _unverified(why: str) -> Verdict:
    return Verdict(Status.UNKNOWN, f"not verified: {why}")


class Verification:
    def __init__(
        self, original: files.Loaded, fixed: files.Loaded, backend: Backend, worker: Worker
    ) -> None:
        self._target, self._runtime, self._worker = backend.name, runtime_for(backend), worker
        self._backend, self._acceptance = backend, Acceptance(())
        self._original = graphs.without_chance(graphs.inlined(sparse.densified(original)))
        self._fixed = graphs.without_chance(fixed)
        self._pads = graphs.padded(self._original.proto.graph)
        self._share = tolerance(self._original.proto)
        self._share_alone = EXACT
        self._trials: list[Trial] = []
        self._gaps: list[Finding] = []
        self._doubts: dict[str, Verdict] = {}
        self._stage = ""
        self._notes = []
        if self._fixed is not fixed:
            self._notes.append("Random operators were given a fixed result in both models.")
        for side in ("input", "output"):
            a, b = (_interface(model, side) for model in (original, fixed))
            if a != b:
                raise PadError(
                    f"the original has the {side}s {brief(a)}, but the fixed model has "
                    f"{brief(b)}; give the original and the model that was made from it"
                )

    def report(
        self, inputs: Inputs | None = None, dims: Dims | None = None, accept: Accept = None
    ) -> Report:
        self._acceptance = Acceptance(parse_accept(accept))
        self._suit_the_target(dims)
        # A pad that `check` cannot read shows its fault when it runs.
        with contextlib.suppress(PadError):
            for where, doubt in frozen_pads(self._original, dims):
                if not (doubt := self._acceptance.weigh(doubt)).runs:
                    self._doubts.setdefault(where, doubt)
        why = self._find_trials(inputs, dims)
        if why:
            whole = _unverified(why)
            return self._report("nothing was run", dict.fromkeys(self._pads, whole), whole)
        self._notes[:0] = words.tried(self._trials, inputs is None), allowed(self._share)
        version = next(iter(list(self._worker.stream(runtimes.version, self._runtime))))
        if isinstance(version, Failure):
            whole = _unverified(f"{self._runtime} does not start: {version.message}")
            return self._report("nothing was run", dict.fromkeys(self._pads, whole), whole)
        basis = f"a run on {self._runtime} {version}"
        if self._backend.runtime is None:
            basis += f", for the values only: {self._target} itself was not run"
        return self._report(basis, *self._verdicts(), words.compared(self._trials))

    def _suit_the_target(self, dims: Dims | None) -> None:
        ranges = read_ranges(self._original.proto, dims)
        if self._backend.fixed_sizes:
            sizes = {name: each.low for name, each in ranges.items() if each.low == each.high}
            self._fixed = graphs.pinned(self._fixed, sizes)
        if self._backend.half_precision:
            self._share, self._share_alone = max(self._share and HALF, self._share, FLOAT), FLOAT
        elif NARROW_64 in self._acceptance.names:
            self._acceptance.weigh(Verdict(Status.UNKNOWN, name=NARROW_64))
            self._share, self._share_alone = max(self._share, _FLOAT32_STEP), _FLOAT32_STEP

    def _find_trials(self, inputs: Inputs | None, dims: Dims | None) -> str:
        """Returns why there are none."""
        proto = self._original.proto
        ranges = read_ranges(proto, dims)
        found: Iterator[Trial | Gap | Failure]
        if inputs is None:
            overrides = self._runtime == "onnxruntime"
            narrow = NARROW_64 in self._acceptance.names
            found = self._worker.stream(made_up_trials, self._original, ranges, overrides, narrow)
        else:
            given = [inputs] if isinstance(inputs, Mapping) else inputs
            if not len(given) or not all(isinstance(feed, Mapping) for feed in given):
                raise TypeError("inputs is a dict of arrays by name, or a list of such dicts")
            feeds = [conform(feed, read_inputs(proto), ranges) for feed in given]
            found = self._worker.stream(given_trials, self._original, feeds)
        if missing := missing_runtime(self._backend):
            return missing
        why = ""
        progress.info("running the original")
        for trial in found:
            if isinstance(trial, Failure):
                way_out = "" if inputs is not None or trial.late else "; try real inputs"
                why = f"the original does not run: {trial.message}{way_out}"
            elif isinstance(trial, Gap):
                self._note_gap(trial, declared=all(name in (dims or ()) for name in trial.axes))
            else:
                self._trials.append(trial)
                progress.info("running the original: input %d", len(self._trials))
        return why

    def _note_gap(self, gap: Gap, declared: bool) -> None:
        if not declared:
            self._notes.append(f"Left out: {gap.words}.")
            return
        way_out = "export with `anypad convert`, or declare fewer sizes"
        reason = f"{gap.words}; {way_out}. It says: {gap.message}"
        verdict = self._acceptance.weigh(Verdict(Status.CONDITIONAL, reason, FAILING_SIZES))
        if not verdict.runs:
            self._gaps.append(
                Finding(where=DECLARED, form="", status=verdict.status, reason=verdict.reason)
            )

    def _verdicts(self) -> tuple[dict[Place, Verdict], Verdict]:
        """Each pad's verdict, and the whole model's where it says more."""
        cases = [Case(trial.label, trial.feed, trial.trace.outputs) for trial in self._trials]
        self._begin(f"the whole model on {self._runtime}")
        whole = self._run(self._fixed, cases, self._share)
        exact = whole.runs and not self._share
        alone, meaning = ({}, RUNS) if exact else self._pads_alone(whole.runs)
        verdicts = {}
        for place in self._pads:
            calls, found = self._calls(place), alone.get(place)
            if not calls:
                verdicts[place] = _unverified("no input that was tried reaches it; try real inputs")
            elif found is not None and (found.status is Status.WRONG or not whole.runs):
                verdicts[place] = found
            elif not any(call.spec.active for call in calls) and (whole.runs or meaning.runs):
                verdicts[place] = RUNS
            elif whole.runs and self._share and found is None:
                verdicts[place] = _unverified(
                    "the outputs agree within the tolerance, but this pad cannot run alone"
                )
            elif whole.runs:
                verdicts[place] = RUNS
            else:
                verdicts[place] = _unverified(
                    "the whole model fails, and this pad cannot run alone"
                )
        return verdicts, self._beyond_pads(whole, meaning, list(verdicts.values()))

    def _beyond_pads(self, whole: Verdict, meaning: Verdict, pads: list[Verdict]) -> Verdict:
        """The whole model's failure with its cause, unless a pad's own explains it."""
        if whole.runs or whole.status is Status.UNKNOWN:
            return whole
        alike = [pad.reason for pad in pads if pad.status is whole.status]
        if not alike and meaning.status in (Status.WRONG, Status.REFUSED):
            return meaning
        if whole.status is Status.WRONG:
            hint = _NO_PAD_ALONE * bool(pads)
            return RUNS if alike else Verdict(whole.status, whole.reason + hint)
        operator = named_operator(self._fixed, whole.reason)
        if alike and (operator == "Pad" or any(operator in reason for reason in alike)):
            return RUNS
        if not operator:
            self._begin("looking for the operator that fails")
            node = first_failing_node(self._fixed, self._fails)
            operator = graphs.kind(node) if node else ""
        return Verdict(whole.status, f"the operator {operator} {whole.reason}")

    def _calls(self, place: Place) -> list[Call]:
        return [call for trial in self._trials for call in trial.trace.calls.get(place, ())]

    def _pads_alone(self, whole_runs: bool) -> tuple[dict[Place, Verdict], Verdict]:
        """Each pad's verdict on the target, and whether the two models mean the same."""
        pieces, meanings, done = [], [], 0
        fixed = graphs.inlined(sparse.densified(self._fixed))
        # No tolerance can hide a wrong border of a window that has none.
        places = [
            place
            for place, node in self._pads.items()
            if node.op_type == "Pad"
            or not whole_runs
            or any(c.spec.active for c in self._calls(place))
        ]
        for item in self._worker.stream(cut_out, self._original, fixed, self._trials, places):
            if isinstance(item, Piece):
                pieces.append(item)
            elif isinstance(item, Verdict):
                meanings.append(item)
            elif isinstance(item, Failure):
                meanings.append(_unverified(item.message))
                self._notes.append(f"The pads could not be run alone: {item.message}")
            else:
                done += 1
                progress.info("reading each pad's values: input %d of %d", done, len(self._trials))
        alone: dict[Place, Verdict] = {}
        for number, piece in enumerate(pieces, 1):
            self._begin(f"each pad alone on {self._runtime}: pad {number} of {len(pieces)}")
            computes = self._pads[piece.place].op_type != "Pad"
            least = HALF if computes and self._backend.half_precision else self._share_alone
            verdict = self._run(piece.model, piece.cases, max(piece.share * computes, least))
            alone |= dict.fromkeys((piece.place, *piece.alike), verdict)
        how = f"within {self._share_alone:g}" if self._share_alone else "exactly"
        pads = [place for place in places if self._pads[place].op_type == "Pad"]
        self._note_alone(alone, pads, f"pads match {how}")
        self._note_alone(alone, places[len(pads) :], "convolutions and pools match")
        return alone, worst(meanings)

    def _note_alone(self, alone: dict[Place, Verdict], places: list[Place], what: str) -> None:
        if ran := [alone[place].runs for place in places if place in alone]:
            rest = len(places) - len(ran)
            more = f" {rest} more: gone from the fixed model, or never reached." * bool(rest)
            self._notes.append(f"Run alone, {sum(ran)} of {len(ran)} {what}.{more}")

    def _run(self, model: files.Loaded, cases: Sequence[Case], share: float) -> Verdict:
        results = self._results(model, [case.feed for case in cases])
        failed = []
        for (label, _, want), got in zip(cases, results, strict=False):
            if isinstance(got, Failure):
                failed.append((label, got))
            elif difference := outputs_difference(model, got, want, share):
                return Verdict(Status.WRONG, difference + words.at(label))
        if not failed:
            return RUNS
        label, failure = failed[0]
        if failure.late:
            return _unverified(f"{self._runtime} gave {failure.message}")
        if len(failed) == len(results):
            return Verdict(Status.REFUSED, f"fails: {failure.message}")
        reason = f"fails{words.at(label) or ' at times'}: {failure.message}"
        return Verdict(Status.CONDITIONAL, reason)

    def _begin(self, stage: str) -> None:
        self._stage = stage
        progress.info("%s", stage)

    def _results(self, model: files.Loaded, feeds: Sequence[Feed]) -> list[Outputs | Failure]:
        # A crash gets a second try in a new process: an earlier model may be to blame.
        for _ in range(2):
            results: list[Outputs | Failure] = []
            for result in self._worker.stream(runtimes.run, self._runtime, model, feeds):
                results.append(result)
                progress.info("%s: input %d of %d", self._stage, len(results), len(feeds))
            if not (isinstance(last := results[-1], Failure) and last.crashed):
                break
        return results

    def _fails(self, model: files.Loaded) -> bool:
        results = self._results(model, [trial.feed for trial in self._trials])
        return any(isinstance(result, Failure) for result in results)

    def _report(
        self, basis: str, verdicts: dict[Place, Verdict], whole: Verdict, compared: str = ""
    ) -> Report:
        findings = []
        for place, node in self._pads.items():
            where, verdict = str(node.name or place.name), verdicts[place]
            verdict = self._doubts.get(where, verdict) if verdict.runs else verdict
            form = words.form(node, self._calls(place))
            kind = Finding if node.op_type == "Pad" else WindowFinding
            findings.append(
                kind(where=where, form=form, status=verdict.status, reason=verdict.reason)
            )
        if not whole.runs and (self._trials or not findings):
            findings.append(Finding(where=WHOLE, form="", status=whole.status, reason=whole.reason))
        return Report(
            target=self._target,
            basis=basis,
            findings=(*findings, *self._gaps),
            notes=(*self._notes, *self._acceptance.notes),
            accepted=self._acceptance.met,
            compared=compared,
        )


def _interface(model: files.Loaded, side: str) -> list[str]:
    graph = model.proto.graph
    stored = {tensor.name for tensor in graph.initializer} if side == "input" else ()
    return [value.name for value in getattr(graph, side) if value.name not in stored]
