"""Rewrite a model in 16-bit floats or quantized integers to compute in float32."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from anypad.onnx_graph import external_data, files, protos
from anypad.onnx_graph.protos import copy_of
from anypad.onnx_graph.reference.graphs import kind, walk

_NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def in_float32(model: files.Loaded) -> files.Loaded:
    """A copy with the same weights that computes in float32. The model has no local functions."""
    proto = copy_of(model.proto)
    for tensor in protos.tensors(proto):
        if tensor.data_type in _NARROW:
            array = numpy_helper.to_array(external_data.embedded(tensor, model.folder))
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float32), tensor.name))
    for _, node in walk(proto.graph):
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in _NARROW:
                attribute.i = TensorProto.FLOAT
    _without_steps(proto.graph)
    return replace(model, proto=proto)


def array_in_float32(value: Any) -> Any:
    is_narrow = isinstance(value, np.ndarray) and "float16" in value.dtype.name
    return value.astype(np.float32) if is_narrow else value


def _without_steps(graph: GraphProto) -> None:
    """After each quantization and its inverse, add back what was rounded away."""
    makers = {name: node for node in graph.node for name in node.output}
    scalars = {tensor.name for tensor in graph.initializer if np.prod(tensor.dims) == 1}
    scalars |= {
        node.output[0]
        for node in graph.node
        if kind(node) == "Constant" and np.prod(node.attribute[0].t.dims) == 1
    }
    nodes = []
    for node in graph.node:
        source = makers.get(node.input[0]) if kind(node) == "DequantizeLinear" else None
        if source is not None and kind(source) == "QuantizeLinear" and node.input[1] in scalars:
            nodes += _restoring(node, source.input[0])
        else:
            nodes.append(node)
    copies = GraphProto(node=nodes).node
    del graph.node[:]
    graph.node.extend(copies)


def _restoring(dequantize: NodeProto, exact: str) -> list[NodeProto]:
    """Rounding moves a value by half a step at most. The rest is clipping, which stays."""
    result, step = dequantize.output[0], dequantize.input[1]
    nodes: list[NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{result}/unrounded_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    rounded = add("DequantizeLinear", *dequantize.input)
    half = add("Mul", step, add("Constant", value=numpy_helper.from_array(np.array(0.5, "f"))))
    lost = add("Max", add("Min", add("Sub", exact, rounded), half), add("Neg", half))
    return [*nodes, helper.make_node("Add", [rounded, lost], [result])]
