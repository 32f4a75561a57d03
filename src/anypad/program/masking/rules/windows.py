"""Convolutions, pools and frames. One needs a mask only where a window reaches past the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from anypad.program.masking.builder import Builder
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Data, Unsupported, Value
from anypad.sizes.expressions import Expr, FloorDiv


@dataclass(frozen=True)
class _Window:
    axis: int
    kernel: int
    stride: int
    before: int
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def count(self, length: Expr) -> Expr:
        return FloorDiv(length + 2 * self.before - self.reach, self.stride) + 1


def _windows(b: Builder, call: Call, kernel: Any, count: int) -> list[_Window]:
    def each(name: str, given: Any) -> list[int]:
        numbers = b.unchanged(name, given if isinstance(given, list | tuple) else [given])
        return list(numbers * count if len(numbers) == 1 else numbers)

    kernels, dilations = each("kernel_size", kernel), each("dilation", call.get("dilation", 1))
    padding = 0 if call["padding"] == "valid" else call["padding"]
    if padding == "same":
        padding = [d * (k - 1) // 2 for k, d in zip(kernels, dilations, strict=True)]
    strides, befores = each("stride", call["stride"] or kernel), each("padding", padding)
    rows = zip(range(-count, 0), kernels, strides, befores, dilations, strict=True)
    return [_Window(*row) for row in rows]


def _overhanging(b: Builder, x: Value, windows: Sequence[_Window], shape: Any) -> list[int]:
    """The padded axes on which the last window may read past the sample's end."""
    axes = []
    for window in windows:
        end = (shape[window.axis] - 1) * window.stride - window.before + window.reach
        if x.padded([window.axis]) and not b.proves(end <= b.extent(x, window.axis)):
            axes.append(window.axis)
    return axes


def _slid(b: Builder, call: Call, x: Value, count: int, **changed: Any) -> Value:
    """The operator itself, over the last `count` axes."""
    data = b.folded(x, count + 2, lambda data: b.run(call, data, **changed))
    extents = {axis: call.shape[axis] for axis in range(-count, 0)}
    if not x.padded([-count - 1]):
        extents[-count - 1] = call.shape[-count - 1]
    return b.changed(x, data, extents)


@rule("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution")
def convolution(b: Builder, call: Call) -> Value:
    weight = call["weight"]
    if weight.padded():
        raise Unsupported("the size of its kernel depends on the sample's")
    count = weight.rank - 2
    windows = _windows(b, call, [int(n) for n in b.shape(weight)[2:]], count)
    x = b.compact(call.x, range(-count, 0))
    if call.get("transposed", "transpose" in call.name):
        # The first element of the padding writes from `length * stride - before` on.
        axes = [
            w.axis
            for w in windows
            if not b.proves(b.extent(x, w.axis) * w.stride - w.before >= call.shape[w.axis])
        ]
    else:
        axes = _overhanging(b, x, windows, call.shape)
    x = b.fill(x, axes)
    if weight.batched:
        return _with_own_weights(b, call, b.batched(x), count)
    return _slid(b, call, x, count)


def _with_own_weights(b: Builder, call: Call, x: Value, count: int) -> Value:
    """Each sample is a group of channels."""
    if x.rank != count + 2 or call["bias"] is not None:
        raise Unsupported("each sample has its own weights, with a bias or with no batch axis")
    channels = x.data.transpose(0, 1).flatten(1, 2)
    weights, groups = call["weight"].data.flatten(0, 1), b.samples * call["groups"]
    data = b.run(call, channels, weight=weights, groups=groups)
    data = data.unflatten(1, (b.samples, -1)).transpose(0, 1)
    return b.changed(x, data, {axis: call.shape[axis] for axis in range(-count - 1, 0)})


def _pooled_axes(call: Call) -> int:
    return int(call.name.removesuffix("_with_indices")[-2])


@rule("max_pool1d max_pool2d max_pool3d")
def max_pool(b: Builder, call: Call) -> Value:
    count = _pooled_axes(call)
    x = b.compact(call.x, range(-count, 0))
    axes = _overhanging(b, x, _windows(b, call, call["kernel_size"], count), call.shape)
    if x.nonnegative or not axes:
        return _slid(b, call, b.fill(x, axes), count)
    return b.fill(_slid(b, call, b.fill(x, axes, b.lowest(x.dtype)), count), axes)


@rule("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices")
def max_pool_with_indices(b: Builder, call: Call) -> list[Any]:
    pool = getattr(torch.ops.aten, call.name.removesuffix("_with_indices")).default
    return [max_pool(b, replace(call, operator=pool)), Unsupported("its indices are used")]


@rule("avg_pool1d avg_pool2d avg_pool3d")
def average_pool(b: Builder, call: Call) -> Value:
    count = _pooled_axes(call)
    x = b.compact(call.x, range(-count, 0))
    windows = _windows(b, call, call["kernel_size"], count)
    axes = _overhanging(b, x, windows, call.shape)
    result = _slid(b, call, b.fill(x, axes), count)
    if call.get("divisor_override") or (call["count_include_pad"] and not call["ceil_mode"]):
        return result
    for axis in axes:
        # torch counted the elements up to the batch's end, and not up to the sample's.
        starts = b.positions(result.layouts[axis]) * windows[axis].stride - windows[axis].before
        counted, own = (
            _divisors(call, windows[axis], starts, end).to(
                torch.promote_types(x.dtype, torch.float)
            )
            for end in (b.capacity(x.layouts[axis]), b.size(b.extent(x, axis)))
        )
        data = result.data * b.along(counted / own, axis, x.rank).type_as(result.data)
        result = b.changed(result, data)
    return result


def _divisors(call: Call, window: _Window, starts: Data, length: Any) -> Data:
    ends = starts + window.kernel
    if call["count_include_pad"]:
        return (ends.clamp(max=length + window.before) - starts).clamp(min=1)
    return (ends.clamp(max=length) - starts.clamp(min=0)).clamp(min=1)


@rule("im2col")
def image_to_columns(b: Builder, call: Call) -> Value:
    x, windows = b.compact(call.x, (-3, -2, -1)), _windows(b, call, call["kernel_size"], 2)
    grid = [b.extents.of(window.count(b.extent(x, window.axis))) for window in windows]
    _require_regular(b, *grid, *b.shape(x)[-3:])
    x = b.fill(x, _overhanging(b, x, windows, grid))
    data = b.folded(x, 4, lambda data: b.run(call, data))
    return Value(
        data, (*x.layouts[:-3], (call.shape[-2],), b.extents.layout(grid)), x.dtype, x.batched
    )


@rule("col2im")
def columns_to_image(b: Builder, call: Call) -> Value:
    windows, image = _windows(b, call, call["kernel_size"], 2), call.shape[-2:]
    grid = [b.extents.of(window.count(call.shape[window.axis])) for window in windows]
    _require_regular(b, *grid, *call.shape[-3:])
    x = b.fill(b.arrange(b.compact(call.x, [-2]), -1, b.extents.layout(grid)), [-1])
    size = [b.capacity((extent,)) for extent in image]
    data = b.folded(x, 3, lambda data: b.run(call, data, output_size=size))
    return Value(data, (*x.layouts[:-2], *((n,) for n in call.shape[-3:])), x.dtype, x.batched)


@rule("stft")
def stft(b: Builder, call: Call) -> Value:
    if call.get("center"):
        raise Unsupported("it pads by itself")
    x = b.compact(call.x, [-1])
    made = call.shape[x.rank - 1 :]
    _require_regular(b, *made, b.extent(x, -1))
    data = b.folded(x, 2, lambda data: b.run(call, data))
    return Value(data, (*x.layouts[:-1], *((n,) for n in made)), call.dtype, x.batched)


def _require_regular(b: Builder, *extents: Expr) -> None:
    if not b.extents.are_regular(*extents):
        raise Unsupported("one of its lengths falls as the sample grows")
