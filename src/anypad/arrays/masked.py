"""Pad the masked arrays of NumPy and astropy. The mask is padded as the data is."""

import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from anypad.arrays import Stacking, backend_for, is_instance, ndarray, numpy_subclass
from anypad.arrays.ndarray import shape, sizes, trues
from anypad.core.spec import PadSpec

__all__ = ["pad", "shape", "sizes", "stack", "trues"]

_ASTROPY = "astropy.utils.masked"


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    """A fill is unmasked, unless it is itself masked."""
    if out is not None:
        raise TypeError("out= cannot be used with masked arrays; assign the result instead")
    data, mask = _apart(x)
    pairs = [_fill_apart(fill, x.dtype) for fill in fills]
    padded = backend_for(data).pad(data, spec, [value for value, _ in pairs])
    return _like(x, padded, ndarray.pad(mask, spec, [hidden for _, hidden in pairs]))


def stack(arrays: Sequence[Any]) -> Any:
    data, masks = zip(*map(_apart, arrays), strict=True)
    return _like(arrays[0], cast(Stacking, backend_for(data[0])).stack(data), np.stack(masks))


def _apart(x: Any) -> tuple[Any, Any]:
    if is_instance(x, _ASTROPY, "Masked"):
        return x.unmasked, x.mask
    return np.ma.getdata(x), np.ma.getmaskarray(x)


def _fill_apart(fill: Any, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if fill is np.ma.masked:
        return np.zeros((), dtype), True
    if is_instance(fill, _ASTROPY, "Masked"):
        return fill.filled(0), fill.mask
    if np.ma.isMaskedArray(fill):
        return fill.filled(0), np.ma.getmaskarray(fill)
    return fill, False


def _like(x: Any, data: Any, mask: Any) -> Any:
    if is_instance(x, _ASTROPY, "Masked"):
        return sys.modules[_ASTROPY].Masked(data, mask=mask)
    if type(x) in (np.ma.MaskedArray, type(np.ma.masked)):
        # Not `fill_value`, which makes up a default that may not fit the type.
        return np.ma.MaskedArray(data, mask, fill_value=x._fill_value, hard_mask=x.hardmask)
    y = numpy_subclass.like(x, np.asarray(data))
    y._mask = mask  # assigning to `mask` would write into the one that it inherited
    return y
