"""Read float arithmetic on sizes, such as `ceil(n / stride)`, as exact fractions where it is exact.

This is the one reading of floats: ONNX graphs, Core ML programs and torch's sizes all use it.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import sympy

from anypad.core.sizes import Size
from anypad.sizes.symbols import (
    SYMBOLS,
    Symbolic,
    Symbols,
    denominator,
    floor,
    size_of,
)

FLOAT32_EXACT = 2**23
"""Below this, float32 holds a size exactly, and a quotient never rounds across a whole number."""


class NotUnderstood(Exception):
    """The result has no exact expression, so only the run can tell it."""


@dataclass(frozen=True)
class Real:
    """A float, as the exact number that it stands for. What is not exact raises NotUnderstood."""

    value: Size
    whole: bool = True
    rounded: bool = False
    """The model's float is only near the value: good for a floor or a ceiling, not a product."""

    @classmethod
    def of(cls, constant: float, finest: int = 16) -> "Real":
        """A constant that is a multiple of `1 / finest`, which is a power of two."""
        # 10 * float32(0.1) is 1 in the model and just over 1 as a fraction: their ceilings differ.
        if not (constant * finest).is_integer():
            raise NotUnderstood
        if constant.is_integer():
            return cls(int(constant))
        return cls(Fraction(constant), whole=False)

    def ratio(self) -> tuple[Size, int]:
        """A whole numerator and a positive denominator."""
        if not isinstance(self.value, Symbolic):
            return self.value.numerator, self.value.denominator
        divisor = denominator(self.value)
        return self.value * divisor, divisor

    def exact(self) -> Size:
        if self.rounded:
            raise NotUnderstood
        return self.value

    def integer(self) -> Size:
        if not self.whole:
            raise NotUnderstood
        return self.exact()

    def __add__(self, other: "Real") -> "Real":
        rounded = self.rounded or other.rounded
        # Only a whole number leaves a rounded float on the same side of each integer.
        if rounded and not (self.whole or other.whole):
            raise NotUnderstood
        return Real(self.value + other.value, self.whole and other.whole, rounded)

    def __neg__(self) -> "Real":
        return replace(self, value=-self.value)

    def __mul__(self, other: "Real") -> "Real":
        return Real(self.exact() * other.exact(), self.whole and other.whole)

    def __truediv__(self, other: "Real") -> "Real":
        dividend, divisor = self.exact(), other.exact()
        if isinstance(divisor, Symbolic):
            return Real(_cancelled(dividend, divisor))
        if divisor == 0:
            raise NotUnderstood
        factor = 1 / Fraction(divisor)
        quotient = dividend * factor
        if denominator(quotient) == 1 or (self.whole and factor.denominator == 1):
            return Real(quotient if isinstance(quotient, Symbolic) else int(quotient))
        by_power_of_two = factor.denominator.bit_count() == 1
        return Real(quotient, whole=False, rounded=not by_power_of_two)

    def floor(self) -> "Real":
        return self if self.whole else Real(floor(self.value))

    def ceil(self) -> "Real":
        return -(-self).floor()

    def truncated(self) -> Size:
        """Python's `int`."""
        if not isinstance(self.value, Symbolic):
            return int(self.value)
        return self.value if self.whole else truncate(*self.ratio())


def truncate(a: Size, b: Size) -> Size:
    """The quotient by a positive `b`, rounded toward zero."""
    if b == 1:
        return a
    if SYMBOLS.proves(0, a):
        return a // b
    return SYMBOLS.maximum(a, 0) // b - SYMBOLS.maximum(-a, 0) // b


def _cancelled(dividend: Size, divisor: Symbolic) -> Size:
    """A quotient that is whole because the divisor is a factor, as in `b * h * w / (h * w)`."""
    is_positive = Symbols(divisor.domain).proves(1, divisor * denominator(divisor))
    if not is_positive or not isinstance(dividend, Symbolic):
        raise NotUnderstood
    top, bottom = sympy.cancel(dividend.expr / divisor.expr).as_numer_denom()
    size = size_of(sympy.expand(top, deep=False), divisor.domain)
    if bottom != 1 or denominator(size) > 1:
        raise NotUnderstood
    return size
