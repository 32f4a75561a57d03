"""A masked program at one fixed size, with `lengths` as its last input, for a converter."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import sympy
import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from anypad.capture.programs import Captured, input_nodes
from anypad.core.errors import PadError
from anypad.program.masking.arithmetic import OnTensors
from anypad.program.masking.builder import Style
from anypad.program.masking.lengths import finished, new_graph
from anypad.program.masking.transform import transform
from anypad.program.masking.vocabulary import InFloats, Portable
from anypad.sizes.expressions import Expr

LENGTHS = "lengths"
REFUSED = -1
"""Each length, and each integer, among the results for lengths outside the range."""


@dataclass(frozen=True)
class Result:
    name: str
    varying: list[int]
    """The axes whose lengths are a further result."""


class FixedShapes:
    def __init__(self, captured: Captured, module: nn.Module, style: Style, fails: bool) -> None:
        """`fails` says whether the target stops at an index that is out of range."""
        self._captured, self._module, self._fails = captured, module, fails
        self._masked = transform(captured, style)
        self._interpreter = Portable if style.integers else InFloats
        self.lengths_type = torch.int64 if style.integers else torch.float32
        self.lengths = self._masked.lengths
        self._nodes = input_nodes(captured.program)
        self.inputs = [node for node in self._nodes if torch.is_tensor(node.meta.get("val"))]
        self.places = {self._nodes.index(node): place for place, node in enumerate(self.inputs)}
        """Where each of the module's arguments is among `inputs`, which are the tensors."""
        if any(node.name == LENGTHS for node in self._nodes):
            raise PadError(f"a fixed-shape model adds the input {LENGTHS!r}; rename the module's")
        self._results = dict(self._describe_results())
        self.results = list(self._results.values())

    def shapes(self, sizes: Mapping[Expr, int]) -> list[tuple[int, ...]]:
        """The shapes of the module's inputs, at these values of the symbols."""
        read = self._captured.sizes.read
        examples = (node.meta["val"] for node in self.inputs)
        return [tuple(int(read(n).xreplace(sizes)) for n in x.shape) for x in examples]

    def program(self, sizes: Mapping[Expr, int]) -> ExportedProgram:
        graph, arguments = new_graph(*(node.name for node in self.inputs), LENGTHS)
        root = nn.Module()
        root.model = self._module

        def at_this_size(module: nn.Module, *tensors: Tensor) -> dict[str, Tensor]:
            return self._run(module, sizes, *tensors)

        nodes = (graph.create_node("get_attr", "model"), *(each.node for each in arguments))
        graph.output(graph.call_function(at_this_size, nodes))
        pairs = zip(self.inputs, self.shapes(sizes), strict=True)
        example = [_like(node.meta["val"], shape) for node, shape in pairs]
        columns = [[int(axis.extent.xreplace(sizes)) for axis in self.lengths.columns]]
        example.append(torch.tensor(columns, dtype=self.lengths_type, device=example[0].device))
        try:
            return torch.export.export(fx.GraphModule(root, graph), tuple(example))
        except PadError as error:  # torch adds a dump of the node to its message.
            raise PadError(str(error).partition("\n")[0]) from None

    def _run(
        self, module: nn.Module, sizes: Mapping[Expr, int], *tensors: Tensor
    ) -> dict[str, Tensor]:
        *data, lengths = tensors
        given = dict(zip(self.inputs, data, strict=True))
        inputs = [given.get(node) for node in self._nodes]
        symbols, allowed = self._interpreter(self._guard(sizes)).run(lengths)
        if self._fails:
            # A write past the end of a tensor, on which all else depends.
            one = torch.ones(1, 1, device=lengths.device)
            symbols = symbols * one.scatter(1, allowed.logical_not().long(), one).long()
        frame = [sizes[symbol] for symbol in self.lengths.symbols]
        arguments = module, self._masked.constants, inputs, symbols, frame, frame
        with fx.traceback.preserve_node_meta():  # so that a converter's error has the user's line
            values, extents = self._interpreter(self._masked.graph).run(*arguments)
        named, counts = {}, {}
        for place, result in self._results.items():
            named[result.name] = torch.as_tensor(values[place])
            if result.varying:
                counts[f"{result.name}_{LENGTHS}"] = extents[place]
        named |= counts
        if self._fails:
            return named
        return {name: _marked(y, allowed, name in counts) for name, y in named.items()}

    def _guard(self, sizes: Mapping[Expr, int]) -> fx.GraphModule:
        """A graph that reads the symbols from `lengths`.

        It keeps them within the range, and also tells whether they were within it.
        """
        graph, (lengths,) = new_graph(LENGTHS)
        domain = self._captured.sizes.domain
        names = {axis: sympy.Dummy(integer=True) for axis in self.lengths.columns}
        columns = {name: lengths.narrow(1, place, 1) for place, name in enumerate(names.values())}
        # Within the range no dividend is negative, and outside it another check fails.
        solve = OnTensors(columns, lambda condition: True)
        symbols = {symbol: solve(expr) for symbol, expr in self.lengths.solved(names).items()}
        size = OnTensors(columns | symbols, domain.proves)
        conditions = [condition for condition, _ in self.lengths.requirements()]
        conditions += [symbol <= sizes[symbol] for symbol in symbols]
        for axis, name in names.items():
            if symbols.get(axis.extent) is not columns[name]:
                conditions.append(sympy.Eq(axis.extent, name, evaluate=False))
        allowed = reduce(operator.and_, map(size, dict.fromkeys(conditions)))
        lows = {symbol: span.low for symbol, span in domain.spans.items()}
        kept = [x.clamp(lows.get(symbol, 0), sizes[symbol]) for symbol, x in symbols.items()]
        return finished(graph, (torch.cat(kept, 1), allowed))

    def _describe_results(self) -> Any:
        program = self._captured.program
        outputs, keys = program.graph_signature.user_outputs, program.call_spec.out_spec.context
        taken = {LENGTHS, *(node.name for node in self._nodes)}
        has_keys = isinstance(keys, list) and len(keys) == len(outputs)
        if not (has_keys and all(isinstance(key, str) and key not in taken for key in keys)):
            keys = [f"output_{place}" for place in range(len(outputs))]
        for place, output in enumerate(outputs):
            if output is not None:
                yield place, Result(keys[place], self._masked.varying[place])


def _like(example: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.zeros(shape, dtype=example.dtype, device=example.device)


def _marked(y: Tensor, allowed: Tensor, is_length: bool) -> Tensor:
    """Spoil a result where the lengths are not allowed, for a target that cannot raise an error."""
    if y.dtype is torch.bool:
        return y
    if allowed.is_floating_point():
        return (
            y * allowed + REFUSED * (1 - allowed)
            if is_length
            else y * (allowed / allowed).reshape([1] * y.ndim)
        )
    mark = math.nan if y.is_floating_point() else REFUSED
    return torch.where(allowed.reshape([1] * y.ndim), y, torch.full((), mark, dtype=y.dtype))
