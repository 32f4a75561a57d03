"""Walk over the graphs, tensors and texts of an ONNX model's protobuf messages."""

from collections.abc import Iterator
from typing import Any

import onnx

from anypad.core.errors import PadError


def copy_of(proto: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return copy


def bodies(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """The main graph, the local functions, and every graph inside them."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [*proto.functions, proto.graph]
    while pending:
        body = pending.pop()
        yield body
        for node in body.node:
            pending += graphs_in(node)


def graphs_in(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def names_read_by(node: onnx.NodeProto) -> list[str]:
    """The values that a node or its subgraphs read."""
    names = [name for name in node.input if name]
    for body in graphs_in(node):
        names += [name for inner in body.node for name in names_read_by(inner)]
        names += [output.name for output in body.output]
    return names


def required_inputs(graph: onnx.GraphProto) -> list[str]:
    """The names of the inputs that have no initializer as their default."""
    defaults = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in defaults]


def tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body in bodies(proto):
        attributes = [attribute for node in body.node for attribute in node.attribute]
        sparse = []
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            sparse += list(body.sparse_initializer)
        else:
            attributes += body.attribute_proto
        for attribute in attributes:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)


def external_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return (t for t in tensors(proto) if t.data_location == onnx.TensorProto.EXTERNAL)


def with_valid_text(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The model, or a copy with its bytes that are not UTF-8 spelled out.

    Protobuf reads such text as bytes, and then refuses to write it into another message.
    """
    if not any(_invalid_text(proto)):
        return proto
    for value in (*proto.graph.input, *proto.graph.output):
        if isinstance(value.name, bytes):
            raise PadError(f"the name {value.name!r} of an input or output is not UTF-8; rename it")
    copy = copy_of(proto)
    for message, name in list(_invalid_text(copy)):
        value = getattr(message, name)
        if isinstance(value, bytes):
            setattr(message, name, _spelled(value))
        else:
            value[:] = map(_spelled, list(value))
    return copy


def _spelled(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def _invalid_text(proto: onnx.ModelProto) -> Iterator[tuple[Any, str]]:
    pending: list[Any] = [proto]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):  # Listing its fields would copy its data.
            names = ("name", "doc_string")
            yield from ((message, n) for n in names if isinstance(getattr(message, n), bytes))
            continue
        for field, value in message.ListFields():
            if field.type == field.TYPE_MESSAGE:
                pending += [value] if hasattr(value, "ListFields") else value
            elif field.type == field.TYPE_STRING:
                texts = [value] if isinstance(value, str | bytes) else value
                if bytes in map(type, texts):
                    yield message, field.name
