"""Peers that are too old, or that have lost a private name."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import anypad
from anypad.core.peers import lower_bounds

SOURCE = Path(__file__).parents[2] / "src/anypad"


def run(code, first_on_path=""):
    env = os.environ | {"PYTHONPATH": str(first_on_path)}
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env)


def test_the_bounds_are_read_through_nested_extras():
    assert {"openvino", "onnx", "onnxruntime"} <= {p for p, _, _ in lower_bounds("openvino")}
    assert ("torch", "2.13", "convert") in lower_bounds("convert")


@pytest.mark.parametrize(
    ("package", "version", "code"),
    [
        ("onnx", "1.9.0", "import anypad.onnx"),
        ("coremltools", "8.3b1", "import anypad.coreml"),
        ("onnxscript", "0.1.0", "import anypad; anypad.convert(None, (), 'onnxruntime')"),
        ("torch", "2.4.1+cpu", "import anypad, torch; anypad.pad(torch.ones(1), 1)"),
    ],
)
def test_an_old_peer_is_named(package, version, code, tmp_path):
    folder = tmp_path / f"{package}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    last = run(code, tmp_path).stderr.splitlines()[-1]
    assert last.startswith(f"ImportError: {package} {version} is too old")
    assert f"pip install '{package}>=" in last


def test_private_names_of_torch_are_only_in_the_hooks():
    private = re.compile(r"\b(torch(\.\w+)*|_aten|target)\._[a-zA-Z]|from torch\S* import _")
    found = {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if private.search(path.read_text("utf-8"))
    }
    assert found == {"arrays/tensors/hooks.py", "capture/hooks.py", "targets/common/hooks.py"}


def test_a_lost_name_gives_the_same_values_or_an_error_that_names_it():
    code = """
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
import anypad

sign = torch._C._are_functorch_transforms_active
del torch._C._are_functorch_transforms_active, ShapeEnv.produce_guards
import anypad.arrays.tensors
torch._C._are_functorch_transforms_active = sign
x = torch.arange(6).view(2, 3)
print(anypad.pad(x[0], 1, "wrap").tolist(), torch.vmap(lambda r: anypad.pad(r, 1))(x).tolist())
anypad.torch.export(torch.nn.Identity(), (x,))
"""
    done = run(code)
    assert done.stdout == "[2, 0, 1, 2, 0] [[0, 0, 1, 2, 0], [0, 3, 4, 5, 0]]\n"
    assert "ImportError: this release of torch has no" in done.stderr
    assert "ShapeEnv.produce_guards" in done.stderr.splitlines()[-1]


def test_the_version_and_the_reports_types_are_public():
    assert anypad.__version__ == metadata.version("anypad")
    finding = anypad.Finding(where="pad", form="", status=anypad.Status("unknown"))
    assert not anypad.Report(target="tvm", basis="", findings=(finding,)).ok
