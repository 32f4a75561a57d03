"""An ONNX file as the reference: what it means by the specification."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto

from anypad.core.errors import PadError, brief
from anypad.lowering.report import Finding, Report, Status, WindowFinding
from anypad.lowering.target import Verdict
from anypad.onnx_graph import files, sparse
from anypad.onnx_graph.acceptance import FAILING_SIZES, Accept, Acceptance, parse_accept
from anypad.onnx_graph.analysis.ranges import Dims
from anypad.onnx_graph.backend import NARROW_64, Backend
from anypad.onnx_graph.reference import graphs, precision
from anypad.onnx_graph.reference.evaluator import Evaluator, UnsupportedError
from anypad.onnx_graph.reference.pad import PadRun, TooWideError
from anypad.onnx_graph.rewrite import frozen_pads
from anypad.verify import loop
from anypad.verify.inputs import Use
from anypad.verify.onnx_files.inputs import conform, read_inputs, read_ranges, space_of
from anypad.verify.onnx_files.pad_verdicts import PadVerdicts
from anypad.verify.onnx_files.runtime import OnnxRuntime, package_of, share_of
from anypad.verify.reference import Reference, Trial
from anypad.verify.runtime import Call, Outputs
from anypad.verify.space import Space
from anypad.verify.tolerance import EXACT, FLOAT, HALF
from anypad.verify.trials import Scope
from anypad.verify.worker import Failure, Worker

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
WHOLE = "the whole model"
DECLARED = "the declared sizes"
_FLOAT32_STEP = 2e-7


def verify_file(
    original: files.Loaded,
    fixed: files.Loaded,
    backend: Backend,
    worker: Worker,
    *,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    accept: Accept = None,
    guarded: bool = False,
) -> Report:
    """Run `fixed` on the target, against `original`. `guarded` says that it enforces `dims`."""
    _require_same_interface(original, fixed)
    original = files.sendable(original, worker.folder / "original.onnx")
    fixed = files.sendable(fixed, worker.folder / "fixed.onnx")
    acceptance = Acceptance(parse_accept(accept))
    reference = FileReference(original, backend, dims, acceptance)
    model = graphs.without_chance(fixed)
    notes = [] if model is fixed else ["Random operators were given a fixed result in both models."]
    if backend.fixed_sizes:
        single = {
            name: sizes.low for name, sizes in reference.ranges.items() if sizes.low == sizes.high
        }
        model = graphs.pinned(model, single)
    share = max(share_of(reference.model.proto, backend), reference.share_of_a_copy)
    report = loop.verify(
        reference,
        OnnxRuntime(model, backend, share, guarded),
        Report(target=backend.name, basis="", findings=()),
        worker,
        reference.given(inputs),
        Scope.ALL if inputs is None else Scope.NONE,
    )
    return replace(
        report, notes=(*report.notes, *notes, *acceptance.notes), accepted=acceptance.met
    )


class FileReference(Reference):
    name = "the original"
    in_worker = True
    shows_pads = True

    def __init__(
        self, original: files.Loaded, backend: Backend, dims: Dims | None, acceptance: Acceptance
    ) -> None:
        self.model = graphs.without_chance(graphs.inlined(sparse.densified(original)))
        self.ranges = read_ranges(self.model.proto, dims)
        self._dims, self._acceptance = dict(dims or {}), acceptance
        narrow = NARROW_64 in acceptance.names
        # Only ONNX Runtime lets a feed replace an initializer.
        overrides = (Use.WIDTHS, Use.AXES) if package_of(backend) == "onnxruntime" else ()
        self.inputs = [
            each
            for each in read_inputs(self.model.proto, narrow)
            if not each.optional or each.use in overrides
        ]
        self.share_of_a_copy = EXACT
        """How far the target may change data that it only moves."""
        if backend.half_precision:
            self.share_of_a_copy = FLOAT
        elif narrow:
            acceptance.weigh(Verdict(Status.UNKNOWN, name=NARROW_64))
            self.share_of_a_copy = _FLOAT32_STEP

    def given(self, inputs: Inputs | None) -> list[Call]:
        """The user's arrays. Raises if they do not fit the model."""
        if inputs is None:
            return []
        feeds = [inputs] if isinstance(inputs, Mapping) else inputs
        if not len(feeds) or not all(isinstance(feed, Mapping) for feed in feeds):
            raise TypeError("inputs is a dict of arrays by name, or a list of such dicts")
        declared = read_inputs(self.model.proto)
        return [
            Call(f"given input {number}", conform(feed, declared, self.ranges))
            for number, feed in enumerate(feeds, 1)
        ]

    def space(self) -> Space:
        for each in self.inputs:
            if each.dtype is None or each.shape is None:
                raise UnsupportedError(f"input {each.name!r} is no tensor of a known rank")
        return space_of(self.inputs, self.ranges, self._dims)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.model)

    @cached_property
    def _finer_evaluator(self) -> Evaluator:
        return Evaluator(precision.in_float32(self.model))

    def run(self, call: Call) -> Trial | Failure:
        evaluator = self._evaluator
        try:
            trace = evaluator.run(call.inputs)
        except UnsupportedError:
            raise
        except TooWideError as error:
            return Failure(str(error), undecided=True)
        except Exception as error:  # the operators' errors share no class
            return Failure.of(error)
        return Trial(call, trace.outputs, trace.pads)

    def rounds_at(self, share: float) -> bool:
        """A file in float32 has no finer form, since runtimes lack most operators in float64."""
        return share_of(self.model.proto) >= HALF

    def at_two_precisions(self, call: Call, share: float) -> tuple[Outputs, Outputs] | None:
        coarse = self.run(call)
        if isinstance(coarse, Failure):
            return None
        feed = {name: precision.array_in_float32(x) for name, x in call.inputs.items()}
        return coarse.outputs, self._finer_evaluator.run(feed).outputs

    def output_name(self, number: int) -> str:
        return repr(self.model.proto.graph.output[number].name)

    def compared(self, trials: Sequence[Trial]) -> str:
        shapes = {
            tuple(np.shape(x) for x in trial.call.inputs.values() if not isinstance(x, list))
            for trial in trials
        }
        sizes = "1 size" if len(shapes) == 1 else f"{len(shapes)} sizes"
        return f"Compared with what the original ONNX file means, at {sizes}."

    def explain(self, evidence: loop.Evidence) -> Iterator[Finding | str]:
        """A finding for each pad and window operator, and one for the rest of the model."""
        if evidence.trials:
            yield _tried(evidence)
            yield loop.describe_tolerance(evidence)
        verdicts = PadVerdicts(self.model, evidence, self.share_of_a_copy)
        doubts = self._frozen_pads()
        for place, node in verdicts.nodes.items():
            where, outcome = str(node.name or place.name), verdicts.of_pad(place)
            verdict = doubts.get(where, outcome) if outcome.runs else outcome
            kind = Finding if node.op_type == "Pad" else WindowFinding
            form = _form(node, verdicts.runs_of(place))
            yield kind(where=where, form=form, status=verdict.status, reason=verdict.reason)
        rest = verdicts.of_the_rest()
        if not rest.runs and (evidence.trials or not verdicts.nodes):
            yield Finding(where=WHOLE, form="", status=rest.status, reason=rest.reason)
        yield from self._failing_sizes(evidence)
        yield from verdicts.notes

    def _frozen_pads(self) -> dict[str, Verdict]:
        """No run shows these, since the reference has the same widths frozen in it."""
        doubts: dict[str, Verdict] = {}
        # A pad that `check` cannot read shows its fault when it runs.
        with contextlib.suppress(PadError):
            for where, doubt in frozen_pads(self.model, self._dims):
                weighed = self._acceptance.weigh(doubt)
                if not weighed.runs:
                    doubts.setdefault(where, weighed)
        return doubts

    def _failing_sizes(self, evidence: loop.Evidence) -> Iterator[Finding | str]:
        for failing in evidence.survey.failing:
            words = f"the original {failing.words}"
            if not failing.promised:
                yield f"Left out: {words}."
                continue
            way_out = "export with `anypad convert`, or declare fewer sizes"
            reason = f"{words}; {way_out}. It says: {failing.message}"
            verdict = self._acceptance.weigh(Verdict(Status.CONDITIONAL, reason, FAILING_SIZES))
            if not verdict.runs:
                yield Finding(where=DECLARED, form="", status=verdict.status, reason=verdict.reason)


def _require_same_interface(original: files.Loaded, fixed: files.Loaded) -> None:
    for side in ("input", "output"):
        before, after = _interface(original, side), _interface(fixed, side)
        if before != after:
            raise PadError(
                f"the original has the {side}s {brief(before)}, but the fixed model has "
                f"{brief(after)}; give the original and the model that was made from it"
            )


def _interface(model: files.Loaded, side: str) -> list[str]:
    graph = model.proto.graph
    stored = {tensor.name for tensor in graph.initializer} if side == "input" else ()
    return [value.name for value in getattr(graph, side) if value.name not in stored]


def _tried(evidence: loop.Evidence) -> str:
    points = [trial.call.sizes for trial in evidence.trials]
    kind = "given" if evidence.given else "made-up"
    count = f"1 {kind} input" if len(points) == 1 else f"{len(points)} {kind} inputs"
    spans = [f"{symbol} = {_span(point[symbol] for point in points)}" for symbol in points[0]]
    return f"Tried {count}: {', '.join(spans)}." if spans else f"Tried {count}."


def _form(node: NodeProto, runs: Sequence[PadRun]) -> str:
    """The pad in words, with the widths that the runs showed: `reflect: axis 2 by (6, 0 to 3)`."""
    name = node.op_type
    if node.op_type == "Pad":
        mode = graphs.attributes(node).get("mode", b"constant")
        name = mode.decode(errors="replace") if isinstance(mode, bytes) else "unknown mode"
    sides = []
    for axis in sorted({pad.axis for run in runs for pad in run.spec.active}):
        pads = [pad for run in runs for pad in run.spec.axes if pad.axis == axis]
        before, after = _span(pad.before for pad in pads), _span(pad.after for pad in pads)
        sides.append(f"axis {axis} by ({before}, {after})")
    if sides:
        return f"{name}: {', '.join(sides)}"
    if not runs:
        return str(name)
    return "no padding" if node.op_type == "Pad" else f"{name}: no padding"


def _span(values: Iterable[int]) -> str:
    ordered = sorted(set(values))
    return f"{ordered[0]} to {ordered[-1]}" if len(ordered) > 1 else str(ordered[0])
