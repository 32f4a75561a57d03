"""Reshapes, transposes and broadcasts. Merged axes keep their padding, so most are free."""

from collections.abc import Sequence
from dataclasses import replace

import sympy

from anypad.program.masking.builder import Builder
from anypad.program.masking.extents import Extents
from anypad.program.masking.table import inverse, rule
from anypad.program.masking.values import Call, Layout, Unsupported, Value
from anypad.sizes.expressions import Expr, FloorDiv, Mod

_RESHAPES = """view reshape view_as reshape_as _unsafe_view view_copy flatten unflatten ravel
    squeeze unsqueeze"""
_TRANSPOSES = "permute transpose swapaxes swapdims t numpy_T mT movedim moveaxis"


@rule(_RESHAPES)
def reshape(b: Builder, call: Call) -> Value:
    if "dtype" in call.arguments:
        raise Unsupported("it reads the data as another type")
    return reshaped(b, call.x, call.shape)


@inverse(_RESHAPES)
def reshape_back(b: Builder, call: Call, view: Value) -> Value:
    return reshaped(b, view, b.shape(call.x))


def reshaped(b: Builder, x: Value, shape: Sequence[Expr]) -> Value:
    old = b.shape(x)
    # The axes at either end that stay as they are take no part.
    front = _common_start(old, shape)
    back = _common_start(old[front:][::-1], shape[front:][::-1])
    before, after = x.layouts[:front], x.layouts[x.rank - back :]
    factors = [factor for layout in x.layouts[front : x.rank - back] for factor in layout]
    middle = shape[front : len(shape) - back]
    merged = b.extents.layout(factors)
    layouts = _regrouped(b.extents, merged, middle)
    if layouts is None:
        flat = _viewed(b, x, (*before, merged, *after))
        x = b.arrange(flat, -back - 1, b.extents.layout(middle))
        layouts = [(extent,) for extent in middle]
    return _viewed(b, x, (*before, *layouts, *after))


def _common_start(first: Sequence[Expr], second: Sequence[Expr]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _regrouped(extents: Extents, merged: Layout, shape: Sequence[Expr]) -> list[Layout] | None:
    """Deal the factors out to the new axes. None if an axis would have to end inside padding."""
    left, layouts = list(merged), []
    for extent in shape:
        taken: list[Expr] = []
        while extents.product(taken) != extent:
            if not left:
                return None
            factor = left.pop(0)
            surplus = _surplus(extents, [*taken, factor], extent)
            if surplus > 1:
                left.insert(0, sympy.Integer(surplus))
                factor = extents.of(FloorDiv(factor, surplus))
            taken.append(factor)
        layouts.append(extents.layout(taken))
    return layouts


def _surplus(extents: Extents, factors: list[Expr], extent: Expr) -> int:
    """The fixed part of the last factor that belongs to the next axis, or else 1."""
    product, at_example = extents.product(factors), extents.sizes.domain.at_example
    surplus = int(at_example(product)) // max(int(at_example(extent)), 1)
    if surplus < 2 or extents.of(extent * surplus) != product:
        return 1
    return surplus if extents.proves(sympy.Eq(Mod(factors[-1], surplus), 0)) else 1


def _viewed(b: Builder, x: Value, layouts: tuple[Layout, ...]) -> Value:
    if layouts == x.layouts:
        return x
    shape = [b.capacity(layout) for layout in layouts]
    if x.batched:
        shape.insert(0, b.samples)
    result = replace(x, data=x.data.reshape(shape), layouts=layouts, zeros=frozenset())
    if x.zeros >= set(x.padded()):
        result.zeros = frozenset(result.padded())
    return result


@rule(_TRANSPOSES)
def transpose(b: Builder, call: Call) -> Value:
    return permuted(call.x, _order(call))


@inverse(_TRANSPOSES)
def transpose_back(b: Builder, call: Call, view: Value) -> Value:
    order = _order(call)
    return permuted(view, [order.index(axis) - view.rank for axis in view.axes])


def _order(call: Call) -> list[int]:
    x, order = call.x, list(call.x.axes)
    if call.name == "permute":
        return [x.axis(dim) for dim in call["dims"]]
    if call.name in ("t", "numpy_T"):
        return order[::-1]
    if call.name in ("movedim", "moveaxis"):
        ends = (call["source"], call["destination"])
        sources, places = ([end] if isinstance(end, int) else end for end in ends)
        moved = {x.axis(to): x.axis(dim) for dim, to in zip(sources, places, strict=True)}
        others = (axis for axis in order if axis not in moved.values())
        return [moved[axis] if axis in moved else next(others) for axis in order]
    first, second = list(call.arguments.values())[1:] or (-2, -1)
    order[first], order[second] = order[second], order[first]
    return order


def permuted(x: Value, order: Sequence[int]) -> Value:
    if list(order) == list(x.axes):
        return x
    dims = [axis + x.rank + int(x.batched) for axis in order]
    return replace(
        x,
        data=x.data.permute([0, *dims] if x.batched else dims),
        layouts=tuple(x.layouts[axis] for axis in order),
        zeros=frozenset(new for new, old in zip(x.axes, order, strict=True) if old in x.zeros),
    )


@rule("expand expand_as broadcast_to")
def expand(b: Builder, call: Call) -> Value:
    return expanded(b, call.x, call.shape)


@rule("broadcast_tensors")
def broadcast_tensors(b: Builder, call: Call) -> list[Value]:
    return [expanded(b, x, call.shape) for x in call["tensors"]]


def expanded(b: Builder, x: Value, shape: Sequence[Expr]) -> Value:
    x = b.raised(x, len(shape))
    pairs = zip(x.layouts, shape, strict=True)
    layouts = tuple((extent,) if layout == (1,) else layout for layout, extent in pairs)
    if layouts == x.layouts:
        return x
    lengths = [b.capacity(layout) for layout in layouts]
    return replace(x, data=x.data.expand([-1, *lengths] if x.batched else lengths), layouts=layouts)


@rule("repeat tile")
def repeat(b: Builder, call: Call) -> Value:
    x = b.raised(call.x, len(call.shape))
    given = call.get("repeats", call.get("dims"))
    counts = [b.extents.of(count) for count in [1] * (x.rank - len(given)) + list(given)]
    pairs = zip(counts, x.layouts, strict=True)
    layouts = tuple(b.extents.layout([count, *layout]) for count, layout in pairs)
    times = [b.capacity((count,)) for count in counts]
    return Value(x.data.repeat([1, *times] if x.batched else times), layouts, x.dtype, x.batched)


@rule("pixel_shuffle pixel_unshuffle")
def pixel_shuffle(b: Builder, call: Call) -> Value:
    if call.x.padded([-3]):
        raise Unsupported("its channels are padded")
    x = b.compact(call.x, (-2, -1))
    return b.changed(x, b.run(call, x.data), {axis: call.shape[axis] for axis in (-3, -2, -1)})
