"""What a converted model asks of its inputs' sizes, in arithmetic that every target can run.

Each check is an integer that is 0 at the declared sizes and positive at all others. A target
computes it with `compute`, and fails in its own way unless it is 0.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from anypad.core.sizes import IndexOp
from anypad.sizes.ranges import Range

_LONGEST = 2**31 - 1
"""Some targets hold sizes in 32 bits, so a bound past this is not checked."""


@dataclass(frozen=True)
class Length:
    input: str
    axis: int | None
    """None for an input that is itself an integer."""

    def __str__(self) -> str:
        return self.input if self.axis is None else f"axis {self.axis} of {self.input}"


@dataclass(frozen=True)
class Operation:
    operator: IndexOp
    left: "Term"
    right: "Term"


Term: TypeAlias = int | Length | Operation


@dataclass(frozen=True)
class Check:
    fault: Term
    message: str

    @property
    def lengths(self) -> list[Length]:
        """The lengths that the check reads. The first is the one that it is about."""
        return list(dict.fromkeys(_lengths_in(self.fault)))


def in_range(length: Length, sizes: Range) -> Check | None:
    """The check that a length is in the range. None if every length is."""
    if sizes.low == sizes.high:
        return equal(length, sizes.low, str(sizes.low))
    faults = []
    if sizes.low > 0 or length.axis is None:
        faults.append(excess(sizes.low, length))
    if sizes.high < _LONGEST:
        faults.append(excess(length, int(sizes.high)))
    if sizes.multiple > 1:
        shifted = Operation("sub", length, sizes.offset) if sizes.offset else length
        faults.append(Operation("mod", shifted, sizes.multiple))
    return Check(total(faults), f"{length} must be {sizes}") if faults else None


def equal(length: Length, other: Term, words: str) -> Check:
    return Check(distance(length, other), f"{length} must be {words}")


def excess(a: Term, b: Term) -> Term:
    """How far `a` is over `b`, or 0."""
    return Operation("max", Operation("sub", a, b), 0)


def distance(a: Term, b: Term) -> Term:
    return Operation("max", Operation("sub", a, b), Operation("sub", b, a))


def total(terms: Iterable[Term]) -> Term:
    return functools.reduce(lambda a, b: Operation("add", a, b), terms)


def compute(
    term: Term, length: Callable[[Length], Any], apply: Callable[[IndexOp, Any, Any], Any]
) -> Any:
    """The term as a target's own value. `apply` may be given a plain integer for an operand."""
    if isinstance(term, Operation):
        left, right = compute(term.left, length, apply), compute(term.right, length, apply)
        return apply(term.operator, left, right)
    return length(term) if isinstance(term, Length) else term


def to_json(term: Term) -> Any:
    return compute(term, lambda length: [length.input, length.axis], lambda *parts: list(parts))


def from_json(data: Any) -> Term:
    """Raises ValueError for anything that `to_json` does not write."""
    match data:
        case int() if abs(data) < 2**63:
            return data
        case [str(name), int() | None as axis]:
            return Length(name, axis)
        case [operator, left, right] if operator in get_args(IndexOp):
            return Operation(operator, from_json(left), from_json(right))
    raise ValueError("not a size expression")


def _lengths_in(term: Term) -> Iterator[Length]:
    if isinstance(term, Length):
        yield term
    elif isinstance(term, Operation):
        yield from _lengths_in(term.left)
        yield from _lengths_in(term.right)
