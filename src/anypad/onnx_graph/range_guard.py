"""Make an ONNX model refuse the sizes outside its range, and keep that range in its metadata.

ONNX has no assertion. So each checked input passes through a gate: nodes that hand it on unchanged
if the checks hold, and of which one fails otherwise. That node's name is the message. A gate lies
on the data's path, where no optimiser drops it, and runs before the model's own operators.
"""

import functools
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from anypad.core.errors import PadError, brief
from anypad.onnx_graph.analysis.ranges import Dims, Ranges, parse_ranges
from anypad.onnx_graph.backend import Gate
from anypad.onnx_graph.protos import bodies, copy_of, graphs_in, names_read_by
from anypad.onnx_graph.writing.draft import Draft
from anypad.onnx_graph.writing.integers import IntegerWriter
from anypad.sizes import input_checks
from anypad.sizes.input_checks import Check, Length, Term
from anypad.sizes.ranges import Range

FIRST_OPSET = 9
"""Before it, ONNX cannot compare integers."""
_DIMS, _CHECKS = "anypad.dims", "anypad.checks"
_PREFIX = "anypad_guard"
"""How the name of each of the guard's values starts."""
_PASSED = f"{_PREFIX}_passed_"
_TOO_LARGE = -(2**40)
_MULTIPLIED = {"FLOAT16", "FLOAT", "DOUBLE", "INT32", "INT64"}


@dataclass(frozen=True)
class Guard:
    ranges: Ranges = field(default_factory=dict)
    """The range of each named axis."""
    checks: tuple[Check, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.ranges or self.checks)

    @property
    def dims(self) -> Dims:
        """The ranges as a user gives them."""
        return {
            name: (each.low, None if each.high == math.inf else int(each.high), each.multiple)
            for name, each in self.ranges.items()
        }

    def narrowed(self, proto: onnx.ModelProto, ranges: Ranges) -> "Guard":
        """A guard that also refuses the sizes outside these ranges."""
        merged, checks = dict(self.ranges), list(self.checks)
        for name, sizes in ranges.items():
            first, *others = _axes_named(proto, name)
            if name not in merged:
                checks += [input_checks.equal(each, first, f"equal to {first}") for each in others]
            merged[name] = _common(name, merged.get(name, sizes), sizes)
            if merged[name] != self.ranges.get(name):
                checks += filter(None, [input_checks.in_range(first, merged[name])])
        return Guard(merged, tuple(checks))


def dims_for(original: onnx.ModelProto, fixed: onnx.ModelProto, dims: Dims | None) -> Dims | None:
    """The given ranges, and for the original's other axes those that are stored in `fixed`."""
    if dims is not None and not isinstance(dims, Mapping):
        return dims  # `parse_ranges` has the error for that.
    own = {name: sizes for name, sizes in stored(fixed).dims.items() if _axes_named(original, name)}
    return {**own, **(dims or {})} or None


def ranges_of(proto: onnx.ModelProto, dims: Dims | None) -> Ranges:
    if dims is None:
        return {}
    inputs = [ir.serde.deserialize_value_info_proto(value, None) for value in proto.graph.input]
    return parse_ranges(dims, ir.Graph(inputs, [], nodes=[]))


def stored(proto: onnx.ModelProto) -> Guard:
    """The guard that the model's metadata describes. It is empty for most models."""
    entries = {entry.key: entry.value for entry in proto.metadata_props}
    if _DIMS not in entries:
        return Guard()
    try:
        pairs = json.loads(entries.get(_CHECKS, "[]"))
        checks = [Check(input_checks.from_json(fault), str(words)) for fault, words in pairs]
        # Another tool may since have fixed an axis, or renamed an input.
        dims = {k: v for k, v in json.loads(entries[_DIMS]).items() if _axes_named(proto, k)}
        ranges = ranges_of(proto, dims)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise PadError(
            f"the range in the model's metadata is damaged; delete its entry {_DIMS!r}"
        ) from None
    inputs = {value.name for value in proto.graph.input}
    kept = [c for c in checks if c.lengths and all(n.input in inputs for n in c.lengths)]
    if len(kept) < len(checks):
        return Guard({}, tuple(kept)).narrowed(proto, ranges)
    return Guard(ranges, tuple(checks))


def removed(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without its guard, or the model itself if it has none."""
    if all(entry.key != _DIMS for entry in proto.metadata_props):
        return proto
    proto = copy_of(proto)
    _keep(proto.metadata_props, lambda entry: entry.key not in (_DIMS, _CHECKS))
    graph = proto.graph
    inputs = {value.name for value in graph.input}
    passed = (name for node in graph.node for name in node.output if name.startswith(_PASSED))
    gates = {name: name.removeprefix(_PASSED) for name in passed}
    _rename_uses(graph, {gate: name for gate, name in gates.items() if name in inputs})
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.output and node.output[0].startswith(_PREFIX) and node.output[0] not in needed:
            del graph.node[index]
        else:
            needed.update(names_read_by(node))
    for table in (graph.value_info, graph.initializer):
        _keep(table, lambda each: each.name in needed or not each.name.startswith(_PREFIX))
    return proto


def add(proto: onnx.ModelProto, guard: Guard, gate: Gate) -> None:
    """Write the guard into a model that has none."""
    graph, draft = proto.graph, Draft(opset_of(proto))
    passed = _GateWriter(draft, gate, graph).gates(guard.checks)
    taken = {name for body in bodies(proto) for node in body.node for name in node.output}
    numbered = (f"{_PREFIX}_{number}" for number in itertools.count())
    names = (name for name in numbered if name not in taken)
    for name, value in passed.items():
        value.name = _PASSED + name if _PASSED + name not in taken else None
    nodes = _serialized(draft, names)
    _rename_uses(graph, {name: str(value.name) for name, value in passed.items()})
    for index, new in enumerate(nodes):
        graph.node.insert(index, new)
    if passed and gate is Gate.RESHAPE:
        _hide_ranges(proto)
    checks = [[input_checks.to_json(check.fault), check.message] for check in guard.checks]
    proto.metadata_props.add(key=_DIMS, value=json.dumps(guard.dims))
    proto.metadata_props.add(key=_CHECKS, value=json.dumps(checks))


def _hide_ranges(proto: onnx.ModelProto) -> None:
    """Pass each Range through a Concat of one part.

    Behind the gate, ONNX Runtime can no longer fold a Range over a fixed axis. It would then turn
    a Gather by it into a Slice, which reads the -1 that ends a reversal as the last element.
    """
    for body in bodies(proto):
        for index, node in reversed(list(enumerate(body.node))):
            if node.op_type == "Range" and not node.output[0].endswith(_PREFIX):
                name = node.output[0]
                node.output[0] = f"{name}_{_PREFIX}"
                concat = onnx.helper.make_node("Concat", node.output, [name], axis=0)
                body.node.insert(index + 1, concat)


def nodes_that_test(proto: onnx.ModelProto, fault: Term, name: str) -> list[onnx.NodeProto]:
    """Nodes whose last result, called `name`, is whether the inputs' sizes make a fault 0."""
    draft = Draft(opset_of(proto))
    value = _GateWriter(draft, Gate.RESHAPE, proto.graph).compute(fault)
    draft.op("Equal", value, draft.constant([0])).name = name
    return _serialized(draft, (f"{name}_{number}" for number in itertools.count()))


def _serialized(draft: Draft, names: Iterator[str]) -> list[onnx.NodeProto]:
    nodes = []
    for constant in draft.constants.values():
        constant.name = next(names)
        tensor = ir.serde.serialize_tensor(constant.const_value)  # type: ignore[arg-type]
        nodes.append(onnx.helper.make_node("Constant", [], [constant.name], value=tensor))
    for node in draft.nodes:
        node.outputs[0].name = node.outputs[0].name or next(names)
        nodes.append(ir.serde.serialize_node(node))
    return nodes


def opset_of(proto: onnx.ModelProto) -> int:
    versions = (each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
    return max(versions, default=1)


class _GateWriter:
    def __init__(self, draft: Draft, gate: Gate, graph: onnx.GraphProto) -> None:
        self._draft, self._gate = draft, gate
        self._integers = IntegerWriter(draft, {}, gate is Gate.ALLOCATION, False)
        self._inputs = {value.name: ir.Value(name=value.name) for value in graph.input}
        self._types = {value.name: value.type.tensor_type for value in graph.input}
        self._with_data, self._with_shape = _inputs_that_matter(graph)

    def gates(self, checks: Sequence[Check]) -> dict[str, ir.Value]:
        """Write the gates. Returns, by input name, the value that stands for a checked input."""
        by_input: dict[str, list[Check]] = {}
        for check in checks:
            by_input.setdefault(check.lengths[0].input, []).append(check)
        passed: dict[str, ir.Value] = {}
        ones: dict[str, list[ir.Value]] = {}
        for name, own in by_input.items():
            faults = input_checks.total(check.fault for check in own)
            fault = self.compute(faults)
            message = "the size is refused: " + "; ".join(check.message for check in own)
            if self._can_reshape(name):
                passed[name] = self._reshaped(self._inputs[name], fault, message)
            else:
                ones.setdefault(self._carrier(name, own), []).append(self._one(fault, message))
        for name, factors in ones.items():
            one = functools.reduce(functools.partial(self._draft.op, "Mul"), factors)
            passed[name] = self._times(name, passed.get(name, self._inputs[name]), one)
        return passed

    def compute(self, fault: Term) -> Any:
        return input_checks.compute(fault, self._length, self._apply)

    def _can_reshape(self, name: str) -> bool:
        """An optimiser drops a Reshape of one axis, since it can only give that axis back."""
        rank = len(self._types[name].shape.dim)
        return self._gate is Gate.RESHAPE and name in self._with_data and rank > 1

    def _reshaped(self, x: ir.Value, fault: ir.Value, message: str) -> ir.Value:
        """Every axis grows by the fault, so the count of elements differs even for empty data."""
        op = self._draft.op
        return _named(op("Reshape", x, op("Add", op("Shape", x), fault)), message)

    def _one(self, fault: ir.Value, message: str) -> ir.Value:
        """The scalar 1.0, from nodes that fail unless the fault is 0."""
        op, constant = self._draft.op, self._draft.constant
        failed, one = self._apply("min", fault, 1), constant([1], np.float32)
        if self._gate is Gate.ALLOCATION:
            length = self._apply("add", self._apply("mul", failed, _TOO_LARGE), 1)
            # Softmax is not fused with what comes before it, so that tensor is really made.
            shares = op("Softmax", _named(op("Expand", one, length), message), axis=0)
            return op("ReduceSum", shares, keepdims=0)
        if self._gate is Gate.VOLUME:
            square = op("Reshape", one, op("Add", failed, constant([1, 1])))
            return op("ReduceSum", _named(square, message), keepdims=0)
        scatter = "ScatterElements" if self._draft.opset >= 11 else "Scatter"
        checked = _named(op(scatter, one, failed, one), message)
        # OpenVINO works out every shape before it runs a node, and the model's own may fail with
        # no word of the range. A shape that depends on the check makes it run the check first.
        length = op("Cast", checked, to=ir.DataType.INT64)
        return op("ReduceSum", op("Expand", one, length), keepdims=0)

    def _carrier(self, name: str, checks: Sequence[Check]) -> str:
        """The input to multiply. That costs a pass over it, so most of a cache is left alone."""
        has_a_range = any(len(check.lengths) == 1 for check in checks)
        if name in self._with_data and has_a_range:
            return name
        return next(iter([*self._with_data, *self._with_shape, name]))

    def _times(self, name: str, x: ir.Value, one: ir.Value) -> ir.Value:
        """The same values, which now depend on the check."""
        op, dtype = self._draft.op, ir.DataType(self._types[name].elem_type)
        if name not in self._with_data:  # Only its shape is read, so the shape must depend on it.
            once = self._draft.constant([1] * len(self._types[name].shape.dim))
            return op("Tile", x, op("Mul", once, op("Cast", one, to=ir.DataType.INT64)))
        if dtype.name in _MULTIPLIED:
            return op("Mul", x, one if dtype is ir.DataType.FLOAT else op("Cast", one, to=dtype))
        true = op("Cast", one, to=ir.DataType.BOOL)
        return op("And", x, true) if dtype is ir.DataType.BOOL else op("Where", true, x, x)

    def _length(self, length: Length) -> ir.Value:
        op, x = self._draft.op, self._inputs[length.input]
        if length.axis is None:
            return op("Reshape", x, self._draft.constant([1]))
        return op("Gather", op("Shape", x), self._draft.constant([length.axis]))

    def _apply(self, operator: Any, *operands: ir.Value | int) -> ir.Value:
        left, right = (self._draft.constant([x]) if isinstance(x, int) else x for x in operands)
        return self._integers.apply(operator, left, right)


def _named(value: ir.Value, name: str) -> ir.Value:
    node = value.producer()
    assert node is not None
    node.name = name
    return value


def _inputs_that_matter(graph: onnx.GraphProto) -> tuple[list[str], list[str]]:
    """The inputs whose data reaches an output, and those whose data or shape does.

    Inputs of low rank come first.
    """
    live, with_data = {value.name for value in graph.output}, set()
    for node in reversed(graph.node):
        if not live.isdisjoint(node.output):
            live.update(names_read_by(node))
            if node.op_type not in ("Shape", "Size"):
                with_data.update(names_read_by(node))
    defaults = {tensor.name for tensor in graph.initializer}
    tensors = [value for value in graph.input if value.type.HasField("tensor_type")]
    tensors.sort(key=lambda value: len(value.type.tensor_type.shape.dim))
    fed = [value.name for value in tensors if value.name not in defaults]
    return [name for name in fed if name in with_data], [name for name in fed if name in live]


def _axes_named(proto: onnx.ModelProto, name: str) -> list[Length]:
    return [
        Length(value.name, axis)
        for value in proto.graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if dim.dim_param == name
    ]


def _common(name: str, a: Range, b: Range) -> Range:
    both = Range.within(max(a.low, b.low), min(a.high, b.high), math.lcm(a.multiple, b.multiple))
    if both is None:
        raise PadError(f"the model takes {brief(name)} only {a}; give sizes within that range")
    return both


def _rename_uses(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in names:
                node.input[index] = names[name]
        for body in graphs_in(node):
            hidden = {each.name for each in (*body.input, *body.initializer)}
            _rename_uses(body, {old: new for old, new in names.items() if old not in hidden})


def _keep(messages: Any, wanted: Any) -> None:
    for index in reversed(range(len(messages))):
        if not wanted(messages[index]):
            del messages[index]
