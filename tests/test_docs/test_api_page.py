"""The API page lists every public name."""

import importlib
import itertools
import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def expanded(name):
    """Each name that `Pad{1,2}d` stands for."""
    choices = [part.split(",") for part in re.split(r"[{}]", name)]
    return ["".join(parts) for parts in itertools.product(*choices)]


@pytest.mark.parametrize("package", ["", "torch.", "onnx.", "coreml.", "tvm.", "compat."])
def test_every_public_name_is_listed(package):
    written = re.findall(r"(?:`|anypad\.)((?:[\w.]|\{.*?\})+)", PAGE.read_text("utf-8"))
    listed = [name.removeprefix("anypad.") for each in written for name in expanded(each)]
    for name in importlib.import_module(f"anypad.{package}".rstrip(".")).__all__:
        assert any(f"{each}.".startswith(f"{package}{name}.") for each in listed), name
