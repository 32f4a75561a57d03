"""Translate torch's record of a size into `anypad.sizes`: its SymPy expression, or its trace."""

import contextlib
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from anypad.arrays.tensors import hooks
from anypad.arrays.tensors.memory import untraced
from anypad.core.sizes import Size
from anypad.sizes import expressions
from anypad.sizes.emit import emit
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import Expr
from anypad.sizes.symbols import SYMBOLS, unknown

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
_TRACED_OPERATIONS = {
    "aten::add": "add",
    "aten::sub": "sub",
    "aten::mul": "mul",
    "aten::remainder": "mod",
    "aten::floor_divide": "floordiv",
}
_DEEPEST_TRACE = 8
"""A traced size may have a long history. What lies further back is an unknown."""
_named_unknown = lru_cache(maxsize=1024)(unknown)
"""Within one graph, one name is one size."""


@lru_cache(maxsize=2**14)
def from_torch(expr: Expr) -> Expr:
    """A function that we do not have stays as it is, and nothing is proved about it."""
    name = type(expr).__name__
    if name not in FUNCTIONS or isinstance(expr, expressions.Function):
        return expressions.with_parts(expr, from_torch)
    return FUNCTIONS[name](*map(from_torch, expr.args))


def symbolic_size(size: Any) -> Size:
    """A `SymInt`, or a 0-d tensor under `torch.jit.trace`, as a size that `SYMBOLS` can compare."""
    if isinstance(size, torch.SymInt):
        return _from_expression(size.node.shape_env, from_torch(size.node.expr))
    return _from_trace(hooks.traced_value(size), _DEEPEST_TRACE)


def _from_expression(shape_env: Any, expr: Expr) -> Size:
    if expr.is_Symbol:
        span = shape_env.bound_sympy(expr)
        low = int(span.lower) if span.lower.is_Integer else -math.inf
        high = int(span.upper) if span.upper.is_Integer else math.inf
        # torch supposes that a size is 2 or more, but an exported graph also meets 0 and 1.
        return _named_unknown(str(expr), 0 if low == 2 else low, high)
    if all(part.is_integer for part in expr.args):
        with contextlib.suppress(Untabulated):
            return emit(expr, partial(_from_expression, shape_env), SYMBOLS.apply)
    return _named_unknown(expressions.as_python(expr))


def _from_trace(value: Any, depth: int) -> Size:
    node = value.node()
    kind, inputs = node.kind(), list(node.inputs())
    if kind == "prim::Constant":
        constant = value.toIValue()
        with untraced():
            if isinstance(constant, torch.Tensor) and constant.numel() == 1:
                constant = constant.item()
        if type(constant) is int:
            return constant
    elif kind == "aten::size":
        axis = inputs[1].toIValue() % inputs[0].type().dim()
        return _named_unknown(f"size({inputs[0].unique()}, {axis})", 0)
    elif depth and kind in ("prim::NumToTensor", "aten::Int"):
        return _from_trace(inputs[0], depth)
    elif depth and kind == "aten::neg":
        return -_from_trace(inputs[0], depth - 1)
    elif depth and kind == "aten::rsub" and _from_trace(inputs[2], 0) == 1:
        return _from_trace(inputs[1], depth - 1) - _from_trace(inputs[0], depth - 1)
    elif depth and kind in _TRACED_OPERATIONS:
        a, b, *alpha = (_from_trace(operand, depth - 1) for operand in inputs)
        return SYMBOLS.apply(_TRACED_OPERATIONS[kind], a, math.prod(alpha, start=b))
    return _named_unknown(f"traced({value.unique()})")
