"""The inputs to try, each with what the original model makes of it. For a worker process.

A run of the reference shows each pad's widths. Sizes are kept for as long as they bring new
ones, so each remainder is met without reading the arithmetic that makes it.
"""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anypad.onnx_graph import files
from anypad.onnx_graph.analysis.ranges import Ranges
from anypad.onnx_graph.reference import graphs
from anypad.onnx_graph.reference.evaluator import Reference, Trace, UnsupportedError
from anypad.onnx_graph.reference.pad import TooWideError
from anypad.onnx_graph.verification.gaps import Attempt, Gap, find_gaps
from anypad.onnx_graph.verification.inputs import Daring, Input, Use, make_up, read_inputs
from anypad.onnx_graph.verification.runtimes import Feed
from anypad.verify.worker import Failure

_ALWAYS = 17
"""So many sizes in a row are always tried: each remainder to 16."""
_MOST = 96
_LARGEST_STEP = 5000
_MOST_ELEMENTS = 2**22
_MOST_BYTES = 2**28
_SECONDS_FOR_ALWAYS, _SECONDS_FOR_MORE = 20, 5


@dataclass(frozen=True)
class Trial:
    label: str
    """Such as `n=5`."""
    sizes: dict[str, int]
    feed: Feed
    trace: Trace


def given_trials(model: files.Loaded, feeds: Sequence[Feed]) -> Iterator[Trial]:
    reference = Reference(model)
    for number, feed in enumerate(feeds, 1):
        yield Trial(f"given input {number}", {}, feed, reference.run(feed))


def made_up_trials(
    model: files.Loaded, ranges: Ranges, overrides: bool, narrow: bool = False
) -> Iterator[Trial | Gap]:
    """The trials, and then the sizes at which the original failed.

    `overrides` says that the target lets a feed replace an initializer, and `narrow` that values
    must fit in 32 bits.
    """
    search = _Search(model, ranges, overrides, narrow)
    first = search.smallest()
    yield first
    seen, held, started = set(_signs(first)), 0, time.process_time()
    sizes_seen, kept = {tuple(first.sizes.values())}, 1
    for turn, step in enumerate(search.steps(first), 1):
        budget = _SECONDS_FOR_ALWAYS if turn <= _ALWAYS + 2 else _SECONDS_FOR_MORE
        # Processor time, so that a busy machine tries the same sizes as an idle one.
        late = kept > 2 and time.process_time() - started > budget
        if late or kept == _MOST or held > _MOST_BYTES:
            break
        if trial := search.near(first, step, turn):
            signs, sizes = set(_signs(trial)), tuple(trial.sizes.values())
            new_size = sizes not in sizes_seen and turn <= _ALWAYS + 2
            if turn < 3 or new_size or signs - seen:
                seen |= signs
                sizes_seen.add(sizes)
                kept += 1
                arrays = *trial.feed.values(), *trial.trace.outputs
                held += sum(getattr(array, "nbytes", 0) for array in arrays)
                yield trial
    yield from search.ends(first)
    yield from find_gaps(search.attempts, first.sizes, ranges, search.probe)


def _signs(trial: Trial) -> Iterator[Any]:
    """What sets one trial apart from another: the order of its size, and its pads' widths."""
    yield max(trial.sizes.values(), default=0).bit_length()
    for place, calls in trial.trace.calls.items():
        for call in calls:
            for pad in call.spec.axes:
                # Widths that follow the length are new at every size; their ratio is not.
                length = call.shape[pad.axis]
                sides = [(min(w, 64), min(w // max(length, 1), 2)) for w in (pad.before, pad.after)]
                yield place, pad.axis, *sides


class _Search:
    def __init__(self, model: files.Loaded, ranges: Ranges, overrides: bool, narrow: bool) -> None:
        self._reference = Reference(model)
        self._ranges, self._narrow = ranges, narrow
        self.attempts: list[Attempt] = []
        self._exact = graphs.only_moves(model.proto.graph)
        self._inputs = [
            value
            for value in read_inputs(model.proto)
            if not value.default or (overrides and value.use in (Use.WIDTHS, Use.AXES))
        ]
        self._shapes = [_shape(value) for value in self._inputs]
        inner = {dim for shape in self._shapes for dim in shape[1:] if dim in ranges}
        self._batches = set(ranges) - inner if inner else set()
        self._rejection = f"its smallest input has over {_MOST_ELEMENTS * 64:,} elements"
        self._limit = _MOST_ELEMENTS * 64

    def smallest(self) -> Trial:
        """The first size that the original takes, found by doubling and then halving."""
        rejected, tried = -1, []
        lowest = max((sizes.low for sizes in self._ranges.values()), default=0)
        # If no power of two will do, the model may want a multiple of another number.
        for size in (0, *(2**power for power in range(1, 18)), *range(lowest, lowest + 64)):
            if (sizes := self._alike(size)) not in tried and (trial := self._attempt(sizes, 0)):
                break
            rejected = size
            tried.append(sizes)
        else:
            raise UnsupportedError(f"it rejects every made-up input ({self._rejection})")
        while size - rejected > 1:
            if smaller := self._attempt(self._alike(middle := (size + rejected) // 2), 0):
                size, trial = middle, smaller
            else:
                rejected = middle
        self._limit = max(_MOST_ELEMENTS, 8 * self._elements(trial.sizes))
        return trial

    def steps(self, first: Trial) -> Iterator[int]:
        """How many sizes above the smallest each further attempt lies."""
        if all(each.low == each.high for each in self._ranges.values()):
            varied = any(v.use is not Use.DATA or v.dtype.kind in "biu" for v in self._inputs)  # type: ignore[union-attr]
            yield from [0] * (_ALWAYS if varied else 2)
            return
        yield from range(1, _ALWAYS)
        # A model may take only multiples of its smallest size.
        counts = [size // self._ranges[name].multiple for name, size in first.sizes.items()]
        yield from (max(counts) * times for times in (1, 2))
        ends = [(r.high - r.low) // r.multiple for r in self._ranges.values() if r.high < math.inf]
        yield int(max(ends, default=2 * _ALWAYS))
        step = _ALWAYS
        while step < _LARGEST_STEP:
            yield step
            step += 1 if step < 64 else step // 12 | 1

    def near(self, first: Trial, step: int, turn: int) -> Trial | None:
        """A trial `step` above the first. Axes differ in size if they may, to show a swap."""
        calls = itertools.chain(*first.trace.calls.values())
        if any(pad.axis == 0 for call in calls for pad in call.spec.active):
            self._batches.clear()
        tried = []
        for batch, apart in ((turn % 3, 1), (0, 0), (step, 0)):
            growth = itertools.count(step, apart)
            sizes = {
                name: self._above(name, size, batch if name in self._batches else next(growth))
                for name, size in first.sizes.items()
            }
            if sizes not in tried and (trial := self._attempt(sizes, turn)):
                return trial
            tried.append(sizes)
        return None

    def ends(self, first: Trial) -> Iterator[Trial]:
        """A trial at each end of a stated range that no attempt has met."""
        for name, each in self._ranges.items():
            for end in (each.low, each.high) if each.high < math.inf else ():
                met = any(attempt.sizes[name] == end for attempt in self.attempts)
                if not met and (trial := self._attempt(first.sizes | {name: int(end)}, 0)):
                    yield trial

    def probe(self, sizes: dict[str, int]) -> None:
        self._attempt(sizes, 0)

    def _alike(self, size: int) -> dict[str, int]:
        return {
            name: sizes.nearest(min(size, 1) if name in self._batches else size)
            for name, sizes in self._ranges.items()
        }

    def _above(self, name: str, size: int, count: int) -> int:
        return self._ranges[name].nearest(size + count * self._ranges[name].multiple)

    def _elements(self, sizes: dict[str, int]) -> int:
        return sum(
            math.prod(sizes[dim] if isinstance(dim, str) else dim for dim in shape)
            for shape in self._shapes
        )

    def _attempt(self, sizes: dict[str, int], turn: int) -> Trial | None:
        if self._elements(sizes) > self._limit:
            return None
        try:
            trial = self._run(sizes, turn)
        except TooWideError as error:
            self._rejection = str(error)
            return None
        self.attempts.append(Attempt(sizes, "" if trial else self._rejection))
        return trial

    def _run(self, sizes: dict[str, int], turn: int) -> Trial | None:
        label = ", ".join(f"{name}={size}" for name, size in sizes.items())
        fallback = None
        for daring in list(Daring)[turn % 3 == 2 :]:
            feed = {
                value.name: make_up(value, sizes, turn, daring, self._exact, self._narrow)
                for value in self._inputs
                if not value.default or (turn % 2 and daring is not Daring.TAME)
            }
            try:
                trace = self._reference.run(feed)
            except (UnsupportedError, TooWideError):
                raise
            except Exception as error:
                self._rejection = Failure.of(error).message
                continue
            operands = [f"{v.name}={feed[v.name].tolist()}" for v in self._operands(feed)]
            trial = Trial(", ".join(filter(None, [label, *operands])), sizes, feed, trace)
            # NaN equals NaN whatever went wrong before it.
            if not any(np.any(x != x) for x in trace.outputs):
                return trial
            fallback = fallback or trial
        return fallback

    def _operands(self, feed: Feed) -> list[Input]:
        return [v for v in self._inputs if v.use in (Use.WIDTHS, Use.AXES) and v.name in feed]


def _shape(value: Input) -> tuple[int | str, ...]:
    if value.dtype is None or value.shape is None:
        raise UnsupportedError(f"input {value.name!r} is no tensor of a known rank")
    return value.shape
