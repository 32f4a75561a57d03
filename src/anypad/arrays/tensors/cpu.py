"""Run the C++ kernel on CPU tensors, through NumPy views of their memory."""

from collections.abc import Sequence
from typing import Any

import torch

from anypad import kernel
from anypad.arrays import ndarray
from anypad.arrays.tensors.fills import Fill
from anypad.arrays.tensors.memory import in_reach, resolved, typed_view
from anypad.core.spec import PadSpec


def can_pad(dtype: torch.dtype, spec: PadSpec, fills: Sequence[Fill]) -> bool:
    return True


def pad_into(x: torch.Tensor, spec: PadSpec, fills: Sequence[Fill], out: torch.Tensor) -> None:
    ndarray.pad_into(typed_view(x), spec, _arrays(fills), typed_view(out), on_torch=True)


def pad_gradient(grad: torch.Tensor, spec: PadSpec, out: torch.Tensor) -> None:
    kernel.pad_gradient(typed_view(grad), spec, typed_view(out), on_torch=True)


def can_write(out: torch.Tensor) -> bool:
    return in_reach(out) and resolved(out) is out


def write(x: torch.Tensor, spec: PadSpec, fills: Sequence[Fill], out: torch.Tensor) -> torch.Tensor:
    """Pad into a user's tensor, which may overlap the data, a fill or itself."""
    data, room = typed_view(resolved(x)), typed_view(out)
    ndarray.check_out(room, data, room.shape)
    ndarray.pad_into(data, spec, [fill.copy() for fill in _arrays(fills)], room, on_torch=True)
    torch.autograd.graph.increment_version(out)
    return out


def _arrays(fills: Sequence[Fill]) -> list[Any]:
    return [
        typed_view(resolved(fill)) if isinstance(fill, torch.Tensor) else fill for fill in fills
    ]
