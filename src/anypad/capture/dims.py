"""The dynamic axes that a user declared, and the translation of torch's sizes to and from ours."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch.export import Dim

from anypad.arrays.tensors.size_expressions import FUNCTIONS, from_torch
from anypad.capture import hooks
from anypad.capture.hooks import Expr
from anypad.core.sizes import Size
from anypad.sizes.bounds import Span
from anypad.sizes.emit import emit
from anypad.sizes.expressions import (
    FloorDiv,
    Function,
    Mod,
    TrueDiv,
    is_float,
    with_parts,
)
from anypad.sizes.floats import Integral
from anypad.sizes.prover import Domain, Point
from anypad.sizes.simplify import flattened, with_known_parts
from anypad.sizes.symbols import size_of

# What `declarations` notes on a `Dim` or a hint, as an attribute.
WAS_DYNAMIC, FORMULA, FROM_ZERO = "anypad_dynamic", "anypad_formula", "anypad_from_zero"
_TORCH_OPERATORS = {"max": torch.sym_max, "min": torch.sym_min, "not_": torch.sym_not}
_FAR = 2**40


@dataclass(frozen=True)
class Axis:
    """One dynamic axis of an input, or an integer input."""

    name: str
    length: Any
    """An `int` in the example, and a `SymInt` under capture unless torch fixed it."""
    low: int | None = None
    high: int | None = None
    root: str = ""
    """The named `Dim` of which the length is `scale` times, plus `offset`."""
    scale: int = 1
    offset: int = 0
    dynamic: bool = False
    """It was declared with `Dim.DYNAMIC`, which torch may not fix as it may `Dim.AUTO`."""
    formula: str = ""
    """If it follows from other axes, how: such as `past + n`."""
    tensor: torch.Tensor | None = field(default=None, compare=False, repr=False)
    """The input that has this axis, at `index`."""
    index: int = 0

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


def declared_axes(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> list[Axis]:
    if not dynamic_shapes:
        return []
    inputs = hooks.dims_of_inputs(module, args, kwargs, dynamic_shapes)
    return [axis for name, value, entry in inputs for axis in _axes(name, value, entry)]


def _axes(name: str, value: Any, entry: Any) -> Iterator[Axis]:
    if isinstance(value, torch.Tensor):
        dims = entry.items() if isinstance(entry, dict) else enumerate(entry or ())
        places = [
            (Axis(f"{name}.shape[{i}]", value.shape[i], tensor=value, index=i), dim)
            for i, dim in dims
        ]
    else:
        places = [(Axis(name, value), entry)]
    for axis, dim in places:
        if isinstance(dim, Dim):
            yield _with_dim(axis, dim)
        elif isinstance(dim, hooks.Hint) and dim.type != Dim.STATIC.type:
            dynamic = dim.type == Dim.DYNAMIC.type or WAS_DYNAMIC in vars(dim)
            formula = vars(dim).get(FORMULA, "")
            yield replace(axis, low=dim.min, high=dim.max, dynamic=dynamic, formula=formula)


def _with_dim(axis: Axis, dim: Dim) -> Axis:
    root = getattr(dim, "root", dim)
    from_root = getattr(dim, "fn", lambda size: size)
    has_low = root.min > 0 or FROM_ZERO in vars(root)
    return replace(
        axis,
        name=dim.__name__ if dim.__name__.isidentifier() else axis.name,
        low=int(dim.min) if has_low else None,
        high=int(dim.max) if dim.max < sys.maxsize - 1 else None,
        root=root.__name__,
        scale=from_root(1) - from_root(0),
        offset=from_root(0),
    )


def computed(expr: Expr, part: Callable[[Expr], Any], call: Callable[..., Any]) -> Any:
    """An integer expression, as a `call` of torch's operator on each `part`."""

    def apply(name: str, *operands: Any) -> Any:
        return call(_TORCH_OPERATORS.get(name) or getattr(operator, name), *operands)

    return emit(expr, part, apply)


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


@lru_cache(maxsize=2**14)
def keeping_float_order(expr: Any) -> Any:
    """torch's expression, such that SymPy cannot regroup it with the next operation on floats.

    SymPy would write `n * 0.7 * 10` as `7.0 * n`, but Python gives 20.999999999999996 for 3.
    So a sum or a product of floats is wrapped in a conversion, which changes no value.
    """
    if _is_float_arithmetic(expr):
        return hooks.size_function("ToFloat")(expr)
    if expr.is_Add or expr.is_Mul or expr.is_Pow:
        return expr
    return with_parts(expr, _unwrapped)


def _unwrapped(expr: Any) -> Any:
    """Drop the `ToFloat` around a function's argument, so that it reads as torch wrote it."""
    is_wrapped = expr.func is hooks.size_function("ToFloat") and _is_float_arithmetic(expr.args[0])
    return expr.args[0] if is_wrapped else expr


def _is_float_arithmetic(expr: Any) -> bool:
    return bool(expr.is_Add or expr.is_Mul) and is_float(from_torch(expr))


class Sizes:
    """The symbols of one program: their ranges and names, and `SymInt`s for expressions in them."""

    def __init__(self, axes: list[Axis]) -> None:
        self.axes = axes
        self.axis_of: dict[Expr, Axis] = {}
        for axis in axes:
            symbol = hooks.expr_of(axis.length)
            if symbol.is_Symbol:
                self.axis_of.setdefault(symbol, axis)
        self.domain = Domain(
            {symbol: _span_of(axis) for symbol, axis in self.axis_of.items()},
            names={symbol: axis.name for symbol, axis in self.axis_of.items()},
        )
        for symbol, axis in self.axis_of.items():
            if axis.scale > 1:
                self.domain.assume(sympy.Eq(Mod(symbol - axis.offset, axis.scale), 0))
        self.integral = Integral(self.domain)
        self._numbers = {symbol: axis.length for symbol, axis in self.axis_of.items()}
        self._aliases: dict[Expr, Expr] = {}
        self._tidied: dict[Any, Any] = {}
        self.is_region = False
        """Whether conditions narrowed the declared sizes before the capture began."""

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

    def tidied(self, expr: Any) -> Any:
        """torch's expression, again in torch's functions, with no floats and few quotients."""
        if expr not in self._tidied:
            given = from_torch(expr)
            tidy = flattened(self.integral(given))
            if self.is_region and tidy.is_integer:
                tidy = with_known_parts(tidy, self.domain)
            self._tidied[expr] = expr if tidy == given else to_torch(tidy)
        return self._tidied[expr]

    def symbolic(self, number: Any) -> Size:
        """A number, or the node that computes it, as a size for `Symbols(self.domain)`."""
        value = number.meta["val"] if isinstance(number, torch.fx.Node) else number
        return size_of(self.read(value), self.domain)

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
        """The expression as Python source, with the user's names for the axes."""
        return self.domain.words(expr)

    def solve(self, expr: Expr, length: int) -> int:
        """The value of its symbol at which an input's length, a straight line in it, is this."""
        at_0, far = (int(expr.subs(*expr.free_symbols, n)) for n in (0, _FAR))
        return round((length - at_0) * _FAR / (far - at_0))

    def ends(self, length: Expr) -> tuple[int, float]:
        """The least and the most of an input's length, which rises with each of its symbols."""
        lows, highs = {}, {}
        for symbol in length.free_symbols:
            span = self.domain.spans[symbol]
            first = self.domain.witness(sympy.Ge(symbol, 0, evaluate=False))
            lows[symbol] = first[symbol] if first else span.low
            highs[symbol] = span.high
        high = math.inf if math.inf in highs.values() else int(length.subs(highs))
        return int(length.subs(lows)), high

    def ranges(self) -> Iterator[str]:
        """Each declared range, in words."""
        for symbol, axis in self.axis_of.items():
            yield range_in_words(axis.name, self.domain.spans[symbol], axis.scale)

    def label(self, point: Point) -> str:
        return ", ".join(f"{a.name}={point[s]}" for s, a in self.axis_of.items() if s in point)


def range_in_words(name: str, span: Span, step: int) -> str:
    end = "up" if span.high == math.inf else f"to {span.high}"
    steps = f" in steps of {step}" if step > 1 else ""
    return f"{name} from {span.low} {end}{steps}"


def _span_of(axis: Axis) -> Span:
    low = axis.low
    if low is None:  # the first length above 0 that the `Dim` gives
        low = max(axis.offset, axis.offset % axis.scale or axis.scale)
    example = hooks.example_of(axis.length)
    if example is None or not axis.allows(example):  # a saved program, with other sizes declared
        example = low + (axis.offset - low) % axis.scale
    return Span(min(low, example), math.inf if axis.high is None else axis.high, example)
