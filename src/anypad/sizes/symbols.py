"""Symbolic sizes that work with Python's operators, for the code that plans and writes pads.

A size that is constant is always a plain `int`, since SymPy is slow to build expressions.
"""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import sympy

from anypad.core.sizes import INTEGERS, Size
from anypad.sizes import polynomials
from anypad.sizes.bounds import Bound, Interval, Unknown
from anypad.sizes.expressions import Expr, FloorDiv, Max, Mod
from anypad.sizes.prover import UNKNOWNS, Domain

Operation: TypeAlias = Literal["mod", "floordiv", "max"]
_OPERATIONS: dict[Any, Operation] = {Mod: "mod", FloorDiv: "floordiv", Max: "max"}


@dataclass(frozen=True)
class Symbolic:
    """An expression with at least one symbol in it, and the domain that its symbols belong to.

    It is an integer unless it was multiplied by a `Fraction`; `floor` makes it one again.
    """

    expr: Expr
    domain: Domain = field(default=UNKNOWNS, compare=False)

    def __add__(self, other: Size) -> Size:
        return size_of(self.expr + _expr(other), self.domain)

    def __sub__(self, other: Size) -> Size:
        return size_of(self.expr - _expr(other), self.domain)

    def __rsub__(self, other: Size) -> Size:
        return size_of(_expr(other) - self.expr, self.domain)

    def __neg__(self) -> Size:
        return size_of(-self.expr, self.domain)

    def __mul__(self, other: Size) -> Size:
        return size_of(polynomials.product(self.expr, _expr(other)), self.domain)

    def __mod__(self, other: Size) -> Size:
        return size_of(self.domain.algebra.remainder(self.expr, _expr(other)), self.domain)

    def __rmod__(self, other: Size) -> Size:
        return size_of(self.domain.algebra.remainder(_expr(other), self.expr), self.domain)

    def __floordiv__(self, other: Size) -> Size:
        return size_of(self.domain.algebra.quotient(self.expr, _expr(other)), self.domain)

    def __rfloordiv__(self, other: Size) -> Size:
        return size_of(self.domain.algebra.quotient(_expr(other), self.expr), self.domain)

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until run time")

    def __repr__(self) -> str:
        return self.domain.words(expression_of(self))


@dataclass(frozen=True)
class Symbols:
    """The arithmetic of integers and of the `Symbolic` sizes of one domain."""

    domain: Domain

    def integer(self, value: Any) -> Size:
        return value if isinstance(value, Symbolic) else INTEGERS.integer(value)

    def maximum(self, a: Size, b: Size) -> Size:
        if self.proves(a, b):
            return b
        if self.proves(b, a):
            return a
        return size_of(Max(_expr(a), _expr(b)), self.domain)

    def minimum(self, a: Size, b: Size) -> Size:
        return -self.maximum(-a, -b)

    def proves(self, low: Size, high: Size) -> bool:
        """Whether `low <= high` at every size. False also when that is not known."""
        if isinstance(low, Symbolic) and isinstance(high, Symbolic):
            if low == high:
                return True
            low, high = 0, high - low
        # Bounds settle most questions with no new expression. A difference is whole, though a
        # division leaves fractions in its bounds.
        (low_least, low_most), (high_least, high_most) = bounds(low), bounds(high)
        if high_least - low_most > -1:
            return True
        if high_most < low_least or low == math.inf or high == -math.inf:
            return False
        gap = high - low
        return isinstance(gap, Symbolic) and self.domain.proves_nonnegative(gap.expr)

    def slice_bound(self, index: Size, length: Size) -> Size | None:
        """Where a slice's start or stop lies in an axis. None if its sign is not known."""
        if self.proves(0, index):
            return self.minimum(index, length)
        return self.maximum(index + length, 0) if self.proves(index, -1) else None

    def apply(self, name: str, a: Size, b: Size) -> Size:
        """One of "add", "sub", "mul", "floordiv", "mod", "min" and "max"."""
        extremes: dict[str, Callable[..., Size]] = {"min": self.minimum, "max": self.maximum}
        function = extremes.get(name) or getattr(operator, name)
        return function(a, b)


SYMBOLS = Symbols(UNKNOWNS)
"""The arithmetic of the sizes that `unknown` makes."""


def unknown(name: str, low: Bound = -math.inf, high: Bound = math.inf) -> Size:
    """A new integer from `low` to `high`, equal to no other, whatever its name."""
    return size_of(Unknown.between(name, low, high))


def size_of(expr: Expr, domain: Domain = UNKNOWNS) -> Size:
    """An expression as a size: a plain number if it is constant."""
    return polynomials.plain_rational(expr) if expr.is_Rational else Symbolic(expr, domain)


def expression_of(size: Size) -> Expr:
    """A whole size as an expression with no fraction in it, as the prover and evaluator take."""
    return polynomials.without_fractions(_expr(size))


def unknowns(size: Size) -> set[Symbolic]:
    if not isinstance(size, Symbolic):
        return set()
    return {Symbolic(symbol, size.domain) for symbol in size.expr.free_symbols}


def bounds(size: Size) -> Interval:
    """A range that holds every value of the size. It need not be tight."""
    return size.domain.algebra.bounds(size.expr) if isinstance(size, Symbolic) else (size, size)


def complexity(size: Size, limit: int) -> int:
    """The number of operations and operands in a size, counted up to `limit`."""
    return polynomials.complexity(size.expr, limit) if isinstance(size, Symbolic) else 1


def floor(number: Size) -> Size:
    """The floor of a size that was multiplied by fractions."""
    divisor = denominator(number)
    return number * divisor // divisor


def denominator(number: Size) -> int:
    """The smallest factor that leaves only whole coefficients."""
    if isinstance(number, Symbolic):
        return polynomials.denominator(number.expr)
    return int(number.denominator)


def terms(size: Size) -> Iterator[tuple[Any, list[Symbolic]]]:
    """The size as a sum of coefficients times factors, in an order that does not vary.

    A coefficient is an `int` or a `Fraction`.
    """
    if not isinstance(size, Symbolic):
        yield size, []
        return
    for coefficient, factors in polynomials.terms(size.expr):
        yield coefficient, [Symbolic(factor, size.domain) for factor in factors]


def operation(factor: Symbolic) -> tuple[Operation, Size, Size] | None:
    """What a factor from `terms` computes, and from which two sizes. None for an unknown."""
    if factor.expr.is_Symbol:
        return None
    first, *others = factor.expr.args
    second = others[0] if len(others) == 1 else Max(*others)
    name = _OPERATIONS[factor.expr.func]
    return name, size_of(first, factor.domain), size_of(second, factor.domain)


def substitute(size: Size, values: dict[Symbolic, Size]) -> Size:
    """The size with these unknowns replaced: an integer once all of them are."""
    if not isinstance(size, Symbolic):
        return size
    replaced = size.expr.xreplace({old.expr: _expr(new) for old, new in values.items()})
    return size_of(size.domain.algebra.normal(replaced), size.domain)


def _expr(size: Size) -> Expr:
    return size.expr if isinstance(size, Symbolic) else sympy.Rational(size)
