"""Write new nodes into an exported graph."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import fx

from anypad.capture import hooks, source_lines
from anypad.capture.dims import computed, expression
from anypad.capture.hooks import Expr
from anypad.capture.operators import operator_name
from anypad.capture.programs import Captured, graphs_of

WRITTEN_BY_ANYPAD = "written_by_anypad"
"""The key that marks a new node's `meta`."""
_aten = torch.ops.aten
_INHERITED = ("stack_trace", "nn_module_stack")


class Editor:
    """Walks a graph, and writes nodes in front of the one that it stands at."""

    def __init__(self, captured: Captured, graph: Any) -> None:
        self.sizes, self._guards, self.graph = captured.sizes, captured.guards, graph
        self._numbers: dict[Expr, fx.Node] = {}
        self._axes: dict[Expr, tuple[fx.Node, int]] = {}
        self._at: Any = None
        self._new: set[fx.Node] = set()

    def walk(self) -> Iterator[Any]:
        for node in list(self.graph.nodes):
            self._at = node
            self._new.clear()
            with self.graph.inserting_before(self._at):
                yield self._at
            self._note(self._at)

    def replace(self, result: Any) -> Any:
        """Put a node or a number in the place of the present node."""
        old = self._at
        if result not in self._new:  # It takes the old name, which an output must keep.
            if torch.is_tensor(old.meta["val"]):
                result = self.call(_aten.clone.default, result)
            else:
                result = self.call(operator.add, result, 0)
        old.replace_all_uses_with(result)
        self.graph.erase_node(old)
        result.name, self._at = old.name, result
        return result

    def replace_each(self, rule: Callable[["Editor", Any], Any]) -> None:
        """Put what the rule gives in the place of each node. None keeps a node."""
        for node in self.walk():
            result = rule(self, node)
            if result is not None:
                self.replace(result)

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Any:
        node = self.graph.call_function(target, args, kwargs)
        node.meta |= {key: self._at.meta[key] for key in _INHERITED if key in self._at.meta}
        node.meta[WRITTEN_BY_ANYPAD] = True
        values, keywords = fx.map_arg((args, kwargs), lambda each: each.meta["val"])
        with hooks.faking(self.graph), self._guards.inside(operator_name(target), values):
            node.meta["val"] = target(*values, **keywords)
        self._new.add(node)
        self._note(node)
        return node

    def size(self, expr: Expr) -> Any:
        """A node that computes it, or an integer. Raises Untabulated if none can."""
        if expr in self._numbers:
            return self._numbers[expr]
        if expr in self._axes:
            return self.call(_aten.sym_size.int, *self._axes[expr])
        for length in self._axes:
            if length.free_symbols == {expr} and length.is_polynomial(expr):  # `4 * d`, say
                steps = self.call(operator.sub, self.size(length), int(length.subs(expr, 0)))
                return self.call(operator.floordiv, steps, int(length.coeff(expr)))
        return computed(expr, self.size, self.call)

    def length(self, x: fx.Node, axis: int) -> Any:
        """The length of an axis, as an integer or a node."""
        length = x.meta["val"].shape[axis]
        if isinstance(length, int):
            return length
        known = self._numbers.get(expression(length))
        return known or self.call(_aten.sym_size.int, x, axis % x.meta["val"].ndim)

    def number(self, function: Any, *operands: Any) -> Any:
        """Arithmetic on sizes, done at once if they are all known."""
        if any(isinstance(each, fx.Node) for each in operands):
            return self.call(function, *operands)
        return function(*operands)

    def arange(self, stop: Any, near: fx.Node, start: int = 0) -> Any:
        """The integers from `start` up to `stop`, on the device of `near`."""
        device = near.meta["val"].device
        return self.call(_aten.arange.start_step, start, stop, dtype=torch.int64, device=device)

    def scalar(self, number: Any, near: fx.Node, dtype: torch.dtype = torch.int64) -> Any:
        """A tensor of one element, on the device of `near`."""
        device = near.meta["val"].device
        return self.call(_aten.full.default, [1], number, dtype=dtype, device=device)

    def cast(self, x: fx.Node, dtype: torch.dtype) -> Any:
        return x if x.meta["val"].dtype == dtype else self.call(hooks.CAST, x, dtype=dtype)

    def along(self, x: fx.Node, axis: int, like: fx.Node) -> Any:
        """`x` with axes added at its end, so that its first one broadcasts to `axis` of `like`."""
        while x.meta["val"].ndim < like.meta["val"].ndim - axis:
            x = self.call(_aten.unsqueeze.default, x, -1)
        return x

    def is_written(self, x: fx.Node) -> bool:
        """Whether the graph writes to its memory, so that a copy cannot stand in for a view."""
        return hooks.storage_of(x.meta["val"]) in self._written_memory

    @cached_property
    def _written_memory(self) -> set[int]:
        written = hooks.pytree.tree_leaves([hooks.written_arguments(n) for n in self.graph.nodes])
        return {hooks.storage_of(x.meta["val"]) for x in written if x is not None}

    def note_unknown(self, reason: str) -> None:
        """Announce that the present node may be wrong on a target."""
        self._guards.note_unknown(reason, source_lines.line_of(self._at))

    def _note(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            self._numbers.setdefault(expression(value), node)
        for axis, length in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            if isinstance(length, torch.SymInt):
                for expr in (expression(length), *self.sizes.symbols_for(length)):
                    self._axes.setdefault(expr, (node, axis))


def editable(captured: Captured) -> Captured:
    """A copy whose graph a pass may change. It shares the weights."""
    return replace(captured, program=hooks.with_own_graph(captured.program))


def editors(captured: Captured) -> Iterator[Editor]:
    """One for each graph of an editable copy. A graph's code is written again after its turn."""
    for graph in graphs_of(captured.program):
        yield Editor(captured, graph)
        graph.owning_module.recompile()


def replace_nodes(captured: Captured, rule: Callable[[Editor, Any], Any]) -> None:
    """Apply the rule to each graph of an editable copy."""
    for editor in editors(captured):
        editor.replace_each(rule)
