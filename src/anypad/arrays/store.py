"""Pad arrays that stay on disk until they are sliced, such as zarr's and h5py's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anypad.arrays import backend_for, unwrapped
from anypad.arrays.narrowing import narrow, pinned
from anypad.arrays.unsupported import refusal
from anypad.core.sizes import INTEGERS, Size
from anypad.core.spec import PadSpec

sizes = INTEGERS


def shape(x: Any) -> tuple[Size, ...]:
    try:
        return tuple(map(INTEGERS.integer, x.shape))
    except TypeError:
        raise refusal(x) from None


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    tensor = unwrapped(x)
    if tensor is not x:  # a Keras variable, which looks like a store
        return backend_for(tensor).pad(tensor, spec, fills, out)
    lengths = shape(x)
    spec.output_shape(lengths)
    narrowed = narrow(spec, lengths)
    data = _checked(narrowed.read(x, lambda parts, axis: _join(x, parts, axis)), x)
    fills = [pinned(fill, data.dtype, spec, lengths, narrowed) for fill in fills]
    return backend_for(data).pad(data, narrowed.spec, fills, out)


def read(x: Any) -> Any:
    """The whole store, as an array."""
    return _checked(x[(slice(None),) * len(shape(x))], x)


def _checked(part: Any, x: Any) -> Any:
    # What stays its own type when sliced is no store, but an array with a meaning of its own.
    if isinstance(part, type(x)):
        raise refusal(x)
    return part if hasattr(part, "shape") else np.asarray(part, x.dtype)


def _join(x: Any, parts: list[Any], axis: int) -> Any:
    parts = [_checked(part, x) for part in parts]
    # netCDF4 masks the missing values of what it reads.
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, parts)) else np.concatenate
    return join(parts, axis).astype(parts[0].dtype, copy=False)
