"""`numpy.pad`: a pair an axis, first axis first, and no negative widths."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anypad.arrays import backend_for, is_backend, is_instance, numpy_subclass
from anypad.arrays.recording import is_recorded, opaque, record
from anypad.compat import _numpy_modes
from anypad.compat._common import OWN_MODES, Pair, as_array, assigned, is_numpy, run
from anypad.compat._request import Request, Unsayable, call, literal, names_by_mode
from anypad.core.arguments import is_sequence, parse_axes
from anypad.core.errors import PadError, brief
from anypad.core.fills import check_bare
from anypad.core.sizes import INTEGERS, Arithmetic, is_known
from anypad.core.spec import AxisPad, PadSpec, spec_of_pairs
from anypad.kernel import try_pad

__all__ = ["pad"]

KEYWORDS = {
    "constant": "constant_values",
    "edge": None,
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    "wrap": None,
    "empty": None,
    "linear_ramp": "end_values",
    **dict.fromkeys(_numpy_modes.STATISTICS, "stat_length"),
}
_FILL_KEYWORDS = ("constant_values", "end_values")


@opaque
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    """`numpy.pad`, with every mode and keyword, for an array of any supported library."""
    if type(array) is np.ndarray:
        y = _usual(array, pad_width, mode, kwargs)
        if y is not None:
            return y
    if is_recorded(array):
        return record(__name__, "pad", array, pad_width, mode, **kwargs)
    # NumPy's pad knows nothing of its own masked arrays, and a drop-in must return what it does.
    bare = is_numpy(array) or is_instance(array, "numpy.ma", "MaskedArray")
    x = np.asarray(array) if bare else as_array(array)
    y = _through_wrapper(x, pad_width, mode, kwargs)
    if y is not None:
        return y
    pairs = widths_by_axis(pad_width, x.ndim, backend_for(x).sizes)
    if not is_backend(backend_for(x), "masked"):
        check_bare([kwargs.get(name) for name in _FILL_KEYWORDS])
    if callable(mode):
        return _numpy_modes.by_function(x, pairs, mode, kwargs)
    _check_keywords(mode, kwargs)
    if mode in ("constant", "empty"):
        if mode == "empty" and is_numpy(x):
            return _numpy_modes.with_room(x, pairs)
        spec, values = _filled(pairs, kwargs.get("constant_values", 0))
        fills = [assigned(fill, x) if is_numpy(fill) or is_numpy(x) else fill for fill in values]
        return _run(x, spec, fills, pad_width)
    for axis, (length, pair) in enumerate(zip(backend_for(x).shape(x), pairs, strict=True)):
        if is_known(length, *pair) and length == 0 and any(pair):
            raise PadError(
                f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
            )
    if mode in OWN_MODES and kwargs.get("reflect_type") != "odd":
        return _run(x, spec_of_pairs(pairs, OWN_MODES[mode]), (), pad_width)
    if 0 in x.shape:
        return _run(x, spec_of_pairs(pairs, "edge"), (), pad_width)
    if mode == "linear_ramp":
        return _numpy_modes.ramps(x, pairs, _by_side(kwargs.get("end_values", 0), x.ndim))
    if mode in OWN_MODES:
        return _numpy_modes.odd_reflection(x, pairs, repeats_edge=mode == "symmetric")
    return _numpy_modes.statistics(x, pairs, mode, _stat_lengths(kwargs.get("stat_length"), x.ndim))


def _through_wrapper(x: Any, widths: Any, mode: Any, kwargs: dict[str, Any]) -> Any:
    """The result for an array that wraps another, which does the work. None for any other."""
    backend: Any = backend_for(x)
    if backend is numpy_subclass:
        return numpy_subclass.like(x, pad(np.asarray(x), widths, mode, **kwargs))
    if is_backend(backend, "store"):
        return pad(backend.read(x), widths, mode, **kwargs)
    if is_backend(backend, "units"):
        fills = {
            name: backend.in_unit_of(x, kwargs[name]) for name in _FILL_KEYWORDS if name in kwargs
        }
        return backend.like(x, pad(backend.magnitude(x), widths, mode, **kwargs | fills))
    if is_backend(backend, "xarray_array"):
        data = pad(x.data, widths, mode, **kwargs)
        copies = mode in OWN_MODES and kwargs.get("reflect_type") != "odd"
        spec = spec_of_pairs(
            widths_by_axis(widths, x.ndim), OWN_MODES[mode] if copies else "constant"
        )
        return backend.like(x, data, spec)
    return None


def _usual(x: np.ndarray, widths: Any, mode: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a call that means the same to `anypad.pad`, or None."""
    value: Any = 0
    if kwargs:
        value = kwargs.get("constant_values")
        if len(kwargs) > 1 or mode != "constant" or type(value) not in (int, float):
            return None
    if type(widths) is np.ndarray and widths.dtype.kind == "i":
        widths = widths.tolist()
    if type(mode) is not str or mode not in OWN_MODES or not _are_plain(widths):
        return None
    y = try_pad(x, widths, mode, value, None, 0, None) if x.dtype.kind in "biufc" else None
    if y is None:
        return None
    return np.asarray(y, order="F" if x.flags.fnc else "C")


def _are_plain(widths: Any) -> bool:
    if type(widths) is int:
        return widths >= 0
    if type(widths) is dict:
        entries = [(entry, entry) if type(entry) is int else entry for entry in widths.values()]
    elif type(widths) in (tuple, list) and widths:
        entries = [widths] if type(widths[0]) is int else widths
    else:
        return False
    for entry in entries:
        if type(entry) not in (tuple, list) or len(entry) != 2:
            return False
        before, after = entry
        if type(before) is not int or type(after) is not int or before < 0 or after < 0:
            return False
    return True


def _run(x: Any, spec: PadSpec, fills: Sequence[Any], widths: Any) -> Any:
    if type(x) is np.ndarray and x.flags.fnc:
        return run(x, spec, fills, widths, out=np.empty(spec.output_shape(x.shape), x.dtype, "F"))
    return run(x, spec, fills, widths)


def _check_keywords(mode: Any, kwargs: dict[str, Any]) -> None:
    if mode not in KEYWORDS:
        raise PadError(f"mode '{mode}' is not supported; use one of {', '.join(KEYWORDS)}")
    unknown = [name for name in kwargs if name != KEYWORDS[mode]]
    if unknown:
        raise PadError(
            f"unsupported keyword arguments for mode '{mode}': {set(unknown)}; "
            f"it takes {KEYWORDS[mode] or 'none'}"
        )


def widths_by_axis(widths: Any, rank: int, sizes: Arithmetic = INTEGERS) -> list[Pair]:
    if isinstance(widths, dict):
        by_axis: list[Any] = [(0, 0)] * rank
        for axis, entry in widths.items():
            by_axis[parse_axes(axis, rank)[0]] = entry if is_sequence(entry) else (entry, entry)
        widths = by_axis
    # NumPy broadcasts the places of the widths, since it would freeze a symbolic one.
    flat: list[Any] = []
    try:
        places = _places(widths, flat, sizes.integer)
    except TypeError:
        raise TypeError(f"`pad_width` must be of integral type. Got {brief(widths)}") from None
    if any(is_known(width) and width < 0 for width in flat):
        raise PadError(
            f"index can't contain negative values, as {brief(widths)} does; anypad.pad can crop"
        )
    return [(flat[before], flat[after]) for before, after in _by_side(places, rank)]


def _places(widths: Any, flat: list[Any], read: Callable[[Any], Any]) -> Any:
    """`widths` with each number moved to `flat`, and its index there in its place."""
    if isinstance(widths, np.ndarray):
        if widths.size and widths.dtype.kind not in "iu":
            raise TypeError(widths.dtype)
        widths = widths.tolist()
    if is_sequence(widths):
        return [_places(entry, flat, read) for entry in widths]
    flat.append(read(widths))
    return len(flat) - 1


def _by_side(values: Any, rank: int) -> list[Any]:
    """A (before, after) for each axis.

    One value or one pair keeps its NumPy type, and a table becomes Python's numbers. NumPy's
    casting depends on that: 300 into uint8 wraps from the first, and overflows from the second.
    """
    if not is_numpy(values) and values.ndim == 0:
        return [(values, values)] * rank
    try:
        table = np.array(values)
    except (TypeError, RuntimeError):
        # NumPy cannot read what is traced, has a gradient or is on a GPU.
        flat: list[Any] = []
        places = _places(values, flat, lambda value: value)
        return [(flat[before], flat[after]) for before, after in _by_side(places, rank)]
    if table.ndim < 3 and table.size in (1, 2) and table.shape != (2, 1):
        return [(table.flat[0], table.flat[-1])] * rank
    return np.broadcast_to(table, (rank, 2)).tolist()  # type: ignore[no-any-return]


def _filled(pairs: list[Pair], values: Any) -> tuple[PadSpec, list[Any]]:
    if values is None or type(values) in (int, float):
        return spec_of_pairs(pairs, "constant"), [np.array(values)[()]]
    pads = [AxisPad(i, *pair, fills=(2 * i, 2 * i + 1)) for i, pair in enumerate(pairs)]
    return PadSpec(tuple(pads)), [fill for pair in _by_side(values, len(pairs)) for fill in pair]


def _stat_lengths(lengths: Any, rank: int) -> list[Any]:
    if lengths is None:
        return [(None, None)] * rank
    rounded = np.round(lengths).astype(np.intp)
    if (rounded < 0).any():
        raise PadError(f"index can't contain negative values, as stat_length {brief(lengths)} does")
    return [tuple(map(operator.index, pair)) for pair in _by_side(rounded, rank)]


def read(shape: tuple[int, ...], widths: Any, mode: Any, value: Any) -> Request:
    pairs = widths_by_axis(widths, len(shape))
    _check_keywords(mode, {})
    if mode in OWN_MODES and mode != "constant":
        return Request(shape, spec_of_pairs(pairs, OWN_MODES[mode]))
    spec, fills = _filled(pairs, value)
    return Request(shape, spec, tuple(fills))


def spell(request: Request) -> str:
    mode = request.mode_name(names_by_mode(OWN_MODES), crops=False)
    try:
        values = request.only_fill()
    except Unsayable:
        by_axis = {pad.axis: tuple(map(request.fill, pad.fills)) for pad in request.spec.active}
        values = tuple(by_axis.get(axis, (0, 0)) for axis in range(len(request.shape)))
        if any(np.ndim(value) for pair in values for value in pair):
            raise Unsayable("cannot fill with this colour") from None
    return call("np.pad", "x", literal(tuple(request.pairs)), mode=mode, constant_values=values)
