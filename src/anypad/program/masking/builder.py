"""Write the masked graph: the masks, gathers and changes of layout that all rules share."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import sympy
import torch
from torch import fx

from anypad.program.masking import runtime
from anypad.program.masking.arithmetic import OnNumbers, OnTensors, quotient
from anypad.program.masking.extents import Extents
from anypad.program.masking.values import Call, Data, Layout, Unsupported, Value, is_symbolic
from anypad.sizes.expressions import Expr, Max


@dataclass(frozen=True)
class Style:
    """What the graph is for."""

    batch: bool = True
    """It takes a batch, in torch. Otherwise it takes one padded sample, for a converter."""
    infinities: bool = True
    """Whether the target has them."""
    integers: bool = True
    """Whether it has integers and comparisons."""


class Builder:
    def __init__(
        self, extents: Extents, style: Style, lengths: Data, frame: Mapping[Expr, Any], home: Any
    ) -> None:
        """`lengths` has a column for each symbol of `frame`, which holds the padded sizes.

        `home` is the device of the example, which stands for that of the batch.
        """
        self.extents, self.style, self.proves = extents, style, extents.proves
        self.samples, self.device = lengths.shape[0], lengths.device
        self.autocast: tuple[str, torch.dtype | None, bool] | None = None
        """The device type and the settings of the module's own autocast block, inside one."""
        self._tracer, self._home = lengths.tracer, home
        self.number = OnNumbers(dict(frame))
        """An expression at the padded sizes."""
        symbols = {symbol: lengths.narrow(1, place, 1) for place, symbol in enumerate(frame)}
        self._on_tensors = OnTensors(symbols, self.proves)
        self._cache: dict[tuple[Any, ...], Data] = {}

    # Operators

    def emit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Data:
        if self.autocast is not None:
            kind, *settings = self.autocast
            device = self.device if kind == self._home.type else kind
            args = ((device, *settings), function, *args)
            function = runtime.under_autocast
        return self._tracer.create_proxy("call_function", function, args, kwargs)

    def run(self, call: Call, first: Data = None, /, **changed: Any) -> Data:
        """The call's own operator, on `first` and with some arguments changed."""
        args, kwargs = self.arguments(call, first, **changed)
        return self.emit(call.operator, *args, **kwargs)

    def arguments(self, call: Call, first: Data = None, /, **changed: Any) -> tuple[Any, Any]:
        if first is not None:
            changed[next(iter(call.arguments))] = first
        named = {
            name: changed[name] if name in changed else self.unchanged(name, argument)
            for name, argument in call.arguments.items()
        }
        keywords = {name: x for name, x in list(named.items())[call.positional :] if x is not None}
        return list(named.values())[: call.positional], keywords

    def unchanged(self, name: str, argument: Any) -> Any:
        """An argument that is the same for all samples."""
        if isinstance(argument, list | tuple):
            return [self.unchanged(name, each) for each in argument]
        if is_symbolic(argument) or (isinstance(argument, Value) and not argument.plain):
            raise Unsupported(f"its `{name}` differs from sample to sample")
        if isinstance(argument, torch.device) and argument == self._home:
            return self.device
        return argument.data if isinstance(argument, Value) else argument

    def attribute_to(self, source: fx.Node) -> None:
        """Give the user's line to the nodes that were written since the last call."""
        for node in reversed(self._tracer.graph.nodes):
            if "stack_trace" in node.meta:
                break
            node.meta["stack_trace"] = source.meta.get("stack_trace") or ""

    # Sizes

    def extent(self, x: Value, axis: int) -> Expr:
        return self.extents.product(x.layouts[axis])

    def shape(self, x: Value) -> list[Expr]:
        return [self.extent(x, axis) for axis in x.axes]

    def capacity(self, layout: Layout) -> Any:
        return self.number(math.prod(map(self.extents.capacity, layout)))

    def size(self, expr: Any) -> Any:
        """Each sample's own value, as a column. A constant stays a number."""
        return self._on_tensors(self.extents.sizes.integral.patched(self.extents.of(expr)))

    def real(self, expr: Any, dtype: torch.dtype) -> Any:
        """A size as a float, for arithmetic with data of this type."""
        expr = self.extents.of(expr)
        if not is_symbolic(expr):
            return float(expr)
        if dtype is torch.float64:
            return self._on_tensors.exactly(expr).double()
        return self.size(expr).float()

    def positions(self, layout: Layout) -> Data:
        def count() -> Data:
            return self.emit(torch.arange, self.capacity(layout), device=self.device)

        return self._once(("positions", layout), count)

    def along(self, rows: Any, axis: int, rank: int) -> Any:
        """A row for each sample, or one for all, shaped to broadcast along an axis."""
        if not isinstance(rows, fx.Proxy):
            return rows
        shape = [-1 if each == axis else 1 for each in range(-rank, 0)]
        if not self.style.batch:
            return rows.reshape(shape)
        return rows.unflatten(-1, shape) if rank else rows.squeeze(-1)

    # Masks

    def mask(self, x: Value, axes: Sequence[int]) -> Data:
        """True where none of these axes is in its padding."""

        def combine() -> Data:
            rows = (self.along(self._valid(x.layouts[axis]), axis, x.rank) for axis in axes)
            return reduce(operator.and_, rows)

        return self._once(("mask", x.rank, *((axis, x.layouts[axis]) for axis in axes)), combine)

    def fill(self, x: Value, axes: Iterable[int] | None = None, number: float = 0) -> Value:
        """The value with `number` in the padding of these axes, or of all."""
        needed = sorted(axis for axis in x.padded(axes) if number != 0 or axis not in x.zeros)
        if not needed:
            return x
        data = self.where(self.mask(x, needed), x, number)
        if number != 0:
            return Value(data, x.layouts, x.dtype, self.style.batch)
        result = replace(x, data=data, batched=self.style.batch, zeros=x.zeros | {*needed})
        if result.batched == x.batched:  # Later readers of `x` gain the zeros too.
            x.data, x.zeros = result.data, result.zeros
        return result

    def where(self, keep: Data, x: Value, number: float) -> Data:
        if x.dtype is torch.bool:  # ONNX Runtime has no Where for these.
            return x.data | ~keep if number else x.data & keep
        if not self.style.batch:
            return torch.where(keep, x.data, number)
        data = self.emit(runtime.filled, x.data, keep, number)
        data.node.meta["same_shape"] = x.batched
        return data

    def lowest(self, dtype: torch.dtype) -> float:
        if dtype is torch.bool:
            return False
        if not dtype.is_floating_point:
            return torch.iinfo(dtype).min
        return -math.inf if self.style.infinities else torch.finfo(torch.float16).min

    def highest(self, dtype: torch.dtype) -> float:
        if dtype is torch.bool:
            return True
        return -self.lowest(dtype) if dtype.is_floating_point else torch.iinfo(dtype).max

    # Layouts

    def take(self, x: Value, axis: int, index: Data, layout: Layout, shared: bool = False) -> Value:
        """Gather along an axis. Indices in the padding may be out of range.

        `index` has a row for each sample, unless it is `shared`.
        """
        index = index.clamp(0, self.capacity(x.layouts[axis]) - 1)
        if shared or not self.style.batch:
            data = x.data.index_select(axis, index.flatten())
        else:
            x = self.batched(x)
            data = self.emit(runtime.gathered, x.data, axis, index)
        return replace(x, data=data, layouts=_with(x.layouts, axis, layout), zeros=x.zeros - {axis})

    def arrange(self, x: Value, axis: int, layout: Layout) -> Value:
        """The same elements, in another layout of one axis."""
        old = x.layouts[axis]
        if old == layout:
            return x
        if len(old) == len(layout) == 1:  # Two forms of one extent.
            data = self.emit(runtime.resized, x.data, axis, self.capacity(layout))
            return replace(x, data=data, layouts=_with(x.layouts, axis, layout))
        place, *inner_places = self._coordinates(layout)
        for factor, coordinate in zip(layout[1:], inner_places, strict=True):
            place = place * self.size(factor) + coordinate
        # Each step of an outer factor skips the padding of the factor inside it.
        index, stride = place, 1
        for factor in reversed(old[1:]):
            place = quotient(place, self.size(Max(factor, 1)))
            index = index + place * (self.capacity((factor,)) - self.size(factor)) * stride
            stride = stride * self.capacity((factor,))
        return self.take(x, axis, index, layout)

    def compact(self, x: Value, axes: Iterable[int] | None = None) -> Value:
        for axis in x.padded(axes):
            x = self.arrange(x, axis, (self.extent(x, axis),))
        return x

    def align(self, values: Sequence[Value], axes: Iterable[int]) -> list[Value]:
        """Give the values that have padding on one of these axes the same layout there."""
        values = list(values)
        for axis in axes:
            layouts = [x.layouts[axis] for x in values if x.padded([axis])]
            if len(set(layouts)) > 1:
                compact = (self.extents.product(layouts[0]),)
                values = [self.arrange(x, axis, compact) if x.padded([axis]) else x for x in values]
        return values

    def changed(self, x: Value, data: Data, extents: Mapping[int, Expr] | None = None) -> Value:
        """An operator's result, which has the axes of `x` but for these extents."""
        layouts = x.layouts
        for axis, extent in (extents or {}).items():
            if not self.extents.are_regular(extent, *x.layouts[axis]):
                data = self.emit(runtime.resized, data, axis, self.capacity((extent,)))
            layouts = _with(layouts, axis, (extent,))
        return Value(data, layouts, x.dtype, x.batched)

    # The batch axis

    def batched(self, x: Value) -> Value:
        if x.batched or not self.style.batch:
            return x
        return replace(x, data=x.data.expand(self.samples, *[-1] * x.rank), batched=True)

    def together(self, values: Sequence[Value]) -> list[Value]:
        """All with the batch axis, if any has it."""
        if any(x.batched for x in values):
            return [self.batched(x) for x in values]
        return list(values)

    def raised(self, x: Value, rank: int) -> Value:
        """The value with axes of length 1 in front, up to this rank."""
        data = x.data
        for _ in range(rank - x.rank):
            data = data.unsqueeze(int(x.batched))
        return replace(x, data=data, layouts=((sympy.Integer(1),),) * (rank - x.rank) + x.layouts)

    def folded(self, x: Value, rank: int, function: Callable[[Data], Data]) -> Data:
        """Run an operator that takes at most `rank` axes, of which the first is its own batch."""
        if not x.batched or x.rank < rank:
            return function(x.data)
        result = function(x.data.flatten(0, 1))
        return result.unflatten(0, (self.samples, self.capacity(x.layouts[0])))

    def _valid(self, layout: Layout) -> Data:
        def compare() -> Data:
            pairs = zip(self._coordinates(layout), layout, strict=True)
            inside = (place < self.size(n) for place, n in pairs if n.free_symbols)
            return reduce(operator.and_, inside)

        return self._once(("valid", layout), compare)

    def _coordinates(self, layout: Layout) -> list[Data]:
        """For each factor, its position at each element of the axis."""
        if len(layout) == 1:
            return [self.positions(layout)]
        shape = [self.capacity((factor,)) for factor in layout]
        coordinates = []
        for place, factor in enumerate(layout):
            spread = [-1 if each == place else 1 for each in range(len(layout))]
            coordinates.append(self.positions((factor,)).reshape(spread).expand(shape).flatten())
        return coordinates

    def _once(self, key: tuple[Any, ...], write: Callable[[], Data]) -> Data:
        if key not in self._cache:
            self._cache[key] = write()
        return self._cache[key]


def _with(layouts: tuple[Layout, ...], axis: int, layout: Layout) -> tuple[Layout, ...]:
    changed = list(layouts)
    changed[axis] = layout
    return tuple(changed)
