import itertools
import subprocess
import sys

from anypad.sizes.ranges import Range


def test_a_range_holds_just_its_sizes():
    for low, high, multiple, offset in itertools.product((0, 1, 5), (4, 17), (1, 4), (-1, 0, 2)):
        want = [n for n in range(low, high + 1) if (n - offset) % multiple == 0]
        sizes = Range.within(low, high, multiple, offset)
        assert [n for n in range(-5, 30) if sizes and n in sizes] == want
        if sizes:
            assert sizes.nearest(6) == next((n for n in want if n >= 6), want[-1])


def test_arrays_load_no_sympy_and_sizes_load_no_framework():
    code = """
import importlib, pkgutil, sys, numpy, anypad, anypad.sizes.ranges
anypad.pad(numpy.ones(3), 2, "reflect")
assert "sympy" not in sys.modules
for module in pkgutil.iter_modules(anypad.sizes.__path__):
    importlib.import_module(f"anypad.sizes.{module.name}")
assert not {"torch", "onnx", "tvm", "coremltools"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
