"""Norms. Their statistics count only the sample's own elements."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from anypad.program.masking import runtime
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.reductions import averaged
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Data, Unsupported, Value

_aten = torch.ops.aten


def _as_it_is(b: Builder, call: Call) -> Value:
    x = call.x
    return b.changed(x, b.folded(x, x.rank, lambda data: b.run(call, data)))


def _moments(
    b: Builder, x: Value, axes: Sequence[int], pool: Callable[[Data], Data] = lambda mean: mean
) -> tuple[Value, Data, Data]:
    """The centered data, the mean and the variance. `pool` joins the means of several rows."""
    x = b.fill(x, axes)
    x = replace(x, data=b.emit(runtime.widened, x.data))
    mean = pool(averaged(b, x, axes).data)
    centered = b.fill(b.changed(x, x.data - mean), axes)
    squares = replace(centered, data=centered.data * centered.data)
    return centered, mean, pool(averaged(b, squares, axes).data)


def _scaled(b: Builder, call: Call, centered: Value, variance: Data) -> Value:
    """Divide by the deviation, and apply each channel's weight and bias."""
    scale, shape = (variance + call["eps"]).rsqrt(), [-1, *[1] * (centered.rank - 2)]
    weight, bias = (b.unchanged(name, call[name]) for name in ("weight", "bias"))
    if weight is not None:
        scale = scale * weight.reshape(shape)
    if bias is None:
        data = centered.data * scale
    else:
        data = torch.addcmul(bias.reshape(shape), centered.data, scale)
    return b.changed(centered, data.type_as(call.x.data))


def _track(b: Builder, call: Call, mean: Data, variance: Data) -> None:
    for name, statistic in (("running_mean", mean), ("running_var", variance)):
        running = b.unchanged(name, call[name])
        if running is not None:
            news = statistic.flatten().type_as(running)
            b.emit(runtime.store, _aten.lerp_.Scalar, running, news, call["momentum"])


def _spatial_axes(x: Value) -> list[int]:
    if x.padded([1 - x.rank]):
        raise Unsupported("its channels are padded")
    return list(x.axes[2:])


def _rows(x: Value) -> list[int]:
    """The axes before the channels, in the data."""
    return [0, 1] if x.batched else [0]


@rule("group_norm")
def group_norm(b: Builder, call: Call) -> Value:
    axes, channels = _spatial_axes(call.x), 1 - call.x.rank
    if not call.x.padded(axes):
        return _as_it_is(b, call)

    def over_groups(means: Data) -> Data:
        groups = means.flatten(channels).unflatten(-1, (call["num_groups"], -1))
        return groups.mean(-1, keepdim=True).expand_as(groups).reshape_as(means)

    centered, _, variance = _moments(b, call.x, axes, over_groups)
    return _scaled(b, call, centered, variance)


@rule("instance_norm")
def instance_norm(b: Builder, call: Call) -> Value:
    axes, tracks = _spatial_axes(call.x), call["running_mean"] is not None
    if not call["use_input_stats"] or not (tracks or call.x.padded(axes)):
        return _as_it_is(b, call)
    if tracks and call.x.padded([-call.x.rank]):
        raise Unsupported("it tracks statistics over a number of instances that varies")
    centered, mean, variance = _moments(b, call.x, axes)
    if tracks:
        count = math.prod(b.shape(centered)[2:])
        correction = b.real(count, call.dtype) / b.real(count - 1, call.dtype)
        unbiased = variance * b.along(correction, -1, centered.rank)
        _track(b, call, mean.mean(_rows(centered)), unbiased.mean(_rows(centered)))
    return _scaled(b, call, centered, variance)


@rule("batch_norm")
def batch_norm(b: Builder, call: Call) -> Value:
    """In training, the statistics are those of the real elements of the whole batch."""
    x = call.x
    if not call["training"]:
        return _as_it_is(b, call)
    axes = [-x.rank, *_spatial_axes(x)]
    x = b.batched(x)
    if not x.padded():
        return _as_it_is(b, replace(call, arguments=call.arguments | {"input": x}))
    counts = b.real(math.prod(b.extent(x, axis) for axis in axes), x.dtype)
    total = counts.sum()
    shares = b.along(counts / total, -1, x.rank)

    def over_samples(means: Data) -> Data:
        return (means * shares).sum(0, keepdim=True) if x.batched else means

    centered, mean, variance = _moments(b, x, axes, over_samples)
    _track(b, call, mean, variance * total / (total - 1))
    return _scaled(b, call, centered, variance)


@rule("_native_batch_norm_legit_no_training")
def decomposed_batch_norm(b: Builder, call: Call) -> list[Any]:
    x = call.x
    data = b.folded(x, x.rank, lambda data: b.run(call, data)[0])
    return [b.changed(x, data), *[Unsupported("its statistics are used")] * 2]


@rule("layer_norm rms_norm")
def layer_norm(b: Builder, call: Call) -> Value:
    """Over padded axes, it has a rewrite."""
    return b.changed(call.x, b.run(call, call.x.data))
