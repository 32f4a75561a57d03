"""Importing anypad loads no framework."""

import subprocess
import sys


def test_frameworks_load_only_on_use():
    script = """
import sys, anypad
anypad.stack([[1], [2, 3]]).mask(), anypad.pad_to([1], 2), anypad.compat.torch.pad([1], (1, 1))
assert not {"torch", "jax", "dask", "onnx", "sympy", "ml_dtypes"} & set(sys.modules)
assert not hasattr(anypad, "tensorflow")
module = anypad.torch.Pad(1, "reflect")
module(sys.modules["torch"].ones(3, requires_grad=True)).sum().backward()
assert not {"torch._dynamo", "triton", "sympy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
