"""New nodes in an exported graph."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from anypad.capture import hooks
from anypad.capture.assumptions import name_of
from anypad.capture.dims import computed, expression
from anypad.capture.hooks import Expr
from anypad.capture.programs import Captured

_aten = torch.ops.aten
_INHERITED = ("stack_trace", "nn_module_stack")


class Editor:
    """Walks a graph, and writes nodes in front of the one that it stands at."""

    def __init__(self, captured: Captured, graph: Any) -> None:
        self._guards, self._sizes, self._graph = captured.guards, captured.sizes, graph
        self._numbers: dict[Expr, fx.Node] = {}
        self._axes: dict[Expr, tuple[fx.Node, int]] = {}
        self._at: Any = None
        self._new: set[fx.Node] = set()

    def walk(self) -> Iterator[Any]:
        for node in list(self._graph.nodes):
            self._at = node
            self._new.clear()
            with self._graph.inserting_before(self._at):
                yield self._at
            self._note(self._at)

    def replace(self, result: Any) -> Any:
        """Put a node or a number in the place of the present node."""
        old = self._at
        if result not in self._new:  # It takes the old name, which an output must keep.
            tensor = torch.is_tensor(old.meta["val"])
            result = self.call(
                *((_aten.clone.default, result) if tensor else (operator.add, result, 0))
            )
        old.replace_all_uses_with(result)
        self._graph.erase_node(old)
        result.name, self._at = old.name, result
        return result

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Any:
        node = self._graph.call_function(target, args, kwargs)
        node.meta |= {key: self._at.meta[key] for key in _INHERITED if key in self._at.meta}
        values, keywords = fx.map_arg((args, kwargs), lambda each: each.meta["val"])
        with hooks.faking(self._graph), self._guards.inside(name_of(target), values):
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
        lines = (n for n in self._axes if n.free_symbols == {expr} and n.is_polynomial(expr))
        if expr.is_Symbol and (line := next(lines, None)) is not None:  # an axis of `4 * d`, say
            steps = self.call(operator.sub, self.size(line), int(line.subs(expr, 0)))
            return self.call(operator.floordiv, steps, int(line.coeff(expr)))
        return computed(expr, self.size, self.call)

    def _note(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            self._numbers.setdefault(expression(value), node)
        for axis, length in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            if isinstance(length, torch.SymInt):
                for expr in (expression(length), *self._sizes.symbols_for(length)):
                    self._axes.setdefault(expr, (node, axis))
