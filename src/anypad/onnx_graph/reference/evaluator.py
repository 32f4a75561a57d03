"""Run an ONNX model as its specification says.

Every Pad follows the core's formula, and every convolution and pool its specification. Control flow
runs here, so that each of them that runs is seen. The stretches of nodes between them run on ONNX
Runtime with its optimisations off, or on onnx's slow evaluator where ONNX Runtime has no kernel.
"""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

from anypad.onnx_graph import external_data, files
from anypad.onnx_graph.protos import names_read_by
from anypad.onnx_graph.reference import windows
from anypad.onnx_graph.reference.graphs import (
    PADDED,
    Place,
    Scope,
    attributes,
    kind,
    subgraphs,
)
from anypad.onnx_graph.reference.pad import PadRun, apply_pad, read_pad

Feed: TypeAlias = dict[str, Any]
Outputs: TypeAlias = list[Any]
_Values: TypeAlias = ChainMap[str, Any]
_Step: TypeAlias = Callable[[_Values, "Trace"], None]
_LARGEST_EMBEDDED = 2**16


class UnsupportedError(Exception):
    """The reference cannot run this model, whatever the input."""


@dataclass
class Trace:
    outputs: Outputs = field(default_factory=list)
    pads: dict[Place, list[PadRun]] = field(default_factory=dict)
    """Each run of each pad and each window operator."""
    seen: dict[Place, list[Feed]] = field(default_factory=dict)
    """For each watched place, the named values each time that its graph ran."""


class Evaluator:
    """Runs a model that has no local functions. `watch` names values to record, by place."""

    def __init__(
        self, model: files.Loaded, watch: Mapping[Place, Sequence[str]] | None = None
    ) -> None:
        self._model = model
        self._watch: dict[Scope, dict[Place, Sequence[str]]] = {}
        for place, names in (watch or {}).items():
            self._watch.setdefault(place.scope, {})[place] = names
        self._kept = {name for names in (watch or {}).values() for name in names}
        opsets = {entry.domain: entry.version for entry in model.proto.opset_import}
        self._control = {"If", "Loop", "Scan"} - ({"Scan"} if opsets.get("") == 8 else set())
        self._stretches: list[_Stretch] = []
        self._main = self._compile(model.proto.graph, (), ChainMap())

    @property
    def used_the_evaluator(self) -> bool:
        """Whether some node has run on onnx's evaluator."""
        return any(stretch.evaluated for stretch in self._stretches)

    def run(self, feed: Feed) -> Trace:
        trace = Trace()
        with np.errstate(all="ignore"):
            trace.outputs = self._main(ChainMap(), feed, trace)
        return trace

    def _compile(
        self, graph: GraphProto, scope: Scope, constants: _Values
    ) -> Callable[[_Values, Feed, Trace], Outputs]:
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        nodes = []
        for node in graph.node:
            if kind(node) == "Constant" and node.attribute[0].HasField("t"):
                tensors[node.output[0]] = node.attribute[0].t
            else:
                nodes.append(node)
        stored = {
            name: numpy_helper.to_array(external_data.embedded(tensor, self._model.folder))
            for name, tensor in tensors.items()
        }
        constants = constants.new_child(stored | {value.name: None for value in graph.input})
        groups: list[list[NodeProto]] = []
        runs_here = PADDED | self._control
        for alone, adjacent in itertools.groupby(nodes, lambda node: kind(node) in runs_here):
            stretch = list(adjacent)
            groups += [[node] for node in stretch] if alone else [stretch]
        last_use = {
            name: i for i, group in enumerate(groups) for n in group for name in names_read_by(n)
        }
        last_use |= {output.name: len(groups) for output in graph.output}
        steps: list[_Step] = []
        for i, group in enumerate(groups):
            if kind(group[0]) in PADDED:
                steps.append(_padded(group[0], scope))
            elif kind(group[0]) in self._control:
                steps.append(self._control_flow(group[0], scope, constants))
            else:
                made = [name for node in group for name in node.output if name]
                outputs = [name for name in made if last_use.get(name, 0) > i or name in self._kept]
                if outputs:
                    self._stretches.append(_Stretch(self._model.proto, group, outputs, constants))
                    steps.append(self._stretches[-1])

        def run_graph(outer: _Values, feed: Feed, trace: Trace) -> Outputs:
            values = outer.new_child(stored | feed)
            for step in steps:
                step(values, trace)
            for place, names in self._watch.get(scope, {}).items():
                trace.seen.setdefault(place, []).append({name: values[name] for name in names})
            return [values[output.name] for output in graph.output]

        return run_graph

    def _control_flow(self, node: NodeProto, scope: Scope, constants: _Values) -> _Step:
        bodies = {
            key: ([value.name for value in body.input], self._compile(body, inner, constants))
            for key, (inner, body) in subgraphs(node, scope).items()
        }

        def step(values: _Values, trace: Trace) -> None:
            def body(arguments: Iterable[Any], key: str = "body") -> Outputs:
                names, run_graph = bodies[key]
                return run_graph(values, dict(zip(names, arguments, strict=True)), trace)

            operands = _operands(node, values)
            if kind(node) == "If":
                results = body([], "then_branch" if operands[0].item() else "else_branch")
            elif kind(node) == "Loop":
                results = _loop(node, operands, body)
            else:
                results = _scan(node, operands, body)
            values.update(zip(node.output, results, strict=False))

        return step


def _operands(node: NodeProto, values: _Values) -> list[Any]:
    return [values[name] if name else None for name in node.input]


def _padded(node: NodeProto, scope: Scope) -> _Step:
    def step(values: _Values, trace: Trace) -> None:
        operands = _operands(node, values)
        if kind(node) == "Pad":
            run = read_pad(node, operands)
            results = [apply_pad(run, operands[0])]
        else:
            results, run = windows.run(node, operands)
        values.update(zip(node.output, results, strict=False))
        trace.pads.setdefault(Place(scope, node.output[0]), []).append(run)

    return step


def _loop(node: NodeProto, operands: list[Any], body: Callable[[list[Any]], Outputs]) -> Outputs:
    trips, condition, *state = operands
    going = np.array(True) if condition is None else condition
    rows = []
    for i in itertools.count() if trips is None else range(trips.item()):
        if condition is not None and not going.item():
            break
        going, *results = body([np.array(i, np.int64), going, *state])
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    if not rows and len(node.output) > len(state):
        raise ValueError("a Loop that never runs gives its scan outputs no shape")
    return [*state, *map(np.stack, zip(*rows, strict=True))]


def _scan(node: NodeProto, operands: list[Any], body: Callable[[list[Any]], Outputs]) -> Outputs:
    given = attributes(node)

    def layout(side: str) -> Iterable[tuple[int, int]]:
        """The axis and the step of each scanned input or output."""
        axes = given.get(f"scan_{side}_axes", itertools.repeat(0))
        backwards = given.get(f"scan_{side}_directions", itertools.repeat(0))
        return ((axis, -1 if back else 1) for axis, back in zip(axes, backwards, strict=False))

    state, scanned = operands[: -given["num_scan_inputs"]], operands[-given["num_scan_inputs"] :]
    ordered = zip(scanned, layout("input"), strict=False)
    rows = []
    for row in zip(*(np.moveaxis(x, axis, 0)[::step] for x, (axis, step) in ordered), strict=True):
        results = body([*state, *map(np.array, row)])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    columns = zip(zip(*rows, strict=True), layout("output"), strict=False)
    return [*state, *(np.stack(column[::step], axis) for column, (axis, step) in columns)]


class _Stretch:
    """Nodes with no pad between them. It is built at its first run, which shows its types."""

    def __init__(
        self, model: onnx.ModelProto, nodes: list[NodeProto], outputs: list[str], constants: _Values
    ) -> None:
        self._model, self._nodes, self._outputs, self._constants = model, nodes, outputs, constants
        self._inputs: list[str] = []
        self._session: Any = None
        self.evaluated = False

    def __call__(self, values: _Values, trace: Trace) -> None:
        if self._session is None:
            self._session = self._build(values)
        results = self._session.run(None, {name: values[name] for name in self._inputs})
        arrays = (np.array(r) if isinstance(r, np.generic) else r for r in results)
        values.update(zip(self._outputs, arrays, strict=True))

    def _build(self, values: _Values) -> Any:
        import onnxruntime
        from onnx.reference import ReferenceEvaluator

        graph = GraphProto(name="stretch", node=self._nodes)
        for name in dict.fromkeys(
            n for node in self._nodes for n in names_read_by(node) if n in values
        ):
            constant = self._constants.get(name)
            if constant is not None and (constant.nbytes < _LARGEST_EMBEDDED or _narrow(constant)):
                graph.initializer.append(numpy_helper.from_array(constant, name))
            else:
                graph.input.append(helper.make_value_info(name, _type(values[name])))
        self._inputs = [value.name for value in graph.input]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._outputs)
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=10)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # There is a session for each stretch: a thread pool and an arena for each would add up.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        onnxruntime.set_default_logger_severity(4)
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            types = [value.type for value in (*session.get_inputs(), *session.get_outputs())]
            if not any(word in name for name in types for word in ("bfloat", "float8", "int4")):
                return session
        except Exception as error:
            refusal = str(error)
        else:
            refusal = "it takes no narrow types from NumPy"
        self.evaluated = True
        try:
            return ReferenceEvaluator(model)
        except Exception:
            raise UnsupportedError(f"ONNX Runtime cannot run it: {refusal}") from None


def _narrow(array: Any) -> bool:
    return bool(array.dtype.type.__module__ == "ml_dtypes")


def _type(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type(value[0] if value else np.float32(0)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
