"""Run a model's indices that come from floats at every size, since a sample would miss them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from anypad.capture import hooks
from anypad.capture.programs import Captured
from anypad.capture.source_lines import line_of
from anypad.core.errors import PadError
from anypad.lowering.report import Finding, Status
from anypad.program.float_indices import rounded_floats
from anypad.sizes.prover import Point
from anypad.verify.inputs import made_up_calls
from anypad.verify.loop import Evidence
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.program_sizes import space_of_inputs
from anypad.verify.modules.tensors import flat_outputs
from anypad.verify.reference import Trial
from anypad.verify.space import Space
from anypad.verify.verdict import Judge

MOST_SIZES = 2**12
_MOST_ELEMENTS = 2**28
"""The limit for the inputs of all the runs together."""
_WAY_OUT = "compute them with // and %"


def check_rounded_floats(
    captured: Captured, examples: Examples, evidence: Evidence
) -> Iterator[Finding | str]:
    found = rounded_floats(captured)
    if not found:
        return
    nodes, space = list(found), space_of_inputs(captured)

    def finding(status: Status, reason: str, output: int | None = None) -> Finding:
        source = line_of(nodes[output or 0])
        reason = f"it rounds floats that come from a size, {reason}; {_WAY_OUT}"
        return Finding(where="indices", form="", status=status, reason=reason, source=source)

    points = _every_size(space, set(found.values()))
    if points is None:
        yield finding(Status.UNKNOWN, "and the range has too many sizes to try them all")
        return
    try:
        probe = evidence.runtime.with_outputs(nodes)
    except PadError:
        probe = None
    if probe is None:
        yield finding(Status.UNKNOWN, "which could not be run alone at every size")
        return
    module = hooks.with_outputs(captured.program, nodes).module(check_guards=False)
    trials = []
    for point in points:
        *_, call = made_up_calls(examples.inputs, point, space.label(point), turn=2)
        args, kwargs = examples.arguments(call)
        trials.append(Trial(call, flat_outputs(module(*args, **kwargs))))
    outcome = Judge(probe, evidence.worker).run(trials, "running its indices at every size")
    if outcome.runs:
        yield f"The indices that it rounds from floats were right at all {len(trials)} sizes."
    else:
        status = Status.CONDITIONAL if outcome.status is Status.WRONG else Status.UNKNOWN
        yield finding(status, f"and {outcome.reason}", outcome.output)


def _every_size(space: Space, groups: set[frozenset[Any]]) -> list[Point] | None:
    """Each combination of the sizes in a group, with the other axes short. None if too many."""
    shortest = {symbol: axis.low for symbol, axis in space.axes.items()}
    points: dict[tuple[int, ...], Point] = {}
    for group in groups:
        axes = {symbol: space.axes[symbol] for symbol in group}
        counts = ((axis.high - axis.low) / axis.multiple + 1 for axis in axes.values())
        if math.prod(counts) > MOST_SIZES:
            return None
        columns = (axis.between(axis.low, int(axis.high)).tolist() for axis in axes.values())
        for sizes in itertools.product(*columns):
            point = space.near(shortest | dict(zip(axes, sizes, strict=True)), keep=axes)
            if point is not None:
                points[tuple(point.values())] = point
    fits = sum(map(space.elements, points.values())) <= _MOST_ELEMENTS
    return list(points.values()) if fits else None
