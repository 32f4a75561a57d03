"""Read a peer's arguments and run the pad: the steps that the drop-ins share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anypad.arrays import backend_for, is_instance, ndarray, numpy_subclass
from anypad.arrays.validation import named_dtype, type_name
from anypad.core.arguments import is_sequence, other_call, parse_integer
from anypad.core.errors import PadError, brief, in_context
from anypad.core.fills import check_bare
from anypad.core.sizes import Arithmetic, Size
from anypad.core.spec import MODES, Mode, PadSpec

Pair = tuple[Size, Size]
OWN_MODES: dict[str, Mode] = {mode: mode for mode in MODES}
"""For a peer that names the modes as anypad does."""


def is_numpy(x: Any) -> bool:
    """Whether `x` is a NumPy array, or something that only `numpy.asarray` makes an array of."""
    return backend_for(x) is ndarray


def as_array(x: Any) -> Any:
    """Read an argument as an array.

    As in every peer, a subclass that has no rules of its own becomes a plain array.
    """
    backend = backend_for(x)
    if backend is ndarray or (backend is numpy_subclass and not has_own_rules(x)):
        return ndarray.as_array(x)
    return x.value() if is_instance(x, "tensorflow", "Variable") else x


def has_own_rules(x: np.ndarray) -> bool:
    return type(x).__array_function__ is not np.ndarray.__array_function__


def dtype_name(x: Any) -> str:
    """NumPy's name for the type of an array of any library."""
    return type_name(x.dtype)


def integer_range(name: str) -> tuple[int, int] | None:
    """The least and greatest value of the type of this name, or None if it is no integer type."""
    if name.startswith("uint"):
        return 0, 2 ** int(name[4:]) - 1
    if name.startswith("int"):
        half = 2 ** (int(name[3:]) - 1)
        return -half, half - 1
    return None


def assigned(value: Any, x: Any) -> Any:
    """The fill that NumPy makes of `value` by assigning it to an array of the type of `x`."""
    check_bare(value)
    holder = np.empty(1, named_dtype(x.dtype))
    holder[:] = value
    return holder.reshape(()) if isinstance(x, np.ndarray) else holder.item()


def require_scalar(value: Any, name: str, refusal: type[Exception] = PadError) -> None:
    if isinstance(value, (list, tuple)) or len(getattr(value, "shape", ())):
        raise refusal(f"{name} must be a scalar, not {brief(value)}; anypad.pad takes a colour")


def is_single(value: Any) -> bool:
    return math.prod(value.shape if hasattr(value, "shape") else np.shape(value)) == 1


def integers(widths: Any, name: str, sizes: Arithmetic) -> list[Size]:
    if not is_sequence(widths):
        raise TypeError(f"{name} must be a sequence of integers, not {brief(widths)}")
    return [parse_integer(width, f"each entry of {name}", sizes) for width in widths]


def are_rows_of(count: int, rows: Sequence[Any]) -> bool:
    return all(is_sequence(row) and len(row) == count for row in rows)


def in_pairs(flat: Sequence[Size]) -> list[Pair]:
    return [(flat[i], flat[i + 1]) for i in range(0, len(flat), 2)]


def named_mode(name: Any, modes: Mapping[str, Mode], refusal: type[Exception] = PadError) -> Mode:
    if not isinstance(name, str) or name not in modes:
        call = other_call(name) if isinstance(name, str) else None
        hint = f", or call {call}" if call else ""
        raise refusal(f"unknown mode {brief(name)}; use one of {', '.join(modes)}{hint}")
    return modes[name]


def run(
    x: Any,
    spec: PadSpec,
    fills: Sequence[Any],
    widths: Any,
    refusal: type[Exception] = PadError,
    out: Any = None,
) -> Any:
    """Pad, raising the peer's class of error. NumPy results are in C order, like every peer's."""
    backend = backend_for(x)
    if not any(pad.mode == "constant" for pad in spec.axes):
        fills = ()
    try:
        y = backend.pad(x, spec, tuple(fills), out)
    except PadError as error:
        raise refusal(str(in_context(error, backend.shape(x), widths))) from None
    return np.asarray(y, order="C") if out is None and type(y) is np.ndarray else y
