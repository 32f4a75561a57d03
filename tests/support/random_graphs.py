"""Seeded random ONNX graphs in which operators that change a length feed pads.

Every step takes and gives float data of the shape [1, 2, some length]. To fuzz another operator,
add a step: a function of a `Draw` and the data, with the first and last opset that have it.
"""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper
from support import random_windows
from support.fuzz_samples import CHAIN, Sample
from support.graphs import Graph

OPSETS = (7, 9, 10, 10, 11, 12, 13, 13, 17, 18, 19, 19, 21, 23)
FAR = 2**63 - 1
STEPS = {}


class Draw(Graph):
    """A graph that is written with random choices."""

    def __init__(self, rng, opset, outer=None):
        super().__init__(opset, outer)
        self.rng = rng
        self.top = outer.top if outer else self
        self.depth = outer.depth + 1 if outer else 0

    def pick(self, *choices):
        return self.rng.choice(choices)

    def inner(self):
        return Draw(self.rng, self.opset, self)

    def listed(self, op_type, x, since, keepdims=None, **lists):
        """An operator whose lists were attributes before an opset."""
        if self.opset < since:
            return self.op(op_type, x, keepdims=keepdims, **lists)
        return self.op(op_type, x, *lists.values(), keepdims=keepdims)

    def many(self, op_type, count, *inputs, **attributes):
        self.op(op_type, *inputs, **attributes)
        self.nodes[-1].output.extend(self.name() for _ in range(count - 1))
        return list(self.nodes[-1].output)

    def cast(self, x, to):
        return self.op("Cast", x, to=getattr(TensorProto, to))

    def rows(self, x):
        """Back to the usual shape."""
        return self.op("Reshape", x, [1, 2, -1])

    def step(self, x, name=None):
        """Write the named step, or a random one. Those that change a length come more often."""
        names = [n for n, (first, last, _) in STEPS.items() if first <= self.opset <= last]
        changing = [n for n in names if n.islower() and (self.depth < 2 or n not in NESTS)]
        name = name or self.rng.choice(self.pick(names, changing, changing))
        _, _, write = STEPS[name]
        return write(self, x)


def step(first=1, last=99):
    def register(write):
        STEPS[write.__name__] = first, last, write
        return write

    return register


def ones(*shape):
    return np.ones(shape, np.float32)


def _keeping(names, write, first=1):
    """Register a step for each operator named. Such steps have the operator's own name."""
    for name in names.split():
        since = min(s.since_version for s in _SCHEMAS if s.name == name)
        STEPS[name] = max(first, since), 99, lambda g, x, name=name: write(g, x, name)


_SCHEMAS = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain]
_keeping(
    "Abs Ceil Cos Dropout Elu Erf Floor Gelu HardSigmoid HardSwish Identity LeakyRelu LogSoftmax "
    "Mish Neg Relu Round Selu Sigmoid Sign Sin Softmax Softplus Tanh Trilu Clip",
    lambda g, x, op: g.op(op, x),
)
_keeping("Exp Reciprocal Sqrt", lambda g, x, op: g.op(op, g.op("Sigmoid", x)))
# The logarithm of nearly 1 is nothing but rounding.
_keeping("Log", lambda g, x, op: g.op(op, g.op("Add", g.op("Sigmoid", x), 2 * ones(1))))
_keeping("Add Div Mul PRelu Sub", lambda g, x, op: g.op(op, x, ones(2, 1)))
_keeping("Max Mean Min Sum", lambda g, x, op: g.op(op, x, g.step(x)), 8)
_keeping("Pow CastLike", lambda g, x, op: g.op(op, x, ones(1)))
_keeping("Mod", lambda g, x, op: g.op(op, x, 7 * ones(1), fmod=1))
_keeping(
    "Equal Greater GreaterOrEqual Less LessOrEqual",
    lambda g, x, op: g.op("Where", g.op(op, x, ones(1)), ones(1), x),
    11,
)
_keeping(
    "And Or Xor",
    lambda g, x, op: g.cast(g.op(op, g.op("Not", g.cast(x, "BOOL")), [[True], [False]]), "FLOAT"),
)
_keeping(
    "RandomNormalLike RandomUniformLike",
    lambda g, x, op: g.op("Add", x, g.op("Mul", g.op(op, x), 0 * ones(1))),
)
_keeping("BatchNormalization", lambda g, x, op: g.op(op, x, *[ones(2)] * 4))
# ONNX Runtime crashes on this one if its data is empty, so it gets one more element. With a bias
# of 1, two elements would cancel to nothing but rounding.
_keeping(
    "InstanceNormalization",
    lambda g, x, op: g.op(op, g.op("Concat", x, ones(1, 2, 1), axis=2), ones(2), 9 * ones(2)),
)
_keeping("GroupNormalization", lambda g, x, op: g.op(op, x, ones(2), 9 * ones(2), num_groups=1), 21)
_keeping("LayerNormalization", lambda g, x, op: g.op(op, x, ones(1)))
_keeping("LRN", lambda g, x, op: g.rows(g.op(op, g.op("Reshape", x, [1, 2, -1, 1]), size=1)))
_keeping("CumSum", lambda g, x, op: g.op(op, x, 2))
_keeping("ScatterElements", lambda g, x, op: g.op(op, x, [[[0]]], ones(1, 1, 1)))
_keeping("ScatterND", lambda g, x, op: g.op(op, x, [[0, 0, 0]], ones(1)))
_keeping("GatherElements", lambda g, x, op: g.op(op, x, [[[0] * 3] * 2], axis=2))
_keeping("GlobalAveragePool GlobalMaxPool", lambda g, x, op: g.op(op, x))
_keeping("ArgMax ArgMin", lambda g, x, op: g.cast(g.op(op, x, axis=g.pick(0, 2)), "FLOAT"))
_keeping(
    "ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum",
    lambda g, x, op: g.listed(op, x, 13 if op == "ReduceSum" else 18, axes=[g.pick(0, 2)]),
)
_keeping(
    "GRU LSTM RNN",
    lambda g, x, op: g.op(
        "Transpose",
        g.op(
            "Reshape",
            g.op(
                op,
                # ONNX Runtime aborts on an empty sequence.
                g.op("Transpose", g.op("Concat", x, ones(1, 2, 1), axis=2), perm=[2, 0, 1]),
                *[ones(1, {"RNN": 2, "GRU": 6, "LSTM": 8}[op], 2) / 64] * 2,
                hidden_size=2,
            ),
            [0, 1, 2],
        ),
        perm=[1, 2, 0],
    ),
)


def _clipped(g, x, limit):
    if g.opset < 11:
        return g.op("Clip", x, min=-limit, max=limit)
    return g.op("Clip", x, np.float32(-limit), np.float32(limit))


def _window(g, x, op):
    """A window over one axis, or over more, which are then summed back into one."""
    rank = g.pick(1, 1, 1, 2, 3)
    windows = random_windows.small_windows(g.rng, op, rank, g.opset)
    given = random_windows.draw_attributes(g.rng, op, windows, g.opset)
    if "Conv" in op:
        given["group"] = g.pick(1, 1, 2)
    new_axes = list(range(3, rank + 2))
    if new_axes:
        x = g.listed("Unsqueeze", x, 13, axes=new_axes)
        x = g.op("Add", x, np.indices((4, 3)[: rank - 1], np.float32).sum(0))
    if op == "LpPool":  # A runtime sums the cubes in float32, where larger data overflows.
        x = _clipped(g, x, 1e6)
    if op in ("AveragePool", "LpPool"):
        # An average of whole numbers is often whole, and its last bit would decide a later Floor.
        x = g.op("Add", g.op("Mul", x, np.float32(1.0137)), np.float32(0.0731))
    # At a step of 1 an average often falls on a half, where its last bit picks the integer.
    dtype, quantization = np.float32, (np.float32(1.0137), np.uint8(0))
    if op in random_windows.QUANTIZED:
        dtype, x = np.uint8, g.op("QuantizeLinear", x, *quantization)
    # The weights are positive, so that no sum cancels and leaves only its rounding.
    y = random_windows.write_window(g, g.rng, op, x, given, (2, 2), dtype, least_weight=1)
    if op == "ConvInteger":
        y = g.cast(y, "FLOAT")
    elif op == "QLinearConv":
        y = g.op("DequantizeLinear", y, *quantization)
    return g.listed("ReduceSum", y, 13, axes=new_axes, keepdims=0) if new_axes else y


for _op, (_first, *_) in random_windows.SINCE.items():
    STEPS[_op.lower()] = _first, 99, lambda g, x, op=_op: _window(g, x, op)


@step()
def cut(g, x):
    ends = (0, 0, 1, 2, 5, -1, -1, -2, -7, FAR, FAR, -FAR, 2**31 - 1)
    if g.opset < 10:
        return g.op("Slice", x, starts=[g.pick(*ends)], ends=[g.pick(*ends)], axes=[2])
    start, stop = (g.row(width(g, x)) if g.pick(0, 0, 0, 1) else [g.pick(*ends)] for _ in "ab")
    step = g.pick(1, 1, 1, 2, 3, -1, -2)
    if step < 0 and stop in ([FAR], [2**31 - 1]):
        stop = [-FAR]  # ONNX Runtime runs it so, but plans for ONNX's empty slice, and may stop.
    return g.op("Slice", x, start, stop, [g.pick(2, -1)], [step])


@step()
def split(g, x):
    if g.pick(0, 1):
        count = {"num_outputs": 2} if g.opset >= 18 else {}
        return g.pick(*g.many("Split", 2, x, axis=2, **count))
    if g.opset < 13:
        return g.pick(*g.many("Split", 2, x, axis=2, split=[1, 3]))
    return g.many("Split", 2, x, g.vector([1, g.op("Sub", g.length(x, 2), 1)]), axis=2)[1]


@step()
def concat(g, x):
    return g.op("Concat", x, g.pick(x, g.step(x), ones(1, 2, g.pick(0, 3))), axis=2)


@step()
def tile(g, x):
    times = g.op("Mod", g.length(x, 2), 3) if g.opset >= 10 and g.pick(0, 1) else g.pick(0, 1, 2)
    return g.op("Tile", x, g.vector([1, 1, times]))


@step(10)
def expand(g, x):
    first = g.op("Slice", x, [0], [1], [2])
    return g.op("Expand", first, g.vector([1, 1, g.op("Abs", width(g, x))]))


@step(9)
def filled(g, x):
    block = g.op("ConstantOfShape", g.vector([1, 2, width(g, x)]))
    return g.op("Concat", block, x, axis=2)


@step(7, 9)
def upsample(g, x):
    scales = np.float32([1, 1, g.pick(1, 1.1, 1.3, 1.5, 2, 2.3)])
    if g.opset < 9:
        return g.op("Upsample", x, scales=scales.tolist())
    return g.op("Upsample", x, scales)


@step(10)
def resize(g, x):
    scales, empty = np.float32([1, 1, g.pick(0.1, 0.5, 0.7, 1, 1.3, 2)]), ones(0)
    if g.opset > 10 and g.pick(0, 1):
        left_out = "" if g.opset >= 13 else empty
        return g.op("Resize", x, left_out, left_out, g.vector([1, 2, width(g, x)]))
    if g.opset == 10:
        return g.op("Resize", x, scales)
    return g.op("Resize", x, empty, scales)


@step(9)
def compress(g, x):
    first = g.op("Gather", g.op("Gather", x, 0), 0)
    return g.op("Compress", x, g.op("Greater", first, np.float32(g.pick(2, 5, 99))), axis=2)


@step(9)
def non_zero(g, x):
    first = g.op("Gather", g.op("Gather", x, 0), 0)
    found = g.op("NonZero", g.op("Greater", first, np.float32(g.pick(2, 99))))
    return g.op("Gather", x, g.op("Gather", found, 0), axis=2)


@step(11)
def unique(g, x):
    return g.op("Unique", g.op("Floor", x), axis=2)


@step(11)
def counted(g, x):
    n = g.length(x, 2)
    ends = g.pick((0, n, 1), (0, n, 3), (2, n, 2), (g.op("Sub", n, 1), -1, -2), (0, width(g, x), 1))
    return g.op("Gather", x, g.op("Range", *ends), axis=2)


@step()
def top(g, x):
    count = g.pick(1, 2, 3)
    if g.opset < 10:
        return g.many("TopK", 2, x, k=count)[0]
    return g.many("TopK", 2, x, g.vector([g.pick(count, g.op("Div", g.length(x, 2), 2))]))[0]


@step()
def reshape(g, x):
    n = g.length(x, 2)
    shapes = ([-1], [0, -1, 2], [2, 0, -1], [n, -1], [0, 0, n], [-1, 3], [0, 0, g.op("Sub", n, n)])
    return g.rows(g.op("Reshape", x, g.vector(g.pick(*shapes))))


@step()
def flatten(g, x):
    flat = g.op("Flatten", g.op("Transpose", x), axis=g.pick(0, 1, 2))
    return g.rows(g.listed("Unsqueeze", flat, 13, axes=[0, 2]))


@step()
def squeeze(g, x):
    return g.rows(g.op("Squeeze", x) if g.pick(0, 1) else g.listed("Squeeze", x, 13, axes=[0]))


@step()
def product(g, x):
    if g.pick(0, 1):
        return g.op("MatMul", ones(2, 2), x)
    matrix = g.listed("Squeeze", x, 13, axes=[0])
    return g.rows(g.op("Gemm", matrix, ones(2, 2), ones(1), transA=1, transB=g.pick(0, 1)))


@step()
def blocks(g, x):
    deep = g.op("SpaceToDepth", g.op("Reshape", x, [1, 1, 2, -1]), blocksize=2)
    return g.rows(g.op("DepthToSpace", deep, blocksize=2))


def _body(g, *outputs):
    return g.graph(*outputs[:-1], (outputs[-1], np.float32, [None] * 3))


def _inside(g, x):
    for _ in range(g.pick(1, 1, 2)):
        x = g.step(x) if g.pick(0, 1, 1) else pad(g, x)
    return x


@step(11)
def branch(g, x):
    a, b = g.inner(), g.inner()
    condition = g.op("Less", g.length(x, 2), g.pick(3, 6))
    return g.op(
        "If", condition, then_branch=_body(a, _inside(a, x)), else_branch=_body(b, _inside(b, x))
    )


@step(11)
def loop(g, x):
    body = g.inner()
    body.input(body.name(), np.int64, [])
    more = body.op("Identity", body.input(body.name(), bool, []))
    y = _inside(body, body.input(body.name(), np.float32, [None] * 3))
    return g.op("Loop", g.pick(0, 1, 2), True, x, body=_body(body, (more, bool, []), y))


@step(11)
def scan(g, x):
    body = g.inner()
    body.input(body.name(), np.float32, [])
    stacked = g.op("Scan", ones(1), body=_body(body, _inside(body, x)), num_scan_inputs=1)
    return g.op("Gather", stacked, 0)


@step(13)
def function(g, x):
    body, name = g.inner(), g.name()
    y = _inside(body, "data")
    opsets = [helper.make_opsetid("", g.opset), helper.make_opsetid("local", 1)]
    g.top.functions.append(helper.make_function("local", name, ["data"], [y], body.nodes, opsets))
    return g.op(name, x, domain="local")


NESTS = ("branch", "loop", "scan", "function")


def _real(g, n, op, constant, rounding):
    real = g.op(op, g.cast(n, g.pick("FLOAT", "FLOAT")), np.float32(constant))
    return g.cast(g.op(rounding, real), "INT64")


def _narrow(g, n, factor):
    return g.cast(
        g.op("Mod", g.op("Mul", g.cast(n, "INT32"), np.int32(factor)), np.int32(7)), "INT64"
    )


# Each with the first opset that has it on integers.
ARITHMETIC = (
    (7, lambda g, n: g.op("Sub", g.pick(1, 4, 7), n)),
    (7, lambda g, n: g.op("Sub", n, g.pick(1, 3, 5))),
    (7, lambda g, n: g.op("Div", n, g.pick(2, 3, -2))),
    (7, lambda g, n: g.op("Abs", g.op("Sub", n, 5))),
    (7, lambda g, n: _real(g, n, "Div", g.pick(2, 3), g.pick("Ceil", "Floor"))),
    (7, lambda g, n: _real(g, n, "Mul", g.pick(0.1, 0.3, 0.75), "Ceil")),
    (9, lambda g, n: g.op("Where", g.op("Less", n, 4), g.op("Sub", 4, n), 0)),
    (10, lambda g, n: g.op("Mod", g.op("Neg", n), g.pick(2, 4))),
    (10, lambda g, n: g.op("Mod", g.op("Mul", n, g.pick(n, 7, 2**62)), 7)),
    (10, lambda g, n: g.op("Mod", n, 3, fmod=1)),
    (10, lambda g, n: _narrow(g, n, g.pick(3, 7 * 2**27))),
    (12, lambda g, n: g.op("Max", g.op("Sub", g.pick(1, 3), n), 0)),
    (12, lambda g, n: g.op("Min", n, 2)),
)


def width(g, x):
    """An integer that the graph works out from the data's length."""
    n = g.length(x, 2) if g.pick(1, 1, 1, 0) else g.op("Div", g.op("Size", x), 2)
    for _ in range(g.pick(1, 1, 2)):
        n = g.pick(*(write for first, write in ARITHMETIC if first <= g.opset))(g, n)
    return n


def pad(g, x, measured=None):
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    sides = [g.pick(0, 0, 1, 1, 2, 3, 9, -1) for _ in "ab"]
    if g.opset < 11:
        return g.op("Pad", x, mode=mode, pads=[0, 0, sides[0], 0, 0, sides[1]])
    sides = [width(g, g.pick(x, measured or x)) if g.pick(0, 1) else side for side in sides]
    widths = [0, 0, sides[0], 0, 0, sides[1]]
    literal = not any(isinstance(side, str) for side in sides)
    return g.op("Pad", x, widths if literal else g.vector(widths), mode=mode)


def random_graph(seed):
    """The first step follows the seed, so that `len(STEPS)` seeds in a row hold every one."""
    rng = random.Random(seed)
    name = list(STEPS)[seed % len(STEPS)]
    first, last, _ = STEPS[name]
    g = Draw(rng, rng.choice([opset for opset in OPSETS if first <= opset <= last]))
    size = g.pick(1, 2, 4, 4, 6, 10, 10, 13)
    length, dims, allowed = g.pick(
        (size, None, [size]),
        ("n", {"n": size}, [size]),
        *[("n", None, range(1, 15))] * 2,
        ("n", {"n": (0, None)}, range(8)),
        ("n", {"n": (size, size + 9)}, range(size, size + 10)),
        ("n", {"n": (1, None, 4)}, range(4, 30, 4)),
    )
    x = g.input("x", np.float32, [1, 2, length])
    y = g.step(x, name)
    for _ in range(g.pick(0, 1, 1, 2)):
        y = g.step(y)
    if g.rng.random() < 0.1:
        table = g.constant(np.arange(18).reshape(1, 2, 9), np.float32)
        y = g.op("Concat", pad(g, table, g.pick(x, y)), x, axis=2)
    else:
        y = pad(g, y, g.pick(x, y))
    if not g.pick(0, 1, 1):
        y = pad(g, g.step(y) if g.pick(0, 1) else y, x)
    sizes = sorted({allowed[0], *rng.sample(allowed, min(len(allowed), 4))})
    model = g.model(y, np.float32, 3, check=False)
    return Sample(CHAIN, model, dims, [[1, 2, size] for size in sizes])
