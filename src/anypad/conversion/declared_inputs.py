"""Example inputs and dynamic shapes for a module, from the `--input` and `--dim` of a command."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export import Dim

from anypad.capture.declarations import from_zero
from anypad.core.errors import PadError, brief
from anypad.sizes.ranges import Range

_INPUT = re.compile(
    r"(?:(?P<name>\w+)\s*=)?\s*[\[(]?(?P<shape>[\w\s,+*]*?)[\])]?\s*(?::(?P<dtype>.+))?"
)
_MOST_ELEMENTS = 2**28
_USUAL_SIZE = 64


class _Axis(NamedTuple):
    length: int
    """Its length in the example."""
    dim: Any = None
    """Its entry in `dynamic_shapes`. None for a fixed axis."""


@dataclass(frozen=True)
class _Input:
    name: str | None
    shape: list[int | str]
    dtype: torch.dtype

    @classmethod
    def read(cls, text: str) -> "_Input":
        found = _INPUT.fullmatch(text.strip())
        parts = _axes_in(found["shape"], bool(found["dtype"])) if found else []
        if not found or not all(map(_is_axis, parts)):
            raise PadError(
                f"cannot read --input {brief(text)}; write sizes and names with commas, "
                "such as 1,3,h,w or input_ids=1,n:int64"
            )
        kind = (found["dtype"] or "float32").strip().lower().removeprefix("torch.")
        dtype = getattr(torch, kind, None)
        if not isinstance(dtype, torch.dtype):
            raise PadError(f"torch has no type {brief(kind)}; use one such as float32 or int64")
        shape = [int(part) if part.isdecimal() else part for part in parts]
        return cls(found["name"], shape, dtype)


def _is_axis(text: str) -> bool:
    """A number, a name, or sums and products of those, such as `past+n`."""
    return all(term.isdecimal() or term.isidentifier() for term in re.split(r"[+*]", text))


def _names_in(axis: int | str) -> list[str]:
    return [term for term in re.split(r"[+*]", str(axis)) if not term.isdecimal()]


def _axes_in(shape: str, has_dtype: bool) -> list[str]:
    shape = re.sub(r"\s*([+*])\s*", r"\1", shape.strip().rstrip(","))
    if has_dtype and not shape:  # a scalar
        return []
    if "," not in shape and shape[:1].isdigit():  # 1x3xhxw; elsewhere an x is part of a name
        return re.split(r"\s*x\s*|\s+", shape)
    return re.split(r"\s*,\s*|\s+", shape)


class DeclaredInputs:
    def __init__(
        self, texts: Sequence[str], dims: Mapping[str, Any], cache: str | None = None
    ) -> None:
        self._inputs = [_Input.read(text) for text in texts]
        names = [each.name for each in self._inputs if each.name]
        if len(set(names)) < len(names):
            raise PadError("two of --input have the same name; keep one")
        used = [axis for each in self._inputs for axis in each.shape]
        if cache is not None:
            if not cache.isidentifier():
                raise PadError(
                    f"--cache takes the name of a --dim, such as past; got {brief(cache)}"
                )
            used.append(cache)
        for name in (name for axis in used for name in _names_in(axis)):
            if name not in dims:
                raise PadError(f"say which sizes {name} takes, as in --dim {name}=32:1024")
        for name in dims:
            if name not in used:
                raise PadError(f"--dim names {brief(name)}, which is no axis of an --input")
        self._axes = {
            name: _named_axis(name, number, *sizes)
            for number, (name, sizes) in enumerate(dims.items())
        }
        self.cache = None if cache is None else self._axes[cache].dim
        if cache is not None:
            if type(self.cache) is not Dim:
                raise PadError(f"a cache takes each length in a range, as in --dim {cache}=0:1000")
            self._axes[cache] = _Axis(0, self.cache)  # The example is a first call.

    def example(self, module: torch.nn.Module) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        """Make up an example call of the module: its args, its kwargs and their dynamic shapes."""
        shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        random = torch.Generator().manual_seed(0)
        signature = inspect.signature(module.forward)
        by_position = iter(signature.parameters)
        tensors, sequence_length = [], 1
        for each in self._inputs:
            axes = [self._axis(entry) for entry in each.shape]
            size = torch.Size(axis.length for axis in axes)
            name = each.name or next(by_position, "")
            x = _example_tensor(name, size, each.dtype, sequence_length, random)
            shapes[x] = {i: axis.dim for i, axis in enumerate(axes) if axis.dim is not None}
            tensors.append(x)
            for axis in axes[1:]:
                if axis.dim is not None:
                    sequence_length = axis.length
        args, kwargs = self._call(tensors)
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
        numbered = (f"arr_{number}" for number in range(len(self._inputs)))
        keys = [each.name or next(numbered) for each in self._inputs]
        if len(arrays) == len(keys) == 1:
            arrays = dict(zip(keys, arrays.values(), strict=True))
        if sorted(arrays) != sorted(keys):
            raise PadError(f"{str(path)!r} holds {brief(list(arrays))}, not {brief(keys)}")
        pairs = zip(keys, self._inputs, strict=True)
        return self._call([torch.tensor(arrays[key]).to(each.dtype) for key, each in pairs])

    def _axis(self, entry: int | str) -> _Axis:
        if isinstance(entry, int):
            return _Axis(entry)
        if entry in self._axes:
            return self._axes[entry]
        products = [[self._factor(text) for text in term.split("*")] for term in entry.split("+")]
        length = sum(math.prod(axis.length for axis in product) for product in products)
        if all(self._axes[name].dim is None for name in _names_in(entry)):
            return _Axis(length)
        # Capture reads this text over the names of the Dims. A fixed axis has no Dim.
        spelled = (
            [str(n.length if n.dim is None else n.dim.__name__) for n in p] for p in products
        )
        return _Axis(length, "+".join(map("*".join, spelled)))

    def _factor(self, text: str) -> _Axis:
        return self._axis(int(text) if text.isdecimal() else text)

    def _call(self, tensors: list[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        pairs = list(zip(self._inputs, tensors, strict=True))
        args = tuple(x for each, x in pairs if not each.name)
        return args, {each.name: x for each, x in pairs if each.name}


def _example_tensor(
    name: str, size: torch.Size, dtype: torch.dtype, sequence_length: int, random: torch.Generator
) -> torch.Tensor:
    if size.numel() > _MOST_ELEMENTS:
        raise PadError(f"an input would have over {_MOST_ELEMENTS:,} elements; use less")
    if "mask" in name or dtype is torch.bool:
        return torch.ones(size, dtype=dtype)
    if dtype.is_floating_point:
        return torch.randn(size, generator=random).to(dtype)
    if "len" in name and len(size) < 2:
        return torch.full(size, sequence_length, dtype=dtype)
    if dtype is torch.uint8:
        return (torch.randn(size, generator=random).sigmoid() * 255).to(dtype)
    return torch.zeros(size, dtype=dtype)  # valid in any vocabulary


def _named_axis(name: str, number: int, low: int, high: int | None, multiple: int = 1) -> _Axis:
    """Adding `number` to its length keeps torch from taking two axes of the example for one."""
    sizes = Range.within(low, high, multiple) if multiple > 0 else None
    if sizes is None:
        raise PadError(f"--dim leaves no size for {name}; give 0 <= low <= high")
    if sizes.low == sizes.high:
        return _Axis(sizes.low)
    # `first`, `last` and `steps` count multiples.
    first = sizes.low // multiple
    last = None if high is None else high // multiple
    if last is None:
        steps = max(2 * first, _USUAL_SIZE // multiple, 2) + number
    else:
        steps = min(max((first + last + 1) // 2, 2) + number, last)
    if multiple == 1:
        dim = Dim(name, min=first, max=last)
    else:
        dim = multiple * Dim(f"{name}_steps", min=first, max=last)
        dim.__name__ = name
    return _Axis(steps * multiple, dim if first else from_zero(dim))
