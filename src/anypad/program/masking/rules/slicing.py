"""Slices, joins, pads, flips and rolls. One that depends on where the data ends is a gather."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch

from anypad.program.masking import runtime
from anypad.program.masking.arithmetic import quotient, remainder
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.pointwise import choose, is_ordinary
from anypad.program.masking.rules.reshaping import reshaped
from anypad.program.masking.table import inverse, rule
from anypad.program.masking.values import Call, Unsupported, Value, is_symbolic
from anypad.sizes.expressions import Expr, Max, Min, Mod

_aten = torch.ops.aten
_SPLITS = "split split_with_sizes chunk tensor_split unsafe_split unsafe_chunk"
_PAD_MODES = {"constant": "constant", "reflection": "reflect", "replication": "replicate"}


def _start(b: Builder, x: Value, axis: int, index: Any) -> Expr:
    """An index that may count from the end, as one that counts from the start."""
    if isinstance(index, Value):
        raise Unsupported("a position depends on the data")
    index, length = b.extents.of(0 if index is None else index), b.extent(x, axis)
    if b.proves(index >= 0):
        return index
    if b.proves(index < 0):
        return b.extents.of(Max(index + length, 0))
    is_negative = Min(Max(-index, 0), 1)
    return b.extents.of(Max(index + length * is_negative, 0))


def sliced(b: Builder, x: Value, axis: int, start: Expr, count: Expr, step: Any = 1) -> Value:
    start, length = b.extents.of(start), b.extent(x, axis)
    if start == 0 and step == 1 and count == length:
        return x
    x = b.compact(x, [axis])
    if is_symbolic(start) or is_symbolic(step):
        return b.take(x, axis, b.positions((count,)) * b.size(step) + b.size(start), (count,))
    stop = b.number(start + b.extents.capacity(count) * step)
    data = b.emit(_aten.slice.Tensor, x.data, axis, int(start), stop, step)
    result = b.changed(x, data, {axis: count})
    to_the_end = step == 1 and b.extents.of(start + count) == length
    return replace(result, zeros=x.zeros if to_the_end else x.zeros - {axis})


def _written(b: Builder, x: Value, axis: int, start: Expr, part: Value, step: Any = 1) -> Value:
    """`x`, with `part` in the place of a slice."""
    if start == 0 and step == 1 and b.extent(part, axis) == b.extent(x, axis):
        return part
    x, part = b.compact(x, [axis]), b.compact(part, [axis])
    count, layout = b.extent(part, axis), x.layouts[axis]
    if b.proves(sympy.Eq(count, 0)):
        return x
    offsets = b.positions(layout) - b.size(start)
    inside = (offsets >= 0) & (offsets < b.size(count * step))
    if step != 1:
        inside = inside & (remainder(offsets, b.size(step)) == 0)
        offsets = quotient(offsets, b.size(step))
    shared = not is_symbolic(start) and not is_symbolic(step)
    moved = b.take(part, axis, offsets, layout, shared)
    batched = b.style.batch and (not shared or is_symbolic(count))
    layouts = tuple(layout if each == axis else (sympy.Integer(1),) for each in x.axes)
    return choose(b, Value(b.along(inside, axis, x.rank), layouts, torch.bool, batched), moved, x)


def _place(b: Builder, call: Call) -> tuple[int, Expr]:
    axis = call.x.axis(call["dim"])
    return axis, _start(b, call.x, axis, call.get("start", call.get("index")))


@rule("slice narrow slice_copy narrow_copy")
def slice_(b: Builder, call: Call) -> Value:
    axis, start = _place(b, call)
    return sliced(b, call.x, axis, start, call.shape[axis], call.get("step", 1))


@inverse("slice narrow")
def slice_back(b: Builder, call: Call, view: Value) -> Value:
    return _written(b, call.x, *_place(b, call), view, call.get("step", 1))


@rule("slice_scatter")
def slice_scatter(b: Builder, call: Call) -> Value:
    return slice_back(b, call, call["src"])


@rule("select select_copy")
def select(b: Builder, call: Call) -> Value:
    return reshaped(b, sliced(b, call.x, *_place(b, call), sympy.Integer(1)), call.shape)


@inverse("select")
def select_back(b: Builder, call: Call, view: Value) -> Value:
    axis, start = _place(b, call)
    return _written(b, call.x, axis, start, _unsqueezed(b, view, axis))


@rule("select_scatter")
def select_scatter(b: Builder, call: Call) -> Value:
    return select_back(b, call, call["src"])


def _unsqueezed(b: Builder, x: Value, axis: int) -> Value:
    shape = b.shape(x)
    shape.insert(x.rank + 1 + axis, sympy.Integer(1))
    return reshaped(b, x, shape)


@rule(_SPLITS)
def split(b: Builder, call: Call) -> list[Value]:
    axis, start, parts = call.x.axis(call["dim"]), sympy.Integer(0), []
    if b.extents.of(sum(shape[axis] for shape in call.shapes)) != b.extent(call.x, axis):
        raise Unsupported("its parts are not proved to cover the axis once")
    x = b.compact(call.x, [axis])
    for shape in call.shapes:
        parts.append(sliced(b, x, axis, start, shape[axis]))
        start += shape[axis]
    return parts


@inverse(_SPLITS)
def split_back(b: Builder, call: Call, views: list[Value]) -> Value:
    return joined(b, views, call.x.axis(call["dim"]))


@rule("unbind")
def unbind(b: Builder, call: Call) -> list[Value]:
    axis, one = call.x.axis(call["dim"]), sympy.Integer(1)
    parts = (sliced(b, call.x, axis, place, one) for place in range(len(call.shapes)))
    return [reshaped(b, part, call.shape) for part in parts]


@inverse("unbind")
def unbind_back(b: Builder, call: Call, views: list[Value]) -> Value:
    axis = call.x.axis(call["dim"])
    return joined(b, [_unsqueezed(b, view, axis) for view in views], axis)


@rule("cat concat concatenate")
def cat(b: Builder, call: Call) -> Value:
    rank = len(call.shape)
    axis = call["dim"] % rank - rank
    # torch lets an empty vector join tensors of any rank.
    parts = [x for x in call["tensors"] if x.rank == rank]
    return replace(joined(b, parts, axis, call.shape[axis]), dtype=call.dtype)


@rule("stack")
def stack(b: Builder, call: Call) -> Value:
    rank = len(call.shape)
    axis = call["dim"] % rank - rank
    parts = [_unsqueezed(b, x, axis) for x in call["tensors"]]
    return replace(joined(b, parts, axis), dtype=call.dtype)


def joined(b: Builder, parts: Sequence[Value], axis: int, total: Expr = None) -> Value:
    others = [each for each in parts[0].axes if each != axis]
    parts = b.together([b.compact(x, [axis]) for x in b.align(parts, others)])
    lengths = [b.extent(x, axis) for x in parts]
    total = b.extents.of(sum(lengths)) if total is None else total
    data = b.emit(torch.cat, [x.data for x in parts], axis)
    layouts = list(parts[0].layouts)
    layouts[axis] = (total,)
    if any(map(is_symbolic, lengths[:-1])):
        # Each part that a position is past adds its padding to the index.
        index = places = b.positions((total,))
        for count, length in enumerate(lengths[:-1], 1):
            if is_symbolic(length):
                is_past = (places >= b.size(sum(lengths[:count]))).long()
                index = index + is_past * (b.capacity((length,)) - b.size(length))
        layouts[axis] = (sum(map(b.extents.capacity, lengths)),)
        whole = Value(data, tuple(layouts), parts[0].dtype, parts[0].batched)
        return b.take(whole, axis, index, (total,))
    if not b.extents.are_regular(total, *lengths):
        data = b.emit(runtime.resized, data, axis, b.capacity((total,)))
    zeros = frozenset.intersection(*(x.zeros for x in parts))
    return Value(data, tuple(layouts), parts[0].dtype, parts[0].batched, zeros)


def flipped(b: Builder, x: Value, axis: int) -> Value:
    if not x.padded([axis]):
        return replace(x, data=x.data.flip(axis))
    x = b.compact(x, [axis])
    layout = x.layouts[axis]
    return b.take(x, axis, b.size(layout[0] - 1) - b.positions(layout), layout)


@rule("flip")
def flip(b: Builder, call: Call) -> Value:
    x = call.x
    for dim in call["dims"]:
        x = flipped(b, x, x.axis(dim))
    return x


@rule("roll")
def roll(b: Builder, call: Call) -> Value:
    x = call.x if call["dims"] else reshaped(b, call.x, [b.extents.product(call.shape)])
    for shift, dim in zip(call["shifts"], call["dims"] or [0], strict=True):
        axis = x.axis(dim)
        if not x.padded([axis]) and not is_symbolic(shift):
            x = replace(x, data=x.data.roll(shift, axis))
            continue
        x = b.compact(x, [axis])
        layout = x.layouts[axis]
        length = b.extents.of(Max(layout[0], 1))
        index = b.positions(layout) + b.size(Mod(length - shift, length))
        x = b.take(x, axis, index - (index >= b.size(length)).long() * b.size(length), layout)
    return reshaped(b, x, call.shape)


@rule("""pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d""")
def pad(b: Builder, call: Call) -> Value:
    flat = [b.extents.of(width) for width in call.get("pad", call.get("padding"))]
    pairs = {-1 - i // 2: (flat[i], flat[i + 1]) for i in range(0, len(flat), 2)}
    widths = {axis: pair for axis, pair in pairs.items() if pair != (0, 0)}
    mode = call["mode"] if call.name == "pad" else _PAD_MODES[call.name.split("_")[0]]
    x = b.compact(call.x, widths)
    if not widths:
        return x
    if mode == "constant":
        number = b.unchanged("value", call.get("value", 0))
        return _constant_pad(b, x, widths, call.shape, _as_element(number, x.dtype))
    # A border at the start reads no padding, unless it wraps.
    reads_end = any(mode == "circular" or widths[axis][1] != 0 for axis in x.padded(widths))
    if not reads_end and not any(map(is_symbolic, flat)):
        data = b.folded(x, len(pairs) + 2, lambda data: b.run(call, data))
        return b.changed(x, data, {axis: call.shape[axis] for axis in widths})
    for axis, (before, after) in widths.items():
        layout = (call.shape[axis],)
        index = _copied_from(b, mode, b.positions(layout), before, b.extent(x, axis), after)
        shared = not any(map(is_symbolic, (before, after, *x.layouts[axis])))
        x = b.take(x, axis, index, layout, shared)
    return x


def _as_element(number: Any, dtype: torch.dtype) -> Any:
    return number if dtype.is_floating_point or dtype.is_complex else int(number)


def _copied_from(b: Builder, mode: str, places: Any, before: Expr, n: Expr, after: Expr) -> Any:
    if mode == "circular":  # It alone crops before it copies.
        start = Max(-before, 0)
        period = Max(n - start - Max(-after, 0), 1)
        turned = places + b.size(period - Max(before, 0))
        return remainder(turned, b.size(period)) + b.size(start)
    places, last = places - b.size(before), b.size(n - 1)
    if mode == "reflect":
        return last - (last - places.abs()).abs()
    return places.clamp(max=last)


def _constant_pad(
    b: Builder, x: Value, widths: dict[int, tuple[Expr, Expr]], shape: Sequence[Expr], number: Any
) -> Value:
    in_place = {axis: pair for axis, pair in widths.items() if not is_symbolic(pair[0])}
    if in_place:
        grown = [axis for axis, (_, after) in in_place.items() if not b.proves(after <= 0)]
        x = b.fill(x, grown, number)
        flat, layouts = [], list(x.layouts)
        for axis in range(-1, min(in_place) - 1, -1):
            before = after = sympy.Integer(0)
            if axis in in_place:
                before, layouts[axis] = in_place[axis][0], (shape[axis],)
                room = b.extents.capacity(shape[axis]) - b.extents.capacity(b.extent(x, axis))
                after = b.extents.of(room - before)
            flat += [b.number(before), b.number(after)]
        cropped = {axis for axis, (_, after) in in_place.items() if not b.proves(after >= 0)}
        zeros = (x.zeros | {*grown}) - cropped if number == 0 else frozenset()
        data = b.emit(_aten.constant_pad_nd.default, x.data, flat, number)
        x = Value(data, tuple(layouts), x.dtype, x.batched, zeros)
    for axis in sorted(widths.keys() - in_place.keys()):
        layout, length = (shape[axis],), b.extent(x, axis)
        index = b.positions(layout) - b.size(widths[axis][0])
        inside = b.along((index >= 0) & (index < b.size(length)), axis, x.rank)
        x = b.take(x, axis, index, layout)
        x = b.changed(x, b.where(inside, x, number))
    return x if is_ordinary(number) else b.fill(x)


@rule("unfold")
def unfold(b: Builder, call: Call) -> Value:
    axis = call.x.axis(call["dimension"])
    x = b.compact(call.x, [axis])
    windows = b.run(call, x.data, dimension=axis)
    before = Value(windows, (*x.layouts, (call.shape[-1],)), x.dtype, x.batched)
    return b.changed(before, windows, {axis - 1: call.shape[axis - 1]})


@rule("repeat_interleave")
def repeat_interleave(b: Builder, call: Call) -> Value:
    if isinstance(call["repeats"], Value) or call["dim"] is None:
        raise Unsupported("its counts are a tensor, or it has no `dim`")
    axis, count = call.x.axis(call["dim"]), b.extents.of(call["repeats"])
    x, layouts = call.x, list(call.x.layouts)
    layouts[axis] = b.extents.layout([*x.layouts[axis], count])
    data = x.data.repeat_interleave(b.capacity((count,)), axis)
    return Value(data, tuple(layouts), x.dtype, x.batched)
