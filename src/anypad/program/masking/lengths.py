"""The `lengths` argument: its columns, what each sample must satisfy, and the batch's own sizes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from anypad.capture.dims import Sizes
from anypad.capture.programs import Captured, input_nodes
from anypad.core.errors import PadError
from anypad.program.masking.arithmetic import OnNumbers, OnTensors
from anypad.sizes.expressions import Expr, FloorDiv, Min


@dataclass(frozen=True)
class PaddedAxis:
    """An axis of an input whose length was declared to vary."""

    name: str
    input: int
    axis: int
    extent: Expr


class Lengths:
    def __init__(self, captured: Captured) -> None:
        self._sizes = captured.sizes
        self.axes = list(_padded_axes(captured))
        if not self.axes:
            raise PadError(
                "no axis of an input varies; declare the padded axes in dynamic_shapes, "
                "such as ({1: torch.export.Dim('time', max=1000)},)"
            )
        self._source: dict[Expr, PaddedAxis] = {}
        for axis in self.axes:
            if _is_line(axis.extent):
                (symbol,) = axis.extent.free_symbols
                self._source.setdefault(symbol, axis)
        self.symbols = list(self._source)
        for axis in self.axes:
            if not axis.extent.free_symbols <= self._source.keys():
                raise PadError(f"no input has the sizes that {axis.name} is made of; give it a Dim")
        # Axes that share a Dim have one column. Those that were declared apart have one each.
        declared_apart = len(self.axes) == len(self._sizes.axis_of)
        self.columns = self.axes if declared_apart else list(self._source.values())

    def solved(self, lengths: dict[PaddedAxis, Expr]) -> dict[Expr, Expr]:
        """Each symbol, from the length of its axis."""
        return {s: _inverse(axis.extent, lengths[axis]) for s, axis in self._source.items()}

    def requirements(self) -> list[tuple[Expr, str]]:
        """What the symbols must satisfy, each with its words."""
        sizes, found = self._sizes, []
        now = {symbol: _declared(sizes, axis.length) for symbol, axis in sizes.axis_of.items()}
        for symbol, span in sizes.domain.spans.items():
            name = sizes.axis_of[symbol].name
            low = sympy.Ge(now[symbol], span.low, evaluate=False)
            found.append((low, f"{name} was declared to be at least {span.low}"))
            if span.high != math.inf:
                high = now[symbol] <= int(span.high)
                found.append((high, f"{name} was declared to be at most {int(span.high)}"))
        for given in sizes.domain.given:
            found.append((given.xreplace(now), f"the module needs {sizes.words(given)}"))
        return [(condition, words) for condition, words in found if condition.free_symbols]

    def read(self, columns: Sequence[PaddedAxis]) -> tuple[list[Expr], Any, list[tuple[Expr, str]]]:
        """A name for each column, the symbols in those names, and the requirements on them."""
        names = {axis: sympy.Dummy(integer=True) for axis in columns}
        solved = self.solved(names)
        found = [(c.xreplace(solved), words) for c, words in self.requirements()]
        for axis, name in names.items():
            words = f"{axis.name} was declared to be {self._sizes.words(axis.extent)}"
            found.append((sympy.Eq(axis.extent.xreplace(solved), name), words))
        return list(names.values()), solved, [each for each in found if each[0].free_symbols]

    def top(self) -> dict[Expr, int]:
        """The largest size of each symbol that the declared range allows."""
        sizes = self._sizes
        top: dict[Expr, int] = {}
        for symbol, span in sizes.domain.spans.items():
            extent = _declared(sizes, sizes.axis_of[symbol].length)
            if span.high != math.inf and _is_line(extent):
                (own,) = extent.free_symbols
                high = int(_inverse(extent, sympy.Integer(int(span.high))))
                top[own] = min(high, top.get(own, high))
        return top


def _padded_axes(captured: Captured) -> Iterator[PaddedAxis]:
    for place, node in enumerate(input_nodes(captured.program)):
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt):
            raise PadError(f"{node.name} is a dynamic integer, and only tensors can be padded")
        for axis, length in enumerate(example.shape if torch.is_tensor(example) else ()):
            extent = _declared(captured.sizes, length)
            if extent.free_symbols:
                yield PaddedAxis(f"{node.name}.shape[{axis}]", place, axis, extent)


def _declared(sizes: Sizes, length: Any) -> Expr:
    """An axis of multiples is read as `4 * (n // 4)`, which would hide a length that is none."""
    extent = sizes.read(length)
    return extent if extent.is_polynomial() else next(iter(sizes.symbols_for(length)), extent)


def _is_line(extent: Expr) -> bool:
    if len(extent.free_symbols) != 1 or not extent.is_polynomial():
        return False
    return bool(sympy.degree(extent) == 1)


def _inverse(extent: Expr, length: Expr) -> Expr:
    """The symbol of an extent such as `4 * d + 1`, at this length."""
    (symbol,) = extent.free_symbols
    return FloorDiv(length - extent.xreplace({symbol: 0}), extent.coeff(symbol))


class BatchSizes:
    """Checks a batch's lengths, and finds the sizes at which the masked graph runs.

    Its arithmetic is in graphs, which `torch.compile` can trace and SymPy's functions are not.
    """

    def __init__(self, lengths: Lengths) -> None:
        self._names = [axis.name for axis in lengths.columns]
        self._checks = {
            len(axes): _checks(lengths, axes) for axes in (lengths.axes, lengths.columns)
        }
        self._largest, self._requirements = _largest_sizes(lengths), _requirements_at(lengths)

    def __call__(self, lengths: Tensor, room: list[int]) -> tuple[Tensor, list[int], list[int]]:
        """Check `lengths` against `room`, the length of each padded axis.

        Returns the values of the symbols for the samples, for the graph and for the batch.
        """
        if lengths.shape[1] not in self._checks:
            raise PadError(
                f"lengths has {lengths.shape[1]} columns; give it one for each declared size, in "
                f"this order: {', '.join(self._names)}"
            )
        check, messages = self._checks[lengths.shape[1]]
        symbols, holds = check(lengths, room)
        require = _require_operator if torch.compiler.is_compiling() else _require
        symbols = require(symbols, holds, lengths, messages)
        whole, frame = self._largest(room)
        if not all(self._requirements(frame)):
            # The module does not take the batch's own sizes, but it takes the longest sample's.
            frame = symbols.amax(0).tolist()
            if not all(self._requirements(frame)):
                raise PadError("the module takes each sample's sizes, but not the largest of each")
        return symbols, frame, whole


def _require(symbols: Tensor, holds: Tensor, lengths: Tensor, messages: str) -> Tensor:
    if not holds.all():
        sample, broken = (~holds).nonzero()[0].tolist()
        own = lengths[sample].tolist()
        words = f"length {own[0]}" if len(own) == 1 else f"lengths {own}"
        raise PadError(f"sample {sample} has the {words}, but {messages.splitlines()[broken]}")
    return symbols.clone()


_require_operator = torch.library.custom_op(
    "anypad::require_lengths", _require, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
_require_operator.register_fake(lambda symbols, *_: torch.empty_like(symbols))


def new_graph(*names: str) -> tuple[fx.Graph, list[Any]]:
    """An empty graph, and a proxy for each of its arguments."""
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    return graph, [fx.Proxy(graph.placeholder(name), tracer) for name in names]


def finished(graph: fx.Graph, results: Any) -> fx.GraphModule:
    graph.output(fx.node.map_aggregate(results, lambda x: getattr(x, "node", x)))
    return fx.GraphModule(torch.nn.Module(), graph)


def _checks(lengths: Lengths, columns: Sequence[PaddedAxis]) -> tuple[Any, str]:
    graph, (given, room) = new_graph("lengths", "room")
    names, solved, required = lengths.read(columns)
    size = OnTensors({name: given[:, place] for place, name in enumerate(names)})
    holds = [size(condition) for condition, _ in required]
    messages = [words for _, words in required]
    for place, axis in enumerate(lengths.axes):
        holds.append(size(axis.extent.xreplace(solved)) <= room[place])
        messages.append(f"that is longer than the batch's {axis.name}")
    symbols = torch.stack([size(expr) for expr in solved.values()], 1)
    return finished(graph, (symbols, torch.stack(holds, 1))), "\n".join(messages)


def _largest_sizes(lengths: Lengths) -> Any:
    """The largest symbols that the batch has room for, and those within the declared range."""
    graph, (room,) = new_graph("room")
    names = {axis: sympy.Dummy(integer=True) for axis in lengths.axes}
    number = OnNumbers({name: room[place] for place, name in enumerate(names.values())})
    whole, frame, top = [], [], lengths.top()
    for symbol in lengths.symbols:
        own = (axis for axis in lengths.axes if axis.extent.free_symbols == {symbol})
        fits = Min(*(_inverse(axis.extent, names[axis]) for axis in own if _is_line(axis.extent)))
        whole.append(number(fits))
        frame.append(number(Min(fits, top.get(symbol, fits))))
    return finished(graph, (whole, frame))


def _requirements_at(lengths: Lengths) -> Any:
    graph, (sizes,) = new_graph("sizes")
    number = OnNumbers({symbol: sizes[place] for place, symbol in enumerate(lengths.symbols)})
    return finished(graph, [number(condition) for condition, _ in lengths.requirements()])
