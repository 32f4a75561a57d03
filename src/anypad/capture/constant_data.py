"""Prove that a test of a tensor has one answer, whatever the inputs hold.

A model may make a mask of ones, and later ask whether any of it is negative. The few values that
such a tensor can hold are followed through the graph that has been captured so far.
"""

import itertools
import math
from typing import Any

import torch
from torch import fx

from anypad.capture import hooks
from anypad.capture.operators import operator_name

_Values = frozenset[Any]
_MOST_COMBINATIONS = 64
_FILLS = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1),
}
_FILLED_BY_ARGUMENT = {"full", "full_like", "new_full"}
_PICK_ELEMENTS = {
    "clone",
    "index",
    "index_select",
    "gather",
    "flip",
    "roll",
    "repeat",
    "contiguous",
}
_CASTS = {"to", "_to_copy", "type_as"}


def only_value(tensor: torch.Tensor) -> Any:
    """The value of every element of a tensor under capture. None unless there is just one."""
    node = hooks.node_of(tensor)
    values = None if node is None else _Analysis(node.graph).values(node)
    return next(iter(values)) if values is not None and len(values) == 1 else None


class _Analysis:
    def __init__(self, graph: fx.Graph) -> None:
        self._known: dict[fx.Node, _Values | None] = {}
        written = (node.args[0] for node in graph.nodes if hooks.writes_in_place(node))
        tensors = (getattr(target, "meta", {}).get("val") for target in written)
        self._written = {hooks.storage_of(x) for x in tensors if isinstance(x, torch.Tensor)}

    def values(self, argument: Any) -> _Values | None:
        """What its elements can be. None if that is not known."""
        if not isinstance(argument, fx.Node):
            return frozenset([argument])
        if argument not in self._known:
            tensor, found = argument.meta.get("val"), None
            if isinstance(tensor, torch.Tensor) and hooks.storage_of(tensor) not in self._written:
                found = self._of_operator(argument, tensor.dtype)
            if found is None and getattr(tensor, "dtype", None) is torch.bool:
                found = frozenset([False, True])
            self._known[argument] = found
        return self._known[argument]

    def _of_operator(self, node: Any, dtype: torch.dtype) -> _Values | None:
        if not hooks.is_overload(node.target):
            return None
        name, given = operator_name(node.target), hooks.named_arguments(node)
        if name in _FILLS:
            return _cast(self.values(_FILLS[name]), dtype, dtype)
        if name in _FILLED_BY_ARGUMENT:
            return _cast(self.values(given["fill_value"]), dtype, dtype)
        if name == "cat":
            return self._of_any(node.args[0], dtype)
        if name in ("pad", "constant_pad_nd"):
            return self._of_any([node.args[0], given.get("value") or 0], dtype)
        if name in ("any", "all"):
            neutral = name == "all"
            truths = _cast(self.values(node.args[0]), _dtype_of(node.args[0]), torch.bool)
            return truths if truths == frozenset([neutral]) else None
        if name in _CASTS:
            return _cast(self.values(node.args[0]), _dtype_of(node.args[0]), dtype)
        if name in _PICK_ELEMENTS or node.target.is_view:
            same_type = _dtype_of(node.args[0]) == dtype and not name.startswith("as_strided")
            return self.values(node.args[0]) if same_type else None
        is_elementwise = torch.Tag.pointwise in node.target.tags or name in ("where", "rsub")
        return self._of_elementwise(node) if is_elementwise else None

    def _of_any(self, parts: list[Any], dtype: torch.dtype) -> _Values | None:
        found = [_cast(self.values(part), _dtype_of(part) or dtype, dtype) for part in parts]
        return None if None in found else frozenset().union(*filter(None, found))

    def _of_elementwise(self, node: Any) -> _Values | None:
        """Run the operator on each combination of its operands' values."""
        choices = [self.values(operand) for operand in node.all_input_nodes]
        known = [values for values in choices if values is not None]
        if len(known) < len(choices) or math.prod(map(len, known)) > _MOST_COMBINATIONS:
            return None
        results = set()
        with hooks.real_tensors():
            for combination in itertools.product(*known):
                # A 0-d tensor takes part in type promotion as a number does.
                operands = {
                    x: torch.full([1] * min(x.meta["val"].ndim, 1), value, dtype=_dtype_of(x))
                    for x, value in zip(node.all_input_nodes, combination, strict=True)
                }
                args, kwargs = fx.map_arg((node.args, node.kwargs), operands.__getitem__)
                results.add(node.target(*args, **kwargs).item())
        return frozenset(results)


def _dtype_of(argument: Any) -> Any:
    return getattr(getattr(argument, "meta", {}).get("val"), "dtype", None)


def _cast(values: _Values | None, source: torch.dtype, target: torch.dtype) -> _Values | None:
    if values is None:
        return None
    with hooks.real_tensors():
        return frozenset(torch.tensor(list(values), dtype=source).to(target).tolist())
