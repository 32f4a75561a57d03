"""The targets that are known from their source: what is said of each form, and how it is mended.

Neither can run here. So a rewrite is held to the same rules, and its values to ONNX Runtime.
"""

import numpy as np
import pytest
from support import runtimes
from support.graphs import parse, single_pad
from support.window_kinds import single_window

import anypad.onnx
from anypad.lowering.report import Status

X = (np.arange(60, dtype=np.float32) * 7 % 31 - 40).reshape(1, 2, 5, 6)
WEIGHTS = np.arange(36, dtype=np.float32).reshape(2, 2, 3, 3)
LONG = np.ones((1, 1, 16_385), np.float32)
RUNS, REFUSED, WRONG, UNKNOWN = Status.RUNS, Status.REFUSED, Status.WRONG, Status.UNKNOWN


def pool(op, kernel, stride, x=X, **attributes):
    rank = x.ndim - 2
    return single_window(op, x, kernel_shape=[kernel] * rank, strides=[stride] * rank, **attributes)


def conv(op, **attributes):
    return single_window(op, X, None, [WEIGHTS], strides=[2, 2], **attributes)


def fed(op, weights_fed, attributes=""):
    """With its weights or its bias as an input of the model."""
    weights, bias = "float[2,2,1,1] w", "float[2] b"
    given, stored = (weights, f"{bias} = {{1, 2}}")
    if not weights_fed:
        given, stored = (bias, f"{weights} = {{1, 2, 3, 4}}")
    return parse(f"""g (float[1,2,5,6] x, {given}) => (float[1,2,?,?] y) <{stored}> {{
        y = {op}<strides = [2, 2]{attributes}>(x, w, b)
    }}""")


# Each is a model, its status, and whether `fix` mends it.
CASES = {
    "tensorrt": {
        "ceil_mode": (pool("MaxPool", 3, 2, ceil_mode=1), RUNS, True),
        "a late last window": (pool("MaxPool", 2, 2, pads=[1] * 4, ceil_mode=1), WRONG, True),
        "ceil_mode with VALID": (pool("MaxPool", 2, 2, auto_pad="VALID", ceil_mode=1), WRONG, True),
        "SAME with pads": (conv("Conv", auto_pad="SAME_UPPER", pads=[0] * 4), REFUSED, True),
        "VALID with output_padding": (
            conv("ConvTranspose", auto_pad="VALID", output_padding=[1, 1]),
            WRONG,
            True,
        ),
        "SAME with output_padding": (
            conv("ConvTranspose", auto_pad="SAME_UPPER", output_padding=[1, 1]),
            WRONG,
            True,
        ),
        "a fed bias": (fed("ConvTranspose", False, ", output_padding = [1, 1]"), WRONG, True),
        "uneven padding that counts": (
            pool("AveragePool", 3, 2, pads=[0, 0, 1, 1], count_include_pad=1),
            UNKNOWN,
            True,
        ),
        "LpPool": (pool("LpPool", 3, 2, pads=[1] * 4), RUNS, True),
        "LpPool, p = 3": (pool("LpPool", 3, 2, p=3), REFUSED, False),
        "LpPool over one axis": (pool("LpPool", 3, 2, X[0]), REFUSED, False),
        "LpPool, ceil_mode": (pool("LpPool", 3, 2, ceil_mode=1), UNKNOWN, True),
        "a pool of uint8": (pool("MaxPool", 2, 2, (X + 40).astype(np.uint8)), REFUSED, False),
        "four axes": (
            single_window("Conv", X[..., None, None], None, [WEIGHTS[..., None, None]]),
            REFUSED,
            False,
        ),
        "rank 9": (single_pad(np.ones([1] * 9, np.float32), [1] * 18), REFUSED, False),
    },
    "ort-coreml": {
        "even pads": (conv("ConvTranspose", pads=[1] * 4), RUNS, True),
        "pads by side": (conv("ConvTranspose", pads=[0, 0, 1, 1]), REFUSED, True),
        "pads by axis": (conv("ConvTranspose", pads=[0, 1, 0, 1]), REFUSED, True),
        "fed weights": (fed("ConvTranspose", True), REFUSED, False),
        "a Conv's fed weights": (fed("Conv", True), RUNS, True),
        "a fed bias": (fed("Conv", False), REFUSED, False),
        "the longest axis": (single_pad(LONG[..., 1:], [0, 0, 1, 0, 0, 0]), RUNS, True),
        "a Pad of a longer axis": (single_pad(LONG, [0, 0, 1, 0, 0, 0]), REFUSED, False),
        "a Conv of a longer axis": (
            single_window("Conv", LONG, None, [LONG[..., :3]]),
            REFUSED,
            False,
        ),
        "ceil_mode": (pool("MaxPool", 2, 2, pads=[1] * 4, ceil_mode=1), RUNS, True),
        "ceil_mode, uneven": (pool("MaxPool", 3, 2, pads=[0, 0, 1, 1], ceil_mode=1), REFUSED, True),
        "ceil_mode, SAME": (
            pool("MaxPool", 3, 2, auto_pad="SAME_UPPER", ceil_mode=1),
            REFUSED,
            True,
        ),
        "a late last window": (pool("MaxPool", 1, 2, ceil_mode=1), WRONG, True),
        "storage_order": (pool("MaxPool", 2, 2, storage_order=1), REFUSED, True),
    },
}


@pytest.mark.parametrize(("target", "name"), [(t, name) for t in CASES for name in CASES[t]])
def test_the_status_and_the_rewrite(target, name):
    model, status, mended = CASES[target][name]
    (finding,) = anypad.onnx.check(model, target).findings
    assert finding.status is status
    fixed = anypad.onnx.fix(model, target)
    assert fixed.report.ok == mended
    assert (fixed.model != model) == (mended and status is not RUNS)
    if fixed.model == model:
        return
    assert anypad.onnx.check(fixed.model, target).ok
    feed = {"x": X}
    if len(model.graph.input) > 1:
        feed["b"] = np.float32([1, 2])
    (got,), (want,) = runtimes.run("onnxruntime", fixed.model, feed), runtimes.meaning(model, feed)
    np.testing.assert_allclose(got, want, 1e-5, strict=True)
