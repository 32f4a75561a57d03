"""The one way from a torch module to any target: capture, convert, verify, report."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from anypad.capture import source_lines
from anypad.capture.announcements import announcements
from anypad.capture.declarations import as_dims
from anypad.capture.failures import explained
from anypad.capture.foreign_programs import Ranges, read_program
from anypad.capture.programs import Captured
from anypad.capture.tracing import capture, check_call
from anypad.conversion import regions
from anypad.core.errors import PadError
from anypad.lowering.report import BRANCH, CAPTURE, Finding, Report, Status
from anypad.program import rewrites
from anypad.program.known_lengths import with_known_lengths
from anypad.program.range_guard import StoredRanges
from anypad.program.stored_writes import state_of
from anypad.sizes.expressions import Expr
from anypad.targets import Target
from anypad.targets.common.interface import TIME_LIMIT, Built, Region, Source
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.state import announce_state, state_reason
from anypad.verify.runtime import Call

PASSES: tuple[Callable[[Captured], Captured], ...] = (rewrites.rewritten,)
"""Rewrites of the captured program, run in this order for every target before its converter."""

_progress = logging.getLogger("anypad.verify")


def of_module(
    target: Target,
    module: Any,
    args: Any,
    kwargs: Any,
    dynamic_shapes: Any,
    may_split: bool = False,
) -> Source:
    """Capture a module for a target.

    With `may_split`, a branch that cannot be merged gets a capture for each of its sides.
    """
    check_call(module, args)
    _progress.info("capturing the module")
    with explained():  # A ShapesCollection knows only the example's own tensors.
        dynamic_shapes = as_dims(module, args, dict(kwargs or {}), dynamic_shapes)

    def capture_at(args: Any, kwargs: Any, given: Sequence[Expr] = ()) -> Source:
        with explained(), torch.no_grad():  # as the module runs when it is compared
            captured = capture(module, args, kwargs, dynamic_shapes, {}, tidy=True, given=given)
        examples = Examples(captured, (args, kwargs or {}))
        announce_state(captured, examples, module)
        return Source(target, captured, examples, module)

    source = capture_at(args, kwargs)
    if not (may_split and target.picks_a_graph and source.captured.guards.branches()):
        return source
    inputs_only = capture(module, args, kwargs, dynamic_shapes, {}, inputs_only=True)
    return regions.split(source, inputs_only, capture_at)


def of_program(
    target: Target,
    program: ExportedProgram,
    example: tuple[Any, Any] | None = None,
    dynamic_shapes: Any = None,
    ranges: Ranges | None = None,
) -> Source:
    """Read an exported program. Without an example, its own is brought to a declared size."""
    captured = read_program(program, dynamic_shapes, ranges)
    for name, node in state_of(program).items():
        line = source_lines.line_of(node)
        captured.guards.note_unknown(state_reason(name), line)
    return Source(target, captured, Examples(captured, example), program.module())


def check(source: Source, options: dict[str, Any] | None = None) -> Report:
    """What the target's own converter does with each pad, and what `build` writes instead."""
    source = _rewritten(source)
    return with_capture(
        source.target.converter().check(source, dict(options or {})), source.captured
    )


def build(source: Source, options: dict[str, Any]) -> Built:
    _progress.info("converting for %s", source.target.name)
    if source.regions:
        built = _build_regions(source, options)
    else:
        built = _rewritten(source).build(options)
        built.report = with_capture(built.report, source.captured)
    built.report = _with_lines(built.report, source)
    return built


def load(source: Source, path: Path) -> Built:
    """A model that was converted before."""
    _require_model(source.target, path)
    built: Built = source.target.converter().load(source, path)
    built.report = with_capture(built.report, source.captured)
    return built


def stored_ranges(target: Target, path: Path) -> StoredRanges:
    """The sizes that a saved model was made for."""
    _require_model(target, path)
    ranges: StoredRanges = target.converter().stored_ranges(path)
    return ranges


def verify(built: Built, given: Sequence[Call], time_limit: float = TIME_LIMIT) -> Report:
    return _with_lines(built.verify(given, time_limit), built.source)


def _with_lines(report: Report, source: Source) -> Report:
    """A doubt that no one operator is known to cause points at the module's `forward`."""
    line = source_lines.forward_line(source.reference)
    findings = tuple(
        each if each.source or each.status is Status.RUNS else replace(each, source=line)
        for each in report.findings
    )
    return replace(report, findings=findings)


def _require_model(target: Target, path: Path) -> None:
    if not path.exists():
        raise PadError(f"cannot read {str(path)!r}: there is no such file")
    if target.suffixes and path.suffix not in target.suffixes:
        suffixes = " or ".join(target.suffixes)
        raise PadError(f"cannot read {str(path)!r}: a model for this target ends in {suffixes}")


def _build_regions(source: Source, options: dict[str, Any]) -> Built:
    sources = (region.source for region in source.regions)
    first, *others = (replace(each, captured=with_known_lengths(each.captured)) for each in sources)
    parts = [_rewritten(first).build(options)]
    try:
        parts += [_rewritten(each).build(options) for each in others]
        built: Built = source.target.converter().join(source, parts)
    except PadError as error:
        report = with_capture(parts[0].report, first.captured)
        note = f"The other sizes were captured, but not converted: {error}"
        parts[0].report = replace(report, notes=(*report.notes, note))
        return parts[0]
    reports = [with_capture(built.report, source.captured)]
    for region, part in zip(source.regions, parts, strict=True):
        findings = (*_of_regions(region), *_of_capture(region.source.captured, with_range=False))
        reports.append(replace(part.report, findings=(*findings, *part.report.findings)))
    note = (
        f"The file picks one of {len(parts)} graphs by the inputs' sizes. If the module changes "
        "itself at some size, the file does at each size what a fresh copy does."
    )
    built.report = Report.joined([*reports, replace(built.report, notes=(note,))])
    return built


def _of_regions(region: Region) -> Iterator[Finding]:
    for branch in region.branches:
        reason = f"captured apart for `{region.source.captured.sizes.words(branch.condition)}`"
        yield Finding(
            where=BRANCH, form="", status=Status.RUNS, reason=reason, source=branch.source
        )


def _rewritten(source: Source) -> Source:
    captured = source.captured
    for rewrite in PASSES:
        captured = rewrite(captured)
    return replace(source, captured=captured)


def with_capture(report: Report, captured: Captured) -> Report:
    findings = (*_of_capture(captured), *report.findings)
    return replace(report, findings=findings, notes=(*_proved(captured), *report.notes))


def _of_capture(captured: Captured, with_range: bool = True) -> Iterator[Finding]:
    for source in dict.fromkeys(each.source for each in captured.merged):
        first, *others = (each for each in captured.merged if each.source == source)
        again = f", and {len(others)} more times at this line" if others else ""
        reason = f"merged for `{captured.sizes.words(first.cases[0])}`{again}"
        yield Finding(where=BRANCH, form="", status=Status.RUNS, reason=reason, source=source)
    for doubt in announcements(captured.guards, with_range):
        status = Status.UNKNOWN if doubt.breaks_at is None else Status.CONDITIONAL
        yield Finding(
            where=CAPTURE, form="", status=status, reason=doubt.words, source=doubt.source
        )


def _proved(captured: Captured) -> Iterator[str]:
    sizes = captured.sizes
    ranges = ", ".join(sizes.ranges())
    if ranges:
        yield f"Proved for {ranges}: the padding and the size branches, except as listed."
    limits = dict.fromkeys(map(sizes.words, captured.guards.limits()))
    if limits:
        yield f"The module itself takes only sizes where {'; '.join(limits)}."
