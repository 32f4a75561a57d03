"""Window operators that a target gets wrong only beside another operator."""

import numpy as np
import pytest
from support import runtimes
from support.graphs import Graph
from support.window_kinds import single_window

import anypad.onnx
from anypad.verify.compare import difference
from anypad.verify.tolerance import FLOAT, QUANTIZED

X = -np.arange(1, 61, dtype=np.float32).reshape(1, 2, 5, 6) / 10
WEIGHTS = np.arange(36, dtype=np.float32).reshape(2, 2, 3, 3)
FREE = [1, 2, "h", "w"]
KERNEL, HALVING = {"kernel_shape": [3, 3]}, {"strides": [2, 2]}
UPPER = {"auto_pad": "SAME_UPPER"}


def model_of(*steps, shape=X.shape, opset=19):
    g = Graph(opset)
    y = g.input("x", np.float32, list(shape))
    for step in steps:
        y = step(g, y)
    return g.model(y, np.float32, 4)


def op(name, *operands, **attributes):
    return lambda g, x: g.op(name, x, *map(g.stored, operands), **attributes)


STEPS = np.float32(0.05), np.uint8(128)
QUANTIZE = op("QuantizeLinear", *STEPS), op("DequantizeLinear", *STEPS)
PAD = op("Pad", np.array([0, 0, 1, 1] * 2))
COUNTING = {"count_include_pad": 1, **KERNEL}
ROUNDING_UP = op("AveragePool", ceil_mode=1, **COUNTING, **HALVING)


def quantized(*steps):
    return model_of(*QUANTIZE, *steps, *QUANTIZE)


def as_long(g, x):
    """Its data, filled to the shape that the target gives it."""
    return g.op("Expand", np.float32(1), g.op("Shape", x))


CASES = {
    "onnxruntime": {
        "quantized, ceil_mode": quantized(ROUNDING_UP),
        "quantized, dilations of 1": quantized(op("AveragePool", dilations=[1, 1], **KERNEL)),
        "a dropped window": model_of(
            op("MaxPool", kernel_shape=[2, 2], pads=[1] * 4, ceil_mode=1, **HALVING), as_long
        ),
        "SAME with output_padding": model_of(
            op("ConvTranspose", WEIGHTS, output_padding=[1, 1], **UPPER, **HALVING), as_long
        ),
        "output_padding past the stride": single_window(
            "ConvTranspose", X, None, [WEIGHTS], output_padding=[1, 1], dilations=[2, 2]
        ),
        "a whole output_shape": single_window(
            "ConvTranspose", X, None, [WEIGHTS], output_shape=[1, 2, 10, 12], **HALVING
        ),
    },
    "openvino": {
        "quantized, pads": quantized(op("AveragePool", pads=[1] * 4, **COUNTING)),
        "quantized, a Pad": quantized(PAD, op("AveragePool", **KERNEL)),
        "a Pad before SAME": model_of(PAD, op("Conv", WEIGHTS, **UPPER, **HALVING), shape=FREE),
        "a Pad before a crop": model_of(PAD, op("ConvTranspose", WEIGHTS, pads=[2] * 4, **HALVING)),
        "a Pad before a crop by SAME": model_of(
            PAD, op("ConvTranspose", WEIGHTS, **UPPER, **HALVING), shape=["n", 2, 5, 6]
        ),
    },
}


def is_right(target, model, original):
    share = QUANTIZED if "QuantizeLinear" in str(original) else FLOAT
    try:
        got = runtimes.run(target, model, {"x": X})
    except runtimes.RuntimeFailure:
        return False
    return not difference(got, runtimes.meaning(original, {"x": X}), share)


@pytest.mark.parametrize(("target", "name"), [(t, name) for t in CASES for name in CASES[t]])
def test_it_is_found_and_mended(target, name):
    model = CASES[target][name]
    assert not is_right(target, model, model) and not anypad.onnx.check(model, target).ok
    fixed = anypad.onnx.fix(model, target)
    assert fixed.report.ok and is_right(target, fixed.model, model)


@pytest.mark.parametrize(
    ("target", "pool"),
    [("onnxruntime", ROUNDING_UP), ("openvino", op("AveragePool", pads=[1] * 4, **COUNTING))],
)
def test_verify_sees_a_wrong_border_that_a_later_average_hides(target, pool):
    steps = *QUANTIZE, pool, *QUANTIZE, op("Abs"), op("GlobalAveragePool")
    model = model_of(*steps, shape=(1, 2, 224, 224))
    assert runtimes.verify(model, None, target).findings[0].status == "silently wrong"
    assert runtimes.verify(model, anypad.onnx.fix(model, target).model, target).ok
