"""Operators that torch's exporter drops at a symbolic size. They share one conversion."""

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from support.converting import along, convert, noise
from torch import nn


class Dropped(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.ConvTranspose1d(2, 2, 3, 2, 1).requires_grad_(False)

    def forward(self, x):
        n, tokens = x.size(-1), x.transpose(1, 2)
        heads = tokens.expand(2, 3, 1, -1, -1)
        scale = min(32 / n, 1.7)
        return {
            "roll": x.roll(n // 3 - 9, -1),
            "long_roll": x.roll(11, -1),
            "average": F.adaptive_avg_pool1d(x, 5),
            "maximum": F.adaptive_max_pool1d(x, 3),
            "transposed": self.up(F.avg_pool1d(x, 2, ceil_mode=True), output_size=[n]),
            "complex_pad": F.pad(torch.complex(x, x.flip(1)), (1, 2)).abs(),
            "three_axes": F.scaled_dot_product_attention(tokens, tokens, tokens),
            "five_axes": F.scaled_dot_product_attention(heads, heads, heads),
            "letterbox": F.pad(x, (0, round(n * scale) + int(n * scale))),
        }


def test_each_is_right_at_every_size():
    module = Dropped()
    converted = convert(module, "onnxruntime", noise(1, 2, 18), verify=False, **along(2, 4, 60))
    assert converted.report.ok
    session = onnxruntime.InferenceSession(converted.model.SerializeToString())
    for n in range(4, 61):
        x = noise(1, 2, n)
        results = session.run(None, {"x": x.numpy()})
        for got, (name, want) in zip(results, module(x).items(), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True, err_msg=f"{name} at {n}")
