"""The native adjoint against a scatter-add over the formula's indices."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies

import anypad
from anypad import kernel
from anypad.core.arguments import parse_pad
from anypad.core.formula import pad_by_formula
from anypad.core.spec import MODES, AxisPad, PadSpec

pytestmark = pytest.mark.usefixtures("instruction_set")

HALVES = [np.float16, ml_dtypes.bfloat16]


def scatter_add(grad, spec, shape):
    size = math.prod(shape)
    places = pad_by_formula(np.arange(size).reshape(shape), spec, [np.array(size)] * 3)
    sums = np.zeros(size + 1, np.complex128 if grad.dtype.kind == "c" else np.float64)
    np.add.at(sums, places.ravel(), grad.astype(sums.dtype).ravel())
    return sums[:size].reshape(shape)


def gradient(grad, spec, shape):
    out = np.full(shape, np.nan, grad.dtype)
    kernel.pad_gradient(grad, spec, out)
    return out


@settings(max_examples=300)
@given(st.data(), strategies.shapes(), st.sampled_from([*HALVES, "f4", "f8", "c8", "c16"]))
def test_any_spec_and_layout(data, shape, dtype):
    spec = data.draw(strategies.specs(shape))
    grad = data.draw(strategies.arrays(spec.output_shape(shape), dtype, broadcast=False))
    out = data.draw(strategies.arrays(shape, dtype, broadcast=False))
    # Whole numbers, whose sum is exact in any order.
    real, imaginary = np.random.default_rng(0).integers(-99, 99, (2, *grad.shape))
    grad[...] = real + 1j * imaginary if grad.dtype.kind == "c" else real
    if data.draw(st.booleans()) and grad.ndim:
        grad = np.broadcast_to(grad[..., :1], grad.shape)
    kernel.pad_gradient(grad, spec, out)
    assert out.tobytes() == scatter_add(grad, spec, shape).astype(dtype).tobytes()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("shape", [(1, 1, 20000), (3, 130, 131), (900, 7, 7)])
def test_many_tiles(shape, dtype, mode):
    spec, _ = parse_pad(3, ((1, 0), (2, 1), (9, -2)), mode)
    grad = np.random.default_rng(0).integers(-99, 99, spec.output_shape(shape)).astype(dtype)
    want = scatter_add(grad, spec, shape).astype(dtype)
    np.testing.assert_array_equal(gradient(grad, spec, shape), want)


@pytest.mark.parametrize("mode", [*MODES[1:], ("wrap", "edge")], ids=str)
@pytest.mark.parametrize("shape", [(4099, 7, 7), (5, 2, 1), (6, 3, 13)])
@pytest.mark.parametrize("outer", [0, 1])
def test_small_planes(shape, mode, outer):
    spec, _ = parse_pad(3, (outer, (1, 1), (1, 2)), [mode] * 3)
    grad = np.random.default_rng(0).integers(-99, 99, spec.output_shape(shape)).astype("f4")
    np.testing.assert_array_equal(gradient(grad, spec, shape), scatter_add(grad, spec, shape))


@pytest.mark.parametrize("widths", [(1, 1), (6, 0), (-1, 2)])
@pytest.mark.parametrize("crop_first", [True, False])
def test_a_large_batch_is_summed_in_streams(widths, crop_first):
    shape = (103, 56, 57)
    spec = PadSpec(tuple(AxisPad(i, *widths, "reflect", crop_first=crop_first) for i in (1, 2)))
    grad = np.random.default_rng(0).integers(-99, 99, spec.output_shape(shape)).astype("f4")
    np.testing.assert_array_equal(gradient(grad, spec, shape), scatter_add(grad, spec, shape))


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_summed_in_float32_and_rounded_once(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    rng = np.random.default_rng(0)
    for others in ([-0.0 * np.ones_like(every)], [every], [rng.permutation(every) for _ in "ab"]):
        grad = np.stack([every, *others]).astype(dtype)
        spec, _ = parse_pad(2, {0: (0, len(others))}, "edge")
        with np.errstate(all="ignore"):
            want = sum(grad.astype(np.float32)).astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(gradient(grad, spec, (1, 2**16))[0].astype(np.float32), want)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_the_bits_are_the_same_at_any_thread_count(mode):
    shape = (5, 200, 300)
    spec, _ = parse_pad(3, (7, 11), mode)
    grad = np.random.default_rng(0).standard_normal(spec.output_shape(shape), np.float32)
    results = set()
    for threads in (1, 2, 3, 7):
        anypad.set_num_threads(threads)
        results.add(gradient(grad, spec, shape).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["i4", ">f4"])
def test_other_types_are_refused(dtype):
    spec, _ = parse_pad(1, 1, "edge")
    with pytest.raises(TypeError, match="float32"):
        kernel.pad_gradient(np.zeros(4, dtype), spec, np.zeros(2, dtype))
