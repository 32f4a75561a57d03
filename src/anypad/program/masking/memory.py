"""The value of each node, kept up to date when an operator writes through a view."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch import fx


class Memory:
    """The new graph writes to no tensor. A write gives new values to all that share its memory."""

    def __init__(
        self, view_again: Callable[[fx.Node], Any], write_back: Callable[[fx.Node, Any], Any]
    ) -> None:
        """`write_back` gives the value of what a node views, from the node's new value."""
        self._view_again, self._write_back = view_again, write_back
        self._values: dict[fx.Node, Any] = {}
        self._bases: dict[fx.Node, fx.Node] = {}
        self._aliases: set[fx.Node] = set()
        self._views: dict[fx.Node, list[fx.Node]] = defaultdict(list)

    def __getitem__(self, node: fx.Node) -> Any:
        if node in self._aliases:
            return self[self._bases[node]]
        if node not in self._values:
            self._values[node] = self._view_again(node)
        return self._values[node]

    def __setitem__(self, node: fx.Node, value: Any) -> None:
        self._values[node] = value

    def add_view(self, node: fx.Node, base: fx.Node) -> None:
        self._bases[node] = base
        self._views[self.root(base)].append(node)

    def add_alias(self, node: fx.Node, base: fx.Node) -> None:
        """Another name for the very same tensor."""
        self._bases[node] = base
        self._aliases.add(node)

    def root(self, node: fx.Node) -> fx.Node:
        while node in self._bases:
            node = self._bases[node]
        return node

    def write(self, node: fx.Node, value: Any) -> None:
        written = {node: value}
        while node in self._bases:
            if node not in self._aliases:
                value = self._write_back(node, value)
            node = self._bases[node]
            written[node] = value
        for view in self._views[node]:
            self._values.pop(view, None)
        self._values |= written
