"""`pad_to`, `crop_to` and `pad_same`."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anypad
from anypad import PadError

sides = st.sampled_from(["start", "end", "both"])
small = st.integers(1, 6)


@given(st.integers(0, 20), st.none() | st.integers(0, 9), small, sides)
def test_crop_to_undoes_pad_to(n, spare, multiple, side):
    x, size = np.arange(1, n + 1), None if spare is None else n + spare
    y = anypad.pad_to(x, size, multiple=multiple, side=side)
    extra = math.ceil((size or n) / multiple) * multiple - n
    before = {"start": extra, "end": 0, "both": extra // 2}[side]
    np.testing.assert_array_equal(y, np.pad(x, (before, extra - before)), strict=True)
    np.testing.assert_array_equal(anypad.crop_to(y, n, side=side), x, strict=True)


@given(st.integers(1, 20), small, small, small)
def test_pad_same_is_xlas_same(n, kernel, stride, dilation):
    x, reach = np.arange(1, n + 1), (kernel - 1) * dilation + 1
    (widths,) = jax.lax.padtype_to_pads((n,), (reach,), (stride,), "SAME")
    options = {"stride": stride, "dilation": dilation}
    assert anypad.pad_same(x, kernel, **options).tolist() == np.pad(x, widths).tolist()
    causal = anypad.pad_same(x, kernel, side="start", **options)
    assert causal.tolist() == np.pad(x, (sum(widths), 0)).tolist()


def test_lengths_cover_the_last_axes_or_the_named_ones():
    x = np.ones((2, 3, 5))
    assert anypad.pad_to(x, 8).shape == (2, 3, 8)
    assert anypad.pad_to(x, (4, 8)).shape == (2, 4, 8)
    assert anypad.pad_to(x, np.array([8, 4]), axes=(2, 0)).shape == (4, 3, 8)
    assert anypad.pad_to(x, (4, None, None)).shape == (4, 3, 5)
    assert anypad.pad_to(x, (5, None), multiple=2).shape == (2, 6, 6)
    assert anypad.crop_to(x, (None, 2, 2)).shape == (2, 2, 2)
    assert anypad.pad_same(x, 3, stride=(1, 5)).shape == (2, 5, 5)


def test_modes_follow_the_axes_and_a_colour_the_rest():
    x = np.array([[1, 2]])
    y = anypad.pad_to(x, (3, 2), axes=(1, 0), mode=("wrap", "constant"), value=9)
    assert y.tolist() == [[1, 2, 1], [9, 9, 9]]
    boxed = anypad.pad_to(np.zeros((1, 1, 3), np.uint8), (2, 1), axes=(0, 1), value=(1, 2, 3))
    assert boxed.tolist() == [[[0, 0, 0]], [[1, 2, 3]]]


X = np.ones((2, 5))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: anypad.pad_to(X), TypeError, "size=, multiple="),
        (lambda: anypad.pad_to(X, 4), PadError, "axis 1 of shape .2, 5.*over the size 4"),
        (lambda: anypad.pad_to(X, 8.0), TypeError, "size must be an integer"),
        (lambda: anypad.pad_to(X, multiple=0), PadError, "multiple must be 1 or more"),
        (lambda: anypad.pad_to(X, (8, 8, 8)), PadError, "for 3 axes"),
        (lambda: anypad.pad_to(X, (8, 8), axes=0), PadError, "2 entries for 1 axes"),
        (lambda: anypad.pad_to(X, 8, side="left"), PadError, "'start'"),
        (lambda: anypad.crop_to(X, 6), PadError, "use pad_to"),
        (lambda: anypad.crop_to(X, -1), PadError, "0 or more"),
        (lambda: anypad.pad_same(X, 3, stride=0), PadError, "stride must be 1 or more"),
        (lambda: anypad.pad_same(X, (3, 3), stride=(1,)), PadError, "stride has 1 entries"),
    ],
)
def test_bad_arguments_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
