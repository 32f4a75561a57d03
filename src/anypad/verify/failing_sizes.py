"""Describe the sizes at which the reference itself fails, from the attempts to run it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from anypad.sizes.expressions import Expr
from anypad.sizes.prover import Point
from anypad.verify.space import Axis, Space

_MOST_PROBES = 40
_LONGEST_PERIOD = 64
_MOST_LISTED = 8


class Attempt(NamedTuple):
    sizes: Point
    failure: str
    """Empty if the model ran."""


@dataclass(frozen=True)
class FailingSizes:
    """The failing sizes of one axis, or a combination of sizes each of which works elsewhere."""

    words: str
    """Such as `fails at 3 of the 20 tried sizes of 'n', first at 5`."""
    message: str
    """The reference's own, at the first of the sizes."""
    first: Point
    promised: bool
    """Whether the user declared one of them."""
    combination: bool = False


def find_failing_sizes(
    space: Space, attempts: list[Attempt], working: Point, probe: Callable[[Point], object]
) -> Iterator[FailingSizes]:
    """`working` are sizes that run. `probe` tries others, and adds them to the attempts."""
    if not any(attempt.failure for attempt in attempts):
        return
    blamed: dict[Expr, set[int]] = {}
    for symbol, axis in space.free.items():
        search = _AxisSearch(space, symbol, attempts, working, probe)
        failing = search.failing()
        if not failing:
            continue
        blamed[symbol] = set(failing)
        running, first = search.running(), min(failing)
        words = (
            f"fails at {len(failing)} of the {len(failing) + len(running)} tried sizes of "
            f"{axis.name!r}, first at {first}{_pattern(axis, running, set(failing))}"
        )
        promised = max(failing) >= axis.promised_from
        yield FailingSizes(words, failing[first].failure, failing[first].sizes, promised)
    ran = [attempt.sizes for attempt in attempts if not attempt.failure]
    for sizes, failure in attempts:
        if failure and sizes not in ran and not any(sizes[s] in blamed[s] for s in blamed):
            varied = (symbol for symbol in space.free if sizes[symbol] != working[symbol])
            promised = all(sizes[symbol] >= space.axes[symbol].promised_from for symbol in varied)
            words = f"fails at some combinations, such as {space.label(sizes)}"
            yield FailingSizes(words, failure, sizes, promised, combination=True)
            return


@dataclass(frozen=True)
class _AxisSearch:
    space: Space
    symbol: Expr
    attempts: list[Attempt]
    working: Point
    probe: Callable[[Point], object]

    def running(self) -> set[int]:
        return {sizes[self.symbol] for sizes, failure in self.attempts if not failure}

    def failing(self) -> dict[int, Attempt]:
        """The sizes that fail beside other axes that are known to work."""
        suspects = {sizes[self.symbol] for sizes, _ in self.attempts} - self.running()
        for size in sorted(suspects)[:_MOST_PROBES]:
            self._try(size)
        # A model that runs up to some size fails first somewhere between two attempts.
        axis, failing = self.space.axes[self.symbol], self._failed()
        while failing:
            first = min(failing)
            below = max((size for size in self.running() if size < first), default=first)
            middle = axis.nearest((below + first) // 2)
            if middle in (below, first) or not self._try(middle):
                break
            failing = self._failed()
        return self._failed()

    def _try(self, size: int) -> bool:
        """Try it alone, and with the other axes as long, as the model may need. Was it tried?"""
        alike = self.space.near(dict.fromkeys(self.working, size), [self.symbol])
        for sizes in filter(None, (self._alone(size), alike)):
            if size not in self.running() and all(sizes != each.sizes for each in self.attempts):
                self.probe(sizes)
        return size in self.running() or size in self._failed()

    def _alone(self, size: int) -> Point | None:
        return self.space.near(self.working | {self.symbol: size}, [self.symbol])

    def _failed(self) -> dict[int, Attempt]:
        running = self.running()
        suspects = (each for each in self.attempts if each.sizes[self.symbol] not in running)
        return {
            attempt.sizes[self.symbol]: attempt
            for attempt in suspects
            if attempt.sizes == self._alone(attempt.sizes[self.symbol])
        }


def _pattern(axis: Axis, running: set[int], failing: set[int]) -> str:
    """What the sizes that ran have in common, if that sets them apart from the others."""
    low, high = min(running), max(running)
    parts = [f"from {low}"] if min(failing) < low else []
    between = {size for size in failing if low < size < high}
    if between:
        periods = range(2 * axis.multiple, _LONGEST_PERIOD * axis.multiple + 1, axis.multiple)
        for period in periods:
            remainders = {size % period for size in running}
            if remainders.isdisjoint(size % period for size in between):
                break
        else:
            return ""
        if len(remainders) > min(_MOST_LISTED, len(running) - 1):
            return ""
        parts.append(f"where {axis.name} % {period} is {' or '.join(map(str, sorted(remainders)))}")
        failing = {size for size in failing if size % period in remainders}
    if any(size > high for size in failing):
        parts.append(f"up to {high}")
    return f"; it ran only {', '.join(parts)}" if parts else ""
