"""Operators along an axis. The padding first gets the number that changes nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch

from anypad.program.masking import runtime
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.reshaping import reshaped
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Data, Unsupported, Value


def _axes(call: Call) -> list[int]:
    dims = call.get("dim", [])
    dims = [dims] if isinstance(dims, int) else dims
    if call.name in ("any", "all") and call.get("dim") == []:
        return []  # For the others, an empty list means every axis.
    return sorted(call.x.axis(dim) for dim in dims) or list(call.x.axes)


def _kept(x: Value, data: Data, axes: Sequence[int], dtype: torch.dtype) -> Value:
    """The result of a reduction with `keepdim`."""
    layouts = tuple((sympy.Integer(1),) if axis in axes else x.layouts[axis] for axis in x.axes)
    return Value(data, layouts, dtype, x.batched)


def _as_called(b: Builder, call: Call, x: Value, data: Data, result: int = 0) -> Value:
    return reshaped(b, _kept(x, data, _axes(call), call.dtypes[result]), call.shapes[result])


def _operand(call: Call) -> Value:
    """The operand, in the type that the call asks for."""
    dtype = call.get("dtype")
    return call.x if dtype is None else replace(call.x, data=call.x.data.to(dtype), dtype=dtype)


@rule("sum nansum any all amax amin logsumexp prod")
def reduce(b: Builder, call: Call) -> Value:
    x, axes = _operand(call), _axes(call)
    if not axes:
        return replace(x, data=x.data.to(call.dtype), dtype=call.dtype)
    if call.name in ("amax", "logsumexp"):
        x = b.fill(x, axes, b.lowest(x.dtype))
    elif call.name == "amin":
        x = b.fill(x, axes, b.highest(x.dtype))
    else:
        x = b.fill(x, axes, int(call.name in ("all", "prod")))
    if call.name not in ("prod", "any", "all"):
        data = b.emit(getattr(torch, call.name), x.data, axes, keepdim=True)
        if call.get("dtype") is not None:
            data = data.to(call.dtype)
        return _as_called(b, call, x, data)
    data = x.data
    for axis in axes:
        data = b.emit(getattr(torch, call.name), data, axis, keepdim=True)
    return _as_called(b, call, x, data.to(call.dtype))


@rule("mean")
def mean(b: Builder, call: Call) -> Value:
    return reshaped(b, averaged(b, _operand(call), _axes(call)), call.shape)


def averaged(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The mean with `keepdim`. It is no sum over a count, since either may overflow 16 bits."""
    if not axes:
        return x
    x = b.fill(x, axes)
    data = x.data.mean(list(axes), keepdim=True)
    factors = [n for axis in x.padded(axes) for n in x.layouts[axis] if n.free_symbols]
    if factors:
        ratios = [b.capacity((n,)) / b.real(n, x.dtype) for n in factors]
        ratio = b.along(math.prod(ratios[1:], start=ratios[0]), -1, x.rank)
        data = (data * ratio).type_as(data)
    return _kept(x, data, axes, x.dtype)


@rule("linalg_vector_norm norm")
def norm(b: Builder, call: Call) -> Value:
    order, axes = b.unchanged("ord", call.get("ord", call.get("p", 2))), _axes(call)
    x = _operand(call)
    if not axes or (order < 0 and order != -math.inf):
        raise Unsupported("its order is negative, or its operand has no axes")
    x = b.fill(x, axes, b.highest(x.dtype) if order < 0 else 0)
    data = b.emit(torch.ops.aten.linalg_vector_norm.default, x.data, order, axes, True)
    return _as_called(b, call, x, data)


@rule("max min argmax argmin")
def extreme(b: Builder, call: Call) -> Any:
    largest = call.name.endswith("max")
    if "other" in call.arguments:
        raise Unsupported("it has two operands")
    if call.get("dim") is None and not call.name.startswith("arg"):
        return reduce(b, replace(call, name="amax" if largest else "amin"))
    x, axis = call.x, _axes(call)[-1]
    if call.get("dim") is None:
        x = reshaped(b, x, [*[sympy.Integer(1)] * (x.rank - 1), b.extents.product(b.shape(x))])
    x = b.fill(b.compact(x, [axis]), [axis], b.lowest(x.dtype) if largest else b.highest(x.dtype))
    found = getattr(x.data, call.name)(axis, keepdim=True)
    if call.name.startswith("arg"):
        return _as_called(b, call, x, found)
    return [_as_called(b, call, x, found[result], result) for result in range(2)]


@rule("softmax log_softmax _softmax _log_softmax _safe_softmax")
def softmax(b: Builder, call: Call) -> Value:
    axis = call.x.axis(call["dim"])
    # A row of the padding may have been masked whole, by the module's own attention mask.
    x = b.fill(call.x, [each for each in call.x.axes if each != axis])
    x = b.fill(x, [axis], b.lowest(x.dtype))
    result = Value(b.run(call, x.data, dim=axis), x.layouts, call.dtype, x.batched)
    if "log" in call.name or not b.proves(b.extent(x, axis) >= 1):
        return b.fill(result, [axis])
    return result


@rule("cumsum cumprod logcumsumexp cummax cummin")
def cumulative(b: Builder, call: Call) -> Any:
    """Each result reads only what comes before it."""
    axis = call.x.axis(call["dim"])
    x = b.compact(call.x, [axis])
    if call.name == "cumprod":
        x = b.fill(x, number=1)
    return _results(b, call, x, b.run(call, x.data, dim=axis), axis)


@rule("sort argsort topk")
def sort(b: Builder, call: Call) -> Any:
    axis = call.x.axis(call["dim"])
    x = b.compact(call.x, [axis])
    descending = call.get("descending", call.get("largest"))
    last = b.lowest(x.dtype) if descending else b.highest(x.dtype)
    if not x.padded([axis]):
        return _results(b, call, x, b.run(call, x.data, dim=axis), axis)
    if x.dtype.is_floating_point and b.style.batch and not descending:
        last = math.nan  # torch sorts NaN after infinity.
    x = b.fill(x, [axis], last)
    # A stable sort puts the padding behind the data that equals it.
    stable = {"stable": True} if b.style.batch else {}
    ordered = b.emit(torch.sort, x.data, dim=axis, descending=descending, **stable)
    count, results = call.shape[axis], []
    for place, dtype in enumerate((x.dtype, torch.int64)):
        data = b.emit(runtime.resized, ordered[place], axis, b.capacity((count,)))
        results.append(b.fill(replace(b.changed(x, data, {axis: count}), dtype=dtype), [axis]))
    return results[1] if call.name == "argsort" else results


@rule("glu median nanmedian mode kthvalue fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft")
def along_fixed_axis(b: Builder, call: Call) -> Any:
    if call.get("dim") is None or call.x.padded([call.x.axis(call["dim"])]):
        raise Unsupported("it works along an axis whose length varies")
    x, axis = call.x, call.x.axis(call["dim"])
    keep = {"keepdim": True} if "keepdim" in call.arguments else {}
    data = b.run(call, x.data, dim=axis, **keep)
    if keep:
        return [_as_called(b, call, x, data[result], result) for result in range(2)]
    return _results(b, call, x, data, axis)


def _results(b: Builder, call: Call, x: Value, data: Data, axis: int) -> Any:
    """Results that have the axes of `x`, but perhaps for the length of one."""
    parts = [data] if len(call.dtypes) == 1 else [data[i] for i in range(len(call.dtypes))]
    results = [
        replace(b.changed(x, part, {axis: call.shape[axis]}), dtype=dtype)
        for part, dtype in zip(parts, call.dtypes, strict=True)
    ]
    return results[0] if len(results) == 1 else results
