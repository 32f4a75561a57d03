"""A module's state, put back after its code has run."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

from anypad.export import hooks
from anypad.export.branches.paths import refill


class Snapshots:
    def __init__(self) -> None:
        self._saved: dict[int, tuple[Any, Any]] = {}
        self._modules: list[torch.nn.Module] = []

    def take(self, module: torch.nn.Module) -> None:
        """Its attributes, and what the lists and dicts among them hold."""
        self._modules.append(module)
        own = [value for value in vars(module).values() if type(value) in (list, dict, set)]
        for container in (vars(module), *own, *hooks.tables_of(module), *hooks.hooks_of(module)):
            if id(container) not in self._saved and isinstance(container, list | dict | set):
                self._saved[id(container)] = container, copy.copy(container)

    def restore(self) -> None:
        for container, contents in self._saved.values():
            if isinstance(container, dict) and list(container)[: len(contents)] == list(contents):
                # Never empty, since another thread may be reading it.
                container.update(contents)
                for key in container.keys() - contents.keys():
                    del container[key]
            else:
                refill(container, contents)


@contextlib.contextmanager
def preserved(module: torch.nn.Module) -> Iterator[Snapshots]:
    snapshots = Snapshots()
    for each in module.modules():
        snapshots.take(each)
    try:
        yield snapshots
    finally:
        snapshots.restore()
