"""An exported program, with what is known of its sizes."""

import ast
import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks, source_lines
from anypad.capture.assumptions import Assumption, Guards, Retracing
from anypad.capture.dims import Axis, Sizes, declared_axes
from anypad.capture.hooks import Expr, pytree
from anypad.capture.session import Merged

_aten = torch.ops.aten
Ranges: TypeAlias = Mapping[Expr, tuple[int, int | None] | tuple[int, int | None, int]]
"""For some of a program's symbols: the low end, the high end, and perhaps a multiple."""


@dataclass(frozen=True)
class Captured:
    program: ExportedProgram
    guards: Guards
    merged: tuple[Merged, ...] = ()

    @property
    def sizes(self) -> Sizes:
        return self.guards.sizes

    @contextlib.contextmanager
    def converting(self) -> Iterator[None]:
        """A converter traces the program again, and what that assumes counts too."""
        guards = self.guards
        with (
            hooks.exclusive(),
            hooks.outside_inference_mode(),
            hooks.looping_recurrences(),
            guards.watching(),
            guards.inside("a decomposition"),
        ):
            guards.tidy_sizes()
            with Retracing(guards):
                yield


def input_nodes(program: ExportedProgram) -> list[fx.Node]:
    """The user's inputs, in their flat order."""
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind.name == "USER_INPUT"]


def read_program(
    program: ExportedProgram, dynamic_shapes: Any = None, ranges: Ranges | None = None
) -> Captured:
    """For a program that was captured elsewhere: its guards are all that it shows."""
    values = [node.meta.get("val") for node in input_nodes(program)]
    args, kwargs = pytree.tree_unflatten(values, program.call_spec.in_spec)
    module = program.module()
    inputs = hooks.named_inputs(module, args, kwargs)
    own = list(_axes(program, inputs))
    axes = declared_axes(module, args, kwargs, dynamic_shapes) if dynamic_shapes else own
    axes = [_within(axis, ranges or {}) for axis in axes]
    guards = Guards(Sizes(axes), general=False)
    read = guards.sizes.read
    ends = [read(a.length) >= a.low for a in own if a.low]
    ends += [read(a.length) <= a.high for a in own if a.high is not None]
    found = [Assumption(condition, "") for condition in ends]
    found += [Assumption(read(c), "", not dynamic_shapes) for c in _conditions(program, inputs)]
    for node in program.graph.find_nodes(op="call_function", target=hooks.ASSERT_SCALAR):
        if isinstance(asserted := node.args[0], fx.Node):
            line = source_lines.line_of(node)
            found.append(Assumption(read(asserted.meta["val"]), line))
    for assumption in found:
        if guards.sizes.knows(assumption.condition):
            guards.keep(replace(assumption, exported=True), tell_torch=False)
    return Captured(program, guards)


def _within(axis: Axis, ranges: Ranges) -> Axis:
    if (sizes := ranges.get(hooks.expr_of(axis.length))) is None:
        return axis
    low, high, multiple = (*sizes, 1)[:3]
    return replace(axis, low=low, high=high, scale=multiple or 1)


def _axes(program: ExportedProgram, inputs: dict[str, Any]) -> Iterator[Axis]:
    for path, value in pytree.tree_flatten_with_path(inputs)[0]:
        name = path[0].key + pytree.keystr(path[1:])  # type: ignore[attr-defined]
        tensor = isinstance(value, torch.Tensor)
        for i, length in enumerate(value.shape if tensor else [value]):
            expr = hooks.expr_of(length) if isinstance(length, torch.SymInt) else sympy.S.Zero
            if len(expr.free_symbols) == 1:  # A sum of sizes follows from its parts.
                (symbol,) = expr.free_symbols
                span = program.range_constraints[symbol]
                low = int(span.lower) if span.lower > 2 else None
                high = int(span.upper) if span.upper < sys.maxsize - 1 else None
                axis = Axis(
                    f"{name}.shape[{i}]" if tensor else name, length, low, high, str(symbol)
                )
                if expr != symbol:  # an axis of `4 * d`, say, is known by its `d`
                    root = (length - int(expr.subs(symbol, 0))) // int(expr.coeff(symbol))
                    yield replace(
                        axis,
                        name=f"({axis.name} - {expr.subs(symbol, 0)}) // {expr.coeff(symbol)}",
                        length=root,
                    )
                else:
                    yield axis


class _Arguments(dict[str, Any]):
    def __missing__(self, name: str) -> dict[Any, Any]:
        """A guard names `*args` or `**kwargs`, which the program's own signature spells out."""
        numbered = {i: self[key] for i in range(len(self)) if (key := f"{name}_{i}") in self}
        return {**self, **numbered}


def _conditions(program: ExportedProgram, inputs: dict[str, Any]) -> Iterator[Any]:
    """torch keeps its guards as Python source, and runs that whenever the program runs."""
    texts, names = hooks.guard_sources(program)
    names |= {"max": _symbolic(torch.sym_max), "min": _symbolic(torch.sym_min)}
    names["L"] = _Arguments(inputs)

    def value(node: ast.expr) -> Expr:
        if isinstance(node, ast.BoolOp):
            return (sympy.And if isinstance(node.op, ast.And) else sympy.Or)(
                *map(value, node.values)
            )
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return ~value(node.operand)
        return hooks.expr_of(eval(compile(ast.Expression(node), "<guard>", "eval"), names))

    return (value(ast.parse(text, mode="eval").body) for text in texts)


def _symbolic(pick: Any) -> Any:
    return lambda *values: reduce(pick, values)


def with_plain_attention(program: ExportedProgram) -> ExportedProgram:
    """torch decomposes attention to other strides than it captured, and a later `view` fails."""
    attention = _aten.scaled_dot_product_attention.default
    if not any(node.target is attention for node in nodes_of(program)):
        return program
    program = hooks.with_own_graph(program)
    for graph in graphs_of(program):
        for node in graph.find_nodes(op="call_function", target=attention):
            views = list(users := list(node.users))
            for view in views:
                if getattr(view.target, "is_view", False):
                    views += view.users
                if view.target is _aten.view.default:
                    view.target = _aten.reshape.default
            with graph.inserting_after(node):
                layout = {"memory_format": torch.contiguous_format}
                copy = graph.call_function(_aten.clone.default, (node,), layout)
            copy.meta = dict(node.meta)
            for user in users:
                user.replace_input_with(node, copy)
        graph.owning_module.recompile()
    return program


def graphs_of(program: ExportedProgram) -> list[Any]:
    """Its own, and those of its blocks, such as one under `no_grad`."""
    modules = program.graph_module.modules()
    return [each.graph for each in modules if isinstance(each, fx.GraphModule)]


def nodes_of(program: ExportedProgram) -> list[fx.Node]:
    return [node for graph in graphs_of(program) for node in graph.nodes]


def state_of(program: ExportedProgram) -> dict[str, fx.Node]:
    """By name, each stored tensor that a call changes, with the operator that changes it."""
    signature = program.graph_signature
    stored = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    inputs = program.graph.find_nodes(op="placeholder")
    found = _writes(program.graph, {n: stored[n.name] for n in inputs if n.name in stored})
    for node, spec in zip(program.graph.output_node().args[0], signature.output_specs, strict=True):
        if spec.kind.name == "BUFFER_MUTATION":
            found[spec.target] = node
    return found


def _writes(graph: Any, stored: dict[fx.Node, str]) -> dict[str, fx.Node]:
    found = {}
    for node in graph.nodes:
        first = next(iter(node.all_input_nodes), None)
        if first in stored and hooks.writes_in_place(node):
            found[stored[first]] = node
        elif first in stored and getattr(node.target, "is_view", False):
            stored[node] = stored[first]
        elif first is not None and first.op == "get_attr":  # a block, such as one under `no_grad`
            block = getattr(graph.owning_module, str(first.target), None)
            if isinstance(block, fx.GraphModule):
                inputs = block.graph.find_nodes(op="placeholder")
                pairs = zip(reversed(inputs), reversed(node.args), strict=False)
                outer = {inner: stored[x] for inner, x in pairs if x in list(stored)}
                found |= _writes(block.graph, outer)
    return found


def results_of(program: ExportedProgram) -> list[fx.Node]:
    """The operators that give a tensor which no later one overwrites."""

    def overwrites(user: Any, node: fx.Node) -> bool:
        return hooks.writes_in_place(user) and user.args[0] is node

    return [
        node
        for node in program.graph.nodes
        if node.op == "call_function"
        and torch.is_tensor(node.meta.get("val"))
        and not any(overwrites(user, node) for user in node.users)
    ]


def as_function(program: ExportedProgram, leaves: Sequence[Any]) -> torch.nn.Module:
    """From its tensors alone to a flat tuple, with no checks: what a tracer can take."""
    module, spec = program.module(check_guards=False), program.call_spec.in_spec
    for node in list(module.graph.nodes):
        if getattr(node.target, "__name__", "").startswith(("_assert", "sym_constrain")):
            module.graph.erase_node(node)
    module.recompile()

    class Flat(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> Any:
            given = iter(tensors)
            flat = [next(given) if torch.is_tensor(x) else x for x in leaves]
            args, kwargs = pytree.tree_unflatten(flat, spec)
            return tuple(y for y in pytree.tree_leaves(module(*args, **kwargs)) if y is not None)

    (flat := Flat()).add_module("model", module)
    flat.training = False
    return flat


def remove_unused_sizes(program: ExportedProgram) -> None:
    """What the arms of a branch computed, and the 0-d tensors that were read as sizes."""
    graph = program.graph
    for node in reversed(graph.nodes):
        value = node.meta.get("val")
        if node.op != "call_function" or node.is_impure() or node.meta.get("unbacked_bindings"):
            continue
        size = isinstance(value, hooks.SYMBOLIC) or getattr(value, "ndim", None) == 0
        if size and all(u.target is hooks.ASSERT_METADATA for u in node.users):
            for unused in (*node.users, node):
                graph.erase_node(unused)
    program.graph_module.recompile()
