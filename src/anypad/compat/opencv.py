"""`cv2.copyMakeBorder`: top, bottom, left and right, on the first two axes."""

import math
import numbers
import sys
from typing import Any

import numpy as np

from anypad.arrays import backend_for
from anypad.arrays.recording import one_call
from anypad.compat._common import (
    as_array,
    assigned,
    dtype_name,
    in_pairs,
    integer_range,
    integers,
    named_mode,
    run,
)
from anypad.compat._request import Request, Unsayable, call, literal, names_by_mode
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, Arithmetic, is_known
from anypad.core.spec import Mode, PadSpec, spec_of_pairs
from anypad.kernel import try_pad

__all__ = [
    "BORDER_CONSTANT",
    "BORDER_DEFAULT",
    "BORDER_ISOLATED",
    "BORDER_REFLECT",
    "BORDER_REFLECT_101",
    "BORDER_REPLICATE",
    "BORDER_WRAP",
    "copyMakeBorder",
]

BORDER_CONSTANT, BORDER_REPLICATE, BORDER_REFLECT, BORDER_WRAP, BORDER_REFLECT_101 = range(5)
BORDER_DEFAULT = BORDER_REFLECT_101
BORDER_ISOLATED = 16

_BY_NUMBER: tuple[Mode, ...] = ("constant", "edge", "symmetric", "wrap", "reflect")
_BY_NAME: dict[str, Mode] = {
    "CONSTANT": "constant",
    "REPLICATE": "edge",
    "REFLECT": "symmetric",
    "WRAP": "wrap",
    "DEFAULT": "reflect",
    "REFLECT101": "reflect",
    "REFLECT_101": "reflect",
}
_MOST_CHANNELS = 128


@one_call
def copyMakeBorder(
    src: Any,
    top: Any,
    bottom: Any,
    left: Any,
    right: Any,
    borderType: Any,
    dst: Any = None,
    value: Any = None,
) -> Any:
    """`cv2.copyMakeBorder`. Errors are `cv2.error` once cv2 is imported, and PadError before."""
    widths = top, bottom, left, right
    if dst is None and value is None:
        y = _usual(src, widths, borderType)
        if y is not None:
            return y
    try:
        x = _as_image(as_array(src))
        mode = _numbered(borderType)
        spec = _spec(widths, mode, backend_for(x).sizes)
        colour = _colour(value, tuple(map(int, x.shape[2:]))) if mode == "constant" else [0]
        fill = [_saturated(number, x) for number in colour]
        y = run(x, spec, (fill[0] if len(fill) == 1 else fill,), widths)
    except (PadError, TypeError) as error:
        if "cv2" not in sys.modules:
            raise
        raise sys.modules["cv2"].error(str(error)) from None
    # Like OpenCV, write to dst only if it already has the result's size and type.
    if isinstance(dst, np.ndarray) and dst.dtype == y.dtype and _as_image(dst).shape == y.shape:
        _as_image(dst)[...] = y
        return dst
    return y


def _usual(x: Any, widths: tuple[Any, ...], border: Any) -> Any:
    """The result of a call that means the same to `anypad.pad`, or None."""
    if type(x) is not np.ndarray or type(border) is not int or not 0 <= border < 5:
        return None
    if not (x.ndim == 2 or (x.ndim == 3 and x.shape[2] > 1)):
        return None
    if any(type(width) is not int or width < 0 for width in widths):
        return None
    y = try_pad(x, {0: widths[:2], 1: widths[2:]}, _BY_NUMBER[border], 0, None, 0, None)
    return y if y is None else np.ascontiguousarray(y)


def _as_image(x: Any) -> Any:
    """OpenCV takes a vector as one row, and drops a single channel."""
    if x.ndim > 3:
        raise PadError(f"an image is (height, width) or (height, width, channels), not {x.shape}")
    if x.ndim == 3:
        return x[..., 0] if x.shape[2] == 1 else x
    return x if x.ndim == 2 else x[(*[None] * (2 - x.ndim), ...)]


def _numbered(border: Any) -> Mode:
    if isinstance(border, numbers.Integral) and 0 <= int(border) & ~BORDER_ISOLATED < 5:
        return _BY_NUMBER[int(border) & ~BORDER_ISOLATED]
    raise PadError(
        f"unknown border type {brief(border)}; use BORDER_CONSTANT, BORDER_REPLICATE, "
        "BORDER_REFLECT, BORDER_WRAP or BORDER_REFLECT_101"
    )


def _spec(widths: Any, mode: Mode, sizes: Arithmetic) -> PadSpec:
    flat = integers(widths, "top, bottom, left and right", sizes)
    if len(flat) != 4:
        raise PadError(f"got {len(flat)} widths; give top, bottom, left and right")
    if any(is_known(width) and width < 0 for width in flat):
        raise PadError(f"borders must be non-negative, not {brief(widths)}; anypad.pad can crop")
    return spec_of_pairs(in_pairs(flat), mode)


def _colour(value: Any, channels: tuple[int, ...]) -> list[Any]:
    """OpenCV's scalar has four parts, and those left out are 0: so 9 means (9, 0, 0)."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None:
        value = ()
    given = list(value) if isinstance(value, (tuple, list)) else [value]
    if len(given) > 4 or not all(isinstance(number, numbers.Real) for number in given):
        raise PadError(f"value must be up to four numbers, not {brief(value)}")
    colour, count = given + [0] * (4 - len(given)), math.prod(channels)
    if count <= 4:
        return colour[: max(count, 1)]
    if any(number != colour[0] for number in colour):
        raise PadError(f"{count} channels take one value; give it four times, not {brief(value)}")
    return colour[:1]


def _saturated(number: Any, x: Any) -> Any:
    bounds = integer_range(dtype_name(x))
    if bounds is None:
        with np.errstate(over="ignore"):
            return assigned(number, x)
    low, high = bounds
    is_nan = number != number
    return high if is_nan else round(min(max(number, low), high))


def read(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    if len(shape) not in (2, 3):
        raise PadError(f"an image is (height, width) or (height, width, channels), not {shape}")
    name = str(mode).upper().rpartition("BORDER_")[2]
    how = _numbered(int(name)) if name.isdecimal() else named_mode(name, _BY_NAME)
    return Request(shape, _spec(widths, how, INTEGERS), (_colour(value, shape[2:]),))


def spell(request: Request) -> str:
    name = request.mode_name(names_by_mode(_BY_NAME), crops=False)
    channels = request.shape[2:]
    if len(request.shape) not in (2, 3) or any(pad.axis > 1 for pad in request.spec.active):
        raise Unsayable("pads only the height and width of an HW or HWC image")
    count = math.prod(channels)
    if count > _MOST_CHANNELS:
        raise Unsayable(f"takes up to {_MOST_CHANNELS} channels")
    fill = request.only_fill(colour_axis=2 if 1 < count <= 4 else None)
    if count > 1 and fill != 0:
        fill = tuple(fill) if isinstance(fill, list) else (fill,) * min(count, 4)
    widths = [literal(width) for pair in request.pairs[:2] for width in pair]
    source = call("cv2.copyMakeBorder", "x", *widths, f"cv2.BORDER_{name}", value=fill)
    return source + ("[..., None]" if channels == (1,) else "")
