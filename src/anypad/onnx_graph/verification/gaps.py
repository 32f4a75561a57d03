"""The sizes at which the original model fails, from the attempts to run it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from anypad.onnx_graph.analysis.ranges import Ranges
from anypad.sizes.ranges import Range

_MOST_PROBES = 40
_LONGEST_PERIOD = 64
_MOST_LISTED = 8


class Attempt(NamedTuple):
    sizes: dict[str, int]
    failure: str
    """Empty if the model ran."""


@dataclass(frozen=True)
class Gap:
    axes: tuple[str, ...]
    words: str
    message: str
    """The runtime's own, at the smallest of the sizes."""


def find_gaps(
    attempts: list[Attempt],
    working: dict[str, int],
    ranges: Ranges,
    probe: Callable[[dict[str, int]], None],
) -> Iterator[Gap]:
    """`working` are sizes that run. `probe` tries others, and adds to the attempts."""
    blamed: dict[str, set[int]] = {}
    for name in ranges:
        axis = _Axis(name, attempts, working, ranges, probe)
        if failing := axis.failing():
            blamed[name] = set(failing)
            pattern = _pattern(name, axis.running(), set(failing), ranges[name])
            total = len(failing) + len(axis.running())
            words = (
                f"the original fails at {len(failing)} of the {total} tried sizes of {name!r}, "
                f"first at {min(failing)}{pattern}"
            )
            yield Gap((name,), words, failing[min(failing)])
    ran = [attempt.sizes for attempt in attempts if not attempt.failure]
    for sizes, failure in attempts:
        if failure and sizes not in ran and not any(sizes[n] in blamed[n] for n in blamed):
            label = ", ".join(f"{name}={size}" for name, size in sizes.items())
            varied = tuple(name for name in ranges if sizes[name] != working[name])
            yield Gap(varied, f"the original fails at some combinations, such as {label}", failure)
            return


@dataclass(frozen=True)
class _Axis:
    name: str
    attempts: list[Attempt]
    working: dict[str, int]
    ranges: Ranges
    probe: Callable[[dict[str, int]], None]

    def running(self) -> set[int]:
        return {sizes[self.name] for sizes, failure in self.attempts if not failure}

    def failing(self) -> dict[int, str]:
        """The sizes that fail beside other axes that are known to work, with the cause."""
        suspects = {sizes[self.name] for sizes, _ in self.attempts} - self.running()
        for size in sorted(suspects)[:_MOST_PROBES]:
            self._try(size)
        # A model that runs up to some size fails first somewhere between two attempts.
        step = self.ranges[self.name].multiple
        while failing := self._failed():
            first = min(failing)
            below = max((size for size in self.running() if size < first), default=first)
            middle = (below + first) // 2 // step * step
            if middle <= below or not self._try(middle):
                break
        return self._failed()

    def _try(self, size: int) -> bool:
        """Whether it was tried: alone, and with the other axes as long, which may be their due."""
        alike = {name: sizes.nearest(size) for name, sizes in self.ranges.items()}
        for sizes in (self.working | {self.name: size}, alike):
            if size not in self.running() and all(sizes != each.sizes for each in self.attempts):
                self.probe(sizes)
        return size in self.running() or size in self._failed()

    def _failed(self) -> dict[int, str]:
        running = self.running()
        return {
            sizes[self.name]: failure
            for sizes, failure in self.attempts
            if sizes == self.working | {self.name: sizes[self.name]}
            and sizes[self.name] not in running
        }


def _pattern(name: str, running: set[int], failing: set[int], sizes: Range) -> str:
    """What the sizes that ran have in common, if that sets them apart from the others."""
    low, high = min(running), max(running)
    parts = [f"from {low}"] * (min(failing) < low)
    between = {size for size in failing if low < size < high}
    for period in range(2 * sizes.multiple, _LONGEST_PERIOD * sizes.multiple + 1, sizes.multiple):
        remainders = {size % period for size in running}
        if between and remainders.isdisjoint(size % period for size in between):
            if len(remainders) <= min(_MOST_LISTED, len(running) - 1):
                listed = " or ".join(map(str, sorted(remainders)))
                parts.append(f"where {name} % {period} is {listed}")
                failing = {size for size in failing if size % period in remainders}
                between = set()
            break
    parts += [f"up to {high}"] * any(size > high for size in failing)
    return "" if between or not parts else f"; it ran only {', '.join(parts)}"
