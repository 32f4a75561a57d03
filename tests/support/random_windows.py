"""Seeded random convolutions and pools, at ranks 1 to 3, with groups and uneven kernels."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper
from support.graphs import Graph, info

from anypad import PadError
from anypad.onnx_graph.reference import windows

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
_OFTEN = (*SINCE, *("Conv", "ConvTranspose", "MaxPool", "AveragePool") * 2)


def draw_attributes(rng, op, rank, opset):
    pick, (_, dilates, ceils) = (lambda *choices: rng.choice(choices)), SINCE[op]

    def each(*choices):
        return [pick(*choices) for _ in range(rank)]

    given = {"kernel_shape": each(1, 2, 3, 3, 4), "strides": each(1, 1, 1, 2, 2, 2, 3, 4)}
    if opset >= dilates and pick(0, 0, 1):
        given["dilations"] = each(1, 2, 2, 3)
    dilations = given.get("dilations", [1] * rank)
    reaches = [(k - 1) * d + 1 for k, d in zip(given["kernel_shape"], dilations, strict=True)]
    if style := pick(*[""] * 4, *["SAME_UPPER", "SAME_LOWER"] * 2, "VALID"):
        given["auto_pad"] = style
    else:
        spare = pick(0, 0, 0, 0, 0, 2)
        given["pads"] = [rng.randrange(reach + spare) for reach in reaches * 2]
    if ceils and opset >= ceils and (pick(0, 0, 0, 0, 1) if style else pick(0, 1)):
        given["ceil_mode"] = 1
    if op == "AveragePool" and opset >= 7 and pick(0, 1):
        given["count_include_pad"] = 1
    if op == "LpPool":
        given["p"] = pick(1, 2, 3)
    if op == "ConvTranspose" and pick(0, 1):
        given["output_padding"] = [rng.randrange(stride) for stride in given["strides"]]
    if "Conv" in op:
        given["group"] = pick(1, 1, 2)
    return given


def write(g, rng, op, x, given, channels=2, dtype=np.float32):
    """The node, on data with as many channels as its result has. Returns its first output."""
    if "Pool" in op:
        return g.op(op, x, **given)
    numbers = np.random.default_rng(rng.getrandbits(32))
    shape = channels, channels // given["group"], *given["kernel_shape"]
    if rng.random() < 0.3:
        given = {name: value for name, value in given.items() if name != "kernel_shape"}
    if op in ("Conv", "ConvTranspose"):
        bias = [numbers.integers(1, 9, channels).astype(dtype)] * rng.randrange(2)
        return g.op(op, x, numbers.integers(1, 9, shape).astype(dtype) / 4, *bias, **given)
    w, x_zero, w_zero = numbers.integers(0, 9, shape).astype(dtype), dtype(40), dtype(3)
    if op == "ConvInteger":
        return g.op(op, x, w, x_zero, w_zero, **given)
    # No sum falls on a half, where runtimes round differently.
    one, step = np.float32(1), np.float32(15)
    return g.op(op, x, one, x_zero, w, one, w_zero, step, dtype(100), **given)


@dataclass
class Drawn:
    model: onnx.ModelProto
    dims: dict
    feeds: list
    expected: list
    """A list of outputs for each feed, by anypad's reference."""

    @property
    def node(self):
        return self.model.graph.node[-1]

    @property
    def operands(self):
        """Those after the data."""
        return [numpy_helper.to_array(node.attribute[0].t) for node in self.model.graph.node[:-1]]


def random_window(seed, op=None, dynamic=True):
    """A model of one operator, with only the sizes at which it has a result."""
    rng = random.Random(seed)
    op, rank = op or _OFTEN[seed % len(_OFTEN)], rng.choice((1, 1, 2, 2, 3))
    opset = rng.choice([n for n in (7, 10, 13, 13, 19, 22, 22) if n >= SINCE[op][0]])
    given = draw_attributes(rng, op, rank, opset)
    dtype = np.uint8 if op in ("ConvInteger", "QLinearConv") else np.float32
    if op == "MaxPool" and opset >= 12 and rng.random() < 0.2:
        dtype = rng.choice((np.int8, np.uint8))
    least = [rng.choice((1, 2)), rng.choice((2, 2, 4, 16))]
    least += [rng.randrange(1, 9) for _ in range(rank)]
    chances = [0.2, 0, *[0.7] * rank] if dynamic and rng.randrange(2) else [0] * len(least)
    steps = [rng.choice((1, 1, 1, 1, 2, 0)) if rng.random() < p else None for p in chances]
    least = [n * (step or 1) for n, step in zip(least, steps, strict=True)]
    if op == "ConvTranspose" and rng.random() < 0.25:
        pairs = zip(least[2:], given["strides"], strict=True)
        given["output_shape"] = [max(n * s + rng.randrange(-2, 3), 1) for n, s in pairs]
        given.pop("pads", None)
    axes = list(zip("bcdhw", least, steps, strict=False))
    g = Graph(opset)
    x = g.input("x", dtype, [n if step is None else name for name, n, step in axes])
    y = write(g, rng, op, x, given, least[1], dtype)
    model = g.model(y, np.int32 if op == "ConvInteger" else dtype, rank + 2)
    dims = {name: (n, None, 2) if step else n for name, n, step in axes if step in (0, 2)}
    drawn = Drawn(model, dims, [], [])
    if op == "MaxPool" and opset >= 8 and rng.random() < 0.3:
        drawn.node.output.append("places")
        drawn.node.attribute.add(name="storage_order", type=2, i=rng.choice((0, 0, 1)))
        model.graph.output.append(info("places", np.int64, [None] * (rank + 2)))
    for turn in range(6 if any(steps) else 1):
        shape = [n + (step or 0) * (turn * (i or 1) % 7) for i, (_, n, step) in enumerate(axes)]
        # Negative where the type allows, so that a maximum over zeros shows.
        low = 0 if dtype is np.uint8 else -99
        x = np.random.default_rng(turn).integers(low, low + 99, shape).astype(dtype)
        try:
            drawn.expected.append(windows.run(drawn.node, [x, *drawn.operands])[0])
        except PadError:
            continue
        drawn.feeds.append({"x": x})
    return drawn
