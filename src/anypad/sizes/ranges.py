"""The sizes that a user declares for one axis. This file does not load SymPy."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Range:
    """The sizes from `low` to `high` that leave the remainder `offset` when divided by `multiple`.

    Both ends are such sizes themselves. `within` makes a range from ends that may not be.
    """

    low: int = 1
    high: float = math.inf
    multiple: int = 1
    offset: int = 0

    @classmethod
    def within(
        cls, low: int, high: float | None, multiple: int = 1, offset: int = 0
    ) -> "Range | None":
        """The range of those sizes between two ends, or None if there is no such size."""
        first = low + (offset - low) % multiple
        if high is None or high == math.inf:
            return cls(first, math.inf, multiple, offset % multiple)
        last = int(high) - (int(high) - offset) % multiple
        return cls(first, last, multiple, offset % multiple) if first <= last else None

    def __contains__(self, size: int) -> bool:
        return self.low <= size <= self.high and (size - self.offset) % self.multiple == 0

    def __str__(self) -> str:
        end = "up" if self.high == math.inf else f"to {self.high}"
        if self.multiple == 1:
            return f"from {self.low} {end}"
        steps = "steps" if self.offset else "multiples"
        return f"from {self.low} {end}, in {steps} of {self.multiple}"

    def nearest(self, size: int) -> int:
        """The first size of the range from this one up, or else its last."""
        rounded_up = size + (self.offset - size) % self.multiple
        return int(min(max(rounded_up, self.low), self.high))
