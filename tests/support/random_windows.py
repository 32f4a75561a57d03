"""Seeded random convolutions and pools, over one to three axes.

Half are small, with every spelling of padding. The rest range over a target's measured region, with
the channels and lengths of real layers. Some have the neighbours that runtimes fuse them with.
"""

import math
import random

import numpy as np
from support.fuzz_samples import WINDOW, Sample
from support.graphs import Graph, info

from anypad.core.windows import Window
from anypad.onnx_graph.windows.measured import OUTPUT_SHAPE_SLACK, widest_padding

# For each operator: its first opset, and the first with dilations and with ceil_mode.
SINCE = {
    "Conv": (1, 1, None),
    "ConvTranspose": (1, 1, None),
    "MaxPool": (1, 10, 10),
    "AveragePool": (1, 19, 10),
    "LpPool": (2, 18, 18),
    "ConvInteger": (10, 10, None),
    "QLinearConv": (10, 10, None),
}
QUANTIZED = ("ConvInteger", "QLinearConv")
_OPERATORS = (*SINCE, "Conv", *["Conv", "ConvTranspose", "MaxPool", "AveragePool"] * 2)
_OPSETS = (7, 10, 13, 13, 19, 22, 22)
_AUTO_PADS = ("", "", "", "", "SAME_UPPER", "SAME_UPPER", "SAME_LOWER", "SAME_LOWER", "VALID")
# These keep a large window quick to run.
_MOST_TAPS, _MOST_ELEMENTS, _MOST_PRODUCTS = 4096, 16_000, 500_000


def small_windows(rng, op, rank, opset):
    """One for each axis."""
    dilates = opset >= SINCE[op][1] and rng.random() < 1 / 3
    return [
        Window(
            kernel=rng.choice((1, 2, 3, 3, 4)),
            stride=rng.choice((1, 1, 1, 2, 2, 2, 3, 4)),
            dilation=rng.choice((1, 2, 2, 3)) if dilates else 1,
        )
        for _ in range(rank)
    ]


def _up_to(rng, most):
    """From 1 to `most`, evenly on a logarithmic scale. Layers often take a power of two."""
    if rng.random() < 0.3:
        return 2 ** rng.randint(0, int(math.log2(most)))
    return int((most + 1) ** rng.random())


def _large_window(rng, extent, dilates):
    kernel = _up_to(rng, extent.kernel)
    if rng.random() < 0.4:
        kernel = min(rng.choice((3, 3, 5, 7)), extent.kernel)
    stride = rng.choice((1, 1, 2, 2, kernel, max(kernel // 2, 1), _up_to(rng, extent.stride)))
    dilation = 1
    if dilates and kernel > 1:
        dilation = _up_to(rng, (extent.reach - 1) // (kernel - 1))
    return Window(kernel, min(stride, extent.stride), dilation)


def _large_windows(rng, op, rank, opset, extent):
    dilates = opset >= SINCE[op][1] and rng.random() < 0.25
    while True:
        windows = [_large_window(rng, extent, dilates) for _ in range(rank)]
        if rng.random() < 0.6:
            windows = windows[:1] * rank
        if math.prod(window.kernel for window in windows) <= _MOST_TAPS:
            return windows


def _draw_pads(rng, windows):
    style = rng.choice(("any", "any", "any", "centred", "centred", "none", "wide"))
    if style == "none":
        return [0] * 2 * len(windows)
    if style == "centred":
        return [rng.choice((window.reach, window.reach - 1)) // 2 for window in windows] * 2
    if style == "wide":
        return [rng.randint(0, widest_padding(window)) for window in windows * 2]
    return [rng.randrange(window.reach) for window in windows * 2]


def draw_attributes(rng, op, windows, opset):
    """All but `group` and `output_shape`, which depend on the data."""
    _, first_with_dilations, first_with_ceil_mode = SINCE[op]
    given = {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
    }
    dilations = [window.dilation for window in windows]
    if max(dilations) > 1 or (opset >= first_with_dilations and rng.random() < 0.2):
        given["dilations"] = dilations
    auto_pad = rng.choice(_AUTO_PADS)
    if auto_pad:
        given["auto_pad"] = auto_pad
    else:
        given["pads"] = _draw_pads(rng, windows)
    has_ceil_mode = first_with_ceil_mode is not None and opset >= first_with_ceil_mode
    if has_ceil_mode and rng.random() < (0.2 if auto_pad else 0.5):
        given["ceil_mode"] = 1
    if op == "AveragePool" and opset >= 7 and rng.random() < 0.5:
        given["count_include_pad"] = 1
    if op == "LpPool":
        given["p"] = rng.choice((1, 2, 3))
    if op == "ConvTranspose" and rng.random() < 0.5:
        given["output_padding"] = [rng.randrange(window.stride) for window in windows]
    return given


def _odd_step(taps):
    """A step that spreads a sum over 8 bits. It is odd, so no sum falls on a half of it."""
    return np.float32(15 + 2 * int(3 * math.sqrt(taps)))


def write_window(g, rng, op, x, given, channels, dtype, least_weight, dequantizes=False):
    """Write the node, with weights from `least_weight` up. `channels` are those in and out."""
    if op.endswith("Pool"):
        return g.op(op, x, **given)
    numbers = np.random.default_rng(rng.getrandbits(32))
    inputs, outputs = channels
    if op == "ConvTranspose":
        shape = inputs, outputs // given["group"], *given["kernel_shape"]
    else:
        shape = outputs, inputs // given["group"], *given["kernel_shape"]
    if rng.random() < 0.3:
        given = {name: value for name, value in given.items() if name != "kernel_shape"}
    weights = numbers.integers(least_weight, least_weight + 7, shape)
    if dequantizes:
        weights = g.op("DequantizeLinear", weights.astype(np.int8), np.float32(1), np.int8(0))
        return g.op(op, x, weights, **given)
    if op not in QUANTIZED:
        operands = [(weights / 4).astype(dtype)]
        if rng.random() < 0.5:
            operands.append(numbers.integers(1, 9, outputs).astype(dtype))
        return g.op(op, x, *operands, **given)
    x_zero, weight_zero = dtype(40 if dtype is np.uint8 else -40), dtype(3)
    weights = (weights + weight_zero).astype(dtype)
    if op == "ConvInteger":
        return g.op(op, x, weights, x_zero, weight_zero, **given)
    one, step = np.float32(1), _odd_step(weights[0].size)
    y_zero = dtype(100 if dtype is np.uint8 else -20)
    return g.op(op, x, one, x_zero, weights, one, weight_zero, step, y_zero, **given)


def _draw_dtype(rng, op, opset):
    if op in QUANTIZED:
        return rng.choice((np.uint8, np.uint8, np.int8))
    if op == "MaxPool" and opset >= 12 and rng.random() < 0.15:
        return rng.choice((np.int8, np.uint8))
    return np.float16 if rng.random() < 0.08 else np.float32


def _large_shape(rng, op, windows):
    """Data on which the windows take a few steps or many, with as many channels as is quick."""
    taps = math.prod(window.kernel for window in windows)
    steps = [_up_to(rng, (300, 64, 12)[len(windows) - 1]) for _ in windows]
    if rng.random() < 0.5:
        steps = steps[:1] * len(windows)
    channels = rng.choice((1, 3, 4, 8, 16, 17, 32, 48, 64, 128))
    while True:
        spans = [w.reach + (n - 1) * w.stride for w, n in zip(windows, steps, strict=True)]
        products = taps * math.prod(steps) * channels**2
        if channels * math.prod(spans) <= _MOST_ELEMENTS and products <= _MOST_PRODUCTS:
            break
        if channels == 1 and max(steps) == 1:
            break
        if rng.random() < 0.5:
            channels = max(channels // 2, 1)
        else:
            steps = [max(n // 2, 1) for n in steps]
    if op == "ConvTranspose":
        return [1, channels, *steps]
    lengths = [
        max(span + rng.randrange(window.stride) - rng.choice((0, 0, window.reach - 1)), 1)
        for window, span in zip(windows, spans, strict=True)
    ]
    return [rng.choice((1, 1, 2)), channels, *lengths]


def _draw_groups(rng, channels):
    """The number of groups, and of the result's channels."""
    groups = rng.choice((1, 1, 1, 2 - channels % 2, channels))
    if groups == 1:
        return 1, rng.choice((channels, channels, 1, 2 * channels, 5))
    return groups, rng.choice((channels, channels, 2 * channels))


def _quantized(g, x, step, zero_point):
    integers = g.op("QuantizeLinear", x, step, zero_point)
    return g.op("DequantizeLinear", integers, step, zero_point)


def _write_neighbour(g, rng, x, windows, dtype):
    """A node in front that runtimes merge with the window, or move its stride to."""
    choice = rng.random()
    # QNN has no Neg over five axes, which is no fault of padding.
    if choice < 0.1 and dtype is np.float32 and len(windows) < 3:
        return g.op("Relu", g.op("Neg", x))
    if choice > 0.8 and np.dtype(dtype).kind == "f":
        sides = _draw_pads(rng, windows)
        rank = len(windows)
        pads = [0, 0, *sides[:rank], 0, 0, *sides[rank:]]
        return g.op("Pad", x, pads) if g.opset >= 11 else g.op("Pad", x, pads=pads)
    return x


def _write_with_neighbours(g, rng, op, x, given, windows, channels, dtype):
    may_quantize = op in ("Conv", "MaxPool", "AveragePool") and dtype is np.float32
    if not (may_quantize and g.opset >= 13 and rng.random() < 0.35):
        x = _write_neighbour(g, rng, x, windows, dtype)
        return write_window(g, rng, op, x, given, channels, dtype, least_weight=-3)
    step = np.float32(1)
    zero_point = rng.choice((np.uint8(128), np.uint8(128), np.int8(0), np.int8(20)))
    x = _quantized(g, x, step, zero_point)
    neighbour = _write_neighbour(g, rng, x, windows, dtype)
    if neighbour != x and rng.random() < 0.5:
        neighbour = _quantized(g, neighbour, step, zero_point)
    y = write_window(g, rng, op, neighbour, given, channels, dtype, -3, dequantizes=True)
    if op == "Conv":
        step = _odd_step(math.prod(given["kernel_shape"]) * channels[0] // given["group"])
    return _quantized(g, y, step, zero_point)


def _draw_axes(rng, shape, dynamic):
    """For each axis, what its length grows by: None if it is fixed, and 0 if `dims` fixes it."""
    if not dynamic or rng.random() < 0.5:
        return [None] * len(shape)
    chances = [0.2, 0, *[0.7] * (len(shape) - 2)]
    return [rng.choice((1, 1, 1, 1, 2, 0)) if rng.random() < chance else None for chance in chances]


def random_window(seed, dynamic=True, region=None):
    """A small lone operator. With a measured region, it may be large and have neighbours."""
    rng = random.Random(seed)
    op, rank = rng.choice(_OPERATORS), rng.choice((1, 1, 2, 2, 2, 3))
    opset = rng.choice([opset for opset in _OPSETS if opset >= SINCE[op][0]])
    extent = region and region.extent(op, rank)
    if extent and rng.random() < 0.5:
        windows = _large_windows(rng, op, rank, opset, extent)
        least = _large_shape(rng, op, windows)
    else:
        windows = small_windows(rng, op, rank, opset)
        least = [rng.choice((1, 2)), rng.choice((2, 2, 4, 16))]
        least += [rng.randrange(1, 9) for _ in range(rank)]
    growth = _draw_axes(rng, least, dynamic)
    least = [n + n % 2 if step == 2 else n for n, step in zip(least, growth, strict=True)]

    given, channels = draw_attributes(rng, op, windows, opset), (least[1], least[1])
    if "Conv" in op:
        given["group"], outputs = _draw_groups(rng, least[1])
        channels = least[1], outputs
    if op == "ConvTranspose" and rng.random() < 0.25:
        given.pop("pads", None)
        given["output_shape"] = [
            max(length * window.stride + rng.randint(-OUTPUT_SHAPE_SLACK, OUTPUT_SHAPE_SLACK), 1)
            for length, window in zip(least[2:], windows, strict=True)
        ]

    g, dtype = Graph(opset), _draw_dtype(rng, op, opset)
    axes = list(zip("bcdhw", least, growth, strict=False))
    x = g.input("x", dtype, [length if step is None else name for name, length, step in axes])
    if region is None:
        y = write_window(g, rng, op, x, given, channels, dtype, least_weight=-3)
    else:
        y = _write_with_neighbours(g, rng, op, x, given, windows, channels, dtype)
    model = g.model(y, np.int32 if op == "ConvInteger" else dtype, rank + 2, check=False)
    last = model.graph.node[-1]
    if last.op_type == "MaxPool" and opset >= 8 and rng.random() < 0.25:
        last.output.append("places")
        last.attribute.add(name="storage_order", type=2, i=rng.choice((0, 0, 1)))
        model.graph.output.append(info("places", np.int64, [None] * (rank + 2)))

    dims = {name: length for name, length, step in axes if step == 0}
    dims |= {name: (length, None, 2) for name, length, step in axes if step == 2}
    return Sample(WINDOW, model, dims or None, _shapes(least, growth))


def _shapes(least, growth):
    """The axes grow at different rates, so that their remainders meet in many ways."""
    shapes = []
    for turn in range(6 if any(growth) else 1):
        rates = enumerate(zip(least, growth, strict=True))
        shapes.append([n + (step or 0) * (turn * max(axis, 1) % 7) for axis, (n, step) in rates])
    return shapes
