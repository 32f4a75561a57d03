"""A saved export, and the sizes that a user declares for it. Loading a torch file trusts it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from anypad.capture import hooks
from anypad.capture.programs import Ranges, input_nodes
from anypad.core.errors import PadError, brief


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
    except Exception:  # whatever torch meets first in a foreign archive
        cause = f"torch {torch.__version__} finds no export in it; use torch.export.save"
    raise PadError(f"cannot read {str(path)!r}: {cause}")


def ranges_for(program: ExportedProgram, dims: Mapping[str, Any]) -> Ranges:
    """`dims` names an axis as `INPUT.AXIS`, or by its symbol in the export."""
    axes = {
        f"{node.name}.{axis}": expr
        for node in input_nodes(program)
        for axis, length in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if (expr := hooks.expr_of(length)).free_symbols
    }
    names = axes | {str(expr): expr for expr in axes.values()}
    ranges: dict[hooks.Expr, Any] = {}
    given: dict[hooks.Expr, str] = {}
    for name, sizes in dims.items():
        # An export does not keep the names of its Dims, so any name serves for an only one.
        if len(set(axes.values())) == len(dims) == 1 and "." not in name:
            names[name] = next(iter(axes.values()))
        if name not in names:
            known = f"use {', '.join(axes)}" if axes else "export it with dynamic_shapes"
            raise PadError(f"the model has no flexible axis {brief(name)}; {known}")
        if not (symbol := names[name]).is_Symbol:
            raise PadError(f"{name!r} is derived from another size; set its range in the export")
        if dims[other := given.setdefault(symbol, name)] != sizes:
            raise PadError(f"{other!r} and {name!r} are one size in the export; give one range")
        low, high, multiple = (*sizes, 1)[:3]
        if low < 1 or multiple < 1 or (high is not None and high // multiple * multiple < low):
            raise PadError(f"--dim leaves no size for {name}; give 1 <= low <= high")
        ranges[symbol] = low + -low % multiple, high and high - high % multiple, multiple
    return ranges
