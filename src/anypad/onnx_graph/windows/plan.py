"""What to do about one convolution or pool on one target."""

from dataclasses import replace

from anypad.core.sizes import is_known
from anypad.core.spec import PadSpec
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, worst
from anypad.onnx_graph.acceptance import Acceptance
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.analysis.windows import QUANTIZED
from anypad.onnx_graph.backend import Backend
from anypad.onnx_graph.plan import Plan, in_its_setting
from anypad.onnx_graph.windows.ambiguities import open_points
from anypad.onnx_graph.windows.equivalents import forms
from anypad.onnx_graph.windows.reader import WindowNode
from anypad.onnx_graph.windows.writer import FormWriter
from anypad.onnx_graph.writing.draft import Inexpressible


def plan_window(
    window: WindowNode, facts: Analysis, backend: Backend, acceptance: Acceptance
) -> Plan:
    if (site := window.site) is None:
        unknown = Verdict(Status.UNKNOWN, window.unread)
        return Plan(window, unknown, unknown)
    # A type that no rule gave says nothing of the padding, which is the same for every type.
    # Whether there is a quantized convolution is a matter for the target's window faults.
    dtype = site.dtype if site.dtype and site.op not in QUANTIZED else "float32"
    data = Site(PadSpec(()), site.shape, dtype, sizes=site.sizes)
    limit = worst([acceptance.weigh(backend.limits(data)), *in_its_setting(window, facts, backend)])
    fault = worst(backend.window_faults(site))
    found = Plan(window, worst([fault, limit]), limit, remark=open_points(site))
    if fault.runs:
        return found
    obstacle = RUNS
    for form in forms(site):
        if not (obstacle := worst(backend.window_faults(form.site))).runs:
            continue
        writer = FormWriter(window, form, facts, backend)
        try:
            writer.write()[0].discard()
        except Inexpressible as error:
            obstacle = Verdict(fault.status, str(error))
            continue
        after = worst([limit, *(acceptance.weigh(backend.limits(pad)) for pad in writer.pads)])
        pads = [pad for each in writer.pads for pad in each.spec.axes]
        computes = not all(is_known(pad.before, pad.after) for pad in pads)
        return replace(
            found, after=after, fix=writer.describe(), write=writer.write, computes_widths=computes
        )
    reasons = dict.fromkeys((found.before.reason, obstacle.reason))
    stuck = replace(worst([found.before, obstacle]), reason="; ".join(reasons))
    return replace(found, before=stuck, after=stuck)
