"""Read the ranges and the assumptions of a program that torch captured without anypad."""

import ast
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks, source_lines
from anypad.capture.assumptions import Assumption, Guards
from anypad.capture.dims import Axis, Sizes, declared_axes
from anypad.capture.hooks import Expr, pytree
from anypad.capture.programs import Captured, input_nodes

Ranges: TypeAlias = Mapping[Expr, tuple[int, int | None] | tuple[int, int | None, int]]
"""For some of a program's symbols: the low end, the high end, and perhaps a multiple."""


def read_program(
    program: ExportedProgram, dynamic_shapes: Any = None, ranges: Ranges | None = None
) -> Captured:
    """Read a program that was exported elsewhere. Its branches are lost, and only guards remain."""
    values = [node.meta.get("val") for node in input_nodes(program)]
    args, kwargs = pytree.tree_unflatten(values, program.call_spec.in_spec)
    module = program.module()
    inputs = hooks.named_inputs(module, args, kwargs)
    own_axes = list(_axes(program, inputs))
    axes = declared_axes(module, args, kwargs, dynamic_shapes) if dynamic_shapes else own_axes
    guards = Guards(Sizes([_within(axis, ranges or {}) for axis in axes]), general=False)
    read = guards.sizes.read
    ends = [read(axis.length) >= axis.low for axis in own_axes if axis.low]
    ends += [read(axis.length) <= axis.high for axis in own_axes if axis.high is not None]
    found = [Assumption(condition, "") for condition in ends]
    for condition in _conditions(program, inputs):
        found.append(Assumption(read(condition), "", required=not dynamic_shapes))
    for node in program.graph.find_nodes(op="call_function", target=hooks.ASSERT_SCALAR):
        asserted = node.args[0]
        if isinstance(asserted, fx.Node):
            found.append(Assumption(read(asserted.meta["val"]), source_lines.line_of(node)))
    for assumption in found:
        if guards.sizes.knows(assumption.condition):
            guards.keep(replace(assumption, exported=True), tell_torch=False)
    return Captured(program, guards)


def _within(axis: Axis, ranges: Ranges) -> Axis:
    sizes = ranges.get(hooks.expr_of(axis.length))
    if sizes is None:
        return axis
    low, high, multiple = (*sizes, 1)[:3]
    return replace(axis, low=low, high=high, scale=multiple or 1)


def _axes(program: ExportedProgram, inputs: dict[str, Any]) -> Iterator[Axis]:
    for name, length in _lengths(inputs):
        expr = hooks.expr_of(length)
        if len(expr.free_symbols) != 1:  # A sum of sizes follows from its parts.
            continue
        (symbol,) = expr.free_symbols
        span = program.range_constraints[symbol]
        low = int(span.lower) if span.lower > 2 else None
        high = int(span.upper) if span.upper < sys.maxsize - 1 else None
        if expr != symbol:  # An axis of `4 * d`, say, is known by its `d`.
            offset, scale = int(expr.subs(symbol, 0)), int(expr.coeff(symbol))
            name, length = f"({name} - {offset}) // {scale}", (length - offset) // scale
        yield Axis(name, length, low, high, str(symbol))


def _lengths(inputs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each symbolic axis or number among the inputs, with its name."""
    for path, value in pytree.tree_flatten_with_path(inputs)[0]:
        name = path[0].key + pytree.keystr(path[1:])  # type: ignore[attr-defined]
        if isinstance(value, torch.SymInt):
            yield name, value
        elif isinstance(value, torch.Tensor):
            for axis, length in enumerate(value.shape):
                if isinstance(length, torch.SymInt):
                    yield f"{name}.shape[{axis}]", length


class _Arguments(dict[str, Any]):
    def __missing__(self, name: str) -> dict[Any, Any]:
        """A guard names `*args` or `**kwargs`, which the program's own signature spells out."""
        numbered = {i: self[f"{name}_{i}"] for i in range(len(self)) if f"{name}_{i}" in self}
        return {**self, **numbered}


def _conditions(program: ExportedProgram, inputs: dict[str, Any]) -> Iterator[Any]:
    """torch keeps its guards as Python source, and runs that whenever the program runs."""
    texts, names = hooks.guard_sources(program)
    names |= {"max": _symbolic(torch.sym_max), "min": _symbolic(torch.sym_min)}
    names["L"] = _Arguments(inputs)

    def value(node: ast.expr) -> Expr:
        if isinstance(node, ast.BoolOp):
            join = sympy.And if isinstance(node.op, ast.And) else sympy.Or
            return join(*map(value, node.values))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return ~value(node.operand)
        return hooks.expr_of(eval(compile(ast.Expression(node), "<guard>", "eval"), names))

    return (value(ast.parse(text, mode="eval").body) for text in texts)


def _symbolic(pick: Any) -> Any:
    return lambda *values: reduce(pick, values)
