"""A branch that only skips a resize is merged, since a resize to the same size changes nothing."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from support.capturing import along_last_axis, as_module, assert_right, export
from support.converting import along, convert, noise
from torch.export import Dim

SIDES = ({2: Dim("h", min=2, max=9), 3: Dim("w", min=2, max=9)},)
SETTINGS = [
    {"mode": "nearest"},
    {"mode": "nearest-exact"},
    {"mode": "bilinear", "align_corners": True},
    {"mode": "bilinear", "antialias": True},
    {"mode": "bicubic"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("example", [(4, 6), (5, 6)])
def test_a_resize_to_whole_patches_and_back(settings, example):
    def patches(x):
        h, w = x.shape[2:]
        was_resized = False
        if h % 2 or w % 3:
            x = F.interpolate(x, (h + h % 2, w + -w % 3), **settings)
            was_resized = True
        x = x.cumsum(-1)
        return F.interpolate(x, size=(h, w), **settings) if was_resized else x

    program, doubts = export(as_module(patches), (noise(1, 2, *example),), SIDES)
    assert not doubts
    run = program.module()
    for sides in itertools.product(range(2, 10), repeat=2):
        x = noise(1, 2, *sides)
        torch.testing.assert_close(run(x), patches(x))


def with_a_skip(x):
    y = F.interpolate(F.avg_pool1d(x, 2), scale_factor=2.0)
    if y.shape != x.shape:
        y = F.interpolate(y, x.shape[2:], mode="linear")
    return x + y


def padded_or_resized(x):
    if x.size(-1) < 9:
        x = F.interpolate(F.pad(x, (1, 2), value=5.0), 12)
    elif x.size(-1) > 12:
        x = F.interpolate(x, 12, mode="linear")[..., 1:]
    return x + 1


@pytest.mark.parametrize("function", [with_a_skip, padded_or_resized])
def test_it_is_right_at_every_size(function):
    assert_right(function, 12, low=4, high=24)


@pytest.mark.parametrize("settings", [{"scale_factor": 1.5}, {"size": 9, "mode": "area"}])
def test_other_resizes_are_announced(settings):
    def when_odd(x):
        return F.interpolate(x, **settings) if x.size(-1) % 2 else x

    *_, doubts = along_last_axis(when_odd, 12, low=4)
    assert "an arm calls interpolate" in doubts[0]


def test_a_target_with_one_graph_takes_every_size():
    assert convert(with_a_skip, "executorch", noise(1, 2, 12), **along(2, 4, 24)).report.ok
