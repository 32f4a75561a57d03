"""Symbolic sizes with bounds, for the pads of a model.

SymPy does the sums and products. Its own `Mod`, `floor`, `Max` and `Min` are not used: they are
slow, and cannot use a range. A division by a constant is kept as `(a - a % d) / d`, so that the
usual "round up, then subtract" cancels to a remainder, whose bounds are plain.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any, Literal, TypeAlias

import sympy

from anypad.core.sizes import INTEGERS, Size

Bound: TypeAlias = Fraction | float
Operation: TypeAlias = Literal["mod", "floordiv", "max"]

_MOD, _FLOORDIV, _MAX = (sympy.Function(name) for name in ("mod", "floordiv", "max"))
# Each maximum in a proof doubles its cases.
_MOST_SPLITS = 4


class _Unknown(sympy.Dummy):  # type: ignore[misc]
    __slots__ = ("high", "low")


@dataclass(frozen=True)
class Symbolic:
    """An expression with at least one unknown in it. Whatever is constant is a plain number.

    It is an integer unless it was multiplied by a `Fraction`; `floor` makes it one again.
    """

    expr: Any

    def __add__(self, other: Size) -> Size:
        return _wrap(self.expr + _unwrap(other))

    def __sub__(self, other: Size) -> Size:
        return _wrap(self.expr - _unwrap(other))

    def __rsub__(self, other: Size) -> Size:
        return _wrap(_unwrap(other) - self.expr)

    def __neg__(self) -> Size:
        return _wrap(-self.expr)

    def __mul__(self, other: Size) -> Size:
        # Term by term: SymPy would keep the square of a sum as a power, which `terms` cannot read.
        left, right = sympy.Add.make_args(self.expr), sympy.Add.make_args(_unwrap(other))
        return _wrap(sympy.Add(*(a * b for a in left for b in right)))

    def __mod__(self, other: Size) -> Size:
        return _mod(self, other)

    def __rmod__(self, other: Size) -> Size:
        return _mod(other, self)

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until run time")

    def __repr__(self) -> str:
        names = {symbol: sympy.Symbol(symbol.name) for symbol in self.expr.free_symbols}
        return str(self.expr.xreplace(names))


class Symbols:
    """The arithmetic of `Symbolic` sizes and integers."""

    def integer(self, value: Any) -> Size:
        return value if isinstance(value, Symbolic) else INTEGERS.integer(value)

    def maximum(self, a: Size, b: Size) -> Size:
        if self.proves(a, b):
            return b
        if self.proves(b, a):
            return a
        return _wrap(_MAX(_unwrap(a), _unwrap(b)))

    def minimum(self, a: Size, b: Size) -> Size:
        return -self.maximum(-a, -b)

    def proves(self, low: Size, high: Size) -> bool:
        if isinstance(low, Symbolic) and isinstance(high, Symbolic):
            if low == high:
                return True
            low, high = 0, high - low
        # The difference is whole, though a division leaves fractions in its bounds.
        return bounds(high)[0] - bounds(low)[1] > -1


SYMBOLS = Symbols()


def unknown(name: str, low: Bound = -math.inf, high: Bound = math.inf) -> Size:
    """A new integer from `low` to `high`, equal to no other, whatever its name."""
    if low == high:
        return int(low)
    symbol = _Unknown(name)
    symbol.low, symbol.high = low, high
    return Symbolic(symbol)


def unknowns(size: Size) -> set[Symbolic]:
    return {Symbolic(symbol) for symbol in _unwrap(size).free_symbols}


def bounds(size: Size) -> tuple[Bound, Bound]:
    """A range that holds every value of the size. It need not be tight."""
    return _bounds(size.expr, _MOST_SPLITS) if isinstance(size, Symbolic) else (size, size)


def complexity(size: Size, limit: int) -> int:
    """The number of operations and operands in a size, counted up to `limit`."""
    nodes = itertools.islice(sympy.preorder_traversal(_unwrap(size)), limit)
    return min(sum(abs(int(node.exp)) if node.is_Pow else 1 for node in nodes), limit)


def floor(number: Size) -> Size:
    """The floor of a size that was multiplied by fractions."""
    divisor = denominator(number)
    return number * divisor // divisor


def denominator(number: Size) -> int:
    """The smallest factor that leaves only whole coefficients."""
    return math.lcm(*(coefficient.denominator for coefficient, _ in terms(number)))


def terms(size: Size) -> Iterator[tuple[Fraction, list[Symbolic]]]:
    """The size as a sum of coefficients times factors, in an order that does not vary."""
    for term in sympy.Add.make_args(_unwrap(size)):
        coefficient, product = term.as_coeff_Mul()
        powers = [] if product == 1 else [f.as_base_exp() for f in sympy.Mul.make_args(product)]
        factors = [Symbolic(base) for base, power in powers for _ in range(power)]
        yield Fraction(coefficient.p, coefficient.q), factors


def operation(factor: Symbolic) -> tuple[Operation, Size, Size] | None:
    """What a factor from `terms` computes, and from what. None for an unknown."""
    if factor.expr.is_Symbol:
        return None
    a, b = factor.expr.args
    return factor.expr.func.__name__, _wrap(a), _wrap(b)


def substitute(size: Size, values: dict[Symbolic, Size]) -> Size:
    """The size with these unknowns replaced: an integer once all of them are."""
    total: Size = 0
    for coefficient, factors in terms(size):
        total += math.prod((_substitute(factor, values) for factor in factors), start=coefficient)
    return _wrap(_unwrap(total))


def _substitute(factor: Symbolic, values: dict[Symbolic, Size]) -> Size:
    if (found := operation(factor)) is None:
        return values.get(factor, factor)
    a, b = substitute(found[1], values), substitute(found[2], values)
    return SYMBOLS.maximum(a, b) if found[0] == "max" else a % b if found[0] == "mod" else a // b


def _unwrap(size: Size) -> Any:
    return size.expr if isinstance(size, Symbolic) else sympy.Rational(size)


def _wrap(expr: Any) -> Size:
    if expr.is_Rational:
        return int(expr) if expr.q == 1 else Fraction(expr.p, expr.q)
    return Symbolic(expr)


def _mod(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        if b <= 0:
            return -(-a % -b) if b else 1 % b
        a = _reduce(a, b)
        if isinstance(a, int):
            return a % b
        low, high = bounds(a)
        if math.isfinite(low) and math.isfinite(high) and low // b == high // b:
            return a - b * int(low // b)
    elif SYMBOLS.proves(0, a) and SYMBOLS.proves(a + 1, b):
        return a
    return _wrap(_MOD(_unwrap(a), _unwrap(b)))


def _reduce(a: Size, divisor: int) -> Size:
    """A simpler size with the same remainder."""
    if denominator(a) > 1:
        return a
    total: Size = 0
    for coefficient, factors in terms(a):
        inner = operation(factors[0]) if len(factors) == 1 else None
        if inner and inner[0] == "mod" and isinstance(inner[2], int) and inner[2] % divisor == 0:
            factors = [inner[1]]
        total += math.prod(factors, start=_small(int(coefficient), divisor))
    return total


def _small(number: int, divisor: int) -> int:
    """The number less whole divisors, with its sign kept."""
    return number % divisor if number >= 0 else -(-number % divisor)


def _floordiv(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        return _wrap(_unwrap((a - a % b) * Fraction(1, b)))
    return _wrap(_FLOORDIV(_unwrap(a), _unwrap(b)))


@lru_cache(maxsize=4096)
def _bounds(expr: Any, splits: int) -> tuple[Bound, Bound]:
    low: Bound = Fraction(0)
    high: Bound = Fraction(0)
    maxima = []
    for coefficient, factors in terms(Symbolic(expr)):
        span: tuple[Bound, Bound] = coefficient, coefficient
        for factor in factors:
            span = _product(span, _factor_bounds(factor.expr))
        low, high = low + span[0], high + span[1]
        if len(factors) == 1 and factors[0].expr.func == _MAX:
            maxima.append((coefficient, factors[0].expr))
    if maxima and splits:
        # A maximum is one of its two arguments and at least the other, and either may cancel.
        coefficient, maximum = maxima[0]
        rest = expr - _unwrap(coefficient) * maximum
        cases = [_bounds(rest + _unwrap(coefficient) * arg, splits - 1) for arg in maximum.args]
        pick = max if coefficient > 0 else min
        low = max(low, pick(case[0] for case in cases))
        high = min(high, pick(case[1] for case in cases))
    return low, high


def _factor_bounds(expr: Any) -> tuple[Bound, Bound]:
    if expr.is_Symbol:
        return expr.low, expr.high
    (a_low, a_high), (b_low, b_high) = (_bounds(arg, _MOST_SPLITS) for arg in expr.args)
    if expr.func == _MAX:
        return max(a_low, b_low), max(a_high, b_high)
    if b_low < 0:
        return -math.inf, math.inf
    if expr.func == _MOD:
        return 0, max(min(b_high - 1, a_high if a_low >= 0 else math.inf), 0)
    return min(a_low, 0), max(a_high, 0)


def _product(a: tuple[Bound, Bound], b: tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


_SYMPY_OPS: dict[str, str] = {
    "Add": "add",
    "Mul": "mul",
    "Mod": "mod",
    "PythonMod": "mod",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Min": "min",
    "Max": "max",
}
_named = lru_cache(maxsize=1024)(unknown)


def combine(op: str, a: Size, b: Size) -> Size:
    extremes = {"min": SYMBOLS.minimum, "max": SYMBOLS.maximum}
    return (extremes.get(op) or getattr(operator, op))(a, b)


def from_sympy(expr: Any, leaf: Callable[[Any], Size]) -> Size:
    """An integer expression. `leaf` gives the size of a part, or None to take it apart."""
    if expr.is_Integer:
        return int(expr)
    if (size := leaf(expr)) is not None:
        return size
    op = _SYMPY_OPS.get(type(expr).__name__)
    if op and all(arg.is_integer for arg in expr.args):
        return reduce(partial(combine, op), (from_sympy(arg, leaf) for arg in expr.args))
    if expr.is_Pow and expr.exp == 2:
        return (base := from_sympy(expr.base, leaf)) * base
    return _named(str(expr))
