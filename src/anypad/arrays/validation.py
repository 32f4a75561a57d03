"""Checks on `value` and `out` that every library shares."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from anypad.core.errors import PadError
from anypad.core.sizes import Size


def type_name(dtype: Any) -> str:
    """NumPy's name for a type of any library."""
    name = getattr(dtype, "name", None)
    return name if isinstance(name, str) else str(dtype).rpartition(".")[2]


def named_dtype(dtype: Any) -> np.dtype[Any]:
    """NumPy's type of the same name."""
    if isinstance(dtype, np.dtype):
        return dtype
    name = type_name(dtype)
    if name not in np.sctypeDict:
        import_module("ml_dtypes")  # teaches NumPy the names of the narrow floats
    return np.dtype(name)


def nests(value: Any, is_array: Callable[[Any], bool]) -> bool:
    """Whether it is a list that holds such an array, at any depth."""
    listed = isinstance(value, list | tuple)
    return listed and any(is_array(entry) or nests(entry, is_array) for entry in value)


def check_unread_fill(given: np.dtype[Any], wanted: np.dtype[Any]) -> None:
    """Refuse a cast that is exact for some values only, of a fill whose value is not known yet."""
    rounds = wanted.kind == "c" or ("float" in wanted.name and given.kind != "c")
    if not (rounds or np.can_cast(given, wanted, "safe")):
        raise PadError(
            f"the value has type {given} and is not known until run time, so it may not fit "
            f"{wanted}; cast it to {wanted} first"
        )


def check_out(out: Any, shape: Sequence[Size], dtype: Any, device: Any) -> None:
    if (tuple(out.shape), out.dtype, out.device) != (tuple(shape), dtype, device):
        raise PadError(
            f"out must have shape {tuple(shape)} and type {dtype} on {device}, "
            f"not {tuple(out.shape)} and {out.dtype} on {out.device}"
        )
