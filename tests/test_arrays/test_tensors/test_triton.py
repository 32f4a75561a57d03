import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
from hypothesis import given
from hypothesis import strategies as st
from triton.backends.compiler import GPUTarget

from anypad.arrays.tensors import gpu_kernels
from anypad.core.spec import MODES


def test_values_and_gradients():
    """On a GPU where there is one, and otherwise in Triton's interpreter."""
    settings = {"ANYPAD_TRITON": "1", "TRITON_INTERPRET": str(int(not torch.cuda.is_available()))}
    checks = Path(__file__).with_name("triton_checks.py")
    subprocess.run([sys.executable, "-m", "pytest", checks], env=os.environ | settings, check=True)


@pytest.mark.parametrize(("wide", "vector"), [(False, 1), (True, 4)])
@pytest.mark.parametrize("kernel", [gpu_kernels.pad, gpu_kernels.gradient])
def test_the_kernels_compile_for_cuda(kernel, wide, vector):
    """The interpreter accepts code that the compiler does not."""
    modes, number = ("interior", *MODES, "idle"), "i64" if wide else "i32"
    is_forward = kernel is gpu_kernels.pad
    kind = gpu_kernels.ForwardAxis if is_forward else gpu_kernels.BackwardAxis
    divisor = gpu_kernels.Divisor(number, number, number)
    axis = kind(*(number if field is int else divisor for field in kind.__annotations__.values()))
    pointer = "*i32" if is_forward else "*bf16"
    arguments = [pointer, pointer, number, (axis,) * len(modes)]
    if is_forward:
        arguments.append(("i64", "i64") * len(modes))
    constants = {"MODES": modes, "WIDE": wide, "VECTOR": vector, "BLOCK": 32}
    signature = dict(zip(kernel.arg_names, arguments + ["constexpr"] * 4, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"num_warps": 1})
    assert "atom." not in compiled.asm["ptx"]


@given(st.integers(1, 2**31), st.integers(0, 2**31 - 1), st.integers(-1, 1))
def test_a_multiplication_divides_exactly(value, dividend, step):
    _, multiplier, shift = gpu_kernels.divisor(value)
    for number in (dividend, min(max(dividend // value * value + step, 0), 2**31 - 1)):
        assert ((number * (multiplier % 2**32) >> 32) + number) >> shift == number // value
