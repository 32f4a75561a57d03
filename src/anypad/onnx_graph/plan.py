"""What to do about one pad on one target. `check` prints it and `fix` commits it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from anypad.core.sizes import is_known
from anypad.lowering.choose import Rung, Strategy, choose
from anypad.lowering.emit import emit
from anypad.lowering.report import Finding, Status, WindowFinding
from anypad.lowering.target import RUNS, Site, Verdict, worst
from anypad.onnx_graph.acceptance import Acceptance
from anypad.onnx_graph.analysis.facts import LARGE_DIVISION
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.backend import Backend, refused
from anypad.onnx_graph.capabilities import ladder_for
from anypad.onnx_graph.reader import PadNode
from anypad.onnx_graph.windows.reader import WindowNode, window_site
from anypad.onnx_graph.writing.builder import Fill, OnnxBuilder, element_type, nearest_origins
from anypad.onnx_graph.writing.draft import COMPLETE_OPSET, Draft, Inexpressible
from anypad.sizes.reals import NotUnderstood

# Reading anypad's own nodes back may find a node or two to spare, and a second fix must rest.
_WORTHWHILE_SAVING = 3


@dataclass(frozen=True)
class Plan:
    pad: PadNode | WindowNode
    before: Verdict
    after: Verdict
    fix: str = ""
    write: Callable[[], tuple[Draft, list[ir.Value]]] | None = None
    """Writes what takes the place of the pad's output or, with `widths_only`, of its widths."""
    widths_only: bool = False
    doubts: Sequence[Verdict] = ()
    """Signs that the pad is not the one that the user wrote."""
    remark: str = ""
    """What the finding says whatever its status."""
    computes_widths: bool = False
    """The rewrite works widths out from a shape, where the model did not."""

    def finding(self, fixed: bool) -> Finding:
        pad, verdict = self.pad, self.after if fixed else self.before
        status, reason = verdict.status, verdict.reason
        if fixed and verdict.runs and not self.before.runs:
            reason = f"before the fix: {self.before.reason}"
        if self.doubts:
            status = status if status in (Status.REFUSED, Status.WRONG) else Status.UNKNOWN
            reasons = dict.fromkeys((*(doubt.reason for doubt in self.doubts), verdict.reason))
            reason = "; also, ".join(filter(None, reasons))
        return (Finding if isinstance(pad, PadNode) else WindowFinding)(
            where=pad.where,
            form=pad.form,
            status=status,
            reason="; ".join(filter(None, (reason, self.remark))),
            fix=self.fix,
            source=pad.source,
            unmeasured=verdict.unmeasured and not self.doubts,
        )


def plan(pad: PadNode, facts: Analysis, backend: Backend, acceptance: Acceptance) -> Plan:
    if (site := pad.site) is None:
        unknown = Verdict(Status.UNKNOWN, pad.unread)
        return Plan(pad, unknown, unknown)
    limits = [acceptance.weigh(backend.limits(site)), *in_its_setting(pad, facts, backend)]
    if backend.float32_remainders and LARGE_DIVISION in pad.spelling.width_operators:
        limits.append(Verdict(Status.UNKNOWN, "divides in float32, and a dividend may pass 2**24"))
    limit, faults = worst(limits), list(backend.faults(site, pad.spelling, facts.opset))
    for operator in sorted(backend.faulty_in_widths & pad.spelling.width_operators):
        faults.append(
            Verdict(Status.CONDITIONAL, f"may get a width wrong that {operator} computes")
        )
    faults.append(_merged(pad, site, facts, backend))
    fault, precaution = worst(faults), worst(backend.precautions(site))
    if fault.runs and precaution.runs and site.spec.active:
        found = _simplify_widths(Plan(pad, limit, limit), pad, site, facts, backend)
    else:
        before = worst([fault, limit])
        found = _rewrite(Plan(pad, before, limit), pad, site, facts, backend)
        if before.runs and not precaution.runs:
            older = replace(precaution, status=Status.RUNS)
            found = (
                replace(found, before=older, after=RUNS)
                if found.write
                else replace(found, before=precaution, after=precaution)
            )
    return found


def in_its_setting(pad: PadNode | WindowNode, facts: Analysis, backend: Backend) -> list[Verdict]:
    """Whether the target gets as far as this node."""
    old = refused(f"takes no model before opset {backend.first_opset}")
    return [*map(backend.runs_body, pad.enclosing), *[old] * (facts.opset < backend.first_opset)]


def without_functions(found: Plan, inside_one: bool) -> Plan:
    """For a model that calls a local function, on a target that has none."""
    if found.pad.site is None:
        return found
    inline = "inline its function" if inside_one else "inline the model's functions"
    fix = ", then ".join(filter(None, (inline, found.fix)))
    return replace(found, before=refused("has no local functions"), fix=fix)


def _merged(pad: PadNode, site: Site, facts: Analysis, backend: Backend) -> Verdict:
    verdicts, data = [], pad.node.inputs[0]
    source = None if data is None else data.producer()
    if source is not None and source.op_type in backend.faulty_sources and site.spec.active:
        verdicts.append(Verdict(Status.WRONG, f"takes another fill behind a {source.op_type}"))
    for node in _readers(pad.node):
        with contextlib.suppress(NotUnderstood):  # That operator's own finding is then unknown.
            verdicts += (
                [backend.merged(site, window_site(node, facts))] if node in facts.windows else []
            )
    return worst(verdicts)


def _readers(node: ir.Node) -> Iterator[ir.Node]:
    for reader in (use.node for use in node.outputs[0].uses() if use.idx == 0):
        yield from _readers(reader) if reader.op_type == "Cast" else [reader]


def _builder(
    draft: Draft, pad: PadNode, site: Site, facts: Analysis, backend: Backend
) -> OnnxBuilder:
    fill = Fill(
        pad.fill, pad.spelling.scalar_fill, pad.site is None or site.dtype != pad.site.dtype
    )
    origins = nearest_origins(pad.node.inputs[0], site.shape, facts.origins)
    return OnnxBuilder(draft, site, fill, origins, backend)


def _rewrite(found: Plan, pad: PadNode, site: Site, facts: Analysis, backend: Backend) -> Plan:
    carrier = backend.carriers.get(site.dtype) if site.spec.active else None
    site = replace(site, dtype=carrier or site.dtype)
    operators, computed = backend.operators(site), pad.spelling.width_operators
    data = pad.node.inputs[0]
    assert data is not None
    target = ladder_for(
        site, data, computed, lambda part: _merged(pad, part, facts, backend), facts, backend
    )
    strategy = choose(site, target)

    def write() -> tuple[Draft, list[ir.Value]]:
        draft, x = Draft(facts.opset, backend.first_concat, operators), data
        builder = _builder(draft, pad, site, facts, backend)
        try:
            x = draft.op("Cast", x, to=element_type(carrier), since=6) if carrier else x
            x = emit(strategy, site, builder, x)
        except Inexpressible:
            draft.discard()
            raise
        return draft, [draft.op("Cast", x, to=pad.dtype) if carrier else x]

    if facts.opset < COMPLETE_OPSET or not site.dtype or operators is not None:
        try:
            write()[0].discard()
        except Inexpressible as obstacle:
            reason = "; ".join(filter(None, (found.before.reason, str(obstacle))))
            stuck = replace(found.before, reason=reason)
            return Plan(pad, stuck, stuck)
    after = found.after
    if (backend.static_graph or computed & backend.faulty_in_widths) and any(
        fact.opaque for fact in pad.operands
    ):
        doubt = "its widths are computed from a shape in a way that was not understood"
        after = worst([after, Verdict(Status.UNKNOWN, doubt)])
    if computed and not backend.empty_gathers and _may_gather_nothing(strategy, site):
        fault = "may crash at a fixed size at which the crop leaves nothing"
        after = worst([after, Verdict(Status.CONDITIONAL, fault)])
    fix = f"cast to {carrier}, then " * bool(carrier) + strategy.describe()
    return replace(found, after=after, fix=fix, write=write)


def _may_gather_nothing(strategy: Strategy, site: Site) -> bool:
    result = site.spec.output_shape(site.shape, site.sizes)
    whole = (pad for step in strategy.steps if step.rung is Rung.GATHER for pad in step.spec.axes)
    return not all(site.sizes.proves(1, result[pad.axis]) for pad in whole)


def _simplify_widths(
    found: Plan, pad: PadNode, site: Site, facts: Analysis, backend: Backend
) -> Plan:
    """The pad stays as it is, and the nodes that compute its widths get fewer."""
    if pad.spelling.literal_widths or (old := pad.node.inputs[1]) is None:
        return found

    def write() -> tuple[Draft, list[ir.Value]]:
        draft = Draft(facts.opset)
        return draft, [_builder(draft, pad, site, facts, backend).integers.vector(pad.widths)]

    (trial := write()[0]).discard()
    constant = is_known(*pad.widths)
    if not _computed_by(old, facts, 1 if constant else len(trial.nodes) + _WORTHWHILE_SAVING):
        return found
    fix = "fold the widths into a constant" if constant else "compute the widths in fewer nodes"
    return replace(found, fix=fix, write=write, widths_only=True)


def _computed_by(value: ir.Value, facts: Analysis, count: int) -> bool:
    """Whether at least this many nodes that were understood compute the value."""
    seen: set[ir.Node] = set()
    pending = [value]
    while pending and len(seen) < count:
        value = pending.pop()
        node = value.producer()
        if node is None or node in seen or node.op_type == "Constant" or not facts[value].folded:
            continue
        seen.add(node)
        if node.op_type not in ("Shape", "Size"):
            pending += filter(None, node.inputs)
    return len(seen) >= count
