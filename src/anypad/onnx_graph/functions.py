"""Local functions and subgraphs: their limits, and inlining the functions that hold padding."""

from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from anypad.core.errors import PadError, brief
from anypad.onnx_graph.nodes import bodies, has_padding

DEEPEST_NESTING = 100
"""The limit for subgraphs and calls of local functions together."""
MOST_INLINED_NODES = 500_000


@dataclass(frozen=True)
class _Extent:
    """A graph as it would be with every call inlined."""

    depth: int
    nodes: int
    pads: int


class Functions:
    """Raises PadError at once for a model that nests too deep, or calls itself."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._extents: dict[ir.OperatorIdentifier, _Extent] = {}
        self._whole = self._measure(model.graph, ())

    def inline(self, everything: bool = False) -> None:
        chosen = {key for key, extent in self._extents.items() if everything or extent.pads}
        if not chosen & self._model.functions.keys():
            return
        if self._whole.nodes > MOST_INLINED_NODES:
            raise PadError(
                f"the model's functions expand to {self._whole.nodes:,} nodes, past the limit of "
                f"{MOST_INLINED_NODES:,}; check its parts one at a time"
            )
        for function in self._model.functions.values():
            _adopt_opsets(function, self._model)
        try:
            InlinePass(lambda function: function.identifier() in chosen)(self._model)
        except (ir.passes.PassError, ir.passes.InvariantError, ValueError) as error:
            cause = " ".join(str(error.__cause__ or error).split())
            raise PadError(f"a local function cannot be inlined: {brief(cause)}") from None

    def _measure(self, graph: ir.Graph, path: tuple[object, ...]) -> _Extent:
        depth = nodes = pads = 0
        for node in graph if len(path) <= DEEPEST_NESTING else ():
            inner = [self._measure(body, (*path, None)) for body in bodies(node)]
            key = node.op_identifier()
            if key in self._model.functions:
                if key in path:
                    raise PadError(f"the function {brief(key[1])} calls itself, which ONNX forbids")
                if key not in self._extents:
                    body = self._model.functions[key].graph
                    self._extents[key] = self._measure(body, (*path, key))
                inner.append(self._extents[key])
            depth = max([depth, *(extent.depth + 1 for extent in inner)])
            nodes += 1 + sum(extent.nodes for extent in inner)
            pads += has_padding(node) + sum(extent.pads for extent in inner)
        if len(path) + depth > DEEPEST_NESTING:
            raise PadError(
                f"subgraphs and functions nest past the limit of {DEEPEST_NESTING} levels; "
                "flatten the model"
            )
        return _Extent(depth, nodes, pads)


def _adopt_opsets(function: ir.Function, model: ir.Model) -> None:
    """A function may name another opset than the model, if its operators are the same in both."""
    for domain, own in function.opset_imports.items():
        wanted = model.opset_imports.setdefault(domain, own)
        used = {node.op_type for node in function.all_nodes() if node.domain == domain}
        if all(_since(op, own, domain) == _since(op, wanted, domain) for op in used):
            function.opset_imports[domain] = wanted


def _since(op_type: str, opset: int, domain: str) -> int | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain).since_version
    except onnx.defs.SchemaError:
        return None
