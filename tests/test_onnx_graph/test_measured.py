"""Windows on OpenVINO and QNN are unknown outside the measured region, until they are verified."""

import numpy as np
import pytest
import torch
from support import runtimes
from support.graphs import Graph, op_types, parse, single_pad
from support.window_kinds import single_window

import anypad
import anypad.onnx
from anypad.lowering.report import Status

TARGETS = ("openvino", "ort-qnn")


def window(op, shape, kernel, stride=1, pad=0, dilation=1, group=1, **attributes):
    rank, channels = len(shape) - 2, shape[1]
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 0, shape).astype(np.float32)
    given = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, **attributes}
    if "auto_pad" not in given:
        given["pads"] = [pad] * 2 * rank
    operands = []
    if "Conv" in op:
        given |= {"dilations": [dilation] * rank, "group": group}
        weights = rng.integers(-2, 3, (channels, channels // group, *[kernel] * rank))
        operands.append(weights.astype(np.float32))
    return single_window(op, x, None, operands, **given), x


IMAGE, AUDIO, VOLUME = (1, 4, 56, 56), (1, 4, 640), (1, 2, 8, 8, 8)
ORDINARY = {
    "a ResNet's stem": ("Conv", IMAGE, 7, 2, 3),
    "a ResNet's pool": ("MaxPool", IMAGE, 3, 2, 1),
    "a ResNet's shortcut": ("Conv", IMAGE, 1, 2),
    "a MobileNet's depthwise layer": ("Conv", IMAGE, 5, 2, 2, 1, 4),
    "Swin's patches": ("Conv", IMAGE, 4, 4),
    "a ViT's patches": ("Conv", (1, 3, 64, 64), 32, 32),
    "DeepLab's pyramid": ("Conv", IMAGE, 3, 1, 36, 36),
    "YOLO's pyramid": ("MaxPool", IMAGE, 13, 1, 6),
    "a last average": ("AveragePool", (1, 4, 7, 7), 7),
    "a codec's encoder": ("Conv", AUDIO, 16, 8, 4),
    "a codec's residual unit": ("Conv", AUDIO, 7, 1, 27, 9),
    "a codec's decoder": ("ConvTranspose", (1, 4, 20), 16, 8, 4),
    "wav2vec's positions": ("Conv", AUDIO, 128, 1, 64, 1, 2),
    "a U-Net's upsampling": ("ConvTranspose", IMAGE, 2, 2),
    "a 3-D U-Net's layer": ("Conv", VOLUME, 3, 1, 1),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("layer", ORDINARY)
def test_ordinary_layers_are_inside_and_run(layer, target):
    model, x = window(*ORDINARY[layer])
    assert anypad.onnx.check(model, target).ok
    runtime = "onnxruntime_qnn" if target == "ort-qnn" else target
    (got,), (want,) = runtimes.run(runtime, model, {"x": x}), runtimes.meaning(model, {"x": x})
    np.testing.assert_allclose(got, want, rtol=0.005, atol=0.05)


RUN_TIME_WEIGHTS = """g (float[1,1,9] x, float[1,1,3] w) => (float[1,1,9] y) {
    y = Conv<pads = [1, 1]>(x, w)
}"""
OUTSIDE = {
    "kernel": window("Conv", (1, 1, 40, 40), 33, 1, 16)[0],
    "stride": window("MaxPool", (1, 1, 70, 70), 3, 65, 1)[0],
    "dilation": window("Conv", (1, 1, 9, 9), 3, 1, 70, 70)[0],
    "weights": parse(RUN_TIME_WEIGHTS),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", OUTSIDE)
def test_a_window_outside_is_unknown_until_it_is_verified(name, target):
    model = OUTSIDE[name]
    assert anypad.onnx.check(model, "onnxruntime").ok
    fixed = anypad.onnx.fix(model, target)
    assert fixed.model == model
    for report in (anypad.onnx.check(model, target), fixed.report):
        (finding,) = report.findings
        assert (finding.status, finding.unmeasured) == (Status.UNKNOWN, True)
        assert report.verified().ok


def test_weights_that_are_computed_from_constants_are_inside():
    model = parse("""g (float[1,1,9] x) => (float[1,1,9] y) <float[1,1,3] v = {1, 2, 3}> {
        w = Mul(v, v)
        y = Conv<pads = [1, 1]>(x, w)
    }""")
    assert anypad.onnx.check(model, "openvino").ok


def test_a_known_fault_is_traded_for_a_form_that_a_run_can_clear():
    model, _ = window("MaxPool", (1, 1, 69, 69), 70, 70, 1, ceil_mode=1)
    assert anypad.onnx.check(model, "openvino").findings[0].status is Status.WRONG
    fixed = anypad.onnx.fix(model, "openvino")
    assert not fixed.report.ok and fixed.report.verified().ok
    assert runtimes.verify(model, fixed.model, "openvino").ok


def test_a_run_clears_no_other_doubt():
    model, _ = window("Conv", (1, 1, 40, 40), 33, 1, 16)
    bfloat16 = 16
    model.graph.input[0].type.tensor_type.elem_type = bfloat16
    assert not anypad.onnx.check(model, "openvino").verified().ok


def test_a_pad_too_wide_to_be_merged_is_kept_apart():
    g = Graph()
    padded = g.op("Pad", g.input("x", np.float32, [1, 1, 9]), [0, 0, 20, 0, 0, 0])
    model = g.model(g.op("Conv", padded, np.ones((1, 1, 3), np.float32)), np.float32, 3)
    assert anypad.onnx.check(model, "openvino").findings[0].unmeasured
    fixed = anypad.onnx.fix(model, "openvino")
    assert fixed.report.ok and "Pad" not in op_types(fixed.model)


@pytest.mark.parametrize(("width", "ok"), [(2**23 - 1, True), (2**23, False)])
def test_a_border_too_wide_for_openvinos_remainders_is_unknown(width, ok):
    model = single_pad(np.ones(5, np.float32), [width, 0], "reflect")
    assert anypad.onnx.fix(model, "openvino").report.ok == ok


def test_convert_clears_it_by_its_verification():
    layer, example = torch.nn.Conv2d(1, 1, 33, padding=16), (torch.randn(1, 1, 40, 40),)
    assert not anypad.convert(layer, example, "openvino", verify=False).report.ok
    assert anypad.convert(layer, example, "openvino").report.ok
