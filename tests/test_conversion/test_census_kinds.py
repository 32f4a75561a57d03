"""Code from published models that once gave no file, or a false alarm."""

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch.export import Dim

import anypad
from anypad.capture.tracing import capture
from anypad.program.rewrites import rewritten

SIDES = ({2: Dim("h", min=4, max=9), 3: Dim("w", min=4, max=9)},)


class ResizesOddSides(torch.nn.Module):
    def forward(self, x):
        h, w = x.shape[2:]
        if h % 2 or w % 2:
            x = F.interpolate(x, (h + h % 2, w + w % 2), mode="bilinear").sin()
        return F.avg_pool2d(x, 2)


class MovesComplexData(torch.nn.Module):
    def forward(self, x):
        z = torch.view_as_complex(torch.stack([x, x.sin()], -1))[0]
        z = z.index_select(0, torch.tensor([1, 0]))[torch.tensor([0, 0, 1])]
        return torch.view_as_real(z.unsqueeze(-1).expand(-1, -1, -1, 2).repeat(2, 1, 1, 1))


class WritesThroughAView(torch.nn.Module):
    def forward(self, x):
        z = torch.complex(x, x)
        z[0].mul_(2)
        return z


def assert_right(module):
    example = (torch.randn(1, 2, 6, 7),)
    result = anypad.convert(module, example, "onnxruntime", dynamic_shapes=SIDES, verify=False)
    assert result.report.ok
    session = onnxruntime.InferenceSession(result.model.SerializeToString())
    for h, w in [(4, 4), (5, 8), (8, 5), (9, 9)]:
        x = torch.randn(1, 2, h, w)
        np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], module(x), atol=1e-5)


def test_a_branch_on_either_of_two_sizes():
    assert_right(ResizesOddSides().eval())


def test_complex_data_is_moved():
    assert_right(MovesComplexData().eval())


def test_a_complex_view_that_is_written_to_stays_a_view():
    module, x = WritesThroughAView(), torch.randn(1, 2, 6, 7)
    program = rewritten(capture(module, (x,), {}, SIDES, {})).program
    assert torch.equal(program.module()(x), module(x))
