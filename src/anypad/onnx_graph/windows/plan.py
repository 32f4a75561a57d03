"""Judge one convolution or pool on one target, and choose the form that `fix` writes."""

from dataclasses import replace

from anypad.core.spec import PadSpec
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, worst
from anypad.onnx_graph.acceptance import Acceptance
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.analysis.windows import QUANTIZED
from anypad.onnx_graph.backend import Backend, has_run_time_widths
from anypad.onnx_graph.plan import Plan, setting_limits
from anypad.onnx_graph.windows.ambiguities import describe_ambiguities
from anypad.onnx_graph.windows.equivalents import equivalent_forms
from anypad.onnx_graph.windows.reader import WindowNode, WindowSite
from anypad.onnx_graph.windows.writer import FormWriter
from anypad.onnx_graph.writing.draft import Inexpressible


def plan_window(
    window: WindowNode, facts: Analysis, backend: Backend, acceptance: Acceptance
) -> Plan:
    """Take the first equivalent form that runs.

    Failing that, a known fault is still worth trading for a form that was not measured, because a
    verification can clear that one.
    """
    site = window.site
    if site is None:
        unknown = Verdict(Status.UNKNOWN, window.unread)
        return Plan(window, unknown, unknown)
    data_limit = acceptance.weigh(backend.limits(_data_of(site)))
    limit = worst(
        [data_limit, backend.window_limits(site), *setting_limits(window, facts, backend)]
    )
    fault = backend.judge_window(site)
    unchanged = Plan(window, worst([fault, limit]), limit, remark=describe_ambiguities(site))
    if fault.runs:
        return unchanged

    obstacle = RUNS
    unmeasured_rewrite = None
    for form in equivalent_forms(site):
        obstacle = backend.judge_window(form.site)
        if not obstacle.runs and (fault.unmeasured or not obstacle.unmeasured):
            continue
        writer = FormWriter(window, form, facts, backend)
        try:
            trial, _ = writer.write()
        except Inexpressible as error:
            obstacle = replace(fault, reason=str(error))
            continue
        trial.discard()
        pad_limits = [acceptance.weigh(backend.limits(pad)) for pad in writer.pads]
        rewrite = replace(
            unchanged,
            after=worst([limit, obstacle, *pad_limits]),
            fix=writer.describe(),
            write=writer.write,
            computes_widths=any(map(has_run_time_widths, writer.pads)),
        )
        if obstacle.runs:
            return rewrite
        unmeasured_rewrite = unmeasured_rewrite or rewrite
    if unmeasured_rewrite is not None:
        return unmeasured_rewrite
    if fault.unmeasured:
        return replace(unchanged, after=unchanged.before)
    reasons = dict.fromkeys((unchanged.before.reason, obstacle.reason))
    stuck = replace(worst([unchanged.before, obstacle]), reason="; ".join(reasons))
    return replace(unchanged, before=stuck, after=stuck)


def _data_of(site: WindowSite) -> Site:
    """The operator's data, for the limits that a target has in every operator."""
    # An unknown type says nothing of the padding, which is the same for every type. Whether the
    # target has a quantized convolution is for its window faults to say.
    dtype = site.dtype if site.dtype and site.op not in QUANTIZED else "float32"
    return Site(PadSpec(()), site.shape, dtype, sizes=site.sizes)
