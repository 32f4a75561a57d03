"""Round a resize's scale as torch does, on a target that divides by a product with the reciprocal.

That product can be off in its last bit, and a nearest resize then picks another element.
"""

from typing import Any

import torch
from torch import fx

from anypad.capture.programs import Captured, nodes_of
from anypad.program.editing import Editor, editable, replace_nodes
from anypad.program.rewrites.resizes import RATIO_OF_LENGTHS

_aten = torch.ops.aten
_HALF_THE_BITS = 2**12


def with_exact_quotients(captured: Captured) -> Captured:
    if not any(RATIO_OF_LENGTHS in node.meta for node in nodes_of(captured.program)):
        return captured
    captured = editable(captured)
    replace_nodes(captured, _quotient)
    return captured


def _quotient(editor: Editor, node: fx.Node) -> Any:
    """Correct a guess by its remainder. For whole numbers under 2**20, that rounds it rightly."""
    if RATIO_OF_LENGTHS not in node.meta:
        return None
    top, bottom = node.args
    call = editor.call
    guess = call(_aten.div.Tensor, top, bottom)
    # Each factor is cut into two of 12 bits, so that float32 holds every product exactly.
    spread = call(_aten.mul.Tensor, guess, _HALF_THE_BITS + 1.0)
    guess_high = call(_aten.sub.Tensor, spread, call(_aten.sub.Tensor, spread, guess))
    blocks = call(_aten.floor.default, call(_aten.mul.Tensor, bottom, 1 / _HALF_THE_BITS))
    bottom_high = call(_aten.mul.Tensor, blocks, float(_HALF_THE_BITS))
    bottom_parts = bottom_high, call(_aten.sub.Tensor, bottom, bottom_high)
    remainder = top
    for left in (guess_high, call(_aten.sub.Tensor, guess, guess_high)):
        for right in bottom_parts:
            remainder = call(_aten.sub.Tensor, remainder, call(_aten.mul.Tensor, left, right))
    return call(_aten.add.Tensor, guess, call(_aten.div.Tensor, remainder, bottom))
