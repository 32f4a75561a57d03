"""Make a captured graph refuse the sizes at which the plain call raises an error."""

from collections.abc import Sequence

import numpy as np
import torch

from anypad.arrays.tensors import hooks
from anypad.arrays.tensors.dimensions import Dimensions, on_tensors, value_of
from anypad.arrays.tensors.fills import constant
from anypad.arrays.validation import lengths_that_suffice
from anypad.core.errors import PadError
from anypad.core.sizes import Size
from anypad.core.spec import PadSpec


class AssertingDimensions(Dimensions):
    """torch's sizes, as an `anypad.arrays.validation.Asserting`."""

    def asserted(self, size: Size, margin: Size, problem: str) -> Size:
        value = value_of(margin)
        if isinstance(value, torch.Tensor):
            # A trace has no assertions, and drops what its result does not depend on. So the size
            # depends on an index that is out of range unless the margin holds.
            index = on_tensors("max", -value, 0).reshape(1)
            table = constant(np.zeros(1, np.int64), torch.int64, value.device)
            zero = table.index_select(0, index).reshape(())
            return self.maximum(size + self.integer(zero), 0)
        if isinstance(value, int):
            if value < 0:
                raise PadError(problem)
        elif torch.compiler.is_exporting():
            # `torch.export` would fail on a guard that the declared range does not imply.
            with value.node.shape_env.suppress_guards():
                hooks.assert_in_graph(value >= 0, f"anypad: {problem}")
        else:
            hooks.guard_or_raise(PadError, value >= 0, lambda: problem)
        return size


def with_crops_checked(x: torch.Tensor, spec: PadSpec, shape: Sequence[Size]) -> torch.Tensor:
    """`x`, in a graph that fails wherever the pad would crop more than there is."""
    checked = lengths_that_suffice(spec, shape, AssertingDimensions())
    for axis, length in enumerate(checked):
        if length is not shape[axis]:  # only in a trace, whose check must lead to its result
            x = x[(*[slice(None)] * axis, slice(value_of(length)))]
    return x
