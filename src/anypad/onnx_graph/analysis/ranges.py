"""Parse `dims`: the sizes that a user states for a model's named axes."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import onnx_ir as ir

from anypad.core.arguments import is_sequence, parse_integer
from anypad.core.errors import PadError, brief
from anypad.sizes.ranges import Range

Dims: TypeAlias = Mapping[str, int | tuple[int, int | None] | tuple[int, int | None, int]]


Ranges: TypeAlias = dict[str, Range]


def parse_ranges(dims: Dims | None, graph: ir.Graph) -> Ranges:
    if dims is None:
        return {}
    if not isinstance(dims, Mapping):
        raise TypeError(
            f"dims is {{name: size, (low, high) or (low, high, multiple)}}, not {brief(dims)}"
        )
    axes = [axis for value in graph.inputs for axis in value.shape or ()]
    names = sorted({axis.value for axis in axes if not isinstance(axis, int) and axis.value})
    for name in dims:
        if name not in names:
            way_out = f"they have {brief(names)}" if names else "they have no named axes"
            raise PadError(f"no input of the model has an axis named {brief(name)}; {way_out}")
    return {name: _range(name, entry) for name, entry in dims.items()}


def _range(name: str, entry: Any) -> Range:
    ends = tuple(entry) if is_sequence(entry) else (entry, entry)
    way_out = "give a size, or 0 <= low <= high"
    if len(ends) in (2, 3):
        role = f"a size of {brief(name)}"
        low, multiple = parse_integer(ends[0], role), parse_integer((*ends, 1)[2], role)
        high = math.inf if ends[1] is None else parse_integer(ends[1], role)
        if 0 <= low <= high:
            sizes = Range.within(low, high, multiple) if multiple > 0 else None
            if sizes is not None:
                return sizes
            way_out = "give a positive multiple, with at least one such size from low to high"
    raise PadError(f"{brief(entry)} is no range for {brief(name)}; {way_out}")
