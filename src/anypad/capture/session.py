"""The state of one capture, which only its own thread sees."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any

import sympy
import torch

from anypad.capture import source_lines
from anypad.capture.aliasing import Aliasing
from anypad.capture.assumptions import Guards
from anypad.capture.branches.paths import Refused
from anypad.capture.dims import Sizes
from anypad.capture.hooks import Expr
from anypad.capture.scalar_tensors import Scalars
from anypad.capture.shared_memory import SharedMemory
from anypad.capture.state import Snapshot
from anypad.capture.state.snapshot import names_in

if TYPE_CHECKING:
    from anypad.capture.branches.arm import Arm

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
    snapshot: Snapshot
    banned: frozenset[str]
    """Lines whose merge went wrong in an earlier attempt."""
    hidden: bool = False
    """Whether a model that asks if it is being captured is told that it is not."""
    was_asked: bool = False
    """Whether the model has asked that."""
    aliasing: Aliasing = field(default_factory=Aliasing)
    shared_memory: SharedMemory = field(default_factory=SharedMemory)
    merged: list[Merged] = field(default_factory=list)
    changed: bool = False
    """Whether the graph differs from torch's own by now."""
    arm: "Arm | None" = None
    """The arm of a branch that is running, if one is."""
    stores: int = 0
    """How many attributes and items the model has set."""
    mutated: list[tuple[Any, Any]] = field(default_factory=list)
    """Each list, dict or set whose method the open tests called, and what it held before."""
    stored: set[tuple[int, str]] = field(default_factory=set)
    """The attributes that this call has set, by their owner's `id`."""
    names: set[str] = field(default_factory=set)
    """Every name in the model's functions that were called."""
    _adopted: set[int] = field(default_factory=set)

    def change(self) -> None:
        self.changed = True
        self.guards.tidy_sizes()

    def remember(self, module: torch.nn.Module) -> bool:
        """Whether the module is new here. Its state will be put back."""
        if id(module) in self._adopted:
            return False
        self._adopted.add(id(module))
        self.snapshot.watch(module)
        return True

    def note_call(self, function: Any) -> None:
        """Whatever the function can reach will be put back."""
        code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
        if isinstance(code, CodeType) and source_lines.is_users(code.co_filename):
            self.snapshot.watch(function)
            self.names |= names_in(code)

    def length(self, value: Any) -> Expr:
        """A width or a bound that an arm gives to an operator."""
        if not isinstance(value, sympy.Basic):
            value = self.scalars.integer(value)
        if value is None:
            raise Refused("a width is no size")
        expr = self.sizes.read(value)
        if not self.sizes.knows(expr):
            raise Refused("it depends on the data")
        return expr

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = current()
        _running.session = self
        try:
            yield
        finally:
            _running.session = before


def current() -> Session | None:
    return getattr(_running, "session", None)
