"""Copy and compare the values that a module keeps."""

import argparse
import collections
import random
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from anypad.capture import hooks, source_lines

ATOMS = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_PLAIN_OBJECTS = (
    torch.nn.Module,
    SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
)
DEEPEST_DATA = 4


RANDOM_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)


def is_atom(value: Any) -> bool:
    """Whether there is nothing in it to look at. An unbound proxy will not even tell its class."""
    try:
        return isinstance(value, ATOMS)
    except Exception:
        return True


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Its own `__dict__`, read without its `__getattr__`, which may raise or load something."""
    try:
        attributes = value.__getattribute__("__dict__")
    except Exception:
        return None
    return attributes if isinstance(attributes, dict) else None  # A protobuf gives its class's.


def contents_of(value: Any, depth: int = 0) -> Any:
    """A copy that later changes do not reach. At `depth` 0, a list's items are not copied."""
    if is_atom(value):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, np.ndarray | bytearray):
        return value.copy()
    if isinstance(value, torch.Generator | np.random.RandomState):
        return value.get_state()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, list | tuple | set | collections.deque):
        return [contents_of(item, depth - 1) for item in value] if depth else list(value)
    if depth and isinstance(value, dict):
        return {key: contents_of(item, depth - 1) for key, item in stored_items(value).items()}
    if depth and has_own_state(value) and attributes_of(value) is not None:
        return contents_of(attributes_of(value), depth)
    return value


def stored_items(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """What a dict holds. A subclass may hand out something else, such as a new object each time."""
    if type(mapping) in (dict, collections.OrderedDict):
        return mapping
    ordered = isinstance(mapping, collections.OrderedDict)
    keys = collections.OrderedDict.keys(mapping) if ordered else dict.keys(mapping)  # type: ignore[arg-type]
    return {key: dict.__getitem__(mapping, key) for key in keys}


def same_values(a: Any, b: Any) -> bool:
    """Whether two results of `contents_of` are equal. A NaN equals itself."""
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        if (a.shape, a.dtype, a.device) != (b.shape, b.dtype, b.device):
            return False
        return torch.equal(a, b) or bool(((a == b) | ((a != a) & (b != b))).all())
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape == b.shape and a.tobytes() == b.tobytes()
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_values(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_values, a, b))
    if isinstance(a, (*ATOMS, bytearray, np.generic)):
        return type(a) is type(b) and bool(a == b or (a != a and b != b))
    return type(a) is type(b)


def holds_data(value: Any, depth: int = DEEPEST_DATA) -> bool:
    """Whether there are numbers in it.

    Outside the module only those are put back. A flag or a registry there may record something
    that can be done only once.
    """
    if is_atom(value):
        return issubclass(type(value), int | float) and type(value) is not bool
    if isinstance(value, (torch.Tensor, np.ndarray, np.number, *hooks.SYMBOLIC)):
        return True
    if isinstance(value, dict):
        value = list(dict.values(value))
    elif has_own_state(value) and attributes_of(value) is not None:
        return holds_data(attributes_of(value), depth)
    if not depth or not isinstance(value, list | tuple | set | collections.deque):
        return False
    return any(holds_data(item, depth - 1) for item in value)


def has_own_state(value: Any) -> bool:
    if isinstance(value, type | ModuleType | torch.Tensor):
        return False
    return isinstance(value, _PLAIN_OBJECTS) or is_users_class(type(value))


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or is_users_module(module)


def is_users_module(module: ModuleType) -> bool:
    path = vars(module).get("__file__")
    return source_lines.is_users(path) if path else module.__name__ == "__main__"
