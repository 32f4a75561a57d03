"""`try_pad` reads arguments natively. It may decline a call, but never differ from Python."""

import math
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies

from anypad.arrays import ndarray
from anypad.core.arguments import parse_pad
from anypad.core.spec import MODES
from anypad.kernel import try_pad

widths = st.integers(0, 3) | st.integers(-3, 5) | st.integers(0, 3).map(np.uint8)
oddities = st.sampled_from(
    [True, 1.0, None, "1", 2**62, -(2**63), 2**64, np.timedelta64(1, "s"), ()]
)
pairs = widths | st.tuples(widths, widths) | st.lists(widths | oddities, min_size=1, max_size=3)
axis_numbers = st.integers(-3, 2)


def assert_agrees(x, widths, mode="constant", value=0, axes=None, interior=0):
    """Returns whether the shortcut took the call."""
    got = try_pad(x, widths, mode, value, axes, interior, None)
    if got is not None:
        want = ndarray.pad(x, *parse_pad(x.ndim, widths, mode, value, axes, interior))
        assert (got.shape, got.strides, got.dtype) == (want.shape, want.strides, want.dtype)
        assert got.tobytes() == want.tobytes(), (x.dtype, value)
    return got is not None


def test_any_arguments():
    taken = []

    @settings(max_examples=600)
    @given(st.data(), strategies.shapes(3, 60))
    def check(data, shape):
        x = data.draw(strategies.arrays(shape, "f4"))
        axes = data.draw(st.sampled_from([None, None, -1, 0, (), (-1, 0), [1, 0], (0, 0), 5, True]))
        count = len(axes) if isinstance(axes, tuple | list) else x.ndim if axes is None else 1
        each = st.lists(pairs, min_size=count, max_size=count)
        given_widths = data.draw(each | pairs | st.dictionaries(axis_numbers, pairs, max_size=3))
        mode = data.draw(st.sampled_from([*MODES, "zeros", "replicate", "circular", "é"]))
        interior = data.draw(st.sampled_from([0, 0, 0, 0, 0, 0, 1, 2, -1, False, 2**63 - 1]))
        if assert_agrees(x, given_widths, mode, 1.5, axes, interior):
            taken.append((mode, type(given_widths)))

    check()
    # A shortcut that declined every call would agree with anything.
    assert len(taken) >= 60
    assert len({mode for mode, _ in taken}) == 8
    assert {int, tuple, list, dict} <= {form for _, form in taken}


def test_any_scalar_fill():
    limits = [
        s * 2**bits + d
        for bits in (7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
        for s in (1, -1)
        for d in (-1, 0, 1)
    ]
    payloads = [0x7FF0_0000_0000_0001, 0x7FF4 << 48, 0x7FFC << 48, 0xFFF8 << 48]
    nans = [math.nan, *(struct.unpack("d", struct.pack("Q", bits))[0] for bits in payloads)]
    floats = [-0.0, 1.0, 0.1, -0.5, 255.5, 65504.0, 65520.0, 2.0**-24, 1e-46, 3.4028235e38, 3.5e38]
    others = [True, False, None, "1", 1j, np.float32(2.5), np.uint8(3), np.float16(-1), np.True_]
    values = [0, 1, 2, -1, *limits, *nans, *floats, 2.0**63, math.inf, -math.inf, *others]
    for dtype in [*"?bBhHiIlLqQefdgFD", ">f4", "M8[s]", "S2", ml_dtypes.bfloat16]:
        taken = [value for value in values if assert_agrees(np.ones(1, dtype), 1, value=value)]
        assert bool(taken) == (dtype not in ("g", ">f4", "M8[s]", "S2")), dtype


@pytest.mark.parametrize(
    "arguments",
    [
        {"widths": 2},
        {"widths": (1, -1), "value": -0.0},
        {"widths": [(0, 0), [1, np.int64(2)]], "value": math.nan},
        {"widths": {-1: (0, 3), 0: 1}, "value": True},
        {"widths": 1, "axes": -1, "mode": "reflect", "value": "ignored"},
        {"widths": ((1, 2),), "axes": [0], "interior": 1, "value": np.float32(3)},
    ],
)
def test_usual_calls_take_the_shortcut(arguments):
    assert assert_agrees(np.ones((2, 3), "f4"), **arguments)
