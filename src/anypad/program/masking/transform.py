"""The pass as a whole: from a captured program to a graph for padded inputs."""

import operator
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from anypad.capture import hooks
from anypad.capture.programs import Captured, input_nodes
from anypad.core.errors import PadError
from anypad.program.masking import rules, runtime  # noqa: F401  (`rules` fills the table)
from anypad.program.masking.arithmetic import OnNumbers
from anypad.program.masking.builder import Builder, Style
from anypad.program.masking.extents import Extents
from anypad.program.masking.interpreter import Interpreter
from anypad.program.masking.lengths import Lengths, finished, new_graph
from anypad.program.masking.rules.pointwise import scalar
from anypad.program.masking.values import Data, Unsupported, Value, is_symbolic
from anypad.sizes.expressions import Expr

_VIEWS = {"reshape", "flatten", "unflatten", "permute", "transpose", "unsqueeze", "contiguous"}
_ALLOCATING = (operator.add, operator.sub, operator.mul)
_ALLOCATING_NAMES = ("conv", "linear", "matmul", "batch_norm", "layer_norm", "group_norm", "max_p")


@dataclass(frozen=True)
class MaskedProgram:
    graph: fx.GraphModule
    """`graph(module, constants, inputs, lengths, frame, whole)` gives results and their lengths.

    `lengths` has a row for each sample and a column for each symbol. The graph runs at the sizes
    of `frame`, and pads its results to those of `whole`. In a batch, each result and each input
    that is not shared has the samples on one more axis in front.
    """
    constants: list[Any]
    lengths: Lengths
    varying: list[list[int]]
    """For each result, the axes whose lengths it reports."""


def transform(captured: Captured, style: Style, shared: Collection[int] = ()) -> MaskedProgram:
    """`shared` has the places of the inputs that are the same for all samples."""
    _require_no_doubt(captured)
    program, lengths = captured.program, Lengths(captured)
    names = ("module", "constants", "inputs", "lengths", "frame", "whole")
    graph, (module, constants, inputs, columns, frame, whole) = new_graph(*names)
    home = input_nodes(program)[lengths.axes[0].input].meta["val"].device
    sizes = {symbol: frame[place] for place, symbol in enumerate(lengths.symbols)}
    builder = Builder(Extents(captured.sizes), style, columns, sizes, home)
    interpreter = Interpreter(captured, builder)
    try:
        stored = _bind_state(captured, builder, interpreter, module, constants)
        for place, node in enumerate(input_nodes(program)):
            batched = style.batch and place not in shared
            interpreter.memory[node] = _input(builder, node.meta.get("val"), inputs[place], batched)
        values = interpreter.run(program.graph)
        batch_size = OnNumbers({s: whole[place] for place, s in enumerate(lengths.symbols)})
        results, extents, varying = [], [], []
        nodes, specs = program.graph.output_node().args[0], program.graph_signature.output_specs
        for node, value, spec in zip(nodes, values, specs, strict=True):
            if spec.kind.name == "USER_OUTPUT":
                varying.append(_varying_axes(captured, node))
                result, own = _result(builder, value, varying[-1], batch_size)
                results.append(result)
                extents.append(own)
    except Unsupported as cause:
        raise PadError(f"cannot mask the module's inputs or results: {cause}") from None
    _require_no_doubt(captured)  # A decomposition may have assumed something.
    masked = finished(graph, (results, extents))
    graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output") or _stores(node))
    _fill_in_place(graph)
    masked.recompile()
    return MaskedProgram(masked, stored, lengths, varying)


def _require_no_doubt(captured: Captured) -> None:
    for doubt in captured.guards.doubts():
        place = f"{doubt.source}: " if doubt.source else ""
        if doubt.breaks_at is None:
            raise PadError(f"cannot mask the module: {place}{doubt.words}")
        raise PadError(
            f"cannot mask the module, since one program is not right at all its sizes: {place}"
            f"{doubt.words}; declare fewer sizes, or change that line"
        )


def _bind_state(
    captured: Captured, builder: Builder, interpreter: Interpreter, module: Data, constants: Data
) -> list[Any]:
    """Read the module's own tensors at each call, so that the graph follows every change."""
    program = captured.program
    stored: list[Any] = []
    owners = {"": module}

    def attribute(path: str) -> Data:
        if path not in owners:
            owner, _, name = path.rpartition(".")
            owners[path] = builder.emit(getattr, attribute(owner), name)
        return owners[path]

    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if spec.kind.name in ("PARAMETER", "BUFFER"):
            data = attribute(str(spec.target))
        elif spec.kind.name == "CONSTANT_TENSOR":
            data = constants[len(stored)].to(builder.unchanged("device", node.meta["val"].device))
            stored.append(program.constants[str(spec.target)])
        else:
            interpreter.memory[node] = PadError(f"cannot mask {node.name}, which is no tensor")
            continue
        example = node.meta["val"]
        layouts = tuple((builder.extents.of(length),) for length in example.shape)
        interpreter.memory[node] = Value(data, layouts, example.dtype)
        interpreter.state.add(node)
    return stored


def _input(builder: Builder, example: Any, data: Data, batched: bool) -> Any:
    if not torch.is_tensor(example):
        return example
    layouts = tuple((builder.extents.of(length),) for length in example.shape)
    for axis, length in enumerate(example.shape, -example.ndim):
        if builder.extents.sizes.read(length).free_symbols:
            data = builder.emit(runtime.resized, data, axis, builder.capacity(layouts[axis]))
    return builder.fill(Value(data, layouts, example.dtype, batched))


def _varying_axes(captured: Captured, node: Any) -> list[int]:
    example = node.meta.get("val") if isinstance(node, fx.Node) else None
    shape = example.shape if isinstance(example, torch.Tensor) else ()
    return [axis for axis, length in enumerate(shape) if hooks.expr_of(length).free_symbols]


def _result(
    builder: Builder, value: Any, axes: list[int], batch_size: OnNumbers
) -> tuple[Any, Any]:
    """The result with zeros in its padding, and its lengths."""
    if isinstance(value, PadError):
        raise value
    if is_symbolic(value):
        value = scalar(builder, value, torch.int64)
    if not isinstance(value, Value):
        return value, None
    value = builder.batched(builder.fill(builder.compact(value)))
    data, shape = value.data, builder.shape(value)
    for axis in value.padded() if builder.style.batch else ():
        if builder.extents.are_regular(shape[axis]):
            data = builder.emit(runtime.resized, data, axis, batch_size(shape[axis]))
    return data, _as_columns(builder, [shape[axis] for axis in axes])


def _as_columns(builder: Builder, extents: list[Expr]) -> Data:
    like = {"dtype": torch.int64, "device": builder.device}
    columns = [
        builder.size(extent).reshape(-1, 1)
        if is_symbolic(extent)
        else builder.emit(torch.full, (builder.samples, 1), int(extent), **like)
        for extent in extents
    ]
    return (
        torch.cat(columns, 1)
        if columns
        else builder.emit(torch.zeros, (builder.samples, 0), **like)
    )


def _stores(node: fx.Node) -> bool:
    return node.target is runtime.store or any(each is runtime.store for each in node.args)


def _fill_in_place(graph: fx.Graph) -> None:
    """Let a mask overwrite a tensor that was computed for it alone."""
    for node in graph.find_nodes(op="call_function", target=runtime.filled):
        source: Any = node.args[0]
        while len(source.users) == 1 and source.op == "call_method" and source.target in _VIEWS:
            source = source.args[0]
        if node.meta["same_shape"] and len(source.users) == 1 and _allocates(source.target):
            node.kwargs = {"overwrite": True}


def _allocates(function: Any) -> bool:
    if not hooks.is_overload(function):
        return function in _ALLOCATING
    is_elementwise = torch.Tag.pointwise in function.tags and not function.is_view
    return is_elementwise or function.__name__.startswith(_ALLOCATING_NAMES)
