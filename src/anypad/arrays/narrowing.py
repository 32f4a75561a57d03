"""Find the few elements that a cropping pad reads, so that a tile of a vast array is cheap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, assert_never

from anypad.core.fills import fill_shape, reshaped_fill, shape_of_fill
from anypad.core.sizes import Size, is_known
from anypad.core.spec import AxisPad, PadSpec

Join = Callable[[list[Any], int], Any]
Run = tuple[int, int]


@dataclass(frozen=True)
class Narrowed:
    """A pad in two steps: read some runs of each axis and join them, and then pad those."""

    runs: dict[int, list[Run]]
    """The start and stop of each run, for the axes that are not read whole."""
    spec: PadSpec
    shape: tuple[Size, ...]

    def read(self, x: Any, join: Join, index: tuple[slice, ...] = ()) -> Any:
        """The runs of `x`, by plain slices. `join` concatenates parts along an axis."""
        axis = len(index)
        if axis == len(self.shape):
            return x[index]
        slices = [slice(*run) for run in self.runs.get(axis, [(None, None)])]
        parts = [self.read(x, join, (*index, each)) for each in slices]
        return join(parts, axis) if len(parts) > 1 else parts[0]


def narrow(spec: PadSpec, shape: Sequence[Size]) -> Narrowed:
    """`spec` must have a result. An axis whose sizes are not known is left as it is."""
    runs, pads, lengths = {}, [], list(shape)
    for pad in spec.axes:
        length = shape[pad.axis]
        if is_known(length, pad.before, pad.after) and min(pad.before, pad.after) < 0:
            runs[pad.axis], pad = _narrow_axis(pad, length)
            lengths[pad.axis] = sum(stop - start for start, stop in runs[pad.axis])
        pads.append(pad)
    return Narrowed(runs, PadSpec(tuple(pads)), tuple(lengths))


def pinned(value: Any, dtype: Any, spec: PadSpec, shape: Sequence[Size], narrowed: Narrowed) -> Any:
    """A user's fill in a form that falls on the same axes of the narrowed data."""
    given = shape_of_fill(value, dtype)
    wanted = fill_shape(given, spec, shape)
    if wanted == fill_shape(given, narrowed.spec, narrowed.shape):
        return value
    return reshaped_fill(value, wanted)


def _narrow_axis(pad: AxisPad, length: int) -> tuple[list[Run], AxisPad]:
    count = pad.output_length(length)
    if count == 0:
        return [(0, 0)], replace(pad, before=0, after=0)
    start, stop = (0, length) if pad.mode == "constant" else pad.window(length)
    runs, first = _runs(pad, stop - start, -pad.before - start, count)
    kept = pad.spread(sum(high - low for low, high in runs))
    rest = replace(pad, before=-first, after=first + count - kept, crop_first=False)
    return [(start + low, start + high) for low, high in runs], rest


def _runs(pad: AxisPad, size: int, first: int, count: int) -> tuple[list[Run], int]:
    """What `count` positions from `first` read of a window, and where in that they begin."""
    last = first + count - 1
    match pad.mode:
        case "constant":
            if last < 0 or first >= pad.spread(size) or size == 0:
                return [(0, 0)], _clip(first, -count, 0)
            step = pad.interior + 1
            low, high = max(first // step, 0), min(-(-last // step), size - 1)
            return [(low, high + 1)], first - low * step
        case "edge":
            low, high = _clip(first, 0, size - 1), _clip(last, 0, size - 1)
            return [(low, high + 1)], first - low if low < high else 0
        case "wrap":
            first %= size
            if count >= size:
                return [(0, size)], first
            over = first + count - size
            if over > 0:
                return [(first, size), (0, over)], 0
            return [(first, first + count)], 0
        case "reflect" | "symmetric":
            return _mirrored_run(size, first, count, repeats=1 if pad.mode == "symmetric" else 0)
        case _:
            assert_never(pad.mode)


def _mirrored_run(size: int, first: int, count: int, repeats: int) -> tuple[list[Run], int]:
    """A mirror goes back and forth, so it reads one run, which reaches any end that it turns at.

    `repeats` is 1 if it repeats the element at each end, and 0 if not.
    """
    half = size - 1 + repeats
    if half == 0:
        return [(0, 1)], 0
    first %= 2 * half
    last = first + count - 1

    def source(position: int) -> int:
        return min(position % (2 * half), (-repeats - position) % (2 * half))

    turns = [source(turn) for turn in (half, 2 * half, 3 * half) if first < turn <= last]
    read = [source(first), source(last), *turns]
    offset = source(first) - min(read)
    return [(min(read), max(read) + 1)], offset if first < half else -repeats - offset


def _clip(number: int, low: int, high: int) -> int:
    return min(max(number, low), high)
