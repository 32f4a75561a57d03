"""Write the parts of a split as slices, where a size decides how long they are.

onnxscript's optimiser fails on such a split.
"""

import operator
from typing import Any

import torch

from anypad.capture import hooks
from anypad.program.editing import Editor

_aten = torch.ops.aten
SPLITS = (_aten.chunk.default, _aten.split.Tensor)


def part(editor: Editor, node: Any, given: dict[str, Any]) -> Any:
    """A rule for the node that takes one part."""
    split, number = node.args
    if getattr(split, "target", None) not in SPLITS:
        return None
    axis = hooks.named_arguments(split).get("dim", 0)
    if isinstance(split.meta["val"][0].shape[axis], int):
        return None
    step = editor.size(editor.sizes.read(split.meta["val"][0].shape[axis]))
    start, stop = (editor.number(operator.mul, step, n) if n else 0 for n in (number, number + 1))
    if number == len(split.meta["val"]) - 1:
        stop = editor.length(split.args[0], axis)
    return editor.call(_aten.slice.Tensor, split.args[0], axis, start, stop)
