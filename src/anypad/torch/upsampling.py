"""Linear and cubic upsampling with any border, where torch repeats the edge."""

# Switched models are pickled with a reference to `upsample`. Keep its name and its module.

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from anypad.api import pad
from anypad.arrays.recording import one_call
from anypad.arrays.tensors.hooks import memory_format_of
from anypad.arrays.tensors.memory import is_watched
from anypad.core.errors import PadError
from anypad.core.interpolation import cubic_weights
from anypad.core.sizes import is_known
from anypad.torch.spatial import Sides, crop, extend, integers_per_axis, per_axis, spatial_modes

SPATIAL_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
"""The interpolations that read past the edge of their input."""

# The free parameter of the cubic convolution kernel, as torch sets it.


def upsample(layer: Any, input: Tensor) -> Any:
    """Takes the place of the `forward` of `nn.Upsample`."""
    has_one_size = (layer.size is None) != (layer.scale_factor is None)
    if layer.mode not in SPATIAL_RANKS or layer.align_corners or not has_one_size:
        # The settings may have changed since the switch. These have no border, or are an error.
        return type(layer).forward(layer, input)
    count = SPATIAL_RANKS[layer.mode]
    return interpolate(
        input,
        layer.mode,
        spatial_modes(layer.padding_mode, count + 2, count),
        None if layer.size is None else integers_per_axis(layer.size, count),
        None if layer.scale_factor is None else per_axis(layer.scale_factor, count),
        bool(layer.recompute_scale_factor),
    )


@one_call
def interpolate(
    x: Tensor, kind: str, modes: tuple[Sides, ...], size: Any, scales: Any, recompute: bool
) -> Any:
    """torch's `interpolate` of `x` extended by the modes. One of `size` and `scales` is None."""
    count = len(modes)
    if x.ndim != count + 2 or len(size or scales) != count:
        raise PadError(
            f"{kind} upsampling takes (batch, channels) and {count} spatial axes, with a size or a "
            f"scale for each; got shape {tuple(x.shape)} and {size or scales}"
        )
    modes = tuple(map(_edge_for_constant, modes))
    reach = 2 if kind == "bicubic" else 1
    factors = _whole_factors(x, size, scales)
    if factors is not None:
        widths = [
            (0 if before == "edge" else reach, 0 if after == "edge" else reach)
            for before, after in modes
        ]
        scaled = functional.interpolate(
            extend(x, widths, modes), scale_factor=tuple(map(float, factors)), mode=kind
        )
        surplus = [
            (before * factor, after * factor)
            for (before, after), factor in zip(widths, factors, strict=True)
        ]
        return crop(scaled, surplus)
    # With any other factor, a pad would shift the points that torch samples.
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for index, sides in enumerate(modes):
        length = x.shape[2 + index]
        wanted = size[index] if size else _rounded_down(length * scales[index])
        step = length / wanted if size or recompute else 1 / scales[index]
        y = _resample(y, 2 + index, wanted, step, reach, sides)
    if not x.is_floating_point():
        y = y.round().clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    y = y.to(x.dtype)
    # A trace cannot read the strides, and a compiler chooses its own memory order.
    return y if is_watched() else y.contiguous(memory_format=memory_format_of(x))


def _edge_for_constant(sides: Sides) -> Sides:
    """Constant mode stands for the layer's own border, and that repeats the edge."""
    before, after = sides
    return "edge" if before == "constant" else before, "edge" if after == "constant" else after


def _whole_factors(x: Tensor, size: Any, scales: Any) -> list[int] | None:
    """The factor of each axis, if all are known to be whole numbers."""
    if size is not None:
        if not is_known(*x.shape[2:]) or 0 in x.shape[2:]:
            return None
        scales = [wanted / length for wanted, length in zip(size, x.shape[2:], strict=True)]
    if all(scale == int(scale) for scale in scales):
        return [int(scale) for scale in scales]
    return None


def _rounded_down(length: Any) -> Any:
    # Under torch.jit.trace a length is a tensor.
    return length.long() if isinstance(length, Tensor) else torch.sym_int(length)  # type: ignore[no-untyped-call]


def _resample(x: Tensor, axis: int, count: Any, step: Any, reach: int, sides: Sides) -> Tensor:
    """`count` samples along one axis, `step` apart, each from `2 * reach` neighbours."""
    padded: Tensor = pad(x, {axis: reach}, {axis: sides})
    centres = (torch.arange(count, dtype=x.dtype, device=x.device) + 0.5) * step - 0.5
    below = centres.floor()
    fraction = (centres - below).reshape(-1, *[1] * (x.ndim - 1 - axis))
    weights = cubic_weights(fraction) if reach == 2 else [1 - fraction, fraction]
    # In the padded tensor, the first neighbour of either kind stands one after `below`.
    first = below.long() + 1
    total: torch.Tensor = padded.index_select(axis, first) * weights[0]
    for offset in range(1, len(weights)):
        total = total + padded.index_select(axis, first + offset) * weights[offset]
    return total
