"""Refuse a module that draws from Python's or NumPy's generator: a capture would fix the draw."""

import pickle
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anypad.capture.hooks import pytree
from anypad.capture.operators import tensors_in
from anypad.capture.state import gpus_of, preserved
from anypad.core.errors import PadError


def require_torch_draws(module: nn.Module, args: Any, kwargs: Any) -> None:
    def results() -> list[Tensor]:
        own_args, own_kwargs = pytree.tree_map_only(Tensor, torch.clone, (args, kwargs))
        with torch.random.fork_rng(gpus_of(module)), torch.no_grad():
            return tensors_in(module(*own_args, **own_kwargs))

    with preserved(module):
        before, first = _generators(), results()
        if _generators() == before:
            return
        # Many models draw in evaluation too, and use the number only in training.
        trains = any(layer.training for layer in module.modules())
        if trains or not all(map(torch.equal, first, results())):
            raise PadError(
                "cannot mask the module, since it draws from Python's or NumPy's random numbers, "
                "and every batch would get the same draw; turn that off, or draw with torch"
            )


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
