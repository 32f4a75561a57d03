"""A size that is computed in floats is what Python computes, in the order that it was written."""

import math

import pytest
import torch
from torch.export import Dim

import anypad.torch

WIDTHS = {
    "two factors": lambda n: int(n * 0.7 * 10) - 6 * n,
    "a factor of a sum": lambda n: math.ceil((n / 3 + 1) * 0.3 * 10) - n + 1,
    "like terms": lambda n: math.ceil(n * 0.1 + n * 0.2),
    "two constants": lambda n: int((n / 10 + 0.7) + 0.1),
    "windows": lambda n: int((4 * n * n) / (n * n / 0.5)),
}


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_a_width_is_pythons_at_every_size(width):
    class Padded(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.pad(x, (0, width(x.shape[0])))

    shapes = ({0: Dim("n", min=2, max=120)},)
    program = anypad.torch.export(Padded(), (torch.ones(9),), dynamic_shapes=shapes).module()
    sizes = range(2, 121)
    assert [len(program(torch.ones(n))) - n for n in sizes] == [width(n) for n in sizes]
