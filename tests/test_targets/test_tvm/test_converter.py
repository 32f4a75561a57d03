"""`anypad.convert` for TVM, and what anypad says of TVM's own importer."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import tvm
from support.converting import Codec, along, convert, noise, same
from support.stock_tvm import STOCK_CASES, exports, stock_is_right

import anypad.onnx
import anypad.tvm
from anypad.conversion import pipeline
from anypad.targets import target_named
from anypad.verify.worker import Worker

WITHOUT_ANYPAD = """
import sys; sys.modules["anypad"] = None
import numpy as np, tvm
main = tvm.relax.VirtualMachine(tvm.runtime.load_module("./model.so"), tvm.cpu())["main"]
np.save("y.npy", main(tvm.runtime.tensor(np.load("x.npy"))).numpy())
"""


def test_a_tvm_library_runs_without_anypad(tmp_path):
    module = Codec(False)
    converted = convert(module, "tvm", noise(1, 2, 8), **along(2, 5, 40))
    assert converted.report.ok
    converted.save(tmp_path / "model.so")
    x = noise(1, 2, 37)
    np.save(tmp_path / "x.npy", x)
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
