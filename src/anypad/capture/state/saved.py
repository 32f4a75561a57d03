"""The saved copy of one dict, list, array or tensor: whether it has changed, and undoing that."""

import collections
import operator
import random
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from anypad.capture import hooks
from anypad.capture.state.values import contents_of, holds_data, is_atom, same_values

MISSING: Any = object()
"""The value of a variable that is not set."""


@dataclass(frozen=True, eq=False)
class Variable:
    """An attribute, a global, a closure's cell or an entry of a dict."""

    table: "SavedTable"
    key: Any

    @property
    def name(self) -> str:
        return f"{self.table.prefix}{self.key}"

    def get(self) -> Any:
        return self.table.read().get(self.key, MISSING)

    def set(self, value: Any) -> None:
        self.table.write(self.key, value)


@dataclass(frozen=True)
class Change:
    """Something that is not as it was."""

    variable: Variable | None
    """Through which the module reaches it. None for a function's default argument."""
    current: Callable[[], Any]
    in_place: bool = False


class SavedTable:
    """Named values, and what they were."""

    def __init__(
        self,
        read: Callable[[], Mapping[Any, Any]],
        write: Callable[[Any, Any], None],
        prefix: str,
        shared: bool,
        only: set[str] | None = None,
    ) -> None:
        self.read, self.write, self.prefix = read, write, prefix
        self.saved = dict(read())
        self._shared, self._only = shared, only

    def changed_keys(self) -> list[Any]:
        now, saved = self.read(), self.saved
        if _same_objects(now.values(), saved.values()) and _same_objects(now, saved):
            return []
        keys = [
            key for key in {**saved, **now} if now.get(key, MISSING) is not saved.get(key, MISSING)
        ]
        if self._only is not None:
            keys = [key for key in keys if key in self._only]
        if self._shared:
            keys = [key for key in keys if holds_data([saved.get(key), now.get(key)])]
        return keys

    def restore(self) -> None:
        for key in self.changed_keys():
            self.write(key, self.saved.get(key, MISSING))
        if not self._shared and list(self.read()) != list(self.saved):
            for key, value in self.saved.items():  # A recently-used cache reorders its keys.
                self.write(key, MISSING)
                self.write(key, value)


class SavedContents:
    """An object that changes in place, and a copy of what it held."""

    def __init__(self, owner: Any, variable: Variable | None, shared: bool) -> None:
        self.owner, self.variable, self._shared = owner, variable, shared
        self._saved = contents_of(owner)

    def is_changed(self) -> bool:
        owner, saved = self.owner, self._saved
        if isinstance(owner, list | set | collections.deque):
            if _same_objects(owner, saved):
                return False
            # The length of a log is a number too.
            is_log = not isinstance(owner, set) and all(map(is_atom, owner))
            return not self._shared or is_log or holds_data([saved, owner])
        return not same_values(
            owner if isinstance(owner, np.ndarray) else contents_of(owner), saved
        )

    def restore(self) -> None:
        if not self.is_changed():
            return
        owner, saved = self.owner, self._saved
        if isinstance(owner, np.ndarray):
            owner[...] = saved
        elif isinstance(owner, torch.Generator | np.random.RandomState):
            owner.set_state(saved)
        elif isinstance(owner, random.Random):
            owner.setstate(saved)
        elif isinstance(owner, np.random.Generator):
            owner.bit_generator.state = saved
        else:
            owner.clear()
            (owner.update if isinstance(owner, set) else owner.extend)(saved)


class SavedTensor:
    """A tensor's values, and the memory that it stood for: `tensor.data = ...` changes that."""

    def __init__(self, owner: torch.Tensor, variable: Variable | None) -> None:
        self.owner, self.variable = owner, variable
        self._memory, self._saved = owner.data, owner.detach().clone()
        self._writes = hooks.writes_to(owner)

    def is_written(self) -> bool:
        """Cheap, but blind to a write through `.data` or NumPy."""
        return hooks.writes_to(self.owner) != self._writes

    def is_changed(self) -> bool:
        return not same_values(self.owner.detach(), self._saved)

    def restore(self) -> None:
        if self.is_changed():
            with torch.inference_mode(self.owner.is_inference()):
                self._memory.copy_(self._saved)
                self.owner.data = self._memory
        self._writes = hooks.writes_to(self.owner)


def _same_objects(a: Collection[Any], b: Collection[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))
