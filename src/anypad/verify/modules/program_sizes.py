"""Read the sizes that a captured program takes, and the cases among them, from its graph."""

import itertools
from collections.abc import Iterator
from dataclasses import astuple, replace
from typing import Any

import sympy
import torch
from torch import fx

from anypad.capture import hooks
from anypad.capture.programs import Captured, input_nodes, nodes_of
from anypad.program.read_pads import PADS, whole_pad
from anypad.sizes.expressions import Expr, Max, Min, Mod
from anypad.sizes.ranges import Range
from anypad.verify.space import Axis, Length, Space

_MOST_ELEMENTS = 2**26
_LEAST_PERIOD = 4


def space_of(captured: Captured) -> Space:
    space, nodes = space_of_inputs(captured), nodes_of(captured.program)
    shapes = list({_lengths(captured, node) for node in nodes})
    branches = list(dict.fromkeys(merged.cases for merged in captured.merged))
    branches += [(condition, ~condition) for condition in captured.unseen_branches()]
    cases = [
        *(case for node in nodes for case in _cases_of(captured, node)),
        *(case for expr in itertools.chain(*branches, *shapes) for case in _choices_in(expr)),
        *(Mod(symbol, _LEAST_PERIOD) for symbol in space.free),
    ]
    named = [doubt.breaks_at for doubt in captured.guards.doubts() if doubt.breaks_at]
    return replace(
        space, shapes=shapes, branches=branches, cases=list(dict.fromkeys(cases)), named=named
    )


def space_of_inputs(captured: Captured) -> Space:
    """The axes and the conditions on them, without what the rest of the graph shows."""
    sizes = captured.sizes
    shapes = [input_lengths(captured, node) for node in input_nodes(captured.program)]
    used = {symbol for shape in shapes for length in shape for symbol in length.free_symbols}
    axes, conditions = {}, list(sizes.domain.given)
    for symbol, span in sizes.domain.spans.items():
        declared = sizes.axis_of[symbol]
        whole = Range(span.low, span.high)
        allowed = Range.within(span.low, span.high, declared.scale, declared.offset) or whole
        axes[symbol] = Axis(
            *astuple(allowed),
            name=declared.name,
            example=span.example,
            low_declared=declared.low is not None,
            promised_from=span.example if declared.low is None else allowed.low,
            derived=symbol not in used,
        )
        if symbol not in used:  # torch has written it in other symbols
            conditions.append(sympy.Eq(symbol, sizes.read(declared.length)))
    conditions = [each for each in conditions if each.free_symbols and sizes.knows(each)]
    return Space(axes=axes, conditions=conditions, shapes=shapes, most_elements=_MOST_ELEMENTS)


def input_lengths(captured: Captured, node: fx.Node) -> tuple[Length, ...]:
    """An input's shape, or the value of a dynamic integer."""
    value, lengths = node.meta.get("val"), []
    if not isinstance(value, torch.Tensor | torch.SymInt):
        return ()
    for number in value.shape if isinstance(value, torch.Tensor) else [value]:
        length = captured.sizes.read(number)
        # A declared `4 * d` may read as `4 * (n // 4)`, which could not be a wrong multiple.
        own = set(captured.sizes.symbols_for(number)) & length.free_symbols
        lengths.append(own.pop() if own else length)
    return tuple(lengths)


def _lengths(captured: Captured, node: fx.Node) -> tuple[Expr, ...]:
    """The shape or the value of a node, as far as the inputs' sizes decide it."""
    value = node.meta.get("val")
    numbers = value.shape if isinstance(value, torch.Tensor) else [value]
    found = (captured.sizes.read(n) for n in numbers if isinstance(n, int | torch.SymInt))
    return tuple(length for length in found if captured.sizes.knows(length))


def _cases_of(captured: Captured, node: fx.Node) -> Iterator[Expr]:
    """The widths of a pad, and the remainders that a stride leaves."""
    if node.target in PADS:
        for width in itertools.chain(*whole_pad(node).axes.values()):
            if isinstance(width, fx.Node):
                yield from _lengths(captured, width)
    if isinstance(node.meta.get("val"), torch.Tensor) and node.all_input_nodes:
        for stride, length in zip(
            _strides(node), reversed(_lengths(captured, node.all_input_nodes[0])), strict=False
        ):
            yield Mod(length, stride)


def _choices_in(expr: Expr) -> Iterator[Expr]:
    """Each comparison in it, and which side each minimum or maximum takes."""
    for part in sympy.preorder_traversal(expr):
        if part.is_Relational:
            yield part
        elif part.func in (Max, Min):
            yield sympy.Eq(part, part.args[0])


def _strides(node: Any) -> list[int]:
    """The strides of a convolution or a pool, from the last axis."""
    given = hooks.named_arguments(node)
    strides = given.get("stride") or given.get("kernel_size")
    if not isinstance(strides, list):
        return []
    return [stride for stride in reversed(strides) if type(stride) is int and stride]
