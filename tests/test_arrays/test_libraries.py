"""Every library gives the formula's result, bit for bit, for any spec."""

import array_api_strict as strict
import dask.array as da
import jax
import mlx.core as mx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from support import strategies

import anypad
from anypad.arrays import backend_for
from anypad.core.formula import pad_by_formula


class Subclass(torch.Tensor):
    """Takes the path of other devices: torch's own operators."""


def chunked(x):
    return da.from_array(x, chunks=[max(n // 3, 2) for n in x.shape])


LIBRARIES = {
    "torch": (torch.tensor, np.asarray, 100),
    "torch operators": (lambda x: torch.tensor(x).as_subclass(Subclass), np.asarray, 200),
    "array API": (strict.asarray, np.from_dlpack, 120),
    "jax": (jax.numpy.asarray, np.asarray, 35),
    "mlx": (mx.array, np.asarray, 120),
    "dask": (chunked, lambda y: y.compute(scheduler="sync"), 70),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_any_spec_gives_the_formulas_bits(library):
    convert, back, examples = LIBRARIES[library]

    @settings(max_examples=examples)
    @given(strategies.cases())
    def check(case):
        x, spec, fills = case
        array = convert(x)
        y = backend_for(array).pad(array, spec, fills)
        want = pad_by_formula(x, spec, fills)
        assert (type(y), y.dtype, y.shape) == (type(array), array.dtype, want.shape)
        assert np.asarray(back(y)).tobytes() == want.tobytes()

    check()


@pytest.mark.parametrize("library", LIBRARIES)
def test_fills_are_checked_as_in_numpy(library):
    convert, back, _ = LIBRARIES[library]
    x = convert(np.ones(2, np.uint8))
    with pytest.raises(anypad.PadError, match="300 does not fit uint8"):
        anypad.pad(x, 1, value=300)
    with pytest.raises(anypad.PadError, match="uint8"):
        anypad.pad(x, 1, value=convert(np.array([300], np.int32)))
    assert back(anypad.pad(x, 1, value=convert(np.array([9], np.uint8)))).tolist() == [9, 1, 1, 9]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_pad_with_no_result_is_refused(library):
    x = LIBRARIES[library][0](np.ones(3, np.float32))
    with pytest.raises(anypad.PadError, match="cropped away"):
        anypad.pad(x, (-3, 2), "wrap")
    with pytest.raises(anypad.PadError, match="-1 elements"):
        anypad.pad(x, (-2, -2))


@pytest.mark.parametrize("library", ["torch", "torch operators", "array API"])
@pytest.mark.parametrize("widths", [0, (-1, 0), (1, -1), (-1, 1)])
@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_the_result_shares_no_memory_with_the_data(library, widths, mode):
    convert, back, _ = LIBRARIES[library]
    x = convert(np.ones(4, np.float32))
    assert not np.shares_memory(back(anypad.pad(x, widths, mode)), back(x))


@pytest.mark.parametrize("library", ["torch", "torch operators", "array API"])
def test_out(library):
    convert, back, _ = LIBRARIES[library]
    x, out = convert(np.arange(3)), convert(np.zeros(5, int))
    assert anypad.pad(x, 1, "wrap", out=out) is out
    assert back(out).tolist() == [2, 0, 1, 2, 0]
    for wrong in (np.zeros(6, int), np.zeros(5, float), np.zeros((1, 5), int)):
        with pytest.raises(anypad.PadError, match=r"out must have shape \(5,\)"):
            anypad.pad(x, 1, out=convert(wrong))
    with pytest.raises(TypeError, match="out must be"):
        anypad.pad(x, 1, out=np.zeros(5, int))


@pytest.mark.parametrize("library", ["jax", "mlx", "dask"])
def test_out_is_refused_where_arrays_cannot_be_written(library):
    x = LIBRARIES[library][0](np.ones(3, np.float32))
    with pytest.raises(TypeError, match="leave out out="):
        anypad.pad(x, 0, out=x)


def test_the_array_stays_on_its_device():
    device = strict.Device("device1")
    y = anypad.pad(strict.ones((2, 2), device=device), 3, ("reflect", "constant"), value=4)
    assert y.device == device


@pytest.mark.parametrize("library", LIBRARIES)
def test_helpers(library):
    convert, back, _ = LIBRARIES[library]
    x = convert(np.arange(1, 4, dtype=np.int32))
    padded = anypad.pad_to(x, multiple=6, side="both", mode="edge")
    assert back(padded).tolist() == [1, 1, 2, 3, 3, 3]
    assert back(anypad.crop_to(padded, 3, side="both")).tolist() == [1, 2, 3]
    assert back(anypad.pad_same(x, 3, side="start")).tolist() == [0, 0, 1, 2, 3]
    stacked = anypad.stack([x, x[:1], x[:0]], multiple=2, side="start", value=-1)
    assert type(stacked.batch) is type(x)
    assert back(stacked.batch).tolist() == [[-1, 1, 2, 3], [-1, -1, -1, 1], [-1] * 4]
    np.testing.assert_array_equal(back(stacked.mask()), back(stacked.batch) > 0, strict=True)
