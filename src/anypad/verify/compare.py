"""Compare one output with the expected one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.verify.tolerance import allowance, may_round, widened


def difference(got: Any, want: Any, share: float, factor: float = 1) -> str:
    """The first difference beyond `factor` times the tolerance `share`, in words, or nothing."""
    if isinstance(want, list | dict):
        return _sequence_difference(got, want, share)
    got, want = np.asarray(got), np.asarray(want)
    if want.dtype == object:
        got = got.astype(object)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    with np.errstate(all="ignore"):
        both_nan = (got != got) & (want != want)
        same = (got == want) | both_nan
        if share and may_round(want) and not same.all():
            distance = abs(widened(got) - widened(want))
            same |= np.isfinite(distance) & (distance <= factor * allowance(want, share))
    if same.all():
        return ""
    index = np.unravel_index(np.argmin(same), same.shape)
    return f"has {got[index]!s} at {[int(i) for i in index]}, not {want[index]!s}"


def retyped(got: NDArray[Any], want: NDArray[Any]) -> NDArray[Any]:
    """Bring a result to the expected type, for a target that has few types and no 0-d arrays.

    No cast here hides a difference.
    """
    if not want.ndim and got.shape == (1,):
        got = got.reshape(())
    with np.errstate(all="ignore"):
        cast = got.astype(want.dtype)
    return cast if "float" in want.dtype.name or (cast == got).all() else got


def _sequence_difference(got: Any, want: list[Any] | dict[Any, Any], share: float) -> str:
    if isinstance(want, dict) and isinstance(got, dict):
        got, want = [got.get(key) for key in want], list(want.values())
    if not isinstance(got, list) or len(got) != len(want):
        return f"is no sequence of {len(want)}"
    found = (difference(have, wanted, share) for have, wanted in zip(got, want, strict=True))
    return next(filter(None, found), "")
