"""Bound the length of a MIL operator's output, from what is known of its operands."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from anypad.core.sizes import Size
from anypad.sizes.bounds import Interval
from anypad.sizes.symbols import SYMBOLS, bounds
from anypad.targets.coreml.hooks import Op, Var

INT16_MAX, INT32_MAX = 2**15 - 1, 2**31 - 1
_ANY: Interval = (0, INT32_MAX)


class Known(Protocol):
    def shape(self, var: Var) -> tuple[Size, ...]: ...

    def values(self, var: Var) -> list[Size]: ...


def length_range(op: Op, axis: int, known: Known) -> tuple[int, int]:
    """A range that holds the length. It is every length where the operator has no rule here."""
    low, high = _RULES[op.op_type](op, axis, known) if op.op_type in _RULES else _ANY
    return max(math.ceil(low), 0), math.floor(min(high, INT32_MAX))


def _pad(op: Op, axis: int, known: Known) -> Interval:
    widths = known.values(op.pad)
    widths = [0] * (2 * op.x.rank - len(widths)) + widths
    return bounds(known.shape(op.x)[axis] + widths[2 * axis] + widths[2 * axis + 1])


def _concat(op: Op, axis: int, known: Known) -> Interval:
    return bounds(sum(known.shape(part)[axis] for part in op.values))


def _slice(op: Op, axis: int, known: Known) -> Interval:
    def given(var: Var, default: Any) -> Any:
        return default if var is None else var.val[axis]

    if op.outputs[0].rank != op.x.rank:
        return _ANY
    step = int(given(op.stride, 1))
    if step < 1:
        return _ANY
    length = known.shape(op.x)[axis]
    start: Size = 0
    stop = length
    if not given(op.begin_mask, False):
        start = SYMBOLS.slice_bound(known.values(op.begin)[axis], length)
    if not given(op.end_mask, False):
        stop = SYMBOLS.slice_bound(known.values(op.end)[axis], length)
    low, high = (0, bounds(length)[1]) if start is None or stop is None else bounds(stop - start)
    return low / step, math.ceil(max(high, 0) / step)


def _window(op: Op, axis: int, known: Known) -> Interval:
    if axis < 2:
        return _ANY
    low, high = bounds(known.shape(op.x)[axis])
    stride, same = int(op.strides.val[axis - 2]), op.pad_type.val.startswith("same")
    if "conv" in op.op_type:
        span = (op.weight.shape[axis] - 1) * op.dilations.val[axis - 2] + 1
    else:
        span = op.kernel_sizes.val[axis - 2]
    if not isinstance(span, int | np.integer):
        return _ANY
    padding = op.pad.val[2 * axis - 4 : 2 * axis - 2].sum() if op.pad_type.val == "custom" else 0
    lost = int(span - padding)
    if op.op_type == "conv_transpose":
        extra = 0 if same else lost - stride
        return low * stride + extra, high * stride + extra
    lost = 1 if same else lost
    # The upper end rounds up, for a pool's ceil_mode.
    return (low - lost) // stride + 1, max(-((lost - high) // stride) + 1, 1)


def _upsample(op: Op, axis: int, known: Known) -> Interval:
    if axis < op.x.rank - 2:
        return _ANY
    side = "width" if axis == op.x.rank - 1 else "height"
    if op.op_type.startswith("torch_"):
        return bounds(known.values(op.inputs[f"output_{side}"])[0])
    scale = float(op.inputs[f"scale_factor_{side}"].val)
    low, high = bounds(known.shape(op.x)[axis])
    # A factor that is not whole may yet be rounded to fp16.
    slack = 0 if scale.is_integer() else 0.001
    return math.floor(low * scale * (1 - slack)), high * scale * (1 + slack)


def _shaped(op: Op, axis: int, known: Known) -> Interval:
    lengths = known.values(op.shape)
    low, high = bounds(lengths[axis]) if lengths else _ANY
    # In a reshape, 0 and -1 stand for other lengths.
    return (low, high) if low > 0 else _ANY


def _range(op: Op, axis: int, known: Known) -> Interval:
    ends = known.values(op.start) + known.values(op.end)
    return bounds(ends[1] - ends[0]) if len(ends) == 2 and op.step.val == 1 else _ANY


def _broadcast(op: Op, axis: int, known: Known) -> Interval:
    back = axis - op.outputs[0].rank
    spans = [bounds(known.shape(v)[back]) for v in op.inputs.values() if v.rank >= -back]
    lows, highs = zip(*spans, strict=True)
    return (0 if max(lows) == 1 and min(lows) == 0 else max(lows)), max(highs)


_RULES: dict[str, Callable[[Op, int, Known], Interval]] = {
    "pad": _pad,
    "concat": _concat,
    "slice_by_index": _slice,
    "range_1d": _range,
    "tile": lambda op, i, known: bounds(known.shape(op.x)[i] * known.values(op.reps)[i]),
    **dict.fromkeys(("fill", "reshape"), _shaped),
    **dict.fromkeys(("conv", "conv_transpose", "avg_pool", "max_pool"), _window),
    **dict.fromkeys(("add", "sub", "mul", "real_div", "maximum", "minimum", "select"), _broadcast),
    **{
        f"{dialect}upsample_{kind}": _upsample
        for dialect in ("", "torch_")
        for kind in ("nearest_neighbor", "bilinear")
    },
}
