"""The sizes of a tensor, which are symbolic while a graph is being captured."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, assert_never

import torch

from anypad.arrays.tensors import hooks
from anypad.core.sizes import INTEGERS, IndexOp, Size, is_known, is_zero


def shape(x: torch.Tensor) -> tuple[Size, ...]:
    if x.is_nested or x.layout is not torch.strided:
        raise TypeError(
            "cannot pad a sparse, MKL-DNN or nested tensor; "
            "make a plain one with to_dense() or unbind()"
        )
    lengths = tuple(x.shape)
    return lengths if is_known(*lengths) else tuple(map(Dimensions().integer, lengths))


class Dimensions:
    """The arithmetic of integers and captured sizes. It loads SymPy only for the latter."""

    def integer(self, value: Any) -> Size:
        if type(value) is int or isinstance(value, Captured):
            return value
        if isinstance(value, torch.Tensor):
            if value.dtype.is_floating_point or value.is_complex() or value.dtype is torch.bool:
                raise TypeError("a size is an integer")
            if not hooks.is_tracing():
                if value.numel() != 1:
                    raise TypeError("a size is one integer")
                # Dynamo remembers the number in an input, which its backend cannot then read.
                value = value.clone().item()
            elif value.ndim or value.dtype is not torch.int64:
                value = value.reshape(()).long()
        if isinstance(value, torch.SymInt | torch.Tensor):
            from anypad.arrays.tensors.size_expressions import symbolic_size

            return _captured(symbolic_size(value), lambda: value)
        return INTEGERS.integer(value)

    def maximum(self, a: Size, b: Size) -> Size:
        if self.proves(a, b):
            return b
        return a if self.proves(b, a) else _apply("max", a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        if self.proves(a, b):
            return a
        return b if self.proves(b, a) else _apply("min", a, b)

    def proves(self, low: Size, high: Size) -> bool:
        if is_known(low, high):
            return bool(low <= high)
        from anypad.sizes.symbols import SYMBOLS

        return SYMBOLS.proves(_symbolic(low), _symbolic(high))


@dataclass(frozen=True, eq=False)
class Captured:
    """A size known only at run time. It enters the graph when an operator first needs it."""

    symbolic: Size
    """The same size in anypad's symbols, for proofs: asking torch would add a guard."""
    compute: Callable[[], Any]

    @cached_property
    def value(self) -> Any:
        """A `SymInt`, or under `torch.jit.trace` a 0-d tensor."""
        return self.compute()

    def __add__(self, other: Size) -> Size:
        return self if is_zero(other) else _apply("add", self, other)

    def __sub__(self, other: Size) -> Size:
        return self if is_zero(other) else _apply("sub", self, other)

    def __rsub__(self, other: Size) -> Size:
        return _apply("sub", other, self)

    def __neg__(self) -> Size:
        return _apply("mul", self, -1)

    def __mul__(self, other: Size) -> Size:
        return _apply("mul", self, other)

    def __mod__(self, other: Size) -> Size:
        return _apply("mod", self, other)

    def __rmod__(self, other: Size) -> Size:
        return _apply("mod", other, self)

    def __floordiv__(self, other: Size) -> Size:
        return _apply("floordiv", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _apply("floordiv", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until run time")

    def __repr__(self) -> str:
        return repr(self.symbolic)


def value_of(size: Size) -> Any:
    """A size as an argument of a torch operator."""
    return size.value if isinstance(size, Captured) else size


def on_tensors(op: IndexOp, a: Any, b: Any) -> Any:
    """Integer arithmetic where an operand is a tensor, in forms that the exporters get right."""
    a = _as_tensor(a, b)
    match op:
        case "add" | "sub" | "mul":
            return getattr(operator, op)(a, b)
        case "mod":
            return a % (b if is_known(b) else _as_tensor(b, a))
        case "floordiv":
            # The tracing exporter truncates `//`, and the other one runs `div` in float32.
            return torch.div(a, b, rounding_mode="floor") if hooks.is_tracing() else a // b
        case "min":
            return torch.min(a, _as_tensor(b, a))
        case "max":
            return torch.max(a, _as_tensor(b, a))
        case _:
            assert_never(op)


def _as_tensor(size: Any, other: Any) -> torch.Tensor:
    if isinstance(size, torch.Tensor):
        return size
    return torch.full((), size, dtype=torch.int64, device=other.device)


def _apply(op: IndexOp, a: Size, b: Size) -> Size:
    from anypad.sizes.symbols import SYMBOLS

    def compute() -> Any:
        first, second = value_of(a), value_of(b)
        if isinstance(first, torch.Tensor) or isinstance(second, torch.Tensor):
            return on_tensors(op, first, second)
        extremes = {"min": torch.sym_min, "max": torch.sym_max}
        return (extremes.get(op) or getattr(operator, op))(first, second)

    return _captured(SYMBOLS.apply(op, _symbolic(a), _symbolic(b)), compute)


def _captured(symbolic: Size, compute: Callable[[], Any]) -> Size:
    return symbolic if is_known(symbolic) else Captured(symbolic, compute)


def _symbolic(size: Size) -> Size:
    return size.symbolic if isinstance(size, Captured) else size
