"""Fold a node: compute the content of its result from constant or symbolic operands."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from anypad.onnx_graph.analysis import scalars
from anypad.onnx_graph.analysis.facts import LARGEST_SYMBOLIC, Fact
from anypad.onnx_graph.analysis.scalars import Condition
from anypad.sizes.reals import NotUnderstood, Real
from anypad.sizes.symbols import Symbolic, complexity

Array: TypeAlias = NDArray[Any]
INTEGER_TYPES = (ir.DataType.INT64, ir.DataType.INT32)
# A longer expression stays a run-time tensor, which keeps the analysis linear in the graph.
_LONGEST_EXPRESSION = 80
# The usual ones, so that most models need not load ONNX's reference.
_FLOAT_OPS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Sqrt": np.sqrt,
}
# What every runtime computes alike on constants. An `Exp` may differ in its last bit.
_BY_REFERENCE = {
    *scalars.ELEMENTWISE,
    *("Clip", "CumSum", "DequantizeLinear", "GatherElements", "Mod", "Pow", "QuantizeLinear"),
    *("Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Round"),
    *("ScatterElements", "ScatterND", "Sign", "Sum", "Tile"),
}


def fold(node: ir.Node, inputs: Sequence[Fact | None], result: Fact, opset: int) -> Array | None:
    """The content of the node's first output. `result` has its type and its static shape."""
    try:
        with np.errstate(all="raise"):
            content = _evaluate(node, inputs, result, opset)
    except (NotUnderstood, ArithmeticError, IndexError, TypeError, ValueError):
        return None
    if content.shape != result.shape or result.dtype is None:
        return None
    if content.dtype == object and all(type(x) is int for x in content.flat):
        return content.astype(np.int64).astype(result.dtype.numpy())
    return content


def constant_of(node: ir.Node) -> ir.TensorProtocol | None:
    """The tensor of a Constant node, in any of its spellings."""
    if len(node.attributes) != 1 or not next(iter(node.attributes)).startswith("value"):
        return None
    plain = node.attributes.get("value")
    if plain is not None:  # Much quicker than the general way.
        return plain.value if plain.type == ir.AttributeType.TENSOR else None
    return ir.convenience.get_const_tensor(node.outputs[0])


def integers(node: ir.Node, inputs: Sequence[Fact | None], index: int, name: str) -> Any:
    """An operand that was an attribute in older opsets, as a list. None if it is absent."""
    if name in node.attributes:
        return list(node.attributes[name].as_ints())
    fact = inputs[index] if index < len(inputs) else None
    if fact is None:
        return None
    if fact.content is None:
        raise NotUnderstood
    return fact.content.ravel().tolist()


def slice_ranges(node: ir.Node, inputs: Sequence[Fact | None]) -> list[tuple[int, Any, Any, int]]:
    """A Slice as (axis, start, stop, step). Only starts and stops may be symbolic."""
    names = ("starts", "ends", "axes", "steps")
    starts, stops, axes, steps = (integers(node, inputs, i + 1, n) for i, n in enumerate(names))
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    if any(isinstance(x, Symbolic) for x in (*axes, *steps)):
        raise NotUnderstood
    return list(zip(axes, starts, stops, steps, strict=True))


def _evaluate(node: ir.Node, inputs: Sequence[Fact | None], result: Fact, opset: int) -> Array:
    op, first = node.op_type, inputs[0] if inputs else None
    if first is None or result.shape is None:
        raise NotUnderstood
    if op in ("Shape", "Size") and first.shape is not None:
        part = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
        return np.array(first.shape[part] if op == "Shape" else _count(first.shape), object)
    data = _content(first)
    match op:
        case "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" | "Flatten":
            return data.reshape(result.shape)
        case "Expand":
            return np.broadcast_to(data, result.shape)
        case "Range" if result.dtype in INTEGER_TYPES:
            start, _, delta = (integers(node, inputs, i, "")[0] for i in range(3))
            if isinstance(start, int) and isinstance(delta, int):
                return np.array(start + delta * np.arange(result.shape[0]), data.dtype)
            return _map(lambda i: start + delta * i, np.arange(result.shape[0]))
        case "Transpose":
            return data.transpose(node.attributes.get_ints("perm"))
        case "ConstantOfShape":
            value = node.attributes.get_tensor("value")
            return np.full(result.shape, np.float32(0) if value is None else value.numpy().flat[0])
        case "Gather":
            index = None if inputs[1] is None else inputs[1].constant
            if index is None:
                raise NotUnderstood
            return np.array(data.take(index, node.attributes.get_int("axis", 0)), data.dtype)
        case "Slice":
            return _slice(data, slice_ranges(node, inputs))
        case "Cast" | "CastLike":
            return _cast(data, result.dtype)
    operands = [None if fact is None else _content(fact) for fact in inputs]
    present = [x for x in operands if x is not None]
    constant = all(x.dtype != object for x in present)
    if op == "Concat":
        parts = present if constant else [_lift(x) for x in present]
        return np.concatenate(parts, node.attributes.get_int("axis", 1))
    if constant and data.dtype.kind == "f" and op in _FLOAT_OPS and not node.attributes:
        return np.asarray(_FLOAT_OPS[op](*present))
    if constant and (data.dtype.kind not in "ib" or data.size > LARGEST_SYMBOLIC):
        return _run(node, operands, opset)
    if op == "Clip":
        for pick, limit in zip(("Max", "Min"), operands[1:], strict=False):
            data = data if limit is None else _map(scalars.ELEMENTWISE[pick], data, limit)
        if not node.attributes:
            return data
    if op == "Mod":
        return _map(
            partial(scalars.remainder, truncated=bool(node.attributes.get_int("fmod"))), *present
        )
    if op in scalars.ELEMENTWISE and "axis" not in node.attributes:
        return _settle(_map(scalars.ELEMENTWISE[op], *present), result.dtype)
    if constant:
        return _run(node, operands, opset)
    raise NotUnderstood


def _count(shape: Sequence[Any]) -> Any:
    count = np.array(1, object)
    for length in shape:
        count = _map(scalars.ELEMENTWISE["Mul"], count, np.array(length, object))
    return count.item()


def _content(fact: Fact) -> Array:
    if fact.content is None:
        raise NotUnderstood
    return fact.content


def _slice(data: Array, ranges: list[tuple[int, Any, Any, int]]) -> Array:
    for axis, start, stop, step in ranges:
        if isinstance(start, Symbolic) or isinstance(stop, Symbolic):
            raise NotUnderstood
        # Going backward from before the first element, ONNX starts at it and Python takes nothing.
        start = max(start, -data.shape[axis])
        data = data.take(np.arange(data.shape[axis])[start:stop:step], axis)
    return data


def _cast(data: Array, dtype: ir.DataType | None) -> Array:
    if data.dtype != object and dtype is not None and np.dtype(dtype.numpy()).kind in "biuf":
        return data.astype(dtype.numpy())
    if dtype in INTEGER_TYPES:
        return _map(scalars.to_integer, data)
    if dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
        return _map(scalars.to_real, data)
    if dtype == ir.DataType.BOOL:
        return _map(scalars.to_condition, data)
    raise NotUnderstood


def _lift(array: Array) -> Array:
    """An array of the objects that `scalars` computes with."""
    if array.size > LARGEST_SYMBOLIC:
        raise NotUnderstood
    if array.dtype == object:
        return array
    return np.array([scalars.lift(x) for x in array.ravel().tolist()], object).reshape(array.shape)


def _map(function: Callable[..., Any], *operands: Array) -> Array:
    """Apply a function to each element, with broadcasting, while the results stay small."""
    spread = np.broadcast(*map(_lift, operands))
    if spread.size > LARGEST_SYMBOLIC:
        raise NotUnderstood
    results = [function(*elements) for elements in spread]
    for x in results:
        size = _size_in(x)
        if not isinstance(size, Symbolic):
            if abs(size) >= 2**63:
                raise NotUnderstood
        elif complexity(size, _LONGEST_EXPRESSION) == _LONGEST_EXPRESSION:
            raise NotUnderstood
    return np.array(results, object).reshape(spread.shape)


def _size_in(element: Any) -> Any:
    if isinstance(element, Real):
        return element.value
    return element.margin if isinstance(element, Condition) else element


def _settle(content: Array, dtype: ir.DataType | None) -> Array:
    """Conditions that the bounds decide, as constants."""
    if dtype == ir.DataType.BOOL:
        flags = [scalars.to_integer(x) for x in content.flat]
        if all(isinstance(flag, int) for flag in flags):
            return np.array(flags, bool).reshape(content.shape)
    return content


def _run(node: ir.Node, operands: Sequence[Array | None], opset: int) -> Array:
    """An operator on constants, by ONNX's own reference."""
    if node.op_type not in _BY_REFERENCE:
        raise NotUnderstood
    from onnx.reference import ReferenceEvaluator

    proto = ir.serde.serialize_node(node)
    feed = {name: x for name, x in zip(proto.input, operands, strict=False) if x is not None}
    try:
        with warnings.catch_warnings(action="ignore"):
            outputs: Any = ReferenceEvaluator(proto, {"": opset}).run(None, feed)
    except Exception as error:  # The reference raises whatever its NumPy code meets.
        raise NotUnderstood from error
    content = np.asarray(outputs[0])
    if content.dtype == object:
        raise NotUnderstood
    if node.op_type in ("Pow", "CumSum", "ReduceProd", "ReduceSum", "Sum"):
        # The method or the order decides how these round, unless all is small and whole.
        arrays = (*feed.values(), content)
        if not all(np.all((x % 1 == 0) & (abs(x.astype(float)) < 2**24)) for x in arrays):
            raise NotUnderstood
    return content
