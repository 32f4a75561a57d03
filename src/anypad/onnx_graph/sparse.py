"""Sparse tensors, which onnx-ir does not carry. Each goes through it packed in an attribute."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
from onnx import AttributeProto, GraphProto, SparseTensorProto, helper, numpy_helper

from anypad.onnx_graph import external_data, files
from anypad.onnx_graph.protos import bodies, copy_of

_PACKED = "anypad.packed."
_INITIALIZER = "initializer"


def to_ir(proto: onnx.ModelProto) -> ir.Model:
    """The model, with each sparse initializer as a Constant node. `to_proto` undoes that."""
    if _has_any(proto):
        proto = copy_of(proto)
        for body in list(bodies(proto)):
            if isinstance(body, GraphProto):
                inputs = {value.name for value in body.input}
                for tensor in reversed(body.sparse_initializer):
                    # The default of an input must not define that name a second time.
                    name = tensor.values.name
                    name = _PACKED + name if name in inputs else name
                    body.node.insert(0, helper.make_node("Constant", [], [name]))
                    body.node[0].attribute.append(helper.make_attribute(_INITIALIZER, tensor))
                del body.sparse_initializer[:]
        for attribute in list(_sparse_attributes(proto)):
            packed = numpy_helper.from_array(np.frombuffer(attribute.SerializeToString(), np.uint8))
            attribute.CopyFrom(helper.make_attribute(_PACKED + attribute.name, packed))
    return ir.serde.deserialize_model(proto)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    for body in list(bodies(proto)):
        stored = []
        for index, node in enumerate(body.node):
            for attribute in node.attribute:
                if attribute.name.startswith(_PACKED):
                    attribute.CopyFrom(AttributeProto.FromString(attribute.t.raw_data))
                    if attribute.name == _INITIALIZER and node.op_type == "Constant":
                        assert isinstance(body, GraphProto)
                        attribute.sparse_tensor.values.name = node.output[0].removeprefix(_PACKED)
                        body.sparse_initializer.append(attribute.sparse_tensor)
                        stored.append(index)
        for index in reversed(stored):
            del body.node[index]
    return proto


def hidden_in(node: ir.Node) -> SparseTensorProto | None:
    """The sparse tensor of a Constant node from `to_ir`."""
    for name, attribute in node.attributes.items():
        if name.startswith(_PACKED):
            packed: AttributeProto = AttributeProto.FromString(attribute.value.tobytes())
            return packed.sparse_tensor
    return None


def densified(model: files.Loaded) -> files.Loaded:
    """The model with its sparse constants written out, as runtimes do when they load it."""
    if not _has_any(model.proto):
        return model

    def dense(tensor: SparseTensorProto) -> onnx.TensorProto:
        values, indices = (
            numpy_helper.to_array(external_data.embedded(part, model.folder))
            for part in (tensor.values, tensor.indices)
        )
        array = np.full(tensor.dims, "" if values.dtype == object else 0, values.dtype)
        array.put(
            indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, array.shape), values
        )
        return numpy_helper.from_array(array, tensor.values.name)

    proto = copy_of(model.proto)
    for body in bodies(proto):
        if isinstance(body, GraphProto):
            body.initializer.extend(map(dense, body.sparse_initializer))
            del body.sparse_initializer[:]
    for attribute in _sparse_attributes(proto):
        if attribute.name == "sparse_value":
            attribute.CopyFrom(helper.make_attribute("value", dense(attribute.sparse_tensor)))
    return replace(model, proto=proto)


def _sparse_attributes(proto: onnx.ModelProto) -> Iterator[AttributeProto]:
    for body in bodies(proto):
        for node in body.node:
            yield from (
                a for a in node.attribute if a.HasField("sparse_tensor") or a.sparse_tensors
            )


def _has_any(proto: onnx.ModelProto) -> bool:
    stored = any(getattr(body, "sparse_initializer", ()) for body in bodies(proto))
    return stored or any(True for _ in _sparse_attributes(proto))
