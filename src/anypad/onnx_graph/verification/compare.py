"""How far an ONNX model's outputs may differ."""

from typing import Any

import onnx

from anypad.onnx_graph import files, protos
from anypad.onnx_graph.reference import graphs
from anypad.verify.compare import difference
from anypad.verify.tolerance import share_for

_HALF_TYPES = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}


def tolerance(model: onnx.ModelProto) -> float:
    nodes = [node for _, node in graphs.walk(model.graph)]
    quantized = any("QuantizeLinear" in n.op_type or "QLinear" in n.op_type for n in nodes)
    types = {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {tensor.data_type for tensor in protos.tensors(model)}
    types |= {graphs.attributes(node).get("to") for node in nodes if node.op_type == "Cast"}
    moves_only = graphs.only_moves(model.graph)
    # What is in 16 bits already is moved without rounding.
    return share_for(moves_only, bool(types & _HALF_TYPES) and not moves_only, quantized)


def outputs_difference(model: files.Loaded, got: list[Any], want: list[Any], share: float) -> str:
    if len(got) != len(want):
        return f"there are {len(got)} outputs, not {len(want)}"
    for output, a, b in zip(model.proto.graph.output, got, want, strict=True):
        if words := difference(a, b, share):
            return f"{output.name!r} {words}"
    return ""
