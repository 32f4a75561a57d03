"""Check and fix the pads of an ONNX model."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import onnx
import onnx_ir as ir

from anypad.core.errors import PadError, brief, causes
from anypad.lowering.report import Finding, Report, Status
from anypad.lowering.target import Verdict
from anypad.onnx_graph import files, range_guard, sparse
from anypad.onnx_graph.acceptance import Accept, Acceptance, parse_accept
from anypad.onnx_graph.analysis.ranges import Dims, parse_ranges
from anypad.onnx_graph.backend import Backend
from anypad.onnx_graph.frozen import Signs
from anypad.onnx_graph.functions import Functions
from anypad.onnx_graph.nodes import has_padding
from anypad.onnx_graph.plan import Plan, plan, without_functions
from anypad.onnx_graph.protos import copy_of
from anypad.onnx_graph.range_guard import Guard
from anypad.onnx_graph.reader import read_pads, within_torchs_limits
from anypad.onnx_graph.windows.fusing import fuse_same_pads
from anypad.onnx_graph.windows.plan import plan_window
from anypad.onnx_graph.windows.reader import read_windows
from anypad.onnx_graph.writing.edit import Editor

_MOST_ROUNDS = 4
_FULL_INPUTS = "Assumes that no dynamic axis of an input is empty. A range from 0 says otherwise."
_NARROW_WIDTHS = (
    "Sizes that the model computes in float32 or int32 were read as exact, "
    "which holds for lengths under {:,}."
)
_NO_GUARD = (
    f"The declared sizes were not relied on: a model before opset {range_guard.FIRST_OPSET} "
    "cannot be made to refuse others."
)
_PINNED = "The file keeps {!r} dynamic, so give its size as a free dimension override."
_FLOAT_REMAINDERS = (
    "It takes remainders in float32, so a width computed from a length past 2**24 may be wrong."
)


@dataclass(frozen=True)
class Fixed:
    """A model with its pads rewritten. In `report`, each status is the one after the fix."""

    report: Report
    _loaded: files.Loaded = field(repr=False)

    @property
    def model(self) -> onnx.ModelProto:
        """External weights stay references into the original's folder; `save` copies them."""
        return self._loaded.proto

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, with its external weights beside it."""
        files.save(self._loaded, path)


def check(
    loaded: files.Loaded,
    backends: Sequence[Backend],
    dims: Dims | None,
    accept: Accept = None,
    captured: Guard | None = None,
) -> list[Report]:
    """For each backend, what it does with each pad, and how `fix` would mend it.

    `captured` is the guard for a model straight from `convert`. Such a model's widths are within
    torch's limits, and the caller writes the notes on its range and on what was accepted.
    """
    names, request = parse_accept(accept), _Request(loaded, dims, captured)
    shared = None if request.captured else request.read(request.bare)
    readings = (shared or request.read_for(backend)[1] for backend in backends)
    return [
        request.completed(reading.judge(backend, names, fixed=False)[1])
        for reading, backend in zip(readings, backends, strict=True)
    ]


def fix(
    loaded: files.Loaded,
    backend: Backend,
    dims: Dims | None,
    accept: Accept = None,
    captured: Guard | None = None,
) -> Fixed:
    """A copy of the model whose pads the backend runs right. The arguments are those of `check`."""
    names, request = parse_accept(accept), _Request(loaded, dims, captured)
    result, reading = request.read_for(backend)
    plans, report = reading.judge(backend, names, fixed=True)
    for _ in range(_MOST_ROUNDS):
        if not any(each.changes_the_model for each in plans):
            break
        result = _commit(result, reading.model, plans, backend)
        # A rewrite can hide a length from the proof that a later pad runs. Settle that now, so
        # that the result passes `check` and a second `fix` changes nothing.
        rewritten = any(each.changes_the_model and not each.widths_only for each in plans)
        if not rewritten or not any(map(has_padding, reading.model.graph.all_nodes())):
            break
        reading = request.read(result)
        plans = reading.plans(backend, Acceptance(names))
    if result.proto is loaded.proto:
        needs_guard = request.needs_guard(backend, names)
        result = replace(result, proto=copy_of(result.proto))
    else:
        needs_guard = bool(request.guard)
    if needs_guard:
        range_guard.add(result.proto, request.guard, backend.gate)
    return Fixed(request.completed(report), result)


def frozen_pads(model: files.Loaded, dims: Dims | None) -> list[tuple[str, Verdict]]:
    """Each sign that capture froze a pad, with the pad's name."""
    reading = _Reading(replace(model, proto=range_guard.removed(model.proto)), dims)
    pairs = zip(reading.pads, reading.doubts, strict=True)
    return [(pad.where, doubt) for pad, doubts in pairs for doubt in doubts]


class _Request:
    """A model without its guard, and the sizes that it is judged at."""

    def __init__(self, loaded: files.Loaded, dims: Dims | None, captured: Guard | None) -> None:
        proto = loaded.proto
        self.captured = captured is not None
        self.bare = replace(loaded, proto=range_guard.removed(proto))
        self._asked, self._notes = range_guard.ranges_of(proto, dims), []
        self._unguarded: Dims = {}
        if self._asked and range_guard.opset_of(proto) < range_guard.FIRST_OPSET:
            # A range from 0 asks for more than is assumed without one, and needs no guard.
            self._unguarded = {name: (0, None) for name, r in self._asked.items() if r.low == 0}
            self._asked, self._notes = {}, [_NO_GUARD]
        own = range_guard.stored(proto) if captured is None else captured
        self.guard = own.narrowed(proto, self._asked)

    def read(self, loaded: files.Loaded) -> "_Reading":
        return _Reading(loaded, self.guard.dims or self._unguarded or None, self.captured)

    def read_for(self, backend: Backend) -> tuple[files.Loaded, "_Reading"]:
        """The model and its reading, once a capture's SAME pads have joined their convolutions."""
        reading = self.read(self.bare)
        if not (self.captured and reading.fuse_same_pads(backend)):
            return self.bare, reading
        fused = _commit(self.bare, reading.model, [], backend)
        return fused, self.read(fused)

    def needs_guard(self, backend: Backend, accept: tuple[str, ...]) -> bool:
        """For a model that `fix` did not change: whether it is right only within its range."""
        if self.captured or not self.guard:
            return bool(self.guard)
        return not _Reading(self.bare, None).judge(backend, accept, fixed=False)[1].ok

    def completed(self, report: Report) -> Report:
        """The report, with a finding for each axis whose requested sizes the file refuses."""
        refusals = [
            Finding(
                where="the declared sizes",
                form="",
                status=Status.CONDITIONAL,
                reason=f"the file takes {name!r} only {sizes}; make it again for the wider range",
            )
            for name, sizes in self.guard.ranges.items()
            if sizes != self._asked.get(name, sizes)
        ]
        findings, notes = (*report.findings, *refusals), (*report.notes, *self._notes)
        return replace(report, findings=findings, notes=notes)


class _Reading:
    """A model's pads, read from a private copy in which their functions are inlined."""

    def __init__(self, loaded: files.Loaded, dims: Dims | None, captured: bool = False) -> None:
        try:
            self.model = sparse.to_ir(loaded.proto)
        except ir.serde.SerdeError as error:
            cause = causes(error)[-1]
            raise PadError(f"the model is not valid ONNX: {brief(str(cause))}") from None
        self._folder, self._ranges = loaded.folder, parse_ranges(dims, self.model.graph)
        self._captured = captured
        functions = Functions(self.model)
        self._own = set(filter(has_padding, self.model.graph.all_nodes()))
        called = {node.op_identifier() for node in self.model.graph.all_nodes()}
        self._calls_a_function = not called.isdisjoint(self.model.functions)
        functions.inline()
        self.pads, self._facts = read_pads(self.model, loaded.folder, self._ranges)
        if self.model.functions and any(pad.site is None or not pad.dtype for pad in self.pads):
            with contextlib.suppress(PadError):  # Past a limit, those pads stay unknown.
                functions.inline(everything=True)  # Their results may be what the pads lack.
            self.pads, self._facts = read_pads(self.model, loaded.folder, self._ranges)
        if captured:
            self.pads = [within_torchs_limits(pad) for pad in self.pads]
        self._windows = read_windows(self._facts)

    @functools.cached_property
    def doubts(self) -> list[list[Verdict]]:
        """For each pad, the signs that capture froze it."""
        free = (
            read_pads(self.model, self._folder, {})[0] if self._ranges and self.pads else self.pads
        )
        signs = Signs(self._facts, self.model)
        return [list(signs.of(*pair)) for pair in zip(self.pads, free, strict=True)]

    def fuse_same_pads(self, backend: Backend) -> bool:
        return fuse_same_pads(self.model, self.pads, self._facts, backend)

    def plans(self, backend: Backend, acceptance: Acceptance) -> list[Plan]:
        """The pads first, and then the window operators."""
        plans = [plan(pad, self._facts, backend, acceptance) for pad in self.pads]
        plans += [plan_window(each, self._facts, backend, acceptance) for each in self._windows]
        if self._calls_a_function and not backend.runs_functions:
            return [without_functions(each, each.pad.node not in self._own) for each in plans]
        return plans

    def judge(
        self, backend: Backend, accept: tuple[str, ...], fixed: bool
    ) -> tuple[list[Plan], Report]:
        acceptance = Acceptance(accept)
        plans = self.plans(backend, acceptance)
        for i, doubts in enumerate(self.doubts):
            standing = [doubt for doubt in map(acceptance.weigh, doubts) if not doubt.runs]
            plans[i] = replace(plans[i], doubts=standing)
        notes = [*self._assumptions(backend, plans), *backend.notes]
        if not self._captured:
            notes += acceptance.notes
        return plans, Report(
            target=backend.name,
            basis=backend.basis,
            findings=tuple(each.finding(fixed) for each in plans),
            notes=tuple(notes),
            accepted=acceptance.met,
        )

    def _assumptions(self, backend: Backend, plans: list[Plan]) -> Iterator[str]:
        for name, sizes in self._ranges.items():
            if not self._captured:
                yield f"Holds for {name!r} {sizes}."
            if backend.fixed_sizes and sizes.low == sizes.high:
                yield _PINNED.format(name)
        if plans and self._facts.assumes_full_inputs:
            yield _FULL_INPUTS
        operands = [fact for pad in self.pads for fact in pad.operands]
        if plans and self._facts.exact_below < math.inf:
            yield _NARROW_WIDTHS.format(self._facts.exact_below)
        computed = [fact.from_shapes for fact in operands] + [p.computes_widths for p in plans]
        if backend.float32_remainders and any(computed):
            yield _FLOAT_REMAINDERS


def _commit(
    loaded: files.Loaded, model: ir.Model, plans: list[Plan], backend: Backend
) -> files.Loaded:
    editor = Editor(model)
    for each in plans:
        if each.write is not None:
            edit = editor.replace_widths if each.widths_only else editor.replace_node
            edit(each.pad.node, *each.write())
    editor.finish()
    if not backend.runs_functions:
        Functions(model).inline(everything=True)
    proto = sparse.to_proto(model)
    # onnx-ir does not carry this.
    proto.training_info.extend(loaded.proto.training_info)
    return replace(loaded, proto=proto)
