"""How far an ONNX model's outputs may differ."""

from typing import Any

import onnx

from anypad.onnx import files, protos
from anypad.onnx.verification import graphs
from anypad.verify.compare import EXACT, FLOAT, HALF, QUANTIZED, difference

_HALF_TYPES = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}


def tolerance(model: onnx.ModelProto) -> float:
    if graphs.only_moves(model.graph):
        return EXACT
    nodes = [node for _, node in graphs.walk(model.graph)]
    if any("QuantizeLinear" in node.op_type or "QLinear" in node.op_type for node in nodes):
        return QUANTIZED
    types = {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {tensor.data_type for tensor in protos.tensors(model)}
    types |= {graphs.attributes(node).get("to") for node in nodes if node.op_type == "Cast"}
    return HALF if types & _HALF_TYPES else FLOAT


def outputs_difference(model: files.Loaded, got: list[Any], want: list[Any], share: float) -> str:
    if len(got) != len(want):
        return f"there are {len(got)} outputs, not {len(want)}"
    for output, a, b in zip(model.proto.graph.output, got, want, strict=True):
        if words := difference(a, b, share):
            return f"{output.name!r} {words}"
    return ""
