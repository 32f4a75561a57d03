"""Give attention a contiguous result.

torch decomposes attention to other strides than it captured, and a later `view` then fails.
"""

import torch
from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks
from anypad.capture.programs import graphs_of, nodes_of

_aten = torch.ops.aten


def with_plain_attention(program: ExportedProgram) -> ExportedProgram:
    attention = _aten.scaled_dot_product_attention.default
    if not any(node.target is attention for node in nodes_of(program)):
        return program
    program = hooks.with_own_graph(program)
    for graph in graphs_of(program):
        for node in graph.find_nodes(op="call_function", target=attention):
            users = list(node.users)
            _turn_views_into_reshapes(node)
            with graph.inserting_after(node):
                layout = {"memory_format": torch.contiguous_format}
                copy = graph.call_function(_aten.clone.default, (node,), layout)
            copy.meta = dict(node.meta)
            for user in users:
                user.replace_input_with(node, copy)
        graph.owning_module.recompile()
    return program


def _turn_views_into_reshapes(node: fx.Node) -> None:
    for user in node.users:
        if getattr(user.target, "is_view", False):
            _turn_views_into_reshapes(user)
        if user.target is _aten.view.default:
            user.target = _aten.reshape.default
