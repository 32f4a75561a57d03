"""Write a program's arithmetic on sizes in the integer operators that every target gets right."""

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import fx

from anypad.capture.dims import expression
from anypad.capture.programs import Captured, nodes_of, remove_unused_sizes
from anypad.capture.source_lines import line_of
from anypad.lowering.report import Finding, Status
from anypad.program.editing import Editor, editable, replace_nodes
from anypad.sizes.evaluate import Untabulated

_aten = torch.ops.aten


def without_floats(captured: Captured, exact_only: bool = False) -> Captured:
    """A copy in which each size that is rounded from floats is an integer expression, if one is.

    `exact_only` is for a target with float64: it keeps a float whose rounding errors matter.
    """
    if not any(map(_is_rounded, nodes_of(captured.program))):
        return captured
    captured = editable(captured)
    sizes = captured.sizes

    def in_integers(editor: Editor, node: fx.Node) -> Any:
        if _is_rounded(node) and (not exact_only or _is_exact(captured, node)):
            with contextlib.suppress(Untabulated):
                return editor.size(sizes.integral.patched(sizes.read(node.meta["val"])))
        return None

    replace_nodes(captured, in_integers)
    remove_unused_sizes(captured.program)
    return captured


def needing_float64(captured: Captured) -> list[fx.Node]:
    """The sizes that are rounded from floats in a way that float32 may not repeat."""
    return [
        node
        for node in filter(_is_rounded, nodes_of(captured.program))
        if captured.sizes.knows(captured.sizes.read(node.meta["val"]))
        and not _is_exact(captured, node)
    ]


def rounded_in_float32(nodes: Iterable[fx.Node]) -> Iterator[Finding]:
    for node in nodes:
        yield Finding(
            where="a size",
            form="",
            status=Status.UNKNOWN,
            reason="it is rounded from floats, which the model holds in float32; "
            "write it with // and %",
            source=line_of(node),
        )


def truncated_remainders(captured: Captured) -> Iterator[Finding]:
    """What `with_floored_remainders` mends."""
    for node in nodes_of(captured.program):
        if _truncates(captured, node):
            yield Finding(
                where="a remainder",
                form="",
                status=Status.CONDITIONAL,
                reason="it is computed as in C, which is wrong for a negative integer",
                fix="correct its sign",
                source=line_of(node),
            )


def with_floored_remainders(captured: Captured) -> Captured:
    """Write `%` with a floor division, for a target whose own takes the dividend's sign as in C."""
    captured = editable(captured)

    def floored(editor: Editor, node: fx.Node) -> Any:
        if not _truncates(captured, node):
            return None
        a, b = node.args
        if node.target is operator.mod:
            whole = editor.call(operator.mul, editor.call(operator.floordiv, a, b), b)
            return editor.call(operator.sub, a, whole)
        quotient = editor.call(_aten.div.Tensor_mode, a, b, rounding_mode="floor")
        return editor.call(_aten.sub.Tensor, a, editor.call(_aten.mul.Tensor, quotient, b))

    replace_nodes(captured, floored)
    return captured


def has_negative_operand(captured: Captured, node: fx.Node) -> bool:
    """Whether it may have one."""
    sizes = captured.sizes
    operands = (x.meta["val"] if isinstance(x, fx.Node) else x for x in node.args)
    return not all(sizes.domain.proves(sizes.read(x) >= 0) for x in operands)


def _truncates(captured: Captured, node: fx.Node) -> bool:
    if node.target in (_aten.remainder.Tensor, _aten.remainder.Scalar):
        return not node.meta["val"].is_floating_point()
    return node.target is operator.mod and has_negative_operand(captured, node)


def _is_exact(captured: Captured, node: fx.Node) -> bool:
    return captured.sizes.integral.is_exact(expression(node.meta["val"]))


def _is_rounded(node: fx.Node) -> bool:
    operands = (each.meta.get("val") for each in node.all_input_nodes)
    return isinstance(node.meta.get("val"), torch.SymInt) and torch.SymFloat in map(type, operands)
