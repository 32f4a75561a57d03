"""Run the reference at the chosen sizes, to learn the right outputs for each."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from anypad.sizes.prover import Point
from anypad.verify.failing_sizes import Attempt, FailingSizes, find_failing_sizes
from anypad.verify.inputs import Use, made_up_calls
from anypad.verify.reference import Reference, Trial
from anypad.verify.runtime import Call
from anypad.verify.sizes import Planner
from anypad.verify.worker import Failure

_MOST_NAMED = 4
_LARGEST_START = 2**17
# The limits of a sweep. Its time is processor time, so a busy machine tries the same sizes.
_MOST_BEYOND_THE_ROW = 79
_MOST_BYTES = 2**28
_SECONDS_FOR_THE_ROW = 20
_SECONDS_FOR_MORE = 5


class Scope(Enum):
    """Which inputs are made up."""

    NONE = auto()
    CAPTURE = auto()
    """Only what checks a capture: each path through the merged branches, and sizes 0 and 1."""
    ALL = auto()


@dataclass
class Survey:
    """What a search found beside its trials."""

    notes: list[str] = field(default_factory=list)
    failing: list[FailingSizes] = field(default_factory=list)
    too_large: Point | None = None
    """The top of the range, if it could not be tried."""
    named: list[Trial] = field(default_factory=list)
    """Trials at sizes where a finding already says that the model is wrong."""
    outside: list[Call] = field(default_factory=list)
    """Calls at sizes that were not declared."""


def find_trials(
    reference: Reference, given: Sequence[Call], scope: Scope, outside: bool = False
) -> Iterator[Trial | Survey | Failure]:
    """The trials and then a survey, or else a failure that says why nothing can be verified."""
    for call in given:
        result = reference.run(call)
        if isinstance(result, Failure):
            yield Failure(f"it fails on {call.label}: {result.message}")
            return
        yield result
    if scope is Scope.ALL:
        yield from _Search(reference).everything(outside, alone=not given)
    elif scope is Scope.CAPTURE:
        yield from _Search(reference).of_the_capture()


class _Search:
    def __init__(self, reference: Reference) -> None:
        self._reference, self._space = reference, reference.space()
        self._attempts: list[Attempt] = []
        self._kept: list[Point] = []
        self._turns = itertools.count(1)
        self._rejection = "its smallest input is too large to make up"

    def everything(self, outside: bool, alone: bool) -> Iterator[Trial | Survey | Failure]:
        """`alone` says that there are no given calls to compare, should none be made up."""
        first = self._smallest()
        if first is None:
            if alone:
                yield Failure(f"it rejects every made-up input ({self._rejection})")
            else:
                words = "fails at every size that was tried"
                yield Survey(failing=[FailingSizes(words, self._rejection, {}, promised=True)])
            return
        start = dict(first.call.sizes)
        planner = Planner(self._space, start)
        self._kept.append(start)
        yield first
        yield from self._sweep(planner, first)
        yield from self._each(planner.corners())
        yield from self._each(planner.smallest_sizes())
        yield from self._each(planner.paths())
        yield from self._each(planner.remaining_cases(self._kept))

        def probe(sizes: Point) -> None:
            if planner.fits(sizes):
                self._attempt(sizes, 0)

        failing = list(find_failing_sizes(self._space, self._attempts, start, probe))
        named = [start | sizes for sizes in self._space.named[:_MOST_NAMED]]
        runs = (self._run(sizes, 0) for sizes in named if planner.fits(sizes))
        beyond = list(planner.outside()) if outside else []
        yield Survey(
            notes=planner.notes,
            failing=failing,
            too_large=planner.too_large,
            named=[each for each in runs if isinstance(each, Trial)],
            outside=[self._tamest_call(sizes) for sizes in beyond],
        )

    def of_the_capture(self) -> Iterator[Trial]:
        axes = self._space.axes
        start = self._space.near({symbol: axis.low for symbol, axis in axes.items()})
        if start is None:
            return
        # A path counts only at a size that the module takes, and the lowest may be too small.
        first = self._smallest() if self._space.branches else None
        planner = Planner(self._space, dict(first.call.sizes) if first else start)
        assumed_away = (sizes for sizes in planner.smallest_sizes() if min(sizes.values()) < 2)
        yield from self._each(itertools.chain(assumed_away, planner.paths()))

    def _smallest(self) -> Trial | None:
        """The first size that the reference takes, found by doubling and then halving."""
        lowest = max((axis.low for axis in self._space.axes.values()), default=0)
        powers = (2**power for power in range(1, _LARGEST_START.bit_length()))
        rejected = -1
        # If no power of two will do, the model may want a multiple of another number.
        for size in (0, *powers, *range(lowest, lowest + 64)):
            trial = self._attempt_alike(size)
            if trial is not None:
                break
            rejected = size
        else:
            return None
        while size - rejected > 1:
            middle = (size + rejected) // 2
            smaller = self._attempt_alike(middle)
            if smaller is None:
                rejected = middle
            else:
                size, trial = middle, smaller
        return trial

    def _attempt_alike(self, size: int) -> Trial | None:
        """Try every axis at about this size, but none past the example, which is known to run."""
        wish = {}
        for symbol, axis in self._space.axes.items():
            most = 1 if axis.batch else axis.example or size
            wish[symbol] = max(min(size, most), axis.low)
        sizes = self._space.near(wish)
        if sizes is None or any(sizes == attempt.sizes for attempt in self._attempts):
            return None
        if self._space.elements(sizes) > 64 * self._space.most_elements:
            return None
        return self._attempt(sizes, 0)

    def _sweep(self, planner: Planner, first: Trial) -> Iterator[Trial]:
        """Sizes in a row, and then those that are twice as large or give some pad a new width.

        So each remainder is met without reading the arithmetic that makes it.
        """
        batches = {symbol for symbol, axis in self._space.axes.items() if axis.batch}
        if any(pad.axis == 0 for _, run in _pad_runs(first) for pad in run.spec.active):
            batches.clear()
        row = self._space.sweep + 2
        seen, held, started = set(_novelties(first)), 0, time.process_time()
        for turn, step in enumerate(planner.sweep_steps(), 1):
            seconds = _SECONDS_FOR_THE_ROW if turn <= row else _SECONDS_FOR_MORE
            late = len(self._kept) > 2 and time.process_time() - started > seconds
            if late or held > _MOST_BYTES or len(self._kept) >= row + _MOST_BEYOND_THE_ROW:
                return
            for sizes in planner.above(step, turn, batches):
                due = turn < 3 or (turn <= row and sizes not in self._kept)
                if not due and _magnitude(sizes) in seen and not self._may_show_more(sizes):
                    break
                trial = self._attempt(sizes, turn)
                if trial is None:
                    continue
                novelties = set(_novelties(trial))
                if due or novelties - seen:
                    seen |= novelties
                    self._kept.append(sizes)
                    arrays = (*trial.call.inputs.values(), *trial.outputs)
                    held += sum(getattr(array, "nbytes", 0) for array in arrays)
                    yield trial
                break

    def _may_show_more(self, sizes: Point) -> bool:
        """Whether a run may show new widths: at a new size, or because values decide them."""
        steered = any(
            each.use is not Use.DATA or (each.dtype is not None and each.dtype.kind in "biu")
            for each in self._reference.inputs
        )
        return self._reference.shows_pads and (steered or sizes not in self._kept)

    def _each(self, points: Iterable[Point]) -> Iterator[Trial]:
        for sizes in points:
            trial = None if sizes in self._kept else self._attempt(sizes, next(self._turns))
            if trial is not None:
                self._kept.append(sizes)
                yield trial

    def _attempt(self, sizes: Point, turn: int) -> Trial | None:
        result = self._run(sizes, turn)
        if isinstance(result, Trial):
            self._attempts.append(Attempt(sizes, ""))
            return result
        self._rejection = result.message
        if not result.undecided:
            self._attempts.append(Attempt(sizes, result.message))
        return None

    def _run(self, sizes: Point, turn: int) -> Trial | Failure:
        """Run the reference on the widest values that it takes, and that give no NaN if any do."""
        result: Trial | Failure = Failure("no input could be made up")
        for call in made_up_calls(self._reference.inputs, sizes, self._space.label(sizes), turn):
            latest = self._reference.run(call)
            # NaN equals NaN, whatever went wrong before it.
            if isinstance(latest, Trial) and not any(np.any(y != y) for y in latest.outputs):
                return latest
            if isinstance(result, Failure):
                result = latest
            if isinstance(result, Failure) and result.undecided:
                break
        return result

    def _tamest_call(self, sizes: Point) -> Call:
        """A call with mild values, so that a runtime can refuse it only for its size."""
        *_, call = made_up_calls(self._reference.inputs, sizes, self._space.label(sizes), 0)
        return call


def _pad_runs(trial: Trial) -> Iterator[tuple[Any, Any]]:
    return ((place, run) for place, runs in trial.pads.items() for run in runs)


def _magnitude(sizes: Any) -> int:
    return int(max(sizes.values(), default=0)).bit_length()


def _novelties(trial: Trial) -> Iterator[Any]:
    """What sets one trial apart from another: the order of its size, and its pads' widths."""
    yield _magnitude(trial.call.sizes)
    for place, run in _pad_runs(trial):
        for pad in run.spec.axes:
            # Widths that follow the length are new at every size, but their ratio to it is not.
            length = max(run.shape[pad.axis], 1)
            sides = [(min(width, 64), min(width // length, 2)) for width in (pad.before, pad.after)]
            yield place, pad.axis, *sides
