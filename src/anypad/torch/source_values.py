"""What the names in a function's source stand for, found without running the function."""

import ast
import inspect
import operator
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from tokenize import TokenError
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

UNKNOWN: Any = object()
"""Among the values that an expression may have, all those that cannot be told."""

_PLAIN_TYPES = (type(None), bool, int, float, str)
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


@lru_cache(maxsize=512)
def syntax_tree(code: CodeType) -> ast.FunctionDef | None:
    """A function's syntax tree. None for a lambda, or if the source is not at hand."""
    try:
        source = inspect.getsource(code)
        # Dedenting would break a method that holds a string of several lines.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError, TokenError):  # the file may have changed since it was loaded
        return None
    definitions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return next((node for node in definitions if node.name == code.co_name), None)


class Scope:
    """The values that each name in one call of a function may have."""

    def __init__(
        self, function: FunctionType, tree: ast.FunctionDef, arguments: Mapping[str, list[Any]]
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._assignments = _count_assignments(tree)
        self._locals = {
            name: [*values, UNKNOWN] if self._assignments[name] else values
            for name, values in arguments.items()
        }

    def assign(self, name: str, values: list[Any]) -> None:
        if self._assignments[name] > 1:
            values = [*values, UNKNOWN]
        distinct = {id(value): value for value in [*self._locals.get(name, []), *values]}
        self._locals[name] = list(distinct.values())

    def import_names(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                value = _attribute(sys.modules.get(node.module or "", UNKNOWN), alias.name)
            else:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                value = sys.modules.get(module, UNKNOWN)
            self._locals[alias.asname or alias.name.partition(".")[0]] = [value]

    def values(self, node: ast.expr) -> list[Any]:
        """All the values that an expression may have."""
        match node:
            case ast.Constant(value):
                return [value]
            case ast.Name(name):
                return self._locals.get(name) or [self._outer(name)]
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                return [self._inherited(name)]
            case ast.Attribute(base, name):
                found = [_attribute(value, name) for value in self.values(base)]
                may_change = name == "training" or self._assignments[f".{name}"]
                return [*found, UNKNOWN] if may_change else found
            case ast.Subscript(base, index):
                key = self.only_value(index)
                return [item for value in self.values(base) for item in items_of(value, key)]
            case ast.Tuple(entries) | ast.List(entries):
                return [tuple(self.only_value(entry) for entry in entries)]
            case ast.IfExp(_, first, second):
                return self.values(first) + self.values(second)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return [self._apply(_ARITHMETIC[type(op)], left, right)]
        return [UNKNOWN]

    def only_value(self, node: ast.expr) -> Any:
        values = self.values(node)
        return values[0] if len(values) == 1 else UNKNOWN

    def truth(self, test: ast.expr) -> bool | None:
        """The outcome of a condition, where the module's settings decide it."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                outcome = self.truth(operand)
                return None if outcome is None else not outcome
            case ast.BoolOp(op, operands):
                decisive = isinstance(op, ast.Or)
                outcomes = [self.truth(operand) for operand in operands]
                if decisive in outcomes:
                    return decisive
                return None if None in outcomes else not decisive
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
                result = self._apply(_COMPARISONS[type(comparison)], left, right)
                return None if result is UNKNOWN else bool(result)
        value = self.only_value(test)
        return bool(value) if type(value) in _PLAIN_TYPES else None

    def _apply(self, operation: Callable[[Any, Any], Any], left: ast.expr, right: ast.expr) -> Any:
        first, second = self.only_value(left), self.only_value(right)
        if type(first) not in _PLAIN_TYPES or type(second) not in _PLAIN_TYPES:
            return UNKNOWN
        try:
            return operation(first, second)
        except (TypeError, ValueError, ArithmeticError):
            return UNKNOWN

    def _outer(self, name: str) -> Any:
        code = self._function.__code__
        if name in code.co_varnames or name in code.co_cellvars or self._assignments[name]:
            return UNKNOWN
        if name not in code.co_freevars:
            return self._function.__globals__.get(name, UNKNOWN)
        assert self._function.__closure__ is not None
        try:
            return self._function.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:  # the enclosing function has not set it
            return UNKNOWN

    def _inherited(self, name: str) -> Any:
        """The value of `super().name`."""
        owner = self._outer("__class__")
        instance = next(iter(self._arguments.values()), [UNKNOWN])[0]
        if not (isinstance(owner, type) and isinstance(instance, owner)):
            return UNKNOWN
        classes = type(instance).__mro__
        for base in classes[classes.index(owner) + 1 :]:
            if name in vars(base):
                return _bound(vars(base)[name], instance)
        return UNKNOWN


def items_of(container: Any, key: Any = UNKNOWN) -> list[Any]:
    """What `container[key]` may be. An unknown key may pick any item, or a slice."""
    if isinstance(container, dict | nn.ModuleDict):
        items = dict(container.items())
    elif isinstance(container, list | tuple | nn.ModuleList | nn.Sequential):
        items = dict(enumerate(container))
    else:
        return [UNKNOWN]
    if type(key) in _PLAIN_TYPES:
        return [items.get(key, UNKNOWN)]
    return [*filter(callable, items.values()), UNKNOWN]


def _attribute(value: Any, name: str) -> Any:
    """An attribute, looked up with no call of a property or of a user's `__getattr__`."""
    if value is UNKNOWN:
        return UNKNOWN
    if isinstance(value, ModuleType):
        return vars(value).get(name, UNKNOWN)
    found = inspect.getattr_static(value, name, UNKNOWN)
    if found is UNKNOWN and isinstance(value, nn.Module):
        try:
            return nn.Module.__getattr__(value, name)
        except AttributeError:
            return UNKNOWN
    if isinstance(found, FunctionType) and name in getattr(value, "__dict__", ()):
        return found
    return _bound(found, value)


def _bound(found: Any, instance: Any) -> Any:
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, FunctionType):
        return found if isinstance(instance, type) else MethodType(found, instance)
    return UNKNOWN if isinstance(found, property) else found


@lru_cache(maxsize=512)
def _count_assignments(tree: ast.FunctionDef) -> Counter[str]:
    """How often each name is bound. An attribute is counted as `.name`."""
    counts: Counter[str] = Counter()
    for node in (inner for statement in tree.body for inner in ast.walk(statement)):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                counts[name] += 1
            case ast.Attribute(_, name, ast.Store()):
                counts[f".{name}"] += 1
    return counts
