"""Cast a user's fill to the data's type, and line it up with the data's axes."""

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.core.errors import PadError, brief
from anypad.core.sizes import Size, is_known
from anypad.core.spec import PadSpec


def numpy_fill(
    value: Any, dtype: np.dtype[Any], spec: PadSpec, shape: Sequence[Size]
) -> NDArray[Any]:
    """A new array of `dtype`: 0-d, or of the data's rank with length 1 on each padded axis."""
    fill = cast_fill(value, dtype)
    return fill.reshape(fill_shape(fill.shape, spec, shape))


def fill_shape(given: Sequence[int], spec: PadSpec, shape: Sequence[Size]) -> tuple[int, ...]:
    """The shape in which a fill broadcasts against the data: `()` for one element.

    A colour lines up with the data's last axes, as in NumPy, or else with the last unpadded
    ones. An axis that the caller named counts as padded first, so that a width that happens
    to be 0 does not move the colour.
    """
    if math.prod(given) == 1:
        return ()
    every = list(range(len(shape)))
    for pads in (spec.axes, spec.active):
        padded = [pad.axis for pad in pads]
        free = [axis for axis in every if axis not in padded]
        for onto in (every, free):
            placed = dict(zip(reversed(onto), reversed(given), strict=False))
            varying = {axis: length for axis, length in placed.items() if length != 1}
            if len(given) <= len(onto) and all(
                axis in free and (not is_known(shape[axis]) or length == shape[axis])
                for axis, length in varying.items()
            ):
                return tuple(placed.get(axis, 1) for axis in every)
    fitting = tuple(shape[axis] if axis in free else 1 for axis in every)
    raise PadError(
        f"a value of shape {tuple(given)} does not broadcast over the unpadded axes; give one "
        f"element, a shape that broadcasts to {fitting}, or {{axis: (before, after)}}"
    )


def shape_of_fill(value: Any, dtype: Any = None) -> tuple[int, ...]:
    """The shape of an array of any library, or of nested lists, without reading its values."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    # For records, a tuple of fields is one element.
    if not isinstance(value, list | tuple) or getattr(dtype, "names", None):
        return ()
    return (len(value), *shape_of_fill(value[0])) if value else (0,)


def reshaped_fill(value: Any, shape: Sequence[int]) -> Any:
    """The same elements in another shape. Those of a list keep their own types."""
    if hasattr(value, "reshape"):
        return value.reshape(shape)
    leaves = _leaves(value)
    holder = np.empty(len(leaves), object)
    for index, leaf in enumerate(leaves):
        holder[index] = leaf
    return holder.reshape(shape).tolist()


def _leaves(value: Any) -> list[Any]:
    if not shape_of_fill(value):
        return [value]
    return [leaf for entry in value for leaf in _leaves(entry)]


def cast_fill(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`value` as a new array of `dtype`. Only floats may round; anything else lost is an error."""
    check_bare(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype == dtype:
        return np.array(value)
    if dtype.names is not None:
        return _cast_records(value, dtype)
    if dtype.kind == "O" or _is_missing_text(value, dtype):
        return np.array(value, dtype)
    # As objects, the elements of a list keep their own types: no integer passes through a float.
    given = np.array(value, object) if isinstance(value, list | tuple) else np.asarray(value)
    fill = np.zeros(given.shape, dtype)
    for index in np.ndindex(given.shape):
        fill[index] = _cast_element(given[index], dtype)
    return fill


def check_bare(value: Any) -> None:
    """Refuse a fill whose unit or mask the data has no place for."""
    if isinstance(value, list | tuple):
        for entry in value:
            check_bare(entry)
    elif not is_unitless(value):
        raise PadError(
            f"the value {brief(value)} has a unit, and the data is no quantity of astropy or "
            "pint; make it one, or give a bare number"
        )
    # Only a subclass can be a masked array, and asking NumPy loads that module.
    elif isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise PadError(
            "a masked value needs a NumPy masked array as the data, and cannot be in a list; "
            "use numpy.ma.array on each"
        )


def unit_of(value: Any) -> Any:
    """The unit of any library's quantity, or None. A label, such as a time's "ns", is no unit."""
    if hasattr(value, "dims"):  # xarray holds a quantity as its data
        value = getattr(value, "data", None)
    unit = getattr(value, "unit", None)
    if unit is None:
        unit = getattr(value, "units", None)
    return None if isinstance(unit, str) or not hasattr(value, "__array__") else unit


def is_unitless(value: Any) -> bool:
    unit = unit_of(value)
    return unit is None or str(unit) in ("", "dimensionless")


def _is_missing_text(value: Any, dtype: np.dtype[Any]) -> bool:
    """Whether `value` is what a StringDType has for a missing string."""
    missing = getattr(dtype, "na_object", dtype)
    if value is missing:
        return True
    return all(isinstance(each, float) and math.isnan(each) for each in (value, missing))


def _cast_records(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    names = dtype.names or ()
    if isinstance(value, list) or getattr(value, "ndim", 0) > 0:
        return np.array([_cast_records(entry, dtype) for entry in value], dtype)
    if getattr(getattr(value, "dtype", None), "names", None):
        value = tuple(value[name] for name in value.dtype.names)
    fields = value if isinstance(value, tuple) else (value,) * len(names)
    if len(fields) != len(names):
        raise PadError(f"the value {brief(value)} does not fit {dtype}; give {len(names)} fields")
    record = np.zeros((), dtype)
    for name, field in zip(names, fields, strict=True):
        cast = cast_fill(field, dtype[name].base)
        try:
            record[name] = cast
        except ValueError:
            raise _misfit(field, dtype[name], f"give field '{name}' its own shape") from None
    return record


def _cast_element(element: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "SUT":
        return _cast_text(element, dtype)
    if dtype.kind in "mM":
        return _cast_time(element, dtype)
    if dtype.type is np.void:
        return _cast_bytes(element, dtype)
    is_scalar = getattr(element, "ndim", None) == 0 and hasattr(element, "item")
    number = element.item() if is_scalar else element
    is_time = isinstance(element, np.datetime64 | np.timedelta64)
    if is_time or not isinstance(number, numbers.Number):
        raise TypeError(f"the value for {dtype} data must be a number, not {brief(element)}")
    return _cast_number(number, dtype)


def _cast_number(number: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c" or dtype.name.endswith("complex32"):
        real = np.dtype(_limits(dtype).finfo(dtype.type).dtype)
        parts = [_cast_float(part, real) for part in (number.real, number.imag)]
        return np.array(parts, real).view(dtype.type)[0]
    if number.imag != 0:
        raise _misfit(number, dtype, "give a real number")
    if dtype.kind == "b":
        low, high = 0, 1
    elif "int" in dtype.name:
        limits = _limits(dtype).iinfo(dtype.type)
        low, high = int(limits.min), int(limits.max)
    else:
        return _cast_float(number.real, dtype)
    if not (low <= number.real <= high and number.real == int(number.real)):
        raise _misfit(number, dtype, f"give a whole number from {low} to {high}")
    return int(number.real)


def _cast_float(number: Any, dtype: np.dtype[Any]) -> Any:
    limits = _limits(dtype).finfo(dtype.type)
    misfit = _misfit(number, dtype, f"give a number from {limits.min!s} to {limits.max!s}")
    try:
        exact = np.longdouble(number if isinstance(number, int | np.floating) else float(number))
    except (OverflowError, ValueError):
        raise misfit from None
    with np.errstate(all="ignore"):
        result = exact.astype(dtype.type)
        stored = np.longdouble(result)
        if abs(number) == math.inf or np.isnan(exact):
            fits = stored == exact or (np.isnan(exact) and np.isnan(stored))
        else:
            # The narrowest floats have no infinity and saturate, so compare with the top value.
            half_step = np.ldexp(np.longdouble(limits.eps), limits.maxexp - 2)
            fits = np.isfinite(stored) and abs(exact) - np.longdouble(limits.max) <= half_step
    if not fits:
        raise misfit
    return result


def _limits(dtype: np.dtype[Any]) -> Any:
    """The module whose `finfo` and `iinfo` know this type."""
    if dtype.type.__module__ != "ml_dtypes":
        return np
    import ml_dtypes

    return ml_dtypes


def _cast_text(element: Any, dtype: np.dtype[Any]) -> Any:
    if not isinstance(element, str | bytes | numbers.Number):
        raise TypeError(f"the value for {dtype} data must be text, not {brief(element)}")
    try:
        text = np.array(element).astype("S" if dtype.kind == "S" else "U")
    except UnicodeError:
        raise _misfit(element, dtype, "give bytes for bytes, and str for str") from None
    if text.astype(dtype).item() != text.item():
        raise _misfit(element, dtype, "give a shorter one, or widen the array's dtype")
    return text.item()


def _cast_time(element: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(element, numbers.Number) and not isinstance(element, np.timedelta64):
        return np.array(_cast_element(element, np.dtype(np.int64))).astype(dtype)
    try:
        with warnings.catch_warnings(action="error"):
            given = dtype.type(element)
        result = given.astype(dtype)
        if np.isnat(given) or result.astype(given.dtype) == given:
            return result
    except (ValueError, OverflowError, Warning):
        pass
    raise _misfit(element, dtype, "give a time that is exact in that unit")


def _cast_bytes(element: Any, dtype: np.dtype[Any]) -> Any:
    raw = element.tobytes() if isinstance(element, np.void) else element
    if isinstance(raw, bytes) and len(raw) <= dtype.itemsize:
        return np.void(raw.ljust(dtype.itemsize, b"\0"))
    if isinstance(element, numbers.Integral) and element == 0:
        return np.zeros((), dtype)
    raise _misfit(element, dtype, f"give 0, or up to {dtype.itemsize} bytes")


def _misfit(value: Any, dtype: np.dtype[Any], way_out: str) -> PadError:
    return PadError(f"the value {brief(value)} does not fit {dtype}; {way_out}")
