"""Pad xarray's DataArray and Variable, with coordinates as `DataArray.pad` gives them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from anypad.arrays import backend_for, ndarray
from anypad.arrays.narrowing import narrow, pinned
from anypad.arrays.unsupported import refusal
from anypad.core.errors import PadError
from anypad.core.sizes import INTEGERS, Size
from anypad.core.spec import PadSpec

sizes = INTEGERS


def shape(x: Any) -> tuple[Size, ...]:
    return tuple(x.shape)


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    if out is not None:
        raise TypeError("out= would keep its own coordinates; leave it out, or pad x.data")
    if not isinstance(x.dtype, np.dtype):
        raise refusal(x, f"convert its {x.dtype} data to a NumPy type first")
    spec.output_shape(x.shape)
    narrowed = narrow(spec, x.shape)
    # Slicing comes first, since `.data` loads a variable that is still in its file.
    variable = x.variable if isinstance(x, xr.DataArray) else x
    data = narrowed.read(
        variable.to_base_variable(), lambda parts, axis: xr.Variable.concat(parts, x.dims[axis])
    ).data
    if data.dtype != x.dtype:  # a concatenation has the machine's byte order
        data = data.astype(x.dtype)
    fills = [pinned(_fill(fill, x), x.dtype, spec, x.shape, narrowed) for fill in fills]
    return like(x, backend_for(data).pad(data, narrowed.spec, fills), spec)


def stack(arrays: Sequence[Any]) -> Any:
    raise TypeError(
        "each xarray item has its own coordinates, and a batch has room for one set; "
        "use xarray.concat(..., join='outer'), or give the .data of each"
    )


def like(x: Any, data: Any, spec: PadSpec) -> Any:
    """The data of a pad of `x`, with its labels."""
    variable = xr.Variable(x.dims, data, x.attrs)
    if not isinstance(x, xr.DataArray):
        return variable
    return type(x)(variable, _coordinates(x, spec), name=x.name)


def _fill(value: Any, x: Any) -> Any:
    """A labelled fill lines up with the data by the names of its axes."""
    if not isinstance(value, xr.DataArray | xr.Variable):
        return value
    dims = x.dims
    if not set(value.dims) <= set(dims):
        raise PadError(f"the value has the axes {value.dims}; give it some of {dims}")
    own = getattr(x, "indexes", {})
    for dim, labels in getattr(value, "indexes", {}).items():
        if dim in own and len(labels) > 1 and not labels.equals(own[dim]):
            raise PadError(f"the value has other labels on {dim!r}; give value.reindex_like(x)")
    return (value.variable if isinstance(value, xr.DataArray) else value).set_dims(dims).data


def _coordinates(x: Any, spec: PadSpec) -> Any:
    """The result's coordinates: copied along with the data, and missing where that is a fill."""
    coords, narrowed = x.coords.to_dataset(), narrow(spec, x.shape)
    padded = [axis_pad.axis for axis_pad in narrowed.spec.active]
    for axis, runs in narrowed.runs.items():
        kept = np.concatenate([np.arange(*run) for run in runs])
        if axis in padded and not kept.size:  # xarray cannot pad an empty Dask array
            kept = np.arange(min(x.shape[axis], 1))
        coords = coords.isel({x.dims[axis]: kept}, missing_dims="ignore")
    for axis_pad in narrowed.spec.active:
        dim, places = x.dims[axis_pad.axis], np.arange(narrowed.shape[axis_pad.axis])
        if dim in coords.dims:
            order = ndarray.pad(places, PadSpec((replace(axis_pad, axis=0, fills=(0, 0)),)), [-1])
            if (order < 0).any():
                coords = coords.pad({dim: (0, 1)}, keep_attrs=True)
            coords = coords.isel({dim: order})
    return coords.coords
