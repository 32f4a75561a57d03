"""Read the lengths and the size arithmetic of a MIL program as symbolic sizes."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import coremltools as ct
import numpy as np

from anypad.core.sizes import Size, is_known
from anypad.sizes import symbols
from anypad.sizes.reals import NotUnderstood, Real
from anypad.sizes.symbols import SYMBOLS, Symbolic
from anypad.targets.coreml.hooks import Op, Var, mb, types
from anypad.targets.coreml.lengths import INT32_MAX, length_range

_LONGEST_VECTOR = 10  # two widths an axis, at MIL's largest rank
_FINEST_FRACTION = 1024
# In expression nodes. Past these, a size keeps its bounds but is read from the program as it is.
_MOST_TO_ANALYSE, _MOST_TO_REWRITE = 200, 12
_ON_ANY_NUMBERS: dict[str, Callable[[Real, Real], Real]] = {
    "add": operator.add,
    "sub": lambda a, b: a + -b,
    "mul": operator.mul,
    "real_div": operator.truediv,
}
_ON_INTEGERS = {"floor_div": "floordiv", "maximum": "max", "minimum": "min"}


class Sizes:
    """Visits each operator once, when a length or a value that depends on it is first asked for."""

    def __init__(self) -> None:
        self._ranges: dict[str, tuple[int, int]] = {}
        self._shapes: dict[Var, tuple[Size, ...]] = {}
        self._numbers: dict[Var, list[Real]] = {}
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

    def numbers(self, var: Var) -> list[Real]:
        """The elements of a short vector. Empty for floats that are not known exactly."""
        self._visit(var)
        return self._numbers[var]

    def values(self, var: Var) -> list[Size]:
        """The elements of a short vector as sizes, which are fractions for some floats."""
        return [number.value for number in self.numbers(var)]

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
            unseen = [operand for operand in operands(var.op) if operand not in self._shapes]
            if unseen:
                pending += unseen
            elif pending.pop() not in self._shapes:
                rank = var.rank if types.is_tensor(var.sym_type) else 0
                self._shapes[var] = tuple(self._length(var, axis) for axis in range(rank))
                self._numbers[var] = self._elements(var)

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

    def _elements(self, var: Var) -> list[Real]:
        shape = self._shapes[var]
        if len(shape) > 1 or not is_known(*shape) or math.prod(shape) > _LONGEST_VECTOR:
            return []
        if not any(var.is_tensor_or_scalar_of(dtype) for dtype in ("int32", "fp32")):
            return []
        count = math.prod(shape)
        try:
            found = [] if var.op is None else self._computed(var)
        except NotUnderstood:
            found = []
        if var.dtype != types.int32:
            return found if len(found) == count else []
        values = [number.value for number in found] if len(found) == count else [None] * count
        return [Real(self._simple(x, _MOST_TO_ANALYSE, var, i)) for i, x in enumerate(values)]

    def _computed(self, var: Var) -> list[Real]:
        op, on_integers = var.op, var.dtype == types.int32
        if var.val is not None:
            return [_constant(number) for number in np.ravel(var.val).tolist()]
        if op.op_type == "shape":
            return [Real(length) for length in self._shapes[op.x]]
        if op.op_type == "concat" and not op.interleave.val:
            return [number for part in op.values for number in self._numbers[part]]
        x = self._numbers.get(op.inputs.get("x"))
        if not x:
            return []
        match op.op_type:
            case "gather" if op.indices.val is not None:
                return [x[index] for index in np.ravel(op.indices.val)]
            case "slice_by_index" if var.rank == 0 and op.begin.val is not None:
                return [x[0 if op.begin_mask and op.begin_mask.val[0] else op.begin.val[0]]]
            case "cast" if on_integers:
                return [Real(number.truncated()) for number in x]
            case "cast" | "identity" | "squeeze" | "expand_dims":
                return list(x)
            case "floor" | "ceil":
                return [Real(rounded(op.op_type, number)) for number in x]
        y = self._numbers.get(op.inputs.get("y"), [])
        return [_apply(op.op_type, x[0], y[0], on_integers)] if len(x) == len(y) == 1 else []

    def _simple(self, value: Size | None, limit: int, var: Var, index: int) -> Size:
        """The value if it is known and short, and else an unknown that is read from `var`."""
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


def _apply(kind: str, a: Real, b: Real, on_integers: bool) -> Real:
    """One of MIL's binary operators."""
    if kind in _ON_ANY_NUMBERS and not (on_integers and kind == "real_div"):
        return _ON_ANY_NUMBERS[kind](a, b)
    if kind not in _ON_INTEGERS or not on_integers or (kind == "floor_div" and b.value == 0):
        raise NotUnderstood
    return Real(SYMBOLS.apply(_ON_INTEGERS[kind], a.integer(), b.integer()))


def _constant(number: float) -> Real:
    if not abs(number) <= INT32_MAX:
        raise NotUnderstood
    return Real.of(float(number), _FINEST_FRACTION)


def rounded(kind: str, number: Real) -> Size:
    """Python's `floor`, `ceil`, `trunc` or `int`."""
    if kind == "floor":
        return number.floor().value
    return number.ceil().value if kind == "ceil" else number.truncated()


def declared_ends(shape: Any) -> list[list[tuple[int, int]]]:
    """For each axis of one of coremltools' shapes, its least and most in each option."""
    options = shape.shapes if isinstance(shape, ct.EnumeratedShapes) else [shape]
    rank = len(getattr(shape, "symbolic_shape", ()))
    return [[_ends(option.shape[axis]) for option in options] for axis in range(rank)]


def hull(ranges: list[tuple[int, int]]) -> tuple[int, int]:
    """The shortest range that holds all of these."""
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _declared_ranges(shape: Any) -> Iterator[tuple[str, tuple[int, int]]]:
    for dim, ends in zip(getattr(shape, "symbolic_shape", ()), declared_ends(shape), strict=True):
        if not is_static(dim):
            yield str(dim), hull(ends)


def _ends(dim: Any) -> tuple[int, int]:
    if isinstance(dim, ct.RangeDim):
        return int(dim.lower_bound), int(dim.upper_bound) if dim.upper_bound > 0 else INT32_MAX
    return (int(dim), int(dim)) if is_static(dim) else (0, INT32_MAX)
