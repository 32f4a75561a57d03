"""The ways to declare sizes: from 0, as a sum or a product, and with torch's ShapesSpec."""

import pytest
import torch
from torch.export import Dim

import anypad
import anypad.torch
from anypad.capture.declarations import from_zero
from anypad.capture.tracing import capture


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None, z=None):
        return self.function(*(each for each in (x, y, z) if each is not None))


def signals(*lengths):
    return tuple(torch.randn(2, n) for n in lengths)


def lows(function, lengths, dims):
    shapes = tuple(dim and {1: dim} for dim in dims)
    captured = capture(Module(function), signals(*lengths), {}, shapes, {})
    return [span.low for span in captured.sizes.domain.spans.values()]


def joined(x, y):
    return torch.cat([x, y], 1)


def padded(x):
    return torch.nn.functional.pad(x, (1, 1))


@pytest.mark.parametrize(
    ("function", "lengths", "dims", "low"),
    [
        (joined, (5, 3), (Dim("past", min=0, max=64), None), 0),
        (joined, (5, 3), (Dim("past", min=0), None), 0),
        (joined, (0, 3), (Dim("past", min=0, max=64), None), 0),
        (joined, (5, 3), (Dim.DYNAMIC(min=0), None), 0),
        (joined, (5, 3), (Dim("past", min=1, max=64), None), 1),
        (joined, (5, 3), (Dim.DYNAMIC, None), 1),
        (padded, (5,), (Dim("n", min=0, max=64),), 0),
        (padded, (5,), (Dim("n"),), 1),
        (torch.relu, (5,), (Dim("n", max=64),), 1),
        (lambda x: x.amax(1), (5,), (Dim("n", max=64),), 1),
        (torch.relu, (5,), (from_zero(Dim("n", min=0, max=64)),), 0),
    ],
)
def test_where_a_range_starts(function, lengths, dims, low):
    assert lows(function, lengths, dims) == [low]


@pytest.mark.parametrize("example", [(5, 3), (0, 1)])
def test_a_mask_as_long_as_a_cache_and_its_new_tokens(example):
    module = Module(lambda past, x, mask: (joined(past, x) * mask).cumsum(1))
    shapes = {1: Dim("past", min=0, max=64)}, {1: Dim("n", min=1, max=16)}, {1: "past + n"}
    program = anypad.torch.export(module, signals(*example, sum(example)), dynamic_shapes=shapes)
    for past, n in [(0, 1), (1, 1), (0, 16), (64, 2)]:
        call = signals(past, n, past + n)
        torch.testing.assert_close(program.module()(*call), module(*call))


def test_tokens_as_many_as_a_grid_has_cells():
    module = Module(lambda rows, columns, x: x.view(2, rows.shape[1], columns.shape[1]).sum(1))
    shapes = {1: Dim("h", min=2, max=9)}, {1: Dim("w", min=2, max=9)}, {1: "h * w"}
    program = anypad.torch.export(module, signals(3, 4, 12), dynamic_shapes=shapes)
    call = signals(7, 2, 14)
    torch.testing.assert_close(program.module()(*call), module(*call))


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("n + 2", "is 4 in the example, but 'n \\+ 2' is 5"),
        ("n + m", "names 'm'"),
        ("n / 2", "cannot read 'n / 2'"),
        ("n +", "cannot read"),
    ],
)
def test_a_formula_that_does_not_fit_is_refused(formula, words):
    with pytest.raises(anypad.PadError, match=words):
        lows(joined, (3, 4), (Dim("n"), formula))


# ShapesSpec came with torch 2.14.
if torch.__version__ >= "2.14":

    def test_a_shapes_spec_is_refused_with_the_way_out():
        from torch.fx.experimental import dynamic_spec as specs

        spec = specs.ParamsSpec({"x": specs.TensorSpec([2, specs.ShapeVar("n", min=2, max=9)])})

        class Decorated(torch.nn.Module):
            @specs.dynamic_spec(spec)
            def forward(self, x):
                return padded(x)

        for module, shapes in [
            (Module(padded), spec),
            (Module(padded), specs.ShapesSpec(spec)),
            (Decorated(), None),
        ]:
            with pytest.raises(anypad.PadError, match=r"with torch\.export\.Dim"):
                anypad.torch.export(module, signals(5), dynamic_shapes=shapes)
