"""MIL operators that coremltools cannot evaluate, from their definitions in its reference."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

Array: TypeAlias = NDArray[Any]
_ACTIVATIONS: dict[str, Any] = {"tanh": np.tanh, "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2}
# For each pass over the sequence: the suffix of its weights' names, and its step.
_LSTM_DIRECTIONS = {"forward": {"": 1}, "reverse": {"": -1}, "bidirectional": {"": 1, "_back": -1}}


def _tensor(array: Array | None) -> Any:
    return None if array is None else torch.from_numpy(np.array(array))


def _padding(x: Array, pad_type: str, pad: Array, spans: Array, strides: Array) -> Array:
    """One (before, after) pair for each spatial axis."""
    if pad_type == "custom":
        return np.reshape(pad, (-1, 2))
    lengths = np.array(x.shape[2:])
    if pad_type == "valid":
        return np.zeros((len(lengths), 2), int)
    windows = -(-lengths // strides)
    total = np.maximum((windows - 1) * strides + spans - lengths, 0)
    before = total - total // 2 if pad_type == "same_lower" else total // 2
    return np.stack([before, total - before], axis=1)


def _conv(x: Array, weight: Array, bias: Array | None = None, **given: Any) -> Any:
    strides, dilations = given["strides"], given["dilations"]
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    widths = _padding(x, given["pad_type"], given["pad"], spans, strides)
    data = np.pad(x, [(0, 0), (0, 0), *widths])
    conv = getattr(functional, f"conv{x.ndim - 2}d")
    tensors = map(_tensor, (data, weight, bias))
    return conv(*tensors, strides.tolist(), 0, dilations.tolist(), int(given["groups"]))


def _conv_transpose(x: Array, weight: Array, bias: Array | None = None, **given: Any) -> Any:
    if given["pad_type"] == "same":
        raise NotImplementedError("with pad_type 'same'")
    conv = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    options = given["strides"].tolist(), 0, 0, int(given["groups"]), given["dilations"].tolist()
    y = conv(*map(_tensor, (x, weight, bias)), *options)
    if given["pad_type"] == "custom":
        crops = zip(np.reshape(given["pad"], (-1, 2)), y.shape[2:], strict=True)
        y = y[..., *(slice(before, length - after) for (before, after), length in crops)]
    if "output_shape" in given and tuple(given["output_shape"]) != y.shape:
        raise NotImplementedError("with a larger output_shape")
    return y


def _pool(x: Array, kind: str, kernel_sizes: Array, strides: Array, **given: Any) -> Any:
    widths = _padding(x, given["pad_type"], given["pad"], kernel_sizes, strides)
    pool = getattr(functional, f"{kind}_pool{x.ndim - 2}d")
    window = kernel_sizes.tolist(), strides.tolist()
    if given["ceil_mode"]:
        overhang = _overhang(np.array(x.shape[2:]), widths, kernel_sizes, strides)
        if kind == "avg" and not given.get("exclude_padding_from_average") and overhang.any():
            raise NotImplementedError("with ceil_mode, whose divisor MIL does not define")
        widths = widths + np.stack([0 * overhang, overhang], axis=1)

    def pooled(data: Array) -> Any:
        fill = -np.inf if kind == "max" else 0
        return pool(_tensor(np.pad(data, [(0, 0), (0, 0), *widths], constant_values=fill)), *window)

    share = pooled(np.ones_like(x)) if given.get("exclude_padding_from_average") else 1
    return pooled(x) / share


def _overhang(lengths: Array, widths: Array, kernel: Array, strides: Array) -> Any:
    """How far the last window passes the padding. Unlike torch's, it may start past bare data."""
    room = lengths + widths.sum(axis=1) - kernel
    last = -(-room // strides) * strides
    only_padding = (last >= lengths + widths[:, 0]) & widths.any(axis=1)
    last = np.where(only_padding, last - strides, last)
    return np.maximum(last - room, 0)


def _batch_norm(x: Array, mean: Array, variance: Array, epsilon: float, **given: Any) -> Any:
    tensors = map(_tensor, (x, mean, variance, given.get("gamma"), given.get("beta")))
    return functional.batch_norm(*tensors, eps=float(epsilon))  # type: ignore[misc]


def _instance_norm(x: Array, epsilon: float, **given: Any) -> Any:
    gamma, beta = _tensor(given.get("gamma")), _tensor(given.get("beta"))
    return functional.instance_norm(_tensor(x), weight=gamma, bias=beta, eps=float(epsilon))


def _upsample(x: Array, mode: str, **given: Any) -> Any:
    scales = float(given["scale_factor_height"]), float(given["scale_factor_width"])
    size = [int(n * scale) for n, scale in zip(x.shape[-2:], scales, strict=True)]
    corners = bool(given["align_corners"]) if mode == "bilinear" else None
    if corners is False and not given.get("half_pixel_centers", True):
        raise NotImplementedError("without half_pixel_centers")
    planes = _tensor(x.reshape(1, -1, *x.shape[-2:]))
    y = functional.interpolate(planes, size, mode=mode, align_corners=corners)
    return y.reshape(*x.shape[:-2], *size)


def _lstm(x: Array, direction: str, output_sequence: bool, **given: Any) -> list[Array]:
    """The gates are stacked as input, forget, output and cell."""
    gate, cell, out = (_ACTIVATIONS[given[f"{k}activation"]] for k in ("recurrent_", "cell_", ""))
    if {"peephole", "clip"} & given.keys():
        raise NotImplementedError("with a peephole or a clip")
    ways = _LSTM_DIRECTIONS[direction]
    starts = (np.split(given[f"initial_{state}"], len(ways), 1) for state in "hc")
    results = []
    for (way, step), h, c in zip(ways.items(), *starts, strict=True):
        states = []
        for row in x[::step] @ given[f"weight_ih{way}"].T + given.get(f"bias{way}", 0):
            i, f, o, z = np.split(row + h @ given[f"weight_hh{way}"].T, 4, 1)
            c = gate(f) * c + gate(i) * cell(z)
            h = gate(o) * out(c)
            states.append(h)
        results.append((np.stack(states[::step] if output_sequence else [h]), h, c))
    return [np.concatenate(parts, -1) for parts in zip(*results, strict=True)]


def _scatter(data: Array, indices: Array, updates: Array, axis: int, mode: str, **_: Any) -> Array:
    if mode != "update":
        raise NotImplementedError(f"in mode '{mode}'")
    result = np.array(data)
    result[(slice(None),) * (axis % data.ndim) + (indices,)] = updates
    return result


def _concat(values: list[Array], axis: int, interleave: bool) -> Array:
    parts = [np.atleast_1d(value) for value in values]
    joined = np.concatenate(parts, axis)
    if not interleave:
        return joined
    return np.stack(parts, axis % joined.ndim + 1).reshape(joined.shape)


KERNELS: dict[str, Callable[..., Any]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": partial(_pool, kind="max"),
    "avg_pool": partial(_pool, kind="avg"),
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "upsample_nearest_neighbor": partial(_upsample, mode="nearest"),
    "upsample_bilinear": partial(_upsample, mode="bilinear"),
    "pixel_shuffle": lambda x, upscale_factor: torch.pixel_shuffle(_tensor(x), int(upscale_factor)),
    "silu": lambda x: functional.silu(_tensor(x)),
    "lstm": _lstm,
    "scatter": _scatter,
    # coremltools' own ignore `interleave`, and give up on a long range.
    "concat": _concat,
    "range_1d": lambda start, end, step: np.arange(start, end, step),
}
