"""Float arithmetic on sizes, such as `ceil(n / stride)`, read as exact numbers."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from anypad.core.sizes import Size
from anypad.sizes.symbols import SYMBOLS, bounds, denominator, floor, terms

# Below this, float32 holds a size exactly, and a quotient never rounds across a whole number.
FLOAT32_EXACT = 2**23
_FINEST_FRACTION = 16


class NotUnderstood(Exception):
    """The result has no exact expression, so only the run can tell it."""


@dataclass(frozen=True)
class Real:
    """A float, as the exact number that it stands for."""

    value: Size
    whole: bool = True
    rounded: bool = False
    """The model's float is only near the value: good for a floor or a ceiling, not a product."""

    @classmethod
    def of(cls, constant: float) -> "Real":
        # 10 * float32(0.1) is 1 in the model and just over 1 as a fraction: their ceilings differ.
        if not (constant * _FINEST_FRACTION).is_integer():
            raise NotUnderstood
        return cls(int(constant)) if constant.is_integer() else cls(Fraction(constant), whole=False)

    @property
    def growth(self) -> float:
        """How many times a length its numerator may be. 0 if float32 is proved to hold it."""
        numerator = self.value * denominator(self.value)
        if _fits_float32(numerator):
            return 0
        large = [(c, f) for c, f in terms(numerator) if not _fits_float32(math.prod(f, start=c))]
        if not all(len(factors) == 1 for _, factors in large):
            return math.inf
        return max(sum(abs(int(scale)) for scale, _ in large), 1)

    def exact(self) -> Size:
        if self.rounded:
            raise NotUnderstood
        return self.value

    def integer(self) -> Size:
        if not self.whole:
            raise NotUnderstood
        return self.exact()

    def __add__(self, other: "Real") -> "Real":
        if self.rounded or other.rounded:
            (other if self.rounded else self).integer()
        whole, rounded = self.whole and other.whole, self.rounded or other.rounded
        return Real(self.value + other.value, whole, rounded)

    def __neg__(self) -> "Real":
        return replace(self, value=-self.value)

    def __mul__(self, other: "Real") -> "Real":
        return Real(self.exact() * other.exact(), self.whole and other.whole)

    def __truediv__(self, other: "Real") -> "Real":
        divisor = other.exact()
        if not isinstance(divisor, int | Fraction) or divisor == 0:
            raise NotUnderstood
        factor = 1 / Fraction(divisor)
        whole, rounded = self.whole and factor.denominator == 1, factor.denominator.bit_count() > 1
        return Real(self.exact() * factor, whole, rounded)

    def floor(self) -> "Real":
        return self if self.whole else Real(floor(self.value))

    def ceil(self) -> "Real":
        return -(-self).floor()

    def truncated(self) -> Size:
        if isinstance(self.value, Fraction):
            return int(self.value)
        divisor = 1 if self.whole else denominator(self.value)
        return truncate(self.value * divisor, divisor)


def truncate(a: Size, b: Size) -> Size:
    """The quotient by a positive `b`, rounded toward zero."""
    if isinstance(b, int) and b == 1:
        return a
    if SYMBOLS.proves(0, a):
        return a // b
    return SYMBOLS.maximum(a, 0) // b - SYMBOLS.maximum(-a, 0) // b


def _fits_float32(size: Size) -> bool:
    low, high = bounds(size)
    return low > -FLOAT32_EXACT and high < FLOAT32_EXACT
