"""The dynamic axes that a user declared, and the sizes that they stand for."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any

import sympy
import torch
from torch.export import Dim

from anypad.arrays.tensors.size_expressions import FUNCTIONS, from_torch
from anypad.capture import hooks
from anypad.capture.hooks import Expr, pytree
from anypad.core.errors import PadError
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import (
    FloorDiv,
    Function,
    Max,
    Min,
    Mod,
    TrueDiv,
    as_python,
    with_parts,
)
from anypad.sizes.floats import Integral
from anypad.sizes.prover import Domain, Point, Span

_OPERATIONS: dict[Any, Callable[..., Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    FloorDiv: operator.floordiv,
    Mod: operator.mod,
    Max: torch.sym_max,
    Min: torch.sym_min,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
}
_LONGEST_TEXT = 200
_FAR = 2**40
_WAS_DYNAMIC = "anypad_dynamic"
_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


@dataclass(frozen=True)
class Axis:
    """One dynamic axis of an input, or an integer input."""

    name: str
    length: Any
    """An `int` in the example, and a `SymInt` under capture unless torch fixed it."""
    low: int | None
    high: int | None
    root: str = ""
    """The named `Dim` of which the length is `scale` times, plus `offset`."""
    scale: int = 1
    offset: int = 0
    dynamic: bool = False
    """It was declared with `Dim.DYNAMIC`, which torch may not fix as it may `Dim.AUTO`."""

    @property
    def open(self) -> bool:
        """Whether the user left it to the model which sizes it takes."""
        return not self.root and self.low is None and self.high is None

    @property
    def must_vary(self) -> bool:
        return self.dynamic or not self.open

    def allows(self, length: int) -> bool:
        inside = (self.low or 0) <= length and (self.high is None or length <= self.high)
        return inside and not (length - self.offset) % self.scale


def plain_dims(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    """`dynamic_shapes` as a tree of `Dim`s, none of which makes a guard an error."""
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # a ShapesCollection or AdditionalInputs
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    named: dict[str, Dim] = {}

    def plain(dim: Any) -> Any:
        if isinstance(dim, str):
            return named.setdefault(dim, Dim(dim))
        if isinstance(dim, hooks.Hint) and dim.type == Dim.DYNAMIC.type:
            vars(dim := Dim.AUTO(min=dim.min, max=dim.max))[_WAS_DYNAMIC] = True
        return dim

    plain_tree = pytree.tree_map(plain, dynamic_shapes)
    hooks.check_dims(module, args, kwargs, plain_tree)
    for axis in declared_axes(module, args, kwargs, plain_tree):
        if not axis.allows(axis.length):
            raise PadError(
                f"{axis.name} is {axis.length} in the example, which its Dim does not allow; "
                "give an example within the declared sizes"
            )
    return plain_tree


def declared_axes(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> list[Axis]:
    if not dynamic_shapes:
        return []
    inputs = hooks.dims_of_inputs(module, args, kwargs, dynamic_shapes)
    return [axis for name, value, entry in inputs for axis in _axes(name, value, entry)]


def _axes(name: str, value: Any, entry: Any) -> Iterator[Axis]:
    if not isinstance(value, torch.Tensor):
        lengths = [(name, value, entry)]
    else:
        dims = entry.items() if isinstance(entry, dict) else enumerate(entry or ())
        lengths = [(f"{name}.shape[{i}]", value.shape[i], dim) for i, dim in dims]
    for place, length, dim in lengths:
        if isinstance(dim, Dim):
            offset, one = (getattr(dim, "fn", lambda n: n)(n) for n in (0, 1))
            root = getattr(dim, "root", dim)
            low = int(dim.min) if root.min else None
            high = int(dim.max) if dim.max < sys.maxsize - 1 else None
            label = dim.__name__ if dim.__name__.isidentifier() else place
            yield Axis(label, length, low, high, root.__name__, one - offset, offset)
        elif isinstance(dim, hooks.Hint) and dim.type != Dim.STATIC.type:
            dynamic = dim.type == Dim.DYNAMIC.type or _WAS_DYNAMIC in vars(dim)
            yield Axis(place, length, dim.min or None, dim.max, dynamic=dynamic)


def computed(expr: Expr, part: Callable[[Expr], Any], call: Callable[..., Any]) -> Any:
    """An integer expression, as a `call` of its operator on each `part`."""
    if expr.is_Integer:
        return int(expr)
    if expr in (sympy.true, sympy.false):
        return bool(expr)
    if not expr.args:
        raise Untabulated
    function, parts = expr.func, [part(each) for each in expr.args]
    if expr.is_Relational:
        return call(getattr(operator, _RELATIONS[expr.rel_op]), *parts)
    if expr.func is sympy.Not:
        return call(torch.sym_not, *parts)
    if expr.is_Pow and type(parts[1]) is int and parts[1] > 0:
        function, parts = sympy.Mul, [parts[0]] * parts[1]
    if function not in _OPERATIONS:
        raise Untabulated
    return reduce(partial(call, _OPERATIONS[function]), parts)


def expression(number: Any) -> Expr:
    """A number, a `SymInt` or torch's expression, in our functions and not simplified."""
    return from_torch(number if isinstance(number, sympy.Basic) else hooks.expr_of(number))


@lru_cache(maxsize=2**14)
def to_torch(expr: Expr) -> Any:
    """An expression in torch's own functions, for torch to reason about."""
    if not isinstance(expr, Function):
        return with_parts(expr, to_torch)
    parts = [to_torch(part) for part in expr.args]
    name = next(name for name, function in FUNCTIONS.items() if function is expr.func)
    if expr.func is Mod and all(part.is_nonnegative for part in parts):
        name = "Mod"
    if expr.func is TrueDiv and all(part.is_integer for part in parts):
        name = "IntTrueDiv"
    return hooks.size_function(name)(*parts)


class Sizes:
    """The symbols of one program: their ranges and names, and `SymInt`s for expressions in them."""

    def __init__(self, axes: list[Axis]) -> None:
        self.axes = axes
        self.axis_of: dict[Expr, Axis] = {}
        spans = {}
        for axis in axes:
            if (symbol := hooks.expr_of(axis.length)).is_Symbol and symbol not in spans:
                low = axis.low or max(axis.offset, axis.offset % axis.scale or axis.scale)
                example = hooks.example_of(axis.length) or low
                if not axis.allows(example):  # a saved program, with other sizes declared
                    example = low + (axis.offset - low) % axis.scale
                spans[symbol] = Span(min(low, example), axis.high or math.inf, example)
                self.axis_of[symbol] = axis
        self.domain = Domain(spans)
        for symbol, axis in self.axis_of.items():
            if axis.scale > 1:
                self.domain.assume(sympy.Eq(Mod(symbol - axis.offset, axis.scale), 0))
        self.integral = Integral(self.domain)
        self._numbers = {symbol: axis.length for symbol, axis in self.axis_of.items()}
        self._aliases: dict[Expr, Expr] = {}

    def follow_torch(self) -> None:
        """After a capture, torch writes a length that is `4 * d` in a new symbol for `d`."""
        for symbol, axis in self.axis_of.items():
            now = hooks.expr_of(axis.length)
            for new in now.free_symbols - self.axis_of.keys():
                self._aliases[new] = FloorDiv(symbol - now.subs(new, 0), now.coeff(new))

    def read(self, number: Any) -> Expr:
        """A number, or torch's expression, in the declared symbols and in integers if it can be."""
        expr = expression(number)
        return self.integral(expr.xreplace(self._aliases) if self._aliases else expr)

    def knows(self, expr: Expr) -> bool:
        """Whether the inputs' sizes alone decide it."""
        return bool(expr.free_symbols <= self.axis_of.keys())

    def number(self, expr: Expr) -> Any:
        """A value that computes the expression in the graph. Raises Untabulated if none can."""
        if expr not in self._numbers:
            self._numbers[expr] = computed(expr, self.number, operator.call)
        return self._numbers[expr]

    def symbols_for(self, length: Any) -> list[Expr]:
        """The declared symbols that stand for just this length."""
        expr = hooks.expr_of(length)
        return [s for s, axis in self.axis_of.items() if hooks.expr_of(axis.length) == expr]

    def words(self, expr: Expr) -> str:
        """As Python, in the user's names."""
        names = {s: axis.name for s, axis in self.axis_of.items()}
        text = as_python(expr, names)
        return str(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ...")

    def solve(self, expr: Expr, length: int) -> int:
        """The value of its symbol at which an input's length, a straight line in it, is this."""
        at_0, far = (int(expr.subs(*expr.free_symbols, n)) for n in (0, _FAR))
        return round((length - at_0) * _FAR / (far - at_0))

    def ends(self, length: Expr) -> tuple[int, float]:
        """The least and the most of an input's length, which rises with its one symbol."""
        if not length.free_symbols:
            return int(length), int(length)
        (symbol,) = length.free_symbols
        span = self.domain.spans[symbol]
        first = self.domain.witness(sympy.Ge(symbol, 0, evaluate=False)) or {symbol: span.low}
        high = span.high if span.high == math.inf else int(length.subs(symbol, span.high))
        return int(length.subs(first)), high

    def ranges(self) -> Iterator[str]:
        for symbol, axis in self.axis_of.items():
            span = self.domain.spans[symbol]
            end = "up" if span.high == math.inf else f"to {span.high}"
            steps = f" in steps of {axis.scale}" * (axis.scale > 1)
            yield f"{axis.name} from {span.low} {end}{steps}"

    def label(self, point: Point) -> str:
        return ", ".join(f"{a.name}={point[s]}" for s, a in self.axis_of.items() if s in point)
