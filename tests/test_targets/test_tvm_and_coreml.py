import math
import subprocess
import sys

import coremltools as ct
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import tvm
from support.capturing import as_module
from support.converting import along, convert, noise, same, trouble
from support.stock_tvm import STOCK_CASES, exports, stock_is_right
from torch import nn

import anypad.coreml
import anypad.onnx
import anypad.tvm
from anypad.conversion import pipeline
from anypad.lowering.report import Status
from anypad.targets import target_named
from anypad.targets.coreml.evaluate import evaluate
from anypad.targets.coreml.hooks import program_of
from anypad.verify.worker import Worker

WITHOUT_ANYPAD = """
import sys; sys.modules["anypad"] = None
import numpy as np, tvm
main = tvm.relax.VirtualMachine(tvm.runtime.load_module("./model.so"), tvm.cpu())["main"]
np.save("y.npy", main(tvm.runtime.tensor(np.load("x.npy"))).numpy())
"""


class Codec(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 8, stride=4)
        self.lstm = nn.LSTM(3, 2, bidirectional=True) if recurrent else None
        self.eval().requires_grad_(False)

    def forward(self, x):
        n = x.size(-1)
        if n % 4:
            x = F.pad(x, (0, math.ceil(n / 4) * 4 - n))
        x = self.conv(F.pad(x, (4, 0), "circular"))
        return x if self.lstm is None else self.lstm(x.permute(2, 0, 1))[0]


def test_a_tvm_library_runs_without_anypad(tmp_path):
    converted = convert(module := Codec(False), "tvm", noise(1, 2, 8), **along(2, 5, 40))
    assert converted.report.ok
    converted.save(tmp_path / "model.so")
    np.save(tmp_path / "x.npy", x := noise(1, 2, 37))
    subprocess.run([sys.executable, "-c", WITHOUT_ANYPAD], cwd=tmp_path, check=True)
    assert same(np.load(tmp_path / "y.npy"), module(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[..., 2:] + x[..., :-2],
        lambda x: F.pad(x, (0, -x.size(-1) % 4), "replicate")[..., : x.size(-1)] * x,
        lambda x: torch.cat([x[..., -3:], x[..., 1::2]], -1),
    ],
    ids=["both ends", "back to the length", "a tail and a step"],
)
def test_tvm_crops_a_dynamic_axis_by_a_slice(function):
    assert convert(function, "tvm", noise(1, 2, 9), **along(2, 5, 20)).report.ok


def test_each_claim_about_tvms_own_importer():
    programs = [program for case in STOCK_CASES for program in exports(*case)]
    claims = [pipeline.check(pipeline.of_program(target_named("tvm"), p)).ok for p in programs]
    measured = []
    with Worker(300) as worker:  # TVM crashes on some.
        while len(measured) < len(programs):
            measured += [right is True for right in worker.stream(stock_is_right, len(measured))]
    assert claims == measured


def test_a_codec_with_an_lstm_is_verified_for_core_ml(tmp_path):
    options = {"compute_precision": ct.precision.FLOAT32, **along(2, 5, 40)}
    converted = convert(Codec(True), "coreml", noise(1, 2, 8), **options)
    assert converted.report.ok and isinstance(converted.model, ct.models.MLModel)
    assert "Apple's runtime was not run" in converted.report.basis
    converted.save(tmp_path / "model.mlpackage")
    assert (tmp_path / "model.mlpackage/Manifest.json").is_file()


def test_what_the_evaluator_lacks_is_unknown():
    (finding,) = trouble(convert(lambda x: x + torch.rand_like(x), "coreml", noise(4)).report)
    assert finding.status is Status.UNKNOWN and "cannot evaluate" in finding.reason


@pytest.mark.parametrize("way", ["module", "export", "trace"])
def test_token_ids_stay_integers_on_core_ml(way):
    module, ids = as_module(lambda ids: F.pad(ids, (1, 0), value=1)), torch.tensor([[50257, 2049]])
    if way == "module":
        model = convert(module, "coreml", ids, verify=False).model
    else:
        capture = torch.export.export if way == "export" else torch.jit.trace
        options = {"inputs": [ct.TensorType(shape=(1, 2))]}
        options["minimum_deployment_target"] = ct.target.iOS17
        model = anypad.coreml.convert(capture(module, (ids,)), **options)
        assert options["inputs"][0].dtype is None
    kind = model.get_spec().description.input[0].type.multiArrayType
    assert kind.dataType == kind.INT32
    assert evaluate(program_of(model), [ids.numpy()])[0].tolist() == [[1, 50257, 2049]]


@pytest.mark.parametrize("way", ["export", "trace"])
def test_a_sum_of_a_mask_stays_an_integer_on_core_ml(way):
    module, mask = as_module(lambda m: F.pad((m > 0).sum(-1), (1, 0))), torch.ones(1, 2051).int()
    capture = torch.export.export if way == "export" else torch.jit.trace
    inputs, ios = [ct.TensorType(shape=mask.shape)], ct.target.iOS17
    program = capture(module, (mask,))
    model = anypad.coreml.convert(program, inputs=inputs, minimum_deployment_target=ios)
    assert evaluate(program_of(model), [mask.numpy()])[0].tolist() == [0, 2051]


def test_tvm_keeps_the_factor_of_add_and_sub():
    def scaled(x):
        return torch.add(x, x.sin(), alpha=3), torch.sub(x, 2, alpha=0.5), x.add(x, alpha=-2)

    assert convert(scaled, "tvm", noise(2, 5)).report.ok


def test_tvm_takes_a_guarded_file_and_unnamed_axes_of_different_lengths():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 19]>
        g (float[?, ?, n] x) => (float[?, ?, ?] y) <int64[6] w = {0, 0, 4, 0, 0, 4}>
        { y = Pad<mode = "reflect">(x, w) }""")
    guarded = anypad.onnx.fix(model, "onnxruntime", dims={"n": (8, 64)}).model
    built = tvm.compile(anypad.tvm.from_onnx(guarded), "llvm")
    main = tvm.relax.VirtualMachine(built, tvm.cpu())["main"]
    x = noise(2, 3, 9)
    assert same(main(tvm.runtime.tensor(x.numpy())).numpy(), F.pad(x, (4, 4), "reflect"))
    with pytest.raises(Exception, match="axis 2 of x must be from 8 to 64"):
        main(tvm.runtime.tensor(noise(2, 3, 7).numpy()))
