"""Split the declared sizes into regions, each of which takes one path through the module.

A branch that cannot be merged leaves a capture that is right for some sizes only. The module is
then captured again at one of the others, until every size has a capture.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from anypad.capture.programs import Captured
from anypad.core.errors import PadError
from anypad.program.range_guard import can_check
from anypad.sizes.expressions import Expr
from anypad.sizes.prover import Point
from anypad.targets.common.interface import Region, Source
from anypad.verify.inputs import made_up_calls
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.program_sizes import space_of_inputs
from anypad.verify.space import Space, holding

MOST_REGIONS = 12
_SAMPLES = 2**12
_LEAST_SHARE = 1 / (2 * MOST_REGIONS)
"""If no region has this share of the sizes, there would be too many regions."""

_progress = logging.getLogger("anypad.verify")


def split(
    first: Source,
    inputs_only: Captured,
    capture_at: Callable[[Any, Any, Sequence[Expr]], Source],
) -> Source:
    """A source with regions, or `first` as it was if few enough of them cannot be captured.

    Args:
        first: The capture at the user's example.
        inputs_only: A capture with the same inputs that assumes nothing.
        capture_at: Captures the args and kwargs, for the sizes that meet some conditions.
    """
    examples = Examples(inputs_only, first.examples.arguments(first.examples.example))
    space = space_of_inputs(inputs_only)
    sample = _sample(space)
    sources: list[Source] = [first]
    rests: list[Expr] = []
    shares = []
    while True:
        rests.append(sources[-1].captured.guards.other_paths())
        if not can_check(inputs_only, rests[-1]):
            return first
        left = sympy.And(*rests)
        if space.domain.possible(left) is False:
            break
        is_left = holding([left, *space.conditions], sample)
        shares.append(np.mean(~holding(rests[-1:], sample) & holding(rests[:-1], sample)))
        hopeless = len(sources) > 1 and max(shares) < _LEAST_SHARE
        point = _typical(sample, is_left) or _any_size(space, left)
        if point is None or hopeless or len(sources) == MOST_REGIONS:
            return first
        _progress.info("capturing the module at %s", space.label(point))
        *_, call = made_up_calls(examples.inputs, point, "", turn=2)
        try:
            sources.append(capture_at(*examples.arguments(call), tuple(rests)))
        except PadError:  # The first capture's own doubt says where it ends.
            return first
    regions = tuple(
        Region(source, ~rest, source.captured.guards.branches())
        for source, rest in zip(sources, rests, strict=True)
    )
    return replace(first, captured=inputs_only, examples=examples, regions=regions)


def _sample(space: Space) -> dict[Expr, Any]:
    """Random sizes of each axis."""
    random = np.random.default_rng(0)
    sample = {}
    for symbol, axis in space.axes.items():
        high = min(axis.high, 4 * max(axis.example or 0, axis.low) + 64)
        sample[symbol] = random.choice(axis.between(axis.low, int(high)), _SAMPLES)
    return sample


def _typical(sample: dict[Expr, Any], wanted: Any) -> Point | None:
    """A fairly large one. At a small size, torch would take more paths for lengths of 1."""
    (rows,) = np.nonzero(wanted)
    if not rows.size:
        return None
    sizes = np.stack(list(sample.values()), 1)[rows]
    row = np.argsort(sizes.prod(1, dtype=float), kind="stable")[3 * len(rows) // 4]
    return dict(zip(sample, sizes[row].tolist(), strict=True))


def _any_size(space: Space, condition: Expr) -> Point | None:
    found = space.domain.witness(condition)
    if found is None:
        return None
    usual = {symbol: axis.example or axis.low for symbol, axis in space.axes.items()}
    return space.near(usual | found, keep=found)
