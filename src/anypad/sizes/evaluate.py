"""torch's size expressions, evaluated at many sizes at once."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anypad.capture.hooks import Expr

Table: TypeAlias = NDArray[Any]
MOST_SIZES = 2**22
"""The most sizes that one proof goes through."""


class Untabulated(Exception):
    """No table of a bearable size settles this expression."""


def _multiply(a: Table, b: Table) -> Table:
    if float(np.max(np.abs(a * 1.0))) * float(np.max(np.abs(b * 1.0))) > 2**62:
        a = np.asarray(a).astype(object)
    return a * b


def _dividing(divide: Callable[[Any, Any], Any]) -> Callable[[Table, Table], Table]:
    # Where a divisor is 0 the model itself fails, so any value will do.
    return lambda a, b: divide(a, b + (b == 0))


def _rounding(function: Callable[[Any], Any]) -> Callable[[Table], Table]:
    return lambda x: function(np.asarray(x, float)).astype(np.int64)


_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
}
_KINKS: dict[str, Callable[..., Any]] = {"Max": np.maximum, "Min": np.minimum, **_COMPARISONS}
_DIVISIONS = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _dividing(operator.floordiv)),
    **dict.fromkeys(("Mod", "PythonMod"), _dividing(operator.mod)),
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": _multiply,
    "And": np.logical_and,
    "Or": np.logical_or,
    **_KINKS,
    **_DIVISIONS,
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), _dividing(operator.truediv)),
}
_UNARY: dict[str, Callable[..., Any]] = {
    "Not": np.logical_not,
    "Abs": np.abs,
    "ToFloat": lambda x: x * 1.0,
    "FloorToInt": _rounding(np.floor),
    "CeilToInt": _rounding(np.ceil),
    "TruncToInt": _rounding(np.trunc),
    "RoundToInt": _rounding(np.rint),
}


def evaluate(expr: Expr, known: dict[Expr, Any]) -> Any:
    """`known` starts with an array for each symbol, and gains each part that is computed."""
    if expr not in known:
        known[expr] = _compute(expr, known)
    return known[expr]


def _compute(expr: Expr, known: dict[Expr, Any]) -> Any:
    name = type(expr).__name__
    if name in ("BooleanTrue", "BooleanFalse"):
        return np.bool_(bool(expr))
    if expr.is_Integer and abs(int(expr)) < 2**63:
        return np.int64(int(expr))
    if expr.is_Float:
        return np.float64(expr)
    if name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and 0 < expr.args[1] < 9:
        return reduce(_multiply, [evaluate(expr.args[0], known)] * int(expr.args[1]))
    if name in _BINARY:
        return reduce(_BINARY[name], (evaluate(part, known) for part in expr.args))
    if name in _UNARY:
        return _UNARY[name](evaluate(expr.args[0], known))
    raise Untabulated


def table(expr: Expr, sizes: Table) -> Table:
    """The values of an expression in one symbol."""
    known = dict.fromkeys(expr.free_symbols, sizes)
    return np.broadcast_to(evaluate(expr, known), sizes.shape)


def lines(expr: Expr, start: int, period: int) -> tuple[Table, Table]:
    """For each remainder, the value in the first period and what the next one adds."""
    values = table(expr, np.arange(start, start + 2 * period)) * 1
    return values[:period], values[period:] - values[:period]


@lru_cache(maxsize=4096)
def settling(expr: Expr, low: int) -> tuple[int, int]:
    """A start and a period for an expression in one symbol, whose values begin at `low`.

    From the start on, the expression is a straight line on each remainder of the period. A
    condition is constant on each, so the sizes up to one period past the start prove it for all.
    """
    if expr.is_Symbol or expr.is_Integer:
        return low, 1
    start, period = settling_together(expr.args, low)
    name = type(expr).__name__
    if name in _DIVISIONS and expr.args[1].is_Integer and (divisor := abs(int(expr.args[1]))):
        slopes = lines(expr.args[0], start, period)[1]
        period *= divisor // math.gcd(divisor, *np.unique(slopes).tolist())
    elif name in _KINKS:
        crossings = [0]
        parts = [lines(part, start, period) for part in expr.args]
        for (a, a_slope), (b, b_slope) in itertools.combinations(parts, 2):
            gap, slope = a - b, a_slope - b_slope
            closing = (slope != 0) & (np.sign(gap) != np.sign(slope))
            crossings.append(int(np.max(abs(gap[closing]) // abs(slope[closing]) + 1, initial=0)))
        start += period * max(crossings)
    elif name == "Mul":
        if sum(lines(part, start, period)[1].any() for part in expr.args) > 1:
            raise Untabulated
    elif name not in ("Add", "And", "Or", "Not"):
        raise Untabulated
    return _bearable(start, period, low)


def settling_together(exprs: Any, low: int) -> tuple[int, int]:
    if not exprs:
        raise Untabulated
    starts, periods = zip(*(settling(expr, low) for expr in exprs), strict=True)
    return _bearable(max(starts), math.lcm(*periods), low)


def _bearable(start: int, period: int, low: int) -> tuple[int, int]:
    if start - low + 2 * period > MOST_SIZES:
        raise Untabulated
    return start, period
