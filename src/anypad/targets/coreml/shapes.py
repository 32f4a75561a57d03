"""Read the input shapes that a Core ML model accepts."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from anypad.targets.coreml.lengths import INT32_MAX

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
"""A shape for each input."""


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


def accepted_shapes(spec: Any) -> list[Accepted] | None:
    """Read the shapes of each input from a model's description. None if one is not an array."""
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


def elements(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes)


def in_words(shapes: Shapes) -> str:
    return " and ".join(map(str, shapes))
