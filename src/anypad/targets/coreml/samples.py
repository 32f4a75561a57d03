"""Made-up inputs for a converted model."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from anypad.targets.coreml.evaluate import main_function
from anypad.targets.coreml.hooks import types
from anypad.targets.coreml.shapes import Shapes
from anypad.targets.coreml.sizes import operands

# For ever smaller vocabularies. Ids past 32767 show int16, and those past 2048 show fp16.
_INTEGER_LIMITS = (50257, 30000, 4096, 1000, 100, 10, 2)
# Capture may have frozen a divisor away, so the program does not show every period.
_LEAST_PERIOD = 16


def made_up(program: Any, module: Any, shapes: Shapes) -> Iterator[tuple[torch.Tensor, ...]]:
    """Seeded arguments of these shapes: others follow, in case the module refuses the first."""
    function = main_function(program)
    # Core ML takes a bool as a float, so the declared types say more than the final ones.
    declared = function.input_types or ()
    kinds = [var.dtype for var in function.inputs.values()]
    kinds[: len(declared)] = [d.dtype or kind for d, kind in zip(declared, kinds, strict=False)]
    parameters = module.parameters() if isinstance(module, torch.nn.Module) else ()
    floats = next((p.dtype for p in parameters if p.is_floating_point()), torch.float32)
    random = torch.Generator().manual_seed(0)

    def tensor(shape: tuple[int, ...], kind: Any, limit: int, signed: bool) -> torch.Tensor:
        if types.is_bool(kind):
            return torch.rand(shape, generator=random) < 0.5
        if types.is_int(kind):
            # A lone integer may be a width.
            top = limit if math.prod(shape) > 1 else min(limit, 4)
            return torch.randint(
                min(top, 128) if kind != types.int32 else top, shape, generator=random
            )
        values = torch.randn(shape, generator=random).half().to(floats)
        return values if signed else values.abs()

    limits = _INTEGER_LIMITS if any(map(types.is_int, kinds)) else _INTEGER_LIMITS[:1]
    for signed in (True, False):
        for limit in limits:
            yield tuple(tensor(s, k, limit, signed) for s, k in zip(shapes, kinds, strict=False))


def periods_of(function: Any) -> set[int]:
    """For each stride and divisor, how many consecutive lengths meet all of its remainders."""
    strides: dict[Any, int] = {}
    periods = {_LEAST_PERIOD}
    for op in function.operations:
        stride = max((strides.get(var, 1) for var in operands(op)), default=1)
        if op.op_type in ("conv", "conv_transpose", "avg_pool", "max_pool"):
            step = int(op.strides.val.max())
            stride = max(stride // step, 1) if op.op_type == "conv_transpose" else stride * step
        elif op.op_type in ("floor_div", "mod") and op.y.val is not None and op.y.rank == 0:
            periods.add(stride * int(min(abs(op.y.val), 2**31)))
        periods.add(stride)
        strides.update(dict.fromkeys(op.outputs, stride))
    return periods
