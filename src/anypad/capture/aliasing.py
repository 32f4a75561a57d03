"""A merged pad always copies, where the arm that skips it gives the same memory.

That shows only if one of the two tensors is written to, and the other is read afterwards.
"""

from collections.abc import Iterable
from typing import Any

import torch

from anypad.capture import hooks


class Retry(BaseException):
    """Capture again, without merging this line or reading this buffer as a size."""


class Copies:
    def __init__(self) -> None:
        self._twins: dict[int, list[tuple[int, str]]] = {}
        self._stale: dict[int, str] = {}
        self._alive: list[torch.Tensor] = []
        self._containers: list[tuple[Any, list[Any], str]] = []

    def note(self, origin: torch.Tensor, copy: torch.Tensor, source: str) -> None:
        a, b = hooks.storage_of(origin), hooks.storage_of(copy)
        if a != b:
            self._alive += origin, copy
            self._twins.setdefault(a, []).append((b, source))
            self._twins.setdefault(b, []).append((a, source))

    def note_containers(self, containers: Iterable[Any], source: str) -> None:
        """A merged list or dict is a copy too, which is right only if none of them changes."""
        self._containers += [(each, _entries(each), source) for each in containers]

    def check_containers(self) -> None:
        for container, entries, source in self._containers:
            if list(map(id, _entries(container))) != list(map(id, entries)):
                raise Retry(source)

    def written(self, tensor: torch.Tensor) -> None:
        seen = [hooks.storage_of(tensor)]
        for storage in seen:
            for twin, source in self._twins.get(storage, ()):
                if twin not in seen:
                    seen.append(twin)
                    self._stale[twin] = source

    def read(self, values: Any) -> None:
        tensors: Iterable[Any] = hooks.pytree.tree_leaves(values) if self._stale else ()
        for tensor in tensors:
            if isinstance(tensor, torch.Tensor) and hooks.storage_of(tensor) in self._stale:
                raise Retry(self._stale[hooks.storage_of(tensor)])


def _entries(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]
