"""What is known of a size under capture, read from torch's record of how it was computed."""

import math
from functools import lru_cache, partial
from typing import Any

import torch

from anypad.arrays.tensors import hooks
from anypad.arrays.tensors.memory import untraced
from anypad.core.sizes import Size
from anypad.lowering.builder import IndexOp
from anypad.sizes.symbols import combine, from_sympy, unknown

_TRACED_OPS: dict[str, IndexOp] = {
    "aten::add": "add",
    "aten::sub": "sub",
    "aten::mul": "mul",
    "aten::remainder": "mod",
    "aten::floor_divide": "floordiv",
}
# A traced size may have a long history. What lies further back is an unknown.
_DEEPEST = 8
# Within one graph, one name is one size.
_named = lru_cache(maxsize=1024)(unknown)


def bound_of(size: Any) -> Size:
    """A `SymInt` or a traced 0-d tensor in anypad's symbols."""
    if isinstance(size, torch.SymInt):
        return from_sympy(size.node.expr, partial(_symbol, size.node.shape_env))
    return _from_trace(hooks.traced_value(size), _DEEPEST)


def _symbol(shape_env: Any, expr: Any) -> Size:
    if not expr.is_Symbol:
        return None
    span = shape_env.bound_sympy(expr)
    low = int(span.lower) if span.lower.is_Integer else -math.inf
    high = int(span.upper) if span.upper.is_Integer else math.inf
    # torch supposes that a size is 2 or more, but an exported graph also meets 0 and 1.
    return _named(str(expr), 0 if low == 2 else low, high)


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
        return _named(f"size({inputs[0].unique()}, {axis})", 0)
    elif depth and kind in ("prim::NumToTensor", "aten::Int"):
        return _from_trace(inputs[0], depth)
    elif depth and kind == "aten::neg":
        return -_from_trace(inputs[0], depth - 1)
    elif depth and kind == "aten::rsub" and _from_trace(inputs[2], 0) == 1:
        return _from_trace(inputs[1], depth - 1) - _from_trace(inputs[0], depth - 1)
    elif depth and kind in _TRACED_OPS:
        a, b, *alpha = (_from_trace(operand, depth - 1) for operand in inputs)
        return combine(_TRACED_OPS[kind], a, math.prod(alpha, start=b))
    return _named(f"traced({value.unique()})")
