"""Arithmetic on lengths and widths, whether they are known now or only at run time."""

import operator
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

Size: TypeAlias = Any
"""An `int`, or a symbolic integer that supports `+`, `-`, `*`, `//` and `%` as Python does."""
IndexOp: TypeAlias = Literal["add", "sub", "mul", "floordiv", "mod", "min", "max"]
"""The integer operators that every target can write. `floordiv` and `mod` round down."""


class Arithmetic(Protocol):
    """What Python's operators cannot do to a symbolic size without branching on its value."""

    def integer(self, value: Any) -> Size:
        """A user's integer as a size. Raises TypeError for anything else."""

    def maximum(self, a: Size, b: Size) -> Size: ...

    def minimum(self, a: Size, b: Size) -> Size: ...

    def proves(self, low: Size, high: Size) -> bool:
        """Whether `low <= high` at every size. False also when that is not known."""


class Integers:
    """The arithmetic of sizes that are known now."""

    def integer(self, value: Any) -> Size:
        if isinstance(value, bool):
            raise TypeError("a bool is no size")
        return operator.index(value)

    def maximum(self, a: Size, b: Size) -> Size:
        return max(a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        return min(a, b)

    def proves(self, low: Size, high: Size) -> bool:
        return bool(low <= high)


INTEGERS = Integers()


@dataclass(frozen=True)
class Given:
    """An arithmetic that also knows some sizes to be 0 or more."""

    base: Arithmetic
    margins: tuple[Size, ...]

    def integer(self, value: Any) -> Size:
        return self.base.integer(value)

    def maximum(self, a: Size, b: Size) -> Size:
        if self.proves(a, b):
            return b
        return a if self.proves(b, a) else self.base.maximum(a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        return -self.maximum(-a, -b)

    def proves(self, low: Size, high: Size) -> bool:
        return any(self.base.proves(low + margin, high) for margin in (0, *self.margins))


def is_known(*sizes: Size) -> bool:
    return all(type(size) is int for size in sizes)


def is_zero(size: Size) -> bool:
    """Whether a size is the literal 0. Comparing a symbolic one would freeze it under capture."""
    return type(size) is int and size == 0
