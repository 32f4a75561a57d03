"""A model's inputs: made up to suit their use, or given by the user and checked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import helper

from anypad.core.errors import PadError, brief
from anypad.onnx_graph.analysis.ranges import Dims, Ranges, parse_ranges
from anypad.onnx_graph.reference import graphs
from anypad.onnx_graph.verification.runtimes import Feed
from anypad.sizes.ranges import Range

_ALL_STEER = {"ConstantOfShape", "Range", "Loop", "Scan", "If", "OneHot"}
_LATER_STEER = graphs.MOVERS - {"Concat", "Pad"} | {"GatherElements", "GatherND", "Resize", "TopK"}


class Use(Enum):
    DATA = auto()
    STEERING = auto()
    """Decides a size, an index or a count, so it must be small."""
    WIDTHS = auto()
    AXES = auto()
    LENGTHS = auto()
    MASK = auto()


class Daring(IntEnum):
    """How far values stray. A model that rejects one level gets the next."""

    WILD = 0
    MILD = 1
    TAME = 2


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any] | None
    """None for a sequence, a map or an optional."""
    shape: tuple[int | str, ...] | None
    use: Use
    default: bool
    """Whether an initializer stands in for it when it is left out."""


def read_inputs(model: onnx.ModelProto) -> list[Input]:
    stored = {tensor.name for tensor in model.graph.initializer}
    uses = _uses(model.graph)
    found = []
    for value in model.graph.input:
        if value.name in stored and model.ir_version < 4:
            continue
        tensor, name = value.type.tensor_type, str(value.name)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
        shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else str(dim.dim_param or f"{name}[{axis}]")
            for axis, dim in enumerate(tensor.shape.dim)
        )
        use = uses.get(name, Use.DATA)
        if use in (Use.DATA, Use.STEERING):
            # Nothing in a graph marks these two, but exporters agree on their names.
            use = Use.LENGTHS if "len" in name else Use.MASK if "mask" in name else use
        known = shape if tensor.HasField("shape") else None
        found.append(Input(name, dtype, known, use, name in stored))
    return found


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


def read_ranges(model: onnx.ModelProto, dims: Dims | None) -> Ranges:
    shapes = [value.shape or () for value in read_inputs(model)]
    ranges = {dim: Range() for shape in shapes for dim in shape if isinstance(dim, str)}
    stated = parse_ranges(
        dims, ir.serde.deserialize_graph(onnx.GraphProto(input=model.graph.input))
    )
    return ranges | stated


def make_up(
    value: Input, sizes: Mapping[str, int], turn: int, daring: Daring, exact: bool, narrow: bool
) -> NDArray[Any]:
    """`turn` picks the values. `exact` says that no operator computes with the data, and
    `narrow` that every value must fit in 32 bits."""
    assert value.dtype is not None
    assert value.shape is not None
    shape = tuple(sizes[dim] if isinstance(dim, str) else dim for dim in value.shape)
    count, dtype = math.prod(shape), value.dtype
    rng = np.random.default_rng([turn, daring, *value.name.encode()])
    flat: Any
    if value.use is Use.WIDTHS:
        flat = rng.integers(0, 3 - daring, count)
        if daring is Daring.WILD:
            flat[rng.permutation(count)[:2]] = rng.integers(-2, 12, min(count, 2))
    elif value.use is Use.AXES:
        flat = rng.permutation(count + (2 - daring))[:count]
        flat = -1 - flat if turn % 2 else flat
    elif dtype.kind == "b":
        # Single conditions go through their combinations; a mask keeps its first element.
        flat = rng.random(count) < 0.5 if count != 1 or turn > 1 else np.array([turn == 0])
        flat[: 1 if count > 1 else 0] = True
    elif value.use is Use.MASK and daring is not Daring.WILD:
        flat = np.ones(count)
    elif "int" not in dtype.name:
        flat = rng.normal(size=count) if daring is Daring.WILD else rng.uniform(0.5, 1.5, count)
    elif value.use is Use.DATA and dtype.kind != "V" and daring is Daring.WILD:
        whole = exact or dtype.itemsize == 1
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if whole else (0, 99)
        low, high = (max(low, -(2**31)), min(high, 2**31 - 1)) if narrow else (low, high)
        flat = rng.integers(low, high, count, dtype.type, endpoint=True)
    elif daring is Daring.TAME:
        flat = np.full(count, 1 - turn % 2)
    elif value.use is Use.LENGTHS and len(shape) < 2:
        flat = np.full(count, max(sizes.values(), default=1))
    else:
        flat = rng.integers(0, 2 if value.use is Use.MASK else (9, 3)[daring], count)
    return np.array(flat.astype(str) if dtype.kind == "O" else flat).astype(dtype).reshape(shape)


def conform(given: Mapping[str, Any], inputs: list[Input], ranges: Ranges) -> Feed:
    """The user's arrays in the model's order and types. Raises PadError if they do not fit."""
    needed = [value.name for value in inputs if not value.default]
    if list(given) == ["arr_0"] and len(needed) == 1:  # np.savez(file, x)
        given = {needed[0]: given["arr_0"]}
    if not set(needed) <= set(given) <= {value.name for value in inputs}:
        raise PadError(
            f"the model takes the inputs {brief(needed)}, but got {brief(list(given))}; "
            "name each array after its input"
        )
    feed = {v.name: _cast(given[v.name], v) for v in inputs if v.name in given}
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
    shape: tuple[int, ...], name: str, declared: tuple[int | str, ...], ranges: Ranges
) -> None:
    pairs = list(zip(shape, declared, strict=False))
    if len(shape) != len(declared) or any(isinstance(d, int) and n != d for n, d in pairs):
        raise PadError(f"input {name!r} has shape {list(shape)}, not {brief(list(declared))}")
    for size, dim in pairs:
        if isinstance(dim, str) and ranges[dim] != Range() and ranges[dim].nearest(size) != size:
            stated = str(ranges[dim]).removeprefix("from ")
            raise PadError(f"input {name!r} has {dim!r} = {size}, outside {stated}")
