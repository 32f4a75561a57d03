import itertools
import tracemalloc

import dask.array as da
import h5py
import jax
import numpy as np
import pytest
import torch
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from support import array_types
from torch import nn

import anypad
from anypad import PadError
from anypad.arrays.narrowing import narrow
from anypad.core.formula import Filled, pad_by_formula, source
from anypad.core.spec import MODES, AxisPad, PadSpec

every_mode = pytest.mark.parametrize("mode", MODES)


@every_mode
def test_narrowing_keeps_every_element_that_is_read_and_no_other(mode):
    fills = [np.array(-1), np.array(-2)]
    gaps = (0, 2) if mode == "constant" else (0,)
    for n, start, count, gap, crop_first in itertools.product(
        range(6), range(-11, 12), range(12), gaps, (False, True)
    ):
        length = AxisPad(0, 0, 0, interior=gap).spread(n)
        pad = AxisPad(0, -start, start + count - length, mode, gap, (0, 1), crop_first)
        x, spec = np.arange(n), PadSpec((pad,))
        try:
            want = pad_by_formula(x, spec, fills)
        except PadError:
            continue
        narrowed = narrow(spec, x.shape)
        kept = narrowed.read(x, np.concatenate)
        assert pad_by_formula(kept, narrowed.spec, fills).tolist() == want.tolist()
        read = {source(pad, n, i) for i in range(count)} - {Filled(0), Filled(1)}
        assert sorted(kept) == sorted(read) or (gap and len(kept) <= len(read) + 2)


@every_mode
@pytest.mark.parametrize("library", ["NumPy", "torch", "JAX", "Dask"])
def test_bounds_may_be_any_integers(library, mode):
    kind, far = array_types.TYPES[library], 10**30  # a multiple of each period below
    x = np.arange(1, 6, dtype="f4")
    for sign in (1, -1):
        got = anypad.region(kind.make(x), {0: (sign * far + 3, sign * far + 9)}, mode)
        start = 100 + sign * 40 + 3
        assert_array_equal(kind.read(got), np.pad(x, 100, mode)[start : start + 6], strict=True)


@pytest.mark.parametrize("library", ["NumPy", "torch", "zarr", "xarray DataArray", "Dask", "JAX"])
def test_a_colour_stays_on_its_axis_whatever_the_tiles_shape(library):
    kind, x = array_types.TYPES[library], np.ones((3, 5, 4), "f4")
    want = np.broadcast_to(np.array([7, 8, 9])[:, None], (3, 3))
    for colour in ([7, 8, 9], np.array([7, 8, 9])):
        tile = anypad.region(kind.make(x), {0: (0, 3), 1: (1, 4), 2: (-1, 2)}, value=colour)
        assert_array_equal(kind.read(tile)[..., 0], want)


def test_modes_follow_the_bounds():
    globe = np.arange(6).reshape(2, 3)
    tile = anypad.region(globe, {-1: (2, 4), 0: (-1, 1)}, ("wrap", "constant"), value=9)
    assert tile.tolist() == [[9, 9], [2, 0]]
    assert not np.shares_memory(anypad.region(globe, {0: (0, 1)}), globe)
    assert anypad.region(globe, {0: (7, 7)}, "edge").shape == (0, 3)


@pytest.mark.parametrize(
    ("bounds", "error", "words"),
    [
        ([(0, 1)], TypeError, "must be a dict"),
        ({0: 3}, TypeError, r"takes \(start, stop\)"),
        ({0: (0, 1.5)}, TypeError, "must be an integer"),
        ({0: (1, -1)}, PadError, "neither counts from the end"),
        ({2: (0, 1)}, PadError, r"of shape \(2, 0\): there is no axis 2"),
        ({1: (0, 1)}, PadError, "axis 1 is empty"),
        ({0: (0, 2**62)}, PadError, "overflows"),
    ],
)
def test_bad_bounds_name_their_cause(bounds, error, words):
    with pytest.raises(error, match=words):
        anypad.region(np.ones((2, 0)), bounds, "wrap")


@every_mode
def test_gradients_and_capture(mode):
    def tile(x):
        return anypad.region(x, {0: (-3, 2)}, mode)

    x, want = torch.rand(7, requires_grad=True), np.pad(np.eye(7), ((3, 0), (0, 0)), mode)[:5]
    assert_array_equal(torch.autograd.functional.jacobian(tile, x), want)
    assert_array_equal(jax.jacrev(tile)(np.ones(7, "f4") * jax.numpy.ones(7)), want)
    compiled = torch.compile(tile, fullgraph=True, dynamic=True, backend="eager")
    for data in (x, x[:2]):
        assert torch.equal(compiled(data), tile(data))


class CountingStore(zarr.storage.MemoryStore):
    chunks_read = 0

    async def get(self, key, *args, **options):
        CountingStore.chunks_read += "/c/" in f"/{key}"
        return await super().get(key, *args, **options)


@every_mode
@pytest.mark.parametrize("through", ["zarr", "dask", "xarray"])
def test_a_tile_of_a_100_gb_store_reads_only_its_chunks(through, mode):
    side, group = 160_000, zarr.create_group(CountingStore())
    stored = group.create_array(
        "x", shape=(side, side), chunks=(500, 500), dtype="f4", dimension_names=("a", "b")
    )
    stored[:2, -2:] = [[1, 2], [3, 4]]
    x = {
        "zarr": lambda: stored,
        "dask": lambda: da.from_zarr(stored),
        "xarray": lambda: xr.open_zarr(group.store, chunks=None, consolidated=False).x,
    }[through]()
    CountingStore.chunks_read = 0
    tile = np.asarray(anypad.region(x, {0: (-16, 240), 1: (side - 240, side + 16)}, mode))
    assert tile[16:18, 238:240].tolist() == [[1, 2], [3, 4]]
    assert CountingStore.chunks_read == (4 if mode == "wrap" else 1)
    for crop in (anypad.crop_to(x, (9, 9)), anypad.pad(x, (3, 6 - side), mode)):
        assert np.asarray(crop).shape == (9, 9)
    assert CountingStore.chunks_read == (6 if mode == "wrap" else 3)


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@every_mode
def test_a_tile_of_a_vast_file_takes_the_memory_of_a_tile(mode, tmp_path):
    shape = (160_000, 160_000)
    with h5py.File(tmp_path / "slide.h5", "w") as file:
        stored = file.create_dataset("x", shape, "f4", chunks=(256, 256), fillvalue=1)
        for x in (stored, np.broadcast_to(np.float32(1), shape)):
            tile, peak = peak_of(lambda x=x: anypad.region(x, {0: (-9, 247), 1: (-9, 247)}, mode))
            assert tile.sum() == (247**2 if mode == "constant" else 256**2)
            assert peak < 4 * tile.nbytes


@every_mode
def test_a_tiled_network_over_a_store_is_the_network_on_the_whole(mode, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Conv2d(2, 1, 3, dilation=2))
    network.requires_grad_(False)
    halo, step, (height, width) = 3, 128, (500, 700)
    image = np.random.default_rng(0).random((1, height, width), "f4")
    stored = zarr.create_array(tmp_path / "slide", data=image, chunks=(1, 128, 128))
    want = network(torch.from_numpy(np.pad(image, ((0, 0), (halo, halo), (halo, halo)), mode)))
    for top, left in itertools.product(range(0, height, step), range(0, width, step)):
        bottom, right = min(top + step, height), min(left + step, width)
        bounds = {1: (top - halo, bottom + halo), 2: (left - halo, right + halo)}
        tile = anypad.region(stored, bounds, mode)
        torch.testing.assert_close(network(torch.from_numpy(tile)), want[:, top:bottom, left:right])
    _, peak = peak_of(lambda: anypad.region(stored, {1: (-3, 125), 2: (-3, 125)}, mode))
    assert peak < 8 * step * step * image.itemsize < image.nbytes / 2
