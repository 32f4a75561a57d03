"""A program's sizes as the ladder takes them, with the capture's proofs behind each comparison."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import sympy
from torch import fx

from anypad.capture.dims import Sizes
from anypad.capture.hooks import Expr
from anypad.core.sizes import Size, is_known
from anypad.sizes.expressions import FloorDiv, Max, Mod


def _operator(function: Callable[[Expr, Expr], Expr], swapped: bool = False) -> Any:
    def apply(self: "Length", other: Size) -> Size:
        pair = (expr_of(other), self.expr) if swapped else (self.expr, expr_of(other))
        return _size(function(*pair), self.sizes)

    return apply


@dataclass(frozen=True)
class Length:
    """A size that is known only at run time."""

    expr: Expr
    sizes: Sizes = field(compare=False)

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __floordiv__, __mod__ = _operator(FloorDiv), _operator(Mod)

    def __neg__(self) -> Size:
        return Length(-self.expr, self.sizes)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until run time")

    def __repr__(self) -> str:
        return self.sizes.words(self.expr)


@dataclass(frozen=True)
class Lengths:
    """The arithmetic of integers and `Length`s."""

    sizes: Sizes

    def integer(self, value: Any) -> Size:
        """Of a number, or of the node that computes it."""
        number = value.meta["val"] if isinstance(value, fx.Node) else value
        return _size(self.sizes.read(number), self.sizes)

    def maximum(self, a: Size, b: Size) -> Size:
        if self.proves(a, b):
            return b
        return a if self.proves(b, a) else Length(Max(expr_of(a), expr_of(b)), self.sizes)

    def minimum(self, a: Size, b: Size) -> Size:
        return -self.maximum(-a, -b)

    def proves(self, low: Size, high: Size) -> bool:
        if is_known(low, high):
            return bool(low <= high)
        return self.sizes.domain.proves(expr_of(high) - expr_of(low) >= 0)


def expr_of(size: Size) -> Expr:
    return size.expr if isinstance(size, Length) else sympy.Integer(size)


def _size(expr: Expr, sizes: Sizes) -> Size:
    return int(expr) if expr.is_Integer else Length(expr, sizes)
