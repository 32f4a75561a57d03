"""Load a saved export, and read the sizes that a user declares for it. Loading may run code."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from anypad.capture import hooks
from anypad.capture.foreign_programs import Ranges
from anypad.core.errors import PadError, brief
from anypad.program.range_guard import StoredRanges, fed_inputs
from anypad.sizes.ranges import Range


def load(path: Path) -> ExportedProgram:
    try:
        if path.exists() and not path.is_file():
            raise PadError("it is a folder or a device; give the .pt2 file")
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise PadError("it is empty, truncated or not an export; use torch.export.save")
            file.seek(0)
            return torch.export.load(file)
    except (OSError, PadError) as error:
        cause = getattr(error, "strerror", None) or error
    except Exception as error:  # whatever torch meets first in a foreign archive
        cause = (
            f"torch {torch.__version__} finds no export in it ({type(error).__name__}); "
            "use torch.export.save"
        )
    raise PadError(f"cannot read {str(path)!r}: {cause}")


def ranges_for(program: ExportedProgram, dims: Mapping[str, Any]) -> Ranges:
    """`dims` names an axis as `INPUT.AXIS`, or by its symbol in the export."""
    axes = {f"{node.name}.{axis}": expr for node, axis, expr in _dynamic_axes(program)}
    names = axes | {str(expr): expr for expr in axes.values()}
    ranges: dict[hooks.Expr, Any] = {}
    first_name: dict[hooks.Expr, str] = {}
    for name, sizes in dims.items():
        # An export does not keep the names of its Dims, so any name serves for an only one.
        if len(set(axes.values())) == len(dims) == 1 and "." not in name:
            names[name] = next(iter(axes.values()))
        if name not in names:
            known = f"use {', '.join(axes)}" if axes else "export it with dynamic_shapes"
            raise PadError(f"the model has no flexible axis {brief(name)}; {known}")
        symbol = names[name]
        if not symbol.is_Symbol:
            raise PadError(f"{name!r} is derived from another size; set its range in the export")
        other = first_name.setdefault(symbol, name)
        if dims[other] != sizes:
            raise PadError(f"{other!r} and {name!r} are one size in the export; give one range")
        ranges[symbol] = _rounded(name, *sizes)
    return ranges


def ranges_from_a_file(program: ExportedProgram, stored: StoredRanges) -> Ranges:
    """The ranges that a converted model stores, by the sizes of the program it was made from."""
    numbers = {node: number for number, node in enumerate(fed_inputs(program))}
    places = {f"{numbers[node]}.{axis}": expr for node, axis, expr in _dynamic_axes(program)}
    return {
        expr: _rounded(place, *stored[place])
        for place, expr in places.items()
        if expr.is_Symbol and place in stored
    }


def _dynamic_axes(program: ExportedProgram) -> Iterator[tuple[Any, int, hooks.Expr]]:
    for node in fed_inputs(program):
        for axis, length in enumerate(getattr(node.meta["val"], "shape", ())):
            expr = hooks.expr_of(length)
            if expr.free_symbols:
                yield node, axis, expr


def _rounded(name: str, low: Any, high: Any, multiple: Any = 1) -> tuple[int, int | None, int]:
    sizes = Range.within(low, high, multiple) if low >= 0 and multiple > 0 else None
    if sizes is None:
        raise PadError(f"--dim leaves no size for {name}; give 0 <= low <= high")
    return sizes.low, None if high is None else int(sizes.high), multiple
