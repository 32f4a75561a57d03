"""Choose the sizes at which to try a model: as few as meet every case that it has."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from anypad.sizes import evaluate
from anypad.sizes.evaluate import Table, Untabulated
from anypad.sizes.expressions import Expr
from anypad.sizes.prover import Point
from anypad.verify.space import Axis, Space, holding

MOST_PATHS = 32
"""Through the merged branches. Each costs one run."""
MOST_CASES = 64
"""The most sizes that are added to meet the remaining cases."""
_CANDIDATES = 2**13
"""Cases and paths are looked for among so many of an axis's sizes, and where the prover says."""
_MOST_COMBINATIONS = 2**15
_MOST_VALUES = 64
_LARGEST_STEP = 5000


class Planner:
    """Sizes to try, around the smallest one that the reference takes."""

    def __init__(self, space: Space, first: Point) -> None:
        self._space, self._first = space, first
        self._usual = {symbol: axis.example or first[symbol] for symbol, axis in space.axes.items()}
        self._limit = max(space.most_elements, 8 * space.elements(first))
        self.notes: list[str] = []
        self.too_large: Point | None = None
        """The top of the range, if it could not be tried."""

    def fits(self, point: Point) -> bool:
        return self._space.elements(point) <= self._limit

    def smallest_sizes(self) -> Iterator[Point]:
        """Sizes 0 and 1, which torch assumes away, and the low end, on one axis at a time."""
        for symbol, axis in self._space.axes.items():
            for size in sorted({0, 1, axis.low}):
                if size in axis:
                    yield from self._near(self._usual | {symbol: size}, [symbol])

    def corners(self) -> Iterator[Point]:
        """Each pair of axes at each combination of their ends."""
        tops = self._tops()
        groups: list[Sequence[Expr]] = [list(tops), *([symbol] for symbol in tops)]
        if not self.fits(self._first | tops) and len(tops) > 2:
            groups += itertools.combinations(tops, 2)
        for group in groups:
            wish = self._first | {symbol: tops[symbol] for symbol in group}
            corner = self._space.near(wish, group) or self._space.near(wish)
            if corner is None:
                continue
            reached = self._shrunk(corner)
            if reached != corner and self.too_large is None:
                self.too_large = corner
                top, tried = self._space.label(corner), self._space.label(reached)
                self.notes.append(f"{top} is too large to try, so {tried} was tried in its place.")
            yield reached

    def paths(self) -> Iterator[Point]:
        """One size for each feasible path through the merged branches, up to the limit.

        The conditions are evaluated at many sizes at once, and sizes that agree on all of them
        share a path. So the work follows the number of branches, and not of their combinations.
        """
        conditions = list(dict.fromkeys(itertools.chain(*self._space.branches)))
        conditions = [each for each in conditions if each.free_symbols]
        if not conditions:
            return
        columns = self._combinations(conditions)
        found = _distinct_rows(conditions, columns)
        tried = 0
        for row in found:
            sizes = {symbol: int(column[row]) for symbol, column in columns.items()}
            for point in self._near(self._first | sizes, sizes):
                tried += 1
                yield point
            if tried == MOST_PATHS:
                break
        if tried < len(found):
            self.notes.append(
                f"Of the {len(found)} paths that were found through the merged branches, "
                f"{tried} were given a run of their own."
            )

    def remaining_cases(self, met: Sequence[Point]) -> Iterator[Point]:
        """Sizes for the cases that none of `met` is in."""
        space = self._space
        points: list[Point] = []
        for case in dict.fromkeys(itertools.chain(*space.branches)):
            if len(case.free_symbols) > 1 and not any(holding([case], point) for point in met):
                sizes = space.domain.witness(case) or {}
                points += self._near(self._first | sizes, sizes)
        columns = {
            symbol: self._covering(symbol, [point[symbol] for point in met])
            for symbol in space.free
        }
        columns = {symbol: column for symbol, column in columns.items() if column}
        for turn in range(max(map(len, columns.values()), default=0)):
            # Each axis starts elsewhere, so that a width taken from the wrong one shows.
            row = {
                symbol: column[(turn + offset) % len(column)]
                for offset, (symbol, column) in enumerate(columns.items())
            }
            points += self._near(self._first | row)
        if len(points) > MOST_CASES:
            self.notes.append(f"Only {MOST_CASES} of {len(points)} more cases were tried.")
        yield from points[:MOST_CASES]

    def sweep_steps(self) -> Iterator[int]:
        """For a model whose cases are unknown: how many steps above the smallest size to go."""
        axes, in_a_row = self._space.free, self._space.sweep
        if not in_a_row:
            return
        yield from range(1, in_a_row)
        room = {s: (axis.high - self._first[s]) / axis.multiple for s, axis in axes.items()}
        if max(room.values(), default=0) < in_a_row:
            return
        # A model may take only multiples of its smallest size.
        smallest = max(self._first[symbol] // axis.multiple for symbol, axis in axes.items())
        yield from (smallest, 2 * smallest)
        yield int(max(filter(math.isfinite, room.values()), default=2 * in_a_row))
        step = in_a_row
        while step < min(_LARGEST_STEP, max(room.values())):
            yield step
            step += 1 if step < 64 else step // 12 | 1

    def above(self, step: int, turn: int, batches: set[Expr]) -> Iterator[Point]:
        """Sizes `step` above the smallest. In the first the axes differ, which shows a swap."""
        offered: list[Point] = []
        for batch_step, apart in ((turn % 3, 1), (0, 0), (step, 0)):
            growth = itertools.count(step, apart)
            wish = dict(self._first)
            for symbol, axis in self._space.free.items():
                wish[symbol] += axis.multiple * (batch_step if symbol in batches else next(growth))
            for point in self._near(wish):
                if point not in offered:
                    offered.append(point)
                    yield point

    def outside(self) -> Iterator[Point]:
        """For each declared range: a size below it, one above it, and a wrong multiple."""
        for symbol, axis in self._space.free.items():
            jumps = []
            if axis.low_declared and axis.low > 0:
                below = axis.low - axis.multiple if axis.low > axis.multiple else axis.low - 1
                jumps.append((axis.low, below))
            if math.isfinite(axis.high):
                top = int(axis.high)
                jumps.append((top, top + axis.multiple))
            if axis.multiple > 1 and self._first[symbol] < axis.high:
                jumps.append((self._first[symbol], self._first[symbol] + 1))
            for inside, size in jumps:
                base = self._space.near(self._first | {symbol: inside}, [symbol]) or self._first
                point = base | {symbol: size}
                if self.fits(point):
                    yield point
                else:
                    self.notes.append(f"{axis.name}={size} is too large to see it refused.")

    def _near(self, wish: Point, keep: Iterable[Expr] = ()) -> Iterator[Point]:
        """The size, if the model takes it and it is small enough."""
        point = self._space.near(wish, keep)
        if point is not None and self.fits(point):
            yield point

    def _tops(self) -> Point:
        tops = {}
        for symbol, axis in self._space.free.items():
            if math.isfinite(axis.high):
                tops[symbol] = int(axis.high)
            elif not self._space.sweep:
                tops[symbol] = axis.nearest(2 * self._usual[symbol] + 1)
                self.notes.append(
                    f"{axis.name} has no upper bound, so only small sizes of it were tried."
                )
        return tops

    def _shrunk(self, point: Point) -> Point:
        """Halve the way from the smallest size until the tensors fit."""
        wish = dict(point)
        while not self.fits(point):
            wish = {symbol: (low + wish[symbol]) // 2 for symbol, low in self._first.items()}
            if wish == self._first:
                return self._first
            point = self._space.near(wish) or point
        return point

    def _candidates(self, symbol: Expr, cases: Iterable[Expr]) -> Table:
        """The sizes of one axis among which its cases are looked for."""
        axis, low = self._space.axes[symbol], self._first[symbol]
        found = [axis.between(low, low + _CANDIDATES * axis.multiple)]
        if axis.high > found[0][-1]:
            if math.isfinite(axis.high):
                found.append(axis.between(int(axis.high) - 256 * axis.multiple, int(axis.high)))
            found += self._around_witnesses(symbol, axis, cases)
        sizes = np.unique(np.concatenate(found))
        own = [each for each in self._space.conditions if each.free_symbols == {symbol}]
        return sizes[holding(own, {symbol: sizes})]

    def _around_witnesses(self, symbol: Expr, axis: Axis, cases: Iterable[Expr]) -> Iterator[Table]:
        """A rare case may lie far up the range."""
        for case in cases:
            if case.is_Relational or case.is_Boolean:
                for point in filter(None, map(self._space.domain.witness, (case, ~case))):
                    size = point.get(symbol, axis.low)
                    yield axis.between(size - axis.multiple, size + axis.multiple)

    def _combinations(self, conditions: list[Expr]) -> dict[Expr, Table]:
        """Rows of sizes that the model takes, smallest first, for the axes that branches read."""
        read = {symbol for condition in conditions for symbol in condition.free_symbols}
        choices = {}
        for symbol in (symbol for symbol in self._space.axes if symbol in read):
            own = [each for each in conditions if symbol in each.free_symbols]
            sizes = self._candidates(symbol, own)
            if all(each.free_symbols == {symbol} for each in own):
                sizes = sizes[_distinct_rows(own, {symbol: sizes})]
            choices[symbol] = sizes
        counts = [len(sizes) for sizes in choices.values()]
        if math.prod(counts) <= _MOST_COMBINATIONS:
            places = np.indices(counts).reshape(len(counts), -1)
        else:
            # Small sizes more often, since the conditions on two axes mostly differ there.
            shares = np.random.default_rng(0).random((len(counts), _MOST_COMBINATIONS))
            places = ((np.array(counts)[:, None] + 1) ** shares).astype(int) - 1
        places = places[:, np.argsort(places.sum(axis=0), kind="stable")]
        columns = {
            symbol: choices[symbol][row] for symbol, row in zip(choices, places, strict=True)
        }
        binding = [each for each in self._space.conditions if each.free_symbols <= read]
        allowed = holding(binding, columns)
        return {symbol: column[allowed] for symbol, column in columns.items()}

    def _covering(self, symbol: Expr, met: list[int]) -> list[int]:
        """Few sizes of one axis that, with those in `met`, are in every case of it."""
        cases = [case for case in self._space.cases if case.free_symbols == {symbol}]
        if not cases:
            return []
        sizes = np.union1d(self._candidates(symbol, cases), np.array(met, np.int64))
        rows = [row for case in cases for row in _members(case, sizes)]
        if not rows:
            return []
        unmet = np.array(rows)
        unmet = unmet[~unmet[:, np.isin(sizes, met)].any(axis=1)]
        chosen = []
        while len(unmet):
            best = int(np.argmax(unmet.sum(axis=0)))
            chosen.append(int(sizes[best]))
            unmet = unmet[~unmet[:, best]]
        return chosen


def _distinct_rows(conditions: list[Expr], columns: dict[Expr, Table]) -> Table:
    """The first row for each combination of outcomes that the conditions have, in order."""
    count = len(next(iter(columns.values())))
    known = dict(columns)
    outcomes = [np.zeros(count, bool)]
    for condition in conditions:
        with contextlib.suppress(Untabulated):
            outcomes.append(np.broadcast_to(evaluate.evaluate(condition, known), count))
    packed = np.ascontiguousarray(np.packbits(outcomes, axis=0).T)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    return np.sort(np.unique(keys, return_index=True)[1])


def _members(case: Expr, sizes: Table) -> Iterator[Table]:
    """For each value of the expression, which of the sizes give it."""
    try:
        values = evaluate.table(case, sizes)
    except Untabulated:
        return
    if len(np.unique(values)) > _MOST_VALUES:
        yield values == values.min()
        values = np.sign(values)
    yield from (values == value for value in np.unique(values))
    flips = np.flatnonzero(values[1:] != values[:-1])
    if case.is_Relational and len(flips) < 3:  # a threshold, whose two sides are cases too
        for place in (*flips, *(flips + 1)):
            yield np.arange(len(sizes)) == place
