"""Define `Backend`: what anypad needs to know of a target that reads ONNX files."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir as ir

from anypad.core.sizes import is_known
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, worst
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.windows.measured import MeasuredRegion
from anypad.onnx_graph.windows.reader import WindowSite

NARROW_64, NARROW_16 = "64-bit", "16-bit"
Session: TypeAlias = Callable[[dict[str, Any]], list[Any]]
"""A loaded model: from its inputs by name to its outputs."""


class Gate(Enum):
    """How the nodes fail that refuse an input outside the declared range.

    All but the first make a factor of 1 for the input, whose fixed axes a compiler still knows.
    """

    RESHAPE = auto()
    """The input itself is reshaped to the wrong number of elements. That copies nothing."""
    INDEX = auto()
    """An index is out of bounds. OpenVINO does not check a shape again once it has failed."""
    VOLUME = auto()
    """The factor is reshaped to the wrong number of elements, where no index is checked."""
    ALLOCATION = auto()
    """A tensor is too large to allocate, where no shape is checked either."""


@dataclass(frozen=True)
class Backend:
    name: str
    basis: str
    runtime: str | None
    """The runtime that can verify it. None for a target known from its documentation alone."""
    faults: Callable[[Site, Spelling, int], Iterable[Verdict]]
    """What goes wrong with a Pad node at an opset. A rewrite can mend these."""
    limits: Callable[[Site], Verdict]
    """What goes wrong with such data in every operator. No rewrite can mend that."""
    window_faults: Callable[[WindowSite], Iterable[Verdict]]
    """What goes wrong with a convolution or a pool in this form."""
    window_limits: Callable[[WindowSite], Verdict] = lambda site: RUNS
    """What is in doubt for a convolution or a pool in each of its forms."""
    runs_body: Callable[[ir.Node], Verdict] = lambda node: RUNS
    """Whether it gets as far as a pad inside this If, Loop or Scan."""
    grows_behind_if: bool = True
    """Whether it keeps its data when a dynamic tensor behind an If needs more memory."""
    runs_functions: bool = True
    static_graph: bool = False
    """It compiles shapes ahead of the run, and cannot use a tensor of integers as a size."""
    first_concat: int = 1
    """The oldest opset at which it has Concat."""
    carriers: Mapping[str, str] = field(default_factory=dict)
    """For a dtype that it cannot pad, a wider one that holds every value."""
    notes: tuple[str, ...] = ()
    """What every report for this target says."""
    float32_remainders: bool = False
    """It takes the remainder of integers in float32."""
    divides_by_reciprocal: bool = False
    """It computes `a / b` of floats as `a * (1 / b)`."""
    first_opset: int = 1
    operators: Callable[[Site], frozenset[str] | None] = lambda site: None
    """Which of a rewrite's operators it has for such data. None if it has them all."""
    precautions: Callable[[Site], Iterable[Verdict]] = lambda site: ()
    """What goes wrong in its other releases. `fix` mends these too."""
    merged: Callable[[Site, WindowSite], Verdict] = lambda pad, window: RUNS
    """What goes wrong when it merges a native Pad into the window operator behind it."""
    behind: Callable[[Site, ir.Value], Verdict] = lambda pad, data: RUNS
    """What goes wrong when it merges a native Pad with the operators that compute its data."""
    empty_gathers: bool = True
    """Whether it survives a Gather of nothing once the sizes are fixed."""
    faulty_in_widths: frozenset[str] = frozenset()
    """The operators that it gets wrong on the way from a shape to a width."""
    misjudged_lengths: frozenset[str] = frozenset()
    """The operators for whose results it may give a wrong `Shape`."""
    folds_shapes: bool = False
    """It may replace a Shape node by what ONNX's inference says."""
    fixed_sizes: bool = False
    """It wants the size of each dynamic axis when it loads the model."""
    half_precision: bool = False
    """It holds floats in 16 bits."""
    gate: Gate = Gate.RESHAPE
    """How a file for it refuses the sizes outside its range."""
    load: Callable[[Path], Session] | None = None
    """Opens a file on its runtime, or on its stand-in. For a worker process only."""
    measured: MeasuredRegion | None = None
    """Where `window_faults` holds, if it comes from runs alone. Any other window is unknown."""

    def judge_window(self, site: WindowSite) -> Verdict:
        coverage = RUNS if self.measured is None else self.measured.verdict(site)
        return worst([*self.window_faults(site), coverage])


def refused(reason: str) -> Verdict:
    return Verdict(Status.REFUSED, reason)


def has_run_time_widths(site: Site) -> bool:
    return not is_known(*site.spec.widths)


def mode_of(site: Site) -> str:
    """An ONNX Pad has one mode."""
    return site.spec.axes[0].mode if site.spec.axes else "constant"
