"""Ask ONNX's own inference for types and ranks. Its lengths are not always the runtime's."""

import contextlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TypeAlias

import onnx
import onnx_ir as ir

from anypad.core.sizes import Size
from anypad.onnx_graph.analysis.facts import LARGEST_SYMBOLIC, Fact

_REFUSALS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
    IndexError,
)
# An operand's dtype, its shape with symbols numbered in order of appearance, and its bytes.
_Operand: TypeAlias = tuple[ir.DataType, tuple[int | str, ...] | None, bytes | None]


def infer(node: ir.Node, inputs: Sequence[Fact | None], opset: int) -> list[Fact]:
    """A fact for each output, with None for each length."""
    names: dict[Size, str] = {}
    operands: list[_Operand | None] = []
    for fact in inputs:
        if fact is None:
            operands.append(None)
            continue
        if fact.dtype is None:
            return [Fact() for _ in node.outputs]
        shape = None if fact.shape is None else tuple(_name(n, names) for n in fact.shape)
        data = fact.constant
        small = data is not None and data.size <= LARGEST_SYMBOLIC and data.dtype.kind in "if"
        operands.append((fact.dtype, shape, data.tobytes() if data is not None and small else None))
    attributes = map(ir.serde.serialize_attribute, node.attributes.values())
    found = _infer(
        node.op_type,
        opset,
        tuple(attribute.SerializeToString() for attribute in attributes),
        tuple(operands),
        tuple(bool(value.name) for value in node.outputs),
    )
    return [Fact(dtype, None if rank is None else (None,) * rank) for dtype, rank in found]


# Exporters repeat the same few nodes thousands of times.
@lru_cache(maxsize=1024)
def _infer(
    op_type: str,
    opset: int,
    attributes: tuple[bytes, ...],
    operands: tuple[_Operand | None, ...],
    outputs: tuple[bool, ...],
) -> list[tuple[ir.DataType | None, int | None]]:
    node = onnx.NodeProto(
        op_type=op_type,
        attribute=[onnx.AttributeProto.FromString(attribute) for attribute in attributes],
        input=[f"in{i}" if operand else "" for i, operand in enumerate(operands)],
        output=[f"out{i}" if used else "" for i, used in enumerate(outputs)],
    )
    types, data, found = {}, {}, {}
    for name, operand in zip(node.input, operands, strict=True):
        if operand is not None:
            dtype, shape, raw = operand
            types[name] = onnx.helper.make_tensor_type_proto(dtype, shape)
            if raw is not None:
                dims = [int(n) for n in shape or ()]
                data[name] = onnx.TensorProto(data_type=dtype, dims=dims, raw_data=raw)
    schema = _schema(op_type, opset)
    if schema is not None:
        with contextlib.suppress(*_REFUSALS):
            opsets = [onnx.helper.make_opsetid("", opset)]
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, opsets)
    return [_described(found.get(name, onnx.TypeProto()).tensor_type) for name in node.output]


@cache
def _schema(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        schema = onnx.defs.get_schema(op_type, opset)
        # The oldest versions of some operators have no inference.
        infers = schema.has_type_and_shape_inference_function
        return schema if infers else onnx.defs.get_schema(op_type, max(opset, 7))
    except onnx.defs.SchemaError:
        return None


def _name(length: Size, names: dict[Size, str]) -> int | str:
    return length if isinstance(length, int) else names.setdefault(length, f"n{len(names)}")


def _described(found: onnx.TypeProto.Tensor) -> tuple[ir.DataType | None, int | None]:
    if not found.elem_type:
        return None, None
    return ir.DataType(found.elem_type), len(found.shape.dim) if found.HasField("shape") else None
