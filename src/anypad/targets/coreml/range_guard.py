"""Make a Core ML program refuse what a `RangeDim` lets through, such as a wrong multiple.

MIL has no assertion. One element is reshaped to a length that is 1 only if the checks hold, and an
input is passed on only after that. MIL requires that a reshape keeps the number of elements.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anypad.sizes import input_checks
from anypad.sizes.input_checks import Check, Length
from anypad.targets.coreml.hooks import Var, main_function, mb
from anypad.targets.coreml.size_writer import index_op

GUARD_NAME = "anypad_refuses_this_size"


def add(program: Any, names: Sequence[str], checks: Sequence[Check]) -> None:
    """A pass. `names` are what the checks call the program's inputs."""
    if not checks:
        return
    function = main_function(program)
    inputs = dict(zip(names, function.inputs.values(), strict=False))
    lengths: dict[Length, Var] = {}

    def length(of: Length) -> Var:
        if of not in lengths:
            assert of.axis is not None  # Core ML takes only tensors.
            shape = mb.shape(x=inputs[of.input])
            lengths[of] = mb.slice_by_size(x=shape, begin=[of.axis], size=[1])
        return lengths[of]

    # The guard lies on the data's path, or the last passes would drop it as dead code.
    x = max(inputs.values(), key=lambda var: (bool(var.child_ops), -var.rank))
    with function, mb.set_before_op(next(iter(function.operations))):
        faults = input_checks.total(check.fault for check in checks)
        failed = index_op("min", input_checks.compute(faults, length, index_op), 1)
        one = mb.reshape(x=np.ones(1, np.int32), shape=index_op("add", failed, 1), name=GUARD_NAME)
        passed = mb.select(cond=mb.greater(x=mb.reduce_sum(x=one), y=0), a=x, b=x)
        function.replace_uses_of_var_after_op(passed.op, x, passed)
