"""Resizes and adaptive pools, whose positions depend on each sample's own lengths."""

from typing import Any

import sympy
import torch

from anypad.core.interpolation import cubic_weights, inner, outer
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.reductions import averaged
from anypad.program.masking.table import rule
from anypad.program.masking.values import Ambiguous, Call, Data, Unsupported, Value, is_symbolic
from anypad.sizes.expressions import Expr, Max

_ANTIALIASED_SLOPE = -0.5
_LEAST_TOTAL = 0.01
"""Only in the padding do the weights of a mean sum to less."""


@rule("""upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa""")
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
        _require_one_meaning(b, call, b.extent(x, axis), call.shape[axis], factor)
        if b.extent(x, axis) != call.shape[axis]:
            one_axis = _antialiased if call.name.endswith("_aa") else _resized
            x = one_axis(b, call, x, axis, factor)
    return x


def _require_one_meaning(b: Builder, call: Call, old: Expr, new: Expr, factor: Any) -> None:
    """Where a length stays or doubles, some of torch's kernels drop the factor and some do not."""
    if not factor or call.get("align_corners"):
        return
    for times in (1, 2) if "nearest" in call.name else (1,):
        if times < factor < times + 1 and not b.proves(sympy.Or(old <= 1, new > old * times)):
            raise Ambiguous(
                f"on a short axis its scale factor is rounded to {times}, and torch's kernels "
                "disagree on the result; declare a larger min, or pass recompute_scale_factor=True"
            )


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


def _grid(b: Builder, call: Call, x: Value, axis: int, factor: float | None) -> tuple[Data, Data]:
    """The result's positions and their spacing, in torch's precision, which decides an index."""
    old, new = b.extent(x, axis), call.shape[axis]
    real = torch.float64 if x.dtype is torch.float64 else torch.float32
    places = b.positions((new,)).to(real)
    ones = torch.ones_like(places)  # Dividing a number by a tensor would round twice.
    if call.get("align_corners"):
        return places, ones * b.real(old - 1, real) / b.real(Max(new - 1, 1), real)
    if factor:
        return places, ones * (1 / factor)
    return places, ones * b.real(old, real) / b.real(Max(new, 1), real)


def _resized(b: Builder, call: Call, x: Value, axis: int, factor: float | None) -> Value:
    old, new = b.extent(x, axis), call.shape[axis]
    places, scale = _grid(b, call, x, axis, factor)

    def tap(index: Data) -> Value:
        return b.take(x, axis, index.long().clamp(max=b.size(old - 1)), (new,))

    if "nearest" in call.name:
        source = (places + 0.5 if "exact" in call.name else places) * scale
        return tap(source.float().floor())
    source = places * scale if call.get("align_corners") else (places + 0.5) * scale - 0.5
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


def _antialiased(b: Builder, call: Call, x: Value, axis: int, factor: float | None) -> Value:
    """The filter widens as the axis shrinks, so each sample has a matrix of weights."""
    x = b.batched(x)
    places, scale = (b.along(rows, -1, x.rank) for rows in _grid(b, call, x, axis, factor))
    sources = b.along(b.positions(x.layouts[axis]), -2, x.rank)
    distance = (sources + 0.5 - (places + 0.5) * scale).abs() / scale.clamp(min=1)
    if "linear" in call.name:
        weights = (1 - distance).clamp(min=0)
    else:
        near, far = distance.clamp(max=1), distance.clamp(1, 2)
        weights = inner(near, _ANTIALIASED_SLOPE) + outer(far, _ANTIALIASED_SLOPE)
    inside = sources < b.along(b.size(b.extent(x, axis)), -1, x.rank)
    return _weighted_means(b, x, axis, weights * inside.type_as(weights), call.shape[axis])


def _weighted_means(b: Builder, x: Value, axis: int, weights: Data, count: Expr) -> Value:
    """`weights` has a row for each element of the axis, and a column for each mean."""
    total = weights.sum(-2, keepdim=True)
    weights = (weights / total.clamp(min=_LEAST_TOTAL)).type_as(x.data)
    data = b.fill(x, [axis]).data.transpose(axis, -1) @ weights
    return b.changed(x, data.transpose(axis, -1), {axis: count})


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
        x = b.batched(b.compact(x, [axis]))
        bins = _bins(b, x, axis, call.shape[axis]).to(torch.promote_types(x.dtype, torch.float32))
        x = _weighted_means(b, x, axis, bins, call.shape[axis])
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
