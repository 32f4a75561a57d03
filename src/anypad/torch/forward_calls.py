"""Read a model's `forward` methods for the borders that no layer of it holds.

`set_padding` has no input to run the model on, so it reads the source. What is found here changes
only its report.
"""

import ast
import inspect
import re
import sys
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from torch import nn

from anypad.arrays.tensors.hooks import CONV_METHOD
from anypad.core.peers import top_package
from anypad.torch.source_values import UNKNOWN, Scope, items_of, syntax_tree

# The functions and classes that can read past an edge, each with the names and positions of the
# arguments that say whether it does. One with no such argument always does.
_BORDER_FUNCTIONS: dict[str, dict[str, int]] = {
    r"pad|constant_pad_nd|(reflection|replication)_pad\dd": {"pad": 1, "widths": 1, "padding": 1},
    r"pad_same|pad_to|\w*Pad(\dd)?|conv|conv_transpose\dd|convolution|grid_sample": {},
    r"upsample_(linear|bilinear|trilinear|bicubic)(\dd)?|UpsamplingBilinear2d": {},
    r"conv\dd": {"padding": 4},
    r"deform_conv2d": {"padding": 5},
    r"unfold": {"padding": 3},
    r"max_pool\dd(_with_indices)?": {"padding": 3, "ceil_mode": 5},
    r"avg_pool\dd": {"padding": 3, "ceil_mode": 4},
    r"lp_pool\dd": {"ceil_mode": 4},
    r"MaxPool\dd": {"padding": 2, "ceil_mode": 5},
    r"AvgPool\dd": {"padding": 2, "ceil_mode": 3},
    r"interpolate|upsample": {"mode": 3},
    r"Upsample": {"mode": 2},
}
_WITHOUT_BORDER = ("valid", "nearest", "nearest-exact", "area")
_LIBRARIES = ("torch", "torchvision", "anypad")
# Reading these of a weight makes no use of its values.
_METADATA = ("dtype", "device", "shape", "size", "ndim", "dim", "requires_grad", "is_cuda")
_DEEPEST_CALL = 5


@dataclass
class ForwardCalls:
    """What the `forward` methods of a model are seen to do."""

    border_functions: dict[nn.Module, list[str]] = field(default_factory=dict)
    """For each module, the names of the functions with a border that it calls."""
    called: set[nn.Module] = field(default_factory=set)
    weight_used: set[nn.Module] = field(default_factory=set)

    def is_bypassed(self, layer: nn.Module) -> bool:
        """Whether another module uses the layer's weight, and none is seen to call the layer."""
        return layer in self.weight_used and layer not in self.called

    def add_call(self, module: nn.Module) -> None:
        self.called.add(module)
        if isinstance(module, nn.Sequential):
            for child in module.children():
                self.add_call(child)


def read_forward_calls(model: nn.Module) -> ForwardCalls:
    calls = ForwardCalls()
    calls.add_call(model)
    for module in model.modules():
        forward = inspect.getattr_static(type(module), "forward")
        if isinstance(forward, FunctionType) and _is_users(forward):
            _read_function(forward, _Arguments([[module]], {}, False), _Reading(calls, module))
    return calls


@dataclass(frozen=True)
class _Arguments:
    """The values that each argument of a call may have."""

    positional: list[list[Any]]
    named: dict[str, list[Any]]
    complete: bool
    """False if there may be others, as with `*args`."""


@dataclass(frozen=True)
class _Reading:
    calls: ForwardCalls
    module: nn.Module
    """The module whose `forward` is being read."""
    stack: tuple[CodeType, ...] = ()

    def add_border_function(self, name: str) -> None:
        names = self.calls.border_functions.setdefault(self.module, [])
        if name not in names:
            names.append(name)


def _read_function(function: FunctionType, arguments: _Arguments, reading: _Reading) -> None:
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType):
        return
    code = function.__code__
    if code in reading.stack or len(reading.stack) >= _DEEPEST_CALL:
        return
    tree = syntax_tree(code)
    if tree is None:
        # Without the source there are only the names that the function uses.
        for name in code.co_names:
            if _deciding_arguments(name) is not None and not hasattr(reading.module, name):
                reading.add_border_function(name)
        return
    scope = Scope(function, tree, _parameters(function, arguments))
    inner = _Reading(reading.calls, reading.module, (*reading.stack, code))
    _Reader(scope, inner).read_block(tree.body)


def _parameters(function: FunctionType, arguments: _Arguments) -> dict[str, list[Any]]:
    """The values that each named parameter may have in this call."""
    values = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_position = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if by_position and position < len(arguments.positional):
            values[parameter.name] = arguments.positional[position]
        elif parameter.name in arguments.named:
            values[parameter.name] = arguments.named[parameter.name]
        elif arguments.complete and parameter.default is not parameter.empty:
            values[parameter.name] = [parameter.default]
        else:
            values[parameter.name] = [UNKNOWN]
    return values


class _Reader(ast.NodeVisitor):
    """Visits the statements of one function that the module's settings let it reach."""

    def __init__(self, scope: Scope, reading: _Reading) -> None:
        self.scope = scope
        self.reading = reading

    def read_block(self, statements: list[ast.stmt]) -> bool:
        """Returns whether the block is sure to leave the function."""
        for statement in statements:
            if isinstance(statement, ast.If):
                if self.visit_If(statement):
                    return True
                continue
            self.visit(statement)
            if isinstance(statement, ast.Return | ast.Raise):
                return True
        return False

    def visit_If(self, node: ast.If) -> bool:
        self.visit(node.test)
        outcome = self.scope.truth(node.test)
        if outcome is not None:
            return self.read_block(node.body if outcome else node.orelse)
        return all([self.read_block(node.body), self.read_block(node.orelse)])

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit(node.test)
        outcome = self.scope.truth(node.test)
        if outcome is not False:
            self.visit(node.body)
        if outcome is not True:
            self.visit(node.orelse)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.generic_visit(node)
        values = self.scope.values(node.value)
        if isinstance(node.value, ast.List):
            values = [*values, UNKNOWN]  # a list may be changed in place
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.scope.assign(target.id, values)

    def visit_For(self, node: ast.For) -> None:
        self._bind_loop(node.target, node.iter)
        self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> None:
        for loop in node.generators:
            self._bind_loop(loop.target, loop.iter)
        self.generic_visit(node)

    visit_GeneratorExp = visit_ListComp

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self.scope.import_names(node)

    visit_ImportFrom = visit_Import

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if node.attr in _METADATA and isinstance(node.value, ast.Attribute):
            self.visit(node.value.value)
            return
        for module in _modules_among(self.scope.values(node.value)):
            if node.attr == "weight" and module is not self.reading.module:
                self.reading.calls.weight_used.add(module)
            elif node.attr in ("forward", "__call__", CONV_METHOD):
                self.reading.calls.add_call(module)
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        positional, complete = [], True
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                complete = False
                break
            positional.append(self.scope.values(argument))
        named = {each.arg: self.scope.values(each.value) for each in node.keywords if each.arg}
        complete = complete and len(named) == len(node.keywords)
        for callee in self.scope.values(node.func):
            self._read_call(callee, _Arguments(positional, named, complete))

    def _bind_loop(self, target: ast.expr, source: ast.expr) -> None:
        """A loop's variables may be items of any container that it names, as through `zip`."""
        items = [
            item
            for part in ast.walk(source)
            if isinstance(part, ast.Name | ast.Attribute)
            for container in self.scope.values(part)
            for item in items_of(container)
            if item is not UNKNOWN
        ]
        for name in ast.walk(target):
            if isinstance(name, ast.Name):
                self.scope.assign(name.id, [*items, UNKNOWN])

    def _read_call(self, callee: Any, arguments: _Arguments) -> None:
        if isinstance(callee, MethodType):
            callee = partial(callee.__func__, callee.__self__)
        if isinstance(callee, partial):
            positional = [[value] for value in callee.args] + arguments.positional
            named = {name: [value] for name, value in callee.keywords.items()} | arguments.named
            self._read_call(callee.func, _Arguments(positional, named, arguments.complete))
        elif isinstance(callee, nn.Module):
            self.reading.calls.add_call(callee)
        elif isinstance(callee, FunctionType) and _is_users(callee):
            _read_function(callee, arguments, self.reading)
        else:
            # An operator's overload is named as in `conv2d.default`.
            name = str(getattr(callee, "__name__", "")).partition(".")[0]
            if top_package(callee) in _LIBRARIES and _has_border(name, arguments):
                self.reading.add_border_function(name)
            # A function that is not read, such as `checkpoint`, may call a layer that it is given.
            for values in [*arguments.positional, *arguments.named.values()]:
                for module in _modules_among(values):
                    self.reading.calls.add_call(module)


def _modules_among(values: list[Any]) -> list[nn.Module]:
    return [value for value in values if isinstance(value, nn.Module)]


def _is_users(function: FunctionType) -> bool:
    """Whether it is part of a model, and not of a library that models are built from."""
    package = top_package(function)
    if package == "torchvision":
        return _deciding_arguments(function.__name__) is None
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def _deciding_arguments(name: str) -> dict[str, int] | None:
    for pattern, arguments in _BORDER_FUNCTIONS.items():
        if re.fullmatch(pattern, name):
            return arguments
    return None


def _has_border(name: str, arguments: _Arguments) -> bool:
    """Whether this call of a library's function may read past an edge."""
    deciding = _deciding_arguments(name)
    if deciding is None:
        return False
    if not deciding:
        return True
    for parameter, position in deciding.items():
        if position < len(arguments.positional):
            values = arguments.positional[position]
        else:
            values = arguments.named.get(parameter, [0 if arguments.complete else UNKNOWN])
        if not all(map(_adds_nothing, values)):
            return True
    return False


def _adds_nothing(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_adds_nothing, value))
    if isinstance(value, str):
        return value in _WITHOUT_BORDER
    return isinstance(value, int) and value <= 0
