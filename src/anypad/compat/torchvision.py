"""torchvision's `pad`: all sides, (horizontal, vertical), or (left, top, right, bottom)."""

import numbers
import sys
from typing import Any

import numpy as np

from anypad.arrays import backend_for, is_instance
from anypad.arrays.recording import one_call
from anypad.compat import _torch_limits
from anypad.compat._common import OWN_MODES, Pair, as_array, integers, named_mode, run
from anypad.compat._request import Request, Unsayable, call, literal, names_by_mode
from anypad.compat.torch import PAD_FIRST, cast, laid_out
from anypad.core.arguments import is_sequence
from anypad.core.errors import PadError, brief
from anypad.core.sizes import INTEGERS, Arithmetic
from anypad.core.spec import Mode, PadSpec, spec_of_pairs

__all__ = ["pad"]


@one_call
def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """torchvision's `functional.pad`, for a PIL image or an array of shape (..., height, width)."""
    if not isinstance(padding_mode, str):
        raise TypeError(f"padding_mode must be a string, not {brief(padding_mode)}")
    mode = named_mode(padding_mode, OWN_MODES)
    if is_instance(img, "PIL.Image", "Image"):
        return _pad_picture(img, padding, _colour(fill), mode)
    for kind in ("BoundingBoxes", "KeyPoints"):
        if is_instance(img, "torchvision.tv_tensors", kind):
            raise TypeError(
                f"{kind} are coordinates, not pixels; shift them with torchvision's pad"
            )
    x = as_array(img)
    backend = backend_for(x)
    spec = _spec(x.ndim, padding, mode, backend.sizes)
    colour = _colour(fill)
    if len(colour) > 1 and mode != "constant":
        raise PadError(f"mode '{mode}' takes no colour; leave fill out")
    values = [cast(value, x) if mode == "constant" else 0 for value in colour]
    y = run(x, spec, (_over_channels(values),), padding, RuntimeError)
    return laid_out(y, x, keeps_channels_last=mode != "symmetric")


def _pairs(padding: Any, sizes: Arithmetic) -> list[Pair]:
    flat = integers(padding if is_sequence(padding) else [padding], "padding", sizes)
    if len(flat) not in (1, 2, 4):
        raise PadError(
            f"got {len(flat)} widths; give one for all sides, (horizontal, vertical), "
            "or (left, top, right, bottom)"
        )
    left, top, right, bottom = flat * (4 // len(flat))
    return [(top, bottom), (left, right)]


def _spec(rank: int, padding: Any, mode: Mode, sizes: Arithmetic) -> PadSpec:
    if rank < 2:
        raise TypeError(f"an image has a height and a width, but this array has rank {rank}")
    return spec_of_pairs(_pairs(padding, sizes), mode, rank - 2, crop_first=mode not in PAD_FIRST)


def _colour(fill: Any) -> list[Any]:
    if fill is None:
        return [0]
    colour = list(fill) if isinstance(fill, (tuple, list)) else [fill]
    if not colour or not all(isinstance(value, numbers.Real) for value in colour):
        raise TypeError(f"fill must be a number, or one for each channel, not {brief(fill)}")
    return colour


def _over_channels(colour: list[Any]) -> Any:
    return colour[0] if len(colour) == 1 else [[[value]] for value in colour]


def _pad_picture(picture: Any, padding: Any, colour: list[Any], mode: Mode) -> Any:
    pillow, bands = sys.modules["PIL.Image"], len(picture.getbands())
    fills = []
    if mode == "constant":
        if len(colour) not in (1, bands):
            raise PadError(f"fill has {len(colour)} values for an image of {bands} channels")
        ink = [value if picture.mode == "F" else int(value) for value in colour]
        # Pillow itself clips the colour to the image's mode.
        every_band = tuple(ink) if len(ink) == bands else (ink[0],) * bands
        pixel = pillow.new(picture.mode, (1, 1), ink[0] if bands == 1 else every_band)
        fills.append(np.asarray(pixel))
    pixels = run(
        np.asarray(picture), spec_of_pairs(_pairs(padding, INTEGERS), mode), fills, padding
    )
    if picture.mode == "1":
        return pillow.fromarray(pixels)
    result = pillow.frombytes(picture.mode, pixels.shape[1::-1], pixels.tobytes())
    if picture.palette is not None:
        result.putpalette(picture.getpalette(picture.palette.mode), picture.palette.mode)
    return result


def read(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    spec = _spec(len(shape), widths, named_mode(mode, OWN_MODES), INTEGERS)
    return Request(shape, spec, (_over_channels(_colour(value)),))


def spell(request: Request) -> str:
    mode = request.mode_name(names_by_mode(OWN_MODES, "wrap"), pad_first=PAD_FIRST)
    rank = len(request.shape)
    if rank < 2 or request.first_axis < rank - 2:
        raise Unsayable("pads only the last two axes of an image")
    name = "replicate" if mode == "edge" else mode
    (top, bottom), (left, right) = request.pairs[-2:]
    request.limit_width("symmetric", 0, "refuses a symmetric border")
    if mode == "symmetric":
        if any(max(pad.before, pad.after, 1) > request.kept(pad) for pad in request.spec.active):
            raise Unsayable("cannot mirror more than the crop leaves")
    else:
        plane, flat = (1, *request.shape[-2:]), [left, right, top, bottom]
        reason = _torch_limits.size_refusal(plane, flat, name, repeatable=True)
        if reason:
            raise Unsayable(reason)
    fill = request.only_fill(colour_axis=-3 if rank > 2 else None)
    widths = [left, top] if (left, top) == (right, bottom) else [left, top, right, bottom]
    # Version 2 takes colours and any number of leading axes, but needs a channel axis.
    operand, restore = ("x[None]", "[0]") if rank == 2 else ("x", "")
    function = "torchvision.transforms.v2.functional.pad"
    return call(function, operand, literal(widths), fill=fill, padding_mode=mode) + restore
