"""Rules shared by the targets that are known from their source alone, and have not been run.

Their rewrites are verified on ONNX Runtime, so each also keeps clear of that runtime's faults.
"""

from collections.abc import Iterable, Iterator

from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx_graph.windows.ambiguities import describe_ambiguities
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets import onnxruntime


def window_doubts(site: WindowSite) -> Iterator[Verdict]:
    """Where runtimes differ, the reading of one that has not been run is unknown."""
    has_output_shape = any(slide.output_length is not None for slide in site.slides)
    if has_output_shape or describe_ambiguities(site):
        yield Verdict(Status.UNKNOWN, "does not document how it reads this padding")
    yield from as_undocumented(onnxruntime.window_faults(site))


def as_undocumented(faults: Iterable[Verdict]) -> Iterator[Verdict]:
    """Turn ONNX Runtime's faults into doubts about another target."""
    for fault in faults:
        if not fault.runs:
            yield Verdict(Status.UNKNOWN, f"is not documented; ONNX Runtime {fault.reason}")


def documented_types(site: Site, *types: str) -> Verdict:
    if site.dtype in types:
        return RUNS
    return Verdict(Status.UNKNOWN, f"{site.dtype or 'untyped'} data is not documented")
