"""Walk a model once, and find the type, shape and content of each value up to its last pad.

A length is known only where a rule in `shapes` gives it; any other is read at run time, and may
be 0. Shapes that the file declares inside the graph are not trusted beyond their rank: they go
stale when someone makes an input dynamic. Two input axes with one name are not taken to be equal.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from anypad.core.errors import PadError, brief
from anypad.core.sizes import Size
from anypad.core.spec import LARGEST_SIZE
from anypad.onnx_graph import external_data, sparse
from anypad.onnx_graph.analysis import onnx_inference, windows
from anypad.onnx_graph.analysis.facts import (
    LARGE_DIVISION,
    LARGEST_FOLDED,
    LARGEST_SYMBOLIC,
    LONGEST_AXIS,
    REDUCED_DIVISION,
    Bounded,
    Dimension,
    Element,
    Fact,
    Length,
    Origin,
)
from anypad.onnx_graph.analysis.folding import INTEGER_TYPES, constant_of, fold
from anypad.onnx_graph.analysis.precision import (
    exact_below,
    may_be_vast,
    regroups_a_vast_value,
    stays_small,
)
from anypad.onnx_graph.analysis.ranges import Ranges
from anypad.onnx_graph.analysis.shapes import DISPUTED, output_shapes
from anypad.onnx_graph.nodes import bodies, has_padding, is_pad
from anypad.sizes.expressions import Expr
from anypad.sizes.polynomials import complexity
from anypad.sizes.prover import UNKNOWNS
from anypad.sizes.ranges import Range
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.simplify import flattened, simplest
from anypad.sizes.symbols import SYMBOLS, Symbolic, bounds, expression_of, terms, unknown, unknowns

# For each operator, its first operand whose content decides a shape.
_FIRST_SIZE_OPERAND = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    "Expand Pad Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze Upsample".split(),  # noqa: SIM905
    1,
)
_MEASURES = ("Shape", "Size")
_NEVER_FOLDED_FROM_CONTENT = (*_MEASURES, "Conv", "MatMul", "Gemm")
_SHORT_EXPRESSION, _LONG_EXPRESSION = 40, 200
"""In operations and operands."""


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
        self.definitions: dict[Symbolic, Size] = {}
        """For an unknown that stands for a longer expression, that expression. Earliest first."""
        self.input_axes: dict[Symbolic, tuple[str, Range]] = {}
        """For an unknown that counts the multiples in an input's axis, that axis."""
        self.assumes_full_inputs = False
        self.fixed_inputs = True
        """Whether the file itself fixes every axis of every input."""
        self.exact_below = math.inf
        """From this length on, a float32 or an int32 that was read may round or overflow."""
        self.enclosing: list[ir.Node] = []
        """The nodes in whose subgraphs the walk now is."""
        self.windows: dict[ir.Node, tuple[ir.Node, ...]] = {}
        """Each convolution and pool, with the nodes in whose subgraphs it lies."""
        self._facts: dict[ir.Value, Fact] = {}
        self._expanded: dict[Expr, Expr] = {}
        self._read_pad, self._ranges, self._folder = read_pad, ranges, folder
        nodes = _up_to_the_last_pad(model.graph)
        self._wanted = _size_operands(nodes)
        for value in model.graph.inputs:
            # From IR version 4, an initializer that is also an input is only a default.
            if model.ir_version >= 4 or not value.is_initializer():
                self._record(value, Fact(value.dtype, self._input_shape(value)))
        self._visit(nodes)

    def __getitem__(self, value: ir.Value) -> Fact:
        if value not in self._facts:
            stored = value.const_value if value.is_initializer() else None
            self._record(value, Fact() if stored is None else self._stored(value, stored))
        return self._facts[value]

    def with_shape(self, value: ir.Value, shape: Sequence[Size | None]) -> Fact:
        """The value's fact with a shape that one use reveals. It holds for that use alone."""
        return self._complete(value, replace(self[value], shape=tuple(shape)))

    def expanded(self, size: Size) -> Expr:
        """The size as an expression in which each defined unknown is written out.

        An unknown stays if that would make it too long. Its bounds then still hold.
        """
        # A chain of definitions is as deep as the model, so this takes no recursion.
        pending = [symbol for symbol in unknowns(size) if symbol in self.definitions]
        while pending:
            symbol = pending[-1]
            parts = (
                part for part in unknowns(self.definitions[symbol]) if part in self.definitions
            )
            missing = [part for part in parts if part.expr not in self._expanded]
            if missing:
                pending += missing
            elif pending.pop().expr not in self._expanded:
                self._expanded[symbol.expr] = self._written_out(symbol)
        return expression_of(size).xreplace(self._expanded)

    def _written_out(self, symbol: Symbolic) -> Expr:
        expr = flattened(expression_of(self.definitions[symbol]).xreplace(self._expanded))
        if complexity(expr, _SHORT_EXPRESSION) == _SHORT_EXPRESSION:
            expr = simplest(expr, UNKNOWNS)
        return expr if complexity(expr, _LONG_EXPRESSION) < _LONG_EXPRESSION else symbol.expr

    def _input_shape(self, value: ir.Value) -> tuple[Size, ...] | None:
        if value.shape is None:
            self.fixed_inputs = False
            return None
        shape = []
        for axis, declared in enumerate(value.shape):
            if isinstance(declared, int) and declared >= 0:
                shape.append(declared)
                continue
            self.fixed_inputs = False
            name = None if isinstance(declared, int) else declared.value
            self.assumes_full_inputs |= name not in self._ranges
            sizes = self._ranges.get(name or "", Range())
            low, high, multiple = sizes.low, sizes.high, sizes.multiple
            label = name or "length"
            count = self._unknown(
                label if multiple == 1 else f"({label}/{multiple})",
                Dimension(value, axis, scale=multiple),
                low // multiple,
                high // multiple if high < math.inf else high,
            )
            if isinstance(count, Symbolic):
                self.input_axes[count] = name or f"{value.name}[{axis}]", sizes
            shape.append(count * multiple)
        return tuple(shape)

    def _visit(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            inputs = [None if value is None else self[value] for value in node.inputs]
            sources = [fact for fact in inputs if fact is not None]
            for body in bodies(node):
                for value, fact in zip(body.inputs, _body_inputs(node, body, inputs), strict=False):
                    fact.follows_an_if = any(each.follows_an_if for each in sources)
                    self._record(value, fact)
                self.enclosing.append(node)
                self._visit(body)
                self.enclosing.pop()
            sources += [self[value] for body in bodies(node) for value in body.outputs]
            disputed = any(fact.disputed for fact in sources)
            follows_an_if = node.op_type == "If" or any(fact.follows_an_if for fact in sources)
            if windows.is_window(node):
                self.windows[node] = tuple(self.enclosing)
                disputed |= windows.inference_may_differ(node)
            for value, fact in zip(node.outputs, self._outputs(node, inputs), strict=False):
                inexact = any(n is None or isinstance(n, Bounded) for n in fact.shape or ())
                fact.disputed = disputed or (inexact and node.op_type in DISPUTED)
                fact.follows_an_if = follows_an_if
                if value in self._wanted and fact.constant is None:
                    self._trace(node, inputs, fact)
                elif value in self._wanted and not self.fixed_inputs:
                    # A declared size makes a constant of a value that the target still computes.
                    fact.operators = _operators_behind(node, _operands_read(node, inputs), fact)
                self._record(value, fact)

    def _outputs(self, node: ir.Node, inputs: list[Fact | None]) -> list[Fact]:
        if is_pad(node):
            return [self._read_pad(self, node)]
        if node.domain != "" or not node.outputs:
            return [Fact() for _ in node.outputs]
        if node.op_type == "Constant":
            tensor = constant_of(node)
            if tensor is not None:
                return [self._stored(node.outputs[0], tensor)]
            hidden = sparse.hidden_in(node)
            if hidden is not None:
                return [Fact(ir.DataType(hidden.values.data_type), tuple(hidden.dims))]
        if node.op_type == "If":
            branches = ([self[value] for value in body.outputs] for body in bodies(node))
            return [_either(*facts) for facts in zip(*branches, strict=False)]
        if list(bodies(node)):
            return [Fact() for _ in node.outputs]
        facts = onnx_inference.infer(node, inputs, self.opset)
        for fact, shape in zip(facts, output_shapes(node, inputs), strict=False):
            fact.shape = tuple(_settled(length) for length in shape)
        first = facts[0]
        if (
            node.outputs[0] in self._wanted
            and first.size is not None
            and first.size <= LARGEST_FOLDED
        ):
            try:
                if regroups_a_vast_value(node, inputs):
                    raise NotUnderstood
                first.content = fold(node, inputs, first, self.opset)
                self.exact_below = min(self.exact_below, exact_below(first, self.origins))
            except NotUnderstood:
                first.content = None
            first.folded = first.content is not None
            first.vast = may_be_vast(node, inputs, first)
        return facts

    def _trace(self, node: ir.Node, inputs: list[Fact | None], result: Fact) -> None:
        """Record how a value that is not a constant is computed from shapes."""
        if (result.size or 0) > LARGEST_SYMBOLIC:
            return
        measures, used = node.op_type in _MEASURES, _operands_read(node, inputs)
        used += [self[value] for body in bodies(node) for value in body.outputs]
        result.from_shapes = measures or result.vast or any(fact.from_shapes for fact in used)
        if result.from_shapes:
            result.opaque = not result.folded or any(fact.opaque for fact in used)
            result.operators = _operators_behind(node, used, result)

    def _stored(self, value: ir.Value, tensor: ir.TensorProtocol) -> Fact:
        fact = Fact(tensor.dtype, tuple(tensor.shape.dims))
        # A short list of integers may be some operator's axes, and so decide a shape.
        is_list = tensor.dtype in INTEGER_TYPES and tensor.size <= LARGEST_SYMBOLIC
        is_list = is_list and not isinstance(tensor, ir.ExternalTensor)
        wanted = value in self._wanted and tensor.size <= LARGEST_FOLDED
        if (is_list or wanted) and tensor.dtype != ir.DataType.STRING:
            fact.content = self._load(tensor)
        return fact

    def _load(self, tensor: ir.TensorProtocol) -> NDArray[Any]:
        if isinstance(tensor, ir.ExternalTensor):
            proto = external_data.embedded(ir.serde.serialize_tensor(tensor), self._folder)
            tensor = ir.serde.deserialize_tensor(proto)
        try:
            return np.array(tensor.numpy())
        except ValueError:
            raise PadError(
                f"the data of the constant {brief(tensor.name)} does not match its shape; "
                "export the model again"
            ) from None

    def _record(self, value: ir.Value, fact: Fact) -> None:
        if fact.dtype is None and isinstance(value.type, ir.TensorType):
            fact.dtype = value.dtype
        if fact.shape is None and value.shape is not None and isinstance(value.type, ir.TensorType):
            fact.shape = (None,) * len(value.shape)
        self._facts[value] = self._complete(value, fact)

    def _complete(self, value: ir.Value, fact: Fact) -> Fact:
        """Give each length and each wanted integer that is not known an unknown of its own."""
        if fact.shape is None:
            return fact
        full = {axis for axis, n in enumerate(fact.shape) if fact.disputed and _is_full(n)}
        shape = []
        for axis, length in enumerate(fact.shape):
            others = tuple(other for other in range(len(fact.shape)) if other != axis)
            across = others if fact.disputed and full.issuperset(others) else None
            shape.append(self._length(length, Dimension(value, axis, across=across)))
        fact.shape = tuple(shape)
        size, dtype = fact.size, fact.dtype
        small = size is not None and size <= LARGEST_SYMBOLIC and value in self._wanted
        if small and fact.content is None and dtype is not None and dtype in INTEGER_TYPES:
            name = value.name if value.is_graph_input() else "computed"
            span = (-(2**31), 2**31 - 1) if dtype == ir.DataType.INT32 else ()
            elements = [
                self._unknown(f"{name}[{i}]", Element(value, i, len(fact.shape), dtype), *span)
                for i in range(size or 0)
            ]
            fact.content = np.array(elements, object).reshape(fact.shape)
        return fact

    def _length(self, length: Length, origin: Dimension) -> Size:
        spanned = length is None or isinstance(length, Bounded)
        if not spanned and (isinstance(length, int) or self._is_short_sum(length)):
            return length
        # A new unknown keeps expressions from growing with the depth of the model.
        low, high = astuple(length or Bounded(0)) if spanned else bounds(length)
        low = math.ceil(min(max(low, 0), LARGEST_SIZE))
        high = max(math.floor(high), low) if high < LARGEST_SIZE else math.inf
        size = self._unknown("length", origin, low, high)
        if not spanned and isinstance(size, Symbolic):
            self.definitions[size] = length
        return size

    def _is_short_sum(self, length: Size) -> bool:
        """Whether it is at most two measured lengths, each times a constant, plus a constant."""
        parts = [(scale, factors) for scale, factors in terms(length) if factors]
        return len(parts) <= 2 and all(
            scale.denominator == len(factors) == 1
            and abs(scale) < LONGEST_AXIS
            and isinstance(self.origins.get(factors[0]), Dimension)
            for scale, factors in parts
        )

    def _unknown(self, name: str, origin: Origin, *span: Size) -> Size:
        size = unknown(name, *span)
        if isinstance(size, Symbolic):
            self.origins[size] = origin
        return size


def _nested(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from _nested(body)


def _up_to_the_last_pad(graph: ir.Graph) -> list[ir.Node]:
    nodes = list(graph)
    while nodes and not any(map(has_padding, _nested(nodes[-1:]))):
        nodes.pop()
    return nodes


def _size_operands(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    """The values whose content may decide a width or a shape. No weights are read."""
    wanted: set[ir.Value] = set()
    pending: list[ir.Value | None] = []
    for node in _nested(nodes):
        pending += node.inputs[_FIRST_SIZE_OPERAND.get(node.op_type, len(node.inputs)) :]
        if node.op_type in windows.QUANTIZED:  # The zero point is the fill, if it is stored.
            wanted.update(filter(None, node.inputs[2:3]))
    while pending:
        value = pending.pop()
        if value is None or value in wanted:
            continue
        wanted.add(value)
        producer = value.producer()
        if producer is not None and producer.op_type not in _NEVER_FOLDED_FROM_CONTENT:
            # CastLike reads only the type of its second operand.
            pending += producer.inputs[:1] if producer.op_type == "CastLike" else producer.inputs
    return wanted


def _settled(length: Length) -> Length:
    """A span of one length is that length, and no run gives one that is negative or vast."""
    if isinstance(length, Bounded) and length.low == length.high:
        length = int(length.low)
    return None if isinstance(length, int) and not 0 <= length <= LARGEST_SIZE else length


def _is_full(length: Length) -> bool:
    """Whether an axis of this length is proved not to be empty."""
    least = length.low if isinstance(length, Bounded) else length
    return least is not None and SYMBOLS.proves(1, least)


def _either(a: Fact, *others: Fact) -> Fact:
    """What holds of an If's result, whichever branch gives it."""
    b = others[0] if others else Fact()
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(a.dtype)
    return Fact(
        a.dtype, tuple(n if n == m else None for n, m in zip(a.shape, b.shape, strict=True))
    )


def _body_inputs(node: ir.Node, body: ir.Graph, inputs: list[Fact | None]) -> list[Fact]:
    given = [fact or Fact() for fact in inputs]
    if node.op_type == "Loop":
        # A carried value may change its shape, and its rank too, from one turn to the next.
        return [
            Fact(ir.DataType.INT64),
            Fact(ir.DataType.BOOL),
            *(Fact(f.dtype) for f in given[2:]),
        ]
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


def _operands_read(node: ir.Node, inputs: list[Fact | None]) -> list[Fact]:
    """The operands whose values it reads."""
    return [] if node.op_type in _MEASURES else [fact for fact in inputs if fact is not None]


def _operators_behind(node: ir.Node, used: list[Fact], result: Fact) -> frozenset[str]:
    """Those that compute the result from a shape. None do if it is a constant in the file."""
    earlier = frozenset[str]().union(*(fact.operators for fact in used))
    if not (earlier or result.from_shapes or node.op_type in _MEASURES):
        return earlier
    operators = earlier | {node.op_type}
    if node.op_type in ("Div", "Mod") and result.dtype in INTEGER_TYPES:
        if used[0].opaque or not stays_small(used[0]):
            operators |= {LARGE_DIVISION}
        if node.op_type == "Div" and any(name.startswith(("Size", "Reduce")) for name in earlier):
            operators |= {REDUCED_DIVISION}
    return operators
