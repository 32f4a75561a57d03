"""Run a masked graph with floats for its lengths and masks, for a target that has nothing else.

A mask is 1 or 0. The module's own operators stay as they are, so one that needs integers, as a
gather does, is refused.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from anypad.capture.source_lines import user_line
from anypad.core.errors import PadError


def _less(a: Any, b: Any) -> Any:
    """Of whole numbers."""
    return (b - a).clamp(0, 1)


def _where(keep: Tensor, x: Any, other: Any) -> Any:
    if not keep.is_floating_point():
        return torch.where(keep, x, other)
    if not isinstance(other, Tensor) and other == 0:
        return x * keep
    return x * keep + other * (1 - keep)


def _arange(count: int, **options: Any) -> Tensor:
    return torch.arange(count, dtype=torch.float32, **options)


_FUNCTIONS: dict[Any, Any] = {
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


class InFloats(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        on_tensors = target is torch.arange or any(isinstance(x, Tensor) for x in args)
        function = _FUNCTIONS.get(target, target) if on_tensors else target
        return function(*args, **kwargs)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "div" and kwargs:
            return _FUNCTIONS[operator.floordiv](*args)
        if target == "long":
            return args[0]
        if target in ("index_select", "gather"):
            line = user_line(fx.traceback.get_current_meta().get("stack_trace"))
            raise PadError(
                f"{line or 'an operator'} reads at positions that depend on the size, as a reflected "
                "border does, and the target cannot gather; convert once for each size instead"
            )
        return super().call_method(target, args, kwargs)
