"""The order in memory of an ExecuTorch program's inputs, which its runtime takes on trust."""

from dataclasses import replace
from typing import Any

import torch

from anypad.capture import hooks
from anypad.capture.programs import Captured, input_nodes


def channels_last(captured: Captured) -> list[bool]:
    """For each of the program's arguments, whether the example had that order."""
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
    """An input in any third order, such as a transposed example, becomes contiguous."""
    captured = replace(captured, program=hooks.with_own_graph(captured.program))
    program = captured.program
    for node, chosen in zip(input_nodes(program), channels_last(captured), strict=True):
        if not chosen and not _example(captured, node).is_contiguous():
            with hooks.faking(program.graph):
                node.meta["val"] = node.meta["val"].new_empty(node.meta["val"].shape)
            node.meta.pop("tensor_meta", None)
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
