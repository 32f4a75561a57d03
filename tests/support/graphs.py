"""Small ONNX graphs, written one operator at a time."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper


def info(name, dtype, shape):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


def parse(text, opset=19):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}'
    )


class Graph:
    def __init__(self, opset=19, outer=None):
        self.opset = opset
        self.nodes, self.inputs, self.initializers, self.functions = [], [], [], []
        self._numbers = outer._numbers if outer else itertools.count()

    def name(self):
        return f"v{next(self._numbers)}"

    def input(self, name, dtype, shape):
        self.inputs.append(info(name, dtype, shape))
        return name

    def stored(self, value, dtype=None, name=None):
        self.initializers.append(
            numpy_helper.from_array(np.array(value, dtype), name or self.name())
        )
        return self.initializers[-1].name

    def constant(self, value, dtype=None):
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def op(self, op_type, *inputs, **attributes):
        """An input is a value's name, or anything else to make a Constant node of."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def length(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def vector(self, entries):
        """Integers and the names of scalars, in a row."""
        parts = [self.row(x) if isinstance(x, str) else [x] for x in entries]
        return self.op("Concat", *parts, axis=0)

    def row(self, x):
        return (
            self.op("Unsqueeze", x, [0]) if self.opset >= 13 else self.op("Unsqueeze", x, axes=[0])
        )

    def graph(self, *outputs):
        infos = [info(*output) for output in outputs]
        return helper.make_graph(self.nodes, self.name(), self.inputs, infos, self.initializers)

    def model(self, y, dtype, rank, check=True):
        opsets = [helper.make_opsetid("", self.opset)]
        least = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        ir_version = max(least, 8 if self.functions else 4)
        if self.functions:
            opsets.append(helper.make_opsetid("local", 1))
        model = helper.make_model(
            self.graph((y, dtype, [None] * rank)),
            opset_imports=opsets,
            functions=self.functions,
            ir_version=ir_version,
        )
        if check:
            onnx.checker.check_model(model)
        return model


def padded(x, pads, mode="constant", fill=0, axes=None):
    """ONNX's Pad by slicing and `numpy.pad`, with nothing from anypad. None if it has no result."""
    axes = range(x.ndim) if axes is None else axes
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size = x.shape[axis] + before + after
        x = x.take(np.arange(max(-before, 0), x.shape[axis] + min(after, 0)), axis)
        if size < 0 or (max(before, after) > 0 and x.shape[axis] == 0 and mode != "constant"):
            return None
        widths = [(0, 0)] * x.ndim
        widths[axis] = (max(before, 0), max(after, 0)) if x.shape[axis] else (size, 0)
        x = np.pad(x, widths, mode, **({"constant_values": fill} if mode == "constant" else {}))
    return x


def single_pad(x, pads, mode="constant", fill=None, axes=None, opset=19, shape=None):
    """A model of one Pad with stored operands, for data like `x`."""
    g = Graph(opset)
    g.input("x", x.dtype, x.shape if shape is None else shape)
    if opset < 11:
        widths = {"pads" if opset > 1 else "paddings": list(pads)}
        return g.model(g.op("Pad", "x", mode=mode, value=fill, **widths), x.dtype, x.ndim)
    operands = [g.stored(pads, np.int64), "" if fill is None else g.stored(fill, x.dtype)]
    operands += [] if axes is None else [g.stored(axes)]
    return g.model(g.op("Pad", "x", *operands, mode=mode), x.dtype, x.ndim)


def op_types(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]
