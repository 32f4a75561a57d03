import numpy as np
import pytest
import scipy.sparse

import anypad
from anypad import PadError
from anypad.core.arguments import parse_pad
from anypad.core.spec import AxisPad, PadSpec

X = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("widths", "options", "pairs"),
    [
        (2, {}, [(2, 2), (2, 2)]),
        ((1, 2), {}, [(1, 2), (1, 2)]),
        ([[1, 0], [0, 2]], {}, [(1, 0), (0, 2)]),
        ((1, (0, 2)), {}, [(1, 1), (0, 2)]),
        (np.array([[1, 0], [0, 2]], np.uint8), {}, [(1, 0), (0, 2)]),
        ((np.int8(1), np.array(2)), {}, [(1, 2), (1, 2)]),
        ({-1: (1, 2), 0: 3}, {}, [(3, 3), (1, 2)]),
        ({}, {}, [(0, 0), (0, 0)]),
        (1, {"axes": -1}, [(0, 0), (1, 1)]),
        (((1, 2), (3, 4)), {"axes": (1, 0)}, [(3, 4), (1, 2)]),
    ],
)
def test_forms_of_widths(widths, options, pairs):
    np.testing.assert_array_equal(anypad.pad(X, widths, **options), np.pad(X, pairs), strict=True)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        (("replicate", "circular"), {}),
        ({0: "edge", -1: "wrap"}, {}),
        (["wrap", "edge"], {"axes": (1, 0)}),
    ],
)
def test_a_mode_for_each_axis(mode, options):
    want = np.pad(np.pad(X, [(1, 1), (0, 0)], "edge"), [(0, 0), (1, 1)], "wrap")
    np.testing.assert_array_equal(anypad.pad(X, 1, mode, **options), want)


def test_the_later_axis_owns_the_corner():
    got = anypad.pad(X, 1, value={0: (7, 8), 1: (5, 6)})
    np.testing.assert_array_equal(got, np.pad(X, 1, constant_values=((7, 8), (5, 6))))


@pytest.mark.parametrize("widths", [{1: 1, 2: 1}, {1: 1, 2: 0}])
def test_a_colour_stays_on_the_unpadded_axis_when_a_width_is_zero(widths):
    got = anypad.pad(np.zeros((3, 3, 3), np.uint8), widths, value=(1, 2, 3))
    assert got[:, 0, 0].tolist() == got[:, 0, 1].tolist() == [1, 2, 3]


def test_a_crop_counts_the_interior_fills():
    assert anypad.pad(np.array([1, 2, 3]), (-1, 0), interior=1).tolist() == [0, 2, 0, 3]


@pytest.mark.parametrize(
    ("widths", "options", "pads", "fills"),
    [
        ({-2: 1}, {}, [AxisPad(0, 1, 1)], (0,)),
        ((1, (0, 2)), {"mode": {1: "edge"}}, [AxisPad(0, 1, 1), AxisPad(1, 0, 2, "edge")], (0,)),
        ({0: 1}, {"interior": {1: 2}}, [AxisPad(0, 1, 1), AxisPad(1, 0, 0, interior=2)], (0,)),
        (1, {"value": {1: [7]}}, [AxisPad(0, 1, 1), AxisPad(1, 1, 1, fills=(1, 1))], (0, 7)),
        ({1: 1}, {"value": {1: (7, 8)}}, [AxisPad(1, 1, 1, fills=(0, 1))], (7, 8)),
        ({1: 1}, {"mode": "wrap", "value": 7}, [AxisPad(1, 1, 1, "wrap")], ()),
        ({"b": 1, 0: 2}, {"names": ("a", "b")}, [AxisPad(0, 2, 2), AxisPad(1, 1, 1)], (0,)),
    ],
)
def test_the_spec_that_arguments_give(widths, options, pads, fills):
    assert parse_pad(2, widths, **options) == (PadSpec(tuple(pads)), fills)


def test_an_unknown_name_and_torchs_order_at_rank_3():
    with pytest.raises(PadError, match="no axis 'c'"):
        parse_pad(2, {"c": 1}, names=("a", "b"))
    with pytest.raises(PadError, match=r"write \{-1: \(0, 1\), -2: \(2, 3\), -3: \(4, 5\)\}"):
        parse_pad(3, np.arange(6))


def test_copying_modes_ignore_the_value():
    assert anypad.pad(np.array([1], np.uint8), 1, "edge", value=300).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("widths", "options", "error", "words"),
    [
        (
            (1, 2, 3, 4),
            {},
            PadError,
            "torch's order (last axis first), write {-1: (1, 2), -2: (3, 4)}",
        ),
        ((1, 2, 3), {}, PadError, "flat list of 3 widths; give an integer"),
        ((1,) * 6, {}, PadError, "flat list of 6 widths; give an integer"),
        ((1, 2, 3, 4), {"axes": 0}, PadError, "torch's order"),
        ([], {}, PadError, "0 pairs of widths"),
        ({"rows": 1}, {}, TypeError, "an axis must be an integer"),
        ({-3: 1}, {}, PadError, "no axis -3"),
        (1, {"mode": "median"}, PadError, 'call anypad.compat.numpy.pad(x, widths, "median")'),
        (1, {"value": {0: (1, 2, 3)}}, PadError, "one fill or (before, after)"),
        (((1, 2),), {}, PadError, "1 pairs of widths for 2 axes"),
        (((1, 2, 3), (1, 2)), {}, PadError, "(before, after)"),
        (1.0, {}, TypeError, "must be an integer"),
        (True, {}, TypeError, "must be an integer"),
        ("12", {}, TypeError, "must be an integer"),
        (1, {"mode": "reflct"}, PadError, "the nearest is 'reflect'"),
        (1, {"mode": "mirror"}, PadError, "the nearest is 'reflect'"),
        (1, {"mode": "CIRCULAR"}, PadError, "the nearest is 'circular'"),
        (1, {"mode": 3}, TypeError, "one of the strings"),
        (1, {"mode": ["edge"]}, PadError, "1 modes for 2 axes"),
        (1, {"axes": (1, -1)}, PadError, "axis 1 is repeated"),
        ({2: 1}, {}, PadError, "no axis 2; use -2 to 1"),
        ({0: 1}, {"axes": 0}, PadError, "leave out axes="),
        ((-2, -1), {}, PadError, "would have -1 elements"),
        (2**62, {}, PadError, "overflows"),
        ((-2, 1), {"mode": "wrap"}, PadError, "cropped away"),
        (1, {"mode": "edge", "interior": 1}, PadError, "needs mode 'constant'"),
        (1, {"interior": -1}, PadError, "0 or more"),
        (1, {"interior": 1, "value": {0: (1, 2)}}, PadError, "two fills"),
        (1, {"value": (1, 2)}, PadError, "{axis: (before, after)}"),
        (1, {"value": "a"}, TypeError, "must be a number"),
    ],
)
def test_errors_quote_the_call_and_a_way_out(widths, options, error, words):
    out = np.full((4, 5), -1.0)
    with pytest.raises(error) as caught:
        anypad.pad(X, widths, out=out, **options)
    assert f"shape (2, 3) by {widths!r}" in str(caught.value)
    assert words in str(caught.value)
    assert (out == -1).all()


@pytest.mark.parametrize("x", [None, "abc", {1: 2}, iter([1]), scipy.sparse.eye_array(2)])
def test_what_is_no_array_is_refused(x):
    with pytest.raises(TypeError, match="must be an array or a list"):
        anypad.pad(x, 1)
