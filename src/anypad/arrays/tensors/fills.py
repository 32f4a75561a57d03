"""Cast a user's fill for a tensor: to a NumPy array if its value is known, else to a tensor."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import NDArray

from anypad.arrays.tensors.memory import in_reach, numpy_dtype, resolved, typed_view, untraced
from anypad.arrays.validation import check_unread_fill, nests, stacked_fill
from anypad.core.fills import cast_fill, fill_shape, numpy_fill
from anypad.core.sizes import Size
from anypad.core.spec import PadSpec

Fill: TypeAlias = NDArray[Any] | torch.Tensor


def tensor_fill(value: Any, x: torch.Tensor, spec: PadSpec, shape: Sequence[Size]) -> Fill:
    """The fill in the data's type, shaped to broadcast against it."""
    dtype = numpy_dtype(x.dtype)
    if isinstance(value, torch.SymInt) and _holds(x.dtype, value):
        value = torch.full((), cast(int, value), dtype=x.dtype, device=x.device)
    elif nests(value, torch.is_tensor):
        value = stacked_fill(value, lambda entry: _as_tensor(entry, x, dtype), torch.stack)
    elif isinstance(value, list | tuple):
        value = [_specialized(entry) for entry in value]
    if not isinstance(value, torch.Tensor):
        return numpy_fill(_specialized(value), dtype, spec, shape)
    with untraced():
        given = value.shape
    placed = fill_shape(given, spec, shape)
    # A trace would freeze the lengths in `placed`, and follows those of `value.shape`.
    lengths = (value.shape[axis] for axis, n in enumerate(given) if n != 1)
    return _as_tensor(value, x, dtype).reshape([1 if n == 1 else next(lengths) for n in placed])


def constant(values: Fill, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """An array as a tensor, which a captured graph holds as a constant."""
    if isinstance(values, torch.Tensor):
        return values
    with untraced():
        if device.type == "cuda" and values.ndim == 0:  # a CUDA graph cannot hold a copy to the GPU
            return torch.full((), values.item(), dtype=dtype, device=device)
        return torch.tensor(values.tolist(), dtype=dtype, device=device)


def _as_tensor(value: Any, x: torch.Tensor, dtype: np.dtype[Any]) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return constant(cast_fill(_specialized(value), dtype), x.dtype, x.device)
    if value.dtype != x.dtype:
        with untraced():
            _check_cast(value, dtype)
    return value.to(x.device, x.dtype)


def _check_cast(value: torch.Tensor, dtype: np.dtype[Any]) -> None:
    if in_reach(value) and not value.is_meta:
        cast_fill(typed_view(resolved(value.detach().cpu())), dtype)
    else:
        check_unread_fill(numpy_dtype(value.dtype), dtype)


def _holds(dtype: torch.dtype, number: Any) -> bool:
    """Whether the type holds an integer. For a symbol, it guards on the range, not the number."""
    if dtype in (torch.int64, torch.float32, torch.float64):
        return True
    if numpy_dtype(dtype).kind not in "iu":
        return False
    return bool(torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max)


def _specialized(value: Any) -> Any:
    """`torch.compile` makes symbols of plain numbers. Guard on them, so that they are checked."""
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value.node.pytype(value)
    return value
