"""Translate torch's SymPy expressions for sizes into those of `anypad.sizes`."""

from collections.abc import Callable
from functools import lru_cache

from anypad.sizes import expressions
from anypad.sizes.expressions import Expr

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "FloorDiv": expressions.FloorDiv,
    "CleanDiv": expressions.FloorDiv,
    "PythonMod": expressions.Mod,
    "Mod": expressions.Mod,
    "Max": expressions.Max,
    "Min": expressions.Min,
    "PowByNatural": expressions.Power,
    "FloorToInt": expressions.FloorToInt,
    "CeilToInt": expressions.CeilToInt,
    "TruncToInt": expressions.TruncToInt,
    "RoundToInt": expressions.RoundToInt,
    "ToFloat": expressions.ToFloat,
    "FloatTrueDiv": expressions.TrueDiv,
    "IntTrueDiv": expressions.TrueDiv,
    "FloatPow": expressions.FloatPow,
    "RoundDecimal": expressions.RoundDecimal,
    "OpaqueUnaryFn_sqrt": expressions.Sqrt,
    "OpaqueUnaryFn_log": expressions.Log,
    "OpaqueUnaryFn_log2": expressions.Log2,
    "OpaqueUnaryFn_exp": expressions.Exp,
}
"""Our function for each of torch's, by the name that torch gives it."""


@lru_cache(maxsize=2**14)
def from_torch(expr: Expr) -> Expr:
    """A function that we do not have stays as it is, and nothing is proved about it."""
    name = type(expr).__name__
    if name not in FUNCTIONS or isinstance(expr, expressions.Function):
        return expressions.with_parts(expr, from_torch)
    return FUNCTIONS[name](*map(from_torch, expr.args))
