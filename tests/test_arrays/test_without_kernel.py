"""An install that could not compile the kernel."""

import subprocess
import sys


def test_arrays_and_tensors_are_padded_and_the_version_says_how():
    code = """
import sys
sys.modules["anypad.kernel._native"] = None
import torch, anypad, anypad.cli
assert anypad.stack([[1, 2], [3]], value=9).batch.tolist() == [[1, 2], [3, 9]]
x = torch.arange(6.0).reshape(2, 3).bfloat16().T.requires_grad_()
ours, theirs = (f(x, (1, 1), "reflect") for f in (anypad.compat.torch.pad, torch.nn.functional.pad))
assert torch.equal(ours, theirs)
assert torch.equal(*(torch.autograd.grad(y, x, y)[0] for y in (ours, theirs)))
anypad.cli.main()
"""
    done = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True)
    assert "NumPy fallback" in done.stdout, done.stderr
