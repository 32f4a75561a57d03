"""Max, average and power-average pools with any border."""

# Switched models are pickled with a reference to `pool`. Keep its name and its module.

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from anypad.core.windows import Window
from anypad.torch.spatial import crop, extend, integers_per_axis, spatial_modes

_MAX_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)
_AVERAGE_POOLS = (nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d)
_POWER_POOLS = (nn.LPPool1d, nn.LPPool2d, nn.LPPool3d)
POOLS = _MAX_POOLS + _AVERAGE_POOLS + _POWER_POOLS


def spatial_rank(layer: nn.Module) -> int:
    if isinstance(layer, (nn.MaxPool1d, nn.AvgPool1d, nn.LPPool1d)):
        return 1
    return 2 if isinstance(layer, (nn.MaxPool2d, nn.AvgPool2d, nn.LPPool2d)) else 3


def has_border(layer: nn.Module) -> bool:
    return any(pair != (0, 0) for pair in _overhangs(layer))


def pool(layer: Any, input: Tensor) -> Any:
    """Takes the place of a pool's `forward`."""
    count = spatial_rank(layer)
    modes = spatial_modes(layer.padding_mode, count + 2, count)
    overhangs = _overhangs(layer)
    keeps_own_border = any(
        mode == "constant" and width > 0
        for sides, pair in zip(modes, overhangs, strict=True)
        for mode, width in zip(sides, pair, strict=True)
    )
    if keeps_own_border:
        # Only torch's pool can leave its padding out of a maximum or a count. So it keeps its
        # padding, and each other side grows by whole strides, whose windows are then dropped.
        surplus, widths = [], []
        for window, sides, pair in zip(_windows(layer), modes, overhangs, strict=True):
            before, after = (
                0 if mode == "constant" else math.ceil(width / window.stride)
                for mode, width in zip(sides, pair, strict=True)
            )
            surplus.append((before, after))
            widths.append((before * window.stride, after * window.stride))
        padding, ceil_mode = _padding(layer), layer.ceil_mode
    else:
        surplus, widths = [(0, 0)] * count, overhangs
        padding, ceil_mode = (0,) * count, False
    pooled = _torch_pool(layer, extend(input, widths, modes), padding, ceil_mode)
    if not getattr(layer, "return_indices", False):
        return crop(pooled, surplus)
    values, indices = pooled
    # torch's indices point into the padded input. The same pad of the positions leads back.
    lengths = input.shape[-count:]
    positions = torch.arange(math.prod(lengths), device=input.device).reshape(lengths)
    sources = extend(positions, widths, modes).flatten()
    return crop(values, surplus), sources[crop(indices, surplus)]


def _windows(layer: Any) -> list[Window]:
    count = spatial_rank(layer)
    kernel = integers_per_axis(layer.kernel_size, count)
    stride = () if layer.stride is None else integers_per_axis(layer.stride, count)
    dilation = integers_per_axis(getattr(layer, "dilation", 1), count)
    return [Window(*axis) for axis in zip(kernel, stride or kernel, dilation, strict=True)]


def _padding(layer: nn.Module) -> tuple[int, ...]:
    return integers_per_axis(getattr(layer, "padding", 0), spatial_rank(layer))


def _overhangs(layer: Any) -> list[tuple[int, int]]:
    """How far the windows may reach before and after the data, on each axis."""
    return [
        (width, window.rounded_up(width) if layer.ceil_mode else width)
        for window, width in zip(_windows(layer), _padding(layer), strict=True)
    ]


def _torch_pool(layer: Any, x: Tensor, padding: tuple[int, ...], ceil_mode: bool) -> Any:
    """What the layer's own `forward` gives with another padding and rounding."""
    count, kernel, stride = len(padding), layer.kernel_size, layer.stride
    if isinstance(layer, _MAX_POOLS):
        maximum = getattr(functional, f"max_pool{count}d")
        return maximum(
            x,
            kernel,
            stride,
            padding,
            layer.dilation,
            ceil_mode=ceil_mode,
            return_indices=layer.return_indices,
        )
    if isinstance(layer, _AVERAGE_POOLS):
        average = getattr(functional, f"avg_pool{count}d")
        divisor = {} if count == 1 else {"divisor_override": layer.divisor_override}
        return average(x, kernel, stride, padding, ceil_mode, layer.count_include_pad, **divisor)
    power_average = getattr(functional, f"lp_pool{count}d")
    return power_average(x, float(layer.norm_type), kernel, stride, ceil_mode)
