"""Walk a program's nodes, and give each to its rule."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

from anypad.capture import hooks
from anypad.capture.hooks import pytree
from anypad.capture.operators import operator_name, tensors_in
from anypad.capture.programs import Captured
from anypad.capture.source_lines import line_of
from anypad.core.errors import PadError
from anypad.program.masking import runtime
from anypad.program.masking.builder import Builder
from anypad.program.masking.memory import Memory
from anypad.program.masking.rules import pointwise
from anypad.program.masking.table import INVERSES, REWRITES, RULES, Rule
from anypad.program.masking.values import Ambiguous, Call, Unsupported, Value, is_symbolic

# These return their operand itself or a copy, as its layout or type decides.
_MAY_COPY = {"reshape", "reshape_as", "flatten", "ravel", "contiguous", "to"}
# The new graph's tensors have other strides than the sample's.
_READ_STRIDES = {"view", "view_as", "_unsafe_view", "view_as_complex", "as_strided"}
_DEEPEST_REWRITE = 6


class Interpreter:
    """A node that cannot be masked gets a `PadError` as its value, raised only if it is needed."""

    def __init__(self, captured: Captured, builder: Builder) -> None:
        self._captured, self._builder, self._extents = captured, builder, builder.extents
        self.memory = Memory(self._evaluate, self._write_back)
        self.state: set[fx.Node] = set()
        """The placeholders of what the module stores."""
        self._rewriting: list[fx.Node] = []
        self._tracks_gradients = True
        self._untracked: set[fx.Node] = set()
        """The nodes that the module runs under `torch.no_grad()`."""

    def run(self, graph: fx.Graph) -> Any:
        """Mask each node, once the placeholders have values. Returns the values of the results."""
        for node in graph.nodes:
            if node.op == "call_function":
                self._step(node)
                if not self._rewriting:
                    self._builder.attribute_to(node)
        return fx.map_arg(graph.output_node().args[0], self.memory.__getitem__)

    def _step(self, node: fx.Node) -> None:
        if _is_block(node):
            self._block(node)
            return
        if node.target is operator.getitem and _is_block(node.args[0]):
            results = pytree.tree_leaves(_body(node.args[0]).output_node().args[0])
            self.memory.add_alias(node, results[node.args[1]])  # type: ignore[index]
            return
        if not self._tracks_gradients:
            self._untracked.add(node)
        written = hooks.written_arguments(node)
        if not written:
            self.memory[node] = self._evaluate(node)
            if _is_view(node):
                self.memory.add_view(node, node.all_input_nodes[0])
            return
        target = node.args[0] if node.args else None
        if written != [target] or not isinstance(target, fx.Node):
            raise self._refusal(node, "it writes to another argument than its first")
        if self.memory.root(target) in self.state:
            self._store(node)
        elif torch.Tag.inplace_view in node.target.tags:  # type: ignore[union-attr]
            self.memory[node] = self._evaluate(node)
            self.memory.add_view(node, target)
            return
        else:
            self._write(target, self._evaluate(node))
        self.memory.add_alias(node, target)

    def _write(self, target: fx.Node, value: Any) -> None:
        root = self.memory.root(target)
        old = self.memory[root]
        self.memory.write(target, value)
        new = self.memory[root]
        if not self._tracks_gradients and isinstance(old, Value) and isinstance(new, Value):
            self.memory.write(root, pointwise.overwritten(self._builder, old, new))

    def _store(self, node: fx.Node) -> None:
        """A buffer is updated once for the batch, and only by what all samples share."""
        try:
            args, kwargs = self._builder.arguments(self._call(node, node.target))
        except Unsupported:
            raise self._refusal(node, "it stores a sample's data in the module") from None
        self._builder.emit(runtime.store, node.target, *args, **kwargs)

    def _evaluate(self, node: fx.Node) -> Any:
        result = self._or_refusal(node, lambda: self._result(node))
        if node in self._untracked and isinstance(result, Value):
            return replace(result, data=result.data.detach())
        return result

    def _write_back(self, node: fx.Node, value: Any) -> Any:
        def base() -> Any:
            if node.target is operator.getitem:
                parts = list(_raising(self.memory[node.all_input_nodes[0]]))
                parts[node.args[1]] = value  # type: ignore[index]
                return parts
            call = self._call(node, _functional(node.target))
            if call.name not in INVERSES:
                raise Unsupported("its result is written to")
            return INVERSES[call.name](self._builder, call, pytree.tree_map(_raising, value))

        return self._or_refusal(node, base)

    def _or_refusal(self, node: fx.Node, compute: Callable[[], Any]) -> Any:
        try:
            return compute()
        except Unsupported as cause:
            return self._refusal(node, str(cause))
        except PadError as earlier:
            return earlier

    def _refusal(self, node: fx.Node, cause: str) -> PadError:
        if self._rewriting:
            cause = f"it is made of {operator_name(node.target)}, and {cause}"
            node = self._rewriting[0]
        line = line_of(node)
        place = f" at {line}" if line else ""
        return PadError(f"cannot mask {operator_name(node.target)}{place}: {cause}")

    def _result(self, node: fx.Node) -> Any:
        example = node.meta.get("val")
        is_number = isinstance(example, (*hooks.SYMBOLIC, int, float))
        if is_number and operator_name(node.target) != "item":
            return _plain_number(self._extents.of(example))
        if node.target is operator.getitem:
            whole = node.all_input_nodes[0]
            part = _raising(self.memory[whole])[node.args[1]]
            if part is None:
                part = Unsupported("one of its further results is used")
            return self._refusal(whole, str(part)) if isinstance(part, Unsupported) else part
        if not hooks.is_overload(node.target) or not tensors_in(example):
            raise Unsupported("it has no rule, or its result depends on the data")
        call = self._call(node, _functional(node.target))
        if _is_plain(call):
            return self._as_it_is(call, example)
        try:
            result = _rule_for(call)(self._builder, call)
        except Unsupported as cause:
            result = self._rewritten(node, call, cause)
        if hooks.written_arguments(node) and _has_other_types(call):
            return replace(result, data=result.data.to(call.dtype))
        return result

    def _call(self, node: fx.Node, function: Any) -> Call:
        named, positional = hooks.bound_arguments(function, node.args, node.kwargs)
        arguments = {name: self._read(argument) for name, argument in named.items()}
        results = tensors_in(node.meta["val"])
        shapes = tuple(tuple(map(self._extents.of, result.shape)) for result in results)
        dtypes = tuple(result.dtype for result in results)
        return Call(function, operator_name(function), arguments, positional, shapes, dtypes)

    def _read(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._read(each) for each in argument]
        if isinstance(argument, fx.Node):
            if argument.op == "get_attr":
                raise Unsupported("it has a constant that the program does not hold")
            return _raising(self.memory[argument])
        return argument

    def _as_it_is(self, call: Call, example: Any) -> Any:
        data = self._builder.run(call)
        values = [
            Value(data if torch.is_tensor(example) else data[i], tuple((n,) for n in shape), dtype)
            for i, (shape, dtype) in enumerate(zip(call.shapes, call.dtypes, strict=True))
        ]
        return values[0] if torch.is_tensor(example) else values

    def _inlined(self, graph: fx.Graph, operands: Sequence[Any]) -> Any:
        for placeholder, operand in zip(graph.find_nodes(op="placeholder"), operands, strict=True):
            self.memory.add_alias(placeholder, operand)
        return self.run(graph)

    def _block(self, node: Any) -> None:
        """The body of a `with torch.no_grad()` or a `with torch.autocast(...)`."""
        builder = self._builder
        outside = builder.autocast, self._tracks_gradients
        if operator_name(node.target) == "wrap_with_autocast":
            kind, dtype, enabled, _, _, *operands = node.args
            if builder.style.batch or enabled:
                builder.autocast = kind, dtype, enabled
        else:
            enabled, _, *operands = node.args
            self._tracks_gradients = enabled or not builder.style.batch
        self._inlined(_body(node), operands)
        builder.autocast, self._tracks_gradients = outside

    def _rewritten(self, node: fx.Node, call: Call, cause: Unsupported) -> Any:
        """Trace the operator as simpler ones, and mask those."""
        again = any(operator_name(outer.target) == call.name for outer in self._rewriting)
        if again or isinstance(cause, Ambiguous) or len(self._rewriting) > _DEEPEST_REWRITE:
            raise cause
        operands = node.all_input_nodes

        def simpler(*examples: Any) -> Any:
            given = dict(zip(operands, examples, strict=True))
            args, kwargs = fx.map_arg((node.args, node.kwargs), given.__getitem__)
            if call.name in REWRITES:
                return REWRITES[call.name](**hooks.bound_arguments(call.operator, args, kwargs)[0])
            return _decompositions()[call.operator](*args, **kwargs)

        examples = [operand.meta["val"] for operand in operands]
        captured = self._captured
        try:
            with captured.converting(), hooks.faking(captured.program.graph):
                traced = make_fx(simpler, pre_dispatch=call.name in REWRITES)(*examples)
        except Exception as error:  # There is no decomposition, or none at symbolic sizes.
            raise cause from error
        self._rewriting.append(node)
        try:
            result = self._inlined(traced.graph, operands)
        finally:
            self._rewriting.pop()
        if isinstance(result, PadError) and call.name in RULES:
            raise cause
        return result


@cache
def _decompositions() -> Any:
    return torch.export.default_decompositions()


def _is_block(node: Any) -> bool:
    return operator_name(node.target) in ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def _body(block: Any) -> Any:
    name = next(each.target for each in block.all_input_nodes if each.op == "get_attr")
    return getattr(block.graph.owning_module, name).graph


def _rule_for(call: Call) -> Rule:
    if call.operator.namespace in ("aten", "prims"):
        if call.name in RULES:
            return RULES[call.name]
        elementwise = torch.Tag.pointwise in call.operator.tags and len(call.shapes) == 1
        if elementwise and not _is_random(call):
            return pointwise.guarded
    raise Unsupported("it has no rule for padded data")


def _is_plain(call: Call) -> bool:
    """Whether it is one and the same call for all samples."""
    given = pytree.tree_leaves((call.arguments, call.shapes))
    if any(is_symbolic(x) or (isinstance(x, Value) and not x.plain) for x in given):
        return False
    return not _is_random(call) and call.name not in _READ_STRIDES


def _is_random(call: Call) -> bool:
    if call.name == "scaled_dot_product_attention":
        return bool(call["dropout_p"])
    return torch.Tag.nondeterministic_seeded in call.operator.tags


def _has_other_types(call: Call) -> bool:
    """Whether the operator might promote its result, which in place it does not."""
    operands = [x for x in call.arguments.values() if isinstance(x, Value)]
    return any(x.dtype not in (call.dtype, torch.bool) for x in operands)


def _is_view(node: fx.Node) -> bool:
    if not node.args or not isinstance(node.args[0], fx.Node):
        return False
    base = node.args[0]
    if node.target is operator.getitem:
        return _is_view(base)
    if getattr(node.target, "is_view", False) and operator_name(node.target) not in _MAY_COPY:
        return True
    pair = node.meta.get("val"), base.meta.get("val")
    return all(map(torch.is_tensor, pair)) and len(set(map(hooks.storage_of, pair))) == 1  # type: ignore[arg-type]


def _functional(function: Any) -> Any:
    """The operator that returns what this one writes in place."""
    name, _, overload = function.__name__.partition(".")
    if name.startswith("__i") and name != "__invert__":
        name = "__" + name.removeprefix("__i")
    elif name.endswith("_") and not name.endswith("__"):
        name = name.removesuffix("_")
    else:
        return function
    overloads = getattr(torch.ops.aten, name, None)
    overload = _OTHER_OVERLOADS.get((name, overload), overload)
    if overloads is None or overload not in overloads.overloads():
        raise Unsupported("it has no form that returns its result")
    return getattr(overloads, overload)


_OTHER_OVERLOADS = {
    ("pow", "Scalar"): "Tensor_Scalar",
    ("pow", "Tensor"): "Tensor_Tensor",
    ("bernoulli", "float"): "p",
    ("transpose", "default"): "int",
    ("floor_divide", "Tensor"): "default",
}


def _plain_number(expr: Any) -> Any:
    if expr.free_symbols:
        return expr
    if expr in (sympy.true, sympy.false):
        return bool(expr)
    return int(expr) if expr.is_Integer else float(expr)


def _raising(value: Any) -> Any:
    if isinstance(value, PadError):
        raise value
    return value
