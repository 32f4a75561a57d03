"""Rewrite the float arithmetic in a size expression with integers alone, where that is exact."""

import contextlib
import operator
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

import sympy

from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import (
    CeilToInt,
    Expr,
    Extreme,
    FloorDiv,
    Max,
    Mod,
    Power,
    RoundDecimal,
    Rounding,
    RoundToInt,
    ToFloat,
    TrueDiv,
    TruncToInt,
    is_float,
    with_parts,
)
from anypad.sizes.prover import Domain
from anypad.sizes.reals import NotUnderstood, Real
from anypad.sizes.simplify import extreme, select, staircase
from anypad.sizes.symbols import expression_of, size_of

_OPERATIONS: dict[Any, Callable[[Real, Real], Real]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    TrueDiv: operator.truediv,
}
_FINEST_GUESS = 10_000
"""The largest denominator of the fraction that a float constant is guessed to stand for."""


class Integral:
    """Rewrites an expression's roundings, float comparisons and choices, and remembers each."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        """An expression with the same value at every size. What has no integer form is kept."""
        if expr not in self._done:
            self._done[expr] = inner_parts_done = with_parts(expr, self)
            with contextlib.suppress(NotUnderstood, Untabulated):
                self._done[expr] = self._rewritten(inner_parts_done)
        return self._done[expr]

    def patched(self, expr: Expr) -> Expr:
        """Also rewrite a rounding that is a quotient at all but a few sizes: `ceil(n / 100 * 100)`.

        The result is longer than the float, so this is for a target that has no float64.
        """
        expr = with_parts(expr, self.patched)
        if isinstance(expr, Rounding):
            with contextlib.suppress(NotUnderstood, Untabulated):
                return staircase(expr, self._domain, self._as_fraction(expr, guess=True))
        return expr

    def is_exact(self, expr: Expr) -> bool:
        """Whether a float of any precision that holds its integers gives the same."""
        try:
            for part in sympy.preorder_traversal(expr):
                if isinstance(part, Rounding):
                    self._as_fraction(part, guess=False)
        except (NotUnderstood, Untabulated):
            return False
        return True

    def _rewritten(self, expr: Expr) -> Expr:
        if expr.func in (sympy.Eq, sympy.Ne):
            # This is how torch writes `number.is_integer()`.
            for floored, number in (expr.args, expr.args[::-1]):
                if floored.func is ToFloat and floored.args[0] == sympy.floor(number):
                    return expr.func(Mod(*self._ratio(number, guess=False)), 0)
        if isinstance(expr, Rounding):
            return self._rounding_in_integers(expr)
        if expr.is_Relational and (is_float(expr.lhs) or is_float(expr.rhs)):
            return self._comparison_in_integers(expr)
        if expr.func is Power:
            return staircase(expr, self._domain)
        if expr.func is sympy.Abs and expr.is_integer:
            return extreme(Max, [expr.args[0], -expr.args[0]], self._domain)
        if expr.func is sympy.Piecewise and all(value.is_integer for value, _ in expr.args):
            cases, no_earlier_case = [], sympy.true
            for value, condition in expr.args:
                cases.append((no_earlier_case & condition, value))
                no_earlier_case &= ~condition
            return select(cases, self._domain)
        return expr

    def _rounding_in_integers(self, rounding: Expr) -> Expr:
        with contextlib.suppress(NotUnderstood):
            return self._as_fraction(rounding, guess=False)
        try:
            guess = self._as_fraction(rounding, guess=True)
        except NotUnderstood:  # a root, a logarithm, or a division by a size
            return staircase(rounding, self._domain)
        # `int(n * 0.1)` is `n // 10` only if the float rounds kindly at each declared size.
        return guess if self._domain.proves(sympy.Eq(guess, rounding)) else rounding

    def _comparison_in_integers(self, comparison: Expr) -> Expr:
        with contextlib.suppress(NotUnderstood):
            return self._as_fraction(comparison, guess=False)
        guess, proves = self._as_fraction(comparison, guess=True), self._domain.proves
        return guess if proves(guess, comparison) and proves(comparison, guess) else comparison

    def _as_fraction(self, expr: Expr, guess: bool) -> Expr:
        """A rounding or a comparison, with its float read as a fraction.

        With `guess`, rounding errors are ignored, so the result still needs a proof.
        """
        if expr.is_Relational:
            return expr.func(self._ratio(expr.lhs - expr.rhs, guess)[0], 0)
        return self._rounded(expr.func, expr.args[0], guess)

    def _rounded(self, rounding: Any, number: Expr, guess: bool) -> Expr:
        if isinstance(number, Extreme):
            parts = [self._rounded(rounding, part, guess) for part in number.args]
            return extreme(number.func, parts, self._domain)
        return self._quotient(rounding, *self._ratio(number, guess))

    def _quotient(self, rounding: Any, top: Expr, bottom: Expr) -> Expr:
        """`rounding(top / bottom)`, for a positive `bottom`."""
        if bottom == 1:
            return top
        down, up = FloorDiv(top, bottom), FloorDiv(top + bottom - 1, bottom)
        if rounding is TruncToInt and not self._domain.proves(top >= 0):
            return select([(top >= 0, down), (top < 0, up)], self._domain)
        if rounding is RoundToInt:  # A half goes to the even neighbour.
            nearest = FloorDiv(2 * top + bottom, 2 * bottom)
            half_below_odd = sympy.Eq(Mod(2 * top + bottom, 4 * bottom), 2 * bottom)
            return select([(~half_below_odd, nearest), (half_below_odd, nearest - 1)], self._domain)
        return up if rounding is CeilToInt else down

    def _ratio(self, number: Expr, guess: bool) -> tuple[Expr, Expr]:
        """The float as a whole numerator over a positive denominator."""
        if number.func is TrueDiv and not any(map(is_float, number.args)):
            top, bottom = number.args
            if self._domain.proves(bottom > 0):
                return top, bottom
        top, bottom = self._real(number, guess).ratio()
        return expression_of(top), sympy.Integer(bottom)

    def _real(self, number: Expr, guess: bool) -> Real:
        if not is_float(number):
            return Real(size_of(number, self._domain))
        if number.is_Float and guess:
            return Real(Fraction(float(number)).limit_denominator(_FINEST_GUESS), whole=False)
        if number.is_Float:
            return Real.of(float(number))
        if number.func is ToFloat:
            return self._real(number.args[0], guess)
        if number.func is RoundDecimal and number.args[1].is_Integer and number.args[1] <= 0:
            step = 10 ** -number.args[1]
            top, bottom = Real(self._real(number.args[0], guess).exact()).ratio()
            steps = self._quotient(RoundToInt, expression_of(top), bottom * step)
            return Real(size_of(steps * step, self._domain))
        if number.func not in _OPERATIONS:
            raise NotUnderstood
        result = reduce(_OPERATIONS[number.func], (self._real(part, guess) for part in number.args))
        return replace(result, rounded=False) if guess else result
