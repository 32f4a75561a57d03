"""The facts that the analysis records about a value: its type, its shape and its content."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir
from numpy.typing import NDArray

from anypad.core.sizes import Size, is_known
from anypad.sizes.bounds import Bound
from anypad.sizes.reals import NotUnderstood

LARGEST_FOLDED = 65_536
"""The most elements in a constant that is computed ahead of the run."""
LARGEST_SYMBOLIC = 128
"""The most elements in a tensor that is followed as expressions: two widths for 64 axes."""
LONGEST_AXIS = 2**31 - 1
"""A length or a run-time integer with no stated upper end is taken to be at most this."""
LARGE_DIVISION = "a large division"
"""Among a fact's operators: a Div or Mod whose dividend may pass 2**24 at everyday lengths."""
REDUCED_DIVISION = "a division of a sum or a product of lengths"
"""Among a fact's operators: a Div that a runtime may fuse into a reduction, and then round."""


@dataclass(frozen=True)
class Bounded:
    """A length of which a rule knows only the bounds."""

    low: Bound
    high: Bound = math.inf


Length: TypeAlias = Size | Bounded | None


@dataclass
class Fact:
    dtype: ir.DataType | None = None
    shape: tuple[Size, ...] | None = None
    content: NDArray[Any] | None = None
    """A constant in its own dtype, or expressions in an array of objects."""
    folded: bool = False
    """The content was worked out from the operands of the node that gives it."""
    from_shapes: bool = False
    """Computed from some tensor's shape."""
    opaque: bool = False
    """Computed from some tensor's shape, by a step that is not understood."""
    vast: bool = False
    """It may be near the end of int64, where sums and products cannot be regrouped."""
    disputed: bool = False
    """ONNX's inference may give it other lengths than the run does."""
    follows_an_if: bool = False
    operators: frozenset[str] = frozenset()
    """The operators that compute it from a shape."""

    @property
    def constant(self) -> NDArray[Any] | None:
        return None if self.content is None or self.content.dtype == object else self.content

    @property
    def size(self) -> int | None:
        return math.prod(self.shape) if self.shape is not None and is_known(*self.shape) else None


def shape_of(fact: Fact | None) -> tuple[Size, ...]:
    if fact is None or fact.shape is None:
        raise NotUnderstood
    return fact.shape


@dataclass(frozen=True)
class Dimension:
    """An unknown that a graph can compute: the length of an axis, less `offset`, over `scale`."""

    value: ir.Value
    axis: int
    offset: int = 0
    scale: int = 1
    across: tuple[int, ...] | None = None
    """If the length is disputed: the other axes, which are proved not to be empty."""


@dataclass(frozen=True)
class Element:
    """An unknown that a graph can compute: an element of a small integer tensor."""

    value: ir.Value
    index: int
    rank: int
    dtype: ir.DataType


Origin = Dimension | Element
