import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.capturing import along_last_axis, assert_right

import anypad


def fill_is_a_size(x):
    return F.pad(x, (1, 2), value=x.size(-1))


def scale_is_a_size(x):
    x = x.transpose(1, 2)[None] / 40
    return F.scaled_dot_product_attention(x, x, x, scale=x.size(2) ** -0.5)


def box_from_the_end(x):
    shift = 2 if x.size(-1) > 8 else 0
    y = x.clone()
    y[:, 1:, -5:-shift] = 7
    y[:, :1, -shift:] = -1.5
    return y


def flattens_a_corner(x):
    n = min(x.size(-1), 6)
    return torch.arange(36.0).view(6, 6)[:n, :n].flatten() + x.sum()


def squeezes_a_last_axis(x):
    return x.transpose(0, 2)[: x.size(-1) // 4].squeeze(-1)


def counts_down_in_numpy(x):
    return x + len(np.arange(0, x.size(-1), -1))


def asks_about_its_own_mask(x):
    mask = F.pad(torch.ones_like(x), (0, 3))
    scores = (1 - mask) * -1e4
    scores[mask == 2] = 1e4
    return x * 2 if (scores > 0).any() else x + 1


@pytest.mark.parametrize(
    "function",
    [
        fill_is_a_size,
        scale_is_a_size,
        box_from_the_end,
        flattens_a_corner,
        squeezes_a_last_axis,
        counts_down_in_numpy,
        asks_about_its_own_mask,
    ],
)
def test_what_torch_would_fix_stays_symbolic(function):
    assert_right(function, 12, low=4, high=20)


def test_a_mask_that_was_written_to_is_no_constant():
    def forward(x):
        mask = torch.zeros_like(x)
        mask[..., :1] = x[..., :1]
        return x * 2 if (mask > 0).any() else x + 1

    with pytest.raises((anypad.PadError, RuntimeError), match="data-dependent"):
        along_last_axis(forward, 12)


def test_a_write_through_a_flattened_view_is_kept():
    def forward(x):
        y = x.clone()
        y[..., :6].flatten().zero_()  # It is a view, and not a copy, at length 6 alone.
        return y

    module, program, _ = along_last_axis(forward, 6, low=6)
    x = torch.ones(1, 2, 6)
    assert torch.equal(program.module()(x), module(x))


@pytest.mark.parametrize(
    ("test", "advice"),
    [
        (lambda n: 10 < n < 30, "n from 11 to 29"),
        (lambda n: n % 4 == 0, "n from 4 to 40 in steps of 4"),
        (lambda n: n == 12, "n of 12"),
    ],
)
def test_a_line_is_announced_once_with_a_range_that_works(test, advice):
    def forward(x):
        for _ in range(3):
            x = x.sin() if test(x.size(-1)) else x.cos()
        return x

    (doubt,) = along_last_axis(forward, 12)[2]
    assert doubt.endswith(f"it would be right for {advice}")
