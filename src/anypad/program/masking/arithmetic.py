"""Write a size expression into a graph, on Python's numbers or on tensors of lengths."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch
from torch import fx

from anypad.program.masking.values import Unsupported
from anypad.sizes import expressions
from anypad.sizes.emit import emit
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import Expr

_ON_FLOATS: dict[Any, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    expressions.TrueDiv: operator.truediv,
    expressions.FloatPow: operator.pow,
}
_ROUNDINGS = {
    expressions.FloorToInt: "floor",
    expressions.CeilToInt: "ceil",
    expressions.TruncToInt: "trunc",
    expressions.RoundToInt: "round",
}
_BUILTINS: dict[str, Callable[..., Any]] = {"max": max, "min": min, "not_": operator.not_}
_REAL_FUNCTIONS = {
    expressions.Sqrt: "sqrt",
    expressions.Log: "log",
    expressions.Log2: "log2",
    expressions.Exp: "exp",
}


class Arithmetic(ABC):
    """Each part of an expression is written once. Constants stay Python's numbers."""

    def __init__(self, symbols: dict[Expr, Any]) -> None:
        self._symbols = symbols
        self._written = dict(symbols)

    def __call__(self, expr: Any) -> Any:
        expr = sympy.sympify(expr)
        if expr.is_Float:
            return float(expr)
        if expr not in self._written:
            try:
                self._written[expr] = self._write(expr)
            except Untabulated:
                raise Unsupported(f"a size is computed with {type(expr).__name__}") from None
        return self._written[expr]

    def _write(self, expr: Expr) -> Any:
        if expr.func in _ON_FLOATS and not expr.is_integer:
            return reduce(_ON_FLOATS[expr.func], map(self._real, expr.args))
        if expr.func is expressions.ToFloat:
            return self._real(expr.args[0])
        if expr.func is expressions.Power:
            return self(expr.args[0]) ** self(expr.args[1])
        return emit(expr, self, self._apply)

    @abstractmethod
    def _real(self, expr: Expr) -> Any: ...

    @abstractmethod
    def _apply(self, name: str, *operands: Any) -> Any: ...


class OnNumbers(Arithmetic):
    def _write(self, expr: Expr) -> Any:
        if expr.func in _ROUNDINGS or expr.func in _REAL_FUNCTIONS:
            return _call(expr.func.python, self(expr.args[0]))
        return super()._write(expr)

    def _real(self, expr: Expr) -> Any:
        return self(expr) * 1.0

    def _apply(self, name: str, *operands: Any) -> Any:
        if name in _BUILTINS:
            return _call(_BUILTINS[name], *operands)
        return getattr(operator, name)(*operands)


class OnTensors(Arithmetic):
    def __init__(
        self,
        symbols: dict[Expr, Any],
        proves: Callable[[Expr], bool] = lambda condition: False,
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(symbols)
        self._proves, self._precision = proves, precision

    def exactly(self, expr: Expr) -> Any:
        """Write the expression with floats of Python's own precision."""
        return OnTensors(self._symbols, self._proves, torch.float64)(expr)

    def _write(self, expr: Expr) -> Any:
        if expr.func in _ROUNDINGS:
            return getattr(self.exactly(expr.args[0]), _ROUNDINGS[expr.func])().long()
        if expr.func in _REAL_FUNCTIONS:
            return getattr(self._real(expr.args[0]), _REAL_FUNCTIONS[expr.func])()
        if expr.func in _DIVISIONS and all(self._proves(part >= 0) for part in expr.args):
            return _DIVISIONS[expr.func](*map(self, expr.args))
        return super()._write(expr)

    def _real(self, expr: Expr) -> Any:
        return self(expr).to(self._precision) if expr.free_symbols else float(expr)

    def _apply(self, name: str, *operands: Any) -> Any:
        if name == "not_":
            return ~operands[0]
        if name not in ("max", "min"):
            return getattr(operator, name)(*operands)
        tensor, other = sorted(operands, key=lambda each: not isinstance(each, fx.Proxy))
        if isinstance(other, fx.Proxy):
            return tensor.maximum(other) if name == "max" else tensor.minimum(other)
        return tensor.clamp(min=other) if name == "max" else tensor.clamp(max=other)


def quotient(dividend: Any, divisor: Any) -> Any:
    """Divide integers that are not negative. Every target truncates, and few can round down."""
    if not isinstance(dividend, fx.Proxy):
        dividend = torch.full_like(divisor, dividend)
    return dividend.div(divisor, rounding_mode="trunc")


def remainder(dividend: Any, divisor: Any) -> Any:
    return dividend - quotient(dividend, divisor) * divisor


def _call(function: Callable[..., Any], *args: Any) -> Any:
    tracer = next(each.tracer for each in args if isinstance(each, fx.Proxy))
    return tracer.create_proxy("call_function", function, args, {})


_DIVISIONS = {expressions.FloorDiv: quotient, expressions.Mod: remainder}
