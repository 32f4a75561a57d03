"""How far a result may differ from the reference.

Each precision has a share that is always allowed, since runtimes add up in different orders. A
model that rounds more than that gets a wider one, from the reference's own rounding error: the
distance between its results and those of a run in higher precision.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

EXACT = 0.0
ROUNDED = 2**-11
"""For data that is only moved, through 16-bit floats."""
FLOAT = 0.001
HALF = 0.02
QUANTIZED = 0.05
"""A share of the output's largest magnitude, which sets the step between its values."""

MARGIN = 4
"""A runtime may differ by so many times the reference's own largest rounding error."""
MARGIN_IN_FLOAT32 = 16
"""There the order of a long sum decides the error, and torch's order is a careful one."""
WIDEST = 0.5
"""A tolerance checks nothing once it lets a typical element be off by this share of itself."""


def share_for(moves_only: bool, half: bool, quantized: bool = False) -> float:
    """The tolerance for a model, by whether it only moves data and by its precision."""
    if moves_only:
        return ROUNDED if half else EXACT
    if quantized:
        return QUANTIZED
    return HALF if half else FLOAT


def may_round(array: NDArray[Any]) -> bool:
    """Whether a tolerance applies to this type. Integers of over 8 bits must be equal."""
    return any(kind in array.dtype.name for kind in ("float", "complex", "int8"))


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """The array in a type that holds the difference of any two elements."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def allowance(want: NDArray[Any], share: float) -> Any:
    """How far each element may differ."""
    magnitudes = abs(widened(want))
    if share == QUANTIZED:
        return share * magnitudes[np.isfinite(magnitudes)].max(initial=0)
    return share * (magnitudes + typical(magnitudes))


def typical(values: NDArray[Any]) -> float:
    """The median magnitude. A large fill counts once, or it would excuse any error beside it."""
    magnitudes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(np.median(magnitudes)) if magnitudes.size else 1.0


def factor_for_rounding(coarse: Any, fine: Any, share: float) -> float:
    """How many times `share` an output needs, given the reference's result at two precisions."""
    comparable = isinstance(coarse, np.ndarray) and np.shape(fine) == coarse.shape
    if not comparable or not may_round(coarse):
        return 1
    with np.errstate(all="ignore"):
        errors = abs(widened(coarse) - widened(fine)) / allowance(coarse, share)
        # The finer run may use a fill, such as its own lowest number, that has no coarse form.
        has_coarse_form = np.isfinite(widened(fine.astype(coarse.dtype)))
    largest = errors[np.isfinite(errors) & has_coarse_form].max(initial=0)
    margin = MARGIN_IN_FLOAT32 if share == FLOAT else MARGIN
    return max(1, margin * float(largest))


def widest_factor(want: Any, share: float) -> float:
    """The largest multiple of `share` that still checks this output."""
    if not isinstance(want, np.ndarray) or not may_round(want):
        return 1
    magnitudes = abs(widened(want))
    usual = typical(magnitudes)
    scale = allowance(want, share) if share == QUANTIZED else 2 * share * usual
    return max(1, WIDEST * usual / float(scale)) if scale else 1


def describe(share: float, factor: float = 1) -> str:
    """The tolerance, as a note for a report."""
    if share == EXACT:
        return "The model only moves data, so it must match exactly."
    if share == ROUNDED:
        return "The model only moves data, so it must match but for rounding to 16 bits."
    amount = f"{share * factor:.2g}"
    if share == QUANTIZED:
        note = f"An output may differ by {amount} of its largest magnitude."
    else:
        note = (
            f"An element may differ by {amount} of its own magnitude plus the output's median one."
        )
    if factor > 1:
        note += f" That is wider than the usual {share:g}, for the model's own rounding error."
    return note
