"""The reference for convolutions and pools, against torch, JAX and ONNX's own examples."""

import importlib
import random

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import helper
from onnx.backend.test.case import node as backend_cases

from anypad import PadError
from anypad.onnx_graph.reference import windows


def meaning(op, *operands, outputs=1, **attributes):
    node = helper.make_node(op, [], ["y", "places"][:outputs], **attributes)
    return windows.run(node, [np.asarray(x) for x in operands])[0]


def assert_close(got, want):
    np.testing.assert_allclose(got, np.asarray(want), 1e-5, 1e-5, strict=True)


class Draw:
    def __init__(self, seed):
        self._rng, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.rank = seed % 3 + 1
        self.kernel, self.strides = self.each(1, 2, 3, 4), self.each(1, 2, 3)
        self.dilations = self.each(1, 1, 2)
        self.x = self.array(2, 4, *self.each(7, 8, 9))
        self.window = {"kernel_shape": self.kernel, "strides": self.strides}
        self.dilated = self.window | {"dilations": self.dilations}

    def each(self, *choices):
        return [self._rng.choice(choices) for _ in range(self.rank)]

    def under(self, limits):
        return [self._rng.randrange(limit) for limit in limits]

    def array(self, *shape):
        return self._numbers.integers(-9, 0, shape).astype(np.float32)


@pytest.mark.parametrize("seed", range(45))
def test_against_torch(seed):
    d = Draw(seed)
    x, rank, ceil = torch.tensor(d.x), d.rank, bool(seed % 2)
    pads = d.under(k // 2 + 1 for k in d.kernel)
    given = {"pads": pads * 2, "ceil_mode": ceil}

    pool = getattr(F, f"max_pool{rank}d")
    most, places = pool(x, d.kernel, d.strides, pads, d.dilations, ceil, return_indices=True)
    got = meaning("MaxPool", x, outputs=2, **d.dilated, **given)
    # torch counts within a channel, and ONNX through the whole tensor.
    planes = torch.arange(8).reshape(2, 4, *[1] * rank) * x[0, 0].numel()
    assert_close(got[0], most)
    assert_close(got[1], places + planes)

    for counted in (False, True):
        want = getattr(F, f"avg_pool{rank}d")(x, d.kernel, d.strides, pads, ceil, counted)
        assert_close(
            *meaning("AveragePool", x, count_include_pad=counted, **d.window, **given), want
        )

    w, bias = torch.tensor(d.array(4, 2, *d.kernel)), torch.tensor(d.array(4))
    given = {"pads": pads * 2, "group": 2, **d.dilated}
    want = getattr(F, f"conv{rank}d")(x, w, bias, d.strides, pads, d.dilations, 2)
    assert_close(*meaning("Conv", x, w, bias, **given), want)
    zero, q = np.int8(-3), (x.to(torch.int8) - 3, w.to(torch.int8))
    assert_close(*meaning("ConvInteger", *q, zero, **given), (want - _along(bias, rank)).int())

    more = d.under(d.strides)
    want = getattr(F, f"conv_transpose{rank}d")(x, w, bias, d.strides, pads, more, 2, d.dilations)
    assert_close(*meaning("ConvTranspose", x, w, bias, output_padding=more, **given), want)


def _along(bias, rank):
    return bias.reshape(-1, *[1] * rank)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("style", "jax_style"), [("SAME_UPPER", "SAME"), ("SAME_LOWER",) * 2])
def test_same_against_jax(seed, style, jax_style):
    d, lax = Draw(seed), jax.lax
    w, given = d.array(4, 2, *d.kernel), {"auto_pad": style, **d.dilated}
    window, strides, dilations = ((1, 1, *part) for part in (d.kernel, d.strides, d.dilations))

    def reduced(x, first, combine):
        return lax.reduce_window(x, first, combine, window, strides, jax_style, None, dilations)

    @jax.jit
    def peers(x):
        options = {"rhs_dilation": d.dilations, "feature_group_count": 2}

        def conv(x):
            return lax.conv_general_dilated(x, w, d.strides, jax_style, **options)

        # A transposed convolution is the gradient of the one that undoes its stride.
        large = np.zeros((2, 4, *np.multiply(x.shape[2:], d.strides)), np.float32)
        total = reduced(x, 0.0, lax.add)
        return {
            "Conv": conv(x),
            "ConvTranspose": jax.linear_transpose(conv, large)(x)[0],
            "MaxPool": reduced(x, -np.inf, lax.max),
            "AveragePool": total / reduced(np.ones_like(d.x), 0.0, lax.add),
            "LpPool": reduced(x * x, 0.0, lax.add) ** 0.5,
        }

    for op, want in peers(d.x).items():
        weights, groups = ([w], {"group": 2}) if "Conv" in op else ([], {})
        assert_close(*meaning(op, d.x, *weights, **groups, **given), want)


@pytest.mark.parametrize("op", ["Conv", "ConvInteger", "ConvTranspose", "QLinearConv"])
def test_onnx_backend_cases(op):
    importlib.import_module(f"onnx.backend.test.case.node.{op.lower()}")  # This registers them.
    cases = [c for c in backend_cases._NodeTestCases if c.model.graph.node[0].op_type == op]
    assert cases
    for case in cases:
        ((inputs, (want,)),) = case.data_sets
        assert_close(*windows.run(case.model.graph.node[0], list(map(np.asarray, inputs)))[0], want)


def test_a_window_with_no_data_has_no_maximum():
    with pytest.raises(PadError, match="holds no data"):
        meaning("MaxPool", np.ones((1, 1, 2), np.float32), kernel_shape=[2], pads=[2, 0])
