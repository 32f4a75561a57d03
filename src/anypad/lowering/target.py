"""What a target can do: a function from a pad in its setting to a verdict."""

from collections.abc import Callable, Iterable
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
    status: Status
    reason: str = ""
    name: str = ""
    """What a user who knows better accepts, to clear it. Empty if nothing clears it."""
    unmeasured: bool = False
    """See `Finding.unmeasured`."""

    @property
    def runs(self) -> bool:
        return self.status is Status.RUNS


RUNS = Verdict(Status.RUNS)
_WORST_FIRST = (Status.REFUSED, Status.WRONG, Status.CONDITIONAL, Status.UNKNOWN, Status.RUNS)


Operator: TypeAlias = Literal["slice", "repeat", "empty repeat", "empty border"]
"""What a rewrite can do without, by gathering.

An empty repeat is one to the length 0. An empty border is one of data that a crop left empty,
which is valid where the whole result is empty.
"""


@dataclass(frozen=True)
class Target:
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
    if (found := status_unless(site.sizes, low, high, status)) is Status.RUNS:
        return RUNS
    return Verdict(found, f"{effect}{' if' if found is Status.CONDITIONAL else ':'} {cause}")


def status_unless(sizes: Arithmetic, low: Size, high: Size, status: Status) -> Status:
    if sizes.proves(low, high):
        return Status.RUNS
    return status if sizes.proves(high + 1, low) else Status.CONDITIONAL


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict that a user meets first: a target that refuses gives no wrong numbers."""
    return min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.status), default=RUNS)
