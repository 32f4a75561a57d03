import io
import math
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import tvm
from support.compiled import assert_same, compiled
from support.graphs import Graph, single_pad
from torch import nn
from tvm.relax.frontend.onnx import from_onnx as stock_from_onnx
from tvm.relax.frontend.onnx import onnx_frontend

import anypad.tvm

RUN_LIBRARIES = """
import sys
sys.modules["anypad"] = sys.modules["torch"] = None
import numpy as np, tvm
for name in sys.argv[1:]:
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module(f"{name}.so"), tvm.cpu())["main"]
    np.save(name, main(*map(tvm.runtime.tensor, np.load(f"{name}.npz").values())).numpy())
"""


def test_libraries_run_without_anypad(tmp_path):
    image = np.arange(32 * 32).reshape(32, 32).astype(np.int8)
    block = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    g = Graph()
    x, fill = g.input("x", np.int8, image.shape), g.input("fill", np.int8, [1])
    filled = g.model(g.op("Pad", x, [1] * 4, fill), np.int8, 2)
    g = Graph()
    x, pads = g.input("x", np.float32, [1, 3, "n"]), g.input("pads", np.int64, [6])
    given = g.model(g.op("Pad", x, pads, mode="wrap"), np.float32, 3)
    twos, wrapped = np.pad(image, 1, constant_values=2), np.pad(block, 2, "wrap")
    cases = {
        "stored_fill": (single_pad(image, [1] * 4, fill=[2]), [image], twos),
        "given_fill": (filled, [image, np.int8([2])], twos),
        "wrap": (single_pad(block, [2] * 6, "wrap"), [block], wrapped),
        "given_widths": (given, [block, np.full(6, 2)], wrapped),
    }
    for name, (model, inputs, _) in cases.items():
        built = tvm.compile(anypad.tvm.from_onnx(model), "llvm")
        built.export_library(str(tmp_path / f"{name}.so"))
        np.savez(tmp_path / name, *inputs)
    paths = [tmp_path / name for name in cases]
    subprocess.run([sys.executable, "-c", RUN_LIBRARIES, *paths], check=True, timeout=300)
    for name, (_, _, want) in cases.items():
        assert_same(np.load(tmp_path / f"{name}.npy"), want)


class CausalConv(nn.Conv1d):
    """Pads as SEANet does, with a width that is computed in floats."""

    def forward(self, x):
        n, (kernel,), (stride,) = x.shape[-1], self.kernel_size, self.stride
        frames = (n - stride) / stride + 1
        frames = frames.ceil().long() if torch.is_tensor(frames) else math.ceil(frames)
        return super().forward(F.pad(x, (kernel - stride, frames * stride - n), "reflect"))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = CausalConv(1, 2, 4, 2), CausalConv(2, 2, 6, 3)
        self.residual = CausalConv(2, 2, 3)

    def forward(self, x):
        x = self.first(x).relu()
        return self.last(x + self.residual(x))


def through_onnx(module, x):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "n"}}, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        file = io.BytesIO()
        torch.onnx.export(module, (x,), file, **options)
    return anypad.tvm.from_onnx(onnx.load_from_string(file.getvalue()))


def through_export(module, x):
    program = torch.export.export(module, (x,), dynamic_shapes=({2: torch.export.Dim.DYNAMIC},))
    return anypad.tvm.from_exported_program(program, unwrap_unit_return_tuple=True)


@pytest.mark.parametrize("bridge", [through_onnx, through_export])
def test_a_causal_encoder_at_every_remainder(bridge):
    torch.manual_seed(0)
    encoder = Encoder().eval().requires_grad_(False)
    run = compiled(bridge(encoder, torch.randn(1, 1, 48)), fuse=True)
    for length in [*range(8, 21), 1001]:
        x = torch.randn(1, 1, length)
        torch.testing.assert_close(torch.from_numpy(run(x)), encoder(x))


def test_tvms_own_importer_is_left_alone():
    model = single_pad(np.ones(3, np.float32), [1, 1], "reflect")
    before = stock_from_onnx(model)
    anypad.tvm.from_onnx(model)
    tvm.ir.assert_structural_equal(stock_from_onnx(model), before)


def test_a_missing_hook_is_named(monkeypatch):
    monkeypatch.delattr(onnx_frontend.ONNXGraphImporter, "_convert_operator")
    with pytest.raises(ImportError, match=r"`_convert_operator`.*supports TVM 0\.27"):
        anypad.tvm.from_onnx(single_pad(np.ones(3, np.float32), [1, 1]))


def test_the_example_in_the_docs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs/tvm.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "(1, 4, 10)\n"
