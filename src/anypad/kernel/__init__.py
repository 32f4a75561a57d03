"""The native kernel's Python face: arrays of plain bytes, a spec and an output buffer."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from numpy.typing import NDArray

from anypad.core.arguments import parse_integer
from anypad.core.spec import LARGEST_SIZE, MODES, PadSpec
from anypad.kernel import _native
from anypad.kernel._native import empty_like, try_pad, try_pad_tensor, try_stack, use_torch, view

__all__ = [
    "empty_like",
    "get_num_threads",
    "pad_gradient",
    "pad_into",
    "set_num_threads",
    "try_pad",
    "try_pad_tensor",
    "try_spec_tensor",
    "try_stack",
    "use_torch",
    "view",
]

_MOST_THREADS = 2**16
# The index of each type's real part in Real, in cpp/kernel.h.
_REALS = {
    "float16": 0,
    "bfloat16": 1,
    "float32": 2,
    "float64": 3,
    "complex32": 0,
    "complex64": 2,
    "complex128": 3,
}


def pad_into(
    x: NDArray[Any],
    spec: PadSpec,
    fills: Sequence[NDArray[Any]],
    out: NDArray[Any],
    on_torch: bool = False,
) -> None:
    """Write the pad of `x` to `out`, which must not overlap it. Only item sizes need agree.

    Each fill has one element, or the data's rank and length 1 on every padded axis. `on_torch`
    chooses torch's threads over anypad's own.
    """
    _native.pad_into(x, _pads(spec), tuple(fills), out, on_torch)


def try_spec_tensor(x: Any, spec: PadSpec, value: Any) -> Any:
    """A new CPU tensor, or None if the fill is unusual. The spec must have a result."""
    return _native.try_spec_tensor(x, _pads(spec), value, x.dtype)


def pad_gradient(
    grad: NDArray[Any], spec: PadSpec, out: NDArray[Any], on_torch: bool = False
) -> None:
    """Write to each element of `out` the sum of `grad` over the places that a pad copies it to.

    The 16-bit types are summed in float32. The bits are the same at any number of threads.
    """
    real = _REALS.get(grad.dtype.type.__name__)
    if real is None or not grad.dtype.isnative or out.dtype != grad.dtype:
        raise TypeError(
            f"a gradient and its output need one type of {', '.join(_REALS)}, "
            f"not {grad.dtype} and {out.dtype}"
        )
    _native.pad_gradient(grad, _pads(spec), real, out, on_torch)


def set_num_threads(n: SupportsIndex) -> None:
    """Let each large pad use up to `n` threads, torch's too. Any count gives one result."""
    count = parse_integer(n, "the number of threads")
    if not 1 <= count <= _MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {count}")
    _native.set_num_threads(count)


def get_num_threads() -> int:
    """The most threads that a pad uses: by default, the CPUs that this process may run on."""
    return _native.get_num_threads()


def _pads(spec: PadSpec) -> list[tuple[int, int, int, int, int, tuple[int, int], bool]]:
    return [
        (
            pad.axis,
            pad.before,
            pad.after,
            MODES.index(pad.mode),
            min(pad.interior, LARGEST_SIZE),  # a larger one is valid where there is no gap to fill
            pad.fills,
            pad.crop_first,
        )
        for pad in spec.active
    ]
