"""Call the C++ kernel, which pads arrays of plain bytes into an output buffer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from numpy.typing import NDArray

from anypad.core.arguments import parse_integer
from anypad.core.spec import PadSpec
from anypad.kernel import fallback

__all__ = [
    "describe",
    "empty_like",
    "get_num_threads",
    "is_native",
    "pad_gradient",
    "pad_into",
    "set_num_threads",
    "try_gradient_tensor",
    "try_pad",
    "try_pad_tensor",
    "try_spec_tensor",
    "try_stack",
    "try_stack_tensors",
    "use_shortcut",
    "use_torch",
    "view",
]

try:
    import anypad.kernel._native as _native
except ModuleNotFoundError as error:
    # Only a kernel that was never built. One that fails to load is a fault, and must show.
    if error.name != "anypad.kernel._native":
        raise
    is_native = False
else:
    is_native = True

if TYPE_CHECKING or is_native:
    empty_like, view = _native.empty_like, _native.view
    use_torch, use_shortcut = _native.use_torch, _native.use_shortcut
    try_pad, try_stack, try_pad_tensor = _native.try_pad, _native.try_stack, _native.try_pad_tensor
    try_spec_tensor, try_gradient_tensor = _native.try_spec_tensor, _native.try_gradient_tensor
    try_stack_tensors = _native.try_stack_tensors
else:
    empty_like, view = fallback.empty_like, fallback.view
    use_torch = use_shortcut = try_pad = try_stack = try_stack_tensors = fallback.decline
    try_pad_tensor = try_spec_tensor = try_gradient_tensor = fallback.decline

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
    chooses torch's threads over anypad's own. It needs the native kernel.
    """
    _native.pad_into(x, spec.numbers, tuple(fills), out, on_torch)


def pad_gradient(
    grad: NDArray[Any], spec: PadSpec, out: NDArray[Any], on_torch: bool = False
) -> None:
    """Write to each element of `out` the sum of `grad` over the places that a pad copies it to.

    The 16-bit types are summed in float32. The bits are the same at any number of threads.
    It needs the native kernel.
    """
    real = _REALS.get(grad.dtype.type.__name__)
    if real is None or not grad.dtype.isnative or out.dtype != grad.dtype:
        raise TypeError(
            f"a gradient and its output need one type of {', '.join(_REALS)}, "
            f"not {grad.dtype} and {out.dtype}"
        )
    _native.pad_gradient(grad, spec.numbers, real, out, on_torch)


def set_num_threads(n: SupportsIndex) -> None:
    """Let each large pad use up to `n` threads, torch's too. Any count gives one result."""
    count = parse_integer(n, "the number of threads")
    if not 1 <= count <= _MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {count}")
    if is_native:
        _native.set_num_threads(count)


def get_num_threads() -> int:
    """The most threads that a pad uses: by default, the CPUs that this process may run on."""
    return _native.get_num_threads() if is_native else 1


def describe() -> str:
    """Which kernel is in use."""
    if is_native:
        return f"native kernel, {_native.instruction_sets()[-1]}"
    return "NumPy fallback; reinstall with a C++17 compiler for the native kernel"
