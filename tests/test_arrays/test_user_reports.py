"""Inputs from public bug reports, on every library."""

import array_api_strict as strict
import dask.array as da
import jax
import numpy as np
import pytest
import torch

import anypad

pytestmark = pytest.mark.parametrize(
    "convert",
    [np.asarray, torch.tensor, jax.numpy.asarray, strict.asarray, lambda x: da.from_array(x, 2)],
    ids=["numpy", "torch", "jax", "array API", "dask"],
)
SQUARE = [[1, 2], [3, 4]]
VALUES = {
    "pytorch#46240": ([[1, 2, 3]], "f4", {1: 2}, "symmetric", [[2, 1, 1, 2, 3, 3, 2]]),
    "onnx#3695": ([1, 2, 3], "f4", (2, 2), "symmetric", [2, 1, 1, 2, 3, 3, 2]),
    "tensorflow#57672": ([1, 2, 3], "i4", (1, 1), "wrap", [3, 1, 2, 3, 1]),
    "array-api-extra#811": ([0, 1, 2], "i8", (1, 1), "edge", [0, 0, 1, 2, 2]),
    "pytorch#61149": ([[1, 2, 3]], "f4", {1: (0, 5)}, "reflect", [[1, 2, 3, 2, 1, 2, 3, 2]]),
    "onnxruntime#20801": ([1, 2, 3], "f4", (0, 5), "reflect", [1, 2, 3, 2, 1, 2, 3, 2]),
    "dask#6127": ([1, 2], "i8", (0, 3), "wrap", [1, 2, 1, 2, 1]),
    "pytorch#29863": ([1, 2, 3], "f4", (1, 1), "replicate", [1, 1, 2, 3, 3]),
    "pytorch#153854": ([[1] * 3] * 2, "f4", {0: (1, 0)}, "constant", [[0] * 3, [1] * 3, [1] * 3]),
    "diffusers#2633": (
        SQUARE,
        "f4",
        1,
        ("zeros", "wrap"),
        [[0] * 4, [2, 1, 2, 1], [4, 3, 4, 3], [0] * 4],
    ),
    "ResizeRight#15": ([0, 1, 2, 3], "i8", (-1, 2), "constant", [1, 2, 3, 0, 0]),
    "openvino#37772": ([1, 2, 3], "f4", (1, 1), "wrap", [3, 1, 2, 3, 1]),
    "tvm#20150": ([[1, 2, 3]], "f4", {1: (1, 2)}, "constant", [[0, 1, 2, 3, 0, 0]]),
}


def as_numpy(y):
    return np.asarray(y) if hasattr(y, "compute") else np.from_dlpack(y)


@pytest.mark.parametrize("report", VALUES)
def test_reported_values(convert, report):
    data, dtype, widths, mode, want = VALUES[report]
    x = convert(np.array(data, dtype))
    y = anypad.pad(x, widths, mode)
    assert (type(y), y.dtype) == (type(x), x.dtype)
    assert as_numpy(y).tolist() == want


def test_padding_up_to_a_multiple_vision_4865(convert):
    x = convert(np.ones((1, 3, 20, 45), "f4"))
    assert anypad.pad_to(x, multiple=(16, 16)).shape == (1, 3, 32, 48)
    assert anypad.pad_to(x, multiple=16, axes=(-2, -1)).shape == (1, 3, 32, 48)


def test_a_ragged_batch_rounds_up_pytorch_150989(convert):
    stacked = anypad.stack([convert(np.ones(n, "f4")) for n in (3, 1)], multiple=8)
    assert as_numpy(stacked.batch).tolist() == [[1] * 3 + [0] * 5, [1] + [0] * 7]


def test_half_precision_pytorch_135519(convert):
    dtype = "f4" if convert is strict.asarray else "f2"  # the standard has no half type
    y = anypad.pad(convert(np.ones((1, 1, 3, 3), dtype)), 1, "replicate", axes=(2, 3))
    np.testing.assert_array_equal(as_numpy(y), np.ones((1, 1, 5, 5), dtype), strict=True)


@pytest.mark.parametrize(
    ("shape", "mode"),
    [((1, 1, 4, 4, 4), "reflect"), ((1, 1, 4, 4), "wrap")],
    ids=["coremltools#2576", "executorch#11710"],
)
def test_spatial_axes(convert, shape, mode):
    x = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    y = anypad.pad(convert(x), 1, mode, axes=range(2, x.ndim))
    np.testing.assert_array_equal(
        as_numpy(y), np.pad(x, [(0, 0)] * 2 + [(1, 1)] * (x.ndim - 2), mode)
    )
