"""Bound an integer expression by algebra, from the range of each symbol.

This is the prover's quick step, and the only one that needs no table of values. It works on a
normal form: sums multiplied out, `min` written with `max`, and `a // d` as `(a - a % d) / d`. The
usual "round up, then subtract" then cancels to a remainder, whose bounds are plain.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, reduce
from typing import TypeAlias

import sympy

from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod, Power, is_float
from anypad.sizes.polynomials import denominator, is_power, product, terms

Bound: TypeAlias = int | Fraction | float
"""An end of a range. A float only if it is infinite."""
Interval: TypeAlias = tuple[Bound, Bound]
_ANY: Interval = (-math.inf, math.inf)
_MOST_SPLITS = 4
"""Each maximum that is split into its cases doubles the work."""


@dataclass(frozen=True)
class Span:
    """The values of one symbol, and the one that it has in the user's example."""

    low: int
    high: float
    example: int


class Unknown(sympy.Dummy):  # type: ignore[misc]
    """An integer symbol that carries its own range, and equals no other, whatever its name."""

    __slots__ = ("high", "low")

    @classmethod
    def between(cls, name: str, low: Bound, high: Bound) -> Expr:
        """A plain integer if the range has only one."""
        if low == high:
            return sympy.Integer(low)
        symbol = cls(name, integer=True)
        symbol.low, symbol.high = low, high
        return symbol


class Algebra:
    """The normal form and the bounds of expressions in `Unknown`s and the symbols of `spans`."""

    def __init__(self, spans: Mapping[Expr, Span]) -> None:
        self._spans = spans
        self._bounds = lru_cache(maxsize=2**13)(self._bounds_of_sum)
        self.normal = lru_cache(maxsize=2**13)(self._normal)

    def bounds(self, expr: Expr) -> Interval:
        """A range that holds every value. It need not be tight, and its ends need not be whole."""
        return self._bounds(expr, _MOST_SPLITS)

    def is_nonnegative(self, expr: Expr) -> bool:
        """Whether the bounds show that an expression with whole values is 0 or more."""
        return self.bounds(expr)[0] > -1

    def remainder(self, dividend: Expr, divisor: Expr) -> Expr:
        """`dividend % divisor`, in normal form if both are."""
        if not divisor.is_Integer:
            fits = self.is_nonnegative(dividend) and self.is_nonnegative(divisor - dividend - 1)
            return dividend if fits else Mod(dividend, divisor)
        if divisor.p == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        if divisor.p < 0:
            return -self.remainder(-dividend, -divisor)
        dividend = _congruent(dividend, divisor.p)
        low, high = self.bounds(dividend)
        if -math.inf < low <= high < math.inf and low // divisor.p == high // divisor.p:
            return dividend - divisor * int(low // divisor.p)
        return Mod(dividend, divisor)

    def quotient(self, dividend: Expr, divisor: Expr) -> Expr:
        """`dividend // divisor`, in normal form if both are."""
        if divisor.is_Integer:
            return (dividend - self.remainder(dividend, divisor)) / divisor
        return FloorDiv(dividend, divisor)

    def _maximum(self, a: Expr, b: Expr) -> Expr:
        if self.is_nonnegative(b - a):
            return b
        return a if self.is_nonnegative(a - b) else Max(a, b)

    def _normal(self, expr: Expr) -> Expr:
        if is_power(expr):
            return reduce(product, [self.normal(expr.base)] * int(expr.exp))
        if expr.is_Add:
            return sympy.Add(*map(self.normal, expr.args))
        if expr.is_Mul:
            return reduce(product, map(self.normal, expr.args))
        if expr.func not in (FloorDiv, Mod, Max, Min) or any(map(is_float, expr.args)):
            return expr
        parts = [self.normal(part) for part in expr.args]
        if expr.func is Max:
            return reduce(self._maximum, parts)
        if expr.func is Min:
            return -reduce(self._maximum, (-part for part in parts))
        if parts[1] == 0:
            return expr
        return self.remainder(*parts) if expr.func is Mod else self.quotient(*parts)

    def _bounds_of_sum(self, expr: Expr, splits: int) -> Interval:
        low: Bound = 0
        high: Bound = 0
        maxima = []
        for coefficient, factors in terms(expr):
            term: Interval = coefficient, coefficient
            for factor in factors:
                term = _interval_product(term, self._bounds_of_factor(factor))
            low, high = low + term[0], high + term[1]
            if len(factors) == 1 and factors[0].func is Max:
                maxima.append((sympy.Rational(coefficient), factors[0]))
        if maxima and splits:
            # A maximum is one of its arguments and at least the others, and each may cancel.
            scale, maximum = maxima[0]
            rest = expr - scale * maximum
            cases = [self._bounds(rest + scale * part, splits - 1) for part in maximum.args]
            pick = max if scale.p > 0 else min
            low = max(low, pick(case[0] for case in cases))
            high = min(high, pick(case[1] for case in cases))
        return low, high

    def _bounds_of_factor(self, factor: Expr) -> Interval:
        if factor.is_Symbol:
            ends = factor if isinstance(factor, Unknown) else self._spans.get(factor)
            return _ANY if ends is None else (ends.low, ends.high)
        if factor.is_Add:
            return self.bounds(factor)
        if factor.func not in (FloorDiv, Mod, Max, Min, Power) or any(map(is_float, factor.args)):
            return _ANY
        lows, highs = zip(*map(self.bounds, factor.args), strict=True)
        if factor.func in (Max, Min):
            return factor.func.python(lows), factor.func.python(highs)
        if factor.func is Power:
            return (1, math.inf) if lows[0] >= 1 else _ANY
        if lows[1] < 0:
            return _ANY
        if factor.func is Mod:
            largest = min(highs[1] - 1, highs[0] if lows[0] >= 0 else math.inf)
            return 0, max(largest, 0)
        return min(lows[0], 0), max(highs[0], 0)


def _congruent(dividend: Expr, divisor: int) -> Expr:
    """A simpler expression with the same remainder."""
    if denominator(dividend) > 1:
        return dividend
    parts = []
    for coefficient, factors in terms(dividend):
        if len(factors) == 1 and factors[0].func is Mod:
            inner_dividend, inner_divisor = factors[0].args
            if inner_divisor.is_Integer and inner_divisor.p % divisor == 0:
                factors = (inner_dividend,)
        # The sign is kept, so that `-n % 8` does not become `7 * n % 8`.
        reduced = coefficient % divisor if coefficient >= 0 else -(-coefficient % divisor)
        parts.append(sympy.Mul(reduced, *factors))
    return sympy.Add(*parts)


def _interval_product(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)
