"""Import an exported program's arithmetic on sizes as expressions that TVM can compare."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from tvm import relax, te, tirx

from anypad.core.sizes import Size
from anypad.sizes.symbols import SYMBOLS
from anypad.targets.tvm.hooks import Converter, Expr, TorchScope
from anypad.targets.tvm.sizes import Sizes, integer, read, shaped

_ON_INTEGERS: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "abs": lambda a: SYMBOLS.maximum(a, -a),
    "sym_max": SYMBOLS.maximum,
    "sym_min": SYMBOLS.minimum,
    "sym_sum": lambda *parts: sum(parts),
}
_ON_FLOATS: dict[str, Callable[..., Expr]] = {
    **{name: _ON_INTEGERS[name] for name in ("add", "sub", "mul", "neg")},
    "truediv": operator.truediv,
    "sym_float": lambda x: x,
    "sym_max": tirx.max,
    "sym_min": tirx.min,
    "pow": tirx.power,
    "abs": tirx.abs,
    "floor": tirx.floor,
    "ceil": tirx.ceil,
    "trunc": tirx.trunc,
    "round": tirx.nearbyint,
}
OPERATORS = {*_ON_INTEGERS, *_ON_FLOATS}


class ProgramSizes:
    def __init__(self, scope: TorchScope) -> None:
        self.sizes = Sizes()
        self._scope = scope
        self._integers: dict[fx.Node, Size] = {}
        self._steps: dict[fx.Node, dict[fx.Node, Expr]] = {}

    def size(self, argument: Any) -> Size:
        if not isinstance(argument, fx.Node):
            return int(argument)
        if argument not in self._integers:
            self._integers[argument] = self.sizes.of(self._scope.values[argument].astype("int64"))
        return self._integers[argument]

    def steps(self, arguments: list[Any]) -> dict[fx.Node, Expr]:
        """The readings that these sizes are computed from."""
        return {k: step for x in arguments for k, step in self._steps.get(x, {}).items()}

    def length(self, node: fx.Node) -> Expr:
        data, axis = node.args
        x = self.tensor(data)
        return self._record(node, self.sizes.length(x.ty.shape[axis]))

    def tensor(self, node: Any) -> Expr:
        """An imported tensor, with an expression for each length."""
        values = self._scope.values
        values[node] = shaped(self._scope.builder, values[node], node.meta["val"].ndim)
        return values[node]

    def item(self, node: fx.Node) -> Expr:
        """The integer in a tensor. TVM's own converter takes it to be 0 or more."""
        reading = read(self._scope.builder, self._scope.values[node.args[0]], 1)
        self._steps[node] = {node: reading.step}
        return self._record(node, self.sizes.of(reading.elements[0]))

    def operator(self, node: fx.Node, stock: Converter | None) -> Expr:
        name, arguments = name_of(node), _flat(node.args)
        imported = [self._scope.values[x] for x in arguments if isinstance(x, fx.Node)]
        # TVM keeps the item of a float tensor as a tensor.
        if stock is not None and any(is_tensor(x) for x in imported):
            return stock(node)
        self._steps[node] = self.steps(arguments)
        if all(map(_is_integer, (node, *arguments))) and name in _ON_INTEGERS:
            return self._record(node, _ON_INTEGERS[name](*map(self.size, arguments)))
        if name == "pow" and _is_integer(node) and isinstance(arguments[1], int):
            return self._record(node, math.prod([self.size(arguments[0])] * arguments[1]))
        if name not in _ON_FLOATS or any(is_tensor(x) for x in imported):
            raise NotImplementedError(f"TVM cannot import `{name}` of a float, at {node.name}")
        result = _ON_FLOATS[name](*map(self._float, arguments))
        if _is_integer(node):
            return self._record(node, self.sizes.of(result.astype("int64")))
        return result

    def _record(self, node: fx.Node, size: Size) -> Expr:
        self._integers[node] = size
        return size if isinstance(size, int) else self.sizes.expression(size, guarded=False)

    def _float(self, x: Any) -> Expr:
        x = self._scope.values[x] if isinstance(x, fx.Node) else x
        return tirx.const(x, "float64") if isinstance(x, int | float) else x.astype("float64")


def scalar_tensor(builder: Any, value: Expr, dtype: str) -> Expr:
    """A size, or a float computed from sizes, as a 0-d tensor."""

    def scalar(x: Expr) -> Any:
        return te.compute((), lambda: x.astype(dtype), "scalar")

    return builder.emit_te(scalar, integer(value))


def is_tensor(x: Any) -> bool:
    return isinstance(getattr(x, "ty", None), relax.TensorType)


def name_of(node: fx.Node) -> str:
    """The name by which TVM knows the node's operator."""
    return getattr(node.target, "__name__", "")


def _is_integer(x: Any) -> bool:
    return isinstance(x.meta.get("val") if isinstance(x, fx.Node) else x, torch.SymInt | int)


def _flat(arguments: Any) -> list[Any]:
    entries = (entry if isinstance(entry, list) else [entry] for entry in arguments)
    return [x for entry in entries for x in entry if x is not None]
