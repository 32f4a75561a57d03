"""Write a size expression into a graph, on Python's numbers or on tensors of lengths."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch
from torch import fx

from anypad.program.masking.values import Unsupported
from anypad.sizes.expressions import Expr

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "And": operator.and_,
    "Or": operator.or_,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "TrueDiv": operator.truediv,
    **dict.fromkeys(("Pow", "Power", "FloatPow"), operator.pow),
}
_ROUNDINGS: dict[str, tuple[Callable[..., Any], str]] = {
    "FloorToInt": (math.floor, "floor"),
    "CeilToInt": (math.ceil, "ceil"),
    "TruncToInt": (math.trunc, "trunc"),
    "RoundToInt": (round, "round"),
}
_REAL_FUNCTIONS = ("Sqrt", "Log", "Log2", "Exp")


class Arithmetic:
    """Each part of an expression is written once. Constants stay Python's numbers."""

    def __init__(self, symbols: dict[Expr, Any]) -> None:
        self._symbols = symbols
        self._written = dict(symbols)

    def __call__(self, expr: Any) -> Any:
        expr = sympy.sympify(expr)
        if expr in (sympy.true, sympy.false):
            return bool(expr)
        if expr.is_Integer:
            return int(expr)
        if expr.is_Float:
            return float(expr)
        if expr not in self._written:
            self._written[expr] = self._write(type(expr).__name__, expr)
        return self._written[expr]

    def _write(self, name: str, expr: Expr) -> Any:
        if name in _BINARY:
            return reduce(_BINARY[name], map(self, expr.args))
        if name == "Abs":
            return abs(self(expr.args[0]))
        raise Unsupported(f"a size is computed with {name}")


class OnNumbers(Arithmetic):
    def _write(self, name: str, expr: Expr) -> Any:
        if name in ("Max", "Min"):
            pick = torch.sym_max if name == "Max" else torch.sym_min
            return reduce(lambda a, b: _call(pick, a, b), map(self, expr.args))
        if name in _ROUNDINGS:
            return _call(_ROUNDINGS[name][0], self(expr.args[0]))
        if name == "ToFloat":
            return self(expr.args[0]) * 1.0
        if name in _REAL_FUNCTIONS:
            return _call(getattr(math, name.lower()), self(expr.args[0]))
        if name == "Not":
            return _call(torch.sym_not, self(expr.args[0]))
        return super()._write(name, expr)


class OnTensors(Arithmetic):
    def __init__(
        self,
        symbols: dict[Expr, Any],
        proves: Callable[[Expr], bool] = lambda condition: False,
        real: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(symbols)
        self._proves, self._real = proves, real

    def exactly(self, expr: Expr) -> Any:
        """With floats of Python's own precision."""
        return OnTensors(self._symbols, self._proves, torch.float64)(expr)

    def _write(self, name: str, expr: Expr) -> Any:
        if name in ("Max", "Min"):
            return self._extreme(name, expr)
        if name in ("FloorDiv", "Mod") and all(self._proves(part >= 0) for part in expr.args):
            return (quotient if name == "FloorDiv" else remainder)(*map(self, expr.args))
        if name in _ROUNDINGS:
            return getattr(self.exactly(expr.args[0]), _ROUNDINGS[name][1])().long()
        if name == "ToFloat":
            return self._as_real(expr.args[0])
        if name in _REAL_FUNCTIONS:
            return getattr(self._as_real(expr.args[0]), name.lower())()
        if name == "Not":
            return ~self(expr.args[0])
        if name == "Pow" and expr.is_integer and expr.exp.is_Integer:
            return reduce(operator.mul, [self(expr.base)] * int(expr.exp))
        if name in _BINARY and not (expr.is_integer or expr.is_Boolean or expr.is_Relational):
            return reduce(_BINARY[name], map(self._as_real, expr.args))
        return super()._write(name, expr)

    def _as_real(self, expr: Expr) -> Any:
        return self(expr).to(self._real) if expr.free_symbols else float(expr)

    def _extreme(self, name: str, expr: Expr) -> Any:
        pick = torch.maximum if name == "Max" else torch.minimum
        result = reduce(pick, (self(part) for part in expr.args if part.free_symbols))
        for part in expr.args:
            if not part.free_symbols:
                result = result.clamp(**{"min" if name == "Max" else "max": self(part)})
        return result


def quotient(dividend: Any, divisor: Any) -> Any:
    """Of integers that are not negative. Every target has this division, and few have Python's."""
    if not isinstance(dividend, fx.Proxy):
        dividend = torch.full_like(divisor, dividend)
    return dividend.div(divisor, rounding_mode="trunc")


def remainder(dividend: Any, divisor: Any) -> Any:
    return dividend - quotient(dividend, divisor) * divisor


def _call(function: Callable[..., Any], *args: Any) -> Any:
    tracer = next(each.tracer for each in args if isinstance(each, fx.Proxy))
    return tracer.create_proxy("call_function", function, args, {})
