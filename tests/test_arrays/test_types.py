"""An array comes back as its own type, with its meaning, or is refused with the way out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import astropy.units as u
import dask.array as da
import jax
import mlx.core as mx
import numpy as np
import pandas as pd
import pint
import pytest
import scipy.sparse
import xarray as xr
from astropy.coordinates import Longitude
from astropy.nddata import CCDData
from astropy.table import Column, MaskedColumn, Table
from astropy.time import Time
from astropy.utils.masked import Masked
from jax.experimental.sparse import BCOO
from support import array_types
from support.array_types import TYPES
from support.keras_training import check_training

import anypad
from anypad import PadError, compat
from anypad.core.spec import MODES

HERE = Path(__file__).parent
REGISTRY = pint.get_application_registry()
both_units = pytest.mark.parametrize("units", [u, REGISTRY], ids=["astropy", "pint"])


@pytest.mark.parametrize("mode", [*MODES, *array_types.TWO_MODES], ids=str)
@pytest.mark.parametrize("name", [name for name in TYPES if name != "TensorFlow"])
def test_every_mode_on_every_type_is_the_formula(name, mode):
    array_types.check_against_the_formula(name, mode)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_keras_trains_through_a_pad(backend):
    check_training(backend)


def test_tensorflow():
    """In a process of its own, where TensorFlow is not hidden."""
    shown = {name: setting for name, setting in os.environ.items() if name != "PYTHONPATH"}
    command = ["-m", "pytest", "-q", "--noconftest", str(HERE / "tensorflow_checks.py")]
    done = subprocess.run([sys.executable, *command], env=shown, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manual_has_a_row_for_each_type():
    page = (HERE.parent.parent / "docs" / "arrays.md").read_text(encoding="utf-8")
    table = page.split("| Array type |")[1].split("\n\n")[0]
    assert re.findall(r"^\| ([^|]+?) \|", table, re.MULTILINE) == list(TYPES)


@pytest.mark.parametrize(
    ("x", "way_out"),
    [
        (scipy.sparse.csr_array(np.eye(2)), "toarray"),
        (scipy.sparse.coo_matrix(np.eye(2)), "toarray"),
        (BCOO.fromdense(np.eye(2)), "todense"),
        (xr.Dataset({"a": ("x", [1])}), "x.map"),
        (xr.DataArray(pd.Categorical(["a"])), "to a NumPy type"),
        (CCDData(np.ones((2, 2)), unit="adu"), "numpy.asarray"),
        (Time([5e4], format="mjd"), "numpy.asarray"),
    ],
    ids=lambda given: type(given).__name__,
)
def test_what_would_lose_its_meaning_is_refused(x, way_out):
    for call in (anypad.pad, anypad.crop_to, lambda x, _: anypad.region(x, {0: (0, 1)})):
        with pytest.raises(TypeError, match=way_out):
            call(x, 1)


def test_a_subclass_inherits_as_its_slices_do():
    assert anypad.pad(array_types.tagged(np.ones(2)), 1).tag == "kept"
    assert anypad.stack([array_types.tagged(np.ones(n)) for n in (1, 2)]).batch.tag == "kept"
    column = anypad.pad(Column([1, 2], "flux", unit="Jy"), 1)
    assert (type(column), column.name, column.unit) == (Column, "flux", u.Jy)
    records = anypad.pad(np.rec.fromarrays([[1], [2]], names="a,b"), (0, 1))
    assert records.b.tolist() == [2, 0]


def test_a_subclass_with_more_to_pad_or_to_merge_is_refused():
    x, other = array_types.tagged(np.ones(2)), array_types.tagged(np.ones(2))
    other.tag = "another"
    with pytest.raises(TypeError, match="asarray of each"):
        anypad.stack([x, other])
    x.tag = np.array([0.1, 0.2])
    with pytest.raises(TypeError, match=r"x\.tag apart"):
        anypad.pad(x, 1)


@both_units
def test_a_fill_is_converted_to_the_datas_unit(units):
    x, half = np.array([1.0, 2.0]) * units.km, 500 * units.m
    for y, want in [
        (anypad.pad(x, 1, value=half), [0.5, 1, 2, 0.5]),
        (anypad.pad(x, 1, value={0: (half, np.inf)}), [0.5, 1, 2, np.inf]),
        (anypad.pad(x[None], {0: (1, 0)}, value=[half, 3 * units.km]), [[0.5, 3], [1, 2]]),
        (anypad.pad_to(x, 3), [1, 2, 0]),
        (anypad.stack([x, x[:1]], value=half).batch, [[1, 2], [1, 0.5]]),
        (compat.onnx.pad(x, [1, 0], half), [0.5, 1, 2]),
        (compat.numpy.pad(x, 1, constant_values=(half, 0)), [0.5, 1, 2, 0]),
        (compat.numpy.pad(x, (2, 0), "linear_ramp", end_values=half), [0.5, 0.75, 1, 2]),
        (compat.numpy.pad(x, 1, "mean"), [1.5, 1, 2, 1.5]),
    ]:
        assert type(y) is type(x)
        assert (y == np.array(want) * units.km).all()


@both_units
@pytest.mark.filterwarnings("ignore::pint.UnitStrippedWarning")
def test_a_unit_is_never_dropped_or_guessed(units):
    x, half = np.array([1.0, 2.0]) * units.km, 500 * units.m
    other = 500 * (REGISTRY.m if units is u else u.m)
    for call, words in [
        (lambda: anypad.pad(x, 1, value=5), "multiply it by a unit"),
        (lambda: anypad.pad(x, 1, value=other), "no quantity of its library"),
        (lambda: anypad.pad(x, 1, value=3 * units.s), "cannot be converted"),
        (lambda: anypad.pad(x, 0, out=np.zeros(2) * units.m), "in the data's unit"),
        (lambda: anypad.stack([x, x.to(units.m)]), "differ in unit"),
        (lambda: anypad.pad(np.ones(2), 1, value=half), "has a unit"),
        (lambda: anypad.pad(np.ones(2), {0: 1}, value=xr.DataArray(x[:1])), "has a unit"),
        (lambda: anypad.pad(jax.numpy.ones((1, 1)), {0: 1}, value=[half]), "has a unit"),
        (lambda: compat.numpy.pad(np.ones(2), 1, constant_values=x), "has a unit"),
        (lambda: compat.tensorflow.pad(np.ones(2), [[1, 1]], constant_values=half), "has a unit"),
    ]:
        with pytest.raises(PadError, match=words):
            call()


def test_quantities_keep_their_class_their_exactness_and_their_laziness():
    angles = anypad.pad(Longitude([10, -20], u.deg, wrap_angle=180 * u.deg), 1, "wrap")
    assert (type(angles), angles.wrap_angle) == (Longitude, 180 * u.deg)
    with pytest.raises(PadError, match="does not fit int64"):
        anypad.pad(np.array([1]) * REGISTRY.km, 1, value=500 * REGISTRY.m)
    lazy = anypad.pad(REGISTRY.Quantity(da.ones(1), "km"), (1, 0), value=500 * REGISTRY.m)
    assert isinstance(lazy.magnitude, da.Array)
    assert lazy.magnitude.compute().tolist() == [0.5, 1]
    out = np.zeros(3) * u.km
    assert anypad.pad([1.0] * u.km, 1, value=500 * u.m, out=out) is out
    assert out.value.tolist() == [0.5, 1, 0.5]


def test_a_masked_quantity_keeps_both():
    x = Masked([1.0, 2.0] * u.km, mask=[True, False])
    y = anypad.pad(x, 1, value={0: (500 * u.m, np.ma.masked)})
    assert (y.unit, y.mask.tolist()) == (u.km, [False, True, False, True])
    assert y.unmasked.value[:3].tolist() == [0.5, 1, 2]
    assert anypad.pad(x, (0, 1), value=x[0]).mask.tolist() == [True, False, True]
    assert anypad.stack([x, x[:1]]).batch.mask.tolist() == [[True, False], [True, False]]
    assert compat.numpy.pad(x, (1, 0), "edge").mask.tolist() == [True, True, False]
    with pytest.raises(TypeError, match="modes that compute"):
        compat.numpy.pad(x, 1, "mean")


def test_a_masked_subclass_keeps_its_class():
    y = anypad.pad(MaskedColumn([1, 2], "flux", [True, False], unit="Jy"), (1, 0), "edge")
    assert (type(y), y.name, y.unit, y.tolist()) == (MaskedColumn, "flux", u.Jy, [None, None, 2])


def weather():
    coords = {
        "time": pd.date_range("2020-01-01", periods=3),
        "lon": ("lon", [0, 90, 180, 270], {"units": "degrees_east"}),
        "height": (("time", "lon"), np.arange(12).reshape(3, 4)),
        "label": ("lon", list("abcd")),
        "level": 850,
    }
    data = np.arange(12.0).reshape(3, 4)
    return xr.DataArray(data, coords, ("time", "lon"), "heat", {"units": "K"})


@pytest.mark.parametrize("mode", MODES)
def test_xarray_gives_what_its_own_pad_gives(mode):
    x, widths = weather(), {"lon": (2, 1), "time": (0, 2)}
    want = x.pad(widths, mode, **{"constant_values": 0} if mode == "constant" else {})
    xr.testing.assert_identical(anypad.pad(x, widths, mode), want)
    xr.testing.assert_identical(compat.numpy.pad(x, ((0, 2), (2, 1)), mode), want)
    tile = anypad.region(x, {"lon": (-2, 1), "time": (2, 5)}, mode)
    xr.testing.assert_identical(tile, want.isel(lon=slice(3), time=slice(2, None)))
    lazy = anypad.pad(x.chunk(2), widths, mode)
    assert lazy.chunks and lazy.height.chunks
    assert anypad.region(x.chunk(2), {"lon": (-9, -7)}).height.isnull().all()
    xr.testing.assert_identical(lazy.compute(scheduler="sync"), want)


def test_xarrays_axes_go_by_name_everywhere():
    x = weather()
    y = anypad.pad(x, 1, {"lon": "wrap"}, value={"time": (-1, -2)}, interior={"time": 0})
    assert y.values[:, 0].tolist() == [-1, 3, 7, 11, -2]
    assert anypad.pad_to(x, 8, axes="time").shape == (8, 4)
    xr.testing.assert_identical(anypad.crop_to(x, 2, axes=["lon"]), x.isel(lon=slice(2)))
    assert anypad.pad(x, {"lon": (0, 1)}, value=x.mean("lon"))[:, -1].values.tolist() == [
        *(1.5, 5.5, 9.5)
    ]
    xr.testing.assert_identical(compat.numpy.pad(x, 1, "mean"), x.pad(time=1, lon=1, mode="mean"))
    for call, words in [
        (lambda: anypad.pad(x, {"lat": 1}), r"no axis 'lat'; use one of \('time', 'lon'\)"),
        (lambda: anypad.pad(x, {"lon": 1, 1: 2}), "repeated"),
        (lambda: anypad.pad(x, 1, value=xr.DataArray([1], dims="z")), "give it some of"),
        (lambda: anypad.pad(x, 0, out=x), "leave it out"),
        (lambda: anypad.stack([x, x]), "xarray.concat"),
    ]:
        with pytest.raises((PadError, TypeError), match=words):
            call()


@pytest.mark.parametrize("mode", MODES)
def test_jax_keeps_a_weak_type(mode):
    weak = jax.numpy.full(3, 1.0)
    for x in (weak, weak.astype("float32")):
        for y in (anypad.pad(x, (4, 1), mode, value=2), anypad.pad(x, 1, mode, value={0: (1, 2)})):
            assert y.weak_type == x.weak_type


@pytest.mark.parametrize("mode", MODES)
def test_mlx_has_gradients_and_compiles(mode):
    def loss(x, fill):
        return (anypad.pad(x, (4, 1), mode, value=fill) * mx.arange(8)).sum()

    of_data, of_fill = mx.compile(mx.grad(loss, (0, 1)))(mx.ones(3), mx.array(2.0))
    assert of_data.tolist() == (np.arange(8) @ np.pad(np.eye(3), ((4, 1), (0, 0)), mode)).tolist()
    assert of_fill.item() == (13 if mode == "constant" else 0)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[(mx.float64, 0.1), (mx.int64, 2**53 + 1), (mx.uint8, 255), (mx.bool_, True)],
        *[(mx.bfloat16, 1.5), (mx.complex64, 1 + 2j)],
    ],
    ids=str,
)
def test_mlx_fills_are_exact(dtype, value):
    y = anypad.pad(mx.zeros(1, dtype), (1, 0), value=value)
    assert (y.dtype, y.tolist()) == (dtype, [value, 0])


def test_an_mlx_result_is_a_new_array():
    x = mx.zeros(2)
    anypad.pad(x, 0)[0] = 1
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("mode", "call"),
    [
        ("mean", 'compat.numpy.pad(x, widths, "mean")'),
        ("linear-ramp", '"linear_ramp"'),
        ("SAME", "pad_same(x, kernel)"),
        ("causal", 'pad_same(x, kernel, side="start")'),
        ("antisymmetric", '"symmetric", reflect_type="odd"'),
        ("reflection", "the nearest is 'reflect'"),
    ],
)
def test_an_unknown_mode_names_the_call_that_does_it(mode, call):
    with pytest.raises(PadError, match=re.escape(call)):
        anypad.pad([1], 1, mode)


def test_a_drop_in_names_it_too():
    with pytest.raises(NotImplementedError, match="pad_same"):
        compat.torch.pad([1], (1, 1), "same")


def test_a_table_and_a_fill_with_other_labels_are_refused():
    with pytest.raises(TypeError, match="each of its columns"):
        anypad.pad(Table({"a": [1, 2]}), 1)
    x = xr.DataArray(np.zeros((2, 3)), {"band": ["r", "g"]}, ("band", "x"))
    with pytest.raises(anypad.PadError, match="other labels"):
        anypad.pad(x, {"x": 1}, value=xr.DataArray([1, 2], {"band": ["g", "r"]}, "band"))


def test_each_block_of_a_masked_dask_array_is_masked():
    x = da.ma.masked_equal(da.from_array(np.array([1, -999, 3]), 2), -999)
    assert anypad.pad(x, 1, value=x[1:2]).compute().tolist() == [None, 1, None, 3, None]
    filled = anypad.pad(x, 1, value=7).map_blocks(lambda block: block.filled(0), dtype=int)
    assert filled.compute().tolist() == [7, 1, 0, 3, 7]


def test_a_fill_deep_in_lists_gets_its_gradient():
    def total(v):
        return anypad.pad(mx.ones((2, 1, 1)), 1, axes=(1, 2), value=[[[v]], [[v]]]).sum()

    assert mx.grad(total)(mx.array(1.0)).item() == 16


def test_an_angle_stays_in_its_range():
    from astropy import units
    from astropy.coordinates import Latitude, Longitude

    north, east = Latitude([80, 10] * units.deg), Longitude([10] * units.deg, wrap_angle="180d")
    assert anypad.pad(east, (0, 1), value=370 * units.deg).degree.tolist() == [10, 10]
    assert anypad.pad(north, (0, 1), value=-90 * units.deg).degree.tolist() == [80, 10, -90]
    out = Latitude([1, 1, 1, 1] * units.deg)
    for call in (
        lambda: anypad.pad(north, 1, value=100 * units.deg),
        lambda: anypad.pad([100, 0] * units.deg, 1, out=out),
        lambda: anypad.stack([north, [350] * units.deg]),
        lambda: anypad.compat.numpy.pad(north, 1, "reflect", reflect_type="odd"),
    ):
        with pytest.raises(anypad.PadError, match="no Latitude"):
            call()
    assert out.degree.tolist() == [1, 1, 1, 1]
    assert anypad.pad(north, 1, out=out).degree.tolist() == [0, 80, 10, 0]


def test_out_does_not_relabel_numbers_with_another_unit():
    from astropy.table import Column

    column = Column([1.0, 2.0], unit="km")
    assert anypad.pad(column, 1, out=Column(np.ones(4), unit="km")).tolist() == [0, 1, 2, 0]
    for x in (column, np.ones(2)):
        with pytest.raises(anypad.PadError, match="out is in m"):
            anypad.pad(x, 1, out=Column(np.ones(4), unit="m"))


def test_a_wrapped_tile_of_xarray_keeps_its_byte_order():
    tile = anypad.region(xr.DataArray(np.arange(5, dtype=">i2")), {0: (-1, 2)}, "wrap")
    assert (tile.dtype, tile.data.tolist()) == (">i2", [4, 0, 1])
