"""Join models into one that picks among them by its inputs' sizes, with each weight stored once."""

import copy
import hashlib
import math
from collections.abc import Sequence

import onnx
from onnx import helper

from anypad.core.errors import PadError
from anypad.onnx_graph import range_guard
from anypad.onnx_graph.protos import graphs_in
from anypad.sizes.input_checks import Term

_MOST_LOCAL_ELEMENTS = 16
"""A constant this small may be a shape, which runtimes read only in its own graph."""


def joined(
    models: Sequence[onnx.ModelProto],
    faults: Sequence[Term],
    inputs: Sequence[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """The first model whose fault is 0 runs. The last has no fault, and takes all other sizes."""
    outputs = [_output_of_all(models, number) for number in range(len(models[0].graph.output))]
    weights: dict[bytes, onnx.TensorProto] = {}
    arms = [_as_arm(model.graph, f"region_{i}/", weights) for i, model in enumerate(models)]
    graph = helper.make_graph([], models[0].graph.name, inputs, outputs)
    result = helper.make_model(graph, ir_version=max(model.ir_version for model in models))
    result.producer_name = models[0].producer_name
    result.ClearField("opset_import")
    opsets = {each.domain: each for model in models for each in model.opset_import}
    functions = {(f.domain, f.name, f.overload): f for model in models for f in model.functions}
    result.opset_import.extend(opsets.values())
    result.functions.extend(functions.values())
    result.graph.initializer.extend(weights.values())
    chosen = arms[-1]
    for number in reversed(range(len(faults))):
        prefix = f"in_region_{number}"
        result.graph.node.extend(range_guard.nodes_that_test(result, faults[number], prefix))
        names = [each.name if number == 0 else f"{prefix}/{each.name}" for each in outputs]
        choice = helper.make_node(
            "If", [prefix], names, then_branch=arms[number], else_branch=chosen
        )
        chosen = helper.make_graph([choice], prefix, [], list(map(_without_shape, names, outputs)))
    result.graph.node.extend(chosen.node)
    return result


def _output_of_all(models: Sequence[onnx.ModelProto], number: int) -> onnx.ValueInfoProto:
    """An output, with the lengths that every model agrees on."""
    if len({len(model.graph.output) for model in models}) > 1:
        raise PadError("the module has more outputs at some sizes than at others")
    types = [model.graph.output[number].type.tensor_type for model in models]
    if len({(each.elem_type, len(each.shape.dim)) for each in types}) > 1:
        raise PadError("an output of the module changes its type or its rank with the size")
    shape = []
    for dims in zip(*(each.shape.dim for each in types), strict=True):
        lengths = {dim.dim_value if dim.HasField("dim_value") else None for dim in dims}
        shape.append(lengths.pop() if len(lengths) == 1 else None)
    name = models[0].graph.output[number].name
    return helper.make_tensor_value_info(name, types[0].elem_type, shape)


def _as_arm(
    graph: onnx.GraphProto, prefix: str, weights: dict[bytes, onnx.TensorProto]
) -> onnx.GraphProto:
    """The graph with names of its own and no inputs. Its weights move into `weights`."""
    names = {value.name: value.name for value in graph.input}
    local = []
    for tensor in graph.initializer:
        name, tensor = tensor.name, copy.deepcopy(tensor)
        tensor.ClearField("metadata_props")
        tensor.name = ""
        key = hashlib.sha256(tensor.SerializeToString()).digest()
        tensor.name = prefix + name
        if math.prod(tensor.dims) <= _MOST_LOCAL_ELEMENTS:
            local.append(tensor)
        else:
            tensor = weights.setdefault(key, tensor)
        names[name] = tensor.name
    nodes = [copy.deepcopy(node) for node in graph.node]
    # An arm cannot give an outer value as its output, nor one value twice.
    results = [f"anypad_result_{number}" for number in range(len(graph.output))]
    for result, value in zip(results, graph.output, strict=True):
        nodes.append(helper.make_node("Identity", [value.name], [result]))
    for node in nodes:
        _rename(node, names, prefix)
    outputs = [prefix + result for result in results]
    typed = list(map(_without_shape, outputs, graph.output))
    return helper.make_graph(nodes, prefix.rstrip("/"), [], typed, local)


def _rename(node: onnx.NodeProto, names: dict[str, str], prefix: str) -> None:
    """Put the prefix on every name in the node and its graphs, but for those in `names`."""

    def renamed(name: str) -> str:
        return name and names.get(name, prefix + name)

    node.name = node.name and prefix + node.name
    node.input[:] = map(renamed, list(node.input))
    node.output[:] = map(renamed, list(node.output))
    for body in graphs_in(node):
        for value in (*body.input, *body.output, *body.initializer, *body.value_info):
            value.name = renamed(value.name)
        for inner in body.node:
            _rename(inner, names, prefix)


def _without_shape(name: str, like: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, like.type.tensor_type.elem_type, None)
