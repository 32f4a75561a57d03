"""The usual call on a CPU tensor. The kernel reads it, and comes here only for a gradient."""

from functools import lru_cache
from typing import Any

from torch import Tensor, is_grad_enabled

from anypad import kernel
from anypad.arrays import SHORTCUTS
from anypad.arrays.tensors.hooks import FORWARD_LEVEL, forward_mode
from anypad.arrays.tensors.memory import PLAIN_TYPES, SIGNS_OF_WATCHING, is_watched
from anypad.arrays.tensors.native import with_gradient
from anypad.core.arguments import parse_pad
from anypad.core.spec import PadSpec
from anypad.kernel import fallback


def register() -> None:
    kernel.use_shortcut(
        PLAIN_TYPES,
        SIGNS_OF_WATCHING,
        forward_mode,
        FORWARD_LEVEL,
        is_watched,
        _record,
        fallback.decline,
    )
    SHORTCUTS.update(dict.fromkeys(PLAIN_TYPES, kernel.try_pad_tensor))


def _record(
    x: Tensor, y: Tensor, widths: Any, mode: str, axes: Any, interior: int, as_torch: bool
) -> Any:
    if not is_grad_enabled():
        return y
    if as_torch:
        widths = {-1 - i // 2: (widths[i], widths[i + 1]) for i in range(0, len(widths), 2)}
    return with_gradient(x, y, _spec(x.ndim, widths, mode, axes, interior))


def _spec(rank: int, widths: Any, mode: str, axes: Any, interior: int) -> PadSpec:
    # The kernel has accepted these arguments, so equal ones mean the same pad.
    by_axis = type(widths) is dict
    key = rank, tuple(widths.items()) if by_axis else widths, by_axis, mode, axes, interior
    try:
        return _parsed(*key)
    except TypeError:  # a list has no hash
        return _parsed.__wrapped__(*key)


@lru_cache(maxsize=256)
def _parsed(rank: int, widths: Any, by_axis: bool, mode: str, axes: Any, interior: int) -> PadSpec:
    return parse_pad(rank, dict(widths) if by_axis else widths, mode, 0, axes, interior)[0]
