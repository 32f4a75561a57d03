"""Convert a small torch function to Core ML, and run the result beside it."""

import math
import warnings

import coremltools as ct
import numpy as np
import torch

import anypad.coreml
from anypad.targets.coreml.evaluate import evaluate

CAPTURES = ("trace", "export")
OPTIONS = {"minimum_deployment_target": ct.target.iOS17, "skip_model_load": True}


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(x)


def counting(shape, dtype=torch.float32):
    """Floats that fp16 holds exactly, and integers that neither fp16 nor int16 does."""
    numbers = torch.arange(1, math.prod(shape) + 1).reshape(shape)
    if dtype is torch.bool:
        return numbers % 3 == 0
    return (numbers % 2039 if dtype.is_floating_point else numbers + 2**24).to(dtype)


def capture(function, how, example, flexible=()):
    module = Call(function)
    with warnings.catch_warnings(action="ignore"):
        if how == "trace":
            return torch.jit.trace(module, example, check_trace=False)
        dims = {axis: torch.export.Dim.DYNAMIC for axis in flexible}
        return torch.export.export(module, (example,), dynamic_shapes=(dims,))


def converted(function, how, shape, dtype=torch.float32, tool=anypad.coreml, **options):
    """An axis of `shape` is a length or (low, high). The example is 2 above the low end."""
    example = counting([n if isinstance(n, int) else n[0] + 2 for n in shape], dtype)
    flexible = [axis for axis, n in enumerate(shape) if not isinstance(n, int)]
    dims = [n if isinstance(n, int) else ct.RangeDim(*n) for n in shape]
    inputs = [ct.TensorType("x", dims, dtype=example.numpy().dtype)]
    source = capture(function, how, example, flexible)
    return tool.convert(source, inputs=inputs, **OPTIONS | options)


def run(model, *inputs):
    return evaluate(model._mil_program, [x.numpy() for x in inputs])


def operations(model):
    return list(model._mil_program.functions["main"].operations)


def kinds(model):
    return [op.op_type for op in operations(model)]


def assert_exact(model, function, shapes, dtype=torch.float32):
    for shape in shapes:
        x = counting(shape, dtype)
        wanted = function(x)
        wanted = wanted if isinstance(wanted, tuple | list) else [wanted]
        for index, (got, want) in enumerate(zip(run(model, x), wanted, strict=True)):
            message = f"output {index} at {shape}"
            assert got.shape == want.shape, message
            np.testing.assert_array_equal(got, want.numpy(), message)
            assert (got.dtype.kind == "i") == (want.numpy().dtype.kind == "i"), message
