"""Cut each pad or window operator out of the fixed model, with the values that reach it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper

from anypad.lowering.report import Status
from anypad.onnx_graph import files, protos
from anypad.onnx_graph.reference import graphs, windows
from anypad.onnx_graph.reference.evaluator import Evaluator, Feed, UnsupportedError
from anypad.onnx_graph.reference.graphs import PADDED, Place, Scope, kind
from anypad.onnx_graph.reference.pad import PadRun, apply_pad
from anypad.verify.compare import difference
from anypad.verify.onnx_files import quantized_pools
from anypad.verify.onnx_files.runtime import share_of
from anypad.verify.reference import Trial
from anypad.verify.runtime import Call, Outputs
from anypad.verify.verdict import Outcome, at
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


@dataclass(frozen=True)
class Piece:
    """A small model that holds one pad or window operator."""

    places: list[Place]
    """Its output in the original, then those of untouched windows that are just like it."""
    model: files.Loaded
    trials: list[Trial]
    share: float
    """How far its results may differ if it is a window. A pad only moves data."""


def cut_out(
    original: files.Loaded, fixed: files.Loaded, trials: Sequence[Trial], places: Sequence[Place]
) -> Iterator[Piece | Outcome]:
    """The pieces for those places that the fixed model still has a value for. For the worker.

    Before them comes an outcome for each trial: whether the two models mean the same there.
    """
    cutter, nodes = _Cutter(original.proto, fixed), graphs.padded(original.proto.graph)
    cuts, groups = _distinct_cuts(cutter, trials, places)
    watched = {place: [*cut.inputs, *filter(None, cut.operands)] for place, cut in cuts.items()}
    evaluator, share = Evaluator(fixed, watched), share_of(original.proto)
    samples = {
        place: _Samples(nodes[place], cut, _MOST_BYTES / len(cuts)) for place, cut in cuts.items()
    }
    for trial in trials:
        try:
            trace = evaluator.run(trial.call.inputs)
        except UnsupportedError:
            raise
        except Exception as error:
            reason = f"{_DIFFERS}: it fails{at(trial.call)}: {Failure.of(error).message}"
            yield Outcome(Status.REFUSED, reason)
            continue
        yield _same_meaning(original, trace.outputs, trial, share)
        for place, runs in trace.seen.items():
            for seen, run in zip(
                runs[:_MOST_RUNS_A_TRIAL], trial.pads.get(place, []), strict=False
            ):
                samples[place].add(trial.call.label, seen, run)
    for group in groups:
        cut, found = cuts[group[0]], samples[group[0]].trials
        if not found:
            continue
        feeds = [trial.call.inputs for trial in found]
        if cut.zero_point is not None and feeds[0][cut.inputs[0]].dtype == np.float32:
            quantized_pools.enclose(cut.graph, cut.inputs[0], cut.zero_point)
        model = cutter.model(cut.graph, feeds)
        yield Piece(group, model, found, share_of(model.proto))


def _distinct_cuts(
    cutter: "_Cutter", trials: Sequence[Trial], places: Sequence[Place]
) -> tuple[dict[Place, "_Cut"], list[list[Place]]]:
    """The groups of places that one piece can stand for, and the cut for the first of each."""
    cuts: dict[Place, _Cut] = {}
    groups: dict[object, list[Place]] = {}
    for place in places:
        cut = cutter.cut(place)
        if cut is None:
            continue
        shapes = [[run.shape for run in trial.pads.get(place, ())] for trial in trials]
        key = (cut.likeness, repr((shapes, cut.zero_point))) if cut.likeness else place
        group = groups.setdefault(key, [])
        group.append(place)
        cuts.setdefault(group[0], cut)
    return cuts, list(groups.values())


def _same_meaning(original: files.Loaded, got: Outputs, trial: Trial, share: float) -> Outcome:
    for output, have, want in zip(original.proto.graph.output, got, trial.outputs, strict=True):
        words = difference(have, want, share)
        if words:
            return Outcome(Status.WRONG, f"{_DIFFERS}: {output.name!r} {words}{at(trial.call)}")
    return Outcome(Status.RUNS)


class _Samples:
    """The trials of one piece, from the values that reach it in the whole model."""

    def __init__(self, node: NodeProto, cut: "_Cut", room: float) -> None:
        self._node, self._cut, self._room = node, cut, room
        self._random = np.random.default_rng(0)
        self.trials: list[Trial] = []

    def add(self, label: str, seen: Feed, run: PadRun) -> None:
        name = self._cut.inputs[0]
        if self._room <= 0 or seen[name].shape != run.shape:
            return
        for data in self._data_like(seen[name]):
            if kind(self._node) == "Pad":
                expected = [apply_pad(run, data)]
            else:
                expected = windows.run(self._node, [data, *map(seen.get, self._cut.operands)])[0]
            feed = {key: seen[key] for key in self._cut.inputs} | {name: data}
            self.trials.append(Trial(Call(label, feed), expected))
            self._room -= sum(array.nbytes for array in (*feed.values(), *expected))

    def _data_like(self, real: NDArray[Any]) -> list[NDArray[Any]]:
        """Real values may be all alike, as in a mask, and hide a wrong index."""
        if self._cut.zero_point is not None and real.dtype == np.float32:
            return [quantized_pools.made_up(real, self._cut.zero_point, self._random)]
        if not self._cut.any_data:
            return [real]
        made_up = _distinct(real, self._random, kind(self._node) != "Pad")
        return [made_up] if self.trials else [real, made_up]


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
        data = self._data(pad) if pad in self._after else None
        if data is None:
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
            place = pending.pop()
            if place in inside or place in inputs:
                continue
            maker = self._after[place]
            if maker is None or (isinstance(maker, NodeProto) and not self._within(maker, pad)):
                inputs[place] = None
                continue
            inside[place] = maker
            if isinstance(maker, NodeProto):
                sources = [_find(self._after, place.scope, name) for name in maker.input if name]
                if kind(maker) in ("Shape", "Size"):
                    measured += sources
                else:
                    pending += sources
        inputs |= {place: None for place in measured if place not in inside}
        if pad not in inside:
            return None
        graph = GraphProto(name="pad", output=[onnx.ValueInfoProto(name=p.name) for p in outputs])
        makers = {id(inside[p]): inside[p] for p in sorted(inside, key=self._order.__getitem__)}
        for maker in makers.values():
            if isinstance(maker, NodeProto):
                graph.node.append(maker)
            else:
                graph.initializer.append(maker)
        if not any(data.name in node.input for node in graph.node):
            return None
        names, likeness = [place.name for place in inputs], None
        if kind(original) != "Pad" and self._after[pad] == original:
            likeness = self._likeness(original, pad.scope)
        zero_point = quantized_pools.zero_point_of(
            original, lambda name: self._before[_find(self._before, pad.scope, name)]
        )
        return _Cut(graph, names, not self._steers(data, pad), operands, likeness, zero_point)

    def _within(self, node: NodeProto, pad: Place) -> bool:
        """Whether the node belongs in the pad's piece."""
        if kind(node) in _GLUE:
            return True
        own = node.output[0] == pad.name or Place(pad.scope, node.output[0]) not in self._before
        return kind(node) in PADDED and kind(node) == kind(self._before[pad]) and own

    def _has(self, pad: Place, names: list[str]) -> bool:
        """Whether the fixed model has these values where the pad can see them."""
        scopes = [pad.scope[:depth] for depth in range(len(pad.scope) + 1)]
        return all(any(Place(s, name) in self._after for s in scopes) for name in names if name)

    def _likeness(self, node: NodeProto, scope: Scope) -> bytes | None:
        described = []
        for name in filter(None, node.input):
            maker = self._after[_find(self._after, scope, name)]
            if isinstance(maker, onnx.TensorProto):
                described.append((maker.data_type, list(maker.dims)))
            elif name in self._types:
                tensor = self._types[name]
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
            place = _find(self._before, scope, name) if name else None
            if place is not None and place not in seen:
                seen.add(place)
                node = self._before[place]
                if isinstance(node, NodeProto) and kind(node) in _GLUE - {"Shape", "Size"}:
                    pending += [(place.scope, source) for source in node.input]
        return data in seen

    def _data(self, place: Place) -> Place | None:
        """The pad's data, or what stood before it if that was a pad or a copy, now dropped."""
        node = self._before[place]
        while True:
            place = _find(self._before, place.scope, node.input[0])
            if place in self._after:
                return place
            node = self._before[place]
            if not isinstance(node, NodeProto) or kind(node) not in ("Pad", "Identity"):
                return None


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
        place = Place(scope[:depth], name)
        if place in definitions:
            return place
    raise UnsupportedError(f"nothing in the model makes {name!r}")
