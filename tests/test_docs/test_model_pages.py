"""The examples, pictures and tables of the manual's pages on models."""

import re
import runpy
import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("page", "written"),
    [("convert", "pooler.onnx"), ("executorch", "network.pte"), ("ncnn", "network.ncnn.bin")],
)
def test_the_example_runs(page, written, tmp_path, monkeypatch):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    script = tmp_path / "example.py"
    script.write_text(re.search(r"(?s)```python\n(.*?)```", text)[1])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert Path(written).stat().st_size


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/borders.md", "docs/masking.md"])
def test_the_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text("utf-8"))
    script = tmp_path / "example.py"
    script.write_text("".join(blocks))
    monkeypatch.chdir(tmp_path)
    assert "anypad" in runpy.run_path(str(script))


def test_the_picture_of_a_frozen_pad_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/draw_frozen.py"))
    assert script["PICTURE"].read_text("utf-8") == script["draw"]()


def test_the_table_of_targets_is_the_registrys():
    script = runpy.run_path(str(ROOT / "scripts/target_table.py"))
    assert script["table"]() in script["PAGE"].read_text("utf-8")


def test_the_demo_prints_what_the_readme_shows(capsys):
    runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    rows = [line for line in capsys.readouterr().out.splitlines() if re.match(r" +\d+ ", line)]
    assert [row.split()[1] for row in rows] == ["right", "WRONG"] * 2
    assert [row.split()[-1] for row in rows] == ["right"] * 4
    assert "\n".join(rows) in (ROOT / "README.md").read_text("utf-8")


def test_the_example_for_onnx_files_runs(tmp_path, monkeypatch):
    forward, example = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text("utf-8")
    )
    scope = {"F": nn.functional}
    exec("def forward(self, x):\n" + textwrap.indent(forward, " "), scope)
    net = type("Net", (nn.Module,), {"forward": scope["forward"]})()
    net.first, net.second = nn.Conv1d(1, 2, 7), nn.Conv1d(2, 2, 4, stride=4)
    sizes = ({2: torch.export.Dim("n", min=8)},)
    monkeypatch.chdir(tmp_path)
    torch.onnx.export(net.eval(), (torch.randn(1, 1, 21),), "net.onnx", dynamic_shapes=sizes)
    exec(example, {})
    assert Path("net.tvm.onnx").stat().st_size
