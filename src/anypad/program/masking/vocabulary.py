"""Run a masked graph in the operators that converters have. The module's own stay as they are."""

import operator
from typing import Any, ClassVar

import torch
from torch import Tensor, fx

from anypad.capture.source_lines import user_line
from anypad.core.errors import PadError


def _where_of_tensors(keep: Tensor, x: Tensor, other: Any) -> Tensor:
    if not isinstance(other, Tensor):
        other = torch.full((), other, dtype=x.dtype, device=x.device)
    return torch.where(keep, x, other)


_PORTABLE: dict[Any, Any] = {
    torch.where: _where_of_tensors,
    torch.addcmul: lambda term, a, b: a * b + term,
    operator.and_: torch.logical_and,
    operator.or_: torch.logical_or,
    operator.invert: torch.logical_not,
}


def _less(a: Any, b: Any) -> Any:
    """1 where `a < b` and 0 elsewhere, for floats that hold whole numbers."""
    return (b - a).clamp(0, 1)


def _where(keep: Tensor, x: Any, other: Any) -> Any:
    if not keep.is_floating_point():
        return torch.where(keep, x, other)
    if not isinstance(other, Tensor) and other == 0:
        return x * keep
    return x * keep + other * (1 - keep)


def _arange(count: int, **options: Any) -> Tensor:
    return torch.arange(count, dtype=torch.float32, **options)


_IN_FLOATS: dict[Any, Any] = {
    **_PORTABLE,
    operator.lt: _less,
    operator.gt: lambda a, b: _less(b, a),
    operator.le: lambda a, b: _less(a, b + 1),
    operator.ge: lambda a, b: _less(b, a + 1),
    operator.eq: lambda a, b: _less((a - b).abs(), 1),
    operator.ne: lambda a, b: _less(0, (a - b).abs()),
    operator.and_: operator.mul,
    operator.or_: torch.maximum,
    operator.invert: lambda a: 1 - a,
    # The half keeps a quotient that is whole from being rounded down.
    operator.floordiv: lambda a, b: ((a + 0.5) / b).floor(),
    operator.mod: lambda a, b: a - ((a + 0.5) / b).floor() * b,
    torch.where: _where,
    torch.arange: _arange,
}


class Portable(fx.Interpreter):
    functions: ClassVar[dict[Any, Any]] = _PORTABLE

    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        on_tensors = target is torch.arange or any(isinstance(x, Tensor) for x in args)
        function = self.functions.get(target, target) if on_tensors else target
        return function(*args, **kwargs)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "narrow":
            x, axis, start, length = args
            return torch.ops.aten.slice.Tensor(x, axis % x.ndim, start, start + length)
        if target == "flatten" and args[0].ndim == 1:
            return args[0]
        if target in ("reshape_as", "expand_as"):
            return self.call_method(target.removesuffix("_as"), (args[0], args[1].shape), {})
        if target in ("type_as", "to") and args[0].dtype == getattr(args[1], "dtype", args[1]):
            return args[0]
        return super().call_method(target, args, kwargs)


class InFloats(Portable):
    """Runs the graph for a target that has only floats. A mask is then 1 or 0."""

    functions = _IN_FLOATS

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "div" and kwargs:
            return _IN_FLOATS[operator.floordiv](*args)
        if target in ("long", "float") and args[0].is_floating_point():
            return args[0]
        if target == "expand" and len(args) == 2:
            return args[0] * torch.ones(args[1])
        if target in ("index_select", "gather"):
            line = user_line(fx.traceback.get_current_meta().get("stack_trace"))
            raise PadError(
                f"{line or 'an operator'} reads at positions that depend on the size, and the "
                "target cannot gather; convert once for each size instead"
            )
        return super().call_method(target, args, kwargs)
