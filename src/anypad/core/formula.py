"""Define a pad, one element at a time. It is slow, and all else is tested against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from anypad.core.spec import AxisPad, PadSpec


@dataclass(frozen=True)
class Filled:
    """An output element that takes the fill in this slot."""

    slot: int


def source(pad: AxisPad, length: int, index: int) -> int | Filled:
    """Where output element `index` of one axis comes from."""
    position = index - pad.before
    pad = pad.side(0 if position < 0 else 1)
    start, stop = pad.window(length)
    offset, size = position - start, stop - start
    match pad.mode:
        case "constant":
            if position >= 0 and position >= pad.spread(length):
                return Filled(pad.fills[1])
            element, gap = divmod(position, pad.interior + 1)
            return Filled(pad.fills[0]) if position < 0 or gap else int(element)
        case "edge":
            offset = min(max(offset, 0), size - 1)
        case "wrap":
            offset %= size
        case "reflect":
            period = max(2 * size - 2, 1)
            offset = min(offset % period, -offset % period)
        case "symmetric":
            offset = min(offset % (2 * size), (-1 - offset) % (2 * size))
        case _:
            assert_never(pad.mode)
    return int(start + offset)


def pad_by_formula(x: NDArray[Any], spec: PadSpec, fills: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """`fills` have the data's dtype, and broadcast against it."""
    spec.output_shape(x.shape)
    result = x.copy()
    for pad in spec.active:
        length = x.shape[pad.axis]
        shape = list(result.shape)
        shape[pad.axis] = pad.output_length(length)
        data, result = result, np.empty(shape, x.dtype)
        lead = (slice(None),) * pad.axis
        for index in range(shape[pad.axis]):
            origin = source(pad, length, index)
            result[(*lead, slice(index, index + 1))] = (
                fills[origin.slot]
                if isinstance(origin, Filled)
                else data[(*lead, slice(origin, origin + 1))]
            )
    return result
