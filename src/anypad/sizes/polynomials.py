"""Read an integer expression as a sum of products, whose coefficients may be fractions.

The fractions come from `bounds.Algebra`, which writes `a // d` as `(a - a % d) / d`.
"""

import itertools
import math
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

import sympy

from anypad.sizes.expressions import Expr, FloorDiv, Mod, with_parts

Term: TypeAlias = tuple[int | Fraction, tuple[Expr, ...]]
"""A coefficient and the factors that it multiplies. A square is the same factor twice."""


@lru_cache(maxsize=2**13)
def terms(expr: Expr) -> tuple[Term, ...]:
    """The terms of a sum, in an order that does not vary between runs."""
    found = []
    for term in sympy.Add.make_args(expr):
        coefficient, rest = term.as_coeff_Mul(rational=True)
        factors: list[Expr] = []
        for factor in sympy.Mul.make_args(rest):
            if is_power(factor):
                factors += [factor.base] * int(factor.exp)
            elif factor is not sympy.S.One:
                factors.append(factor)
        found.append((plain_rational(coefficient), tuple(factors)))
    return tuple(found)


def is_power(expr: Expr) -> bool:
    """Whether it is a square, a cube or the like."""
    return bool(expr.is_Pow and expr.exp.is_Integer and expr.exp > 0)


def plain_rational(number: Expr) -> int | Fraction:
    return int(number.p) if number.q == 1 else Fraction(number.p, number.q)


def product(a: Expr, b: Expr) -> Expr:
    """The product multiplied out, which SymPy does not do by itself."""
    pairs = itertools.product(sympy.Add.make_args(a), sympy.Add.make_args(b))
    return sympy.Add(*(left * right for left, right in pairs))


def denominator(expr: Expr) -> int:
    """The smallest factor that leaves only whole coefficients."""
    return math.lcm(*(coefficient.denominator for coefficient, _ in terms(expr)))


def complexity(expr: Expr, limit: int) -> int:
    """The number of operations and operands in an expression, counted up to `limit`."""
    nodes = itertools.islice(sympy.preorder_traversal(expr), limit)
    return min(sum(abs(int(node.exp)) if is_power(node) else 1 for node in nodes), limit)


@lru_cache(maxsize=2**13)
def without_fractions(expr: Expr) -> Expr:
    """An expression with whole values, written with `//` in the place of its fractions."""
    if not (expr.is_Add or expr.is_Mul) or denominator(expr) == 1:
        return with_parts(expr, without_fractions)
    remainders = [
        factor
        for coefficient, factors in terms(expr)
        for factor in factors
        if coefficient.denominator > 1 and factor.func is Mod and factor.args[1].is_Integer
    ]
    if not remainders:
        divisor = denominator(expr)
        return FloorDiv(without_fractions(expr * divisor), divisor)
    # The outermost remainder goes first, so that its dividend cancels against the other terms.
    outermost = max(remainders, key=lambda remainder: complexity(remainder, 1000))
    dividend, divisor = outermost.args
    by_quotient = dividend - divisor * FloorDiv(without_fractions(dividend), divisor)
    total = sympy.S.Zero
    for coefficient, factors in terms(expr):
        term = sympy.Rational(coefficient)
        for factor in factors:
            term = product(term, by_quotient if factor == outermost else factor)
        total += term
    return without_fractions(total)
