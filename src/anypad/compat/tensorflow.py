"""`tf.pad`: a table with a row of (before, after) for each axis, and no negative widths."""

import sys
from typing import Any

import numpy as np

from anypad.arrays import backend_for, is_instance
from anypad.arrays.recording import one_call
from anypad.compat._common import (
    are_rows_of,
    as_array,
    assigned,
    dtype_name,
    integer_range,
    integers,
    is_numpy,
    named_mode,
    require_scalar,
    run,
)
from anypad.compat._request import Request, Unsayable, call, literal, names_by_mode
from anypad.core.arguments import is_sequence
from anypad.core.errors import PadError, brief
from anypad.core.fills import check_bare
from anypad.core.sizes import INTEGERS, Arithmetic, is_known
from anypad.core.spec import MODES, Mode, PadSpec, spec_of_pairs

__all__ = ["pad"]

_MODES: dict[str, Mode] = {mode.upper(): mode for mode in MODES}


@one_call
def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    constant_values: Any = 0,
    name: str | None = None,
) -> Any:
    """`tf.pad` at any width, and with the modes `"EDGE"` and `"WRAP"` too."""
    how = _mode(mode)
    tf = sys.modules.get("tensorflow")
    x = as_array(tensor)
    is_tensor = is_instance(x, "tensorflow", "Tensor")
    if is_tensor:
        x, paddings = _with_rank(tf, x, paddings)
    try:
        spec = _spec(x.ndim, paddings, how, backend_for(x).sizes)
        if how == "constant":
            require_scalar(constant_values, "constant_values")
    except PadError as error:
        if tf is None or not tf.executing_eagerly():
            raise
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
    fills = (_cast(constant_values, x) if how == "constant" else 0,)
    return _in_tensorflow(tf, x, spec, fills, name) if is_tensor else run(x, spec, fills, paddings)


def _mode(name: Any) -> Mode:
    return named_mode(name.upper() if isinstance(name, str) else name, _MODES)


def _spec(rank: int, paddings: Any, mode: Mode, sizes: Arithmetic) -> PadSpec:
    rows = list(paddings) if is_sequence(paddings) else None
    if rows is None or len(rows) != rank or not are_rows_of(2, rows):
        raise PadError(
            f"paddings must hold one [before, after] for each of {rank} axes, not {brief(paddings)}"
        )
    table = [integers(row, "paddings", sizes) for row in rows]
    if any(is_known(width) and width < 0 for row in table for width in row):
        raise PadError(f"paddings must be non-negative, not {brief(paddings)}; anypad.pad can crop")
    return spec_of_pairs([(before, after) for before, after in table], mode)


def _cast(value: Any, x: Any) -> Any:
    if not is_numpy(value) and not is_numpy(x):
        return value
    check_bare(value)
    name = dtype_name(x)
    if name == "string" or (isinstance(x, np.ndarray) and x.dtype.kind in "OSUT"):
        return "" if type(value) is int and value == 0 else value
    if type(value) is float and value and (name == "bool" or integer_range(name)):
        raise TypeError(f"cannot convert {value} to {name}; give an integer")
    with np.errstate(over="ignore"):
        return assigned(np.asarray(value), x)


def _with_rank(tf: Any, x: Any, paddings: Any) -> tuple[Any, Any]:
    """A table of widths as lists, and the data with the rank that the table implies."""
    if tf.is_tensor(paddings) and paddings.shape.rank == 2:
        rows = x.shape.rank if paddings.shape[0] is None else None
        known = tf.get_static_value(paddings, partial=True)
        paddings = [tf.unstack(row) for row in tf.unstack(paddings, rows)]
        for axis, row in enumerate(paddings):
            for side in range(len(row)):
                if known is not None and known[axis][side] is not None:
                    row[side] = known[axis][side]
    if x.shape.rank is None and isinstance(paddings, list | tuple | np.ndarray):
        x = tf.ensure_shape(x, [None] * len(paddings))
    return x, paddings


def _in_tensorflow(tf: Any, x: Any, spec: PadSpec, fills: tuple[Any], name: str | None) -> Any:
    checks = [
        tf.debugging.Assert(width >= 0, ["paddings must be non-negative"])
        for pad in spec.axes
        for width in pad.widths
        if not is_known(width)
    ]
    with tf.control_dependencies(checks):
        widths = [(pad.before, pad.after) for pad in spec.axes]
        return tf.identity(run(x, spec, fills, widths), name)


def read(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    require_scalar(value, "constant_values")
    return Request(shape, _spec(len(shape), widths, _mode(mode), INTEGERS), (value,))


def spell(request: Request) -> str:
    mode = request.mode_name(names_by_mode(_MODES, "edge", "wrap"), crops=False)
    request.limit_width("reflect", 1, "refuses a reflection")
    request.limit_width("symmetric", 0, "refuses a symmetric border")
    most = 6 if mode == "CONSTANT" else 5
    if len(request.shape) > most:
        raise Unsayable(f"takes a rank up to {most} in mode {mode}")
    table = literal([list(pair) for pair in request.pairs])
    return call("tf.pad", "x", table, mode=mode, constant_values=request.only_fill())
