"""Look a symbolic size up in a dict or a set by comparing it with each key.

Hashing would fix the size at the example's. Comparing assumes only that it is, or is not, a key.
"""

from dataclasses import dataclass
from typing import Any

from anypad.capture import hooks
from anypad.capture.aliasing import Aliasing


@dataclass(frozen=True, eq=False)
class _SymbolicKey:
    """Stands in a dict for a key that holds a symbolic size."""

    value: Any


@dataclass(frozen=True)
class Lookup:
    """A view of a dict or a set that takes symbolic keys."""

    _container: Any
    _aliasing: Aliasing

    def __getitem__(self, key: Any) -> Any:
        return self._container[self._stored(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._container[self._stored(key)] = value

    def __delitem__(self, key: Any) -> None:
        del self._container[self._stored(key)]

    def __contains__(self, key: Any) -> bool:
        return self._stored(key) in self._container

    def get(self, key: Any, *default: Any, **options: Any) -> Any:
        return self._container.get(self._stored(key), *default, **options)

    def setdefault(self, key: Any, *default: Any, **options: Any) -> Any:
        return self._container.setdefault(self._stored(key), *default, **options)

    def _stored(self, key: Any) -> Any:
        """The key that the container has for this one, or else would get."""
        if isinstance(key, str):
            return key
        self._aliasing.check_identity_unused(key)
        symbolic = holds_size(key)
        for stored in self._container:
            if isinstance(stored, _SymbolicKey):
                if stored.value == key:
                    return stored
            elif symbolic and stored == key:
                return stored
        return _SymbolicKey(key) if symbolic else key


def holds_size(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(holds_size, value))
    return isinstance(value, hooks.SYMBOLIC)
