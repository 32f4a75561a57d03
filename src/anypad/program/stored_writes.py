"""Find the buffers and parameters that a program writes to."""

from typing import Any

from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks


def state_of(program: ExportedProgram) -> dict[str, fx.Node]:
    """By name, each stored tensor that a call changes, with the operator that changes it."""
    signature = program.graph_signature
    stored = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    inputs = program.graph.find_nodes(op="placeholder")
    found = _writes(program.graph, {n: stored[n.name] for n in inputs if n.name in stored})
    for node, spec in zip(program.graph.output_node().args[0], signature.output_specs, strict=True):
        if spec.kind.name == "BUFFER_MUTATION":
            found[spec.target] = node
    return found


def _writes(graph: Any, stored: dict[fx.Node, str]) -> dict[str, fx.Node]:
    found = {}
    for node in graph.nodes:
        first = next(iter(node.all_input_nodes), None)
        if first in stored and hooks.writes_in_place(node):
            found[stored[first]] = node
        elif first in stored and getattr(node.target, "is_view", False):
            stored[node] = stored[first]
        elif first is not None and first.op == "get_attr":  # a block, such as one under `no_grad`
            block = getattr(graph.owning_module, str(first.target), None)
            if isinstance(block, fx.GraphModule):
                inputs = block.graph.find_nodes(op="placeholder")
                pairs = zip(reversed(inputs), reversed(node.args), strict=False)
                outer = {inner: stored[x] for inner, x in pairs if x in list(stored)}
                found |= _writes(block.graph, outer)
    return found
