"""`convert(static=...)`, on the real runtimes."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim
from typer.testing import CliRunner

import anypad
from anypad import PadError
from anypad.cli import app

TIME = Dim("time", min=4, max=24)


def network():
    torch.manual_seed(0)
    first, second = nn.Conv1d(2, 16, 3, 2, 1), nn.Conv1d(16, 16, 3, padding=1)
    norm = nn.GroupNorm(2, 16)
    nn.init.normal_(norm.bias)
    return nn.Sequential(first, norm, nn.ReLU(), second).eval()


def converted(target, static=True, time=TIME, **options):
    example = (torch.randn(1, 2, 9),)
    shapes = ({2: time},)
    return anypad.convert(
        network(), example, target, dynamic_shapes=shapes, static=static, **options
    )


def test_buckets_share_their_weights_and_refuse_other_lengths(tmp_path):
    result, module = converted("onnxruntime", [8]), network()
    assert result.report.ok and result.report.compared and result.buckets == [(8,), (24,)]
    for _ in range(2):  # The second replaces the first.
        result.save(tmp_path / "net.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"net.8.onnx", "net.onnx", "net.onnx.data"}
    assert (tmp_path / "net.onnx.data").stat().st_size == module[3].weight.nbytes
    sessions = [
        onnxruntime.InferenceSession(tmp_path / name) for name in ("net.8.onnx", "net.onnx")
    ]
    assert [(x.name, x.shape) for x in sessions[0].get_inputs()][1] == ("lengths", [1, 1])
    for length, expected in ((4, 0), (8, 0), (9, 1), (24, 1)):
        x = torch.randn(1, 2, length)
        bucket, feed = result.pad(x)
        (y,) = result.crop(sessions[bucket].run(None, feed))
        assert bucket == expected
        np.testing.assert_allclose(y, module(x).detach(), atol=1e-5)
    _, feed = result.pad(torch.randn(1, 2, 8))
    for length in (3, 9, -1, 2**40):
        with pytest.raises(Exception, match="out of data bounds"):
            sessions[0].run(None, feed | {"lengths": np.array([[length]])})
    with pytest.raises(PadError, match="lengths 25, but time was declared to be at most 24"):
        result.pad(torch.randn(1, 2, 25))
    (tmp_path / "net.8.onnx").write_text("the user's own")
    with pytest.raises(PadError, match="not part of a model that was saved under this name"):
        result.save(tmp_path / "net.onnx")


@pytest.mark.parametrize("target", ["ort-qnn", "ncnn"])
def test_one_file_is_right_at_every_size_on_a_target_of_fixed_shapes(target):
    report = converted(target).report
    assert report.ok and report.compared
    assert "Refused, as it should be: time=3; time=25." in report.notes


class Backwards(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(2, 2, bidirectional=True)

    def forward(self, x):
        return self.rnn(x.permute(2, 0, 1))[0].softmax(0)


class Attending(nn.Module):
    def forward(self, x):
        heads = x.mT.unflatten(-1, (2, 1)).transpose(1, 2)
        return nn.functional.scaled_dot_product_attention(heads, heads * 2, heads + 1)


@pytest.mark.parametrize(
    ("target", "module"),
    [
        ("tvm", Backwards),  # It is unrolled, and its fills are not finite.
        ("ncnn", Attending),  # Its mask is added to the scores.
        ("ort-qnn", lambda: nn.AdaptiveAvgPool1d(1)),  # No length can show a refusal, and no NaN.
    ],
)
def test_what_a_target_needs_written_its_own_way(target, module):
    torch.manual_seed(0)
    example, shapes = (torch.randn(1, 2, 3),), ({2: Dim("time", min=2, max=4)},)
    report = anypad.convert(module(), example, target, dynamic_shapes=shapes, static=True).report
    assert report.ok and "Refused, as it should be: time=1; time=5." in report.notes


def test_verification_sees_padding_that_leaks(monkeypatch):
    monkeypatch.setattr("anypad.program.masking.rules.windows._overhanging", lambda *_: [])
    with pytest.warns(anypad.PadWarning):
        assert not converted("onnxruntime").report.ok


@pytest.mark.parametrize(
    ("static", "time", "words"),
    [
        (True, Dim("time", min=4), "give the Dim of input.shape.2. a max"),
        ([32], TIME, "a bucket has the size 32, but time was declared to be at most 24"),
        ([(8, 8)], TIME, "a bucket is an integer, or one for each of"),
        (8, TIME, "static is True or a list of sizes"),
    ],
)
def test_bad_buckets(static, time, words):
    with pytest.raises(PadError, match=words):
        converted("onnxruntime", static, time)


def test_the_command(tmp_path):
    arguments = ["convert", f"{__file__}:network", "-i", "1,2,n", "--dim", "n=4:24", "--static"]
    arguments += ["--bucket", "8", "-t", "openvino", "-o", str(tmp_path / "net.onnx"), "--json"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    first, second, _ = json.loads(result.stdout)["written"]
    shapes = (onnx.load(path).graph.input[0].type.tensor_type.shape for path in (first, second))
    assert [shape.dim[2].dim_value for shape in shapes] == [24, 8]
