"""One small model for each kind of window in the support table, with a run that shows any fault."""

import numpy as np
from support import runtimes
from support.graphs import Graph, info
from support.random_pads import Case


def single_window(op, x, shape=None, operands=(), opset=22, indices=False, **attributes):
    g = Graph(opset)
    g.input("x", x.dtype, x.shape if shape is None else shape)
    y = g.op(op, "x", *map(g.stored, operands), **attributes)
    model = g.model(y, np.int32 if op == "ConvInteger" else x.dtype, x.ndim)
    if indices:
        model.graph.node[-1].output.append("places")
        model.graph.output.append(info("places", np.int64, [None] * x.ndim))
    return model


def _kind(op, kernel, stride, dynamic=False, dtype=np.float32, zero_point=None, **options):
    # Negative, so that a maximum over zeros shows.
    x = (np.arange(60) * 7 % 31 - 40).astype(dtype).reshape(1, 2, 5, 6)
    weights = np.arange(1, 4 * kernel**2 + 1).astype(dtype).reshape(2, 2, kernel, kernel)
    operands = [weights] if "Conv" in op else []
    if zero_point is not None:
        operands.append(zero_point)
    options |= {"kernel_shape": [kernel] * 2, "strides": [stride] * 2}
    model = single_window(op, x, [1, 2, "h", "w"] if dynamic else None, operands, **options)
    return Case(model, [{"x": x}], runtimes.meaning(model, {"x": x})[:1])


_UPPER, _LOWER = {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}
_DILATED, _CEIL = {"dilations": [2, 2]}, {"pads": [1] * 4, "ceil_mode": 1}
WINDOW_KINDS = {
    "Conv, `pads`": _kind("Conv", 3, 2, pads=[0, 1, 1, 1]),
    "Conv, SAME, dynamic length": _kind("Conv", 3, 2, True, **_UPPER),
    "Conv, SAME, dilated": _kind("Conv", 3, 2, **_UPPER, **_DILATED),
    "ConvInteger, SAME, dilated": _kind(
        "ConvInteger", 3, 2, True, np.uint8, np.uint8(200), **_UPPER, **_DILATED
    ),
    "ConvTranspose, SAME, dynamic length": _kind("ConvTranspose", 3, 2, True, **_UPPER),
    "ConvTranspose, `output_shape`": _kind("ConvTranspose", 4, 2, output_shape=[10, 12]),
    "MaxPool, SAME_LOWER": _kind("MaxPool", 3, 2, **_LOWER),
    "MaxPool, SAME, stride past the kernel": _kind("MaxPool", 1, 2, **_UPPER),
    "MaxPool, SAME, indices, dynamic length": _kind("MaxPool", 3, 2, True, indices=True, **_UPPER),
    "MaxPool, `ceil_mode`, a window past the data": _kind("MaxPool", 2, 2, **_CEIL),
    "AveragePool, SAME, dilated": _kind("AveragePool", 3, 2, **_UPPER, **_DILATED),
    "AveragePool, `ceil_mode`, padding counts": _kind(
        "AveragePool", 3, 2, count_include_pad=1, **_CEIL
    ),
    "LpPool, `ceil_mode`": _kind("LpPool", 3, 2, ceil_mode=1),
}
