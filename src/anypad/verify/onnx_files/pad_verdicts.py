"""Give each pad of an ONNX model a verdict of its own, and name the operator at fault.

A tolerance can hide a wrong border, and a failure may be another operator's. So unless the whole
model matched exactly, each pad also runs alone, where it must.
"""

from dataclasses import replace

from anypad.lowering.report import Status
from anypad.onnx_graph import files, sparse
from anypad.onnx_graph.reference import graphs
from anypad.onnx_graph.reference.graphs import Place
from anypad.onnx_graph.reference.pad import PadRun
from anypad.verify.loop import Evidence
from anypad.verify.onnx_files.runtime import OnnxRuntime, package_of
from anypad.verify.onnx_files.single_operators import Piece, cut_out
from anypad.verify.tolerance import EXACT, HALF
from anypad.verify.verdict import Judge, Outcome, progress
from anypad.verify.worker import Failure

_RUNS = Outcome(Status.RUNS)
_NO_PAD_ALONE = (
    "; no pad alone is wrong, so look at the other operators, "
    "or run check, which knows where the target merges a pad with its neighbours"
)


class PadVerdicts:
    def __init__(self, original: files.Loaded, evidence: Evidence, share_of_a_copy: float) -> None:
        assert isinstance(evidence.runtime, OnnxRuntime)
        self._original, self._runtime, self._worker = original, evidence.runtime, evidence.worker
        self._trials, self._whole = evidence.trials, evidence.outcome
        self._share_of_a_copy = share_of_a_copy
        self.nodes = graphs.padded(original.proto.graph)
        self.notes: list[str] = []
        self._alone: dict[Place, Outcome] = {}
        self._changed_meaning: list[Outcome] = []
        """Where the fixed model, on no target, does not give what the original does."""
        matched_exactly = self._whole.runs and self._runtime.share == EXACT
        if self._trials and not matched_exactly:
            self._run_each_alone()

    def runs_of(self, place: Place) -> list[PadRun]:
        return [run for trial in self._trials for run in trial.pads.get(place, ())]

    def of_pad(self, place: Place) -> Outcome:
        whole, alone = self._whole, self._alone.get(place)
        if not self._trials:
            return whole
        if not self.runs_of(place):
            return Outcome.unverified("no input that was tried reaches it; try real inputs")
        if alone is not None and (alone.status is Status.WRONG or not whole.runs):
            return alone
        if not self._pads_something(place) and (whole.runs or not self._changed_meaning):
            return _RUNS
        if not whole.runs:
            return Outcome.unverified("the whole model fails, and this pad cannot run alone")
        if self._runtime.share != EXACT and alone is None:
            why = "the outputs agree within the tolerance, but this pad cannot run alone"
            return Outcome.unverified(why)
        return _RUNS

    def of_the_rest(self) -> Outcome:
        """The whole model's failure with its cause, unless a pad's own explains it."""
        whole = self._whole
        if whole.status in (Status.RUNS, Status.UNKNOWN):
            return whole
        alike = [place for place in self.nodes if self.of_pad(place).status is whole.status]
        changes = [each for each in self._changed_meaning if each.status is not Status.UNKNOWN]
        if changes and not alike:
            return min(changes, key=lambda each: each.status is not Status.WRONG)
        if whole.failure is None or whole.trial is None:
            if alike:
                return _RUNS
            return replace(whole, reason=whole.reason + _NO_PAD_ALONE) if self.nodes else whole
        operator = self._runtime.named_in(whole.failure)
        if any(self._fails_on(place, operator) for place in alike):
            return _RUNS
        if not operator:
            progress.info("looking for the operator that fails")
            culprit = self._runtime.failing(self._worker, whole.trial.call, whole.failure)
            operator = culprit.operator if culprit else ""
        return replace(whole, reason=f"the operator {operator} {whole.reason}")

    def _fails_on(self, place: Place, operator: str) -> bool:
        """Whether a pad that fails alone explains a failure that the runtime blames on this."""
        failure = self.of_pad(place).failure
        if operator in ("", "Pad", self.nodes[place].op_type):
            return True
        return failure is not None and self._runtime.named_in(failure) == operator

    def _pads_something(self, place: Place) -> bool:
        return any(run.spec.active for run in self.runs_of(place))

    def _is_pad(self, place: Place) -> bool:
        return bool(self.nodes[place].op_type == "Pad")

    def _run_each_alone(self) -> None:
        # No tolerance can hide a wrong border of a window that has none.
        places = [
            place
            for place in self.nodes
            if self._is_pad(place) or not self._whole.runs or self._pads_something(place)
        ]
        if not places and self._whole.runs:
            return
        pieces, package = self._cut(places), package_of(self._runtime.backend)
        for number, piece in enumerate(pieces, 1):
            runtime = OnnxRuntime(piece.model, self._runtime.backend, self._share_for(piece))
            stage = f"each pad alone on {package}: pad {number} of {len(pieces)}"
            outcome = Judge(runtime, self._worker).run(piece.trials, stage)
            self._alone |= dict.fromkeys(piece.places, outcome)
        how = f"within {self._share_of_a_copy:g}" if self._share_of_a_copy else "exactly"
        self._note([place for place in places if self._is_pad(place)], f"pads match {how}")
        windows = [place for place in places if not self._is_pad(place)]
        self._note(windows, "convolutions and pools match")

    def _cut(self, places: list[Place]) -> list[Piece]:
        fixed = graphs.inlined(sparse.densified(self._runtime.model))
        pieces, done = [], 0
        for item in self._worker.stream(cut_out, self._original, fixed, self._trials, places):
            if isinstance(item, Piece):
                pieces.append(item)
            elif isinstance(item, Failure):
                self._changed_meaning.append(Outcome.unverified(item.message))
                self.notes.append(f"The pads could not be run alone: {item.message}")
            else:
                if not item.runs:
                    self._changed_meaning.append(item)
                done += 1
                progress.info("reading each pad's values: input %d of %d", done, len(self._trials))
        return pieces

    def _share_for(self, piece: Piece) -> float:
        if self._is_pad(piece.places[0]):
            return self._share_of_a_copy
        least = HALF if self._runtime.backend.half_precision else self._share_of_a_copy
        return max(piece.share, least)

    def _note(self, places: list[Place], what: str) -> None:
        ran = [self._alone[place].runs for place in places if place in self._alone]
        if not ran:
            return
        note = f"Run alone, {sum(ran)} of {len(ran)} {what}."
        if len(ran) < len(places):
            note += f" {len(places) - len(ran)} more: gone from the fixed model, or never reached."
        self.notes.append(note)
