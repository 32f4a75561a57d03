"""The sizes that a model takes, and what is known of the cases among them."""

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import sympy

from anypad.sizes import evaluate
from anypad.sizes.bounds import Span
from anypad.sizes.evaluate import Table, Untabulated
from anypad.sizes.expressions import Expr
from anypad.sizes.prover import Domain, Point
from anypad.sizes.ranges import Range

Length: TypeAlias = Any
"""An integer, or an expression in the symbols of the axes."""
_REACH = 2**13
"""How far an axis may move from the size that was asked for, to meet a condition."""
_MOST_ORDERS = 4


@dataclass(frozen=True, kw_only=True)
class Axis(Range):
    """One dynamic size: its range, and what else is known of it."""

    name: str
    example: int | None = None
    low_declared: bool = False
    """Whether the user stated the low end. If not, the model may well need more."""
    promised_from: float = math.inf
    """From this size up the user expects the reference to run, so a failure is a finding."""
    batch: bool = False
    derived: bool = False
    """Whether other axes decide it, as for a mask that is as long as two inputs together."""

    def between(self, low: int, high: int) -> Table:
        """Its sizes from `low` to `high`."""
        return np.arange(self.nearest(low), int(min(high, self.high)) + 1, self.multiple)


@dataclass(frozen=True, kw_only=True)
class Space:
    axes: Mapping[Expr, Axis]
    conditions: Sequence[Expr] = ()
    """What holds at every size that the model takes."""
    shapes: Sequence[tuple[Length, ...]]
    """The shapes of the model's tensors, as far as they are known."""
    most_elements: int
    """The limit for one tensor of a run."""
    cases: Sequence[Expr] = ()
    """Expressions each of whose values is a case of its own, such as a remainder."""
    branches: Sequence[tuple[Expr, ...]] = ()
    """For each merged branch, the condition of each way through it."""
    named: Sequence[Point] = ()
    """The sizes at which findings say that the model is wrong."""
    sweep: int = 0
    """If the model's cases are not all known: so many sizes in a row are tried, and more above."""
    domain: Domain = field(init=False, repr=False)

    def __post_init__(self) -> None:
        spans = {
            symbol: Span(axis.low, axis.high, axis.example or axis.low)
            for symbol, axis in self.axes.items()
        }
        domain = Domain(spans)
        for condition in self.conditions:
            domain.assume(condition)
        object.__setattr__(self, "domain", domain)

    @property
    def free(self) -> dict[Expr, Axis]:
        """The axes that no others decide."""
        return {symbol: axis for symbol, axis in self.axes.items() if not axis.derived}

    def label(self, point: Point) -> str:
        return ", ".join(f"{axis.name}={point[symbol]}" for symbol, axis in self.free.items())

    def elements(self, point: Point) -> int:
        """The number of elements in the largest tensor, at these sizes."""
        known = {symbol: np.int64(size) for symbol, size in point.items()}
        largest = 0
        for shape in self.shapes:
            with contextlib.suppress(Untabulated):
                lengths = (n if isinstance(n, int) else evaluate.evaluate(n, known) for n in shape)
                largest = max(largest, math.prod(map(int, lengths)))
        return largest

    def near(self, wish: Point, keep: Iterable[Expr] = ()) -> Point | None:
        """A size that the model takes: the axes in `keep` as wished, and the others as close."""
        wish = {symbol: axis.nearest(wish[symbol]) for symbol, axis in self.axes.items()}
        if self.domain.allows(wish):
            return wish
        kept = {symbol: wish[symbol] for symbol in keep}
        others = [symbol for symbol in self.axes if symbol not in kept]
        others.sort(key=lambda symbol: self.axes[symbol].derived)
        # The last axis in the order gives way to those before it.
        for turn in range(min(len(others), _MOST_ORDERS)):
            point = self._settled(kept, others[turn:] + others[:turn], wish)
            if point is not None and self.domain.allows(point):
                return {symbol: point[symbol] for symbol in self.axes}
        return None

    def _settled(self, kept: Point, order: list[Expr], wish: Point) -> Point | None:
        """Give each axis in turn the closest size that suits the axes before it."""
        point = dict(kept)
        for symbol in order:
            decided = {*point, symbol}
            conditions = [
                condition
                for condition in self.conditions
                if symbol in condition.free_symbols and condition.free_symbols <= decided
            ]
            sizes = self.axes[symbol].between(wish[symbol] - _REACH, wish[symbol] + _REACH)
            sizes = sizes[holding(conditions, {**point, symbol: sizes})]
            if sizes.size:
                point[symbol] = int(sizes[np.argmin(abs(sizes - wish[symbol]))])
                continue
            numbers = {known: sympy.Integer(size) for known, size in point.items()}
            far = self.domain.witness(sympy.And(*conditions).xreplace(numbers))
            if far is None or symbol not in far:
                return None
            point[symbol] = far[symbol]
        return point


def holding(conditions: Iterable[Expr], columns: Mapping[Expr, Any]) -> Table:
    """For each row of sizes, whether the conditions hold, as far as they can be evaluated."""
    known = {symbol: np.asarray(column, np.int64) for symbol, column in columns.items()}
    holds = np.ones(np.broadcast_shapes(*(column.shape for column in known.values())), bool)
    for condition in conditions:
        with contextlib.suppress(Untabulated):
            holds &= evaluate.evaluate(condition, known)
    return holds


def length_at(length: Length, point: Point) -> int:
    if isinstance(length, int):
        return length
    return int(length.xreplace({symbol: sympy.Integer(size) for symbol, size in point.items()}))


def batch_axes(shapes: Sequence[tuple[Length, ...]]) -> set[Expr]:
    """The symbols that only ever come first in a shape, if the model has others too."""
    first = {length for shape in shapes for length in shape[:1] if not isinstance(length, int)}
    inner = {length for shape in shapes for length in shape[1:] if not isinstance(length, int)}
    return first - inner if inner else set()
