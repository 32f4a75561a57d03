"""Reads and writes at indices that are tensors. An index in the padding must do no harm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import sympy
import torch

from anypad.program.masking import runtime
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.pointwise import broadcast, choose
from anypad.program.masking.rules.reshaping import expanded, permuted, reshaped
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Data, Layout, Unsupported, Value

_aten = torch.ops.aten


@rule("embedding")
def embedding(b: Builder, call: Call) -> Value:
    table = call["weight"]
    if call["scale_grad_by_freq"]:
        raise Unsupported("it scales gradients by counts, which would span the batch")
    if not table.plain:
        return _read(b, table, [call["indices"]])
    index = b.fill(call["indices"])
    data = b.run(call, indices=index.data)
    return Value(data, (*index.layouts, table.layouts[1]), call.dtype, index.batched)


def _checked(b: Builder, index: Value, x: Value, axis: int) -> Value:
    """An index into the sample's own elements. One past them still fails, and reads no padding."""
    if not x.padded([axis]):
        return index
    length = b.along(b.size(b.extent(x, axis)), -1, index.rank)
    data = index.data + (index.data < 0).long() * length
    if b.style.batch:
        data = torch.where((data >= 0) & (data < length), data, b.capacity(x.layouts[axis]))
    return Value(data, index.layouts, torch.int64, b.style.batch)


@dataclass(frozen=True)
class _Selection:
    """A tensor with its indexed axes first, and their indices."""

    x: Value
    indices: list[Value]
    layouts: tuple[Layout, ...]
    """The layouts of the indices, once they are broadcast."""
    order: list[int]
    """The axes of the tensor as it was, in their order in `x`."""
    skipped: int
    """How many of the other axes come before the indices' in torch's result."""

    @classmethod
    def of(cls, b: Builder, x: Value, given: Sequence[Value | None]) -> "_Selection":
        used = {axis: i for axis, i in zip(x.axes, given, strict=False) if i is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in used.values()):
            raise Unsupported("the count of the elements that a mask selects depends on the data")
        x = b.compact(x, used)
        indices, layouts = broadcast(b, [_checked(b, i, x, axis) for axis, i in used.items()])
        order = [*used, *(axis for axis in x.axes if axis not in used)]
        adjacent = max(used) - min(used) + 1 == len(used)
        skipped = min(used) + x.rank if adjacent else 0
        return cls(permuted(x, order), indices, layouts, order, skipped)

    @property
    def selected(self) -> tuple[Layout, ...]:
        return (*self.layouts, *self.x.layouts[len(self.indices) :])

    @property
    def torch_order(self) -> list[int]:
        """The selected axes, in the order in which torch returns them."""
        axes, count = list(range(-len(self.selected), 0)), len(self.layouts)
        return axes[count : count + self.skipped] + axes[:count] + axes[count + self.skipped :]

    def with_samples(self, b: Builder, indices: list[Data]) -> list[Data]:
        """The indices with one for the batch axis in front."""
        samples = b.emit(torch.arange, b.samples, device=b.device)
        return [samples.reshape(-1, *[1] * len(self.layouts)), *indices]


def _read(b: Builder, x: Value, given: Sequence[Value | None]) -> Value:
    selection = _Selection.of(b, x, given)
    indices = [b.fill(b.raised(i, len(selection.layouts))) for i in selection.indices]
    places = [index.data for index in indices]
    if selection.x.batched:
        places = selection.with_samples(b, places)
    data = b.emit(_aten.index.Tensor, selection.x.data, places)
    batched = any(each.batched for each in (selection.x, *indices))
    return permuted(Value(data, selection.selected, x.dtype, batched), selection.torch_order)


@rule("index _unsafe_index")
def index(b: Builder, call: Call) -> Value:
    return _read(b, call.x, call["indices"])


@rule("index_select")
def index_select(b: Builder, call: Call) -> Value:
    axis = call.x.axis(call["dim"])
    x, index = b.compact(call.x, [axis]), b.raised(call["index"], 1)
    index = b.fill(_checked(b, index, x, axis))
    if index.batched:
        x = b.batched(x)
        data = b.emit(runtime.gathered, x.data, axis, index.data.long())
    else:
        data = x.data.index_select(axis, index.data)
    layouts = tuple(index.layouts[0] if each == axis else x.layouts[each] for each in x.axes)
    return Value(data, layouts, x.dtype, x.batched)


@rule("gather")
def gather(b: Builder, call: Call) -> Value:
    axis, x = call.x.axis(call["dim"]), b.compact(call.x)
    index = b.fill(_checked(b, b.compact(call["index"]), x, axis))
    x, index = b.together([x, index])
    return Value(x.data.gather(axis, index.data), index.layouts, x.dtype, x.batched)


def _with_spare_slot(b: Builder, x: Value, axis: int, index: Value) -> tuple[Data, Data]:
    """The data with one more element on the axis, and indices whose padding writes there."""
    capacity = b.capacity(x.layouts[axis])
    places = torch.where(index.data < 0, index.data + capacity, index.data)
    if index.padded():
        # Past the new slot, an index that was out of range still is.
        places = places + (places >= capacity).long()
        places = torch.where(b.mask(index, index.padded()), places, capacity)
        return b.emit(runtime.resized, x.data, axis, capacity + 1), places
    return x.data, places


@rule("scatter scatter_add scatter_reduce")
def scatter(b: Builder, call: Call) -> Value:
    axis, x = call.x.axis(call["dim"]), b.batched(b.compact(call.x))
    index = b.batched(_checked(b, b.compact(call["index"]), x, axis))
    data, places = _with_spare_slot(b, x, axis, index)
    source = {}
    if "src" in call.arguments:
        source["src"] = b.batched(b.compact(call["src"])).data.type_as(data)
    data = b.run(call, data, dim=axis, index=places, **source)
    return b.changed(x, data.narrow(axis, 0, b.capacity(x.layouts[axis])))


@rule("index_put _unsafe_index_put")
def index_put(b: Builder, call: Call) -> Value:
    given = [index for index in call["indices"] if index is not None]
    if len(given) == 1 and given[0].dtype is torch.bool and not call["accumulate"]:
        return _put_under_mask(b, call, given[0])
    selection = _Selection.of(b, call.x, call["indices"])
    x, order, selected = b.batched(selection.x), selection.torch_order, selection.selected
    shape = [b.extents.product(selected[axis]) for axis in order]
    values = expanded(b, call["values"], shape)
    values = permuted(values, [order.index(axis) - values.rank for axis in values.axes])
    for axis in values.axes:
        values = b.arrange(values, axis, selected[axis])
    first, *others = (b.raised(index, len(selection.layouts)) for index in selection.indices)
    first = expanded(b, first, [b.extents.product(layout) for layout in selection.layouts])
    for axis in first.axes:
        first = b.arrange(first, axis, selection.layouts[axis])
    data, leading = _with_spare_slot(b, x, -x.rank, first)
    places = [leading, *(b.fill(index).data for index in others)]
    if x.batched:
        places = selection.with_samples(b, places)
    data = b.run(call, data, indices=places, values=values.data.type_as(data))
    result = b.changed(x, data.narrow(-x.rank, 0, b.capacity(x.layouts[0])))
    return permuted(result, [selection.order.index(axis) - x.rank for axis in x.axes])


def _put_under_mask(b: Builder, call: Call, mask: Value) -> Value:
    """`x[mask] = values`, where every selected place gets the same values."""
    x, values = call.x, call["values"]
    later = x.rank - call["indices"].index(mask) - mask.rank
    if any(extent != 1 for extent in b.shape(values)[: max(values.rank - later, 0)]):
        raise Unsupported("the count of the elements that a mask selects depends on the data")
    mask = reshaped(b, mask, [*b.shape(mask), *[sympy.Integer(1)] * later])
    return replace(choose(b, mask, values, x), dtype=call.dtype)
