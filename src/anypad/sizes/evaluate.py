"""Evaluate a size expression at many sizes at once, with the results that Python gives."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
from numpy.typing import NDArray

from anypad.sizes import expressions
from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod

Table: TypeAlias = NDArray[Any]
"""The values of an expression: int64, float64, bool, or Python's integers where int64 is short."""
MOST_SIZES = 2**22
"""The most sizes that one proof goes through."""
_ROOMY = 2**62
_HIGHEST_POWER = 4096


class Untabulated(Exception):
    """No table of a bearable size settles this expression."""


def evaluate(expr: Expr, known: dict[Expr, Any]) -> Any:
    """`known` starts with an array for each symbol, and gains each part that is computed.

    At a size where Python would raise, as for a division by 0, the value is arbitrary.
    """
    if expr not in known:
        known[expr] = _compute(expr, known)
    return known[expr]


def _compute(expr: Expr, known: dict[Expr, Any]) -> Any:
    if expr is sympy.true or expr is sympy.false:
        return np.bool_(bool(expr))
    if expr.is_Integer:
        return np.int64(expr.p) if abs(expr.p) < _ROOMY else np.array([expr.p], object)
    if expr.is_Float:
        return np.float64(expr)
    if expr.is_Pow and expr.exp.is_Integer and 0 < expr.exp < 9:
        return reduce(_multiply, [evaluate(expr.base, known)] * int(expr.exp))
    if expr.func is sympy.Piecewise:
        values = [evaluate(value, known) for value, _ in expr.args]
        return np.select([evaluate(condition, known) for _, condition in expr.args], values)
    if (expr.is_Add or expr.is_Mul) and _depends_on_order(expr):
        raise Untabulated
    if expr.func in _BINARY:
        return reduce(_BINARY[expr.func], (evaluate(part, known) for part in expr.args))
    if expr.func in _UNARY:
        return _UNARY[expr.func](evaluate(expr.args[0], known))
    if isinstance(expr, expressions.Function):
        return _in_python(expr, [evaluate(part, known) for part in expr.args])
    raise Untabulated


def _depends_on_order(expr: Expr) -> bool:
    """Whether a sum or a product of floats rounds twice. SymPy forgets which came first."""
    if len(expr.args) < 3 or not expressions.is_float(expr):
        return False
    scale = expr.args[0]
    by_power_of_two = expr.is_Mul and scale.is_Number and abs(math.frexp(scale)[0]) == 0.5
    return len(expr.args) > 3 or not by_power_of_two


def _peak(values: Table) -> float:
    """The largest magnitude of some int64 values. 0 for other types, which cannot wrap around."""
    if values.dtype.kind != "i":
        return 0
    return float(abs(values).max(initial=0) if values.ndim else abs(values))


def _add(a: Table, b: Table) -> Any:
    return _as_objects(a) + b if _peak(a) + _peak(b) > _ROOMY else a + b


def _multiply(a: Table, b: Table) -> Any:
    return _as_objects(a) * b if _peak(a) * _peak(b) > _ROOMY else a * b


def _as_objects(values: Table) -> Table:
    return np.atleast_1d(values).astype(object)


def _as_floats(values: Table) -> Table:
    return np.asarray(values, float)


def _dividing(divide: Callable[[Any, Any], Any]) -> Callable[[Table, Table], Any]:
    return lambda a, b: divide(a, b + (b == 0))


def _true_divide(a: Table, b: Table) -> Table:
    # Python rounds the exact quotient of two integers, even if a float cannot hold them.
    if max(_peak(a), _peak(b)) > 2**53:
        a = _as_objects(a)
    return _as_floats(a / b)


def _rounding(function: Callable[[Any], Any]) -> Callable[[Table], Table]:
    def to_integers(values: Table) -> Table:
        rounded = np.nan_to_num(function(_as_floats(values)))
        if np.max(np.abs(rounded), initial=0) > _ROOMY:
            return np.asarray(np.frompyfunc(int, 1, 1)(np.atleast_1d(rounded)))
        return np.asarray(rounded, np.int64)

    return to_integers


def _in_python(expr: Expr, operands: list[Table]) -> Table:
    """One element at a time, for the functions whose last bit NumPy may round differently."""
    if expr.func is expressions.Power:
        if np.max(operands[1]) > _HIGHEST_POWER:
            raise Untabulated
        operands[1] = np.maximum(operands[1], 0)

    def compute(*numbers: Any) -> Any:
        try:
            return expr.func.python(*numbers)
        except (ArithmeticError, ValueError):
            return 0

    values = np.frompyfunc(compute, len(operands), 1)(*map(_as_objects, operands))
    if not expr.is_integer:
        return _as_floats(values)
    return np.asarray(values, object if np.max(np.abs(values)) > _ROOMY else np.int64)


_BINARY: dict[Any, Callable[..., Any]] = {
    sympy.Add: _add,
    sympy.Mul: _multiply,
    sympy.And: np.logical_and,
    sympy.Or: np.logical_or,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    Max: np.maximum,
    Min: np.minimum,
    FloorDiv: _dividing(operator.floordiv),
    Mod: _dividing(operator.mod),
    expressions.TrueDiv: _dividing(_true_divide),
}
_UNARY: dict[Any, Callable[..., Any]] = {
    sympy.Not: np.logical_not,
    sympy.Abs: np.abs,
    sympy.floor: _rounding(np.floor),
    expressions.ToFloat: _as_floats,
    expressions.Sqrt: lambda x: np.sqrt(np.abs(_as_floats(x))),
    expressions.FloorToInt: _rounding(np.floor),
    expressions.CeilToInt: _rounding(np.ceil),
    expressions.TruncToInt: _rounding(np.trunc),
    expressions.RoundToInt: _rounding(np.rint),
}


def table(expr: Expr, sizes: Table) -> Table:
    """The values of an expression in one symbol."""
    known = dict.fromkeys(expr.free_symbols, sizes)
    return np.broadcast_to(evaluate(expr, known), sizes.shape)
