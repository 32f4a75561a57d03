"""Whether a result is the expected one, up to the rounding of its precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.verify.tolerance import QUANTIZED


def retyped(got: NDArray[Any], want: NDArray[Any]) -> NDArray[Any]:
    """From a target that has few types and no 0-d arrays. No cast here hides a difference."""
    if not want.ndim and got.shape == (1,):
        got = got.reshape(())
    with np.errstate(all="ignore"):
        cast = got.astype(want.dtype)
    return cast if "float" in want.dtype.name or (cast == got).all() else got


def difference(got: Any, want: Any, share: float) -> str:
    """The first difference in words, or nothing."""
    if isinstance(want, list | dict):
        if isinstance(want, dict) and isinstance(got, dict):
            got, want = [got.get(key) for key in want], list(want.values())
        if not isinstance(got, list) or len(got) != len(want):
            return f"is no sequence of {len(want)}"
        return next(filter(None, map(difference, got, want, [share] * len(want))), "")
    got, want = np.asarray(got), np.asarray(want)
    if want.dtype == object:
        got = got.astype(object)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    with np.errstate(all="ignore"):
        same = (got == want) | ((got != got) & (want != want))
        name = want.dtype.name
        if share and not same.all() and ("float" in name or "complex" in name or "int8" in name):
            a, b = (x.astype(np.complex128 if x.dtype.kind == "c" else float) for x in (got, want))
            same |= np.isfinite(b) & (abs(a - b) <= share * _scale(abs(b), share))
    if same.all():
        return ""
    index = np.unravel_index(np.argmin(same), same.shape)
    return f"has {got[index]!s} at {[int(i) for i in index]}, not {want[index]!s}"


def typical(values: NDArray[Any]) -> float:
    """The median magnitude. A large fill counts once, or it would excuse any error beside it."""
    sizes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(np.median(sizes)) if sizes.size else 1.0


def _scale(magnitudes: NDArray[Any], share: float) -> Any:
    if share == QUANTIZED:  # A result moves by a whole step, which the largest value sets.
        return magnitudes[np.isfinite(magnitudes)].max(initial=0)
    return magnitudes + typical(magnitudes)
