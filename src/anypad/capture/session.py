"""The state of one capture, which only its own thread sees."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import sympy
import torch

from anypad.capture.aliasing import Copies
from anypad.capture.assumptions import Guards
from anypad.capture.branches.paths import Refused
from anypad.capture.dims import Sizes
from anypad.capture.hooks import Expr
from anypad.capture.scalar_tensors import Scalars
from anypad.capture.state import Snapshots

if TYPE_CHECKING:
    from anypad.capture.branches.proxy import Arm

_running = threading.local()


@dataclass(frozen=True)
class Merged:
    source: str
    cases: tuple[Expr, ...]
    """The condition of each way through the branch."""


@dataclass
class Session:
    sizes: Sizes
    guards: Guards
    scalars: Scalars
    snapshots: Snapshots
    banned: frozenset[str]
    """Lines whose merge went wrong in an earlier attempt."""
    copies: Copies = field(default_factory=Copies)
    merged: list[Merged] = field(default_factory=list)
    changed: bool = False
    """Whether the graph differs from torch's own by now."""
    arm: "Arm | None" = None
    stores: int = 0
    mutated: list[tuple[Any, Any]] = field(default_factory=list)
    """Each list, dict or set whose method the open tests called, and what it held before."""
    stored: set[tuple[int, str]] = field(default_factory=set)
    """The attributes that this call has set, by their owner's `id`."""
    _adopted: set[int] = field(default_factory=set)

    def change(self) -> None:
        self.changed = True
        self.guards.tidy_sizes()

    def remember(self, module: torch.nn.Module) -> bool:
        """Whether the module is new here. Its state will be put back."""
        if id(module) in self._adopted:
            return False
        self._adopted.add(id(module))
        self.snapshots.take(module)
        return True

    def length(self, value: Any) -> Expr:
        """A width or a bound that an arm gives to an operator."""
        if not isinstance(value, sympy.Basic) and (value := self.scalars.integer(value)) is None:
            raise Refused("a width is no size")
        if not self.sizes.knows(expr := self.sizes.read(value)):
            raise Refused("it depends on the data")
        return expr

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before, _running.session = current(), self
        try:
            yield
        finally:
            _running.session = before


def current() -> Session | None:
    return getattr(_running, "session", None)
