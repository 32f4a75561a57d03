"""The padding inside convolutions and pools. Conversions are slow, so one model holds many."""

import itertools

import coremltools as ct
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.coreml import Call, converted, counting, run

import anypad.coreml
from anypad.lowering.report import Status

FLOAT32 = {"compute_precision": ct.precision.FLOAT32}
every_rank = pytest.mark.parametrize(("how", "rank"), [("trace", 1), ("export", 2), ("trace", 3)])


def assert_like_eager(function, how, rank):
    model = converted(function, how, (1, 2, *[5] * (rank - 1), (5, 40)), **FLOAT32)
    for length in range(5, 11):
        x = -counting((1, 2, *[5] * (rank - 1), length))
        for index, (got, want) in enumerate(zip(run(model, x), function(x), strict=True)):
            assert got.shape == want.shape, (index, length)
            np.testing.assert_allclose(got, want, 1e-5, err_msg=f"output {index} at {length}")


@every_rank
def test_output_padding_and_same(how, rank):
    transposed, conv = (getattr(F, f"conv{name}{rank}d") for name in ("_transpose", ""))
    odd, even = (counting((2, 1, *[k] * rank)) for k in (3, 4))
    bias, uneven = torch.tensor([0.5, -7]), (2, 0, 1)[:rank]

    def layers(x):
        grown = [transposed(x, odd, bias, 2, padding, 1, groups=2) for padding in (0, 1, 2)]
        return (
            *grown,
            transposed(x, even, None, 3, 1, uneven, dilation=2),
            *(conv(x, even, bias, 1, "same", dilation, 2) for dilation in (1, 3)),
        )

    assert_like_eager(layers, how, rank)


@every_rank
def test_ceil_mode(how, rank):
    most, mean = (getattr(F, f"{name}_pool{rank}d") for name in ("max", "avg"))
    windows = (1, 2, 0), (2, 2, 1), (3, 2, 1), (3, 3, 1), (2, 3, 0)

    def pools(x):
        means = itertools.product(windows, (False, True))
        return (
            *(most(x, *window, ceil_mode=True) for window in windows),
            most(x, 2, ceil_mode=True),
            *(mean(x, *window, True, counted) for window, counted in means),
        )

    assert_like_eager(pools, how, rank)


def test_verify_sees_the_window_that_coremltools_alone_keeps():
    def pool(x):
        return F.max_pool1d(x, 1, 2, ceil_mode=True)

    model = converted(pool, "trace", (1, 2, 6), tool=ct)
    assert tuple(model.get_spec().description.output[0].type.multiArrayType.shape) == (1, 2, 4)
    assert anypad.coreml.verify(model, Call(pool)).findings[0].status is Status.WRONG
