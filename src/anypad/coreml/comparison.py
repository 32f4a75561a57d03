"""Whether a Core ML output is the eager module's, up to the rounding of its precision."""

from typing import Any

import numpy as np

from anypad.coreml.evaluate import main_function, uses_fp16
from anypad.coreml.hooks import types
from anypad.coreml.kernels import Array
from anypad.verify.compare import typical

_COPIES = {
    *("const", "identity", "cast", "pad", "slice_by_index", "concat", "reverse", "tile", "fill"),
    *("gather", "reshape", "transpose", "squeeze", "expand_dims", "select", "split", "stack"),
}
_FP16, _FP32 = 2e-2, 2e-4


def tolerance_of(program: Any) -> float:
    """0 for a program that only copies its floats."""
    if all(
        op.op_type in _COPIES or not any(_is_float(var) for var in op.outputs)
        for op in main_function(program).operations
    ):
        return 0
    return _FP16 if uses_fp16(program) else _FP32


def difference(got: Array, want: Array, tolerance: float, fp16: bool) -> str:
    """Empty if there is none. The tolerance is relative to an element plus the median one."""
    if got.shape != want.shape and (want.ndim or got.shape != (1,)):
        return f"the shape is {got.shape}, where torch gives {want.shape}"
    got = got.reshape(want.shape)
    if want.dtype.kind != "f":
        wrong = got != want
    else:
        with np.errstate(all="ignore"):
            # Even a copy rounds a fill to the program's type.
            rounding = np.finfo(np.float16 if fp16 else np.float32)
            relative = max(tolerance, float(rounding.eps) / 2)
            absolute = max(tolerance * typical(want), float(rounding.smallest_subnormal))
            wrong = ~np.isclose(np.float64(got), np.float64(want), relative, absolute, True)
    if not wrong.any():
        return ""
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements differ: "
        f"{list(first)} is {got[first]!s}, where torch gives {want[first]!s}"
    )


def overflowed(got: Array, want: Array) -> bool:
    return got.shape == want.shape and bool((np.isinf(got) & np.isfinite(want)).any())


def _is_float(var: Any) -> bool:
    return not types.is_list(var.sym_type) and bool(types.is_float(var.dtype))
