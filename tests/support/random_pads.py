"""Seeded random ONNX models of one or two pads, spelled in every way, with their results."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper
from support.graphs import Graph, padded

DTYPES = ("float32",) * 6 + ("float16", "int32", "uint8", "int16", "bool")
# Each is a width from the length of its axis: as nodes, and in Python.
FORMULAS = (
    (lambda g, n: g.op("Sub", n, 1), lambda n: n - 1),
    (lambda g, n: g.op("Mod", g.op("Sub", 0, n), 4), lambda n: -n % 4),
    (lambda g, n: g.op("Div", n, 2), lambda n: n // 2),
    (lambda g, n: g.op("Sub", 5, n), lambda n: 5 - n),
    (lambda g, n: g.op("Mul", n, 2), lambda n: 2 * n),
    (lambda g, n: g.op("Where", g.op("Less", n, 4), g.op("Sub", 4, n), 0), lambda n: max(4 - n, 0)),
    (lambda g, n: g.op("Sub", g.op("Mul", _ceil_third(g, n), 3), n), lambda n: -n % 3),
)


def _ceil_third(g, n):
    third = g.op("Div", g.op("Cast", n, to=onnx.TensorProto.FLOAT), np.float32(3))
    return g.op("Cast", g.op("Ceil", third), to=onnx.TensorProto.INT64)


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: list
    expected: list


def random_case(seed, nests=("if", "function"), smallest=1):
    rng = random.Random(seed)
    while True:
        case = _attempt(rng, nests, smallest)
        if case.feeds:
            return case


def _dtypes_at(opset):
    """Pad takes integers from opset 11, and booleans from opset 13."""
    if opset < 11:
        return tuple(name for name in DTYPES if "float" in name)
    return DTYPES if opset >= 13 else tuple(name for name in DTYPES if name != "bool")


def _attempt(rng, nests, smallest):
    opset = rng.choice((2, 9, 10, 11, 12, 13, 18, 18, 19, 19, 19, 21, 25))
    dtype = rng.choice(_dtypes_at(opset))
    shape = [rng.choice((0, *[1, 2, 3, 4, 5] * 6)) for _ in range(rng.choice((1, 2, 3, 3, 4)))]
    dynamic = [opset >= 9 and n > 0 and rng.random() < 0.4 for n in shape]
    top = Graph(opset)
    top.input("x", dtype, [f"d{i}" if dynamic[i] else n for i, n in enumerate(shape)])
    nest = rng.choice((*nests, *[""] * 6)) if opset >= 13 else ""
    g = Graph(opset, top) if nest else top
    y, pads = "x", []
    for index in range(rng.choice((1, 1, 2))):
        pads.append(_RandomPad(rng, top, g, index, len(shape), dtype, nest == "function"))
        y = pads[-1].write(y)
    y = _nest(nest, top, g, y, dtype, len(shape))

    feeds, expected = [], []
    for _ in range(6 if any(dynamic) or len(top.inputs) > 1 else 1):
        sizes = [rng.randint(smallest, 7) if dynamic[i] else n for i, n in enumerate(shape)]
        count = np.arange(1, np.prod(sizes) + 1).reshape(sizes)
        feed = {"x": (count % 3 == 0 if dtype == "bool" else count % 100).astype(dtype)}
        result = feed["x"]
        for pad in pads:
            result = None if result is None else pad.apply(result, feed)
        if result is not None:
            feed["go"] = np.array(True)
            feeds.append({value.name: feed[value.name] for value in top.inputs})
            expected.append(result if nest in ("", "if", "function") else result[None])
    rank = len(shape) + 1 if nest in ("loop", "scan") else len(shape)
    return Case(top.model(y, dtype, rank), feeds, expected)


def _nest(nest, top, g, y, dtype, rank):
    output = (y, dtype, [None] * rank)
    if nest == "if":
        other = Graph(top.opset, top)
        same = other.graph((other.op("Identity", "x"), *output[1:]))
        return top.op(
            "If", top.input("go", bool, []), then_branch=g.graph(output), else_branch=same
        )
    if nest == "loop":
        g.input("turn", np.int64, [])
        more = (g.op("Identity", g.input("more", bool, [])), bool, [])
        return top.op("Loop", 1, True, body=g.graph(more, output))
    if nest == "scan":
        g.input("item", np.float32, [])
        return top.op("Scan", np.zeros(1, np.float32), body=g.graph(output), num_scan_inputs=1)
    if nest == "function":
        names, opsets = [v.name for v in top.inputs], [helper.make_opsetid("", top.opset)]
        top.functions.append(helper.make_function("local", "F", names, [y], g.nodes, opsets))
        return top.op("F", *names, domain="local")
    return y


class _RandomPad:
    def __init__(self, rng, top, g, index, rank, dtype, in_function):
        self.rng, self.top, self.g, self.index, self.rank = rng, top, g, index, rank
        self.dtype, modern = dtype, g.opset >= 11
        self.store = g.constant if in_function else rng.choice((g.constant, g.stored, top.stored))
        modes = "constant", "reflect", "edge", "wrap"
        self.mode = rng.choice(modes if g.opset >= 18 else modes[:3])
        self.axes = list(range(rank))
        self.axes_from = rng.choice(("", "", "stored", "input")) if g.opset >= 18 else ""
        if self.axes_from:
            self.axes = self._some_axes(rng.randint(1, rank))
        self.widths_from = (
            rng.choice(("stored", "stored", "input", "nodes")) if modern else "stored"
        )
        self.widths = [self._width() for _ in self.axes * 2]
        if self.widths_from == "nodes" and self.axes_from != "input":
            self.widths = [rng.choice(FORMULAS) if rng.random() < 0.4 else w for w in self.widths]
        self.fill_from = rng.choice(("", "stored", "input") if modern else ("", "stored"))
        self.fill_shape = rng.choice(((), (), (1,)))

    def _width(self):
        return self.rng.choice((0, 0, 0, 0, 1, 1, 2, 3, 9, -1, -2))

    def _some_axes(self, count):
        chosen = self.rng.sample(range(self.rank), count)
        return [axis - self.rank * self.rng.randint(0, 1) for axis in chosen]

    def write(self, x):
        g, new = self.g, self.top.input
        if g.opset < 11:
            fill = 7.0 if self.fill_from else None
            return g.op("Pad", x, mode=self.mode, pads=self.widths, value=fill)
        if self.widths_from == "input":
            pads = new(f"pads{self.index}", np.int64, [len(self.widths)])
        elif self.widths_from == "nodes":
            entries = zip(self.widths, self.axes * 2, strict=True)
            pads = g.vector([w if type(w) is int else w[0](g, g.length(x, a)) for w, a in entries])
        else:
            pads = self.store(self.widths)
        operands = [pads]
        if self.fill_from == "input":
            operands.append(new(f"fill{self.index}", self.dtype, self.fill_shape))
        elif self.fill_from:
            operands.append(self.store(np.full(self.fill_shape, 7), self.dtype))
        if self.axes_from:
            given = self.axes_from == "input"
            axes = (
                new(f"axes{self.index}", np.int64, [len(self.axes)])
                if given
                else self.store(self.axes)
            )
            operands += [""] * (2 - len(operands)) + [axes]
        return g.op("Pad", x, *operands, mode=self.mode)

    def apply(self, x, feed):
        """Draws what the model takes at run time into `feed`."""
        axes, fill = self.axes, 7 if self.fill_from else 0
        if self.axes_from == "input":
            axes = feed[f"axes{self.index}"] = np.array(self._some_axes(len(axes)))
        entries = zip(self.widths, [*axes, *axes], strict=True)
        widths = [w if type(w) is int else w[1](x.shape[a]) for w, a in entries]
        if self.widths_from == "input":
            widths = feed[f"pads{self.index}"] = np.array([self._width() for _ in widths])
        if self.fill_from == "input":
            fill = self.rng.randint(1, 9)
            feed[f"fill{self.index}"] = np.full(self.fill_shape, fill).astype(self.dtype)
        return padded(x, widths, self.mode, np.array(fill).astype(self.dtype), axes)
