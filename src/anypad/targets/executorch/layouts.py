"""Handle the memory order of a program's inputs, which ExecuTorch's runtime takes on trust."""

from typing import Any

import torch

from anypad.capture import hooks
from anypad.capture.programs import Captured, input_nodes
from anypad.program.editing import editable

_aten = torch.ops.aten


def channels_last(captured: Captured) -> list[bool]:
    """For each of the program's arguments, whether the example was channels-last."""
    examples = (_example(captured, node) for node in input_nodes(captured.program))
    return [
        not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)
        for x in examples
    ]


def notes(captured: Captured) -> list[str]:
    nodes = zip(input_nodes(captured.program), channels_last(captured), strict=True)
    names = ", ".join(node.name for node, chosen in nodes if chosen)
    return [f"As in the example, give {names} in channels-last order."] if names else []


def with_runnable_layouts(captured: Captured) -> Captured:
    """A copy that computes on contiguous data, which is all that most portable kernels take.

    An input that is channels-last is copied first. One in any third order, such as a transposed
    example, is taken contiguous.
    """
    orders = channels_last(captured)
    if all(_example(captured, node).is_contiguous() for node in input_nodes(captured.program)):
        return captured
    captured = editable(captured)
    graph = captured.program.graph
    first_operator = next(node for node in graph.nodes if node.op != "placeholder")
    for node, is_channels_last in zip(input_nodes(captured.program), orders, strict=True):
        if _example(captured, node).is_contiguous():
            continue
        contiguous = node
        if is_channels_last:
            users, layout = list(node.users), {"memory_format": torch.contiguous_format}
            with graph.inserting_before(first_operator):
                contiguous = graph.call_function(_aten.clone.default, (node,), layout)
            for user in users:
                user.replace_input_with(node, contiguous)
        with hooks.faking(graph):
            contiguous.meta["val"] = node.meta["val"].new_empty(node.meta["val"].shape)
        contiguous.meta.pop("tensor_meta", None)
    # A view that suited the example's strides may not suit the new ones.
    for node in graph.find_nodes(op="call_function", target=_aten.view.default):
        node.target = _aten.reshape.default
    captured.program.graph_module.recompile()
    return captured


def _example(captured: Captured, node: Any) -> torch.Tensor:
    """A tensor with the example's shape and strides, and no data."""
    value, sizes = node.meta.get("val"), captured.sizes
    if not isinstance(value, torch.Tensor):
        return torch.empty(0, device="meta")
    shape, strides = (
        [int(sizes.domain.at_example(sizes.read(n))) for n in numbers]
        for numbers in (value.shape, value.stride())
    )
    return torch.empty_strided(shape, strides, device="meta")
