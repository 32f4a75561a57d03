"""Describe what a target can do, as a function from a pad and its data to a verdict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from anypad.core.sizes import INTEGERS, Arithmetic, Size
from anypad.core.spec import PadSpec
from anypad.lowering.report import Status


@dataclass(frozen=True)
class Site:
    """A pad, and the data that it meets."""

    spec: PadSpec
    shape: tuple[Size, ...]
    dtype: str = ""
    """NumPy's name for the element type, or empty if it is not known."""
    fills: tuple[Any, ...] = ()
    """For each slot, the fill's value, or None if only the run will tell."""
    sizes: Arithmetic = INTEGERS


@dataclass(frozen=True)
class Verdict:
    """Whether a target runs one operator right, and if not, why."""

    status: Status
    reason: str = ""
    name: str = ""
    """The name that a user gives to `accept` to clear it. Empty if it cannot be cleared."""
    unmeasured: bool = False
    """See `Finding.unmeasured`."""
    slow: bool = False
    """The operator is right, but a rewrite of it runs faster."""

    @property
    def runs(self) -> bool:
        return self.status is Status.RUNS


RUNS = Verdict(Status.RUNS)
_WORST_FIRST = (Status.REFUSED, Status.WRONG, Status.CONDITIONAL, Status.UNKNOWN, Status.RUNS)


Operator: TypeAlias = Literal["slice", "repeat", "empty repeat", "empty border"]
"""An operator that a target may lack, and that a gather then stands in for.

An empty repeat is one to the length 0. An empty border is one of data that a crop left empty,
which is valid where the whole result is empty.
"""


@dataclass(frozen=True)
class Capabilities:
    """The operators that a target has for writing a pad."""

    native: Callable[[Site], Verdict]
    """Whether the target's own pad operator gives the right result for this site."""
    symbolic_slices: bool = True
    """Whether a slice may be as long as a symbolic width."""
    sliced_borders: bool = True
    """Whether to slice a copied border where one slice holds it, or always to gather it."""
    concat: bool = True
    """Without it, a copying mode gathers the whole axis."""
    lacks: frozenset[Operator] = frozenset()


def need(site: Site, low: Size, high: Size, status: Status, effect: str, cause: str) -> Verdict:
    """The verdict on a target that needs `low <= high`: certain, or with its condition."""
    found = status_unless(site.sizes, low, high, status)
    if found is Status.RUNS:
        return RUNS
    if found is Status.CONDITIONAL:
        return Verdict(found, f"{effect} if {cause}")
    return Verdict(found, f"{effect}: {cause}")


def unless_cropping(
    site: Site, widths: Iterable[Size], status: Status, effect: str
) -> Iterator[Verdict]:
    """The verdict on each width, for a target that fails on a negative one."""
    for width in widths:
        yield need(site, 0, width, status, effect, "a width is negative")


def status_unless(sizes: Arithmetic, low: Size, high: Size, status: Status) -> Status:
    """RUNS if `low <= high` at every size, `status` if at none, and else CONDITIONAL."""
    if sizes.proves(low, high):
        return Status.RUNS
    return status if sizes.proves(high + 1, low) else Status.CONDITIONAL


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict that a user meets first: a target that refuses gives no wrong numbers."""
    return min(verdicts, key=_severity, default=RUNS)


def _severity(verdict: Verdict) -> tuple[int, bool]:
    """A doubt that a run can clear comes last, or clearing it would hide another."""
    return _WORST_FIRST.index(verdict.status), verdict.unmeasured
