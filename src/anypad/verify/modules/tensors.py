"""Move values between torch and the NumPy arrays that verification works on."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anypad.arrays.tensors.memory import BITS, numpy_dtype
from anypad.capture import hooks
from anypad.verify.runtime import Call


def as_array(x: Any) -> NDArray[Any]:
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    if x.is_floating_point() and x.itemsize < 4:  # NumPy itself lacks most narrow floats
        bits = x.detach().cpu().contiguous().view(BITS[x.itemsize])
        return bits.numpy().view(numpy_dtype(x.dtype))
    return x.contiguous().numpy(force=True)


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """A copy."""
    copy = np.array(array, order="C")
    if array.dtype.type.__module__ == "ml_dtypes":
        x = torch.from_numpy(copy.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    else:
        x = torch.from_numpy(copy)
    # NumPy gives an empty array strides of 0, on which ExecuTorch aborts.
    return x if x.numel() else x.new_empty(x.shape)


def leaves_of(call: Call) -> list[Any]:
    """The call's flat arguments, constants included, with a new tensor for each array."""
    return [as_tensor(x) if isinstance(x, np.ndarray) else x for x in call.inputs.values()]


def flat_outputs(result: Any) -> list[NDArray[Any]]:
    """Copies, since an output may be a view of state that is about to be put back."""
    leaves = hooks.pytree.tree_leaves(result)
    return [as_array(y).copy() for y in leaves if isinstance(y, torch.Tensor | int | float)]


def can_run(module: Any, arguments: Any = ()) -> bool:
    """Whether its tensors hold ordinary data, which those on the meta device do not."""
    leaves = hooks.pytree.tree_leaves(arguments)
    if isinstance(module, torch.nn.Module):
        leaves += [*module.parameters(), *module.buffers()]
    return all(
        x.layout is torch.strided and not x.is_quantized and not x.is_nested and hooks.holds_data(x)
        for x in leaves
        if isinstance(x, torch.Tensor)
    )
