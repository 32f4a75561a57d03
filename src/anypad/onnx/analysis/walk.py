"""One pass over a model that finds a fact for each value, up to the last pad.

Shapes that the file declares inside the graph are not trusted beyond their rank: they go stale
when someone makes an input dynamic. Two input axes with one name are not taken to be equal.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from anypad.core.errors import PadError, brief
from anypad.core.reals import Real
from anypad.core.sizes import Size
from anypad.core.symbols import SYMBOLS, Symbolic, bounds, terms, unknown
from anypad.onnx import files
from anypad.onnx.analysis import standard
from anypad.onnx.analysis.facts import (
    LARGEST_FOLDED,
    LARGEST_SYMBOLIC,
    Dimension,
    Element,
    Fact,
    Origin,
)
from anypad.onnx.analysis.folding import INTEGER_TYPES, constant_of, fold
from anypad.onnx.analysis.ranges import Ranges
from anypad.onnx.analysis.scalars import STEEPEST_FLOAT32
from anypad.onnx.analysis.shapes import disputed_axes, known_lengths

# For each operator, its first operand whose content decides a shape.
_FIRST_SIZE_OPERAND = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    ("Pad", "Reshape", "Slice", "Expand", "Squeeze", "Unsqueeze", "Tile", "Split", "Resize"), 1
)
_NEVER_FOLDED_FROM_CONTENT = ("Shape", "Size", "Conv", "MatMul", "Gemm")
_MAY_GIVE_NOTHING = {
    *("NonZero", "Compress", "NonMaxSuppression", "TopK", "Slice", "Split", "Range", "Pad"),
    *("Tile", "Expand", "ConstantOfShape", "If", "Loop", "SequenceAt", "ConcatFromSequence"),
}


class Analysis:
    """`read_pad` is called on each Pad in turn, and gives the fact of its output."""

    def __init__(
        self,
        model: ir.Model,
        folder: Path | None,
        ranges: Ranges,
        read_pad: Callable[["Analysis", ir.Node], Fact],
    ) -> None:
        self.opset = model.opset_imports.get("", model.opset_imports.get("ai.onnx", 1))
        self.origins: dict[Symbolic, Origin] = {}
        self.assumes_full_inputs = False
        self.enclosing: list[ir.Node] = []
        """The nodes in whose subgraphs the walk now is."""
        self._facts: dict[ir.Value, Fact] = {}
        self._read_pad, self._ranges, self._folder = read_pad, ranges, folder
        nodes = _up_to_the_last_pad(model.graph)
        self._wanted = _size_operands(nodes)
        for value in model.graph.inputs:
            # From IR version 4, an initializer that is also an input is only a default.
            if model.ir_version >= 4 or not value.is_initializer():
                self._record(value, Fact(value.dtype, self._input_shape(value)), 0)
        self._visit(nodes)

    def __getitem__(self, value: ir.Value) -> Fact:
        if value not in self._facts:
            stored = value.const_value if value.is_initializer() else None
            self._record(value, Fact() if stored is None else self._stored(value, stored), 0)
        return self._facts[value]

    def with_shape(self, value: ir.Value, shape: Sequence[Size | None]) -> Fact:
        """The value's fact with a shape that one use reveals. It holds for that use alone."""
        return self._complete(value, replace(self[value], shape=tuple(shape)), 1)

    def _input_shape(self, value: ir.Value) -> tuple[Size, ...] | None:
        if value.shape is None:
            return None
        shape = []
        for axis, declared in enumerate(value.shape):
            if isinstance(declared, int) and declared >= 0:
                shape.append(declared)
                continue
            name = None if isinstance(declared, int) else declared.value
            self.assumes_full_inputs |= name not in self._ranges
            low, high = self._ranges.get(name or "", (1, math.inf))
            shape.append(self._unknown(name or "length", Dimension(value, axis), low, high))
        return tuple(shape)

    def _visit(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            inputs = [None if value is None else self[value] for value in node.inputs]
            for body in bodies(node):
                for value, fact in zip(body.inputs, _body_inputs(node, body, inputs), strict=False):
                    self._record(value, fact, 0)
                self.enclosing.append(node)
                self._visit(body)
                self.enclosing.pop()
            # Resize takes an empty constant in place of an operand that it leaves out.
            data = [f for f in inputs if f and not (node.op_type == "Resize" and f.shape == (0,))]
            low = int(node.op_type not in _MAY_GIVE_NOTHING and all(map(_is_full, data)))
            for value, fact in zip(node.outputs, self._outputs(node, inputs), strict=False):
                self._record(value, fact, low)

    def _outputs(self, node: ir.Node, inputs: list[Fact | None]) -> list[Fact]:
        if is_pad(node):
            return [self._read_pad(self, node)]
        if node.domain != "" or not node.outputs:
            return [Fact() for _ in node.outputs]
        if node.op_type == "Constant" and (tensor := constant_of(node)) is not None:
            return [self._stored(node.outputs[0], tensor)]
        if node.op_type == "If":
            branches = ([self[value] for value in body.outputs] for body in bodies(node))
            shaped = any(fact and fact.from_shapes for fact in inputs)
            return [
                replace(_either(*facts), from_shapes=shaped, opaque=shaped)
                for facts in zip(*branches, strict=False)
            ]
        if list(bodies(node)):
            return [Fact() for _ in node.outputs]
        facts = standard.infer(node, inputs, self.opset)
        first = facts[0]
        if first.shape is not None and (disputed := disputed_axes(node, inputs, first.shape)):
            first.shape = tuple(None if i in disputed else n for i, n in enumerate(first.shape))
        elif first.shape is not None and None in first.shape:
            lengths = known_lengths(node, inputs)
            first.shape = tuple(
                lengths.get(i) if n is None else n for i, n in enumerate(first.shape)
            )
        if node.outputs[0] in self._wanted:
            self._fold(node, inputs, first)
        return facts

    def _fold(self, node: ir.Node, inputs: list[Fact | None], result: Fact) -> None:
        measures = node.op_type in ("Shape", "Size")
        used = [] if measures else [fact for fact in inputs if fact is not None]
        if result.size is None:
            return
        if used and all(fact.constant is not None or fact.too_large for fact in used):
            own = node.outputs[0].name if result.size > LARGEST_FOLDED else ""
            result.too_large = next((fact.too_large for fact in used if fact.too_large), own or "")
        if result.size <= LARGEST_FOLDED:
            result.content = fold(node, inputs, result, self.opset)
            result.folded = result.content is not None
        result.float32_growth = max((fact.float32_growth for fact in used), default=0)
        if result.content is not None and result.dtype == ir.DataType.FLOAT:
            growths = (x.growth for x in result.content.flat if isinstance(x, Real))
            if (growth := max(growths, default=0)) > STEEPEST_FLOAT32:
                result.content, result.folded, result.float32_growth = None, False, 0
            else:
                result.float32_growth = max(result.float32_growth, int(growth))
        if result.constant is not None or result.size > LARGEST_SYMBOLIC:
            return
        result.from_shapes = measures or any(fact.from_shapes for fact in used)
        lost = result.from_shapes and result.content is None
        result.opaque = lost or any(fact.opaque for fact in used)

    def _stored(self, value: ir.Value, tensor: ir.TensorProtocol) -> Fact:
        fact = Fact(tensor.dtype, tuple(tensor.shape.dims))
        # A short list of integers may be some operator's axes, and so decide a shape.
        is_list = tensor.dtype in INTEGER_TYPES and tensor.size <= LARGEST_SYMBOLIC
        is_list = is_list and not isinstance(tensor, ir.ExternalTensor)
        if value in self._wanted and tensor.size > LARGEST_FOLDED:
            fact.too_large = value.name or "a constant"
        elif (is_list or value in self._wanted) and tensor.dtype != ir.DataType.STRING:
            fact.content = self._load(tensor)
        return fact

    def _load(self, tensor: ir.TensorProtocol) -> NDArray[Any]:
        if isinstance(tensor, ir.ExternalTensor):
            proto = files.embedded(ir.serde.serialize_tensor(tensor), self._folder)
            tensor = ir.serde.deserialize_tensor(proto)
        try:
            return np.array(tensor.numpy())
        except ValueError:
            raise PadError(
                f"the data of the constant {brief(tensor.name)} does not match its shape; "
                "export the model again"
            ) from None

    def _record(self, value: ir.Value, fact: Fact, low: int) -> None:
        if fact.dtype is None and isinstance(value.type, ir.TensorType):
            fact.dtype = value.dtype
        if fact.shape is None and value.shape is not None and isinstance(value.type, ir.TensorType):
            fact.shape = (None,) * len(value.shape)
        self._facts[value] = self._complete(value, fact, low)

    def _complete(self, value: ir.Value, fact: Fact, low: int) -> Fact:
        """Give each length and each wanted integer that is not known an unknown of its own."""
        if fact.shape is None:
            return fact
        fact.shape = tuple(
            self._length(n, Dimension(value, i), low) for i, n in enumerate(fact.shape)
        )
        size, dtype = fact.size, fact.dtype
        small = size is not None and size <= LARGEST_SYMBOLIC and value in self._wanted
        if small and fact.content is None and dtype is not None and dtype in INTEGER_TYPES:
            name = value.name if value.is_graph_input() else "computed"
            elements = [
                self._unknown(f"{name}[{i}]", Element(value, i, len(fact.shape), dtype))
                for i in range(size or 0)
            ]
            fact.content = np.array(elements, object).reshape(fact.shape)
        return fact

    def _length(self, length: Size | None, origin: Dimension, low: int) -> Size:
        if length is None:
            return self._unknown("length", origin, low)
        if isinstance(length, int) or self._is_short_sum(length):
            return length
        # A new unknown keeps expressions from growing with the depth of the model.
        least, most = bounds(length)
        least = math.ceil(max(least, low))
        return self._unknown(
            "length", origin, least, max(most // 1, least) if most < math.inf else most
        )

    def _is_short_sum(self, length: Size) -> bool:
        parts = [(scale, factors) for scale, factors in terms(length) if factors]
        return len(parts) <= 2 and all(
            scale.denominator == len(factors) == 1
            and isinstance(self.origins.get(factors[0]), Dimension)
            for scale, factors in parts
        )

    def _unknown(self, name: str, origin: Origin, *span: Size) -> Size:
        size = unknown(name, *span)
        if isinstance(size, Symbolic):
            self.origins[size] = origin
        return size


def is_pad(node: ir.Node) -> bool:
    return node.op_type == "Pad" and node.domain == ""


def bodies(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            yield from attribute.as_graphs()


def _nested(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from _nested(body)


def _up_to_the_last_pad(graph: ir.Graph) -> list[ir.Node]:
    nodes = list(graph)
    while nodes and not any(map(is_pad, _nested(nodes[-1:]))):
        nodes.pop()
    return nodes


def _size_operands(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    """The values whose content may decide a width or a shape. No weights are read."""
    wanted: set[ir.Value] = set()
    pending: list[ir.Value | None] = []
    for node in _nested(nodes):
        pending += node.inputs[_FIRST_SIZE_OPERAND.get(node.op_type, len(node.inputs)) :]
    while pending:
        if (value := pending.pop()) is None or value in wanted:
            continue
        wanted.add(value)
        producer = value.producer()
        if producer is not None and producer.op_type not in _NEVER_FOLDED_FROM_CONTENT:
            pending += producer.inputs[: 1 if producer.op_type == "CastLike" else None]
    return wanted


def _is_full(fact: Fact) -> bool:
    return fact.shape is not None and all(SYMBOLS.proves(1, length) for length in fact.shape)


def _either(a: Fact, *others: Fact) -> Fact:
    b = others[0] if others else Fact()
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(a.dtype)
    return Fact(
        a.dtype, tuple(n if n == m else None for n, m in zip(a.shape, b.shape, strict=True))
    )


def _body_inputs(node: ir.Node, body: ir.Graph, inputs: list[Fact | None]) -> list[Fact]:
    given = [fact or Fact() for fact in inputs]
    if node.op_type == "Loop":
        # A carried value may change its shape from one turn to the next.
        counter, condition = Fact(ir.DataType.INT64, ()), Fact(ir.DataType.BOOL, ())
        ranks = [None if f.shape is None else (None,) * len(f.shape) for f in given[2:]]
        return [counter, condition, *map(Fact, (f.dtype for f in given[2:]), ranks)]
    if node.op_type == "Scan" and len(given) == len(body.inputs):
        count = node.attributes.get_int("num_scan_inputs", 0)
        axes = node.attributes.get_ints("scan_input_axes") or [0] * count
        facts = [Fact(fact.dtype, fact.shape) for fact in given]
        for fact, axis in zip(facts[len(facts) - count :], axes, strict=False):
            if fact.shape:
                fact.shape = tuple(
                    n for i, n in enumerate(fact.shape) if i != axis % len(fact.shape)
                )
        return facts
    return [Fact() for _ in body.inputs]
