"""An ONNX model on a target's runtime, and the search for the operator that it fails on."""

import bisect
import importlib.util
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from anypad.core.errors import missing_extra
from anypad.onnx_graph import files, protos
from anypad.onnx_graph.backend import Backend, Session
from anypad.onnx_graph.nodes import source_of
from anypad.onnx_graph.protos import copy_of, names_read_by
from anypad.onnx_graph.reference import graphs
from anypad.verify.runtime import Call, Culprit, Outputs, Runtime
from anypad.verify.tolerance import EXACT, FLOAT, HALF, share_for
from anypad.verify.worker import Failure, Worker

_EXTRAS = {"onnxruntime": "onnx", "onnxruntime_qnn": "qnn"}
_HALF_TYPES = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}


def package_of(backend: Backend) -> str:
    """The Python package of the runtime that stands for a target."""
    return backend.runtime or "onnxruntime"


def missing_runtime(backend: Backend) -> str:
    """How to install what verifying this target takes, or nothing if it is all there."""
    for package in ("onnxruntime", package_of(backend)):
        if importlib.util.find_spec(package) is None:
            return str(missing_extra(_EXTRAS.get(package, package), ImportError(name=package)))
    return ""


def share_of(model: onnx.ModelProto, backend: Backend | None = None) -> float:
    """How far the model's outputs may differ, on this target if one is given."""
    nodes = [node for _, node in graphs.walk(model.graph)]
    quantized = any("QuantizeLinear" in n.op_type or "QLinear" in n.op_type for n in nodes)
    types = {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {tensor.data_type for tensor in protos.tensors(model)}
    types |= {graphs.attributes(node).get("to") for node in nodes if node.op_type == "Cast"}
    moves_only = graphs.only_moves(model.graph)
    # What is in 16 bits already is moved without rounding.
    share = share_for(moves_only, bool(types & _HALF_TYPES) and not moves_only, quantized)
    if backend is None or not backend.half_precision:
        return share
    return FLOAT if share == EXACT else max(share, HALF)


@dataclass(frozen=True)
class OnnxRuntime(Runtime):
    """Runs an ONNX model on any backend. It takes each call's inputs by their names."""

    model: files.Loaded
    backend: Backend
    allowed: float
    """Its tolerance, which `share` returns."""
    guarded: bool = False

    @property
    def share(self) -> float:
        return self.allowed

    @property
    def refuses_other_sizes(self) -> bool:
        return self.guarded

    @property
    def is_stand_in(self) -> bool:
        return self.backend.runtime is None

    @property
    def stage(self) -> str:
        return f"the whole model on {package_of(self.backend)}"

    def describe(self, worker: Worker) -> str | Failure:
        missing, package = missing_runtime(self.backend), package_of(self.backend)
        if missing:
            return Failure(missing)
        (version,) = worker.stream(_version, package)
        if isinstance(version, Failure):
            return Failure(f"{package} does not start: {version.message}")
        if self.is_stand_in:
            return (
                f"{package} {version}, for the values only: {self.backend.name} itself was not run"
            )
        return f"{package} {version}"

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[Outputs | Failure]:
        model = files.sendable(self.model, worker.folder / "model.onnx")
        return worker.stream(run_model, self.backend.load, model, [call.inputs for call in calls])

    def failing(self, worker: Worker, call: Call, failure: Failure) -> Culprit | None:
        """The last node of the shortest start of the model that fails, found by halving."""
        nodes = self.model.proto.graph.node
        ends = [index for index, node in enumerate(nodes) if graphs.kind(node) != "Constant"]
        if not ends:
            return None

        def fails(end: int) -> bool:
            start = replace(self, model=_first_nodes(self.model, end + 1))
            return isinstance(list(start.run(worker, [call]))[-1], Failure)

        node = nodes[ends[bisect.bisect(ends[:-1], False, key=fails)]]
        return Culprit(graphs.kind(node), source_of(ir.serde.deserialize_node(node)))

    def named_in(self, failure: Failure) -> str:
        """The model's operator that the runtime's message names, if it names just one."""
        operators = {node.op_type for _, node in graphs.walk(self.model.proto.graph)}
        named = operators & set(re.findall(r"\w+", failure.message))
        return str(named.pop()) if len(named) == 1 else ""


def run_model(
    load: Callable[[Path], Session], model: files.Loaded, feeds: Sequence[dict[str, Any]]
) -> Iterator[Outputs | Failure]:
    """The outputs for each feed. Raises if the runtime does not load the model. For the worker."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        files.save(model, path)
        session = load(path)
        order = [value.name for value in model.proto.graph.input]
        for feed in feeds:
            try:
                yield session({name: feed[name] for name in order if name in feed})
            except Exception as error:  # the runtimes' errors share no class
                yield Failure.of(error)


def _version(package: str) -> Iterator[str]:
    yield __import__(package).__version__.split("-")[0]


def _first_nodes(model: files.Loaded, count: int) -> files.Loaded:
    """The start of the model, with each value that none of its nodes reads as an output."""
    proto = copy_of(model.proto)
    del proto.graph.node[count:], proto.graph.output[:], proto.graph.value_info[:]
    read = {name for node in proto.graph.node for name in names_read_by(node)}
    for node in proto.graph.node:
        if graphs.kind(node) != "Constant":
            for name in node.output:
                if name and name not in read:
                    proto.graph.output.add(name=name)
    return replace(model, proto=proto)
