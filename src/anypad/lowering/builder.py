"""Define the few operators that any pad can be written in."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from anypad.core.sizes import IndexOp, Size
from anypad.core.spec import PadSpec

T = TypeVar("T")


class Builder(Protocol[T]):
    """Runs or records operators on a framework's tensors `T`. It holds the pad's fills.

    Every `shape` is that of the operator's result. No gathered index is negative or past the axis.
    """

    def pad(self, x: T, spec: PadSpec) -> T:
        """The target's own pad, only ever with a spec that its capability accepted."""

    def slice(self, x: T, axis: int, start: Size, stop: Size | None) -> T:
        """Slice one axis. Only an `int` is ever negative, and no bound is past the axis."""

    def flip(self, x: T, axis: int) -> T: ...

    def concat(self, parts: Sequence[T], axis: int) -> T: ...

    def repeat(self, x: T, axis: int, shape: Sequence[Size]) -> T:
        """Broadcast `axis`, which has length 1."""

    def full(self, like: T, axis: int, slot: int, shape: Sequence[Size]) -> T:
        """A block of a fill, shaped as `like` but for `axis`. An empty result may have no fill."""

    def gather(self, x: T, axis: int, index: T) -> T: ...

    def indices(self, values: NDArray[np.int64]) -> T:
        """A constant index vector."""

    def arange(self, count: Size) -> T:
        """The index vector 0, 1, ..., count - 1."""

    def index_op(self, op: IndexOp, a: T, b: T) -> T:
        """Combine index vectors or scalars. Division is Python's, by a positive number."""

    def scalar(self, size: Size) -> T:
        """A size as an operand of `index_op`."""
