"""Proxy tensors, which record the pads, crops, rolls and resizes inside an arm of a branch.

No operator runs, so an arm may be invalid at the example's size.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import sympy
import torch

from anypad.capture.branches.paths import Refused
from anypad.capture.hooks import Expr
from anypad.core.spec import Mode

if TYPE_CHECKING:
    from anypad.capture.branches.arm import Arm

ZERO = sympy.Integer(0)
ROLL: Literal["roll"] = "roll"


class Resize(NamedTuple):
    """The arguments of an `interpolate` that changes nothing if the size stays the same."""

    mode: str
    align_corners: bool | None
    antialias: bool


@dataclass(frozen=True)
class Step:
    """What happens to one axis, whose length grows by `before + after`.

    It is a pad, a crop, a resize, or a roll by `before`, which is then `-after`.
    """

    axis: int
    before: Expr
    after: Expr
    mode: Mode | Literal["roll"] | Resize = "constant"
    fill: Any = None
    """None if the step only crops or copies."""


class Border(NamedTuple):
    """A flip, a repeat or a range of indices, which only `cat` or `index_select` can use."""

    kind: str
    axis: int
    length: Expr


@dataclass(eq=False)
class Proxy:
    """A tensor after some steps or, with no `origin`, a block of one value."""

    arm: "Arm"
    origin: torch.Tensor | None
    start: tuple[Expr, ...]
    dtype: torch.dtype
    device: torch.device
    order: tuple[int | None, ...]
    """The origin's axis for each of its own. None for one that was inserted."""
    steps: tuple[Step, ...] = ()
    fill: Any = None
    border: Border | None = None
    copied: bool = False
    """Whether eager torch gives it memory of its own, even if no step changes it."""
    derived_from: bool = False
    derived: bool = False
    """It may be a view of another, which a write to it would have to change too."""
    writes: int = 0
    """How often the origin had been written to when the arm read it."""

    @property
    def lengths(self) -> list[Expr]:
        own = list(self.start)
        for step in self.steps:
            own[step.axis] += step.before + step.after
        lengths = [sympy.Integer(1) if axis is None else own[axis] for axis in self.order]
        if self.border:
            lengths[self.border.axis] = self.border.length
        return lengths

    @property
    def shape(self) -> torch.Size:
        return torch.Size([self.arm.path.sizes.number(length) for length in self.lengths])

    @property
    def ndim(self) -> int:
        return len(self.order)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> Any:
        return math.prod(self.shape)

    def but(self, **changes: Any) -> "Proxy":
        """A new proxy that is derived from this one."""
        if self.border:
            raise Refused("it works on a flipped or repeated tensor")
        self.derived_from = True
        return replace(self, derived_from=False, derived=True, **changes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not (hasattr(torch.Tensor, name) or hasattr(self.origin, name)):
            raise AttributeError(name)
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return self.device.type == name.removeprefix("is_")
        if not callable(getattr(torch.Tensor, name, None)):
            raise Refused(f"an arm reads {name}")
        return partial(self._method, name)

    def __mul__(self, other: Any) -> Any:
        return self._method("mul", other)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "a tensor"

    def __neg__(self) -> Any:
        return self * -1

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.arm.run(name, (self, *args), kwargs)

    def __getitem__(self, index: Any) -> Any:
        return self._method("__getitem__", index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._method("__setitem__", index, value)

    def __eq__(self, other: object) -> bool:
        raise Refused("it depends on the data")

    def __bool__(self) -> bool:
        raise Refused("it depends on the data")

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """Lets torch's functions take it. The capture's mode sees the call first."""
        raise Refused("it does other work")
