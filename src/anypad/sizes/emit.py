"""Write an integer expression with the operators of a framework."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import sympy

from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod
from anypad.sizes.polynomials import is_power

_NAMES: dict[Any, str] = {
    sympy.Add: "add",
    sympy.Mul: "mul",
    FloorDiv: "floordiv",
    Mod: "mod",
    Max: "max",
    Min: "min",
    sympy.And: "and_",
    sympy.Or: "or_",
    sympy.Eq: "eq",
    sympy.Ne: "ne",
    sympy.Lt: "lt",
    sympy.Le: "le",
    sympy.Gt: "gt",
    sympy.Ge: "ge",
}


def emit(expr: Expr, part: Callable[[Expr], Any], apply: Callable[..., Any]) -> Any:
    """Write the outermost operation of an expression. A constant comes back as Python's own.

    `part` writes an operand, so that the caller can reuse what it has written before.
    `apply(name, *operands)` writes one operation: "min", "max", or a name from `operator`.
    Raises Untabulated for a symbol, and for a function that integers cannot compute.
    """
    if expr.is_Integer:
        return int(expr)
    if expr is sympy.true or expr is sympy.false:
        return bool(expr)
    if expr.func is sympy.Not:
        return apply("not_", part(expr.args[0]))
    if is_power(expr):
        return reduce(partial(apply, "mul"), [part(expr.base)] * int(expr.exp))
    if expr.func not in _NAMES:
        raise Untabulated
    return reduce(partial(apply, _NAMES[expr.func]), [part(each) for each in expr.args])
