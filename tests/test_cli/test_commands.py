import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import runtimes
from typer.testing import CliRunner

from anypad import PadError
from anypad.cli import app
from anypad.cli.arguments import parse_dims, parse_targets

HOSTILE = "\x1b[2J[bold red]x[/nope]\n:smile:\u202e"


def write(path, mode="wrap", count=1):
    pads = "".join(f'[pad{i}] v{i + 1} = Pad<mode = "{mode}">(v{i}, w) ' for i in range(count))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 19]>
        g (float[n] v0) => (float[?] y) <int64[2] w = {{3, 2}}>
        {{ {pads} y = Identity(v{count}) }}""")
    onnx.save(model, path)
    return model


def anypad(line, *more):
    return CliRunner().invoke(app, [*line.split(), *more], env={"COLUMNS": "80"})


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def without(*modules):
    """Code that runs the command as if these packages were not installed."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    return f"{hide}; import runpy; runpy.run_module('anypad', run_name='__main__')"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write("m.onnx")


class TestCheck:
    @pytest.mark.parametrize(("target", "code"), [("onnxruntime", 0), ("openvino", 1)])
    def test_the_exit_code_and_the_json_agree(self, target, code):
        result = anypad(f"check m.onnx --target {target} --json")
        document = json.loads(result.stdout)
        assert (result.exit_code, document["ok"]) == (code, not code)
        (finding,) = document["reports"][0]["findings"]
        assert list(finding) == ["where", "form", "status", "reason", "fix", "source"]

    def test_alike_pads_are_one_entry_with_every_target_in_80_columns(self):
        write("m.onnx", "edge", count=5)
        text = anypad("check m.onnx").stdout
        assert text.count("5 pads, edge: axis 0 by (3, 2)") == 1
        assert "pad0, pad1 and 3 more" in text
        assert "from documentation" in text
        for target in (*runtimes.RUNTIMES, "tensorrt", "ort-coreml", "ort-qnn"):
            assert text.count(target) >= 2
        assert max(map(len, text.splitlines())) <= 80

    def test_a_model_without_pads_is_ok(self):
        write("m.onnx", count=0)
        result = anypad("check m.onnx -t tvm")
        assert (result.exit_code, "no pads" in result.stdout) == (0, True)

    def test_a_range_proves_a_pad_safe(self):
        write("m.onnx", "reflect")
        assert anypad("check m.onnx -t onnxruntime").exit_code == 1
        assert anypad("check m.onnx -t onnxruntime --dim n=4:100").exit_code == 0

    def test_text_from_a_model_stays_text(self, model):
        model.graph.node[0].name = HOSTILE + "@@"
        model.graph.node[0].doc_string = 'File "\x1b]0;title\x07.py", line 3'
        Path("m.onnx").write_bytes(model.SerializeToString().replace(b"@@", b"\xff\xfe"))
        text = anypad("check m.onnx").stdout
        assert r"\x1b[2J[bold red]x[/nope]\n:smile:\u202e\xff\xfe" in text
        assert r"\x1b]0;title\x07.py:3" in text
        assert text.replace("\n", "").isprintable()
        raw = anypad("check m.onnx --json").stdout
        assert raw.isascii()
        assert json.loads(raw)["reports"][0]["findings"][0]["where"].startswith(HOSTILE)


class TestFix:
    def test_the_result_is_verified_and_runs(self):
        result = anypad("fix m.onnx --target openvino -o out.onnx")
        assert result.exit_code == 0
        assert result.stdout.endswith("Verified.\nWrote out.onnx\n")
        assert "verifying: the whole model on openvino" in result.stderr
        x = np.arange(2, dtype=np.float32)
        (y,) = runtimes.run("openvino", "out.onnx", {"v0": x})
        np.testing.assert_array_equal(y, np.pad(x, (3, 2), "wrap"))

    def test_skipping_verification_is_said(self):
        line = "fix m.onnx -t tvm -o out.onnx --no-verify"
        assert "Not verified: --no-verify" in anypad(line).stdout
        document = json.loads(anypad(line, "--json").stdout)
        assert (document["ok"], document["verification"]) == (True, None)
        assert document["written"] == ["out.onnx"]

    def test_no_runtime_is_needed(self):
        code = without("onnxruntime", "openvino", "tvm", "torch")
        result = python(code, "fix", "m.onnx", "-t", "tvm", "-o", "out.onnx")
        assert result.returncode == 0
        assert "Not verified: onnxruntime is missing" in result.stdout
        assert "pip install" in result.stdout

    @pytest.mark.parametrize("name", ["m.onnx", "./m.onnx", "soft.onnx", "hard.onnx"])
    def test_the_input_is_overwritten_only_when_asked(self, name, model):
        os.symlink("m.onnx", "soft.onnx")
        os.link("m.onnx", "hard.onnx")
        line = f"fix m.onnx -t openvino -o {name} --no-verify"
        result = anypad(line)
        assert (result.exit_code, "--overwrite-input" in result.stderr) == (2, True)
        assert onnx.load("m.onnx") == model
        assert anypad(line, "--overwrite-input").exit_code == 0
        assert onnx.load(name) != model

    def test_an_input_is_kept_when_verification_fails(self):
        model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 19]>
            g (float[2, 2] x) => (float y) <int64[4] w = {1, 1, 1, 1}>
            { p = Pad<mode = "wrap">(x, w)  y = Det(p) }""")
        onnx.save(model, "m.onnx")
        result = anypad("fix m.onnx -t openvino -o m.onnx --overwrite-input")
        assert result.exit_code == 1
        assert "the operator Det" in result.stdout
        assert onnx.load("m.onnx") == model


class TestVerify:
    def test_given_inputs_are_used_as_people_save_them(self):
        write("m.onnx", "reflect")
        np.savez("long.npz", np.arange(4.0))
        np.savez_compressed("short.npz", v0=np.arange(2))
        result = anypad("verify m.onnx -t onnxruntime --inputs long.npz --inputs short.npz --json")
        (finding,) = json.loads(result.stdout)["findings"]
        assert (result.exit_code, finding["status"]) == (1, "conditional")
        assert "at given input 2" in finding["reason"]

    def test_not_verified_is_not_ok(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "tvm", None)
        result = anypad("verify m.onnx m.onnx -t tvm")
        assert result.exit_code == 1
        assert "not verified: tvm is missing" in result.stdout
        assert result.stdout.endswith("Not verified.\n")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check none.onnx", "No such file"),
        ("check empty.onnx", "empty"),
        ("check invalid.onnx", "the Pad 'pad0' is invalid"),
        ("check m.onnx -t tmv", "unknown target 'tmv'"),
        ("check m.onnx -t ,", "--target is empty"),
        ("check m.onnx -t coreml", "ort-coreml"),
        ("check m.pt2 -t tvm", "cannot read 'm.pt2'"),
        ("check m.onnx --dim k=3", "axis named 'k'"),
        ("check m.onnx --dim n=9:3", "no range"),
        ("fix m.onnx -t tvm -t openvino -o out.onnx", "give one"),
        ("fix m.onnx -t tvm -o no/out.onnx", "no folder 'no'"),
        ("fix m.onnx -t tvm -o .", "a folder"),
        ("fix m.onnx -t tvm -o x.npz --inputs x.npz", "is an input"),
        ("fix m.onnx -t tvm -o out.onnx --inputs x.npz --no-verify", "--no-verify"),
        ("fix m.onnx -t tvm -o out.onnx --inputs x.npz", "takes the inputs ['v0']"),
        ("verify m.onnx -t tvm --inputs m.onnx", "not a whole .npz"),
        ("verify m.onnx -t tvm --inputs pickled.npz", "Python objects"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(line, words):
    write("invalid.onnx", "mirror")
    Path("empty.onnx").touch()
    np.savez("x.npz", other=np.ones(3))
    np.savez("pickled.npz", v0=np.array([{}]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = anypad(line)
    assert (result.exit_code, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert message.startswith("error: ")
    assert words in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("text", "dims"),
    [
        *((f"n={r}", {"n": (4000, 96000)}) for r in ("4000:96000", "4_000..96_000", "4000-96000")),
        (" n = 4000 : 96000\r", {"n": (4000, 96000)}),
        ("n=8", {"n": (8, 8)}),
        ("n=8:", {"n": (8, None)}),
        ("n=:8", {"n": (1, 8)}),
        ("a b=c=0:1", {"a b=c": (0, 1)}),
    ],
)
def test_ranges_as_people_type_them(text, dims):
    assert parse_dims([text, text]) == dims


@pytest.mark.parametrize("text", ["n", "=3", "n=", "n=:", "n=-3", "n=4,000", "n=1.5", "n=4 000"])
def test_an_ambiguous_range_is_refused(text):
    with pytest.raises(PadError, match="NAME=LOW:HIGH"):
        parse_dims([text])


def test_targets_as_people_type_them():
    assert parse_targets(["TVM, OpenVINO", "ort_qnn", "tvm"]) == ["tvm", "openvino", "ort-qnn"]


def test_version():
    assert anypad("--version").stdout.startswith("anypad 0.")


def test_help_needs_no_framework_and_a_missing_extra_names_the_install():
    code = without("onnx", "onnx_ir", "sympy", "torch")
    assert "explain" in python(code, "--help").stdout
    result = python(code, "check", "m.onnx")
    assert (result.returncode, "pip install '.[onnx]'" in result.stderr) == (2, True)


class TestFilesAreLeftWhole:
    def test_an_output_that_ends_in_a_slash_is_refused(self):
        assert anypad("fix m.onnx -t tvm --no-verify -o new/").exit_code == 2
        assert not Path("new").exists()

    def test_a_full_stdout_gets_one_line(self):
        command = [sys.executable, "-m", "anypad", "check", "m.onnx", "--json"]
        with open("/dev/full", "w") as full:
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)

    def test_sigterm_leaves_no_draft(self):
        code = """import os, signal, anypad.onnx
os.fsync = lambda file: signal.raise_signal(signal.SIGTERM)
anypad.onnx.fix("m.onnx", "tvm").save("out.onnx")"""
        assert (python(code).returncode, os.listdir()) == (-15, ["m.onnx"])

    def test_a_model_linked_as_in_a_hub_cache_is_fixed_in_place(self, model):
        weights = np.arange(2000, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
        for folder in ("blobs", "snapshot"):
            os.mkdir(folder)
        onnx.save(model, "blobs/m.onnx", save_as_external_data=True, location="w.data")
        blobs = {path: path.read_bytes() for path in Path("blobs").iterdir()}
        for path in blobs:
            Path("snapshot", path.name).symlink_to(".." / path)
        line = "fix snapshot/m.onnx -t openvino -o snapshot/m.onnx --overwrite-input --no-verify"
        assert anypad(line).exit_code == 0
        stored = {tensor.name: tensor for tensor in onnx.load("snapshot/m.onnx").graph.initializer}
        assert np.array_equal(onnx.numpy_helper.to_array(stored["weights"]), weights)
        assert all(path.read_bytes() == data for path, data in blobs.items())


def test_accept_clears_a_finding_in_the_report_and_the_verification(model):
    model.producer_name, model.graph.node[0].attribute[0].s = "pytorch", b"reflect"
    onnx.save(model, "m.onnx")
    assert anypad("fix m.onnx -t onnxruntime -o out.onnx --no-verify").exit_code == 1
    result = anypad("fix m.onnx -t onnxruntime -o out.onnx --accept frozen-reflect")
    assert (result.exit_code, result.stdout.count("Accepted by the user")) == (0, 2)
