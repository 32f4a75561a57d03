"""Rewrite the operators that converters drop, or get wrong, when a size is symbolic.

Each rule takes an `Editor` and a node's arguments by name. It returns the node's replacement, or
None if the node can stay.
"""

import operator
from collections.abc import Callable
from typing import Any

from torch import fx

from anypad.capture import hooks
from anypad.capture.programs import Captured, nodes_of
from anypad.program.editing import Editor, editable, editors
from anypad.program.rewrites import adaptive_pools, layouts, resizes, splits


def _item(editor: Editor, node: fx.Node, given: dict[str, Any]) -> Any:
    return adaptive_pools.maximum(editor, node, given) or splits.part(editor, node, given)


RULES: dict[Any, Callable[..., Any]] = resizes.RULES | adaptive_pools.RULES | layouts.RULES
RULES[operator.getitem] = _item
_WITH_ITEMS = (*adaptive_pools.MAXIMA, *splits.SPLITS)


def rewritten(captured: Captured) -> Captured:
    if not any(node.target in RULES for node in nodes_of(captured.program)):
        return captured
    captured = editable(captured)
    with captured.converting():
        for editor in editors(captured):
            editor.replace_each(_by_its_rule)
            _remove_unused_splits_and_maxima(editor.graph)
    return captured


def _remove_unused_splits_and_maxima(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if node.target in _WITH_ITEMS and not any(item.users for item in node.users):
            for unused in (*node.users, node):
                graph.erase_node(unused)


def _by_its_rule(editor: Editor, node: fx.Node) -> Any:
    rule = RULES.get(node.target)
    return rule(editor, node, hooks.named_arguments(node)) if rule else None
