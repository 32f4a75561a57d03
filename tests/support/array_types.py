"""Every supported array type: how to make one of a NumPy array, and how to read it back."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module as load
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4

import numpy as np

import anypad
from anypad.core.formula import pad_by_formula
from anypad.core.spec import AxisPad, PadSpec


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


def tagged(x):
    x = x.view(Tagged)
    x.tag = "kept"
    return x


def memmap(x):
    with TemporaryFile() as file:
        mapped = np.memmap(file, x.dtype, "w+", shape=x.shape)
    mapped[...] = x
    return mapped


def in_zarr(x):
    return load("zarr").create_array({}, data=x, chunks=tuple(max(n // 2, 1) for n in x.shape))


def in_hdf5(x):
    file = load("h5py").File(uuid4().hex, "w", driver="core", backing_store=False)
    return file.create_dataset("x", data=x)


def data_array(x):
    dims = [f"d{axis}" for axis in range(x.ndim)]
    coords = {dim: np.arange(n) for dim, n in zip(dims, x.shape, strict=True)}
    return load("xarray").DataArray(x, coords, dims)


def chunked(x):
    return load("dask.array").from_array(x, 3)


def metres(library):
    return load("astropy.units").m if library == "astropy" else load("pint").Unit("m")


def computed(y):
    return y.compute(scheduler="sync")


@dataclass(frozen=True)
class ArrayType:
    make: Callable[[np.ndarray], Any]
    read: Callable[[Any], np.ndarray] = np.asarray
    gives: type | None = None
    """The type of a result, if it is not that of the data."""
    fill: Callable[[float], Any] = float


TYPES = {
    "NumPy": ArrayType(np.asarray),
    "NumPy subclass": ArrayType(tagged),
    "NumPy masked array": ArrayType(lambda x: np.ma.masked_equal(x, 5)),
    "astropy Masked": ArrayType(
        lambda x: load("astropy.utils.masked").Masked(x, x == 5), lambda y: y.unmasked
    ),
    "astropy Quantity": ArrayType(
        lambda x: x * metres("astropy"), lambda y: y.value, fill=lambda n: n * metres("astropy")
    ),
    "pint Quantity": ArrayType(
        lambda x: x * metres("pint"), lambda y: y.magnitude, fill=lambda n: n * metres("pint")
    ),
    "xarray DataArray": ArrayType(data_array),
    "xarray Variable": ArrayType(lambda x: data_array(x).variable),
    "Dask": ArrayType(chunked, computed),
    "torch": ArrayType(lambda x: load("torch").tensor(x)),
    "JAX": ArrayType(lambda x: load("jax.numpy").asarray(x)),
    "TensorFlow": ArrayType(lambda x: load("tensorflow").constant(x)),
    "MLX": ArrayType(lambda x: load("mlx.core").array(x)),
    "array API": ArrayType(lambda x: load("array_api_strict").asarray(x), np.from_dlpack),
    "memmap": ArrayType(memmap, gives=np.ndarray),
    "zarr": ArrayType(in_zarr, gives=np.ndarray),
    "h5py": ArrayType(in_hdf5, gives=np.ndarray),
    "list": ArrayType(np.ndarray.tolist, lambda y: y.astype("f4"), gives=np.ndarray),
    "pandas": ArrayType(lambda x: load("pandas").DataFrame(x), gives=np.ndarray),
    "PIL": ArrayType(lambda x: load("PIL.Image").fromarray(x), gives=np.ndarray),
}

DATA = np.arange(1, 21, dtype="f4").reshape(4, 5)
TWO_MODES = [("reflect", "edge"), ("constant", "wrap"), ("symmetric", "constant")]
# Narrow, wider than the data, and with a crop.
WIDTHS = [((1, 2), (0, 1)), ((9, 0), (2, 12)), ((-1, 4), (3, -3))]
# Over a corner, inside, far outside, and wider than the data.
BOUNDS = [((-2, 1), (3, 7)), ((1, 3), (2, 3)), ((-31, -29), (41, 44)), ((-5, 9), (-1, 5))]


def check_against_the_formula(name, mode):
    """`mode` is one name, or the pair of names for every axis."""
    kind = TYPES[name]
    x, value = kind.make(DATA.copy()), kind.fill(7)
    before, after = (mode, mode) if isinstance(mode, str) else mode
    mode = mode if isinstance(mode, str) else {0: mode, 1: mode}
    cases = [(anypad.pad(x, widths, mode, value=value), widths, True) for widths in WIDTHS]
    for bounds in BOUNDS:
        widths = [(-start, stop - n) for (start, stop), n in zip(bounds, DATA.shape, strict=True)]
        cases.append((anypad.region(x, dict(enumerate(bounds)), mode, value=value), widths, False))
    for y, widths, crop_first in cases:
        pads = [
            AxisPad(axis, *pair, before, crop_first=crop_first, mode_after=after)
            for axis, pair in enumerate(widths)
        ]
        want = pad_by_formula(DATA, PadSpec(tuple(pads)), [np.float32(7)])
        assert type(y) is (kind.gives or type(x))
        np.testing.assert_array_equal(kind.read(y), want, strict=True)
        if hasattr(y, "mask") and not callable(y.mask):
            np.testing.assert_array_equal(y.mask, want == 5, strict=True)
