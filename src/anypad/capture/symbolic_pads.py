"""Write pads and slices with symbolic widths, in forms that make torch assume nothing."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from anypad.api import pad
from anypad.capture.branches.proxy import Resize, Step
from anypad.capture.dims import Sizes, expression
from anypad.compat.torch import MODE_NAMES
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import Max
from anypad.sizes.simplify import select, simplest


def padded(x: torch.Tensor, steps: Sequence[Step]) -> torch.Tensor:
    """Neighbouring steps that are alike, on different axes, become one pad."""
    for (mode, fill), alike in itertools.groupby(steps, lambda step: (step.mode, step.fill)):
        widths: dict[int, tuple[Any, Any]] = {}
        for step in alike:
            if step.axis in widths:
                x, widths = _pad(x, widths, mode, fill), {}
            widths[step.axis] = step.before, step.after
        x = _pad(x, widths, mode, fill)
    return x


def _pad(x: torch.Tensor, widths: dict[int, tuple[Any, Any]], mode: Any, fill: Any) -> Any:
    if isinstance(mode, Resize):
        lengths = [x.shape[axis] + sum(widths.get(axis, ())) for axis in range(2, x.ndim)]
        return torch.nn.functional.interpolate(x, lengths, **mode._asdict())
    if mode == "roll":
        return torch.roll(x, [before for before, _ in widths.values()], list(widths))
    if mode == "constant" and fill is None:
        for axis, (before, after) in widths.items():
            x = torch.ops.aten.slice.Tensor(x, axis, -before, x.shape[axis] + after)
        return x.clone(memory_format=torch.contiguous_format)
    count = x.ndim - min(widths)
    if mode != "constant":  # torch copies along the last three axes at most, after one or two
        count = max(count, x.ndim - 2)
        if mode not in ("edge", "reflect") or count > min(3, x.ndim - 1):
            return pad(x, widths, mode)
    flat = [width for i in range(count) for width in widths.get(x.ndim - 1 - i, (0, 0))]
    is_default_fill = type(fill) is int and fill == 0
    return torch.nn.functional.pad(x, flat, MODE_NAMES[mode], None if is_default_fill else fill)


def closed_widths(sizes: Sizes, x: torch.Tensor, flat: Sequence[Any]) -> list[Any]:
    """torch's list of widths, such that each padded length has its closed form."""
    widths = list(flat)
    for i, length in zip(range(0, len(widths) - 1, 2), reversed(x.shape), strict=False):
        before, after = (sizes.read(width) for width in widths[i : i + 2])
        if not (before + after).free_symbols or not sizes.knows(before + after):
            continue
        with contextlib.suppress(Untabulated):
            total = sizes.read(length) + before + after
            closed = simplest(total, sizes.domain)
            if closed == total:
                widths[i : i + 2] = (_rebuilt(sizes, width) for width in widths[i : i + 2])
            elif after == 0:
                widths[i] = sizes.number(closed) - length
            else:
                widths[i] = _rebuilt(sizes, widths[i])
                widths[i + 1] = sizes.number(closed) - length - widths[i]
    return widths


def _rebuilt(sizes: Sizes, width: Any) -> Any:
    """The same width, computed without floats."""
    expr = sizes.read(width)
    return width if expr == expression(width) else sizes.number(expr)


def from_start(sizes: Sizes, index: Any, length: Any) -> Any:
    """A bound of a slice. If its sign varies with the size, it is counted from the start."""
    if not isinstance(index, torch.SymInt):
        return index
    place, whole, domain = sizes.read(index), sizes.read(length), sizes.domain
    if not sizes.knows(place + whole) or domain.proves(place >= 0) or domain.proves(place < 0):
        return index
    with contextlib.suppress(Untabulated):
        cases = [(place >= 0, place), (place < 0, Max(place + whole, 0))]
        return sizes.number(select(cases, domain))
    return index
