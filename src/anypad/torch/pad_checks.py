"""Check a pad module's arguments as it is built, before the data's rank and type are known."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from anypad.core.arguments import is_sequence, parse_pad
from anypad.core.errors import PadError, brief
from anypad.core.fills import cast_fill

_MOST_AXES = 64


def check_pad(widths: Any, mode: Any, value: Any, axes: Any, interior: Any) -> None:
    """Raise what `anypad.pad` would raise for data of any rank."""
    errors = []
    for rank in _possible_ranks(widths, mode, axes):
        try:
            fills = parse_pad(rank, widths, mode, value, axes, interior)[1]
        except (PadError, TypeError) as error:
            errors.append(error)
        else:
            for fill in fills:
                check_fill(fill)
            return
    raise errors[0]  # that of the likeliest rank


def check_fill(value: Any, single: bool = False) -> None:
    """Refuse what is no fill for any type of data. With `single`, refuse a colour too."""
    if single and (isinstance(value, list | tuple) or math.prod(getattr(value, "shape", ())) != 1):
        raise TypeError(f"value must be one number, not {brief(value)}; Pad takes a colour")
    if isinstance(value, list | tuple):
        for entry in value:
            check_fill(entry)
    elif not isinstance(value, Tensor):
        cast_fill(value, np.dtype(complex))


def _possible_ranks(widths: Any, mode: Any, axes: Any) -> list[int]:
    """The ranks of data that the arguments might fit, the likeliest first."""
    has_pair_per_axis = is_sequence(widths) and (not len(widths) or any(map(is_sequence, widths)))
    if axes is None and has_pair_per_axis:
        return [len(widths)]
    if axes is None and is_sequence(mode):
        return [len(mode)]
    # Which axes coincide, as 3 and -1 may, depends on the rank.
    return list(range(_MOST_AXES, 0, -1))
