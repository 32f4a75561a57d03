"""Follow the sizes that a model keeps in 0-d tensors, and what it computes from them."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from anypad.capture import hooks, source_lines
from anypad.capture.assumptions import Assumption, Guards
from anypad.sizes.reals import FLOAT32_EXACT, NotUnderstood

_INTEGERS = (torch.int64, torch.int32)
_EXACT_BELOW = {torch.float32: FLOAT32_EXACT, torch.int32: 2**31}
_SMALL_ADDEND = 16


def _quotient(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return a // b
    return math.trunc(a / b) if rounding_mode else a / b


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else torch.sym_max(x, min)  # type: ignore[no-untyped-call]
    return x if max is None else torch.sym_min(x, max)  # type: ignore[no-untyped-call]


def _swapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(b, a)


_SUMS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "radd": operator.add,
    "sub": operator.sub,
    "rsub": _swapped(operator.sub),
}
_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "round": round,
}
_ON_WHOLE_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg")},
    **dict.fromkeys(("mul", "rmul"), operator.mul),
    # Not `number / tensor`, for which torch multiplies by a rounded reciprocal.
    **dict.fromkeys(("div", "truediv", "true_divide"), _quotient),
    **dict.fromkeys(("floordiv", "floor_divide"), operator.floordiv),
    "rfloordiv": _swapped(operator.floordiv),
    **dict.fromkeys(("mod", "remainder"), operator.mod),
    "rmod": _swapped(operator.mod),
    **dict.fromkeys(("maximum", "max"), torch.sym_max),
    **dict.fromkeys(("minimum", "min"), torch.sym_min),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "abs": abs,
}
_CASTS = {"to", "long", "int", "float", "double", "cpu", "detach", "clone"}
_CASTS |= {"tensor", "as_tensor", "scalar_tensor"}
_FOLLOWED = {*_SUMS, *_ROUNDINGS, *_ON_WHOLE_NUMBERS, *_CASTS}


@dataclass(frozen=True)
class _Known:
    tensor: torch.Tensor
    writes: int
    value: Callable[[], Any]
    """Computed only if it is used as a size, so that no other model's graph changes."""


class Scalars:
    def __init__(self, guards: Guards, banned: frozenset[str]) -> None:
        self._guards, self._banned = guards, banned
        self._known: dict[int, _Known] = {}
        self._used: dict[str, _Known] = {}

    def store(self, name: str, tensor: torch.Tensor, number: int) -> None:
        """A buffer or an attribute of the module, which holds this number."""

        def read() -> int:
            self._used[name] = self._known[id(tensor)]
            return number

        if name not in self._banned:
            self._add(tensor, read)

    def rewritten(self, now: dict[str, torch.Tensor]) -> str | None:
        """The name of a tensor that was read as a size, though the module changes it as it runs."""
        changed = (
            name
            for name, known in self._used.items()
            if now.get(name) is not known.tensor or hooks.writes_to(known.tensor) != known.writes
        )
        return next(changed, None)

    def follows(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether this call makes a 0-d tensor from sizes alone."""
        if name.strip("_") not in _FOLLOWED or hooks.is_in_place(name, kwargs):
            return False
        operands = args[:1] if name in _CASTS else (*args, *kwargs.values())
        return bool(args) and all(
            id(x) in self._known or isinstance(x, int | float | torch.SymInt | str | None)
            for x in operands
        )

    def follow(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        if isinstance(result, torch.Tensor) and result.ndim == 0 and id(result) not in self._known:
            compute = partial(self._compute, name.strip("_"), args, kwargs, result.dtype)
            self._add(result, cache(compute))

    def value(self, tensor: torch.Tensor) -> Any:
        """The number in the tensor, or None if only the run can tell."""
        try:
            return self._read(tensor)
        except (NotUnderstood, TypeError):
            return None

    def integer(self, x: Any) -> Any:
        """An integer, however it is held. None for anything else."""
        if isinstance(x, torch.Tensor):
            return self.value(x) if x.dtype in _INTEGERS else None
        if isinstance(x, numbers.Integral):
            return int(x)
        return x if isinstance(x, torch.SymInt) else None

    def _add(self, tensor: torch.Tensor, value: Callable[[], Any]) -> None:
        self._known[id(tensor)] = _Known(tensor, hooks.writes_to(tensor), value)

    def _read(self, x: Any) -> Any:
        if isinstance(x, float):
            if not x.is_integer():
                raise NotUnderstood
            return int(x)
        if not isinstance(x, torch.Tensor):
            return x
        known = self._known.get(id(x))
        if known is None or known.writes != hooks.writes_to(x):
            raise NotUnderstood
        return known.value()

    def _compute(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], dtype: Any) -> Any:
        """A whole number stays an integer here, whatever type its tensor has."""
        if dtype not in (*_INTEGERS, torch.float32, torch.float64, torch.bool):
            raise NotUnderstood
        values = [self._read(x) for x in (args[:1] if name in _CASTS else args)]
        fractions = [x for x in values if isinstance(x, float | torch.SymFloat)]
        if name in _ROUNDINGS or (name in _CASTS and dtype in _INTEGERS):
            return _ROUNDINGS.get(name, math.trunc)(*values) if fractions else values[0] + 0
        if name in _CASTS and dtype is not torch.bool:
            result = values[0]
        elif name in _SUMS and not kwargs and (not fractions or any(map(_is_small, values))):
            result = _SUMS[name](*values)
        elif name in _ON_WHOLE_NUMBERS and not fractions:
            if name in ("max", "min") and not isinstance(args[-1], torch.Tensor):
                raise NotUnderstood  # a reduction
            result = _ON_WHOLE_NUMBERS[name](
                *values, **{k: self._read(v) for k, v in kwargs.items()}
            )
        else:
            raise NotUnderstood
        for x in (*values, result):
            if isinstance(x, int | torch.SymInt) and dtype in _EXACT_BELOW:
                self._assume_exact(self._guards.sizes.read(x), dtype)
        return result

    def _assume_exact(self, size: hooks.Expr, dtype: torch.dtype) -> None:
        sizes, limit = self._guards.sizes, _EXACT_BELOW[dtype]
        if not sizes.knows(size) or abs(sizes.domain.at_example(size)) >= limit:
            raise NotUnderstood
        name = str(dtype).removeprefix("torch.")
        why = f"the module computes a size in {name}, which is exact only so far"
        for condition in (size < limit, size > -limit):
            self._guards.keep(Assumption(condition, source_lines.current_line(), why=why))


def stored_sizes(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The 0-d integer tensors among its buffers and plain attributes."""
    return {
        f"{prefix}.{name}": value
        for prefix, each in module.named_modules()
        for name, value in (*each.named_buffers(recurse=False), *vars(each).items())
        if isinstance(value, torch.Tensor) and value.ndim == 0 and value.dtype in _INTEGERS
    }


def _is_small(x: Any) -> bool:
    return isinstance(x, int) and abs(x) <= _SMALL_ADDEND
