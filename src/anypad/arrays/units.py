"""Pad quantities of astropy and pint. A fill is converted to the data's unit."""

import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from anypad.arrays import Stacking, backend_for, is_instance, numpy_subclass
from anypad.core.errors import PadError, brief
from anypad.core.fills import is_unitless, unit_of
from anypad.core.sizes import INTEGERS, Size
from anypad.core.spec import PadSpec

sizes = INTEGERS


def shape(x: Any) -> tuple[Size, ...]:
    numbers = magnitude(x)
    return backend_for(numbers).shape(numbers)


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    numbers, converted = magnitude(x), [in_unit_of(x, fill) for fill in fills]
    if out is None:
        return like(x, backend_for(numbers).pad(numbers, spec, converted))
    if not _is_kin(x, out) or unit_of(out) != unit_of(x):
        raise PadError(f"out must be a quantity in the data's unit, {unit_of(x)}")
    if _has_a_range(out):
        scratch = np.empty_like(magnitude(out))
        _assign(out, backend_for(numbers).pad(numbers, spec, converted, scratch))
    else:
        backend_for(numbers).pad(numbers, spec, converted, magnitude(out))
    return out


def stack(arrays: Sequence[Any]) -> Any:
    first = arrays[0]
    if any(not _is_kin(first, x) or unit_of(x) != unit_of(first) for x in arrays):
        raise PadError(f"the arrays differ in unit; convert each to {unit_of(first)} first")
    numbers = [magnitude(x) for x in arrays]
    return like(first, cast(Stacking, backend_for(numbers[0])).stack(numbers))


def trues(x: Any, shape: Sequence[Size]) -> Any:
    numbers = magnitude(x)
    return cast(Stacking, backend_for(numbers)).trues(numbers, shape)


def magnitude(x: Any) -> Any:
    return x.view(np.ndarray) if _is_astropys(x) else x.magnitude


def like(x: Any, numbers: Any) -> Any:
    """Bare numbers as a quantity of the class and unit of `x`."""
    if not _is_astropys(x):
        return type(x)(numbers, x.units)
    y = numpy_subclass.like(x, numbers)
    if _has_a_range(y):
        _assign(y, numbers)
    return y


def _has_a_range(x: Any) -> bool:
    """Whether its class checks or wraps what is assigned to it, as a latitude or longitude does."""
    if not _is_astropys(x):
        return False
    return type(x).__setitem__ is not sys.modules["astropy.units"].Quantity.__setitem__


def _assign(y: Any, numbers: Any) -> None:
    try:
        y[...] = numbers << y.unit
    except ValueError as error:
        cause = str(error).partition(", got")[0]
        raise PadError(f"the result is no {type(y).__name__}: {cause}") from None


def in_unit_of(x: Any, value: Any) -> Any:
    """A fill, or nested lists of them, as bare numbers."""
    if isinstance(value, list | tuple):
        return type(value)(in_unit_of(x, entry) for entry in value)
    unit = unit_of(x)
    if _is_kin(x, value):
        try:
            return value.to_value(unit) if _is_astropys(x) else value.m_as(unit)
        except (TypeError, ValueError):
            raise PadError(
                f"the value {brief(value)} cannot be converted to {unit}; give it in that unit"
            ) from None
    if is_unitless(x) or _fits_any_unit(value):
        return value
    raise PadError(
        f"the data is in {unit}, but the value {brief(value)} is no quantity of its library; "
        "multiply it by a unit. Only 0, infinity and NaN need none"
    )


def _fits_any_unit(value: Any) -> bool:
    try:
        numbers = np.asarray(value)
        return is_unitless(value) and bool(np.all((numbers == 0) | ~np.isfinite(numbers)))
    except TypeError:
        return False


def _is_astropys(x: Any) -> bool:
    return is_instance(x, "astropy.units", "Quantity")


def _is_kin(x: Any, other: Any) -> bool:
    """Whether `other` is a quantity of the same library as `x`."""
    return _is_astropys(other) if _is_astropys(x) else is_instance(other, "pint", "Quantity")
