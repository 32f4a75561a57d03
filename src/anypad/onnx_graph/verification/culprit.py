"""The operator that a runtime fails on."""

import bisect
import re
from collections.abc import Callable
from dataclasses import replace

import onnx

from anypad.onnx_graph import files
from anypad.onnx_graph.reference import graphs


def named_operator(model: files.Loaded, message: str) -> str:
    """The model's operator that a message names, if it names just one."""
    operators = {node.op_type for _, node in graphs.walk(model.proto.graph)}
    named = operators & set(re.findall(r"\w+", message))
    return str(named.pop()) if len(named) == 1 else ""


def first_failing_node(
    model: files.Loaded, fails: Callable[[files.Loaded], bool]
) -> onnx.NodeProto | None:
    """The last node of the shortest start of the model that fails, found by halving."""
    graph = model.proto.graph
    ends = [i for i, node in enumerate(graph.node) if graphs.kind(node) != "Constant"]
    last = bisect.bisect(ends[:-1], False, key=lambda end: fails(_start(model, end + 1)))
    return graph.node[ends[last]] if ends else None


def _start(model: files.Loaded, count: int) -> files.Loaded:
    """The first nodes, with each value that none of them reads as an output."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    del proto.graph.node[count:], proto.graph.output[:], proto.graph.value_info[:]
    read = {name for node in proto.graph.node for name in graphs.reads(node)}
    for node in proto.graph.node:
        if graphs.kind(node) != "Constant":
            for name in node.output:
                if name and name not in read:
                    proto.graph.output.add(name=name)
    return replace(model, proto=proto)
