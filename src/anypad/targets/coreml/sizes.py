"""The lengths and the size arithmetic of a MIL program, read as symbolic sizes."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

import coremltools as ct
import numpy as np

from anypad.core.sizes import Size, is_known
from anypad.sizes import symbols
from anypad.sizes.symbols import SYMBOLS, Symbolic
from anypad.targets.coreml.hooks import Op, Var, mb, types
from anypad.targets.coreml.lengths import INT32_MAX, length_range

_LONGEST_VECTOR = 10  # two widths an axis, at MIL's largest rank
_LARGEST_DENOMINATOR = 1024
# In expression nodes. Past these, a size keeps its bounds but is read from the program as it is.
_MOST_TO_ANALYSE, _MOST_TO_REWRITE = 200, 12


class Sizes:
    """Visits each operator once, when a length or a value that depends on it is first asked for."""

    def __init__(self) -> None:
        self._ranges: dict[str, tuple[int, int]] = {}
        self._shapes: dict[Var, tuple[Size, ...]] = {}
        self._values: dict[Var, list[Size]] = {}
        self._sources: dict[Symbolic, Callable[[], Var]] = {}

    def declare(self, inputs: Iterable[Any]) -> None:
        """Take the ranges of the flexible axes from coremltools' input types."""
        for entry in inputs:
            if isinstance(entry, list | tuple):
                self.declare(entry)
            else:
                self._ranges.update(_declared_ranges(getattr(entry, "shape", None)))

    def shape(self, var: Var) -> tuple[Size, ...]:
        self._visit(var)
        return self._shapes[var]

    def values(self, var: Var) -> list[Size]:
        """The elements of a short vector: exact fractions for floats, or none if not known."""
        self._visit(var)
        return self._values[var]

    def integers(self, var: Var) -> list[Size]:
        """The elements of a short vector, cut to integers, in a form that is cheap to write."""
        if var.dtype != types.int32:
            var = mb.cast(x=var, dtype="int32")
        return [
            self._simple(value, _MOST_TO_REWRITE, var, index)
            for index, value in enumerate(self.values(var))
        ]

    def source(self, unknown: Symbolic) -> Var:
        """The int32 scalar that holds an unknown at run time."""
        return self._sources[unknown]()

    def _visit(self, root: Var) -> None:
        pending = [root]  # a loop, since a deep model would overflow the stack
        while pending:
            var = pending[-1]
            if unseen := [v for v in operands(var.op) if v not in self._shapes]:
                pending += unseen
            elif pending.pop() not in self._shapes:
                rank = var.rank if types.is_tensor(var.sym_type) else 0
                self._shapes[var] = tuple(self._length(var, axis) for axis in range(rank))
                self._values[var] = self._elements(var)

    def _length(self, var: Var, axis: int) -> Size:
        dim = var.shape[axis]
        if is_static(dim):
            return int(dim)
        if var.op is None:
            low, high = self._ranges.get(str(dim), (0, INT32_MAX))
            name = f"{var.name}.shape[{axis}]"
        else:
            same = {
                length
                for operand in operands(var.op)
                for i, length in enumerate(self._shapes[operand])
                if operand.shape[i] == dim
            }
            if len(same) == 1:
                return same.pop()
            # Axes that share one RangeDim share a symbol, but Core ML lets their lengths differ.
            ends = [int(end) for length in same for end in symbols.bounds(length)]
            low, high = (min(ends), max(ends)) if same else length_range(var.op, axis, self)
            name = f"{var.op.op_type}.shape[{axis}]"
        return self._unknown(name, low, high, lambda: element(mb.shape(x=var), axis))

    def _elements(self, var: Var) -> list[Size]:
        shape = self._shapes[var]
        if len(shape) > 1 or not is_known(*shape) or math.prod(shape) > _LONGEST_VECTOR:
            return []
        if not any(var.is_tensor_or_scalar_of(dtype) for dtype in ("int32", "fp32")):
            return []
        found = [] if var.op is None else self._computed(var)
        if len(found) != math.prod(shape) or any(value is None for value in found):
            found = [None] * math.prod(shape) if var.dtype == types.int32 else []
        if var.dtype != types.int32:
            return found
        return [self._simple(value, _MOST_TO_ANALYSE, var, i) for i, value in enumerate(found)]

    def _computed(self, var: Var) -> list[Size | None]:
        op, whole = var.op, var.dtype == types.int32
        if var.val is not None:
            return [_exact(number) for number in np.ravel(var.val).tolist()]
        if op.op_type == "shape":
            return list(self._shapes[op.x])
        if op.op_type == "concat" and not op.interleave.val:
            return [value for part in op.values for value in self._values[part]]
        if not (x := self._values.get(op.inputs.get("x"), []) if "x" in op.inputs else []):
            return []
        match op.op_type:
            case "gather" if op.indices.val is not None:
                return [x[index] for index in np.ravel(op.indices.val)]
            case "slice_by_index" if var.rank == 0 and op.begin.val is not None:
                return [x[0 if op.begin_mask and op.begin_mask.val[0] else op.begin.val[0]]]
            case "cast" if whole and op.x.dtype != types.int32:
                return [truncate(value) for value in x]
            case "cast" | "identity" | "squeeze" | "expand_dims":
                return list(x)
            case "floor":
                return [symbols.floor(value) for value in x]
            case "ceil":
                return [-symbols.floor(-value) for value in x]
            case kind if kind in _BINARY and len(x) == len(y := self._values[op.y]) == 1:
                return [_binary(kind, x[0], y[0], whole)]
        return []

    def _simple(self, value: Size | None, limit: int, var: Var, index: int) -> Size:
        if value is not None and symbols.complexity(value, limit) < limit:
            return value
        low, high = (-INT32_MAX, INT32_MAX) if value is None else symbols.bounds(value)
        low, high = math.ceil(max(low, -INT32_MAX)), math.floor(min(high, INT32_MAX))
        return self._unknown(var.name, low, high, lambda: element(var, index))

    def _unknown(self, name: str, low: int, high: int, source: Callable[[], Var]) -> Size:
        size = symbols.unknown(name, low, high)
        if not is_known(size):
            self._sources[size] = source
        return size


def is_static(dim: Any) -> bool:
    return isinstance(dim, int | np.integer)


def operands(op: Op | None) -> Iterator[Var]:
    for entry in () if op is None else op.inputs.values():
        yield from entry if isinstance(entry, list | tuple) else [entry]


def element(vector: Var, index: int) -> Var:
    if vector.rank == 0:
        return vector
    return mb.slice_by_index(x=vector, begin=[index], end=[index + 1], squeeze_mask=[True])


def truncate(number: Size) -> Size | None:
    """Python's `int`. None if it depends on a sign that is not known."""
    if (down := symbols.floor(number)) == number or SYMBOLS.proves(0, number):
        return down
    return None


_BINARY: dict[str, Callable[[Size, Size], Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "real_div": lambda a, b: a * Fraction(1, b),
    "floor_div": operator.floordiv,
    "maximum": SYMBOLS.maximum,
    "minimum": SYMBOLS.minimum,
}


def _binary(kind: str, a: Size, b: Size, whole: bool) -> Size | None:
    if kind == "real_div" and (whole or isinstance(b, Symbolic)):
        return None
    if kind in ("real_div", "floor_div") and b == 0:
        return None
    if kind in ("floor_div", "maximum", "minimum") and not whole:
        return None
    result = _BINARY[kind](a, b)
    return result if whole or symbols.denominator(result) <= _LARGEST_DENOMINATOR else None


def _exact(number: float) -> Size | None:
    if (
        not abs(number) <= INT32_MAX
        or (exact := Fraction(number)).denominator > _LARGEST_DENOMINATOR
    ):
        return None
    return int(exact) if exact.denominator == 1 else exact


def declared_ends(shape: Any) -> list[list[tuple[int, int]]]:
    """For each axis of one of coremltools' shapes, its least and most in each option."""
    options = shape.shapes if isinstance(shape, ct.EnumeratedShapes) else [shape]
    rank = len(getattr(shape, "symbolic_shape", ()))
    return [[_ends(option.shape[axis]) for option in options] for axis in range(rank)]


def _declared_ranges(shape: Any) -> Iterator[tuple[str, tuple[int, int]]]:
    for dim, ends in zip(getattr(shape, "symbolic_shape", ()), declared_ends(shape), strict=True):
        if not is_static(dim):
            yield str(dim), (min(ends)[0], max(high for _, high in ends))


def _ends(dim: Any) -> tuple[int, int]:
    if isinstance(dim, ct.RangeDim):
        return int(dim.lower_bound), int(dim.upper_bound) if dim.upper_bound > 0 else INT32_MAX
    return (int(dim), int(dim)) if is_static(dim) else (0, INT32_MAX)
