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
                joins = list(_axes_join(sizes, origin))
                yield from (sympy.And(*joins), *joins)


def _writes(*tensors: torch.Tensor) -> int:
    return sum(map(hooks.writes_to, tensors))


def _axes_join(sizes: Sizes, x: torch.Tensor) -> Iterator[Expr]:
    """For each axis, the condition that it leaves no gap in memory before the next one."""
    axes = zip(map(sizes.read, x.shape), map(sizes.read, x.stride()), strict=True)
    longer = [(length, stride) for length, stride in axes if length != 1]
    for (length, stride), (inner, step) in itertools.pairwise([*longer, (1, 1)]):
        yield sympy.Eq(length, 1) | sympy.Eq(stride, inner * step)
