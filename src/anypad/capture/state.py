"""A module's state, put back after its code has run."""

import contextlib
import copy
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch

from anypad.capture import hooks, source_lines
from anypad.capture.branches.paths import refill

_DICTS = (dict, OrderedDict, defaultdict)


class Snapshots:
    def __init__(self) -> None:
        self._saved: dict[int, tuple[Any, Any]] = {}
        self._modules: list[torch.nn.Module] = []
        self._caches: dict[int, dict[Any, Any]] = {}

    def take(self, module: torch.nn.Module) -> None:
        """Its attributes, and what the lists and dicts among them hold."""
        self._modules.append(module)
        own = [value for value in vars(module).values() if _is_container(value)]
        for container in (vars(module), *own, *hooks.tables_of(module), *hooks.hooks_of(module)):
            if id(container) not in self._saved and isinstance(container, list | dict | set):
                self._saved[id(container)] = container, copy.copy(container)

    def holds(self, container_id: int) -> bool:
        return container_id in self._saved

    def watch_globals(self, function: Any) -> None:
        """A function may cache a tensor in a global dict, where a stand-in must not stay."""
        code = getattr(function, "__code__", None)
        if isinstance(code, CodeType) and source_lines.is_users(code.co_filename):
            names = function.__globals__
            found = (names[name] for name in code.co_names if name in names)
            self._caches |= {id(each): each for each in found if type(each) in _DICTS}

    def restore(self) -> None:
        for cache in self._caches.values():
            for key in [key for key, value in list(cache.items()) if _is_stand_in(value)]:
                del cache[key]
        for container, contents in self._saved.values():
            if isinstance(container, dict) and list(container)[: len(contents)] == list(contents):
                # Never empty, since another thread may be reading it.
                container.update(contents)
                for key in container.keys() - contents.keys():
                    del container[key]
            else:
                refill(container, contents)


def _is_container(value: Any) -> bool:
    return type(value) in (list, set, *_DICTS)


def _is_stand_in(value: Any) -> bool:
    parts = value if type(value) in (list, tuple) else [value]
    return any(map(hooks.is_stand_in, parts))


@contextlib.contextmanager
def preserved(module: torch.nn.Module) -> Iterator[Snapshots]:
    snapshots = Snapshots()
    for each in module.modules():
        snapshots.take(each)
    try:
        yield snapshots
    finally:
        snapshots.restore()
