"""A mode for each side of an axis. Each border reads the data as if the other were not there."""

import itertools

import numpy as np
import pytest
import torch

import anypad
from anypad.core.spec import MODES

PAIRS = list(itertools.product(MODES, MODES))


def by_numpy(x, axis, widths, modes, fills=(0, 0)):
    """From two calls of NumPy's pad, which shares no code with anypad."""
    sides = []
    for pair, mode, fill in zip([(widths[0], 0), (0, widths[1])], modes, fills, strict=True):
        options = {"constant_values": fill} if mode == "constant" else {}
        table = [pair if i == axis else (0, 0) for i in range(x.ndim)]
        sides.append(np.pad(x, table, mode, **options))
    return np.concatenate([sides[0].take(np.arange(widths[0]), axis), sides[1]], axis)


@pytest.mark.parametrize("modes", PAIRS, ids="-".join)
def test_values_corners_out_and_gradients(modes):
    for shape, widths in [((3, 4), (2, 1)), ((1, 2), (5, 7)), ((40, 50), (1, 1)), ((3, 4), (0, 9))]:
        x = np.arange(np.prod(shape)).reshape(shape)
        want = by_numpy(x, 0, widths, modes, (-1, -2))
        want = by_numpy(want, 1, widths, modes[::-1], (-3, -4))
        mode, value = {0: modes, -1: modes[::-1]}, {0: (-1, -2), 1: (-3, -4)}
        out = np.empty_like(want)
        assert anypad.pad(x, widths, mode, value=value, out=out) is out
        np.testing.assert_array_equal(out, want)

        upstream = np.random.default_rng(0).integers(0, 9, want.shape).astype("f4")
        sums = np.bincount(want[want >= 0], upstream[want >= 0], x.size)

        def padded(tensor, widths=widths, mode=mode, value=value):
            return anypad.pad(tensor, widths, mode, value=value)

        tensor = torch.tensor(x, dtype=torch.float32, requires_grad=True)
        by_operators, pull_back = torch.func.vjp(padded, tensor)
        assert padded(tensor).tolist() == by_operators.tolist() == want.tolist()
        (by_kernel,) = torch.autograd.grad(padded(tensor), tensor, torch.tensor(upstream))
        assert by_kernel.flatten().tolist() == sums.tolist()
        assert torch.equal(pull_back(torch.tensor(upstream))[0], by_kernel)


@pytest.mark.parametrize("modes", PAIRS, ids="-".join)
def test_a_crop_leaves_the_other_sides_mode_and_a_region_sees_both(modes):
    x = np.arange(1, 6)
    for widths, mode in [((-2, 4), modes[1]), ((4, -2), modes[0])]:
        assert anypad.pad(x, widths, {0: modes}).tolist() == anypad.pad(x, widths, mode).tolist()
    endless = by_numpy(x, 0, (20, 20), modes)
    for start, stop in [(-20, 25), (-9, -2), (-3, 2), (1, 3), (3, 14), (11, 19)]:
        tile = anypad.region(x, {0: (start, stop)}, {0: modes})
        assert tile.tolist() == endless[start + 20 : stop + 20].tolist()


def test_the_helpers_and_each_way_to_write_it():
    x, want = np.array([1, 2, 3]), [3, 2, 1, 2, 3, 3, 3]
    for mode in ({0: ("reflect", "edge")}, {-1: ["reflect", "replicate"]}, [("reflect", "edge")]):
        assert anypad.pad(x, 2, mode).tolist() == want
        assert anypad.pad_to(x, 7, side="both", mode=mode).tolist() == want
        assert anypad.pad_same(x, 5, mode=mode).tolist() == want
        assert anypad.torch.Pad(2, mode)(torch.tensor(x)).tolist() == want


def test_explain_spells_it_for_anypad_alone():
    found = anypad.explain(2, {0: ("constant", "edge")}, shape=3, value=7)
    assert list(found.calls) == ["anypad"]
    x = np.array([1, 2, 3])
    assert eval(found.calls["anypad"], {"anypad": anypad, "x": x}).tolist() == [7, 7, 1, 2, 3, 3, 3]


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (3, {"mode": {0: ("edge", "wrap", "edge")}}, "one mode or .mode before, mode after."),
        (3, {"mode": ("edge", "wrap")}, "{axis: .mode before, mode after.}"),
        (3, {"mode": {0: ("edge", "mirror")}}, "nearest is 'reflect'"),
        (3, {"mode": {0: ("constant", "edge")}, "interior": 1}, "needs mode 'constant'"),
        (0, {"mode": {0: ("constant", "edge")}}, "mode 'edge' has nothing to copy"),
    ],
)
def test_what_is_refused(length, options, message):
    with pytest.raises(anypad.PadError, match=message):
        anypad.pad(np.ones(length), 1, **options)
