"""Walk an ONNX graph with its subgraphs, and prepare a model for a run that can be repeated."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

from anypad.onnx_graph import files, protos, sparse
from anypad.onnx_graph.analysis.windows import OPERATORS
from anypad.onnx_graph.functions import Functions
from anypad.onnx_graph.protos import copy_of

Scope: TypeAlias = tuple[tuple[str, str], ...]
"""The way to a subgraph: at each level, the owner's first output and the attribute's name."""

MOVERS = frozenset(
    "Concat Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile Transpose "  # noqa: SIM905
    "Unsqueeze".split()
)
PADDED = frozenset({"Pad", *OPERATORS})
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class Place(NamedTuple):
    """A value. Two branches may use one name, so the name alone does not say which."""

    scope: Scope
    name: str


def kind(node: NodeProto) -> str:
    """The operator's name, with its domain unless that is ONNX's own."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def subgraphs(node: NodeProto, scope: Scope = ()) -> dict[str, tuple[Scope, GraphProto]]:
    return {
        attribute.name: ((*scope, ("".join(node.output[:1]), attribute.name)), attribute.g)
        for attribute in node.attribute
        if attribute.HasField("g")
    }


def walk(graph: GraphProto, scope: Scope = ()) -> Iterator[tuple[Scope, NodeProto]]:
    """Every node, with a subgraph's nodes before their owner."""
    for node in graph.node:
        for inner, body in subgraphs(node, scope).values():
            yield from walk(body, inner)
        yield scope, node


def padded(graph: GraphProto) -> dict[Place, NodeProto]:
    """The pads, and after them the window operators."""
    found = [(scope, n) for scope, n in walk(graph) if kind(n) in PADDED and n.output]
    found.sort(key=lambda pair: kind(pair[1]) != "Pad")
    return {Place(scope, node.output[0]): node for scope, node in found}


def only_moves(graph: GraphProto) -> bool:
    """Whether each output element is a copy of an input element, a constant or a size."""
    makers: dict[str, list[NodeProto]] = {}
    for _, node in walk(graph):
        for name in node.output:
            makers.setdefault(name, []).append(node)
    pending = [output.name for output in graph.output]
    while pending:
        for node in makers.pop(pending.pop(), []):
            if kind(node) in ("If", "Loop", "Scan"):
                pending += node.input[2:] if kind(node) == "Loop" else node.input
                pending += [out.name for _, body in subgraphs(node).values() for out in body.output]
            elif kind(node) in MOVERS:
                slots = {"Concat": slice(None), "Pad": slice(0, 3, 2)}.get(kind(node), slice(1))
                pending += node.input[slots]
            elif kind(node) not in ("Constant", "ConstantOfShape", "Shape", "Size"):
                return False
    return True


def inlined(model: files.Loaded) -> files.Loaded:
    """The model with each call of a local function replaced by its body."""
    if not model.proto.functions:
        return model
    whole = sparse.to_ir(model.proto)
    functions = Functions(whole)
    functions.inline()  # First as `fix` does it, so that the pads get the same names.
    functions.inline(everything=True)
    return replace(model, proto=sparse.to_proto(whole))


def pinned(model: files.Loaded, sizes: Mapping[str, int]) -> files.Loaded:
    """The model with these named axes of its inputs fixed."""
    proto = copy_of(model.proto)
    for value in proto.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    return replace(model, proto=proto)


def without_chance(model: files.Loaded) -> files.Loaded:
    """The model with a fixed result for each random operator; itself if it has none."""
    if not any(_is_random(node) for body in protos.bodies(model.proto) for node in body.node):
        return model
    proto = copy_of(model.proto)
    for body in reversed(list(protos.bodies(proto))):
        nodes: list[NodeProto] = []
        for node in body.node:
            nodes += _stand_in(node) if _is_random(node) else [node]
        copies = GraphProto(node=nodes).node
        del body.node[:]
        body.node.extend(copies)
    return replace(model, proto=proto)


def _is_random(node: NodeProto) -> bool:
    trains = kind(node) == "Dropout" and any(node.input[2:])
    return trains or kind(node) in _RANDOM or kind(node) in ("Bernoulli", "Multinomial")


def _stand_in(node: NodeProto) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def op(name: str, *inputs: str, **options: Any) -> str:
        output = f"{node.output[0]}/fixed_draw_{len(nodes)}"
        nodes.append(helper.make_node(name, inputs, [output], **options))
        return output

    def constant(value: Any, dtype: Any) -> str:
        return op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    given = attributes(node)
    if kind(node) == "Dropout":
        return [helper.make_node("Dropout", node.input[:1], node.output)]
    if kind(node) == "Bernoulli":
        result = op("Round", node.input[0])
    elif kind(node) == "Multinomial":
        count = constant([1, given.get("sample_size", 1)], np.int64)
        result = op("Expand", op("ArgMax", node.input[0], axis=1), count)
        given.setdefault("dtype", onnx.TensorProto.INT32)
    elif node.input and "dtype" not in given:
        # Only the input tells the type, and CastLike came in opset 15: 0 * x + 0.5 keeps it.
        result = op("HardSigmoid", node.input[0], alpha=0.0, beta=0.5)
    else:
        middle = given.get("mean", 0) + (given.get("low", 0) + given.get("high", 1)) / 2
        shape = op("Shape", *node.input) if node.input else constant(given["shape"], np.int64)
        result = op("Expand", constant(middle, np.float32), shape)
    if "dtype" in given:
        op("Cast", result, to=given["dtype"])
    nodes[-1].output[0] = node.output[0]
    return nodes
