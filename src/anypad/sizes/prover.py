"""Whether a condition holds at every declared size, and a size at which it does not.

A sample only ever finds a counterexample. A proof goes through every size that can differ from
the others, or else is done by algebra on bounds.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import sympy

from anypad.core.sizes import Size
from anypad.sizes import evaluate
from anypad.sizes.evaluate import MOST_SIZES, Table, Untabulated
from anypad.sizes.expressions import Expr, Max, Min
from anypad.sizes.symbols import SYMBOLS, from_sympy, unknown

Point: TypeAlias = dict[Expr, int]
"""A size for each of some symbols."""
_SAMPLES = 256
_SHORT_RANGE = 2**12
_FAR = 2**26


@dataclass(frozen=True)
class Span:
    low: int
    high: float
    example: int


class Domain:
    """The sizes that a program takes: a range for each symbol, and the conditions `given`."""

    def __init__(self, spans: dict[Expr, Span]) -> None:
        self.spans = spans
        self.given: list[Expr] = []
        self._answers: dict[Expr, bool | None] = {}
        random = np.random.default_rng(0)
        self._sample = {symbol: _sample(span, random) for symbol, span in spans.items()}

    def assume(self, condition: Expr) -> None:
        self.given.append(condition)
        self._answers = {key: answer for key, answer in self._answers.items() if answer is False}

    def allows(self, point: Point) -> bool:
        """Whether the conditions on these symbols hold there."""
        numbers = {symbol: sympy.Integer(size) for symbol, size in point.items()}
        return all(g.xreplace(numbers) for g in self.given if g.free_symbols <= point.keys())

    def proves(self, condition: Expr, where: Expr = sympy.true) -> bool:
        return self.possible(sympy.And(where, sympy.Not(condition))) is False

    def possible(self, condition: Expr) -> bool | None:
        """Whether it holds at some size. None if that could not be settled."""
        if condition not in self._answers:
            try:
                self._answers[condition] = self._find(condition) is not None
            except Untabulated:
                self._answers[condition] = None
        return self._answers[condition]

    def witness(self, condition: Expr) -> Point | None:
        """A size at which it holds, the smallest if that can be found."""
        with contextlib.suppress(Untabulated):
            return self._exhaust(self._with_given(condition))
        with contextlib.suppress(Untabulated):
            return self._find(condition)
        return None

    def at_example(self, expr: Expr) -> Any:
        try:
            return np.ravel(evaluate.evaluate(expr, self._sample))[0:1].tolist()[0]
        except Untabulated:
            value = expr.xreplace(
                {s: sympy.Integer(span.example) for s, span in self.spans.items()}
            )
            return (
                int(value) if value.is_Integer else float(value) if value.is_number else bool(value)
            )

    def _with_given(self, condition: Expr) -> Expr:
        # Leaving out a condition on other symbols only adds sizes, so a proof still holds.
        symbols = condition.free_symbols
        return sympy.And(condition, *(g for g in self.given if g.free_symbols <= symbols))

    def _find(self, condition: Expr) -> Point | None:
        asked, condition = condition, self._with_given(condition)
        if not condition.free_symbols:
            return {} if condition else None
        if not condition.free_symbols <= self.spans.keys():
            raise Untabulated
        with contextlib.suppress(Untabulated):
            if (found := np.flatnonzero(evaluate.evaluate(condition, self._sample))).size:
                return {s: int(self._sample[s][found[0]]) for s in condition.free_symbols}
            return self._exhaust(condition)
        if len(asked.free_symbols) > 1 and _drift(asked) == 0:
            # Only differences count, so any solution can move down until a size is at its lowest.
            faces = ({s: sympy.Integer(self.spans[s].low)} for s in asked.free_symbols)
            if all(self.possible(asked.xreplace(face)) is False for face in faces):
                return None
        simpler = condition.replace(lambda part: part.is_Relational, self._settled)
        if simpler == sympy.false:
            return None
        if simpler.free_symbols:
            with contextlib.suppress(Untabulated):
                return self._exhaust(simpler)
        # One part that cannot hold is enough, whatever the others are.
        parts = sympy.And.make_args(simpler)
        for symbol in simpler.free_symbols:
            own = [part for part in parts if part.free_symbols == {symbol}]
            with contextlib.suppress(Untabulated):
                if own and self._exhaust(sympy.And(*own)) is None:
                    return None
        raise Untabulated

    def _exhaust(self, condition: Expr) -> Point | None:
        """Go through every combination of the values that each symbol's own parts take."""
        parts: dict[Expr, list[Expr]] = {}
        for part in dict.fromkeys(_parts_in_one_symbol(condition)):
            parts.setdefault(next(iter(part.free_symbols)), []).append(part)
        if not parts:
            return {} if condition else None
        axes = {symbol: self._sizes(symbol, own) for symbol, own in parts.items()}
        if len(axes) > 1:
            for symbol, sizes in axes.items():
                rows = np.stack([evaluate.table(part, sizes) for part in parts[symbol]], 1)
                if rows.dtype != object:
                    axes[symbol] = sizes[np.sort(np.unique(rows, True, axis=0)[1])]
        if math.prod(map(len, axes.values())) > MOST_SIZES:
            raise Untabulated
        holds = evaluate.evaluate(condition, dict(zip(axes, np.ix_(*axes.values()), strict=True)))
        if not holds.any():
            return None
        place = np.unravel_index(np.argmax(holds), holds.shape)
        return {symbol: int(axes[symbol][i]) for symbol, i in zip(axes, place, strict=True)}

    def _sizes(self, symbol: Expr, parts: list[Expr]) -> Table:
        """Sizes at which these expressions take all their values."""
        span = self.spans[symbol]
        high = span.high
        if high - span.low > _SHORT_RANGE:
            with contextlib.suppress(Untabulated):
                start, period = evaluate.settling_together(parts, span.low)
                if not any(evaluate.lines(part, start, period)[1].any() for part in parts):
                    high = min(high, start + period)
        if high - span.low > MOST_SIZES:
            raise Untabulated
        return np.arange(span.low, int(high) + 1)

    def _settled(self, relation: Expr) -> Expr:
        """True or false where bounds prove it, and otherwise the relation as it is."""
        gap = relation.lhs - relation.rhs
        if not gap.is_integer:
            return relation
        leaves: dict[Any, Size] = {}
        size = from_sympy(sympy.expand(gap), lambda part: self._leaf(part, leaves))
        signs = [
            sign
            for sign, ruled_out in (
                (-1, SYMBOLS.proves(0, size)),
                (0, SYMBOLS.proves(1, size) or SYMBOLS.proves(size, -1)),
                (1, SYMBOLS.proves(size, 0)),
            )
            if not ruled_out
        ]
        outcomes = {relation.func(sign, 0) for sign in signs}
        return outcomes.pop() if len(outcomes) == 1 else relation

    def _leaf(self, part: Expr, leaves: dict[Any, Size]) -> Size:
        """An unknown for a part in one symbol. Parts that differ by a constant share it."""
        if len(part.free_symbols) != 1 or part.is_Add or part.is_Mul or part.is_Pow:
            return None
        (symbol,) = part.free_symbols
        span, given = self.spans[symbol], self._with_given(sympy.Ge(symbol, 0, evaluate=False))
        try:
            start, period = evaluate.settling_together([part, given], span.low)
        except Untabulated:
            return unknown(str(part))
        sizes = np.arange(span.low, int(min(start + period, span.high)) + 1)
        values = evaluate.table(part, sizes)[evaluate.table(given, sizes)]
        slopes = evaluate.lines(part, start, period)[1] * (span.high > start + period)
        if not values.size or (slopes < 0).any():
            return unknown(str(part))
        least = int(values.min())
        for other, size in leaves.items():
            if other.free_symbols == {symbol} and self.proves(sympy.Eq(part - least, other)):
                return least + size
        most = math.inf if slopes.any() else int(values.max()) - least
        leaves[part - least] = unknown(str(part), 0, most)
        return least + leaves[part - least]


def _drift(expr: Expr) -> int | None:
    """How much it grows when every size grows by 1. None if that varies."""
    if not expr.args:
        return int(expr.is_Symbol)
    drifts: list[Any] = [_drift(part) for part in expr.args]
    if None in drifts:
        return None
    if expr.is_Add:
        return sum(drifts)
    if expr.is_Mul and len(expr.args) == 2 and expr.args[0].is_Integer:
        return int(expr.args[0] * drifts[1])
    if len(set(drifts)) == 1 and (expr.is_Relational or expr.func in (Max, Min)):
        return 0 if expr.is_Relational else drifts[0]
    return None if any(drifts) else 0


def _parts_in_one_symbol(expr: Expr) -> Iterator[Expr]:
    if len(expr.free_symbols) == 1:
        yield expr
    else:
        for part in expr.args:
            yield from _parts_in_one_symbol(part)


def _sample(span: Span, random: np.random.Generator) -> Table:
    """The example, the ends, and sizes of every magnitude between them."""
    room = int(min(span.high - span.low, _FAR))
    steps = np.exp(random.uniform(0, math.log(room + 2), _SAMPLES)).astype(np.int64) - 1
    return np.array([span.example, span.low, span.low + room, *(span.low + steps.clip(0, room))])
