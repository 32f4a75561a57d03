"""Targets known from their documentation and source alone. None of them has been run.

Their rewrites are verified on ONNX Runtime, so each also keeps clear of that runtime's faults.
"""

from collections.abc import Iterable, Iterator

from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx_graph.windows.ambiguities import open_points
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.targets import onnxruntime


def undocumented(site: WindowSite) -> Iterator[Verdict]:
    """What runtimes differ on is not taken for granted of one that has not been run."""
    if open_points(site) or any(slide.output_length is not None for slide in site.slides):
        yield Verdict(Status.UNKNOWN, "does not document how it reads this padding")
    yield from as_undocumented(onnxruntime.window_faults(site))


def as_undocumented(verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
    for verdict in verdicts:
        if not verdict.runs:
            yield Verdict(Status.UNKNOWN, f"is not documented; ONNX Runtime {verdict.reason}")


def documented_types(site: Site, *types: str) -> Verdict:
    if site.dtype in types:
        return RUNS
    return Verdict(Status.UNKNOWN, f"{site.dtype or 'untyped'} data is not documented")
