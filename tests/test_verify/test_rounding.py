"""A right file is not refused for its rounding, and a wrong border is still caught."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # registers the operators of a quantized export
import torch.nn.functional as F
from support import runtimes
from support.converting import along, noise, trouble
from support.graphs import parse
from support.verifying import verified
from torch import nn

import anypad
from anypad.lowering.report import Status
from anypad.onnx_graph import files
from anypad.onnx_graph.reference.evaluator import Evaluator
from anypad.onnx_graph.reference.precision import in_float32
from anypad.verify.modules.precision import in_float16, in_float64

DEPTH = 12


def built_for(module, x, **options):
    return anypad.convert(module.eval(), (x,), "onnxruntime", verify=False, **options)._built


def is_widened(report):
    return any("own rounding error" in note for note in report.notes)


def with_one_edge_pad(built, number):
    """A reflection of width 1 and an edge pad differ by one element of the source."""
    proto = copy.deepcopy(built.loaded.proto)
    pad = [node for node in proto.graph.node if node.op_type == "Pad"][number]
    (mode,) = pad.attribute
    assert mode.s == b"reflect"
    mode.s = b"edge"
    return replace(built, loaded=files.Loaded(proto))


class Quantized(nn.Module):
    def forward(self, x):
        step = 1 / 32, 0, -128, 127, torch.int8
        operators = torch.ops.quantized_decomposed
        return operators.dequantize_per_tensor(operators.quantize_per_tensor(x, *step), *step)


def deep(*after):
    torch.manual_seed(0)
    blocks = (
        [nn.Conv1d(32, 32, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(4, 32), nn.SiLU()]
        for _ in range(DEPTH)
    )
    return nn.Sequential(*(layer for block in blocks for layer in (*block, *after)))


@pytest.fixture(scope="module", params=["float16", "int8"])
def rounding(request):
    if request.param == "int8":
        return built_for(deep(Quantized())[:16], noise(1, 32, 64), **along(2, 16, 256))
    return built_for(deep().half(), noise(1, 32, 64).half(), **along(2, 16, 256))


def test_a_right_file_is_ok(rounding):
    report = verified(rounding)
    assert report.ok, trouble(report)


@pytest.mark.parametrize("layer", [0, 2, -1])
def test_a_border_that_is_wrong_by_one_element_is_caught(rounding, layer):
    mutant = replace(with_one_edge_pad(rounding, layer), options=None)
    (finding,) = trouble(verified(mutant))
    assert finding.status is Status.WRONG


class Cancelling(nn.Module):
    """It adds a large number to each term of a sum, and takes their total away again."""

    def __init__(self, large):
        super().__init__()
        self.large = large

    def forward(self, x):
        x = F.pad(x, (1, 1), "reflect")
        return (x + self.large).sum(1) - self.large * x.size(1)


def test_an_ill_conditioned_model_gets_the_tolerance_that_it_needs():
    built = built_for(Cancelling(1e3), noise(1, 256, 40))
    report = verified(built)
    assert report.ok and is_widened(report), trouble(report)
    (finding,) = trouble(verified(replace(with_one_edge_pad(built, 0), options=None)))
    assert finding.status is Status.WRONG


def test_a_tolerance_that_would_check_nothing_is_unknown():
    (finding,) = trouble(verified(built_for(Cancelling(1e6), noise(1, 256, 40))))
    assert finding.status is Status.UNKNOWN and "would check nothing" in finding.reason


def test_other_precisions_leave_the_module_as_it_was():
    module, x = nn.LSTM(4, 4).eval(), noise(5, 1, 4)
    with torch.no_grad():
        own, fine, coarse = (run(x)[0] for run in (module, in_float64(module), in_float16(module)))
        assert (fine.dtype, module.weight_hh_l0.dtype) == (torch.float64, torch.float32)
        assert 0 < (own - fine).abs().max() < 1e-6 < (own - coarse).abs().max() < 1e-2
        assert torch.equal(module(x)[0], own)


def test_a_finer_run_does_not_round_to_steps_but_still_clips():
    x = torch.tensor([0.01, -0.3, 100])
    assert in_float64(Quantized())(x).tolist() == pytest.approx([0.01, -0.3, 127 / 32])
    fake = in_float64(lambda x: torch.fake_quantize_per_tensor_affine(x, 1 / 32, 0, -128, 127))
    model = parse("""g (float[3] x) => (float[3] y) <float s = {0.03125}, int8 z = {0}>
        { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }""")
    (y,) = Evaluator(in_float32(files.load(model))).run({"x": x.numpy()}).outputs
    for found in (y, fake(x)):
        np.testing.assert_allclose(found, [0.01, -0.3, 127.5 / 32], 1e-6)


def test_an_onnx_file_in_16_bits_may_round_as_much_as_its_own_meaning_does():
    def model(mode):
        return parse(f"""g (float16[n] x) => (float16[?] y)
            <int64[2] w = {{1, 1}}, float k = {{40}}>
            {{ p = Pad<mode = "{mode}">(x, w)  large = Cast<to = 10>(k)  a = Add(p, large)
               b = Pad(a, w)  c = Sub(b, large)  y = Identity(c) }}""")

    onnx.checker.check_model(model("reflect"))
    options = {"target": "openvino", "dims": {"n": (30, 60)}}
    report = runtimes.verify(model("reflect"), **options)
    assert report.ok and is_widened(report)
    assert not runtimes.verify(model("reflect"), model("edge"), **options).ok
