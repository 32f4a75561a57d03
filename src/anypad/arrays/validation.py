"""Check fills, `out` and sizes known only at run time, in the ways that every library shares."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np

from anypad.core.errors import PadError
from anypad.core.sizes import Arithmetic, Size, is_known
from anypad.core.spec import PadSpec


class Asserting(Protocol):
    """The arithmetic of a library whose graphs have sizes that are known only at run time."""

    def asserted(self, size: Size, margin: Size, problem: str) -> Size:
        """`size`, which is 0 or more, in a graph that now fails wherever `margin` is negative."""


def required(size: Size, margin: Size, problem: str, sizes: Arithmetic) -> Size:
    """`size`, with an assertion in the graph unless `margin` is proved to be 0 or more."""
    if sizes.proves(0, margin):
        return size
    if is_known(margin):
        raise PadError(problem)
    return cast(Asserting, sizes).asserted(size, margin, problem)


def lengths_that_suffice(
    spec: PadSpec, shape: Sequence[Size], sizes: Arithmetic
) -> tuple[Size, ...]:
    """`shape`, in a graph that checks of each crop what `PadSpec.output_shape` checks at once."""
    lengths = list(shape)
    for pad in spec.active:
        length, widths = shape[pad.axis], (pad.before, pad.after)
        if is_known(length, *widths) or all(sizes.proves(0, width) for width in widths):
            continue
        count = pad.output_length(length, sizes)
        margins = [count]
        start, stop = pad.window(length, sizes)
        for mode, width in zip(pad.modes, widths, strict=True):
            if mode != "constant" and not sizes.proves(width, 0):
                # The window has an element, or else the result or this border has none.
                margins.append(sizes.maximum(stop - start - 1, -sizes.minimum(count, width)))
        for margin in margins:
            length = required(length, margin, f"axis {pad.axis} is cropped too far", sizes)
        lengths[pad.axis] = length
    return tuple(lengths)


def type_name(dtype: Any) -> str:
    """NumPy's name for a type of any library."""
    name = getattr(dtype, "name", None)
    return name if isinstance(name, str) else str(dtype).rpartition(".")[2]


def named_dtype(dtype: Any) -> np.dtype[Any]:
    """NumPy's type of the same name."""
    if isinstance(dtype, np.dtype):
        return dtype
    name = type_name(dtype)
    if name not in np.sctypeDict:
        import_module("ml_dtypes")  # teaches NumPy the names of the narrow floats
    return np.dtype(name)


def nests(value: Any, is_array: Callable[[Any], bool]) -> bool:
    """Whether it is a list that holds such an array, at any depth."""
    if not isinstance(value, list | tuple):
        return False
    return any(is_array(entry) or nests(entry, is_array) for entry in value)


def stacked_fill(
    value: Any, to_array: Callable[[Any], Any], stack: Callable[[list[Any]], Any]
) -> Any:
    """Nested lists as one array. Each entry is cast alone: their common type might round one."""
    if isinstance(value, list | tuple):
        return stack([stacked_fill(entry, to_array, stack) for entry in value])
    return to_array(value)


def check_unread_fill(given: np.dtype[Any], wanted: np.dtype[Any]) -> None:
    """Refuse a cast that is exact for some values only, of a fill whose value is not known yet."""
    rounds = wanted.kind == "c" or ("float" in wanted.name and given.kind != "c")
    if not (rounds or np.can_cast(given, wanted, "safe")):
        raise PadError(
            f"the value has type {given} and is not known until run time, so it may not fit "
            f"{wanted}; cast it to {wanted} first"
        )


def check_out(out: Any, shape: Sequence[Size], dtype: Any, device: Any) -> None:
    if (tuple(out.shape), out.dtype, out.device) != (tuple(shape), dtype, device):
        raise PadError(
            f"out must have shape {tuple(shape)} and type {dtype} on {device}, "
            f"not {tuple(out.shape)} and {out.dtype} on {out.device}"
        )
