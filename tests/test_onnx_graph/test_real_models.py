"""Models that other tools wrote: ONNX's backend tests, torch's exporters, and users' reports."""

import importlib
import io

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case import node as backend_cases
from support import runtimes
from support.encodec import encoder, export
from support.graphs import Graph, op_types, single_pad

import anypad.onnx

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def run_fixed(model, target, feeds, **options):
    fixed = anypad.onnx.fix(model, target, **options)
    assert fixed.report.ok, fixed.report
    return [outputs[0] for outputs in runtimes.run_each(target, fixed.model, feeds)]


@pytest.mark.parametrize("target", runtimes.RUNTIMES)
def test_onnx_backend_cases(target):

    importlib.import_module("onnx.backend.test.case.node.pad")  # This registers its cases.
    cases = [c for c in backend_cases._NodeTestCases if c.model.graph.node[0].op_type == "Pad"]
    assert len(cases) >= 11
    for case in cases:
        ((inputs, (want,)),) = case.data_sets
        feed = {v.name: np.asarray(x) for v, x in zip(case.model.graph.input, inputs, strict=True)}
        (got,) = runtimes.run(target, anypad.onnx.fix(case.model, target).model, feed)
        np.testing.assert_array_equal(got, want, case.name, strict=True)


class Periodic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular")

    def forward(self, x):
        x = self.conv(x)
        x = torch.nn.functional.pad(x, (1, -x.size(-1) % 4, 0, 0), "replicate")
        return torch.nn.functional.pad(x, (0, x.size(-1) // 2, 2, 0), "reflect")


@pytest.fixture(scope="module", params=["torchscript", "dynamo"])
def exported(request):
    torch.manual_seed(0)
    module, example = Periodic().eval(), (torch.randn(1, 2, 5, 7),)
    if request.param == "dynamo":
        shapes = ({3: torch.export.Dim.DYNAMIC},)
        program = torch.onnx.export(module, example, dynamic_shapes=shapes, verbose=False)
        return module, program.model_proto, True
    options = {"input_names": ["x"], "dynamic_axes": {"x": {3: "n"}}, "dynamo": False}
    file = io.BytesIO()
    torch.onnx.export(module, example, file, **options)
    return module, onnx.load_from_string(file.getvalue()), False


@pytest.mark.parametrize("target", runtimes.RUNTIMES)
def test_both_torch_exporters(exported, target):
    module, model, has_stacks = exported
    inputs = [torch.randn(1, 2, 5, n) for n in (3, 4, 5, 6, 13)]
    results = run_fixed(model, target, [{"x": x.numpy()} for x in inputs], accept="frozen-reflect")
    for x, got in zip(inputs, results, strict=True):
        np.testing.assert_allclose(got, module(x).detach().numpy(), atol=1e-5)
    if has_stacks:
        assert f"{__file__}:" in anypad.onnx.check(model, target).findings[-1].source


def test_encodec_runs_on_stock_tvm():
    module = encoder()
    model = export(module)
    # The module extends a short input before it reflects, and the trace lost that branch.
    doubted = [f for f in anypad.onnx.fix(model, "tvm").report.findings if f.status != "runs"]
    assert {finding.status for finding in doubted} == {"unknown"}
    assert any("at n = 1 to 1920; export with `anypad convert`" in f.reason for f in doubted)
    inputs = [torch.randn(1, 1, n) for n in (2560, 2561, 3333)]
    results = run_fixed(model, "tvm", [{"x": x.numpy()} for x in inputs], dims={"n": (1921, None)})
    for x, got in zip(inputs, results, strict=True):
        np.testing.assert_allclose(got, module(x).detach().numpy(), atol=1e-5)
    # A stated range reaches through every convolution, and proves each reflect narrow enough.
    assert not anypad.onnx.check(model, "onnxruntime", dims={"n": (100, 96000)}).ok
    assert anypad.onnx.check(model, "onnxruntime", dims={"n": (4000, 96000)}).ok


ROW = np.array([1, 2, 3], np.float32)


@pytest.mark.parametrize("target", runtimes.RUNTIMES)
@pytest.mark.parametrize(
    ("x", "model", "want"),
    [
        (ROW, single_pad(ROW, [0, 5], "reflect"), [1, 2, 3, 2, 1, 2, 3, 2]),
        (ROW, single_pad(ROW, [1, 1], "wrap"), [3, 1, 2, 3, 1]),
        (ROW[None], single_pad(ROW[None], [1, 2], axes=[1], opset=18), [[0, 1, 2, 3, 0, 0]]),
    ],
    ids=["onnxruntime#20801", "openvino#37772", "tvm#20150"],
)
def test_user_reports(x, model, want, target):
    assert run_fixed(model, target, [{"x": x}])[0].tolist() == want


@pytest.mark.parametrize("target", runtimes.RUNTIMES)
def test_a_cropping_pad_stays_apart_from_its_convolution(target):
    """onnxscript#2838"""
    g, x = Graph(), np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
    crop = g.op("Pad", g.input("x", x.dtype, x.shape), [0, 0, -1, -1, 0, 0, 0, 0])
    model = g.model(g.op("Conv", crop, np.ones((1, 1, 3, 3), np.float32)), x.dtype, 4)
    assert op_types(anypad.onnx.fix(model, target).model) == ["Pad", "Conv"]
    assert run_fixed(model, target, [{"x": x}])[0].tolist() == [[[[108, 117], [153, 162]]]]
