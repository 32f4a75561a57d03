"""Give a pad's result a fixed shape, where a region of the sizes leaves it only one.

That is so where a loop over chunks makes the regions. A converter then traces all that follows the
pad about twice as fast.
"""

from typing import Any

import torch
from torch import fx

from anypad.capture.programs import Captured
from anypad.program.editing import Editor, editable, replace_nodes
from anypad.program.read_pads import PADS

_aten = torch.ops.aten


def with_known_lengths(captured: Captured) -> Captured:
    captured = editable(captured)
    with captured.converting():
        replace_nodes(captured, _in_its_only_shape)
    return captured


def _in_its_only_shape(editor: Editor, node: Any) -> fx.Node | None:
    """A copy, since torch returns the tensor itself for a reshape that changes nothing."""
    value = node.meta["val"] if node.target in PADS else None
    if value is None or value.is_complex() or all(isinstance(n, int) for n in value.shape):
        return None
    shape = [_only_value(editor, length) for length in value.shape]
    strides = [_only_value(editor, stride) for stride in value.stride()]
    if None in shape or None in strides:
        return None
    padded = editor.call(node.target, *node.args, **node.kwargs)
    like = {"dtype": value.dtype, "device": value.device}
    fixed = editor.call(_aten.empty_strided.default, shape, strides, **like)
    copy: fx.Node = editor.call(_aten.copy.default, fixed, padded)
    return copy


def _only_value(editor: Editor, number: Any) -> int | None:
    size = editor.sizes.read(number)
    value = editor.sizes.domain.only_value(size) if editor.sizes.knows(size) else None
    return None if value is None else int(value)
