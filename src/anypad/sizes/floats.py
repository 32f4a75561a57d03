"""Float arithmetic on sizes, written again with integers alone."""

import contextlib
import math
import operator
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy

from anypad.sizes import evaluate
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod
from anypad.sizes.prover import Domain
from anypad.sizes.reals import NotUnderstood, Real
from anypad.sizes.simplify import extreme, select
from anypad.sizes.symbols import denominator, terms, unknown

_ROUNDINGS = ("FloorToInt", "CeilToInt", "TruncToInt", "RoundToInt")
_OPERATIONS = {
    "Add": operator.add,
    "Mul": operator.mul,
    "TrueDiv": operator.truediv,
    "ToFloat": None,
}
_FINEST_GUESS = 10_000
_MOST_JUMPS = 32


class Integral:
    """Rewrites an expression's roundings, float comparisons and choices, where that is exact."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if expr not in self._done:
            parts = tuple(map(self, expr.args))
            self._done[expr] = whole = expr if parts == expr.args else expr.func(*parts)
            with contextlib.suppress(NotUnderstood, Untabulated):
                self._done[expr] = self._rewritten(whole)
        return self._done[expr]

    def patched(self, expr: Expr) -> Expr:
        """Also a rounding that is a quotient at all but a few sizes: `ceil(n / 100 * 100)`."""
        parts = tuple(map(self.patched, expr.args))
        whole = expr if parts == expr.args else expr.func(*parts)
        if type(expr).__name__ not in _ROUNDINGS or len(expr.free_symbols) != 1:
            return whole
        (symbol,) = expr.free_symbols
        span = self._domain.spans.get(symbol)
        if span is None or (count := span.high - span.low + 1) > evaluate.MOST_SIZES:
            return whole
        with contextlib.suppress(NotUnderstood, Untabulated):
            guess, sizes = self._of_float(whole, guess=True), np.arange(span.low, span.high + 1)
            errors = evaluate.table(expr, sizes) - evaluate.table(guess, sizes)
            jumps = np.diff(errors, prepend=0)
            if np.count_nonzero(jumps) <= _MOST_JUMPS:
                # Each quotient is 0 below its size, and 1 from there on.
                pairs = zip(sizes[jumps != 0].tolist(), jumps[jumps != 0].tolist(), strict=True)
                return guess + sum(by * FloorDiv(symbol - at + count, count) for at, by in pairs)
        return whole

    def is_exact(self, rounding: Expr) -> bool:
        """Whether a float of any precision that holds its integers gives the same."""
        try:
            for part in sympy.preorder_traversal(rounding):
                if type(part).__name__ in _ROUNDINGS:
                    self._of_float(part, guess=False)
        except (NotUnderstood, Untabulated):
            return False
        return True

    def _rewritten(self, expr: Expr) -> Expr:
        name = type(expr).__name__
        if expr.func in (sympy.Eq, sympy.Ne):  # as torch writes `is_integer()`
            for whole, number in (expr.args, expr.args[::-1]):
                if type(whole).__name__ == "ToFloat" and whole.args[0] == sympy.floor(number):
                    return expr.func(Mod(*self._ratio(number, guess=False)), 0)
        if name in _ROUNDINGS or (expr.is_Relational and not (expr.lhs - expr.rhs).is_integer):
            with contextlib.suppress(NotUnderstood):
                return self._of_float(expr, guess=False)
            # `int(n * 0.1)` is `n // 10` only if the float rounds kindly at each declared size.
            guess = self._of_float(expr, guess=True)
            if expr.is_Relational:
                same = self._domain.proves(guess, expr) and self._domain.proves(expr, guess)
            else:
                same = self._domain.proves(sympy.Eq(guess, expr))
            return guess if same else expr
        if name == "Abs" and expr.is_integer:
            return extreme(Max, [expr.args[0], -expr.args[0]], self._domain)
        if name == "Piecewise" and all(value.is_integer for value, _ in expr.args):
            cases, rest = [], sympy.true
            for value, condition in expr.args:
                cases.append((rest & condition, value))
                rest &= ~condition
            return select(cases, self._domain)
        return expr

    def _of_float(self, expr: Expr, guess: bool) -> Expr:
        if expr.is_Relational:
            return expr.func(self._ratio(expr.lhs - expr.rhs, guess)[0], 0)
        return self._rounded(type(expr).__name__, expr.args[0], guess)

    def _rounded(self, how: str, number: Expr, guess: bool) -> Expr:
        if (pick := {"Max": Max, "Min": Min}.get(type(number).__name__)) is not None:
            return extreme(pick, [self._rounded(how, x, guess) for x in number.args], self._domain)
        top, bottom = self._ratio(number, guess)
        down, up = FloorDiv(top, bottom), FloorDiv(top + bottom - 1, bottom)
        if how == "TruncToInt" and not self._domain.proves(top >= 0):
            return select([(top >= 0, down), (top < 0, up)], self._domain)
        if how == "RoundToInt":  # A half goes to the even neighbour.
            nearest = FloorDiv(2 * top + bottom, 2 * bottom)
            odd_half = sympy.Eq(Mod(2 * top + bottom, 4 * bottom), 2 * bottom)
            return select([(~odd_half, nearest), (odd_half, nearest - 1)], self._domain)
        return up if how == "CeilToInt" else down

    def _ratio(self, number: Expr, guess: bool) -> tuple[Expr, Expr]:
        """The float as a whole numerator over a positive denominator."""
        of_integers = type(number).__name__ == "TrueDiv" and all(a.is_integer for a in number.args)
        if of_integers and self._domain.proves(number.args[1] > 0):
            return number.args  # type: ignore[no-any-return]
        integers: dict[Any, Expr] = {}
        value = _real(number, integers, guess).value
        bottom = denominator(value)
        products = (
            math.prod((integers[factor] for factor in factors), start=sympy.Integer(scale))
            for scale, factors in terms(value * bottom)
        )
        return sum(products), sympy.Integer(bottom)


def _real(number: Expr, integers: dict[Any, Expr], guess: bool) -> Real:
    if number.is_Integer:
        return Real(int(number))
    if number.is_Float and guess:
        return Real(Fraction(float(number)).limit_denominator(_FINEST_GUESS), whole=False)
    if number.is_Float:
        return Real.of(float(number))
    if (name := type(number).__name__) in _OPERATIONS:
        parts = [_real(part, integers, guess) for part in number.args]
        result: Real = reduce(_OPERATIONS[name], parts)  # type: ignore[arg-type]
        return replace(result, rounded=False) if guess else result
    if not number.is_integer:
        raise NotUnderstood
    integers[size := unknown("n")] = number
    return Real(size)
