"""Resizes and adaptive pools, whose positions depend on each sample's own lengths."""

from typing import Any

import sympy
import torch

from anypad.core.interpolation import cubic_weights
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.reductions import averaged
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Data, Unsupported, Value, is_symbolic
from anypad.sizes.expressions import Expr, Max


@rule("""upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d""")
def resize(b: Builder, call: Call) -> Value:
    axes = range(2 - call.x.rank, 0)
    x = b.compact(call.x, axes)
    listed = [call[name] for name in call.arguments if name.startswith("scales")]
    given = b.unchanged("scale_factor", call.get("scale_factors", listed)) or [None] * len(axes)
    if _is_the_same_for_all(b, call, x, given):
        size = None if call["output_size"] is None else [b.capacity((call.shape[a],)) for a in axes]
        data = b.folded(x, x.rank, lambda data: b.run(call, data, output_size=size))
        return b.changed(x, data, {axis: call.shape[axis] for axis in axes})
    if not x.dtype.is_floating_point and "nearest" not in call.name:
        raise Unsupported("it interpolates integers")
    for axis, factor in zip(axes, given, strict=True):
        if b.extent(x, axis) != call.shape[axis]:
            x = _resized(b, call, x, axis, factor)
    return x


def _is_the_same_for_all(b: Builder, call: Call, x: Value, factors: list[Any]) -> bool:
    """Whether each axis is fixed, or has each element repeated a fixed number of times."""
    at_example = b.extents.sizes.domain.at_example
    for axis, factor in zip(range(2 - x.rank, 0), factors, strict=True):
        old, new = b.extent(x, axis), call.shape[axis]
        times = int(at_example(new)) // max(int(at_example(old)), 1)
        repeats = "nearest" in call.name and factor in (None, times)
        repeats = repeats and b.extents.of(old * times) == new and b.extents.are_regular(old, new)
        if not repeats and (is_symbolic(old) or is_symbolic(new)):
            return False
    return True


def _resized(b: Builder, call: Call, x: Value, axis: int, factor: float | None) -> Value:
    """torch's own formulas, in its own precision, since an index is rounded from them."""
    old, new = b.extent(x, axis), call.shape[axis]
    real = torch.float64 if x.dtype is torch.float64 else torch.float32
    places = b.positions((new,)).to(real)
    ones = torch.ones_like(places)  # Dividing a number by a tensor would round twice.
    corners = call.get("align_corners")
    if corners:
        scale = ones * b.real(old - 1, real) / b.real(Max(new - 1, 1), real)
    elif factor:
        scale = ones * (1 / factor)
    else:
        scale = ones * b.real(old, real) / b.real(Max(new, 1), real)

    def tap(index: Data) -> Value:
        return b.take(x, axis, index.long().clamp(max=b.size(old - 1)), (new,))

    if "nearest" in call.name:
        return tap(((places + 0.5) if "exact" in call.name else places).mul(scale).floor())
    source = places * scale if corners else (places + 0.5) * scale - 0.5
    if factor and "linear" in call.name and not b.proves(sympy.Ne(old, new)):
        source = torch.where(ones * b.size(old - new) == 0, places, source)
    if "linear" in call.name:
        source = source.clamp(min=0)
    first = source.floor()
    total = None
    for offset, weight in _weights(call, source - first).items():
        term = tap(first + offset)
        weighted = term.data * b.along(weight, axis, x.rank).type_as(term.data)
        total = weighted if total is None else total + weighted
    return b.changed(term, total)


def _weights(call: Call, past: Data) -> dict[int, Data]:
    """The weight of each neighbour, by its offset from the element before the position."""
    if "linear" in call.name:
        return {0: 1 - past, 1: past}
    return dict(enumerate(cubic_weights(past), -1))


def _bins(b: Builder, x: Value, axis: int, count: Expr) -> Data:
    """A matrix that is true where an element of the axis belongs to a bin."""
    length = b.along(b.size(b.extent(x, axis)), -1, x.rank)
    many = b.along(b.size(count), -1, x.rank)
    places = b.along(b.positions(x.layouts[axis]), -2, x.rank)
    bins = b.along(b.positions((count,)), -1, x.rank)
    overlaps = ((places + 1) * many > bins * length) & (places * many < (bins + 1) * length)
    return overlaps & (places < length)


def _changing_axes(b: Builder, call: Call) -> list[int]:
    axes = range(-int(call.name[-2]), 0)
    return [axis for axis in axes if b.extent(call.x, axis) != call.shape[axis]]


def _has_fixed_bins(call: Call) -> bool:
    axes = range(-int(call.name[-2]), 0)
    return not call.x.padded(axes) and not any(is_symbolic(call.shape[axis]) for axis in axes)


@rule("""adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d
    _adaptive_avg_pool3d""")
def adaptive_average_pool(b: Builder, call: Call) -> Value:
    x, axes = call.x, _changing_axes(b, call)
    if _has_fixed_bins(call):
        data = b.folded(x, int(call.name[-2]) + 2, lambda data: b.run(call, data))
        return b.changed(x, data, {axis: call.shape[axis] for axis in axes})
    x = averaged(b, x, [axis for axis in axes if call.shape[axis] == 1])
    for axis in (axis for axis in axes if call.shape[axis] != 1):
        x = b.batched(b.fill(b.compact(x, [axis]), [axis]))
        bins = _bins(b, x, axis, call.shape[axis]).type_as(x.data)
        weights = bins / bins.sum(-2, keepdim=True).clamp(min=1)
        data = (x.data.transpose(axis, -1) @ weights).transpose(axis, -1)
        x = b.changed(x, data, {axis: call.shape[axis]})
    return x


@rule("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(b: Builder, call: Call) -> list[Any]:
    x = call.x
    # The last axis goes first, so that of equal elements the first wins, as in torch's kernel.
    for axis in reversed(_changing_axes(b, call)):
        x = b.batched(b.compact(x, [axis]))
        bins = _bins(b, x, axis, call.shape[axis]).unsqueeze(-3)
        spread = torch.where(bins, x.data.transpose(axis, -1).unsqueeze(-1), b.lowest(x.dtype))
        data = spread.max(-2)[0].transpose(axis, -1)
        x = b.fill(b.changed(x, data, {axis: call.shape[axis]}), [axis])
    return [x, Unsupported("its indices are used")]
