"""The window operators on which a target's rules were measured.

A rule that comes from runs, and not from a proof, says nothing of a form unlike those that ran. The
fuzzer draws its windows from this same region, so widening it is tested by `make fuzz`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from anypad.core.sizes import Size
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Verdict
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.windows.reader import Operand, WindowSite

OUTPUT_SHAPE_SLACK = 2
"""How far a measured `output_shape` lies from the input's length times the stride."""


@dataclass(frozen=True)
class Extent:
    """The largest values that were measured on an axis."""

    kernel: int
    stride: int
    reach: int
    """The kernel's length with its dilation."""


@dataclass(frozen=True)
class MeasuredRegion:
    """Each table gives the extent for a number of spatial axes."""

    convolutions: Mapping[int, Extent]
    transposed: Mapping[int, Extent]
    pools: Mapping[int, Extent]

    def extent(self, op: str, rank: int) -> Extent | None:
        if op == "ConvTranspose":
            return self.transposed.get(rank)
        if op.endswith("Pool"):
            return self.pools.get(rank)
        return self.convolutions.get(rank)

    def verdict(self, site: WindowSite) -> Verdict:
        for form in self._unmeasured_forms(site):
            return unmeasured(f"was not measured on {form}")
        return RUNS

    def _unmeasured_forms(self, site: WindowSite) -> Iterator[str]:
        rank = len(site.slides)
        extent = self.extent(site.op, rank)
        if extent is None:
            yield f"a {site.op} over {rank} axes"
            return
        if site.weights is Operand.RUN_TIME:
            yield "weights that are computed at run time"
        for _, slide, length in site.axes:
            if slide.kernel > extent.kernel:
                yield f"a kernel longer than {extent.kernel}"
            if slide.stride > extent.stride:
                yield f"a stride over {extent.stride}"
            if slide.reach > extent.reach:
                yield f"a dilated kernel that spans more than {extent.reach}"
            if max(slide.before, slide.after) > widest_padding(slide):
                yield "`pads` that are wider than a window and a stride"
            if slide.output_padding >= slide.stride:
                yield "an `output_padding` of a stride or more"
            if slide.output_length is not None and not _is_near_same(site, slide, length):
                yield "an `output_shape` that is far from the length times the stride"


def _is_near_same(site: WindowSite, slide: Slide, length: Size) -> bool:
    distance = slide.transposed_length(length) - length * slide.stride
    proves = site.sizes.proves
    return proves(-OUTPUT_SHAPE_SLACK, distance) and proves(distance, OUTPUT_SHAPE_SLACK)


def widest_padding(slide: Slide) -> int:
    """The widest side that was measured. An audio codec's last window needs nearly this much."""
    return int(slide.reach + slide.stride)


def unmeasured(reason: str) -> Verdict:
    """An unknown verdict that a passing verification of the model clears."""
    return Verdict(Status.UNKNOWN, f"{reason}, so verify this model", unmeasured=True)
