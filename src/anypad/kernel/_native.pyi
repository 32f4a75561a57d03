from typing import Any, TypeAlias

from numpy.typing import NDArray

# axis, before, after, the mode's index in MODES, interior, fills, crop_first
_Pad: TypeAlias = tuple[int, int, int, int, int, tuple[int, int], bool]

def try_pad(
    x: Any, widths: Any, mode: Any, value: Any, axes: Any, interior: Any, out: Any, /
) -> NDArray[Any] | None:
    """`anypad.pad` on an ndarray, or None, with nothing written, if unusual or wrong."""

def use_torch(allocate: Any, parallel_for: int, get_num_threads: int, /) -> None:
    """`allocate(shape, strides, dtype)`, and the addresses of two functions of torch, or zeros."""

def try_pad_tensor(
    x: Any,
    widths: Any,
    mode: Any,
    value: Any,
    axes: Any,
    interior: Any,
    dtype: Any,
    c_order: bool,
    /,
) -> Any:
    """`try_pad` from a CPU tensor to a new one. It sees no lazy sign or conjugate."""

def try_spec_tensor(x: Any, pads: list[_Pad], value: Any, dtype: Any, /) -> Any:
    """The same, of a valid spec."""

def try_stack(
    arrays: tuple[Any, ...], halves: int, value: Any, out: NDArray[Any], on_torch: bool, /
) -> bool:
    """Pad each array into its row of `out`, with `halves` of what it lacks before it."""

def pad_into(
    x: NDArray[Any], pads: list[_Pad], fills: tuple[Any, ...], out: NDArray[Any], on_torch: bool, /
) -> None: ...
def pad_gradient(
    grad: NDArray[Any], pads: list[_Pad], real: int, out: NDArray[Any], on_torch: bool, /
) -> None: ...
def empty_like(x: NDArray[Any], shape: tuple[int, ...], /) -> NDArray[Any]:
    """An uninitialised array with the dtype and memory order of `x`."""

def view(tensor: Any, /) -> NDArray[Any]:
    """A CPU tensor's memory, through DLPack. Types that NumPy lacks come as raw bytes."""

def set_num_threads(count: int, /) -> None: ...
def get_num_threads() -> int: ...
def instruction_sets() -> list[str]:
    """Those that this CPU runs, the default last."""

def use_instruction_set(name: str, /) -> None:
    """For tests."""
