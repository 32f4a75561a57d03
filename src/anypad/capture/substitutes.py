"""Substitutes for the functions of torch that would fix a size, or assume something of it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from anypad.capture.dims import Sizes


def substitute(
    sizes: Sizes, name: str, args: Sequence[Any], kwargs: Any
) -> Callable[..., Any] | None:
    """A function with the same arguments and result as torch's, if this call needs one."""
    if name == "pad" and isinstance(kwargs.get("value"), torch.SymInt):
        return _pad_with_a_size
    if name == "max_pool1d" and isinstance(args[0].shape[-1], torch.SymInt):
        return _max_pool1d
    if name == "scaled_dot_product_attention" and isinstance(kwargs.get("scale"), torch.SymFloat):
        return _attention_with_a_symbolic_scale
    if name == "__setitem__" and _fills_a_box_from_the_end(sizes, *args):
        return _fill_by_mask
    return None


def _pad_with_a_size(input: Any, pad: Any, mode: str, value: torch.SymInt) -> Any:
    """torch's own takes only a plain number for its fill."""
    is_data = F.pad(torch.ones_like(input, dtype=torch.int32), pad) > 0
    return torch.where(is_data, F.pad(input, pad, mode), input.new_full((1,), value))


def _max_pool1d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """torch's own fixes the length. With indices, it calls another function, which does not."""

    def with_row(row: int, setting: Any) -> list[int]:
        return [row, setting] if isinstance(setting, int) else [row, *setting]

    pool: Any = F.max_pool2d
    window = with_row(1, kernel_size), with_row(1, stride or kernel_size)
    spacing = with_row(0, padding), with_row(1, dilation)
    return pool(x.unsqueeze(-2), *window, *spacing, ceil_mode).squeeze(-2)


def _attention_with_a_symbolic_scale(*args: Any, scale: Any, **kwargs: Any) -> Any:
    """torch's own takes only a plain number, so the scale goes into the queries."""
    query, *others = args or [kwargs.pop("query")]
    attention: Any = F.scaled_dot_product_attention
    return attention(query * scale, *others, scale=1.0, **kwargs)


def _fills_a_box_from_the_end(sizes: Sizes, x: Any, index: Any, value: Any) -> bool:
    """As `mask[-window:-shift] = 1` does. torch would assume that the box is not empty."""
    slices = index if isinstance(index, tuple) else (index,)
    is_box = all(isinstance(each, slice) and each.step is None for each in slices)
    if not (is_box and isinstance(value, int | float) and len(slices) <= x.ndim):
        return False
    bounds = [bound for each in slices for bound in (each.start, each.stop) if bound is not None]
    if not all(isinstance(bound, int | torch.SymInt) for bound in bounds):
        return False
    places = (sizes.read(bound) for bound in bounds if isinstance(bound, torch.SymInt))
    return any(sizes.knows(place) and not sizes.domain.proves(place >= 0) for place in places)


def _fill_by_mask(x: Any, index: Any, value: Any) -> None:
    masks = []
    for axis, each in enumerate(index if isinstance(index, tuple) else (index,)):
        length = x.shape[axis]
        positions = torch.arange(length, device=x.device).view(-1, *[1] * (x.ndim - axis - 1))
        if each.start is not None:
            masks.append(positions >= _position(each.start, length))
        if each.stop is not None:
            masks.append(positions < _position(each.stop, length))
    inside, *others = masks
    for mask in others:
        inside = inside & mask
    x.masked_fill_(inside, value)


def _position(bound: Any, length: Any) -> Any:
    """The position that a bound of either sign stands for."""
    if isinstance(bound, int):
        return bound if bound >= 0 else length + bound
    # 1 if the bound is negative, and otherwise 0.
    is_negative = torch.sym_min(torch.sym_max(-bound, 0), 1)  # type: ignore[no-untyped-call]
    return bound + length * is_negative
