"""What to do about one pad on one target. `check` prints it and `fix` commits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from anypad.core.sizes import is_known
from anypad.lowering.choose import choose
from anypad.lowering.emit import emit
from anypad.lowering.report import Finding, Status
from anypad.lowering.target import RUNS, Operator, Site, Target, Verdict, worst
from anypad.lowering.words import describe
from anypad.onnx.acceptance import Acceptance
from anypad.onnx.analysis.facts import LARGE_DIVISION
from anypad.onnx.analysis.walk import Analysis
from anypad.onnx.reader import PadNode, Spelling
from anypad.onnx.targets.profile import Profile, refused
from anypad.onnx.writing.builder import OnnxBuilder, element_type
from anypad.onnx.writing.draft import COMPLETE_OPSET, Draft, Inexpressible

# Reading anypad's own nodes back may find a node or two to spare, and a second fix must rest.
_WORTHWHILE_SAVING = 3
_WRITTEN_AS: dict[Operator, str] = {"slice": "Slice", "repeat": "Expand"}


@dataclass(frozen=True)
class Plan:
    pad: PadNode
    before: Verdict
    after: Verdict
    fix: str = ""
    write: Callable[[], tuple[Draft, ir.Value]] | None = None
    """Writes what takes the place of the pad's output or, with `widths_only`, of its widths."""
    widths_only: bool = False
    doubts: Sequence[Verdict] = ()
    """Signs that the pad is not the one that the user wrote."""

    def finding(self, fixed: bool) -> Finding:
        pad, verdict = self.pad, self.after if fixed else self.before
        status, reason = verdict.status, verdict.reason
        if fixed and verdict.runs and not self.before.runs:
            reason = f"before the fix: {self.before.reason}"
        if self.doubts:
            status = status if status in (Status.REFUSED, Status.WRONG) else Status.UNKNOWN
            reasons = dict.fromkeys((*(doubt.reason for doubt in self.doubts), verdict.reason))
            reason = "; also, ".join(filter(None, reasons))
        if pad.site is None:
            form = str(pad.mode)
        elif not pad.spelling.constant_axes:
            form = f"{pad.mode}: axes given at run time"
        else:
            form = describe(pad.site)
        return Finding(
            where=pad.where,
            form=form,
            status=status,
            reason=reason,
            fix=self.fix,
            source=pad.source,
        )


def plan(
    pad: PadNode, in_function: bool, facts: Analysis, profile: Profile, acceptance: Acceptance
) -> Plan:
    if (site := pad.site) is None:
        unknown = Verdict(Status.UNKNOWN, pad.unread)
        return Plan(pad, unknown, unknown)
    limits = [acceptance.weigh(profile.limits(site)), *map(profile.runs_body, pad.enclosing)]
    if profile.float32_remainders and LARGE_DIVISION in pad.spelling.width_operators:
        limits.append(Verdict(Status.UNKNOWN, "divides in float32, and a dividend may pass 2**24"))
    if facts.opset < profile.first_opset:
        limits.append(refused(f"takes no model before opset {profile.first_opset}"))
    limit, faults = worst(limits), list(profile.faults(site, pad.spelling, facts.opset))
    for operator in sorted(profile.faulty_in_widths & pad.spelling.width_operators):
        faults.append(
            Verdict(Status.CONDITIONAL, f"may get a width wrong that {operator} computes")
        )
    faults.append(profile.with_its_reader(pad, facts))
    fault, precaution = worst(faults), worst(profile.precautions(site))
    if fault.runs and precaution.runs and site.spec.active:
        found = _simplify_widths(Plan(pad, limit, limit), site, facts, profile)
    else:
        before = worst([fault, limit])
        found = _rewrite(Plan(pad, before, limit), site, facts, profile)
        if before.runs and not precaution.runs:
            older = replace(precaution, status=Status.RUNS)
            found = (
                replace(found, before=older, after=RUNS)
                if found.write
                else replace(found, before=precaution, after=precaution)
            )
    if in_function and not profile.runs_functions:
        fix = ", then ".join(filter(None, ("inline its function", found.fix)))
        return replace(found, before=refused("has no local functions"), fix=fix)
    return found


def _rewrite(found: Plan, site: Site, facts: Analysis, profile: Profile) -> Plan:
    pad = found.pad
    carrier = profile.carriers.get(site.dtype) if site.spec.active else None
    site = replace(site, dtype=carrier or site.dtype)
    operators, computed = profile.operators(site), pad.spelling.width_operators
    # ONNX Runtime's optimiser drops an Expand to the length 0, once sizes are fixed.
    lacks: set[Operator] = {"empty repeat", "empty border"}
    # An Expand does not load where ONNX infers, wrongly, that its data is empty.
    if facts.opset < 8 or any(facts[x].disputed for x in pad.node.inputs[:1] if x is not None):
        lacks.add("repeat")
    if operators is not None:
        lacks |= {name for name, op_type in _WRITTEN_AS.items() if op_type not in operators}
    target = Target(
        lambda part: worst(
            [
                *profile.faults(part, Spelling(width_operators=computed), facts.opset),
                *profile.precautions(part),
                profile.with_its_reader(pad, facts),
            ]
        ),
        symbolic_slices=not profile.static_graph,
        sliced_borders=not profile.static_graph,
        concat=facts.opset >= profile.first_concat,
        lacks=frozenset(lacks),
    )
    strategy = choose(site, target)

    def write() -> tuple[Draft, ir.Value]:
        draft, x = Draft(facts.opset, profile.first_concat, operators), pad.node.inputs[0]
        assert x is not None
        builder = OnnxBuilder(draft, pad, site, facts.origins, profile)
        try:
            x = draft.op("Cast", x, to=element_type(carrier), since=6) if carrier else x
            x = emit(strategy, site, builder, x)
        except Inexpressible:
            draft.discard()
            raise
        return draft, draft.op("Cast", x, to=pad.dtype) if carrier else x

    if facts.opset < COMPLETE_OPSET or not site.dtype or operators is not None:
        try:
            write()[0].discard()
        except Inexpressible as obstacle:
            reason = "; ".join(filter(None, (found.before.reason, str(obstacle))))
            stuck = replace(found.before, reason=reason)
            return Plan(pad, stuck, stuck)
    after = found.after
    if (profile.static_graph or computed & profile.faulty_in_widths) and any(
        fact.opaque for fact in pad.operands
    ):
        doubt = "its widths are computed from a shape in a way that was not understood"
        after = worst([after, Verdict(Status.UNKNOWN, doubt)])
    fix = f"cast to {carrier}, then " * bool(carrier) + strategy.describe()
    return replace(found, after=after, fix=fix, write=write)


def _simplify_widths(found: Plan, site: Site, facts: Analysis, profile: Profile) -> Plan:
    """The pad stays as it is, and the nodes that compute its widths get fewer."""
    pad = found.pad
    if pad.spelling.literal_widths or (old := pad.node.inputs[1]) is None:
        return found

    def write() -> tuple[Draft, ir.Value]:
        draft = Draft(facts.opset)
        builder = OnnxBuilder(draft, pad, site, facts.origins, profile)
        return draft, builder.integers.vector(pad.widths)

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
