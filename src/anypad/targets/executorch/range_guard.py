"""Make an ExecuTorch program refuse the sizes outside its range.

Its runtime checks only that an input has no more elements than were planned for. The checks are
added once the delegates have their partitions, so they split none, and no tracer folds them.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from executorch.exir.dialects._ops import ops
from torch.export import ExportedProgram

from anypad.core.sizes import IndexOp
from anypad.program.range_guard import fed_inputs
from anypad.sizes import input_checks
from anypad.sizes.input_checks import Check, Length

_aten = torch.ops.aten
_ON_SIZES = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def add(program: ExportedProgram, checks: Sequence[Check]) -> None:
    """Add the checks to a program in the edge dialect, after it was lowered."""
    if not checks:
        return
    graph = program.graph
    inputs = {node.name: node for node in fed_inputs(program)}
    lengths: dict[Length, Any] = {}

    def call(target: Any, *args: Any, **kwargs: Any) -> Any:
        return graph.call_function(target, args, kwargs)

    def length(of: Length) -> Any:
        if of not in lengths:
            x = inputs[of.input]
            lengths[of] = x if of.axis is None else call(_aten.sym_size.int, x, of.axis)
        return lengths[of]

    def apply(name: IndexOp, left: Any, right: Any) -> Any:
        if name != "mod":
            return call(_ON_SIZES[name], left, right)
        # The runtime's own remainder takes the sign of the dividend.
        return apply("sub", left, apply("mul", apply("floordiv", left, right), right))

    with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
        faults = input_checks.total(check.fault for check in checks)
        failed = apply("min", input_checks.compute(faults, length, apply), 1)
        index = call(ops.edge.aten.full.default, [1], failed, dtype=torch.int64)
        element = call(ops.edge.aten.index_select.default, index, 0, index)
        # An operator that writes in place is never dropped as dead code.
        call(_aten.copy_.default, index, element)
    program.graph_module.recompile()
