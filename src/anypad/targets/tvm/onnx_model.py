"""Prepare an ONNX model for TVM's importer, and convert each Pad when the importer reaches it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import tvm
from tvm import relax

from anypad.core.errors import PadError, brief
from anypad.core.sizes import Size, is_known
from anypad.lowering.report import Status
from anypad.onnx_graph import files, range_guard, sparse
from anypad.onnx_graph.acceptance import Acceptance
from anypad.onnx_graph.analysis.facts import Dimension, Origin
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.functions import Functions
from anypad.onnx_graph.reader import PadNode, read_pads, spec_of
from anypad.onnx_graph.windows.plan import plan_window
from anypad.onnx_graph.windows.reader import read_windows
from anypad.onnx_graph.writing.draft import Draft
from anypad.onnx_graph.writing.edit import Editor
from anypad.sizes.ranges import Range
from anypad.sizes.symbols import Symbolic, substitute, unknowns
from anypad.targets.tvm.hooks import PAD_ENTRY, Expr, OnnxScope
from anypad.targets.tvm.onnx_profile import BACKEND
from anypad.targets.tvm.pads import PadWriter
from anypad.targets.tvm.sizes import read, shaped

# Any Pad runs here. The window operators still go through TVM's own converters.
_IMPORTER = replace(BACKEND, faults=lambda site, spelling, opset: ())


class PaddedModel:
    """`graph` is a copy in which each Pad only names an entry here. `convert` writes it."""

    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Sequence[Any]]) -> None:
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"the model is an onnx.ModelProto, not {brief(model)}; use onnx.load")
        proto = sparse.densified(files.load(model)).proto
        self.checks = range_guard.stored(proto).checks
        """The checks of the model's guard, whose own nodes are left out."""
        copy = ir.serde.deserialize_model(range_guard.removed(proto))
        Functions(copy).inline(everything=True)
        _set_inputs(copy.graph, shapes)
        # TVM runs a dynamic axis at any length, so no width may be simplified as if it were full.
        names = [str(n) for value in copy.graph.inputs for n in value.shape or ()]
        ranges = dict.fromkeys(["", *names], Range(0))
        pads, facts = read_pads(copy, None, ranges)
        if _mend_windows(copy, facts):
            pads, facts = read_pads(copy, None, ranges)
        self._pads = [_Pad.of(pad, facts) for pad in pads]
        self._data = self._cut_inputs(copy, facts.opset)
        self.opset = facts.opset
        self.graph = ir.serde.serialize_graph(copy.graph)

    def convert(self, scope: OnnxScope, entry: int) -> Expr:
        return _Conversion(self._pads[entry], scope).run(scope.values[self._data[entry]])

    def _cut_inputs(self, model: ir.Model, opset: int) -> list[str]:
        """Returns the name of each pad's data."""
        editor, nodes = Editor(model), []
        for entry, pad in enumerate(self._pads):
            draft, node = Draft(opset), pad.read.node
            numbered = {PAD_ENTRY: entry}
            result = draft.op("Pad", node.inputs[0], *pad.uses, **numbered)
            editor.replace_node(node, draft, [result])
            nodes += draft.nodes
        editor.finish()
        names = [str(data.name) for node in nodes for data in node.inputs[:1] if data is not None]
        # The uses kept their nodes alive. As inputs, TVM would refuse those that are shapes.
        for node in nodes:
            node.resize_inputs(0)
        return names


def _mend_windows(model: ir.Model, facts: Analysis) -> bool:
    """Returns whether any was rewritten."""
    plans = [plan_window(each, facts, _IMPORTER, Acceptance(())) for each in read_windows(facts)]
    editor = Editor(model)
    for each in plans:
        if each.write is not None:
            editor.replace_node(each.pad.node, *each.write())
        elif each.after.status not in (Status.RUNS, Status.UNKNOWN):
            name = f"{each.pad.node.op_type} {brief(each.pad.where)}"
            raise PadError(f"cannot import the {name}, as TVM {each.after.reason}")
    editor.finish()
    return any(each.write for each in plans)


def _set_inputs(graph: ir.Graph, shapes: Mapping[str, Sequence[Any]]) -> None:
    """The inputs as TVM will see them. It takes one that has a default for a constant."""
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    for number, value in enumerate(graph.inputs):
        given = shapes.get(value.name or "")
        if given is not None:
            fixed = int | np.integer | tvm.tirx.IntImm
            value.shape = ir.Shape([int(n) if isinstance(n, fixed) else None for n in given])
        elif value.shape is not None:  # TVM would take all the unnamed axes for one length.
            value.shape = ir.Shape([_named(n, number, axis) for axis, n in enumerate(value.shape)])


def _named(length: Any, number: int, axis: int) -> Any:
    return length if isinstance(length, int) or length.value else f"input{number}_axis{axis}"


@dataclass(frozen=True)
class _Pad:
    read: PadNode
    widths: list[Size] | ir.Value
    """Sizes, or the operand itself if the analysis could not read it."""
    axes: list[Size] | ir.Value | None
    fill: Any
    """A number, or the operand if only the run will tell."""
    origins: dict[Symbolic, Origin]
    ranks: dict[ir.Value, int]
    counts: dict[ir.Value, int | None]

    @staticmethod
    def of(pad: PadNode, facts: Analysis) -> "_Pad":
        _, given, fill, axes = (*pad.node.inputs, None, None, None)[:4]
        if pad.mode != "constant":
            value: Any = 0
        elif fill is None:
            value = pad.node.attributes.get_float("value", 0.0)
        elif facts[fill].constant is None:
            value = fill
        else:
            value = facts[fill].constant
        if pad.site is None:
            listed = pad.node.attributes.get_ints("pads") or ()
            return _Pad(pad, given or list(listed), axes, value, {}, {}, {})
        named = None if axes is None else np.asarray(pad.operands[-1].content).tolist()
        used = sorted({u for n in (*pad.widths, *(named or ())) for u in unknowns(n)}, key=str)
        origins = {symbol: facts.origins[symbol] for symbol in used}
        known = {origin.value: facts[origin.value] for origin in origins.values()}
        ranks = {key: len(fact.shape or ()) for key, fact in known.items()}
        counts = {key: fact.size for key, fact in known.items()}
        return _Pad(pad, list(pad.widths), named, value, origins, ranks, counts)

    @property
    def uses(self) -> list[ir.Value]:
        operands = [x for x in (self.widths, self.axes, self.fill) if isinstance(x, ir.Value)]
        return operands + [origin.value for origin in self.origins.values()]


class _Conversion:
    def __init__(self, pad: _Pad, scope: OnnxScope) -> None:
        self._pad, self._builder, self._values = pad, scope.builder, scope.values
        self._writer = PadWriter(scope.builder, pad.read.where)
        self._sizes = self._writer.sizes

    def run(self, x: Expr) -> Expr:
        pad, site = self._pad, self._pad.read.site
        if isinstance(x.ty, relax.ShapeType):
            x = self._builder.emit(relax.op.shape_to_tensor(x))
        known = {symbol: self._origin(origin) for symbol, origin in pad.origins.items()}
        widths = self._integers(pad.widths, known)
        axes = None if pad.axes is None else self._integers(pad.axes, known)
        rank = x.ty.ndim
        if rank < 0 and site is None and axes is not None:
            raise self._unreadable("the rank of its data is not known")
        if rank < 0:
            rank = len(widths) // 2 if site is None else len(site.shape)
        if axes is not None and not is_known(*axes):
            self._check_axes(axes, rank)
        x = shaped(self._builder, x, rank)
        spec = spec_of(widths, axes, rank, pad.read.mode)
        return self._writer.write(x, spec, self._fill(str(x.ty.dtype.dtype)))

    def _integers(self, operand: list[Size] | ir.Value, known: dict[Symbolic, Size]) -> list[Size]:
        if isinstance(operand, list):
            return [substitute(size, known) for size in operand]
        return self._elements(operand, None)

    def _origin(self, origin: Origin) -> Size:
        if not isinstance(origin, Dimension):
            return self._elements(origin.value, self._pad.counts[origin.value])[origin.index]
        name = origin.value.name
        x = shaped(self._builder, self._values[name], self._pad.ranks[origin.value])
        self._values[name] = x
        return self._sizes.length(x.ty.shape[origin.axis]) - origin.offset

    def _elements(self, value: ir.Value, count: int | None) -> list[Size]:
        x = self._values[value.name]
        if isinstance(x, tvm.ir.GenericConst):
            return list(x.value.numpy().ravel().tolist())
        if isinstance(x, relax.ShapeExpr):
            return [self._sizes.of(element) for element in x.values]
        if tvm.ir.is_prim_expr(x):
            return [self._sizes.of(x.astype("int64"))]
        if count is None:
            lengths = [self._sizes.length(n) for n in getattr(x.ty, "shape", None) or [-1]]
            count = int(math.prod(lengths)) if is_known(*lengths) else -1
            if count < 0:
                raise self._unreadable(f"the length of {brief(value.name)} is not known")
        # Pads that share a tensor of widths share its variables, so their lengths are equal.
        key = value.name, "read"
        if key not in self._values:
            self._values[key] = read(self._builder, x, count)
        reading = self._values[key]
        if not any(reading.step.same_as(step) for step in self._writer.steps):
            self._writer.steps.append(reading.step)
        return [self._sizes.of(element) for element in reading.elements]

    def _check_axes(self, axes: list[Size], rank: int) -> None:
        cause = f"its axes must differ, and lie from {-rank} to {rank - 1}"
        for axis in axes:
            self._writer.refuse(cause, (axis, -rank - 1))
            self._writer.refuse(cause, (rank, axis))
        for a, b in combinations(axes, 2):
            self._writer.refuse(cause, ((a - b) % rank, 0))

    def _fill(self, dtype: str) -> Expr:
        fill = self._pad.fill
        if not isinstance(fill, ir.Value):
            with np.errstate(all="ignore"):
                return relax.const(np.array(fill).reshape(()).astype(dtype), dtype)
        x, emit = self._values[fill.name], self._builder.emit
        if tvm.ir.is_prim_expr(x):
            x = relax.ShapeExpr([x.astype("int64")])
        if isinstance(x.ty, relax.ShapeType):
            x = emit(relax.op.shape_to_tensor(x))
        if x.ty.ndim > 0:
            x = self._builder.match_cast(x, relax.TensorType([1] * x.ty.ndim, x.ty.dtype))
        x = x if x.ty.ndim == 0 else emit(relax.op.reshape(x, []))
        return x if x.ty.dtype.dtype == dtype else emit(relax.op.astype(x, dtype))

    def _unreadable(self, cause: str) -> PadError:
        where = brief(self._pad.read.where)
        return PadError(f"cannot import the Pad {where}: {cause}; give it in `shape_dict`")
