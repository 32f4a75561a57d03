"""`anypad.pad`: pad or crop an array of any library."""

from sys import modules
from typing import Any

from numpy import ndarray

from anypad.arrays import SHORTCUTS, axis_names, backend_for, unwrapped
from anypad.arrays.recording import is_recorded, opaque, record
from anypad.core.arguments import Axes, Interior, Modes, Widths, parse_pad
from anypad.core.errors import PadError, in_context
from anypad.kernel import try_pad


@opaque
def pad(
    x: Any,
    widths: Widths,
    mode: Modes = "constant",
    *,
    value: Any = 0,
    axes: Axes | None = None,
    interior: Interior = 0,
    out: Any = None,
) -> Any:
    """Pad or crop `x`, and return a new array of the same type, dtype and memory order.

    Args:
        x: The data. It is copied bit for bit and never changed.
        widths: `2`, `(before, after)`, one pair an axis with the first axis first, or
            `{axis: 2 or (before, after)}`. A negative width crops, before any padding.
        mode: `constant`, `edge`, `reflect`, `symmetric` or `wrap`: one name, one an axis, or
            `{axis: name or (before, after)}`.
        value: The fill of constant mode: a scalar, a one-element array, an array that
            broadcasts over the unpadded axes, or `{axis: (before, after)}`.
        axes: The axes that `widths` applies to. All of them by default. Wherever an axis is
            asked for, an xarray's may be given by name.
        interior: Fills between neighbouring elements: an integer or `{axis: n}`.
        out: An array of the result's shape and dtype to write into.

    Raises:
        PadError: The arguments do not describe a pad of this array.
        TypeError: An argument is of the wrong type.
    """
    if type(x) is ndarray:
        y = try_pad(x, widths, mode, value, axes, interior, out)
        if y is not None:
            return y
    # Dynamo must not see the table of shortcuts, which grows: it would compile again.
    torch = modules.get("torch")
    if torch is None or not torch.compiler.is_dynamo_compiling():
        shortcut = SHORTCUTS.get(type(x))
        if shortcut is not None and out is None:
            y = shortcut(x, widths, mode, value, axes, interior, False)
            if y is not None:
                return y
    if is_recorded(x):
        return record(
            __name__, "pad", x, widths, mode, value=value, axes=axes, interior=interior, out=out
        )
    backend = backend_for(x)
    shape, sizes, names = backend.shape(x), backend.sizes, axis_names(x)
    try:
        spec, fills = parse_pad(len(shape), widths, mode, value, axes, interior, sizes, names)
        return backend.pad(x, spec, unwrapped(fills), out)
    except (PadError, TypeError) as error:
        raise in_context(error, shape, widths) from None
