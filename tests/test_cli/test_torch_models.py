"""`check`, `fix` and `verify` on a .pt2 file, and `convert` from the command line."""

import json
import subprocess
import sys
from pathlib import Path

import coremltools as ct
import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from support.coreml import Call, capture, counting
from typer.testing import CliRunner

from anypad.cli import app
from anypad.coreml import verify

NETWORK = """
import torch
import torch.nn.functional as F

print("noise on stdout")

class Net(torch.nn.Module):
    def __init__(self, multiple=4):
        super().__init__()
        self.multiple = multiple

    def forward(self, x):
        if x.size(-1) % self.multiple:
            x = F.pad(x, (0, self.multiple - x.size(-1) % self.multiple))
        return x * 2 if x.size(-1) > 100 else x + 1

class Masked(torch.nn.Module):
    def forward(self, x, lengths, scale):
        return (x * (torch.arange(x.size(-1)) < lengths[:, None])).sum(-1) / lengths * scale

class Leaves(torch.nn.Module):
    def forward(self, x):
        raise SystemExit(0)

class Loops(torch.nn.Module):
    def forward(self, x):
        for _ in range(x.size(-1) // 2):
            x = x.sin()
        return x
"""


def pads(x):
    return F.pad(F.pad(x, (2, 0), "reflect"), (1, x.size(-1)), "circular")


def save(function, name="model.pt2", flexible=(2,)):
    torch.export.save(capture(function, "export", counting((1, 2, 7)), flexible), name)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NETWORK)
    save(pads)


def invoke(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def answer(line, code):
    result = invoke(f"{line} --json")
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def checked(line, code):
    (report,) = answer(f"check {line}", code)["reports"]
    return report["findings"]


def test_the_installed_command_converts_a_module_from_a_file():
    line = "convert net.py:Net --arg multiple=8 -i 1,2,n --dim n=3:90 -t onnxruntime -o a.onnx"
    command = [Path(sys.executable).with_name("anypad"), *line.split(), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and "leaked" not in result.stderr, result.stderr
    printed = json.loads(result.stdout)
    assert printed["written"] == ["a.onnx"] and "% 8" in printed["report"]["findings"][0]["reason"]


def test_a_branch_that_cannot_be_merged_is_captured_on_both_sides():
    line = "convert net.py:Net -i x=1x2xn --dim n=3:120 -t onnxruntime -o a.onnx --no-verify"
    assert answer(line, 0)["ok"]
    session = onnxruntime.InferenceSession("a.onnx")
    outputs = [session.run(None, {"x": np.full((1, 2, n), 3, "f")})[0] for n in (100, 101)]
    assert [y.flat[0] for y in outputs] == [4, 6]


def test_a_doubt_is_printed_with_its_line_and_the_model_is_still_written():
    result = invoke("convert net.py:Loops -i x=1x2xn --dim n=3:120 -t onnxruntime -o a.onnx")
    assert result.exit_code == 1 and Path("a.onnx").is_file()
    assert "net.py:27" in result.stdout and "n // 2 == 31" in result.stdout
    assert "Not right at every declared size." in result.stdout


def test_lengths_and_a_scalar_get_values_that_test_something():
    inputs = "-i 2,n -i 2:int64 -i :float32 --dim n=8:40"
    assert answer(f"convert net.py:Masked {inputs} -t onnxruntime -o a.onnx", 0)["ok"]


def test_a_module_that_exits_is_an_error():
    assert invoke("convert net.py:Leaves -i 2,8 -t onnxruntime -o a.onnx").exit_code == 2


def test_check_tells_each_pad_on_each_target():
    reports = answer("check model.pt2 -t coreml,executorch,tvm,openvino --dim n=3:100", 1)[
        "reports"
    ]
    reflect, wrap = reports[0]["findings"]
    assert (reflect["status"], reflect["fix"]) == ("runs", "")
    assert (wrap["status"], wrap["form"]) == ("refused", "wrap: axis 2 by (1, x.shape[2])")
    assert wrap["fix"] == "gather the borders and concat (axis 2)"
    assert "coreml.py:" in wrap["source"]
    assert [each["findings"][-1]["status"] for each in reports[1:3]] == ["refused"] * 2
    assert "pad has no wrap mode" in invoke("check model.pt2").stdout


def test_check_finds_what_coremltools_does_to_legal_pads():
    def merged(x):
        x = x + torch.rand_like(x)  # which cannot be evaluated
        return F.pad(F.pad(x, (2, 0), "reflect"), (0, 8), "reflect")

    save(merged, flexible=())
    assert [each["status"] for each in checked("model.pt2", 1)] == ["runs", "runs", "refused"]
    save(lambda x: F.pad(x, (1, 1)))
    assert checked("model.pt2", 0)
    save(lambda x: F.pad(x, (1, 1), value=-5.0) % 1)
    assert checked("model.pt2 --dim n=8:5000", 1)


def test_check_knows_that_coremltools_narrows_sizes():
    program = capture(lambda x: F.pad(x, (1, x.size(-1))), "export", counting((7,)), [0])
    torch.export.save(program, "model.pt2")
    assert checked("model.pt2", 1)[0]["status"] == "conditional"


def test_fix_writes_a_verified_package_and_replaces_an_old_one():
    printed = answer("fix model.pt2 -t coreml -o model.mlpackage --dim x.2=16:48000", 0)
    assert printed["verification"]["ok"] and printed["written"] == ["model.mlpackage"]
    report = verify(ct.models.MLModel("model.mlpackage", skip_model_load=True), pads)
    assert report.ok and report.findings[0].form.endswith("(1, 2, 16) to (1, 2, 48000)")
    line = "fix model.pt2 -t coreml -o model.mlpackage --dim x.2=4:9 --no-verify"
    assert answer(line, 0)["verification"] is None
    assert answer("verify model.pt2 model.mlpackage -t coreml --dim x.2=4:9", 0)["compared"]
    assert not answer("verify model.pt2 model.mlpackage -t coreml --dim x.2=4:19", 1)["ok"]
    assert len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(("target", "name"), [("executorch", "a.pte"), ("onnxruntime", "a.onnx")])
def test_verify_tells_a_saved_model_from_another(target, name):
    np.savez("own.npz", counting((1, 2, 11)).numpy())
    answer(f"fix model.pt2 -t {target} -o {name} --dim n=4:20 --no-verify", 0)
    assert answer(f"verify model.pt2 {name} -t {target} --dim n=4:20 --inputs own.npz", 0)["ok"]
    notes = answer(f"verify model.pt2 {name} -t {target}", 0)["notes"]
    assert "Refused, as it should be: x.shape[2]=3; x.shape[2]=21." in notes
    save(lambda x: pads(x).flip(-1))
    report = answer(f"verify model.pt2 {name} -t {target} --dim n=4:20", 1)
    assert report["findings"][-1]["status"] == "silently wrong"


def test_a_frozen_branch_is_not_ok_unless_the_declared_sizes_avoid_it():
    save(lambda x: F.pad(x, (0, 1)) if x.size(-1) % 2 else x)
    printed = answer("fix model.pt2 -t coreml -o a.mlpackage", 1)
    for report in (printed["report"], printed["verification"]):
        assert report["findings"][0]["status"] == "conditional"
    assert checked("model.pt2 -t ncnn --dim n=9", 0)


def test_axes_that_the_export_ties_together():
    n = torch.export.Dim("n", min=2, max=9)
    for dims, cause in [({0: n, 1: n}, "are one size"), ({0: 2 * n}, "derived from another")]:
        program = torch.export.export(Call(torch.neg), (torch.ones(4, 4),), dynamic_shapes=(dims,))
        torch.export.save(program, "model.pt2")
        assert cause in invoke("check model.pt2 --dim x.0=4:8 --dim x.1=4:6").stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((f"check {name}.pt2", "cannot read") for name in ("missing", "empty", "cut", "weights")),
        ("check model.pt2 --dim x.1=1:4", "no flexible axis 'x.1'; use x.2"),
        ("check model.pt2 -t ncnn", "is dynamic"),
        ("check net.py -t ncnn", "takes a torch module or a .pt2"),
        ("fix model.pt2 -t coreml -o model.onnx", "must end in .mlpackage"),
        ("fix model.pt2 -t coreml -o no/a.mlpackage", "no folder"),
        ("fix model.pt2 -t coreml -o mine.mlpackage", "other than a model"),
        ("fix model.pt2 -t onnxruntime -o model.pt2 --overwrite-input", "another name"),
        ("verify model.pt2 missing.pte -t executorch", "no such file"),
        ("convert net.py:Net -i 1,2,n -t ncnn -o a.param", "say which sizes n takes"),
        ("convert net.py:Nett -i 1,2,8 -t ncnn -o a.param", "cannot load"),
        ("convert net.py:Net -i y=1,2,8 -t ncnn -o a.param", "does not fit the module"),
        ("convert net.py:Net -i 1,2,8 -t onnxruntime -o net.py", "is an input"),
        ("convert net.py:Net -i 1,2,8 -t ncnn -o a.param --accept 64-bit", "for ONNX"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(line, cause):
    Path("empty.pt2").touch()
    Path("cut.pt2").write_bytes(Path("model.pt2").read_bytes()[:500])
    torch.save({}, "weights.pt2")
    Path("mine.mlpackage").mkdir()
    before = sorted(Path().glob("*.*"))
    result = invoke(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr
    assert sorted(Path().glob("*.*")) == before


DECODER = """
import torch

class Decoder(torch.nn.Module):
    def forward(self, x, attention_mask, keys):
        keys = torch.cat([keys, x], 1)
        scores = (x @ keys.mT).masked_fill(attention_mask[:, None] == 0, -1e4)
        return scores.softmax(-1) @ keys, keys
"""


def test_a_decoder_with_an_empty_cache_and_a_mask_that_is_a_sum():
    Path("decoder.py").write_text(DECODER)
    inputs = "-i x=1,n,4 -i attention_mask=1,past+n:int64 -i keys=1,past,4"
    line = f"convert decoder.py:Decoder {inputs} --dim n=1:8 --dim past=0:16 -t onnxruntime"
    assert answer(f"{line} -o a.onnx", 0)["ok"]
    session = onnxruntime.InferenceSession("a.onnx")

    def run(n, past, masked):
        x, keys = np.ones((1, n, 4), "f"), np.ones((1, past, 4), "f")
        mask = np.ones((1, masked), np.int64)
        return session.run(None, {"x": x, "attention_mask": mask, "keys": keys})[1].shape[1]

    assert [run(3, 0, 3), run(1, 16, 17)] == [3, 17]
    with pytest.raises(Exception, match="axis 1 of attention_mask must be"):
        run(1, 4, 1)


LOADERS = """
import os, numpy, torch

def named(path): return torch.nn.ReLU()
def opens(): torch.load("weights.onnx"); return torch.nn.ReLU()
def through_a_link(): open("link").close(); return torch.nn.ReLU()
def elsewhere(): os.chdir("folder"); open("../weights.onnx").close(); return torch.nn.ReLU()
def natively(): torch.UntypedStorage.from_file("weights.st", False, 1); return torch.nn.ReLU()
def in_a_package(): open("a.mlpackage/Manifest.json").close(); return torch.nn.ReLU()

class Late(torch.nn.Module):
    def forward(self, x):
        return x + len(open("weights.onnx", "rb").read())
"""


@pytest.mark.parametrize(
    "line",
    [
        "named --arg path=weights.onnx -t onnxruntime -o weights.onnx",
        "opens -t onnxruntime -o ./weights.onnx",
        "opens -t onnxruntime -o hard.onnx",
        "through_a_link -t onnxruntime -o weights.onnx",
        "elsewhere -t onnxruntime -o weights.onnx",
        "natively -t onnxruntime -o weights.st",
        "in_a_package -t coreml -o a.mlpackage/",
        "Late -t onnxruntime -o weights.onnx",
    ],
)
def test_no_file_that_the_models_code_reads_is_overwritten(line):
    Path("loaders.py").write_text(LOADERS)
    for folder in ("folder", "a.mlpackage"):
        Path(folder).mkdir()
    for name in ("weights.onnx", "weights.st", "a.mlpackage/Manifest.json"):
        torch.save({}, name)
    Path("link").symlink_to("weights.onnx")
    Path("hard.onnx").hardlink_to("weights.onnx")
    kept = [path for path in Path().rglob("*") if path.is_file()]
    before = [path.read_bytes() for path in kept]
    result = invoke(f"convert loaders.py:{line} -i 1,4 --no-verify")
    assert result.exit_code == 2 and "cannot write" in result.stderr
    assert [path.read_bytes() for path in kept] == before


def test_verify_takes_the_range_from_the_converted_file():
    answer("fix model.pt2 -t onnxruntime -o a.onnx --dim n=8:20:2 --no-verify", 0)
    assert "from 8 to 20" in answer("verify model.pt2 a.onnx -t onnxruntime", 0)["notes"][0]
