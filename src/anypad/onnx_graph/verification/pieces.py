"""Each pad or window operator alone: cut out of the fixed model, with the values that reach it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper

from anypad.lowering.report import Status
from anypad.lowering.target import Verdict
from anypad.onnx_graph import files, protos
from anypad.onnx_graph.reference import graphs, pad, windows
from anypad.onnx_graph.reference.evaluator import Reference, UnsupportedError
from anypad.onnx_graph.reference.graphs import PADDED, Place, Scope, kind
from anypad.onnx_graph.verification import quantized, words
from anypad.onnx_graph.verification.compare import outputs_difference, tolerance
from anypad.onnx_graph.verification.runtimes import Feed, Outputs
from anypad.onnx_graph.verification.trials import Trial
from anypad.verify.tolerance import EXACT
from anypad.verify.worker import Failure

# What a rewritten pad and its widths are made of. A piece ends at any other operator.
_GLUE = graphs.MOVERS | frozenset(
    "Abs Add And Cast CastLike Ceil Clip Constant ConstantOfShape Div Equal Floor Greater "  # noqa: SIM905
    "GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Not Or Range ReduceSum "
    "ScatterElements ScatterND Shape Size Sub Where".split()
)
_DIFFERS = "the fixed model does not mean what the original does"
_MOST_BYTES = 2**28
_MOST_RUNS_A_TRIAL = 8


class Case(NamedTuple):
    label: str
    feed: Feed
    expected: Outputs


@dataclass(frozen=True)
class Piece:
    place: Place
    """The pad's output in the original."""
    model: files.Loaded
    cases: list[Case]
    share: float = EXACT
    """How far its results may differ. A pad only moves data, but a window computes."""
    alike: tuple[Place, ...] = ()
    """Untouched window operators with the same attributes and shapes, for which it stands."""


def cut_out(
    original: files.Loaded, fixed: files.Loaded, trials: Sequence[Trial], places: Sequence[Place]
) -> Iterator[Piece | Verdict | None]:
    """Those of the places that the fixed model still has a value for. For a worker process.

    Before them come None for each trial, and a verdict if the two models mean different things.
    """
    cutter, nodes = _Cutter(original.proto, fixed), graphs.padded(original.proto.graph)
    cuts: dict[Place, _Cut] = {}
    groups: dict[object, list[Place]] = {}
    for place in places:
        if cut := cutter.cut(place):
            shapes = [[call.shape for call in t.trace.calls.get(place, ())] for t in trials]
            key = (cut.likeness, repr((shapes, cut.zero_point))) if cut.likeness else place
            group = groups.setdefault(key, [])
            group.append(place)
            cuts.setdefault(group[0], cut)
    watched = {place: [*cut.inputs, *filter(None, cut.operands)] for place, cut in cuts.items()}
    reference = Reference(fixed, watched)
    cases: dict[Place, list[Case]] = {}
    room = dict.fromkeys(cuts, _MOST_BYTES / max(len(cuts), 1))
    share = tolerance(original.proto)
    rng = np.random.default_rng(0)
    for trial in trials:
        yield None
        at = words.at(trial.label)
        try:
            trace = reference.run(trial.feed)
        except UnsupportedError:
            raise
        except Exception as error:
            yield Verdict(Status.REFUSED, f"{_DIFFERS}: it fails{at}: {Failure.of(error).message}")
            continue
        if difference := outputs_difference(original, trace.outputs, trial.trace.outputs, share):
            yield Verdict(Status.WRONG, f"{_DIFFERS}: {difference}{at}")
        for place, runs in trace.seen.items():
            calls, cut, node = trial.trace.calls.get(place, []), cuts[place], nodes[place]
            for seen, call in zip(runs[:_MOST_RUNS_A_TRIAL], calls, strict=False):
                name, data = next(iter(seen.items()))
                if room[place] <= 0 or data.shape != call.shape:
                    continue
                # Real values may be all alike, as in a mask, and hide a wrong index.
                made_up = [_distinct(data, rng, kind(node) != "Pad")] if cut.any_data else []
                arrays = made_up if made_up and place in cases else [data, *made_up]
                if cut.zero_point is not None and data.dtype == np.float32:
                    arrays = [quantized.made_up(data, cut.zero_point, rng)]
                for x in arrays:
                    if kind(node) == "Pad":
                        expected = [pad.apply(call, x)]
                    else:
                        expected = windows.run(node, [x, *map(seen.get, cut.operands)])[0]
                    feed = {key: seen[key] for key in cut.inputs} | {name: x}
                    cases.setdefault(place, []).append(Case(trial.label, feed, expected))
                    room[place] -= sum(y.nbytes for y in (*feed.values(), *expected))
    for first, *alike in groups.values():
        if found := cases.get(first):
            cut = cuts[first]
            if cut.zero_point is not None and found[0].feed[cut.inputs[0]].dtype == np.float32:
                quantized.enclose(cut.graph, cut.inputs[0], cut.zero_point)
            model = cutter.model(cut.graph, [case.feed for case in found])
            yield Piece(first, model, found, tolerance(model.proto), tuple(alike))


def _distinct(data: NDArray[Any], rng: np.random.Generator, computed: bool) -> NDArray[Any]:
    """Small whole numbers, which every type holds. Negative ones show a maximum over zeros."""
    if data.dtype == object:
        return data
    numbers = np.asarray(rng.integers(0, 2 if data.dtype == bool else 100, data.shape, np.int8))
    if computed and data.dtype.kind != "u":
        numbers = -1 - numbers if data.dtype.kind == "i" else (-1 - numbers) / 128
    return numbers.astype(data.dtype)


class _Cut(NamedTuple):
    graph: GraphProto
    inputs: list[str]
    """The pad's data is first."""
    any_data: bool
    """Whether the data may be changed: the pad's widths and fill do not come from its values."""
    operands: list[str]
    """A window operator's other inputs."""
    likeness: bytes | None
    """For a window operator that stands as it was, all that decides its padding but the shape."""
    zero_point: NDArray[Any] | None
    """For an average of quantized data."""


class _Cutter:
    def __init__(self, original: onnx.ModelProto, fixed: files.Loaded) -> None:
        self._fixed = fixed
        self._before = _definitions(original.graph)
        self._after = _definitions(fixed.proto.graph)
        self._order = {place: i for i, place in enumerate(self._after)}
        inferred = onnx.shape_inference.infer_shapes(fixed.proto)
        self._types = {
            value.name: value.type.tensor_type
            for body in protos.bodies(inferred)
            for value in (*body.value_info, *body.input, *body.output)
        }

    def cut(self, pad: Place) -> _Cut | None:
        """The nodes that make the pad's output from its data."""
        if pad not in self._after or (data := self._data(pad)) is None:
            return None
        inside: dict[Place, Any] = {}
        measured: list[Place] = []
        original = self._before[pad]
        outputs = [Place(pad.scope, name) for name in original.output if name]
        operands = list(original.input[1:]) if kind(original) != "Pad" else []
        if not all(place in self._after for place in outputs) or not self._has(pad, operands):
            return None
        inputs, pending = {data: None}, list(outputs)
        while pending:
            if (place := pending.pop()) in inside or place in inputs:
                continue
            maker = self._after[place]
            if maker is None or (isinstance(maker, NodeProto) and not self._within(maker, pad)):
                inputs[place] = None
                continue
            inside[place] = maker
            if isinstance(maker, NodeProto):
                sources = [_find(self._after, place.scope, name) for name in maker.input if name]
                (measured if kind(maker) in ("Shape", "Size") else pending).extend(sources)
        inputs |= {place: None for place in measured if place not in inside}
        if pad not in inside:
            return None
        graph = GraphProto(name="pad", output=[onnx.ValueInfoProto(name=p.name) for p in outputs])
        makers = {id(inside[p]): inside[p] for p in sorted(inside, key=self._order.__getitem__)}
        for maker in makers.values():
            (graph.node if isinstance(maker, NodeProto) else graph.initializer).append(maker)
        if not any(data.name in node.input for node in graph.node):
            return None
        names, likeness = [place.name for place in inputs], None
        if kind(original) != "Pad" and self._after[pad] == original:
            likeness = self._likeness(original, pad.scope)
        zero_point = quantized.zero_point_of(
            original, lambda name: self._before[_find(self._before, pad.scope, name)]
        )
        return _Cut(graph, names, not self._steers(data, pad), operands, likeness, zero_point)

    def _within(self, node: NodeProto, pad: Place) -> bool:
        if kind(node) in _GLUE:
            return True
        own = node.output[0] == pad.name or Place(pad.scope, node.output[0]) not in self._before
        return kind(node) in PADDED and kind(node) == kind(self._before[pad]) and own

    def _has(self, pad: Place, names: list[str]) -> bool:
        scopes = [pad.scope[:depth] for depth in range(len(pad.scope) + 1)]
        return all(any(Place(s, name) in self._after for s in scopes) for name in names if name)

    def _likeness(self, node: NodeProto, scope: Scope) -> bytes | None:
        described = []
        for name in filter(None, node.input):
            maker = self._after[_find(self._after, scope, name)]
            if isinstance(maker, onnx.TensorProto):
                described.append((maker.data_type, list(maker.dims)))
            elif tensor := self._types.get(name):
                described.append((tensor.elem_type, [n.dim_value for n in tensor.shape.dim]))
            else:
                return None
        bare = NodeProto(
            op_type=node.op_type, attribute=node.attribute, output=[""] * len(node.output)
        )
        return bytes(bare.SerializeToString()) + repr(described).encode()

    def model(self, graph: GraphProto, feeds: list[Feed]) -> files.Loaded:
        """An axis is fixed only if it is so in the whole model: targets treat the two apart."""
        symbols: dict[tuple[int, ...], str] = {}
        for name, first in feeds[0].items():
            shape: list[int | str] = []
            declared = self._types[name].shape.dim if name in self._types else ()
            for axis, sizes in enumerate(zip(*(feed[name].shape for feed in feeds), strict=False)):
                symbolic = axis < len(declared) and not declared[axis].HasField("dim_value")
                varies = symbolic or len(set(sizes)) > 1
                shape.append(symbols.setdefault(sizes, f"d{len(symbols)}") if varies else sizes[0])
            dtype = helper.np_dtype_to_tensor_dtype(first.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        whole = self._fixed.proto
        version = max(whole.ir_version, 4)
        proto = helper.make_model(graph, opset_imports=whole.opset_import, ir_version=version)
        return replace(self._fixed, proto=proto)

    def _steers(self, data: Place, pad: Place) -> bool:
        """Whether the data's values reach the original pad's other operands within a piece."""
        pending = [(pad.scope, name) for name in self._before[pad].input[1:]]
        seen = set()
        while pending:
            scope, name = pending.pop()
            if name and (place := _find(self._before, scope, name)) not in seen:
                seen.add(place)
                node = self._before[place]
                if isinstance(node, NodeProto) and kind(node) in _GLUE - {"Shape", "Size"}:
                    pending += [(place.scope, source) for source in node.input]
        return data in seen

    def _data(self, place: Place) -> Place | None:
        """The pad's data, or what stood before it if that was a pad or a copy, now dropped."""
        node = self._before[place]
        while (place := _find(self._before, place.scope, node.input[0])) not in self._after:
            node = self._before[place]
            if not isinstance(node, NodeProto) or kind(node) not in ("Pad", "Identity"):
                return None
        return place


def _definitions(graph: GraphProto, scope: Scope = ()) -> dict[Place, Any]:
    """Each value's node or tensor, in the order of running. None for an input."""
    found: dict[Place, Any] = {Place(scope, value.name): None for value in graph.input}
    found |= {Place(scope, tensor.name): tensor for tensor in graph.initializer}
    for node in graph.node:
        for inner, body in graphs.subgraphs(node, scope).values():
            found |= _definitions(body, inner)
        found |= {Place(scope, name): node for name in node.output}
    return found


def _find(definitions: dict[Place, Any], scope: Scope, name: str) -> Place:
    for depth in range(len(scope), -1, -1):
        if (place := Place(scope[:depth], name)) in definitions:
            return place
    raise UnsupportedError(f"nothing in the model makes {name!r}")
