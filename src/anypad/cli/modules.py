"""A torch module and its example inputs, from what a user types."""

import ast
import importlib
import inspect
import logging
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import util
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

from anypad.cli.arguments import Sizes
from anypad.core.errors import PadError, brief

_INPUT = re.compile(
    r"(?:(?P<name>\w+)\s*=)?\s*[\[(]?(?P<shape>[\w\s,]*?)[\])]?\s*(?::(?P<dtype>.+))?"
)
_MOST_ELEMENTS = 2**28
_USUAL_SIZE = 64


def load(place: str, arguments: Sequence[str]) -> torch.nn.Module:
    """In evaluation mode."""
    logging.getLogger("anypad.verify").info("loading the module")
    where, _, name = (part.strip() for part in place.rpartition(":"))
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise PadError(f"cannot read {brief(place)}; write FILE.py:NAME or package.module:NAME")
    positional, keywords = [], {}
    for text in arguments:
        key, equals, value = text.partition("=")
        if equals and key.isidentifier():
            keywords[key] = _literal(value)
        else:
            positional.append(_literal(text))
    try:
        found = reduce(getattr, name.split("."), _import(where))
        if callable(found) and (arguments or not isinstance(found, torch.nn.Module)):
            found = found(*positional, **keywords)
    except PadError:
        raise
    except (Exception, SystemExit) as error:  # the user's code
        raise PadError(f"cannot load {brief(place)}: {type(error).__name__}: {error}") from None
    if not isinstance(found, torch.nn.Module):
        raise PadError(f"{brief(place)} gives a {type(found).__name__}, not a torch.nn.Module")
    return found.eval()


def check_output(output: Path, place: str, inputs: Sequence[Path]) -> None:
    """Before the work, which may take minutes."""
    read = [Path(place.rpartition(":")[0]).expanduser(), *inputs]
    if output.exists() and any(path.exists() and output.samefile(path) for path in read):
        raise PadError(f"{str(output)!r} is an input; choose another name for -o")


def _import(where: str) -> Any:
    if not where.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(where)
    if not (path := Path(where).expanduser().absolute()).is_file():
        raise PadError(f"there is no file {where!r}")
    sys.path.insert(0, str(path.parent))  # as when Python runs it
    spec: Any = util.spec_from_file_location(path.stem, path)
    sys.modules.setdefault(path.stem, module := util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


@dataclass(frozen=True)
class _Input:
    name: str | None
    shape: list[int | str]
    dtype: torch.dtype

    @classmethod
    def read(cls, text: str) -> "_Input":
        found = _INPUT.fullmatch(text.strip())
        shape = found["shape"].strip().rstrip(",") if found else ""
        # 1x3xhxw, unless that x is part of a name.
        parts = re.split(
            r"\s*,\s*|\s+" if "," in shape or not shape[:1].isdigit() else r"\s*x\s*|\s+", shape
        )
        parts = [] if found and found["dtype"] and not shape else parts  # a scalar
        if not found or not all(part.isdecimal() or part.isidentifier() for part in parts):
            raise PadError(
                f"cannot read --input {brief(text)}; write sizes and names with commas, "
                "such as 1,3,h,w or input_ids=1,n:int64"
            )
        kind = (found["dtype"] or "float32").strip().lower().removeprefix("torch.")
        if not isinstance(dtype := getattr(torch, kind, None), torch.dtype):
            raise PadError(f"torch has no type {brief(kind)}; use one such as float32 or int64")
        return cls(
            found["name"], [int(part) if part.isdecimal() else part for part in parts], dtype
        )


class Declared:
    """The inputs and the sizes on the command line."""

    def __init__(self, texts: Sequence[str], dims: Mapping[str, Sizes]) -> None:
        self._inputs = [_Input.read(text) for text in texts]
        names = [each.name for each in self._inputs if each.name]
        if len(set(names)) < len(names):
            raise PadError("two of --input have the same name; keep one")
        axes = [axis for each in self._inputs for axis in each.shape if isinstance(axis, str)]
        if missing := [axis for axis in axes if axis not in dims]:
            raise PadError(f"say which sizes {missing[0]} takes, as in --dim {missing[0]}=32:1024")
        if unused := [name for name in dims if name not in axes]:
            raise PadError(f"--dim names {brief(unused[0])}, which is in the shape of no --input")
        self._axes = {name: _axis(name, i, *sizes) for i, (name, sizes) in enumerate(dims.items())}

    def example(self, module: torch.nn.Module) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        """Its args, its kwargs and their dynamic shapes."""
        shapes, tensors = torch.export.ShapesCollection(), {}  # type: ignore[no-untyped-call]
        random = torch.Generator().manual_seed(0)
        signature = inspect.signature(module.forward)
        positional, longest = iter(signature.parameters), 1
        for number, each in enumerate(self._inputs):
            name = each.name or next(positional, "")
            axes = [self._axes[n] if isinstance(n, str) else (n, None) for n in each.shape]
            size = torch.Size(length for length, _ in axes)
            if size.numel() > _MOST_ELEMENTS:
                raise PadError(f"an input would have over {_MOST_ELEMENTS:,} elements; use less")
            if "mask" in name or each.dtype is torch.bool:
                x = torch.ones(size, dtype=each.dtype)
            elif "len" in name and len(size) < 2 and not each.dtype.is_floating_point:
                x = torch.full(size, longest, dtype=each.dtype)
            elif each.dtype.is_floating_point or each.dtype is torch.uint8:
                x = torch.randn(size, generator=random)
                x = (x if each.dtype.is_floating_point else x.sigmoid() * 255).to(each.dtype)
            else:  # valid in any vocabulary
                x = torch.zeros(size, dtype=each.dtype)
            shapes[x] = {i: dim for i, (_, dim) in enumerate(axes) if dim is not None}
            tensors[each.name or number] = x
            longest = [longest, *(length for length, dim in axes[1:] if dim is not None)][-1]
        args = tuple(x for key, x in tensors.items() if isinstance(key, int))
        kwargs = {key: x for key, x in tensors.items() if isinstance(key, str)}
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            takes = brief(list(signature.parameters))
            raise PadError(
                f"--input does not fit the module, which takes {takes}: {error}"
            ) from None
        return args, kwargs, shapes

    def named(self, arrays: dict[str, Any], path: Path) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A file's arrays as arguments. `numpy.savez` numbers those that have no name."""
        unnamed = [each for each in self._inputs if not each.name]
        keys = {each.name: each for each in self._inputs if each.name}
        keys |= {f"arr_{i}": each for i, each in enumerate(unnamed)}
        if len(arrays) == len(keys) == 1:
            arrays = dict(zip(keys, arrays.values(), strict=True))
        if arrays.keys() != keys.keys():
            raise PadError(f"{str(path)!r} holds {brief(list(arrays))}, not {brief(list(keys))}")
        tensors = {key: torch.tensor(arrays[key]).to(each.dtype) for key, each in keys.items()}
        args = tuple(tensors.pop(f"arr_{i}") for i in range(len(unnamed)))
        return args, tensors


def _axis(name: str, number: int, low: int, high: int | None, multiple: int = 1) -> tuple[int, Any]:
    """The example's length, and the `Dim`."""
    first = -(-max(low, 1) // max(multiple, 1))
    last = None if high is None else high // max(multiple, 1)
    if multiple < 1 or (last is not None and last < first):
        raise PadError(f"--dim leaves no size for {name}; give 1 <= low <= high")
    if first == last:
        return first * multiple, None
    usual = max(2 * first, _USUAL_SIZE // multiple, 2) + number
    size = usual if last is None else min(max((first + last + 1) // 2, 2) + number, last)
    if multiple == 1:
        return size, Dim(name, min=first, max=last)
    dim = multiple * Dim(f"{name}_steps", min=first, max=last)
    dim.__name__ = name
    return size * multiple, dim
