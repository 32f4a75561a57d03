"""Write symbolic sizes and index arithmetic as int64 nodes.

TVM's importer keeps what it derives from a Shape as an expression, which it can add, multiply
and divide but not compare, and which it cannot mix with a tensor. So for it, a size is written as
an expression where that is enough, and is otherwise turned into a tensor first.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias, assert_never

import onnx_ir as ir

from anypad.core.sizes import IndexOp, Size
from anypad.onnx_graph.analysis.facts import Dimension, Element, Origin
from anypad.onnx_graph.writing.draft import Draft
from anypad.sizes.symbols import Symbolic, denominator, operation, terms

# Arithmetic broadcasts from this opset on.
_BROADCASTS = 7


@dataclass(frozen=True)
class Formula:
    """An unknown that stands for a size, so that every use shares the nodes that compute it."""

    size: Size


Origins: TypeAlias = Mapping[Symbolic, Origin | Formula]


class IntegerWriter:
    """`two_kinds` is for TVM, which keeps expressions and tensors apart."""

    def __init__(self, draft: Draft, origins: Origins, two_kinds: bool, folds_shapes: bool) -> None:
        self._draft, self._origins, self._two_kinds = draft, origins, two_kinds
        self._folds_shapes = folds_shapes
        self._written: dict[tuple[Size, bool], ir.Value] = {}

    def size(self, size: Size) -> ir.Value:
        """A scalar, of whichever kind is simpler."""
        return self._write(size, self.needs_tensor(size))

    def tensor(self, size: Size) -> ir.Value:
        """A scalar that can meet a tensor."""
        return self._write(size, self._two_kinds)

    def vector(self, entries: Sequence[Size | ir.Value]) -> ir.Value:
        """Sizes and scalars in a row. For TVM, none of them may need a tensor."""
        parts = []
        for known, group in itertools.groupby(entries, lambda entry: isinstance(entry, int)):
            if known:
                parts.append(self._draft.constant(list(group)))
            else:
                scalars = (x if isinstance(x, ir.Value) else self.size(x) for x in group)
                parts += map(self._draft.unsqueeze, scalars)
        return self._draft.concat(parts, 0) if parts else self._draft.constant([])

    def length(self, x: ir.Value, axis: int) -> ir.Value:
        return self._draft.op("Gather", self._draft.op("Shape", x), self._draft.constant(axis))

    def needs_tensor(self, size: Size) -> bool:
        if not self._two_kinds:
            return False
        for _, factors in terms(size):
            for factor in factors:
                found = operation(factor)
                origin = None if found else self._origins[factor]
                if isinstance(origin, Element):
                    return True
                if isinstance(origin, Formula) and self.needs_tensor(origin.size):
                    return True
                if found and (found[0] == "max" or any(map(self.needs_tensor, found[1:]))):
                    return True
        return False

    def apply(self, op: IndexOp, a: ir.Value, b: ir.Value) -> ir.Value:
        draft = self._draft
        match op:
            case "add" | "sub" | "mul":
                return draft.op(op.capitalize(), a, b, since=_BROADCASTS)
            case "floordiv":
                return self._exact_quotient(self.apply("sub", a, self.apply("mod", a, b)), b)
            case "mod":
                if draft.opset >= 10:
                    return draft.op("Mod", a, b)
                # Div truncates, so once more from above zero gives the floor's remainder.
                return self._truncated_rest(self.apply("add", self._truncated_rest(a, b), b), b)
            case "min" | "max":
                if draft.opset >= 12 and not self._two_kinds:
                    return draft.op(op.capitalize(), a, b)
                picks = (a, b) if op == "min" else (b, a)
                return draft.op("Where", draft.op("Less", a, b, since=9), *picks)
            case _:
                assert_never(op)

    def _measure(self, origin: Dimension) -> ir.Value:
        if origin.across is None or not self._folds_shapes:
            return self.length(origin.value, origin.axis)
        # No optimiser folds a Size, so this counts the elements that one row really has.
        row, count = origin.value, len(origin.across)
        if count:
            row = self._draft.slice(row, [0] * count, [1] * count, list(origin.across))
        return self._draft.op("Size", row)

    def _exact_quotient(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._draft.op("Div", a, b, since=_BROADCASTS)

    def _truncated_rest(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.apply("sub", a, self.apply("mul", self._exact_quotient(a, b), b))

    def _write(self, size: Size, tensor: bool) -> ir.Value:
        if isinstance(size, int):
            return self._draft.constant(size)
        if (size, tensor) not in self._written:
            if tensor and not self.needs_tensor(size):
                # This Cast changes no value. It is where TVM turns an expression into a tensor.
                row = self._draft.unsqueeze(self._write(size, False))
                value = self._draft.squeeze(self._draft.op("Cast", row, to=ir.DataType.INT64))
            else:
                value = self._sum(size, tensor)
            self._written[size, tensor] = value
        return self._written[size, tensor]

    def _sum(self, size: Size, tensor: bool) -> ir.Value:
        divisor, constant = denominator(size), 0
        addends: list[tuple[int, ir.Value]] = []
        for fraction, factors in terms(size * divisor):
            scale = int(fraction)
            found = operation(factors[0]) if len(factors) == 1 else None
            origin = self._origins.get(factors[0]) if len(factors) == 1 else None
            if not factors:
                constant += scale
            elif found and found[0] == "max" and scale < 0:
                least = (self._write(-operand, tensor) for operand in found[1:])
                addends.append((-scale, self.apply("min", *least)))
            elif isinstance(origin, Dimension) and not tensor and scale % origin.scale == 0:
                scale //= origin.scale
                addends.append((scale, self._measure(origin)))
                constant -= scale * origin.offset
            else:
                values = [self._factor(factor, tensor) for factor in factors]
                addends.append((scale, reduce(partial(self.apply, "mul"), values)))
        if constant:
            addends.append((1 if constant > 0 else -1, self._draft.constant(abs(constant))))
        # With a positive term first, the others are added or subtracted and none is negated.
        addends.sort(key=lambda addend: addend[0] < 0)
        total = self._times(*addends[0])
        for scale, value in addends[1:]:
            total = self.apply("add" if scale > 0 else "sub", total, self._times(abs(scale), value))
        return total if divisor == 1 else self._exact_quotient(total, self._draft.constant(divisor))

    def _times(self, scale: int, value: ir.Value) -> ir.Value:
        return value if scale == 1 else self.apply("mul", value, self._draft.constant(scale))

    def _factor(self, factor: Symbolic, tensor: bool) -> ir.Value:
        if tensor and not self.needs_tensor(factor):
            return self._write(factor, True)
        found = operation(factor)
        if found is not None:
            return self.apply(found[0], *(self._write(operand, tensor) for operand in found[1:]))
        draft, origin = self._draft, self._origins[factor]
        if isinstance(origin, Formula):
            return self._write(origin.size, tensor)
        if isinstance(origin, Dimension):
            whole = self._sum(factor * origin.scale, False)
            if origin.scale == 1:
                return whole
            return self.apply("floordiv", whole, draft.constant(origin.scale))
        value = origin.value
        if origin.dtype != ir.DataType.INT64:
            value = draft.op("Cast", value, to=ir.DataType.INT64, since=6)
        if origin.rank > 1:
            value = draft.op("Reshape", value, draft.constant([-1]), since=5)
        return draft.op("Gather", value, draft.constant(origin.index)) if origin.rank else value
