"""The lengths of a sample's axes as expressions, and the room that each needs in a batch."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sympy

from anypad.capture.dims import Sizes
from anypad.program.masking.values import Layout, Unsupported
from anypad.sizes.expressions import Expr
from anypad.sizes.prover import Domain

_LARGEST_CAPACITY = 2**40


class Extents:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        # With no conditions, so that what it proves also holds between the allowed sizes.
        self._box = Domain(dict(sizes.domain.spans))
        self._forms: dict[Expr, Expr] = {}
        self._by_example: dict[int, list[Expr]] = defaultdict(list)
        self._capacities: dict[Expr, Expr] = {}

    def of(self, number: Any) -> Expr:
        """The one form that all integers with these values get, so that `==` compares them."""
        expr = self.sizes.read(number)
        if not self.sizes.knows(expr):
            raise Unsupported("a size depends on the data")
        if not expr.free_symbols or not expr.is_integer:
            return expr
        if expr not in self._forms:
            example = int(self.sizes.domain.at_example(expr))
            known = [sympy.Integer(example), *self._by_example[example]]
            form = next((other for other in known if self._equal(expr, other)), None)
            if form is None:
                form = expr
                self._by_example[example].append(expr)
            self._forms[expr] = form
        return self._forms[expr]

    def product(self, factors: Iterable[Expr]) -> Expr:
        return self.of(math.prod(factors))

    def layout(self, factors: Iterable[Expr]) -> Layout:
        """A fixed factor has no padding, so it joins the factor before it."""
        joined: list[Expr] = []
        for factor in factors:
            if joined and not factor.free_symbols:
                joined[-1] = self.of(joined[-1] * factor)
            elif factor != 1:
                joined.append(factor)
        return tuple(joined) or (sympy.Integer(1),)

    def proves(self, condition: Any) -> bool:
        return self.sizes.domain.proves(sympy.sympify(condition))

    def capacity(self, extent: Expr) -> Expr:
        """Its largest value among samples that fit in the batch, in terms of the batch's sizes.

        That is the extent itself if it never falls as a size rises. Otherwise it is a constant.
        """
        if extent not in self._capacities:
            self._capacities[extent] = extent if self._rises(extent) else self._largest(extent)
        return self._capacities[extent]

    def are_regular(self, *extents: Expr) -> bool:
        """Whether the operator that links these extents also links their capacities."""
        return all(self.capacity(extent) == extent for extent in extents)

    def _equal(self, a: Expr, b: Expr) -> bool:
        return bool(sympy.expand(a - b, deep=False) == 0) or self.proves(sympy.Eq(a, b))

    def _rises(self, expr: Expr) -> bool:
        if not expr.args:
            return True
        name = type(expr).__name__
        if name in ("Add", "Max", "Min") and all(map(self._rises, expr.args)):
            return True
        divides = name == "FloorDiv" and expr.args[1].is_Integer
        if divides or name in ("Mul", "Pow"):
            parts = expr.args
            if all(self._rises(part) and self._box.proves(part >= 0) for part in parts):
                return True
        return all(self._rises_with(expr, symbol) for symbol in expr.free_symbols)

    def _rises_with(self, expr: Expr, symbol: Expr) -> bool:
        high = self._box.spans[symbol].high
        below_top = sympy.true if high == math.inf else symbol < int(high)
        return self._box.proves(expr.xreplace({symbol: symbol + 1}) >= expr, below_top)

    def _largest(self, extent: Expr) -> Expr:
        low = high = int(self.sizes.domain.at_example(extent))
        while not self.proves(extent <= high):
            low, high = high + 1, 2 * high + 1
            if high > _LARGEST_CAPACITY:
                words = self.sizes.words(extent)
                raise Unsupported(f"the length {words} has no proved bound; give each Dim a max")
        while low < high:
            middle = (low + high) // 2
            if self.proves(extent <= middle):
                high = middle
            else:
                low = middle + 1
        return sympy.Integer(high)
