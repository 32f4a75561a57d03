"""Read an ONNX model's inputs and their sizes, and check the arrays that a user gives for them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import sympy
from onnx import helper

from anypad.core.errors import PadError, brief
from anypad.onnx_graph.analysis.ranges import Dims, Ranges, parse_ranges
from anypad.onnx_graph.reference import graphs
from anypad.sizes.ranges import Range
from anypad.verify.inputs import Input, Use
from anypad.verify.space import Axis, Length, Space, batch_axes

_ALL_STEER = {"ConstantOfShape", "Range", "Loop", "Scan", "If", "OneHot"}
"""The operators all of whose inputs decide a size, an index or a count."""
_LATER_STEER = graphs.MOVERS - {"Concat", "Pad"} | {"GatherElements", "GatherND", "Resize", "TopK"}
"""The operators whose inputs after the first choose shapes or positions, and are not data."""
_SIZES_IN_A_ROW = 17
"""Enough for each remainder up to 16."""
_MOST_ELEMENTS = 2**22


def read_inputs(model: onnx.ModelProto, narrow: bool = False) -> list[Input]:
    """`narrow` says that every made-up value must fit in 32 bits."""
    stored = {tensor.name for tensor in model.graph.initializer}
    uses, moves_only = _uses(model.graph), graphs.only_moves(model.graph)
    found = []
    for value in model.graph.input:
        if value.name in stored and model.ir_version < 4:
            continue
        tensor, name = value.type.tensor_type, str(value.name)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
        shape = tuple(_length(name, axis, dim) for axis, dim in enumerate(tensor.shape.dim))
        use = _named_use(name, uses.get(name, Use.DATA))
        found.append(
            Input(
                name,
                dtype,
                shape if tensor.HasField("shape") else None,
                use,
                integers=_integers(dtype, moves_only, narrow) if use is Use.DATA else (),
                optional=name in stored,
            )
        )
    return found


def read_ranges(model: onnx.ModelProto, dims: Dims | None) -> Ranges:
    """The range of every dynamic axis, in the order of the inputs."""
    lengths = (length for each in read_inputs(model) for length in each.shape or ())
    ranges = {str(length): Range() for length in lengths if not isinstance(length, int)}
    inputs = ir.serde.deserialize_graph(onnx.GraphProto(input=model.graph.input))
    return ranges | parse_ranges(dims, inputs)


def space_of(inputs: Sequence[Input], ranges: Ranges, declared: Collection[str]) -> Space:
    """A file does not show its cases as expressions, so its sizes are swept."""
    shapes = [each.shape or () for each in inputs]
    batches = batch_axes(shapes)
    axes = {
        _symbol(name): Axis(
            *astuple(sizes),
            name=name,
            low_declared=name in declared,
            promised_from=sizes.low if name in declared else math.inf,
            batch=_symbol(name) in batches,
        )
        for name, sizes in ranges.items()
    }
    return Space(axes=axes, shapes=shapes, most_elements=_MOST_ELEMENTS, sweep=_SIZES_IN_A_ROW)


def _symbol(name: str) -> Any:
    return sympy.Symbol(name, integer=True)


def _length(input_name: str, axis: int, dim: Any) -> Length:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return _symbol(str(dim.dim_param or f"{input_name}[{axis}]"))


def _named_use(name: str, use: Use) -> Use:
    """Nothing in a graph marks lengths and masks, but exporters agree on their names."""
    if use not in (Use.DATA, Use.STEERING):
        return use
    if "len" in name:
        return Use.LENGTHS
    return Use.MASK if "mask" in name else use


def _integers(dtype: Any, moves_only: bool, narrow: bool) -> tuple[tuple[int, int], ...]:
    """The whole type where nothing can overflow, which shows a target that narrows it."""
    if dtype is None or dtype.kind not in "iu":
        return ()
    low, high = 0, 99
    if moves_only or dtype.itemsize == 1:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if narrow:
        low, high = max(low, -(2**31)), min(high, 2**31 - 1)
    return (low, high), (0, 2)


def _uses(graph: onnx.GraphProto) -> dict[str, Use]:
    """Each use of a value that is more than data, passed back to what the value comes from."""
    uses: dict[str, Use] = {}
    for _, node in reversed(list(graphs.walk(graph))):
        kind = graphs.kind(node)
        inherited = next((uses[name] for name in node.output if name in uses), None)
        if kind in ("Shape", "Size"):
            continue
        for slot, name in enumerate(node.input):
            if kind == "Pad" and slot % 2:
                uses[name] = Use.WIDTHS if slot == 1 else Use.AXES
            elif kind in _ALL_STEER or (slot and kind in _LATER_STEER):
                uses.setdefault(name, Use.STEERING)
            elif inherited:
                keeps = kind in graphs.MOVERS or kind == "Cast"
                uses.setdefault(name, inherited if keeps else Use.STEERING)
    return uses


def conform(given: Mapping[str, Any], inputs: Sequence[Input], ranges: Ranges) -> dict[str, Any]:
    """The user's arrays in the model's order and types. Raises PadError if they do not fit."""
    needed = [value.name for value in inputs if not value.optional]
    if list(given) == ["arr_0"] and len(needed) == 1:  # np.savez(file, x)
        given = {needed[0]: given["arr_0"]}
    if not set(needed) <= set(given) <= {value.name for value in inputs}:
        raise PadError(
            f"the model takes the inputs {brief(needed)}, but got {brief(list(given))}; "
            "name each array after its input"
        )
    feed = {value.name: _cast(given[value.name], value) for value in inputs if value.name in given}
    for value in inputs:
        if value.name in feed and value.dtype is not None and value.shape is not None:
            _check_shape(feed[value.name].shape, value.name, value.shape, ranges)
    return feed


def _cast(given: Any, value: Input) -> Any:
    if value.dtype is None:
        return given
    array = np.asarray(given)
    if array.dtype == value.dtype or value.dtype.kind == "O" or array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(value.dtype, order="C")
        if "float" in value.dtype.name or array.dtype == cast.dtype or np.array_equal(cast, array):
            return cast
    raise PadError(f"input {value.name!r} holds {array.dtype} values that are no {value.dtype}")


def _check_shape(
    shape: tuple[int, ...], name: str, declared: tuple[Length, ...], ranges: Ranges
) -> None:
    lengths = [length if isinstance(length, int) else str(length) for length in declared]
    pairs = list(zip(shape, lengths, strict=False))
    wrong = any(isinstance(length, int) and size != length for size, length in pairs)
    if wrong or len(shape) != len(lengths):
        raise PadError(f"input {name!r} has shape {list(shape)}, not {brief(lengths)}")
    for size, axis in pairs:
        if isinstance(axis, str) and ranges[axis] != Range() and size not in ranges[axis]:
            stated = str(ranges[axis]).removeprefix("from ")
            raise PadError(f"input {name!r} has {axis!r} = {size}, outside {stated}")
