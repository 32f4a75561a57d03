"""Run a MIL program one operator at a time, by coremltools' reference semantics."""

from collections.abc import Sequence
from typing import Any

import coremltools as ct
import numpy as np

from anypad.lowering.report import Status
from anypad.lowering.target import Site
from anypad.targets.coreml.builder import numpy_type
from anypad.targets.coreml.hooks import Function, Op, Var, building, main_function, mb, types
from anypad.targets.coreml.kernels import KERNELS, Array
from anypad.targets.coreml.native_pad import native
from anypad.targets.coreml.passes import pad_spec
from anypad.targets.coreml.range_guard import GUARD_NAME
from anypad.verify.tolerance import share_for

BASIS = (
    f"the final MIL program, evaluated with coremltools {ct.__version__}; "
    "Apple's runtime was not run"
)
_COPIES = {
    *("const", "identity", "cast", "pad", "slice_by_index", "concat", "reverse", "tile", "fill"),
    *("gather", "reshape", "transpose", "squeeze", "expand_dims", "select", "split", "stack"),
}


class NoResult(Exception):
    """The program gave no result, for a reason that has this status."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def uses_fp16(program: Any) -> bool:
    return any(
        var.is_tensor_or_scalar_of("fp16")
        for op in main_function(program).operations
        for var in op.outputs
    )


def share_of(program: Any) -> float:
    """How far its outputs may differ from torch's."""
    operations = main_function(program).operations
    moves = all(op.op_type in _COPIES or not any(map(_is_float, op.outputs)) for op in operations)
    return share_for(moves, uses_fp16(program))


def _is_float(var: Var) -> bool:
    return not types.is_list(var.sym_type) and bool(types.is_float(var.dtype))


def evaluate(program: Any, inputs: Sequence[Array]) -> list[Array]:
    """Each operator computes in fp32, and its result is rounded to the type that it declares."""
    function = main_function(program)
    if len(function.inputs) != len(inputs):
        raise NoResult(Status.UNKNOWN, "a model with states cannot be evaluated here")
    with building(), np.errstate(all="ignore"):
        known = {
            var: array.astype(numpy_type(var))
            for var, array in zip(function.inputs.values(), inputs, strict=True)
        }
        last_use = {var: op for op in function.operations for var in op.get_flattened_inputs()}
        for op in function.operations:
            if op.op_type == "const":
                known[op.outputs[0]] = op.outputs[0].val
                continue
            for var, value in zip(op.outputs, _run(op, known, function), strict=True):
                known[var] = np.asarray(value).astype(numpy_type(var), copy=False)[()]
            for var in set(op.get_flattened_inputs()):
                if last_use[var] is op and var not in function.outputs:
                    del known[var]
    return [np.asarray(known[var]) for var in function.outputs]


def _run(op: Op, known: dict[Var, Any], function: Any) -> list[Any]:
    given: dict[str, Any] = {}
    for name, var in op.inputs.items():
        if name.startswith("_"):
            continue
        if isinstance(var, list | tuple):
            given[name] = [_operand(known[each]) for each in var]
        else:
            given[name] = _operand(known[var])
    if op.op_type == "pad":
        _check_pad(op, given)
    try:
        values = _values(op, given, function)
    except Exception as error:  # any operator's own checks, which share no class
        if op.name == GUARD_NAME:
            raise NoResult(Status.REFUSED, "the size is outside the declared range") from None
        cause = " ".join(str(error).split())
        raise NoResult(Status.UNKNOWN, f"cannot evaluate {op.op_type}: {cause}") from error
    if any(value is None for value in values):
        raise NoResult(Status.UNKNOWN, f"cannot evaluate {op.op_type}: it runs only in Core ML")
    return values


def _values(op: Op, given: dict[str, Any], function: Any) -> list[Any]:
    if op.blocks or not all(types.is_tensor(v.sym_type) or v.rank == 0 for v in op.outputs):
        return [None]
    if op.op_type.startswith("constexpr_"):
        value = op.materialized_val_inference()
        return list(value) if isinstance(value, tuple) else [value]
    if op.op_type in KERNELS:
        made = KERNELS[op.op_type](**given)
        return made if isinstance(made, list) else [made]
    with Function({}, opset_version=function.opset_version):
        made = getattr(mb, op.op_type)(**given)
    return [var.val for var in (made if isinstance(made, list | tuple) else [made])]


def _operand(value: Any) -> Any:
    """Floats are widened. Integers are copied, since coremltools changes a slice's bounds."""
    if isinstance(value, np.bool_):  # NumPy takes only Python's for a flag such as `keepdims`.
        return bool(value)
    dtype = getattr(value, "dtype", None)
    if dtype == np.float16:
        return value.astype(np.float32)
    return value.copy() if dtype == np.int32 else value


def _check_pad(op: Op, given: dict[str, Any]) -> None:
    x = given["x"]
    spec = pad_spec(x.ndim, given["pad"].tolist(), given["mode"])
    verdict = native(Site(spec, x.shape, x.dtype.name, (given["constant_val"],)))
    if op.pad.val is None and x.ndim > 1:
        raise NoResult(Status.REFUSED, f"the pad {op.name} has run-time widths above rank 1")
    if not verdict.runs:
        raise NoResult(Status.REFUSED, f"the pad {op.name} is not legal: {verdict.reason}")
