from typing import Any, TypeAlias

from numpy.typing import NDArray

# axis, before, after, the indices in MODES of the two modes, interior, fills, crop_first
_Pads: TypeAlias = tuple[tuple[int, int, int, int, int, int, tuple[int, int], bool], ...]

def try_pad(
    x: Any, widths: Any, mode: Any, value: Any, axes: Any, interior: Any, out: Any, /
) -> NDArray[Any] | None:
    """`anypad.pad` on an ndarray, or None, with nothing written, if unusual or wrong."""

def use_torch(torch: Any, exchange: Any, allocate: Any, parallel_for: int, count: int, /) -> bool:
    """Returns whether `exchange` is a DLPack capsule that it can read tensors through.

    It calls `allocate(shape, strides, dtype)`. The integers are addresses of functions, or zeros.
    """

def use_shortcut(
    plain_types: tuple[type, ...],
    signs: tuple[Any, ...],
    levels: dict[str, Any],
    level: str,
    is_watched: Any,
    record: Any,
    off_cpu: Any,
    /,
) -> None:
    """Give the functions on tensors below what they need of Python.

    They call `is_watched()` only if a function in `signs` is true, or `levels[level]` is 0 or more.
    Where `x` needs a gradient, its pad is `record(x, y, widths, mode, axes, interior, as_torch)`.
    `try_pad_tensor` hands its arguments to `off_cpu` if it cannot read the tensor's memory.
    """

def try_pad_tensor(
    x: Any, widths: Any, mode: Any, value: Any, axes: Any, interior: Any, as_torch: bool, /
) -> Any:
    """`try_pad` from a CPU tensor to a new one.

    With `as_torch`, the widths and the result's memory order are those of `F.pad`.
    """

def try_spec_tensor(x: Any, pads: _Pads, value: Any, /) -> Any:
    """The same, of a valid spec. It records no gradient."""

def try_gradient_tensor(grad: Any, pads: _Pads, shape: tuple[int, ...], /) -> Any:
    """The gradient of that pad for data of this shape, or None if the type is no real float."""

def try_stack(arrays: tuple[Any, ...], halves: int, value: Any, out: NDArray[Any], /) -> bool:
    """Pad each array into its row of `out`, with `halves` of what it lacks before it."""

def try_stack_tensors(tensors: tuple[Any, ...], halves: int, value: Any, grow: Any, /) -> Any:
    """The same into a new tensor, or None unless all are usual CPU tensors of one type and rank.

    Each is padded to the longest on each axis, or to `grow(those lengths)` if that is not None.
    """

def pad_into(
    x: NDArray[Any], pads: _Pads, fills: tuple[Any, ...], out: NDArray[Any], on_torch: bool, /
) -> None: ...
def pad_gradient(
    grad: NDArray[Any], pads: _Pads, real: int, out: NDArray[Any], on_torch: bool, /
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
    """For tests. It also turns on streams, which some CPUs do without."""
