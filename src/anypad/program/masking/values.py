"""What the rules work on: a padded tensor, and one call of an operator."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch

from anypad.sizes.expressions import Expr

Data: TypeAlias = Any
"""An `fx.Proxy` for a tensor in the new graph."""
Layout: TypeAlias = tuple[Expr, ...]
"""The extents that were merged into one axis, outermost first, each with its own padding.

An axis with one factor is *compact*: its data comes first, and all its padding last.
"""


class Unsupported(Exception):
    """No rule gives this call's exact result on padded data. The message says what stops it."""


class Ambiguous(Unsupported):
    """The call has no one result in torch itself, so a decomposition of it would be a guess."""


@dataclass(eq=False)
class Value:
    """One tensor of the sample's program, for all samples.

    Axes are counted from the end, so that they mean the same with and without the batch axis.
    """

    data: Data
    layouts: tuple[Layout, ...]
    dtype: torch.dtype
    batched: bool = False
    """Whether `data` has one more axis in front, for the samples. Without it they share `data`."""
    zeros: frozenset[int] = frozenset()
    """The axes whose padding is known to hold zeros."""
    nonnegative: bool = False

    def __post_init__(self) -> None:
        # An axis with no padding may later be broadcast over one that has some.
        self.zeros = frozenset(self.padded(self.zeros))

    @property
    def rank(self) -> int:
        return len(self.layouts)

    @property
    def axes(self) -> range:
        return range(-self.rank, 0)

    @property
    def plain(self) -> bool:
        """Whether it is just the tensor that the sample's program has."""
        return not self.batched and not self.padded()

    def axis(self, dim: int) -> int:
        if not self.rank:
            raise Unsupported("its operand has no axes")
        return dim % self.rank - self.rank

    def padded(self, among: Iterable[int] | None = None) -> list[int]:
        """The axes that have padding."""
        axes = self.axes if among is None else among
        return [axis for axis in axes if axis >= -self.rank and varies(self.layouts[axis])]


def varies(layout: Layout) -> bool:
    return any(factor.free_symbols for factor in layout)


def is_symbolic(argument: Any) -> bool:
    """Whether an argument is a number that depends on the sample's size."""
    return isinstance(argument, sympy.Basic) and bool(argument.free_symbols)


@dataclass(frozen=True)
class Call:
    """An operator with its arguments by name: `Value`s, size expressions and constants."""

    operator: Any
    name: str
    arguments: dict[str, Any]
    positional: int
    """How many of the arguments can be given by position."""
    shapes: tuple[tuple[Expr, ...], ...]
    """The extents of each tensor that it returns."""
    dtypes: tuple[torch.dtype, ...]

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        """An argument that may be None, or that only some overloads have."""
        argument = self.arguments.get(name)
        return default if argument is None else argument

    @property
    def x(self) -> Value:
        """The first argument."""
        first: Value = next(iter(self.arguments.values()))
        return first

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.shapes[0]

    @property
    def dtype(self) -> torch.dtype:
        return self.dtypes[0]
