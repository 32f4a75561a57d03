import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from support.converting import along, convert, noise, trouble
from torch import nn
from torch.export import Dim


def runner(converted):
    session = onnxruntime.InferenceSession(converted.model.SerializeToString())
    return lambda x: session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]


class Table(nn.Module):
    """As a vision transformer skips the resize of its positions at its native size."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", noise(1, 2, 16))
        self.mix = nn.Conv1d(2, 40, 3).requires_grad_(False)

    def forward(self, x):
        if x.size(-1) == 16:
            return self.mix(x - self.table)
        return self.mix(x + F.interpolate(self.table, x.size(-1), mode="linear"))


@pytest.mark.parametrize(("target", "example"), [("onnxruntime", 16), ("openvino", 20)])
def test_each_side_of_a_branch_gets_a_graph_and_the_weights_are_stored_once(target, example):
    module = Table()
    converted = convert(module, target, noise(1, 2, example), **along(2, 8, 40))
    assert converted.report.ok
    assert [tuple(each.dims) for each in converted.model.graph.initializer].count((40, 2, 3)) == 1
    run = runner(converted)
    for n in range(8, 41):
        np.testing.assert_allclose(run(noise(1, 2, n)), module(noise(1, 2, n)), atol=1e-5)
    with pytest.raises(Exception, match="must be from 8 to 40"):
        run(noise(1, 2, 41))


class Windows(nn.Module):
    """As Swin does, it drops its shift for good once it meets a small map."""

    def __init__(self):
        super().__init__()
        self.window, self.shift = 4, 2

    def forward(self, x):
        if min(x.shape) <= self.window:
            self.window, self.shift = min(x.shape), 0
        x = F.pad(x, (0, -x.size(1) % self.window)).roll(self.shift, 1)
        return x.view(x.size(0), -1, self.window).softmax(-1).flatten(1)


def test_a_module_that_changes_itself_converts_as_a_fresh_copy_runs():
    module, sizes = Windows(), ({0: Dim("h", min=4, max=12), 1: Dim("w", min=4, max=12)},)
    converted = convert(module, "onnxruntime", noise(4, 4), dynamic_shapes=sizes)
    assert not trouble(converted.report) and (module.window, module.shift) == (4, 2)
    run = runner(converted)
    for shape in np.ndindex(9, 9):
        x = noise(shape[0] + 4, shape[1] + 4)
        np.testing.assert_allclose(run(x), Windows()(x), atol=1e-6)


def in_chunks(x):
    starts = range(0, x.size(-1), 8)
    return torch.cat([x[..., start : start + 8].cumsum(-1) for start in starts], -1)


def test_a_loop_over_chunks_gets_a_graph_for_each_count():
    converted = convert(in_chunks, "onnxruntime", noise(1, 2, 12), verify=False, **along(2, 3, 24))
    assert converted.report.ok
    run = runner(converted)
    for n in range(3, 25):
        np.testing.assert_allclose(run(noise(1, 2, n)), in_chunks(noise(1, 2, n)), atol=1e-5)


def test_too_many_regions_are_announced_with_a_range_that_works():
    converted = convert(in_chunks, "onnxruntime", noise(1, 2, 12), verify=False, **along(2, 3, 900))
    (finding,) = trouble(converted.report)
    assert finding.reason.endswith("it would be right for n from 9 to 16")
    with pytest.raises(Exception, match="is refused"):
        runner(converted)(noise(1, 2, 17))
