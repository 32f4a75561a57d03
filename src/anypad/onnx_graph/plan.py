"""Judge one Pad node on one target, and plan the rewrite that `check` prints and `fix` makes."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from anypad.core.sizes import is_known
from anypad.core.spec import AxisPad
from anypad.lowering.choose import Rung, Strategy, choose
from anypad.lowering.emit import emit
from anypad.lowering.report import Finding, Status, WindowFinding
from anypad.lowering.target import RUNS, Site, Verdict, worst
from anypad.onnx_graph.acceptance import Acceptance
from anypad.onnx_graph.analysis.facts import LARGE_DIVISION, Dimension
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.backend import Backend, refused
from anypad.onnx_graph.capabilities import capabilities_of
from anypad.onnx_graph.reader import PadNode
from anypad.onnx_graph.windows.measured import unmeasured
from anypad.onnx_graph.windows.reader import WindowNode, window_site
from anypad.onnx_graph.writing.builder import Fill, OnnxBuilder, element_type, nearest_origins
from anypad.onnx_graph.writing.draft import COMPLETE_OPSET, Draft, Inexpressible
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.symbols import unknowns

# Widths are written again only if that saves this many nodes. Reading anypad's own nodes back may
# save one or two, and a second fix must change nothing.
_WORTHWHILE_SAVING = 3
# A gathered reflection takes remainders of up to twice its width, and float32 holds 24 bits.
_WIDEST_IN_FLOAT32 = 2**23


@dataclass(frozen=True)
class Plan:
    pad: PadNode | WindowNode
    before: Verdict
    """The verdict on the node as it is."""
    after: Verdict
    """The verdict once it is fixed."""
    fix: str = ""
    """The rewrite in words. Empty if there is none."""
    write: Callable[[], tuple[Draft, list[ir.Value]]] | None = None
    """Writes what takes the place of the pad's output or, with `widths_only`, of its widths."""
    widths_only: bool = False
    doubts: Sequence[Verdict] = ()
    """Signs that the pad is not the one that the user wrote."""
    remark: str = ""
    """What the finding says whatever its status."""
    computes_widths: bool = False
    """The rewrite works widths out from a shape, where the model did not."""
    inlines: bool = False
    """The model's local functions must be inlined."""

    @property
    def changes_the_model(self) -> bool:
        return self.write is not None or self.inlines

    def finding(self, fixed: bool) -> Finding:
        verdict = self.after if fixed else self.before
        status, reason = verdict.status, verdict.reason
        if fixed and verdict.runs and not self.before.runs:
            reason = f"before the fix: {self.before.reason}"
        if self.doubts:
            if status not in (Status.REFUSED, Status.WRONG):
                status = Status.UNKNOWN
            reasons = dict.fromkeys((*(doubt.reason for doubt in self.doubts), verdict.reason))
            reason = _joined(reasons, "; also, ")
        kind = Finding if isinstance(self.pad, PadNode) else WindowFinding
        return kind(
            where=self.pad.where,
            form=self.pad.form,
            status=status,
            reason=_joined((reason, self.remark)),
            fix=self.fix,
            source=self.pad.source,
            unmeasured=verdict.unmeasured and not self.doubts,
        )


def _joined(parts: Iterable[str], separator: str = "; ") -> str:
    return separator.join(filter(None, parts))


def plan(pad: PadNode, facts: Analysis, backend: Backend, acceptance: Acceptance) -> Plan:
    site = pad.site
    if site is None:
        unknown = Verdict(Status.UNKNOWN, pad.unread)
        return Plan(pad, unknown, unknown)
    limit = worst(_limits(pad, site, facts, backend, acceptance))
    fault = worst(_faults(pad, site, facts, backend))
    precaution = worst(backend.precautions(site))
    if fault.runs and precaution.runs and site.spec.active:
        return _simplify_widths(Plan(pad, limit, limit), pad, site, facts, backend)
    before = worst([fault, limit])
    found = _rewrite(Plan(pad, before, limit), pad, site, facts, backend)
    if precaution.runs or not before.runs:
        return found
    # Only another release of the target fails. That is worth a rewrite, or else a finding.
    if found.write is None:
        return replace(found, before=precaution, after=precaution)
    return replace(found, before=replace(precaution, status=Status.RUNS), after=RUNS)


def _limits(
    pad: PadNode, site: Site, facts: Analysis, backend: Backend, acceptance: Acceptance
) -> Iterator[Verdict]:
    """What no rewrite can mend."""
    yield acceptance.weigh(backend.limits(site))
    yield from setting_limits(pad, facts, backend)
    if backend.float32_remainders and LARGE_DIVISION in pad.spelling.width_operators:
        yield Verdict(Status.UNKNOWN, "divides in float32, and a dividend may pass 2**24")
    for operator in sorted(backend.misjudged_lengths & _sources_of_lengths(pad, site, facts)):
        yield Verdict(Status.UNKNOWN, f"may read a wrong length from the result of {operator}")


def _sources_of_lengths(pad: PadNode, site: Site, facts: Analysis) -> set[str]:
    """The operators from whose results the pad's lengths and widths are read."""
    used = (unknown for size in (*site.shape, *pad.widths) for unknown in unknowns(size))
    origins = (facts.origins.get(unknown) for unknown in used)
    producers = (origin.value.producer() for origin in origins if isinstance(origin, Dimension))
    return {node.op_type for node in producers if node is not None}


def _faults(pad: PadNode, site: Site, facts: Analysis, backend: Backend) -> Iterator[Verdict]:
    """What a rewrite can mend."""
    yield from backend.faults(site, pad.spelling, facts.opset)
    for operator in sorted(backend.faulty_in_widths & pad.spelling.width_operators):
        yield Verdict(Status.CONDITIONAL, f"may get a width wrong that {operator} computes")
    data = pad.node.inputs[0]
    assert data is not None
    yield backend.behind(site, data)
    yield _merged_into_readers(pad, site, facts, backend)


def setting_limits(
    pad: PadNode | WindowNode, facts: Analysis, backend: Backend
) -> Iterator[Verdict]:
    """What the node's place decides: a body around it, an If in front of it, or the opset."""
    yield from map(backend.runs_body, pad.enclosing)
    data = next(iter(pad.node.inputs), None)
    if not backend.grows_behind_if and data is not None and facts[data].follows_an_if:
        shape = facts[data].shape
        if not (facts.fixed_inputs and shape is not None and is_known(*shape)):
            yield unmeasured("may lose the data of a dynamic tensor that grows behind an If")
    if facts.opset < backend.first_opset:
        yield refused(f"takes no model before opset {backend.first_opset}")


def without_functions(found: Plan, inside_one: bool) -> Plan:
    """The plan for a model that calls a local function, on a target that has none."""
    if found.pad.site is None:
        return found
    inline = "inline its function" if inside_one else "inline the model's functions"
    fix = _joined((inline, found.fix), ", then ")
    return replace(found, before=refused("has no local functions"), fix=fix, inlines=True)


def _merged_into_readers(pad: PadNode, site: Site, facts: Analysis, backend: Backend) -> Verdict:
    """What goes wrong when the target merges a native Pad into a node behind it."""
    verdicts = []
    for reader in _readers(pad.node):
        if reader in facts.windows:
            with contextlib.suppress(NotUnderstood):  # That operator's own finding is then unknown.
                verdicts.append(backend.merged(site, window_site(reader, facts)))
    return worst(verdicts)


def _readers(node: ir.Node) -> Iterator[ir.Node]:
    """The nodes that take this one's result as their data, looking through casts."""
    for reader, slot in node.outputs[0].uses():
        if slot != 0:
            continue
        if reader.op_type == "Cast":
            yield from _readers(reader)
        else:
            yield reader


def _builder(
    draft: Draft, pad: PadNode, site: Site, facts: Analysis, backend: Backend
) -> OnnxBuilder:
    needs_cast = pad.site is None or site.dtype != pad.site.dtype
    fill = Fill(pad.fill, pad.spelling.scalar_fill, needs_cast)
    origins = nearest_origins(pad.node.inputs[0], site.shape, facts.origins)
    return OnnxBuilder(draft, site, fill, origins, backend)


def _rewrite(found: Plan, pad: PadNode, site: Site, facts: Analysis, backend: Backend) -> Plan:
    carrier = backend.carriers.get(site.dtype) if site.spec.active else None
    site = replace(site, dtype=carrier or site.dtype)
    operators = backend.operators(site)
    data = pad.node.inputs[0]
    assert data is not None

    def merged(part: Site) -> Verdict:
        return _merged_into_readers(pad, part, facts, backend)

    target = capabilities_of(backend, site, data, pad.spelling.width_operators, merged, facts)
    strategy = choose(site, target)

    def write() -> tuple[Draft, list[ir.Value]]:
        draft = Draft(facts.opset, backend.first_concat, operators)
        builder = _builder(draft, pad, site, facts, backend)
        try:
            if carrier is None:
                return draft, [emit(strategy, site, builder, data)]
            carried = draft.op("Cast", data, to=element_type(carrier), since=6)
            return draft, [draft.op("Cast", emit(strategy, site, builder, carried), to=pad.dtype)]
        except Inexpressible:
            draft.discard()
            raise

    may_lack_an_operator = facts.opset < COMPLETE_OPSET or not site.dtype or operators is not None
    if may_lack_an_operator:
        try:
            trial, _ = write()
        except Inexpressible as obstacle:
            stuck = replace(found.before, reason=_joined((found.before.reason, str(obstacle))))
            return Plan(pad, stuck, stuck)
        trial.discard()
    after = worst([found.after, *_rewrite_faults(pad, site, strategy, backend)])
    fix = strategy.describe()
    if carrier is not None:
        fix = f"cast to {carrier}, then {fix}"
    return replace(found, after=after, fix=fix, write=write)


def _rewrite_faults(
    pad: PadNode, site: Site, strategy: Strategy, backend: Backend
) -> Iterator[Verdict]:
    """What may still go wrong in the nodes that replace the pad."""
    computed = pad.spelling.width_operators
    needs_new_widths = backend.static_graph or computed & backend.faulty_in_widths
    if needs_new_widths and any(fact.opaque for fact in pad.operands):
        doubt = "its widths are computed from a shape in a way that was not understood"
        yield Verdict(Status.UNKNOWN, doubt)
    if computed and not backend.empty_gathers:
        result = site.spec.output_shape(site.shape, site.sizes)
        gathered = _axes_by(strategy, Rung.GATHER)
        if not all(site.sizes.proves(1, result[each.axis]) for each in gathered):
            fault = "may crash at a fixed size at which the crop leaves nothing"
            yield Verdict(Status.CONDITIONAL, fault)
    if backend.float32_remainders:
        for each in _axes_by(strategy, Rung.BORDERS, Rung.GATHER):
            widest = site.sizes.maximum(each.before, each.after)
            if each.mode in ("reflect", "wrap") and site.sizes.proves(_WIDEST_IN_FLOAT32, widest):
                yield Verdict(
                    Status.UNKNOWN, "takes remainders in float32, and a border passes 2**23"
                )


def _axes_by(strategy: Strategy, *rungs: Rung) -> list[AxisPad]:
    return [each for step in strategy.steps if step.rung in rungs for each in step.spec.axes]


def _simplify_widths(
    found: Plan, pad: PadNode, site: Site, facts: Analysis, backend: Backend
) -> Plan:
    """Leave the pad as it is, and compute its widths in fewer nodes if that is worthwhile."""
    if pad.spelling.literal_widths:
        return found
    old_widths = pad.node.inputs[1]
    assert old_widths is not None

    def write() -> tuple[Draft, list[ir.Value]]:
        draft = Draft(facts.opset)
        return draft, [_builder(draft, pad, site, facts, backend).integers.vector(pad.widths)]

    trial, _ = write()
    trial.discard()
    if is_known(*pad.widths):
        fix, least_nodes = "fold the widths into a constant", 1
    else:
        fix = "compute the widths in fewer nodes"
        least_nodes = len(trial.nodes) + _WORTHWHILE_SAVING
    if not _takes_at_least(least_nodes, old_widths, facts):
        return found
    return replace(found, fix=fix, write=write, widths_only=True)


def _takes_at_least(count: int, value: ir.Value, facts: Analysis) -> bool:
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
