"""Give zeros for a query whose mask hides every key, as torch does.

torch's ONNX exporter gives the mean of the values under a boolean mask, and NaN under a float one.
"""

import math
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks
from anypad.capture.programs import Captured, nodes_of
from anypad.program.editing import Editor, editable, replace_nodes

_aten = torch.ops.aten
_LOGARITHMS = (_aten.log.default, _aten.log_.default, _aten.log2.default, _aten.log1p.default)


def with_empty_rows_as_zeros(captured: Captured) -> Captured:
    dtypes = {mask.meta["val"].dtype for mask in map(_mask_of, nodes_of(captured.program)) if mask}
    if not dtypes:
        return captured
    captured = editable(captured)
    infinite = set() if dtypes == {torch.bool} else _may_be_infinite(captured.program)

    def rule(editor: Editor, node: fx.Node) -> Any:
        mask = _mask_of(node)
        if mask is not None and (mask in infinite or mask.meta["val"].dtype is torch.bool):
            return _zeroed(editor, node, mask)
        return None

    replace_nodes(captured, rule)
    return captured


def _mask_of(node: fx.Node) -> Any:
    is_attention = node.target is _aten.scaled_dot_product_attention.default
    return hooks.named_arguments(node).get("attn_mask") if is_attention else None


def _zeroed(editor: Editor, node: fx.Node, mask: fx.Node) -> Any:
    y = editor.call(node.target, *node.args, **node.kwargs)
    dtype = y.meta["val"].dtype
    best = editor.call(_aten.amax.default, editor.cast(mask, dtype), [-1], True)
    if mask.meta["val"].dtype is torch.bool:
        return editor.call(_aten.mul.Tensor, y, best)
    sees_a_key = editor.call(_aten.gt.Scalar, best, -math.inf)
    return editor.call(_aten.where.self, sees_a_key, y, editor.scalar(0, y, dtype))


def _may_be_infinite(program: ExportedProgram) -> set[fx.Node]:
    """The float tensors that come from an infinity, a logarithm or the caller. A bias does not."""
    tensors = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    stored = {spec.arg.name: tensors.get(spec.target or "") for spec in specs}
    found: set[fx.Node] = set()
    for node in nodes_of(program):
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor) and not value.is_floating_point():
            continue
        if isinstance(value, hooks.SYMBOLIC):
            continue
        if node.op == "placeholder":
            tensor: Any = stored.get(node.name) if node.graph is program.graph else None
            is_known = isinstance(tensor, torch.Tensor) and hooks.holds_data(tensor)
            if not is_known or tensor.isinf().any():
                found.add(node)
            continue
        numbers = hooks.pytree.tree_leaves((node.args, node.kwargs))
        has_infinity = any(isinstance(x, float) and math.isinf(x) for x in numbers)
        if has_infinity or node.target in _LOGARITHMS or found.intersection(node.all_input_nodes):
            found |= _with_its_bases(node) if hooks.writes_in_place(node) else {node}
    return found


def _with_its_bases(write: fx.Node) -> set[fx.Node]:
    """A write to a view changes the tensor that it is a view of."""
    chain = [write, write.all_input_nodes[0]]
    while getattr(chain[-1].target, "is_view", False):
        chain.append(chain[-1].all_input_nodes[0])
    return set(chain)
