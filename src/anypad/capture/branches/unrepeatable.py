"""Announce a result that depends on Python's random numbers or on the clock.

A capture keeps the one value that it saw. Models often draw a number and then ignore it in
evaluation mode, so a float is announced only once something depends on it.
"""

import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from anypad.capture.session import current

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time)
_REASON = "the module uses a random number or the time, and the capture keeps only one value of it"


class Unrepeatable(float):
    """A float that would be another in the next call."""


def is_source(function: Any) -> bool:
    if isinstance(getattr(function, "__self__", None), _GENERATORS):
        return "seed" not in function.__name__ and "state" not in function.__name__
    return any(function is clock for clock in _CLOCKS)


def draw(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    value = function(*args, **kwargs)
    if isinstance(value, float):
        return Unrepeatable(value)
    announce()
    return value


def announce() -> None:
    session = current()
    if session is not None:
        session.guards.note_unknown(_REASON)


def _computing(name: str) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        result = getattr(float, name)(*operands)
        return Unrepeatable(result) if isinstance(result, float) else result

    return method


def _deciding(name: str) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        announce()
        return getattr(float, name)(*operands)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Unrepeatable, f"__{_name}__", _computing(f"__{_name}__"))
    setattr(Unrepeatable, f"__r{_name}__", _computing(f"__r{_name}__"))
for _name in ("neg", "abs"):
    setattr(Unrepeatable, f"__{_name}__", _computing(f"__{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "bool", "int", "trunc", "floor", "ceil", "round"):
    setattr(Unrepeatable, f"__{_name}__", _deciding(f"__{_name}__"))
