"""`jax.lax.pad`: (low, high, interior) for each axis, and one fill. It crops last."""

import sys
from typing import Any

import numpy as np

from anypad.arrays import backend_for, is_instance
from anypad.arrays.recording import one_call
from anypad.compat._common import (
    are_rows_of,
    as_array,
    dtype_name,
    integers,
    is_numpy,
    named_mode,
    require_scalar,
    run,
)
from anypad.compat._request import Request, call, literal
from anypad.core.arguments import is_sequence
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, Arithmetic, is_known
from anypad.core.spec import AxisPad, PadSpec

__all__ = ["pad"]

# By default JAX narrows both the data and the fill before it compares their types.
_NARROWED = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


@one_call
def pad(operand: Any, padding_value: Any, padding_config: Any) -> Any:
    """`jax.lax.pad`. As there, the fill must have the data's type."""
    x = as_array(operand)
    if is_numpy(x) and is_instance(padding_value, "jax.core", "Tracer"):
        x = sys.modules["jax"].numpy.asarray(x)
    spec = _spec(x.ndim, padding_config, backend_for(x).sizes)
    require_scalar(padding_value, "padding_value")
    typed = padding_value if hasattr(padding_value, "dtype") else np.asarray(padding_value)
    data, fill = dtype_name(x), dtype_name(typed)
    if _NARROWED.get(data, data) != _NARROWED.get(fill, fill):
        raise TypeError(
            f"operand and padding_value must have the same dtype, got {data} and {fill}; "
            f"give a fill of type {data}"
        )
    return run(x, spec, (padding_value,), padding_config)


def _spec(rank: int, config: Any, sizes: Arithmetic) -> PadSpec:
    rows = list(config) if is_sequence(config) else None
    if rows is None or len(rows) != rank or not are_rows_of(3, rows):
        raise PadError(
            f"padding_config must hold one (low, high, interior) for each of {rank} axes, "
            f"not {brief(config)}"
        )
    pads = []
    for axis, row in enumerate(rows):
        low, high, interior = integers(row, "padding_config", sizes)
        if not is_known(interior) or interior < 0:
            raise PadError(
                f"interior must be a fixed integer, 0 or more, but axis {axis} has {interior}"
            )
        pads.append(AxisPad(axis, low, high, interior=interior))
    return PadSpec(tuple(pads))


def read(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    named_mode(mode, {"constant": "constant"})
    require_scalar(value, "padding_value")
    return Request(shape, _spec(len(shape), widths, INTEGERS), (value,))


def spell(request: Request) -> str:
    request.mode_name({"constant": "constant"}, interior=True)
    gaps = {pad.axis: pad.interior for pad in request.spec.axes}
    config = [(*pair, gaps.get(axis, 0)) for axis, pair in enumerate(request.pairs)]
    fill = f"x.dtype.type({literal(request.only_fill())})"
    return call("jax.lax.pad", "x", fill, literal(config))
