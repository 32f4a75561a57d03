"""Translate between TVM's integer expressions and symbolic sizes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, assert_never

import tvm
from tvm import relax, te, tirx

from anypad.core.sizes import Size
from anypad.sizes.symbols import SYMBOLS, Symbolic, denominator, operation, terms, unknown
from anypad.targets.tvm import hooks
from anypad.targets.tvm.hooks import Expr

LARGEST_READ = 2**31 - 1
"""The limit on an integer that is read from a tensor at run time, so that no sum overflows."""


def integer(value: Any) -> Expr:
    return tirx.const(value, "int64") if isinstance(value, int) else value


def shaped(builder: Any, x: Expr, rank: int) -> Expr:
    """`x`, with a variable for each length if TVM knows none."""
    if isinstance(x.ty.shape, relax.ShapeExpr):
        return x
    lengths = [tirx.Var("length", "int64") for _ in range(rank)]
    return builder.match_cast(x, relax.TensorType(lengths, x.ty.dtype))


@dataclass(frozen=True)
class Reading:
    """The integers of a tensor, as expressions that hold once `step` has run."""

    elements: list[Expr]
    step: Expr


def read(builder: Any, x: Expr, count: int) -> Reading:
    """The `count` integers of a tensor. The run raises if one is past `LARGEST_READ`."""
    shift = LARGEST_READ + 1

    # TVM takes every variable of a shape to be 0 or more, so they are shifted to be so.
    def shifted(values: Any) -> Any:
        def element(i: Expr) -> Expr:
            value = values[i].astype("int64")
            return tirx.min(tirx.max(value, integer(-shift)), integer(shift)) + integer(shift)

        return te.compute(values.shape, element, "shifted")

    if isinstance(x.ty, relax.ShapeType):
        x = builder.emit(relax.op.shape_to_tensor(x))
    row = x if x.ty.ndim == 1 else builder.emit(relax.op.reshape(x, [-1]))
    row = builder.match_cast(row, relax.TensorType([count], row.ty.dtype))
    row = builder.emit_te(shifted, row, primfunc_name_hint="read_widths")
    variables = [tirx.Var("shifted", "int64") for _ in range(count)]
    bound = builder.match_cast(relax.op.tensor_to_shape(row), relax.ShapeType(variables))
    # Clamping left anything too large at 0 or at twice the shift.
    fault = any_of(variable % integer(2 * shift) == 0 for variable in variables)
    message = f"anypad: a width given at run time is beyond {LARGEST_READ:,} either way."
    step = hooks.assert_zero(builder, fault, message, hooks.after(builder, [bound], row))
    return Reading([variable - integer(shift) for variable in variables], step)


def any_of(conditions: Iterable[Expr]) -> Expr:
    """1 if a condition holds, or else 0."""
    return tirx.Select(tirx.any(*conditions), integer(1), integer(0))


class Sizes:
    """Gives each of TVM's expressions an unknown, and writes sizes in those unknowns back."""

    def __init__(self) -> None:
        self._expressions: dict[Symbolic, Expr] = {}
        self._analyzer = tvm.sym.Analyzer()

    def length(self, expression: Expr) -> Size:
        return self.of(expression, 0)

    def of(self, expression: Expr, low: float = -math.inf) -> Size:
        expression = self._analyzer.simplify(integer(expression))
        if isinstance(expression, tirx.IntImm):
            return int(expression.value)
        for size, known in self._expressions.items():
            if tvm.ir.prim.expr_deep_equal(known, expression):
                return size
        size = unknown("n", low)
        self._expressions[size] = expression
        return size

    def expression(self, size: Size, guarded: bool = True) -> Expr:
        """`guarded` takes a divisor of 0 for 1, where the division would kill the process."""
        return self._analyzer.simplify(self._sum(size, guarded))

    def _sum(self, size: Size, guarded: bool) -> Expr:
        divisor, total = denominator(size), integer(0)
        # Sorted by their text, equal sizes give the same expression whatever their unknowns.
        products = [
            (int(coefficient), sorted((self._factor(f, guarded) for f in factors), key=str))
            for coefficient, factors in terms(size * divisor)
        ]
        for coefficient, factors in sorted(products, key=lambda p: (not p[1], str(p[1]))):
            total = total + math.prod(factors, start=integer(coefficient))
        return total // integer(divisor)

    def _factor(self, factor: Symbolic, guarded: bool) -> Expr:
        found = operation(factor)
        if found is None:
            return self._expressions[factor]
        name, first, second = found
        a, b = self._sum(first, guarded), self._sum(second, guarded)
        if name != "max" and guarded and not SYMBOLS.proves(1, second):
            b = tirx.Select(b == 0, integer(1), b)
        match name:
            case "max":
                return tirx.max(*sorted((a, b), key=str))
            case "mod" if isinstance(second, int):
                # As a quotient, which cancels against the length and a stride that follows.
                if all(coefficient < 0 for coefficient, factors in terms(first) if factors):
                    return a + (b - 1 - a) // b * b
                return a - a // b * b
            case "mod":
                return a % b
            case "floordiv":
                return a // b
            case _:
                assert_never(name)


def divisors(size: Size) -> Iterator[Size]:
    """Everything that the size divides by, at any depth."""
    for _, factors in terms(size):
        for name, a, b in filter(None, map(operation, factors)):
            yield from divisors(a)
            yield from divisors(b)
            if name != "max":
                yield b
