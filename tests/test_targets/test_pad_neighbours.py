"""Pads that a runtime gets wrong only because of the operators that lead to them."""

import numpy as np
import pytest
from support import runtimes
from support.graphs import Graph

import anypad.onnx
from anypad.verify.compare import difference
from anypad.verify.tolerance import HALF

X = np.arange(8, dtype=np.float32).reshape(1, 2, 4) / 4 + 0.5
ONE, THREE = np.float32(1), np.float32(3)


def padded(write, fill=0):
    g = Graph(20)
    y = write(g, g.input("x", np.float32, list(X.shape)))
    return g.model(g.op("Pad", y, [0, 0, 0, 0, 0, 2], np.float32(fill)), np.float32, 3)


def is_right(runtime, model, original, x=X):
    got = runtimes.run(runtime, model, {"x": x})
    return not difference(got, runtimes.meaning(original, {"x": x}), HALF)


ELEMENTWISE = {
    "Exp": padded(lambda g, x: g.op("Exp", x)),
    "Exp, Relu": padded(lambda g, x: g.op("Relu", g.op("Exp", x))),
    "Clip": padded(lambda g, x: g.op("Clip", x, ONE, THREE)),
    "Relu, Add": padded(lambda g, x: g.op("Add", g.op("Relu", x), ONE)),
    "Relu, a negative fill": padded(lambda g, x: g.op("Relu", g.op("Relu", x)), -2),
    "Relu, Mul": padded(lambda g, x: g.op("Mul", g.op("Relu", x), THREE), 5),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_qnn_pads_before_an_elementwise_operator(name):
    model = ELEMENTWISE[name]
    assert not is_right("onnxruntime_qnn", model, model)
    assert not anypad.onnx.check(model, "ort-qnn").ok
    fixed = anypad.onnx.fix(model, "ort-qnn")
    assert fixed.report.ok and is_right("onnxruntime_qnn", fixed.model, model)


def test_zeros_behind_a_convolution_and_its_activation_stay_a_pad_on_qnn():
    weights, bias = np.ones((2, 2, 1), np.float32), np.ones(2, np.float32)
    model = padded(lambda g, x: g.op("Relu", g.op("Conv", x, weights, bias)))
    assert anypad.onnx.check(model, "ort-qnn").ok and is_right("onnxruntime_qnn", model, model)


@pytest.mark.parametrize("reduction", ["Size", "ReduceProd", "ReduceSum"])
def test_openvino_rounds_a_quotient_that_it_fuses_into_a_reduction(reduction):
    g = Graph(19)
    x = g.input("x", np.float32, [1, 2, "n"])
    count = g.op("Size", x)
    if reduction != "Size":
        count = g.op(reduction, g.op("Shape", x), keepdims=0)
    widths = g.vector([0, 0, g.op("Div", count, 4), 0, 0, 0])
    model = g.model(g.op("Pad", x, widths), np.float32, 3)
    data = [np.ones((1, 2, length), np.float32) for length in range(3, 7)]
    assert not all(is_right("openvino", model, model, each) for each in data)
    assert not anypad.onnx.check(model, "openvino").ok
    fixed = anypad.onnx.fix(model, "openvino", dims={"n": (3, 6)})
    assert all(is_right("openvino", fixed.model, model, each) for each in data)
    # The other two hide how large the dividend is, and OpenVINO divides in float32.
    assert fixed.report.ok == (reduction == "Size")


def test_a_dynamic_pad_behind_an_if_needs_a_verification_on_openvino():
    """Release 2026.5 reads uninitialised memory here, whose contents no test can rely on."""
    g = Graph(18)
    x = g.input("x", np.float32, [1, 2, "n"])
    arms = {}
    for name, operator in (("then_branch", "Abs"), ("else_branch", "Neg")):
        arm = Graph(18, g)
        arms[name] = arm.graph((arm.op(operator, x), np.float32, [None] * 3))
    y = g.op("Abs", g.op("If", g.op("Less", g.length(x, 2), 3), **arms))
    y = g.op("Slice", g.op("Pad", y, [0, 0, 0, 0, 0, 9]), [0], [-1], [2])
    model = g.model(g.op("Neg", y), np.float32, 3)
    (finding,) = anypad.onnx.fix(model, "openvino").report.findings
    assert finding.status == "unknown" and "behind an If" in finding.reason
    assert anypad.onnx.check(model, "onnxruntime").ok


@pytest.mark.parametrize("between", [lambda g, x: x, lambda g, x: g.op("Identity", x)])
def test_a_guard_does_not_let_onnx_runtime_make_a_slice_of_a_reversal(between):
    g = Graph(19)
    y = g.op("Pad", g.input("x", np.float32, ["n", 4]), [2, 0, 2, 0], mode="reflect")
    last = g.op("Sub", g.length(g.op("ReduceMax", y, [0]), 1), 1)
    reversal = between(g, g.op("Range", last, -1, -1))
    model = g.model(g.op("Gather", y, reversal, axis=1), np.float32, 2)
    fixed = anypad.onnx.fix(model, "onnxruntime", dims={"n": (4, 9)})
    x = np.arange(20, dtype=np.float32).reshape(5, 4)
    assert fixed.report.ok and is_right("onnxruntime", fixed.model, model, x)
    assert anypad.onnx.fix(fixed.model, "onnxruntime").model == fixed.model
