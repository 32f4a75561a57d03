"""The findings that a user who knows better can clear, by name."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

from anypad.core.errors import PadError, brief
from anypad.lowering.target import RUNS, Verdict
from anypad.onnx_graph.backend import NARROW_16, NARROW_64
from anypad.onnx_graph.frozen import FROZEN

Accept: TypeAlias = str | Iterable[str] | None
FAILING_SIZES = "failing-sizes"
NAMES = (*FROZEN, NARROW_64, NARROW_16, FAILING_SIZES)


def parse_accept(accept: Accept) -> tuple[str, ...]:
    names = (accept,) if isinstance(accept, str) else tuple(accept or ())
    for name in names:
        if name not in NAMES:
            raise PadError(f"no finding is named {brief(name)}; the names are {', '.join(NAMES)}")
    return names


class Acceptance:
    """Clears the accepted findings of one report, and remembers which it met."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self._met: set[str] = set()

    def weigh(self, verdict: Verdict) -> Verdict:
        if verdict.name in self.names:
            self._met.add(verdict.name)
            return RUNS
        if not verdict.name:
            return verdict
        return replace(verdict, reason=f"{verdict.reason} (--accept {verdict.name} clears this)")

    @property
    def met(self) -> tuple[str, ...]:
        return tuple(name for name in NAMES if name in self._met)

    @property
    def notes(self) -> tuple[str, ...]:
        return noted(self.met)


def noted(names: tuple[str, ...]) -> tuple[str, ...]:
    return (f"Accepted by the user, and not proved: {', '.join(names)}.",) if names else ()
