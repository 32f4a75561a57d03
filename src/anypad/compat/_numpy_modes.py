"""Run NumPy's modes that compute new values: statistics, ramps, odd reflection and functions."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anypad.arrays import backend_for, is_backend, is_instance
from anypad.compat._common import Pair, dtype_name, integer_range
from anypad.core.errors import PadError, missing_extra
from anypad.core.spec import spec_of_pairs

STATISTICS = ("maximum", "minimum", "mean", "median")

# From a namespace, the data and an axis, what goes before and after: full, or one element thick.
Borders = Callable[[Any, Any, int], Sequence[Any]]


def statistics(x: Any, pairs: list[Pair], name: str, lengths: list[Any]) -> Any:
    if name in ("maximum", "minimum") and any(0 in pair for pair in lengths):
        raise PadError("stat_length of 0 yields no value for padding")

    def borders(xp: Any, data: Any, axis: int) -> Sequence[Any]:
        n = data.shape[axis]
        head, tail = (n if length is None else min(length, n) for length in lengths[axis])
        before = _statistic(xp, name, _part(data, axis, 0, head), axis)
        if head == tail == n:
            return before, before
        return before, _statistic(xp, name, _part(data, axis, n - tail, n), axis)

    return _extend(x, pairs, borders, divides=name in ("mean", "median"))


def _statistic(xp: Any, name: str, data: Any, axis: int) -> Any:
    if name in ("maximum", "minimum"):
        return getattr(xp, name[:3])(data, axis=axis, keepdims=True)
    if xp is np:
        result = getattr(np, name)(data, axis=axis, keepdims=True)
    else:
        real = data if _is_inexact(xp, data) else xp.astype(data, _widest(xp, data))
        if name == "median":
            n, ordered = real.shape[axis], xp.sort(real, axis=axis)
            # NaN sorts last, and any NaN makes the median NaN.
            last = _part(ordered, axis, n - 1, n)
            real = xp.where(xp.isnan(last), last, _part(ordered, axis, (n - 1) // 2, n // 2 + 1))
        result = xp.mean(real, axis=axis, keepdims=True)
    return xp.round(result) if _is_integer(data) else result


def ramps(x: Any, pairs: list[Pair], ends: list[Any]) -> Any:
    def borders(xp: Any, data: Any, axis: int) -> Sequence[Any]:
        n = data.shape[axis]
        before = _ramp(xp, ends[axis][0], _part(data, axis, 0, 1), pairs[axis][0], axis)
        after = _ramp(xp, ends[axis][1], _part(data, axis, n - 1, n), pairs[axis][1], axis)
        return before, xp.flip(after, axis=axis)

    return _extend(x, pairs, borders, divides=True)


def _ramp(xp: Any, end: Any, edge: Any, width: int, axis: int) -> Any:
    """`width` values from `end` toward `edge`, which they stop short of."""
    if xp is np:
        return np.linspace(end, edge.squeeze(axis), width, False, dtype=edge.dtype, axis=axis)
    end = end.item() if isinstance(end, np.generic) else end
    rise = xp.astype(edge, _widest(xp, edge)) - end
    steps = xp.astype(xp.arange(width, device=_helpers().device(edge)), rise.dtype)
    steps = xp.reshape(steps, tuple(width if i == axis else 1 for i in range(edge.ndim)))
    # numpy.linspace divides in this order, and flooring makes the last bit count.
    # Divisors are whole arrays, because JAX would multiply by the reciprocal of a scalar.
    step, share = (part / xp.full_like(part, max(width, 1)) for part in (rise, steps))
    ramp = xp.where(xp.any(step == 0), share * rise, steps * step) + end
    return xp.floor(ramp) if _is_integer(edge) else ramp


def odd_reflection(x: Any, pairs: list[Pair], repeats_edge: bool) -> Any:
    skip = 0 if repeats_edge else 1

    def borders(xp: Any, data: Any, axis: int) -> Sequence[Any]:
        def mirrored(edge: int, start: int, stop: int) -> Any:
            flipped = xp.flip(_part(data, axis, start, stop), axis=axis)
            return xp.astype(2 * _part(data, axis, edge, edge + 1) - flipped, data.dtype)

        length, (before, after) = data.shape[axis], pairs[axis]
        if length == 1:
            return data, data
        head, tail = before, after
        while True:
            # Each round mirrors whole periods of all that is known so far.
            n = data.shape[axis]
            reach = (n - skip) // (length - skip) * (length - skip)
            left = mirrored(0, skip, skip + min(head, reach))
            right = mirrored(n - 1, n - skip - min(tail, reach), n - skip)
            if n == length and max(head, tail) <= reach:
                return left, right
            data = xp.concat([left, data, right], axis=axis)
            head, tail = max(head - reach, 0), max(tail - reach, 0)
            if head == tail == 0:
                return _part(data, axis, 0, before), _part(data, axis, before + length, None)

    return _extend(x, pairs, borders)


def by_function(x: Any, pairs: list[Pair], function: Any, kwargs: dict[str, Any]) -> Any:
    """The function writes into NumPy vectors, so another library's data visits NumPy."""
    _check_library(x)
    if not isinstance(x, np.ndarray):
        return _moved_to(x, by_function(np.asarray(x), pairs, function, kwargs))
    y = with_room(x, pairs, np.zeros)
    for axis, pair in enumerate(pairs):
        rows = np.moveaxis(y, axis, -1)
        for index in np.ndindex(rows.shape[:-1]):
            function(rows[(*index, ...)], pair, axis, kwargs)
    return y


def with_room(x: np.ndarray, pairs: list[Pair], allocate: Any = np.empty) -> Any:
    """A new array with the data in its place, and the borders as `allocate` left them."""
    shape = spec_of_pairs(pairs, "constant").output_shape(x.shape)
    y = allocate(shape, x.dtype, "F" if x.flags.fnc else "C")
    y[(*_centre(x, pairs), ...)] = x
    return y


def _extend(x: Any, pairs: list[Pair], borders: Borders, divides: bool = False) -> Any:
    """Pad axis by axis, so that a corner is computed from the borders of earlier axes.

    `divides` is whether the borders of integers are computed in floats.
    """
    _check_library(x)
    padded = [axis for axis, pair in enumerate(pairs) if any(pair)]
    if isinstance(x, np.ndarray):
        y, centre = with_room(x, pairs), _centre(x, pairs)
        for axis in padded:
            band = y[(slice(None),) * (axis + 1) + centre[axis + 1 :]]
            start, stop = centre[axis].start, centre[axis].stop
            before, after = borders(np, _part(band, axis, start, stop), axis)
            _part(band, axis, 0, start)[...] = before
            _part(band, axis, stop, None)[...] = after
        return y
    xp = _helpers().array_namespace(x)
    if is_instance(x, "dask.array", "Array"):
        from anypad.arrays.dask_array import without_empty_chunks

        x = without_empty_chunks(x)
    is_traced = is_instance(x, "jax.core", "Tracer")
    if divides and _is_integer(x) and (is_traced or xp.finfo(_widest(xp, x)).bits < 64):
        return _in_numpy(x, pairs, borders)  # float32 or a fused operator would round differently
    for axis in padded:
        before, after = (
            xp.broadcast_to(xp.astype(part, x.dtype), (*x.shape[:axis], n, *x.shape[axis + 1 :]))
            for part, n in zip(borders(xp, x, axis), pairs[axis], strict=True)
        )
        x = xp.concat([before, x, after], axis=axis)
    return x if padded else xp.astype(x, x.dtype, copy=True)


def _in_numpy(x: Any, pairs: list[Pair], borders: Borders) -> Any:
    def extended(data: Any) -> Any:
        return _extend(np.asarray(data), pairs, borders)

    if is_instance(x, "jax.core", "Tracer"):
        jax = sys.modules["jax"]
        result = jax.ShapeDtypeStruct(
            spec_of_pairs(pairs, "constant").output_shape(x.shape), x.dtype
        )
        return jax.pure_callback(extended, result, x, vmap_method="sequential")
    return _moved_to(x, extended(x.cpu() if is_instance(x, "torch", "Tensor") else x))


def _check_library(x: Any) -> None:
    if any(is_backend(backend_for(x), name) for name in ("masked", "tf_tensor", "mlx_array")):
        raise TypeError(
            f"NumPy's modes that compute values do not run on a {type(x).__name__}; use a mode "
            "that copies, or pad numpy.asarray(x) if its bare numbers are all that you need"
        )


def _moved_to(x: Any, y: np.ndarray) -> Any:
    return _helpers().array_namespace(x).asarray(y, device=_helpers().device(x))


def _centre(x: np.ndarray, pairs: list[Pair]) -> tuple[slice, ...]:
    return tuple(slice(pair[0], pair[0] + n) for pair, n in zip(pairs, x.shape, strict=True))


def _part(x: Any, axis: int, start: int, stop: int | None) -> Any:
    return x[(slice(None),) * axis + (slice(start, stop), ...)]


def _is_integer(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return issubclass(x.dtype.type, np.integer)
    return integer_range(dtype_name(x)) is not None


def _is_inexact(xp: Any, x: Any) -> bool:
    return bool(xp.isdtype(x.dtype, ("real floating", "complex floating")))


def _widest(xp: Any, x: Any) -> Any:
    """The widest floating type for `x` that its device has."""
    kind = "complex floating" if "complex" in dtype_name(x) else "real floating"
    types = xp.__array_namespace_info__().dtypes(device=_helpers().device(x), kind=kind)
    return max(types.values(), key=lambda dtype: xp.finfo(dtype).bits)


def _helpers() -> Any:
    try:
        import array_api_compat
    except ImportError as error:
        raise missing_extra("array-api", error) from None
    return array_api_compat
