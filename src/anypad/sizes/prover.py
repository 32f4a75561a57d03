"""Decide whether a condition holds at every declared size, and find a size at which it does not.

A sample only ever finds a counterexample. A proof goes through every size that can differ from
the others, or else is done by algebra on bounds. What neither settles stays unknown.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import sympy

from anypad.sizes import periods
from anypad.sizes.bounds import Algebra, Interval, Span, Unknown
from anypad.sizes.evaluate import MOST_SIZES, Table, Untabulated, evaluate, table
from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod, as_python, is_float, with_parts
from anypad.sizes.polynomials import terms, without_fractions

Point: TypeAlias = dict[Expr, int]
"""A size for each of some symbols."""
_SAMPLES = 256
_FARTHEST_SAMPLE = 2**26
_SHORT_RANGE = 2**12
_MOST_REMAINDER_CASES = 64
_LONGEST_TEXT = 200


class Domain:
    """The sizes that a model takes: a range for each symbol, and the conditions `given`."""

    def __init__(self, spans: dict[Expr, Span], names: dict[Expr, str] | None = None) -> None:
        self.spans = spans
        self.given: list[Expr] = []
        self.algebra = Algebra(spans)
        self._names = names
        self._definitions: dict[Expr, Expr] = {}
        """For a symbol that is given as a sum or a product of others, that expression."""
        self._answers: dict[Expr, bool | None] = {}
        self._only_values: dict[Expr, Expr | None] = {}
        self._sample = {
            symbol: _sample(span, place) for place, (symbol, span) in enumerate(spans.items())
        }

    def assume(self, condition: Expr) -> None:
        """From now on, only the sizes at which the condition holds count."""
        self.given.append(condition)
        self._answers = {key: answer for key, answer in self._answers.items() if answer is False}
        self._only_values.clear()
        if condition.func is sympy.Eq:
            left, right = (side.xreplace(self._definitions) for side in condition.args)
            self._define(left, right)
            self._define(right, left)

    def allows(self, point: Point) -> bool:
        """Whether the conditions on these symbols hold there."""
        numbers = {symbol: sympy.Integer(size) for symbol, size in point.items()}
        relevant = (given for given in self.given if given.free_symbols <= point.keys())
        return all(given.xreplace(numbers) for given in relevant)

    def proves(self, condition: Expr, where: Expr = sympy.true) -> bool:
        """Whether it holds at every size at which `where` does. False also if that is not known."""
        return self.possible(sympy.And(where, sympy.Not(condition))) is False

    def proves_nonnegative(self, expr: Expr) -> bool:
        """As `proves(expr >= 0)`, and much quicker. The expression may be in normal form."""
        if self.algebra.is_nonnegative(expr):
            return True
        if not self.given and _has_tight_bounds(expr):
            return False
        return self.possible(sympy.Lt(without_fractions(expr), 0, evaluate=False)) is False

    def possible(self, condition: Expr) -> bool | None:
        """Whether it holds at some size. None if that could not be settled."""
        if condition not in self._answers:
            try:
                asked = self._in_free_symbols(condition)
                self._answers[condition] = self._confirmed(asked, self._find(asked)) is not None
            except Untabulated:
                self._answers[condition] = None
        return self._answers[condition]

    def only_value(self, expr: Expr) -> Expr | None:
        """The integer that an expression is at every size, if that can be proved."""
        if expr not in self._only_values:
            self._only_values[expr] = None
            if expr.is_integer and expr.free_symbols <= self.spans.keys():
                value = sympy.Integer(self.at_example(expr))
                if self.possible(sympy.Ne(expr, value, evaluate=False)) is False:
                    self._only_values[expr] = value
        return self._only_values[expr]

    def witness(self, condition: Expr) -> Point | None:
        """A size at which it holds, the smallest if that can be found."""
        asked = self._in_free_symbols(condition)
        if not asked.free_symbols <= self.spans.keys():
            return None
        try:
            try:
                point = self._exhaust(self._with_given(asked))
            except Untabulated:
                point = self._find(asked)
        except Untabulated:
            return None
        point = self._confirmed(asked, point)
        if point is None:
            return None
        for symbol, definition in self._definitions.items():
            if definition.free_symbols <= point.keys():
                point[symbol] = int(definition.subs(point))
        return point

    def at_example(self, expr: Expr) -> Any:
        """The value at the example's size, as a Python number or bool."""
        with contextlib.suppress(Untabulated):
            return np.ravel(evaluate(expr, self._sample))[:1].tolist()[0]
        value = expr.xreplace({s: sympy.Integer(span.example) for s, span in self.spans.items()})
        if value.is_Integer:
            return int(value)
        return float(value) if value.is_number else bool(value)

    def sizes_of(self, symbol: Expr) -> Table:
        """Every size of a symbol. Raises Untabulated if there are too many."""
        span = self.spans.get(symbol)
        if span is None or span.high - span.low > MOST_SIZES:
            raise Untabulated
        sizes = np.arange(span.low, int(span.high) + 1)
        return sizes[table(self._given_on({symbol}), sizes)]

    def words(self, expr: Expr) -> str:
        """The expression as Python source, in the user's names, and cut short if it is long."""
        text = as_python(expr, self._names)
        return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."

    def _define(self, symbol: Expr, expr: Expr) -> None:
        others = expr.free_symbols
        if symbol in self.spans and len(others) > 1 and symbol not in others and expr.is_integer:
            earlier = self._definitions.items()
            self._definitions = {s: old.xreplace({symbol: expr}) for s, old in earlier}
            self._definitions[symbol] = expr

    def _in_free_symbols(self, condition: Expr) -> Expr:
        return condition.xreplace(self._definitions) if self._definitions else condition

    def _given_on(self, symbols: set[Expr]) -> Expr:
        """What is given about just these symbols. Leaving out the rest only adds sizes."""
        given = [self._in_free_symbols(condition) for condition in self.given]
        for symbol, definition in self._definitions.items():
            span = self.spans[symbol]
            given.append(definition >= span.low)
            if span.high < math.inf:
                given.append(definition <= span.high)
        return sympy.And(*(each for each in given if each.free_symbols <= symbols))

    def _with_given(self, condition: Expr) -> Expr:
        if not self.given:
            return condition
        return sympy.And(condition, self._given_on(condition.free_symbols))

    def _confirmed(self, asked: Expr, point: Point | None) -> Point | None:
        """Search again if a given condition ties the point's symbols to others."""
        if not point:
            return point
        given = map(self._in_free_symbols, self.given)
        touching = [each for each in given if each.free_symbols & point.keys()]
        ties = [each for each in touching if not each.free_symbols <= point.keys()]
        if not ties:
            return point
        try:
            whole = self._find(sympy.And(asked, *ties))
        except Untabulated:
            return point
        return None if whole is None else {s: whole.get(s, size) for s, size in point.items()}

    def _find(self, asked: Expr) -> Point | None:
        """A size at which it holds, or None if there is none. Raises Untabulated if unsure."""
        condition = self._with_given(asked)
        symbols = condition.free_symbols
        if not symbols:
            return self._exhaust(condition)
        if not symbols <= self.spans.keys():
            raise Untabulated
        with contextlib.suppress(Untabulated):
            hits = np.flatnonzero(evaluate(condition, self._sample))
            if hits.size:
                return {symbol: int(self._sample[symbol][hits[0]]) for symbol in symbols}
            return self._exhaust(condition)
        if self._fails_on_every_face(asked) or self._fails_by_bounds(condition):
            return None
        if len(symbols) > 1:
            raise Untabulated
        return self._find_in_head_and_tail(condition)

    def _exhaust(self, condition: Expr) -> Point | None:
        """Go through every combination of the values that each symbol's own parts take."""
        parts: dict[Expr, list[Expr]] = {}
        for part in dict.fromkeys(_parts_in_one_symbol(condition)):
            (symbol,) = part.free_symbols
            parts.setdefault(symbol, []).append(part)
        axes = {symbol: self._telling_sizes(symbol, own) for symbol, own in parts.items()}
        if len(axes) > 1:
            axes = {symbol: _distinct(sizes, parts[symbol]) for symbol, sizes in axes.items()}
        if math.prod(map(len, axes.values())) > MOST_SIZES:
            raise Untabulated
        grid = dict(zip(axes, np.ix_(*axes.values()), strict=True))
        holds = evaluate(condition, grid)
        if not holds.any():
            return None
        place = np.unravel_index(np.argmax(holds), holds.shape)
        return {symbol: int(axes[symbol][i]) for symbol, i in zip(axes, place, strict=False)}

    def _telling_sizes(self, symbol: Expr, parts: list[Expr]) -> Table:
        """Sizes at which these expressions take all their values."""
        span = self.spans[symbol]
        high = span.high
        if high - span.low > _SHORT_RANGE:
            with contextlib.suppress(Untabulated):
                start, period = periods.settling_together(parts, span.low)
                if not any(periods.grows(part, start, period) for part in parts):
                    high = min(high, start + period)
        if high - span.low > MOST_SIZES:
            raise Untabulated
        return np.arange(span.low, int(high) + 1)

    def _find_in_head_and_tail(self, condition: Expr) -> Point | None:
        """Go through the first sizes of one symbol, and leave the rest to their tighter bounds."""
        (symbol,) = condition.free_symbols
        span = self.spans[symbol]
        middle = int(min(span.low + _SHORT_RANGE, span.high))
        point = Domain({symbol: replace(span, high=middle)})._exhaust(condition)
        tail = Domain({symbol: replace(span, low=middle)})
        if point is None and not tail._fails_by_bounds(condition):
            raise Untabulated
        return point

    def _fails_on_every_face(self, condition: Expr) -> bool:
        """If only differences count, any solution can move down until a size is at its lowest."""
        symbols = condition.free_symbols
        if len(symbols) < 2 or _drift(condition) != 0:
            return False
        # Moving down may break what is given, so the faces are searched without it.
        ranges = Domain(self.spans) if self.given else self
        faces = ({symbol: sympy.Integer(self.spans[symbol].low)} for symbol in symbols)
        return all(ranges.possible(condition.xreplace(face)) is False for face in faces)

    def _fails_by_bounds(self, condition: Expr) -> bool:
        """Whether it can never hold, once each comparison that bounds decide is taken out."""
        rest = condition.replace(lambda part: part.is_Relational, self._settled)
        if rest is sympy.false:
            return True
        # One part that cannot hold is enough, whatever the others are.
        candidates = [rest] if rest != condition else []
        for symbol in rest.free_symbols:
            own = (part for part in sympy.And.make_args(rest) if part.free_symbols == {symbol})
            candidates.append(sympy.And(*own))
        for candidate in candidates:
            with contextlib.suppress(Untabulated):
                if self._exhaust(candidate) is None:
                    return True
        return False

    def _settled(self, relation: Expr) -> Expr:
        """True or false where bounds prove it, and otherwise the relation as it is."""
        gap = relation.lhs - relation.rhs
        if is_float(relation.lhs) or is_float(relation.rhs):
            return relation
        signs = {-1, 0, 1}
        for cases in self._readings(gap):
            signs &= set().union(*(self._signs(case) for case in cases))
            outcomes = {relation.func(sign, 0) for sign in signs}
            if len(outcomes) == 1:
                return outcomes.pop()
        return relation

    def _signs(self, expr: Expr) -> set[int]:
        return _signs_in(self.algebra.bounds(self.algebra.normal(expr)))

    def _readings(self, expr: Expr) -> Iterator[list[Expr]]:
        """Ways to bound an expression. Each is a list of cases that together cover every size."""
        yield [self._with_tabulated_parts(expr, {})]
        yield [expr]
        steps = {symbol: _period_in(expr, symbol) for symbol in expr.free_symbols}
        if 1 < math.prod(steps.values()) <= _MOST_REMAINDER_CASES:
            lines = [self._lines(symbol, step) for symbol, step in steps.items()]
            choices = (dict(zip(steps, each, strict=True)) for each in itertools.product(*lines))
            with contextlib.suppress(ZeroDivisionError):
                yield [expr.xreplace(choice) for choice in choices]

    def _lines(self, symbol: Expr, step: int) -> list[Expr]:
        """The symbol as `first + step * count`, once for each remainder that it can have."""
        span = self.spans[symbol]
        firsts = range(span.low, int(min(span.low + step - 1, span.high)) + 1)
        lines = []
        for first in firsts:
            most = math.inf if span.high == math.inf else (int(span.high) - first) // step
            lines.append(first + step * Unknown.between("count", 0, most))
        return lines

    def _with_tabulated_parts(self, expr: Expr, unknowns: dict[Expr, Expr]) -> Expr:
        """Each part in one symbol becomes its least value plus an unknown that starts at 0.

        Products then multiply out to terms of one sign. Parts that differ by a constant share
        their unknown, which `unknowns` remembers.
        """
        if len(expr.free_symbols) != 1 or expr.is_Add or expr.is_Mul or expr.is_Pow:
            return with_parts(expr, lambda part: self._with_tabulated_parts(part, unknowns))
        try:
            least, most = self._extremes(expr)
        except Untabulated:
            return expr
        for other, unknown in unknowns.items():
            same_symbol = other.free_symbols == expr.free_symbols
            if same_symbol and self._is_tabulated_zero(expr - least - other):
                return least + unknown
        unknowns[expr - least] = Unknown.between("part", 0, most - least)
        return least + unknowns[expr - least]

    def _is_tabulated_zero(self, expr: Expr) -> bool:
        with contextlib.suppress(Untabulated):
            return self._exhaust(self._with_given(sympy.Ne(expr, 0, evaluate=False))) is None
        return False

    def _extremes(self, expr: Expr) -> tuple[int, float]:
        """The least value of an expression in one symbol, and a bound on its largest."""
        (symbol,) = expr.free_symbols
        span, given = self.spans[symbol], self._given_on({symbol})
        if is_float(expr) or expr.is_Relational or expr.is_Boolean:
            raise Untabulated
        if span.high - span.low <= _SHORT_RANGE:
            last, slopes = int(span.high), np.zeros(1)
        else:
            repeating = [expr] if given is sympy.true else [expr, given]
            start, period = periods.settling_together(repeating, span.low)
            last = int(min(start + period, span.high))
            slopes = periods.lines(expr, start, period)[1] if last < span.high else np.zeros(1)
        sizes = np.arange(span.low, last + 1)
        values = table(expr, sizes)[table(given, sizes)]
        if not values.size or (slopes < 0).any():
            raise Untabulated
        return int(values.min()), math.inf if slopes.any() else int(values.max())


class _Unknowns(Domain):
    """The domain of every `Unknown`. It keeps no table, so it does not grow with each model."""

    def possible(self, condition: Expr) -> bool | None:
        return _possible_among_unknowns(condition)

    def witness(self, condition: Expr) -> Point | None:
        return _domain_of(condition).witness(condition)


UNKNOWNS: Domain = _Unknowns({})


@lru_cache(maxsize=4096)
def _possible_among_unknowns(condition: Expr) -> bool | None:
    return _domain_of(condition).possible(condition)


def _domain_of(condition: Expr) -> Domain:
    """A search starts from each symbol's least value, so one that has none is left out."""
    symbols = sorted(condition.free_symbols, key=lambda symbol: symbol.dummy_index)
    searchable = (symbol for symbol in symbols if abs(symbol.low) < 2**60)
    return Domain({s: Span(int(s.low), s.high, int(s.low)) for s in searchable})


def _has_tight_bounds(expr: Expr) -> bool:
    """Whether it is a straight line in plain symbols, which reaches its bounds at their ends."""
    products = (factors for _, factors in terms(expr) if factors)
    return all(len(factors) == 1 and factors[0].is_Symbol for factors in products)


def _signs_in(interval: Interval) -> set[int]:
    """The signs of the integers in an interval."""
    low, high = interval
    reached = {-1: low <= -1, 0: low <= 0 <= high, 1: high >= 1}
    return {sign for sign, possible in reached.items() if possible}


def _period_in(expr: Expr, symbol: Expr) -> int:
    """A step of the symbol that leaves each remainder by a constant as it was."""
    if symbol not in expr.free_symbols:
        return 1
    period = math.lcm(*(_period_in(part, symbol) for part in expr.args))
    if expr.func in (FloorDiv, Mod) and expr.args[1].is_Integer:
        return period * max(abs(int(expr.args[1])), 1)
    return period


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


def _distinct(sizes: Table, parts: list[Expr]) -> Table:
    """The first of the sizes for each combination of values that the parts take."""
    rows = np.stack([table(part, sizes) for part in parts], 1)
    if rows.dtype == object or abs(rows).max() > 2**53:  # too large to compare as floats
        return sizes
    return sizes[np.sort(np.unique(rows, return_index=True, axis=0)[1])]


@lru_cache(maxsize=1024)
def _sample(span: Span, seed: int) -> Table:
    """The example, the ends, and sizes of every magnitude between them."""
    room = int(min(span.high - span.low, _FARTHEST_SAMPLE))
    exponents = np.random.default_rng(seed).uniform(0, math.log(room + 2), _SAMPLES)
    steps = (np.exp(exponents).astype(np.int64) - 1).clip(0, room)
    return np.array([span.example, span.low, span.low + room, *(span.low + steps)])
