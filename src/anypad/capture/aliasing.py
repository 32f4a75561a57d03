"""Notice when the model can tell a merged pad's copy from the tensor that eager torch would keep.

A merged pad always copies, where the arm that skips it gives the same tensor. That shows if one of
the two is written to and the other is read afterwards, or if the model asks whether they are one.
"""

from collections.abc import Iterable
from typing import Any

import torch

from anypad.capture import hooks


class Retry(BaseException):
    """Capture again, without merging this line or reading this buffer as a size."""


class Aliasing:
    def __init__(self) -> None:
        self._twins: dict[int, list[tuple[int, str]]] = {}
        """For each storage, those that eager torch may share with it, and the merge's line."""
        self._stale: dict[int, str] = {}
        self._tensors: dict[int, tuple[torch.Tensor, str]] = {}
        """By `id`, each tensor whose identity a merge may have changed."""
        self._containers: list[tuple[Any, list[Any], str]] = []

    def note(self, origin: torch.Tensor, copy: torch.Tensor, source: str) -> None:
        self._tensors |= {id(origin): (origin, source), id(copy): (copy, source)}
        old, new = hooks.storage_of(origin), hooks.storage_of(copy)
        if old != new:
            self._twins.setdefault(old, []).append((new, source))
            self._twins.setdefault(new, []).append((old, source))

    def note_containers(self, containers: Iterable[Any], source: str) -> None:
        """A merged list or dict is a copy too, which is right only if none of them changes."""
        self._containers += [(each, _entries(each), source) for each in containers]

    def check_containers(self) -> None:
        for container, entries, source in self._containers:
            if list(map(id, _entries(container))) != list(map(id, entries)):
                raise Retry(source)

    def check_identity_unused(self, *values: Any) -> None:
        """The model is about to tell these objects apart, or to tell one from all others."""
        merged = self._tensors | {id(each): (each, line) for each, _, line in self._containers}
        if all(id(value) in merged for value in values):
            raise Retry(merged[id(values[0])][1])

    def written(self, tensor: torch.Tensor) -> None:
        reached = [hooks.storage_of(tensor)]
        for storage in reached:
            for twin, source in self._twins.get(storage, ()):
                if twin not in reached:
                    reached.append(twin)
                    self._stale[twin] = source

    def read(self, values: Any) -> None:
        tensors: Iterable[Any] = hooks.pytree.tree_leaves(values) if self._stale else ()
        for tensor in tensors:
            if isinstance(tensor, torch.Tensor) and hooks.storage_of(tensor) in self._stale:
                raise Retry(self._stale[hooks.storage_of(tensor)])


def _entries(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]
