"""Find the integers that a program rounds from floats which it computes from a size.

`torch.linspace(0, n - 1, 8).long()` is one. A runtime whose floats differ in the last bit gets
another integer at a few sizes, which no sample of the range would meet.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from anypad.capture import hooks
from anypad.capture.hooks import Expr
from anypad.capture.operators import operator_name
from anypad.capture.programs import Captured, input_nodes
from anypad.program.editing import WRITTEN_BY_ANYPAD

_TAKE_A_VALUE = {
    *("add", "sub", "rsub", "mul", "div", "true_divide", "pow", "clamp"),
    *("full", "full_like", "new_full", "fill", "scalar_tensor", "arange", "linspace", "logspace"),
}
_EXACT_ON_WHOLE_NUMBERS = {"add", "sub", "rsub", "mul", "neg", "abs", "clamp", "to", "_to_copy"}
_EXACT_ON_WHOLE_NUMBERS |= {"full", "new_full", "scalar_tensor", "arange", "cat", "stack", "where"}
_EXACT_ON_WHOLE_NUMBERS |= {"full_like", "type_as", "fill", "copy", "clone", "masked_fill", "flip"}
_ROUNDINGS = {"floor", "ceil", "round", "trunc", "frac", "floor_divide", "remainder", "fmod"}
_ROUNDINGS |= {"sign", "sgn", "heaviside"}
_TAKE_A_TEMPLATE = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
"""Of their second tensor, these read only the type or the shape."""
_NEAREST = 1


def rounded_floats(captured: Captured) -> dict[fx.Node, frozenset[Expr]]:
    """Each such node, with the symbols of the sizes that its values depend on."""
    from_data = set(input_nodes(captured.program))
    symbols: dict[fx.Node, frozenset[Expr]] = {}
    inexact: set[fx.Node] = set()
    found = {}
    for node in captured.program.graph.nodes:
        value = node.meta.get("val")
        if node.op != "call_function" or _is_number(node):
            continue
        tensors = _read_tensors(node)
        if _samples_nearest(node) and tensors[-1] not in from_data:
            # It scales the grid by the data's lengths, and rounds the products.
            lengths = tensors[0].meta["val"].shape[2:]
            found[node] = _symbols_in(captured, lengths) | symbols.get(tensors[-1], frozenset())
        if from_data.intersection(tensors) or node.meta.get(WRITTEN_BY_ANYPAD):
            from_data.add(node)
            continue
        symbols[node] = _own_symbols(captured, node).union(*(symbols.get(x, ()) for x in tensors))
        symbols[node] |= _lost_axes(captured, node, tensors)
        if not symbols[node] or not isinstance(value, torch.Tensor):
            continue
        rounds = _name(node) in _ROUNDINGS or "rounding_mode" in node.kwargs
        from_inexact = not inexact.isdisjoint(tensors)
        if value.is_floating_point() and not _is_exact(node):
            inexact.add(node)
            if rounds or _name(node) == "arange":  # the length of a range is rounded
                found[node] = symbols[node]
        elif from_inexact and value.is_floating_point():
            inexact.add(node)
        elif from_inexact:
            found[node] = symbols[node]
    return {node: each for node, each in found.items() if each}


def _read_tensors(node: fx.Node) -> list[fx.Node]:
    """The tensors whose values it reads."""
    name = _name(node)
    if name.endswith("_like") or name.startswith("new_"):
        return []
    tensors = [each for each in node.all_input_nodes if not _is_number(each)]
    return tensors[:1] if name in _TAKE_A_TEMPLATE else tensors


def _samples_nearest(node: fx.Node) -> bool:
    mode = hooks.named_arguments(node).get("interpolation_mode")
    return _name(node).startswith("grid_sampler") and mode == _NEAREST


def _lost_axes(captured: Captured, node: fx.Node, tensors: list[fx.Node]) -> frozenset[Expr]:
    """A sum over an axis, or its last element, follows the length of that axis."""

    def in_shape(each: fx.Node) -> frozenset[Expr]:
        return _symbols_in(captured, getattr(each.meta.get("val"), "shape", ()))

    return frozenset().union(*map(in_shape, tensors)) - in_shape(node)


def _own_symbols(captured: Captured, node: fx.Node) -> frozenset[Expr]:
    """The sizes that it takes as values. A size that only gives its shape does not count."""
    if _name(node) not in _TAKE_A_VALUE:
        return frozenset()
    given = hooks.named_arguments(node)
    given.pop("size", None)
    if _name(node) == "arange" and _is_exact(node) and isinstance(given.get("start", 0), int):
        return frozenset()
    numbers = (each.meta["val"] for each in given.values() if _is_number(each))
    return _symbols_in(captured, numbers)


def _symbols_in(captured: Captured, numbers: Iterable[Any]) -> frozenset[Expr]:
    exprs = [captured.sizes.read(number) for number in numbers]
    return frozenset().union(*(expr.free_symbols for expr in exprs if captured.sizes.knows(expr)))


def _is_exact(node: Any) -> bool:
    """Whether it makes whole numbers from whole numbers."""
    if getattr(node.target, "is_view", False):
        return True
    numbers = [x.meta.get("val") if isinstance(x, fx.Node) else x for x in node.args]
    fractional = (
        isinstance(x, torch.SymFloat) or (isinstance(x, float) and x % 1) for x in numbers
    )
    return _name(node) in _EXACT_ON_WHOLE_NUMBERS and not any(fractional)


def _is_number(argument: Any) -> bool:
    return isinstance(argument, fx.Node) and isinstance(argument.meta.get("val"), hooks.SYMBOLIC)


def _name(node: fx.Node) -> str:
    return operator_name(node.target).rstrip("_")
