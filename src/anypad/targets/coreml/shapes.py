"""The input shapes that a Core ML model accepts, and a sample of them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from anypad.targets.coreml.lengths import INT32_MAX

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
"""One shape an input."""


@dataclass(frozen=True)
class Accepted:
    """The shapes of one input: a list of them, or else a range on each axis."""

    listed: Shapes = ()
    ranges: tuple[tuple[int, int], ...] = ()

    def holds(self, shape: tuple[int, ...]) -> bool:
        if self.listed:
            return shape in self.listed
        return len(shape) == len(self.ranges) and all(
            low <= n <= high for n, (low, high) in zip(shape, self.ranges, strict=True)
        )

    @property
    def count(self) -> int:
        """How many steps `at` takes from the smallest shape to the largest."""
        return len(self.listed) or max((high - low + 1 for low, high in self.ranges), default=1)

    def at(self, step: int, stagger: int = 0) -> tuple[int, ...]:
        """`step` above the smallest shape, and each later flexible axis `stagger` more."""
        if self.listed:
            return self.listed[min(step, len(self.listed) - 1)]
        steps = itertools.count(step, stagger)
        return tuple(
            low if low == high else min(low + next(steps), high) for low, high in self.ranges
        )


def accepted_shapes(spec: Any) -> list[Accepted] | None:
    """From a model's description. None if an input is not an array."""
    found = []
    for feature in spec.description.input:
        if not feature.type.HasField("multiArrayType"):
            return None
        array = feature.type.multiArrayType
        ranges = tuple(
            (int(each.lowerBound), int(each.upperBound) if each.upperBound > 0 else INT32_MAX)
            for each in array.shapeRange.sizeRanges
        )
        listed = tuple(tuple(each.shape) for each in array.enumeratedShapes.shapes)
        found.append(Accepted(listed, ranges or tuple((n, n) for n in array.shape)))
    return found


def takes(accepted: list[Accepted], shapes: Shapes) -> bool:
    return len(shapes) == len(accepted) and all(map(Accepted.holds, accepted, shapes))


def shapes_at(accepted: list[Accepted], step: int, stagger: int = 0) -> Shapes:
    return tuple(each.at(step, stagger) for each in accepted)


def rising(accepted: list[Accepted]) -> Iterator[Shapes]:
    """From the smallest shapes to the largest, a step at a time."""
    for step in range(max((each.count for each in accepted), default=1)):
        yield shapes_at(accepted, step)


def staggered(accepted: list[Accepted], step: int) -> Iterator[Shapes]:
    """With one input larger than the others. Enumerated shapes come only in their given sets."""
    for ahead in (each for each in accepted if not each.listed):
        yield tuple(each.at(step + 3 * (each is ahead)) for each in accepted)


def between(accepted: list[Accepted], periods: Iterable[int]) -> list[Shapes]:
    """The widest axis around each period's first multiple, then at and between powers of 2."""
    low, high = max(
        (ends for each in accepted if not each.listed for ends in each.ranges),
        key=lambda ends: ends[1] - ends[0],
        default=(1, 1),
    )
    lengths = [-(-low // period) * period + by for period in periods for by in (-1, 0, 1)]
    lengths += [factor << power for power in range(30) for factor in (2, 3)]
    return [shapes_at(accepted, n - low) for n in sorted(set(lengths)) if low < n < high]


def largest(accepted: list[Accepted]) -> list[Shapes]:
    """The two largest. There are none if an axis has no upper bound."""
    if any(high >= INT32_MAX for each in accepted for _, high in each.ranges):
        return []
    count = max((each.count for each in accepted), default=1)
    return [shapes_at(accepted, max(count - back, 0)) for back in (2, 1)]


def elements(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes)


def in_words(shapes: Shapes) -> str:
    return " and ".join(map(str, shapes))
