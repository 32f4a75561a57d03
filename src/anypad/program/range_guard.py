"""Make a captured program refuse the sizes outside its range, and give that range as data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks
from anypad.capture.dims import Sizes
from anypad.capture.hooks import Expr, pytree
from anypad.capture.programs import Captured, input_nodes
from anypad.sizes import input_checks
from anypad.sizes.emit import emit
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.input_checks import Check, Length, Operation, Term
from anypad.sizes.ranges import Range
from anypad.sizes.working_range import working_condition

StoredRanges: TypeAlias = Mapping[str, Sequence[int | None]]
"""The low end, the high end and the multiple of each axis, by `NUMBER_OF_THE_INPUT.AXIS`."""
STORED_AS = "anypad_ranges"
"""The name under which a file holds those as JSON."""

_TORCH_CHECKS_FROM = 3
_MOST_OPERATIONS = 64
"""The limit for the check of one assumption."""


def fed_inputs(program: ExportedProgram) -> list[fx.Node]:
    """The inputs of a converted model. The program's other arguments are constants in it."""
    nodes = input_nodes(program)
    return [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)]


def fed_names(program: ExportedProgram) -> list[str]:
    return [node.name for node in fed_inputs(program)]


def checks_of(
    captured: Captured,
    names: Sequence[str] | None = None,
    *,
    fixed_axes: bool = False,
    plain_ranges: bool = True,
) -> list[Check]:
    """All that the inputs must meet. Call it after converting, which may assume more.

    `names` are those of `fed_inputs` in the converted model. `fixed_axes` is for a runtime that
    does not itself check the fixed axes of a dynamic input. Without `plain_ranges`, an axis that
    takes every length between its ends is left to the runtime.
    """
    inputs = _Inputs(captured, names, fixed_axes)
    ranges = [
        input_checks.in_range(length, sizes)
        for length, sizes in inputs.ranges
        if plain_ranges or sizes.multiple > 1
    ]
    assumptions = (Check(_term(each, inputs.symbols), words) for each, words in relied_on(captured))
    return list(dict.fromkeys([*filter(None, ranges), *inputs.equalities, *assumptions]))


def fault_of(captured: Captured, condition: Expr, names: Sequence[str] | None = None) -> Term:
    """0 where the condition holds. Raises Untabulated if it computes in floats."""
    if condition in (sympy.true, sympy.false):
        return int(not condition)
    return _term(condition, _Inputs(captured, names).symbols)


def can_check(captured: Captured, condition: Expr) -> bool:
    try:
        fault_of(captured, condition)
    except Untabulated:
        return False
    return True


def relied_on(captured: Captured) -> Iterator[tuple[Expr, str]]:
    """What the capture relied on beyond the declared sizes, as conditions with their messages.

    One that is too long, or computes in floats, gives way to ranges in which it is proved.
    """
    guards, sizes = captured.guards, captured.sizes
    assumed = [doubt.condition for doubt in guards.doubts()]
    for condition in dict.fromkeys([*assumed, *guards.limits()]):
        if not condition.free_symbols:
            continue
        if sympy.count_ops(condition) <= _MOST_OPERATIONS and can_check(captured, condition):
            yield condition, f"the model is right only where {sizes.words(condition)}"
            continue
        box = working_condition(sizes.domain.spans, condition)
        # A limit leaves the report ok, so no size that meets it may be refused.
        if box.free_symbols and (condition in assumed or sizes.domain.proves(box)):
            yield box, f"the model is known to be right only where {sizes.words(box)}"


def guarded(captured: Captured) -> ExportedProgram:
    """The program, made to check what torch does not: a multiple, and a low end of 1 or 2."""
    program = captured.program
    missed = [
        (length, sizes)
        for length, sizes in _Inputs(captured).ranges
        if sizes.multiple > 1 or 0 < sizes.low < _TORCH_CHECKS_FROM
    ]
    sources = _sources(program) if missed else {}
    for length, sizes in missed:
        size = sources[length.input] + ("" if length.axis is None else f".size()[{length.axis}]")
        parts = [f"{size} >= {sizes.low}"]
        if sizes.high != math.inf:
            parts.append(f"{size} <= {sizes.high}")
        if sizes.multiple > 1:
            parts.append(f"{size} % {sizes.multiple} == {sizes.offset}")
        hooks.add_guard_source(program, " and ".join(parts))
    return program


def ranges_to_store(captured: Captured) -> StoredRanges:
    sizes, stored = captured.sizes, {}
    for number, node in enumerate(fed_inputs(captured.program)):
        for axis, length in _axes_of(node.meta["val"]):
            expr = sizes.read(length)
            for symbol in sizes.symbols_for(length):
                span = _range_of(sizes, symbol)
                high = None if span.high == math.inf else int(span.high)
                stored[f"{number}.{axis}"] = span.low, high, 1 if span.offset else span.multiple
            if expr.is_Integer:
                stored[f"{number}.{axis}"] = int(expr), int(expr), 1
    return stored


class _Inputs:
    """Each symbol is read from the first axis that has it, and the other axes are held to that."""

    def __init__(
        self, captured: Captured, names: Sequence[str] | None = None, fixed_axes: bool = False
    ) -> None:
        self.ranges: list[tuple[Length, Range]] = []
        self.equalities: list[Check] = []
        self.symbols: dict[Expr, Term] = {}
        self._sizes = sizes = captured.sizes
        lengths = _lengths(captured, names)
        for length, size in lengths.items():
            for symbol in sizes.symbols_for(size):
                if symbol not in self.symbols:
                    self.symbols[symbol] = length
                    self.ranges.append((length, _range_of(sizes, symbol)))
        exprs = {length: sizes.read(size) for length, size in lengths.items()}
        dynamic = {length.input for length, expr in exprs.items() if expr.free_symbols}
        first_with: dict[Expr, Length] = {}
        for length, expr in exprs.items():
            if expr.free_symbols:
                self._add_dynamic(length, expr, first_with.setdefault(expr, length))
            elif fixed_axes and length.input in dynamic:
                self._require(length, int(expr), str(expr))

    def _add_dynamic(self, length: Length, expr: Expr, first_alike: Length) -> None:
        unread = expr.free_symbols - self.symbols.keys()
        if first_alike != length:
            self._require(length, first_alike, f"equal to {first_alike}")
        elif unread:  # A saved program knows an axis of `4 * d` only by its `d`.
            (symbol,) = unread
            scale, offset = int(expr.coeff(symbol)), int(expr.subs(symbol, 0))
            self.symbols[symbol] = _solved(length, scale, offset)
            self.ranges.append((length, _range_of(self._sizes, symbol, scale, offset)))
        elif any(self.symbols[symbol] != length for symbol in expr.free_symbols):
            self._require(length, _term(expr, self.symbols), self._sizes.words(expr))

    def _require(self, length: Length, value: Term, words: str) -> None:
        self.equalities.append(input_checks.equal(length, value, words))


def _sources(program: ExportedProgram) -> dict[str, str]:
    """For each input's node, how torch's guards spell that input."""
    nodes = input_nodes(program)
    args, kwargs = pytree.tree_unflatten([node.name for node in nodes], program.call_spec.in_spec)
    arguments = hooks.named_inputs(program.module(check_guards=False), args, kwargs)
    places = pytree.tree_flatten_with_path(arguments)[0]
    return {name: f"L{pytree.keystr(path)}" for path, name in places}


def _axes_of(value: Any) -> list[tuple[int | None, Any]]:
    if isinstance(value, torch.Tensor):
        return list(enumerate(value.shape))
    return [(None, value)] if isinstance(value, torch.SymInt) else []


def _lengths(captured: Captured, names: Sequence[str] | None) -> dict[Length, Any]:
    nodes = fed_inputs(captured.program)
    return {
        Length(name, axis): size
        for name, node in zip(names or [node.name for node in nodes], nodes, strict=True)
        for axis, size in _axes_of(node.meta["val"])
    }


def _range_of(sizes: Sizes, symbol: Expr, scale: int = 1, offset: int = 0) -> Range:
    """The range of `scale * symbol + offset`."""
    span, axis = sizes.domain.spans[symbol], sizes.axis_of[symbol]
    own = Range.within(span.low, span.high, axis.scale, axis.offset)
    assert own is not None  # The example is in it.
    low, step = own.low * scale + offset, own.multiple * scale
    return Range(low, own.high * scale + offset, step, low % step)


def _solved(length: Length, scale: int, offset: int) -> Term:
    term: Term = Operation("sub", length, offset) if offset else length
    return term if scale == 1 else Operation("floordiv", term, scale)


def _term(expr: Expr, symbols: Mapping[Expr, Term]) -> Term:
    """A size, or for a condition an integer that is 0 where it holds and positive elsewhere."""
    if expr in symbols:
        return symbols[expr]
    term: Term = emit(expr, lambda part: _term(part, symbols), _operation)
    return term


def _operation(name: Any, left: Term, right: Term = 0) -> Term:
    excess, distance = input_checks.excess, input_checks.distance
    match name:
        case "eq":
            return distance(left, right)
        case "ne":
            return excess(1, distance(left, right))
        case "le":
            return excess(left, right)
        case "lt":
            return excess(Operation("add", left, 1), right)
        case "ge" | "gt":
            return _operation("le" if name == "ge" else "lt", right, left)
        case "not_":
            return excess(1, left)
        case "and_" | "or_":
            return Operation("add" if name == "and_" else "min", left, right)
        case "floordiv" | "mod" if not isinstance(right, int):
            # Some runtimes crash on a divisor of 0, which a size outside the range could make.
            return Operation(name, left, Operation("add", right, _operation("ne", right, 0)))
        case _:
            return Operation(name, left, right)
