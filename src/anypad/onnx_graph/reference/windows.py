"""What ONNX's convolutions and pools mean, from their specification at opset 22.

It shares nothing with the code that reads and rewrites them, and nothing with a runtime.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from anypad.core.errors import PadError
from anypad.core.spec import AxisPad, PadSpec
from anypad.onnx_graph.reference.graphs import attributes
from anypad.onnx_graph.reference.pad import WIDEST, PadRun, TooWideError

Array = NDArray[Any]
_MOST_UNFOLDED = 2**24


class _Axis(NamedTuple):
    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count_out: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window passes the data."""
        return (self.count_out - 1) * self.stride + self.reach - self.before - self.length

    @property
    def taps(self) -> Array:
        """For each window, the positions in the data that it reads."""
        starts = np.arange(self.count_out)[:, None] * self.stride - self.before
        return starts + np.arange(self.kernel) * self.dilation


def run(node: NodeProto, operands: Sequence[Any]) -> tuple[list[Array], PadRun]:
    """The outputs, and the widths that the node had at this size. None is an absent operand."""
    x, given = operands[0], attributes(node)
    is_pool = node.op_type.endswith("Pool")
    weights_slot = 3 if node.op_type == "QLinearConv" else 1
    kernel = given["kernel_shape"] if is_pool else operands[weights_slot].shape[2:]
    if len(kernel) != x.ndim - 2 or 0 in x.shape[2:]:
        raise PadError(f"{node.op_type} cannot slide {list(kernel)} over {list(x.shape)}")
    if given.get("auto_pad", b"NOTSET") not in (b"", b"NOTSET") and any(given.get("pads", ())):
        raise PadError(f"{node.op_type} has both `auto_pad` and `pads`, which ONNX forbids")
    transposed = node.op_type == "ConvTranspose"
    axes = [_axis(given, i, x.shape[2 + i], kernel, transposed) for i in range(len(kernel))]
    for axis in axes:
        if axis.count_out < 1:
            raise PadError(f"{node.op_type} has no room for a window in {list(x.shape)}")
        width = max(axis.before, axis.after, axis.count_out - 64 * axis.length)
        if width > WIDEST:
            raise TooWideError(f"a width of {width:,} is past the limit of {WIDEST:,}")
    if is_pool:
        outputs = _pool(node, given, x, axes)
    else:
        outputs = [_convolve(node.op_type, [*operands, *[None] * 8], axes, given.get("group", 1))]
    if transposed:
        sides = [(-axis.before, -axis.after) for axis in axes]
    else:
        sides = [(axis.before, max(axis.after, axis.overhang)) for axis in axes]
    spec = PadSpec(tuple(AxisPad(i, *pair) for i, pair in enumerate(sides, 2)))
    return outputs, PadRun(spec, np.zeros(1), x.shape)


def _axis(given: dict[str, Any], i: int, n: int, kernel: Sequence[int], transposed: bool) -> _Axis:
    rank, style = len(kernel), given.get("auto_pad", b"NOTSET")
    stride, dilation = (given.get(name, [1] * rank)[i] for name in ("strides", "dilations"))
    before, after = given.get("pads", [0] * 2 * rank)[i::rank]
    reach, same = (kernel[i] - 1) * dilation + 1, style.startswith(b"SAME")

    def shared(total: int) -> tuple[int, int]:
        small, large = total // 2, total - total // 2
        return (small, large) if style == b"SAME_UPPER" else (large, small)

    if transposed:
        spread = (n - 1) * stride + reach
        whole = spread + given.get("output_padding", [0] * rank)[i]
        count = whole - before - after
        if same or "output_shape" in given:
            count = given["output_shape"][i - rank] if "output_shape" in given else n * stride
            before = shared(max(whole - count, 0))[0]
        after = spread - before - count
    elif same:
        count = math.ceil(n / stride)
        before, after = shared(max((count - 1) * stride + reach - n, 0))
    elif given.get("ceil_mode") and style != b"VALID":
        count = math.ceil((n + before + after - reach) / stride) + 1
        if (count - 1) * stride >= before + n:  # The last window would hold only padding.
            count -= 1
    else:
        count = (n + before + after - reach) // stride + 1
    return _Axis(n, kernel[i], stride, dilation, before, after, count)


def _windows(x: Array, axes: list[_Axis], fill: Any) -> Array:
    """A view with the axes batch, channel, then the window's place, then the place within it."""
    widths = [(0, 0), (0, 0), *((axis.before, max(axis.overhang, 0)) for axis in axes)]
    padded = np.pad(x, widths, constant_values=fill) if np.any(widths) else x
    steps = list(zip(axes, padded.strides[2:], strict=True))
    return np.lib.stride_tricks.as_strided(
        padded,
        (*x.shape[:2], *(axis.count_out for axis in axes), *(axis.kernel for axis in axes)),
        (
            *padded.strides[:2],
            *(a.stride * n for a, n in steps),
            *(a.dilation * n for a, n in steps),
        ),
        writeable=False,
    )


def _computable(x: Array) -> Array:
    return x if x.dtype in (np.float32, np.float64) else x.astype(np.float32)


def _by_channel(values: Any, axis: int, rank: int) -> Array:
    return np.reshape(values, [-1] + [1] * (rank - axis - 1))


def _convolve(op: str, operands: list[Any], axes: list[_Axis], groups: int) -> Array:
    x, rank = operands[0], operands[0].ndim
    if op in ("Conv", "ConvTranspose"):
        combine = _correlate if op == "Conv" else _spread
        y = combine(_computable(x), _computable(operands[1]), axes, groups)
        bias = 0 if operands[2] is None else _by_channel(_computable(operands[2]), 1, rank)
        return np.asarray(y + bias).astype(x.dtype, copy=False)
    slots = (1, 2, 3) if op == "ConvInteger" else (3, 2, 5)
    w, x_zero, w_zero = (0 if operands[slot] is None else operands[slot] for slot in slots)
    # float64 holds these sums exactly.
    data, taps = np.float64(x) - np.float64(x_zero), np.float64(w) - _by_channel(w_zero, 0, rank)
    y = _correlate(np.asarray(data), taps, axes, groups)
    if op == "ConvInteger":
        return y.astype(np.int32)
    x_scale, w_scale, y_scale, y_zero, bias = (operands[slot] for slot in (1, 4, 6, 7, 8))
    y = y if bias is None else y + _by_channel(bias, 1, rank)
    y = np.rint(y * _by_channel(x_scale * w_scale / y_scale, 1, rank)) + y_zero
    limits = np.iinfo(y_zero.dtype)
    return np.asarray(np.clip(y, limits.min, limits.max), y_zero.dtype)


def _correlate(x: Array, w: Array, axes: list[_Axis], groups: int) -> Array:
    if x.shape[1] != w.shape[1] * groups:
        raise PadError(f"weights of {list(w.shape)} do not fit data of {list(x.shape)}")
    rank, view = len(axes), _windows(x, axes, 0)
    view = np.moveaxis(view, range(2, 2 + rank), range(2 + rank, 2 + 2 * rank))
    matrix = w.reshape(groups, len(w) // groups, -1)
    y = np.empty((len(x), len(w), *view.shape[-rank:]), x.dtype)
    rows = max(_MOST_UNFOLDED * axes[0].count_out // max(view.size, 1), 1)
    for first in range(0, axes[0].count_out, rows):
        part: Any = (..., slice(first, first + rows), *[slice(None)] * (rank - 1))
        places = math.prod(y[part].shape[2:])
        unfolded = view[part].reshape(len(x), groups, matrix.shape[2], places)
        y[part] = (matrix @ unfolded).reshape(y[part].shape)
    return y


def _spread(x: Array, w: Array, axes: list[_Axis], groups: int) -> Array:
    """Each element adds a copy of the kernel, and the sum is then cropped."""
    channels, kernel, lengths = w.shape[1] * groups, w.shape[2:], x.shape[2:]
    sizes = [a.before + a.count_out + max(a.after, 0) for a in axes]
    y = np.zeros((len(x), channels, *sizes), x.dtype)
    data = x.reshape(len(x), groups, len(w) // groups, math.prod(lengths))
    for tap in np.ndindex(*kernel):
        matrix = w[(..., *tap)].reshape(groups, -1, w.shape[1]).swapaxes(1, 2)
        places = [
            slice(i * a.dilation, i * a.dilation + (a.length - 1) * a.stride + 1, a.stride)
            for i, a in zip(tap, axes, strict=True)
        ]
        y[:, :, *places] += (matrix.copy() @ data).reshape(len(x), channels, *lengths)
    return y[:, :, *(slice(a.before, a.before + a.count_out) for a in axes)]


def _taps(x: Array, axes: list[_Axis], fill: Any) -> Iterator[Array]:
    """For each place within the window, what every window has there."""
    view = _windows(x, axes, fill)
    return (view[(..., *tap)] for tap in np.ndindex(*view.shape[x.ndim :]))


def _pool(node: NodeProto, given: dict[str, Any], x: Array, axes: list[_Axis]) -> list[Array]:
    data, counted = _computable(x), given.get("count_include_pad")
    if node.op_type == "LpPool":
        power = given.get("p", 2)
        total = sum(_taps(np.abs(np.float64(data)) ** power, axes, 0))
        return [np.asarray(total ** (1 / power)).astype(x.dtype)]
    ends = [(-a.before, a.length + a.after) if counted else (0, a.length) for a in axes]
    inside = (((a.taps >= lo) & (a.taps < hi)) for a, (lo, hi) in zip(axes, ends, strict=True))
    counts = functools.reduce(np.multiply.outer, (each.sum(axis=1) for each in inside))
    if not counts.all():
        raise PadError(f"a window of {node.op_type} holds no data at {list(x.shape)}")
    if node.op_type == "AveragePool":
        return [np.asarray(sum(_taps(data, axes, 0)) / counts).astype(x.dtype)]
    y = functools.reduce(np.maximum, _taps(data, axes, -np.inf))
    if not any(node.output[1:]):
        return [y.astype(x.dtype)]
    places = np.arange(x.size).reshape(x.shape)
    if given.get("storage_order"):
        backward = 0, 1, *range(x.ndim - 1, 1, -1)
        places = places.reshape(x.transpose(backward).shape).transpose(backward)
    found = np.full(y.shape, -1)
    for values, indices in zip(_taps(data, axes, -np.inf), _taps(places, axes, -1), strict=True):
        found = np.where((found < 0) & ((values == y) | (values != values)), indices, found)
    return [y.astype(x.dtype), found]
