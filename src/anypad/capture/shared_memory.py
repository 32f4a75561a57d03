"""Find the sizes at which eager torch shares memory, where a program always copies.

`contiguous` and `reshape` copy only if the strides call for it, which can depend on a size. That
shows once the model writes to either tensor.
"""

import itertools
from collections.abc import Iterator

import sympy
import torch

from anypad.capture import hooks
from anypad.capture.dims import Sizes
from anypad.capture.hooks import Expr

MAY_COPY = {"contiguous", "reshape", "reshape_as", "flatten", "ravel"}


class SharedMemory:
    def __init__(self) -> None:
        self._copies: list[tuple[torch.Tensor, torch.Tensor, int]] = []

    def note(self, origin: torch.Tensor, result: torch.Tensor) -> None:
        """For a call of one of `MAY_COPY`."""
        self._copies.append((origin, result, _writes(origin, result)))

    def conditions(self, sizes: Sizes) -> Iterator[Expr]:
        """Those that decide on a copy, for each pair that was written to afterwards."""
        for origin, result, writes in self._copies:
            if _writes(origin, result) != writes and origin.layout is torch.strided:
                yield contiguity(sizes, origin)
                yield from _axes_join(sizes, origin)


def contiguity(sizes: Sizes, x: torch.Tensor) -> Expr:
    """The condition that a tensor of symbolic shape is contiguous."""
    if x.layout is not torch.strided or all(isinstance(length, int) for length in x.shape):
        return sympy.false
    lengths, strides = (list(map(sizes.read, each)) for each in (x.shape, x.stride()))
    conditions, step = [], sympy.Integer(1)
    for length, stride in zip(reversed(lengths), reversed(strides), strict=True):
        if stride != step and length != 1:
            conditions.append(sympy.Eq(stride, step, evaluate=False) | sympy.Le(length, 1))
        step *= length
    return sympy.And(*conditions) | sympy.Eq(step, 0, evaluate=False)


def _writes(*tensors: torch.Tensor) -> int:
    return sum(map(hooks.writes_to, tensors))


def _axes_join(sizes: Sizes, x: torch.Tensor) -> Iterator[Expr]:
    """For each axis, the condition that a view can merge it with the next one."""
    axes = zip(map(sizes.read, x.shape), map(sizes.read, x.stride()), strict=True)
    longer = [(length, stride) for length, stride in axes if length != 1]
    for (length, stride), (inner, step) in itertools.pairwise([*longer, (1, 1)]):
        yield sympy.Eq(length, 1) | sympy.Eq(stride, inner * step)
