"""Put drafts into a model, and remove what they leave unused and nothing else."""

import itertools
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from anypad.onnx_graph.nodes import bodies
from anypad.onnx_graph.writing.draft import Draft


class Editor:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._orphans: set[ir.Value | None] = set()
        self._shared: dict[tuple[object, ...], ir.Value] = {}
        self._replaced: dict[ir.Value, ir.Value] = {}
        taken: set[str | None] = set()
        for graph in model.graphs():
            taken.update(value.name for value in graph.inputs)
            taken.update(graph.initializers)
            for node in graph:
                taken.update((node.name, *(value.name for value in node.outputs)))
        names = (f"anypad_{i}" for i in itertools.count())
        self._names = (name for name in names if name not in taken)

    def replace_widths(self, pad: ir.Node, draft: Draft, widths: Sequence[ir.Value]) -> None:
        self._orphans.add(pad.inputs[1])
        pad.replace_input_with(1, *widths)
        self._insert(pad, draft)

    def replace_node(self, node: ir.Node, draft: Draft, results: Sequence[ir.Value]) -> None:
        """The results take over the node's outputs, and one new node its name and metadata."""
        if not draft.nodes and node.outputs[0].is_graph_output():
            results = [draft.op("Identity", results[0])]
        self._insert(node, draft)
        for old, result in zip(node.outputs, results, strict=False):
            if draft.nodes:
                result.name, result.type, result.shape = old.name, old.type, old.shape
                result.doc_string = old.doc_string
                result.metadata_props.update(old.metadata_props)
                result.meta.update(old.meta)  # Its quantization annotation is there.
            self._replaced[old] = result
            self._orphans.add(old)
        if draft.nodes:
            alike = (new for new in draft.nodes if new.op_type == node.op_type != "Pad")
            heir = next(alike, draft.nodes[-1])
            heir.name, heir.doc_string = node.name, node.doc_string
            heir.metadata_props.update(node.metadata_props)

    def finish(self) -> None:
        for old, new in self._replaced.items():
            # A pad that does nothing hands its uses to what took the place of the pad before it.
            self._replaced[old] = new = self._replaced.get(new, new)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        graph = self._model.graph
        if self._model.ir_version < 4:
            # Up to IR 3 each initializer is listed as an input; from IR 4 that makes it one.
            self._model.ir_version = 4
            for owner in self._model.graphs():
                owner.inputs[:] = [value for value in owner.inputs if not value.is_initializer()]
        self._sweep(graph)

    def _insert(self, pad: ir.Node, draft: Draft) -> None:
        graph = pad.graph
        assert graph is not None
        for key, constant in draft.constants.items():
            first = self._shared.setdefault((graph, *key), constant)
            if first is constant:
                constant.name = next(self._names)
                graph.register_initializer(constant)
                self._orphans.add(constant)
            else:
                constant.replace_all_uses_with(first)
        for node in draft.nodes:
            node.name = node.outputs[0].name = next(self._names)
            for value in node.outputs[1:]:
                value.name = next(self._names)
            self._orphans.add(node.outputs[0])
        graph.insert_before(pad, draft.nodes)

    def _sweep(self, graph: ir.Graph) -> None:
        for node in reversed(graph):
            inner = list(bodies(node))
            for body in inner:
                self._sweep(body)
            if not inner and not self._orphans.isdisjoint(node.outputs) and _unused(node.outputs):
                self._orphans.update(node.inputs)
                graph.remove(node, safe=True)
        for name, value in list(graph.initializers.items()):
            if value in self._orphans and _unused([value]) and not value.is_graph_input():
                del graph.initializers[name]


def _unused(values: Iterable[ir.Value]) -> bool:
    return not any(value.is_graph_output() or value.uses() for value in values)
