import inspect
import math
import re
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import coremltools as ct
import pytest
import torch
import torch.nn.functional as F
from support.coreml import CAPTURES, OPTIONS, Call, capture, converted, counting
from torch import nn

import anypad.coreml
from anypad import PadError
from anypad.capture.state import snapshot
from anypad.coreml import verify
from anypad.lowering.report import Status


def branching(x):
    if x.size(-1) % 4:
        x = F.pad(x, (0, 4 - x.size(-1) % 4))
    return x + 1


def rounding(x):
    frames = math.ceil(x.size(-1) / 4)
    return F.pad(x, (0, frames * 4 - x.size(-1)))


def masking(x):
    return F.pad(x, (1, 2), value=torch.finfo(torch.float32).min)


def first_line(function):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + 1}"


def plain(x):
    return F.pad(x, (1, 2), "reflect")


@pytest.fixture(scope="module")
def model():
    return converted(plain, "trace", (1, 2, (2, 500)))


def only(report):
    (finding,) = report.findings
    assert report.ok == (finding.status is Status.RUNS)
    return finding


def test_a_right_model_is_ok_and_the_report_says_on_what_basis(model):
    report = verify(model, plain)
    assert report.ok
    assert "from (1, 2, 3) to (1, 2, 500)" in only(report).form
    assert "fails at 1 of the" in report.notes[0] and "At (1, 2, 2)" in report.notes[0]
    assert ("Apple's runtime was not run" in report.basis) == (sys.platform != "darwin")


@pytest.mark.parametrize(
    "other",
    [
        lambda x: F.pad(x, (1, 2), "replicate"),
        lambda x: F.pad(x, (1, 3), "reflect"),
        lambda x: plain(x) * 1.002,
        lambda x: plain(x) + (x.size(-1) == 500),
        lambda x: plain(x) + (x.size(-1) % 16 == 1),
        lambda x: (plain(x), x),
    ],
)
def test_any_difference_is_caught(model, other):
    assert only(verify(model, other)).status is Status.WRONG


def test_a_large_fill_excuses_no_error_beside_it():
    def masked(x, width=0):
        return F.pad(F.pad(x.sin(), (width, 1 - width), "reflect"), (0, 20), value=-1e4)

    model = converted(masked, "trace", (1, 2, 5))
    assert verify(model, masked).ok
    assert not verify(model, lambda x: masked(x, 1)).ok


def test_a_traced_branch_is_caught_and_named():
    finding = only(verify(converted(branching, "trace", (1, (6, 40))), branching))
    assert (finding.status, finding.source) == (Status.WRONG, first_line(branching))
    assert "pad_to" in finding.fix


@pytest.mark.parametrize(
    "width", [lambda n: 600 - n % 600 if n % 600 else 0, lambda n: 2 if 100 < n < 200 else 1]
)
def test_a_branch_far_from_both_ends_is_caught(width):
    def pad(x):
        return F.pad(x, (0, width(x.size(-1))))

    assert only(verify(converted(pad, "trace", ((6, 5000),)), pad)).status is Status.WRONG


def test_inputs_are_tried_at_unequal_lengths():
    def aligned(a, b):
        return a if a.size(0) == b.size(0) else F.pad(a, (0, b.size(0) - a.size(0))), b

    def strict(a, b):
        assert a.shape == b.shape
        return a, b

    class Negated(nn.Module):
        def forward(self, a, b):
            return -a, -b

    traced = torch.jit.trace(Negated().eval(), (counting((4,)), counting((4,))))
    inputs = [ct.TensorType(name, (ct.RangeDim(2, 30),)) for name in "ab"]
    model = anypad.coreml.convert(traced, inputs=inputs, **OPTIONS)
    assert not verify(model, lambda a, b: aligned(-a, -b)).ok
    report = verify(model, lambda a, b: strict(-a, -b))
    assert report.ok and not report.notes


def test_each_enumerated_shape_is_tried():
    shapes = [(1, 2, 7), (3, 2, 40), (2, 2, 5)]
    traced = capture(plain, "trace", counting(shapes[0]))
    inputs = [ct.TensorType("x", ct.EnumeratedShapes(shapes))]
    model = anypad.coreml.convert(traced, inputs=inputs, **OPTIONS)
    assert only(verify(model, plain)).form == "3 inputs, from (1, 2, 7) to (3, 2, 40)"
    for shape in shapes:
        finding = only(verify(model, lambda x, shape=shape: plain(x) + (x.shape == shape)))
        assert (finding.status, finding.form) == (Status.WRONG, f"at {shape}")


def test_an_exported_branch_is_warned_of_and_caught():
    with pytest.warns(UserWarning, match=r"holds only if .* % 4 == 0, which fails at \(1, 6\)"):
        model = converted(branching, "export", (1, (6, 40)))
    assert only(verify(model, branching)).source == first_line(branching)


def test_an_export_as_the_reference_shows_its_guard():
    with pytest.warns(UserWarning, match="holds only if"):
        model = converted(branching, "export", (1, (6, 40)))
    program = capture(branching, "export", counting((1, 8)), [1])
    finding = only(verify(model, program.module()))
    assert finding.status is Status.CONDITIONAL and "fails at (1, 6)" in finding.reason


def test_only_the_stored_multiple_is_tried():
    shapes = ({2: 4 * torch.export.Dim("d", min=2, max=9)},)
    arguments = Call(plain), (counting((1, 2, 12)),), "coreml"
    model = anypad.convert(*arguments, dynamic_shapes=shapes, verify=False).model
    assert only(verify(model, plain)).form == "8 inputs, from (1, 2, 8) to (1, 2, 36)"


def test_a_traced_ceil_is_warned_of_and_caught():
    with pytest.warns(UserWarning, match=f"{re.escape(first_line(rounding))}: .*pad_same"):
        model = converted(rounding, "trace", (1, (5, 40)))
    finding = only(verify(model, rounding))
    assert (finding.form, finding.source) == ("at (1, 9)", first_line(rounding))


@pytest.mark.parametrize("how", CAPTURES)
def test_a_fill_that_fp16_makes_infinite(how):
    with pytest.warns(UserWarning, match=r"\.py:\d+: fp16 turns the fill"):
        model = converted(masking, how, (2, 3))
    finding = only(verify(model, masking))
    assert (finding.status, finding.source) == (Status.WRONG, first_line(masking))
    assert "infinity" in finding.reason


def test_no_warning_where_all_is_well():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, module=__name__ + "|support")
        model = converted(masking, "trace", (2, 3), compute_precision=ct.precision.FLOAT32)
        converted(lambda x: F.pad(x, (0, 8 - x.size(-1))), "trace", (2, (2, 20)))
        converted(rounding, "export", (2, (2, 20)))
    assert verify(model, masking).ok


def test_token_ids_through_fp16_are_caught():
    def pad(x):
        return F.pad(x, (1, 2))

    assert not verify(converted(pad, "trace", (2, 7), torch.int32, tool=ct), pad).ok
    assert verify(converted(pad, "trace", (2, 7), torch.int32), pad).ok


def test_made_up_ids_fit_a_small_vocabulary():
    network = nn.Sequential(nn.ConstantPad1d(1, 3), nn.Embedding(50, 4)).eval()
    network.register_forward_pre_hook(
        lambda _, inputs: inputs[0] % 50 if torch.jit.is_tracing() else None
    )
    assert verify(converted(network, "trace", (1, (2, 9)), torch.int32), network).ok


def test_an_operator_that_cannot_be_evaluated_is_unknown():
    def function(x):
        return F.pad(x, (1, 0)) + torch.rand_like(x[..., :1])

    finding = only(verify(converted(function, "trace", (2, 1, 3)), function))
    assert finding.status is Status.UNKNOWN
    assert "random" in finding.reason


def test_nothing_compared_is_unknown(model):
    assert only(verify(model, lambda x: x[9])).status is Status.UNKNOWN
    assert only(verify(model, lambda x: plain(x) * math.nan)).status is Status.UNKNOWN
    assert only(verify(model, plain, [(counting((1, 2, 2)),)])).status is Status.UNKNOWN


def test_a_largest_size_too_large_to_try_is_unknown():
    assert (
        only(verify(converted(plain, "trace", (1, 2, (3, 10**9))), plain)).status is Status.UNKNOWN
    )


def test_a_saved_model(model, tmp_path):
    path = str(tmp_path / "m.mlpackage")
    model.save(path)
    saved = ct.models.MLModel(path, skip_model_load=True)
    assert verify(saved, plain).ok
    assert not verify(saved, lambda x: F.pad(x, (1, 2))).ok


def test_bad_arguments(model):
    x = counting((1, 2, 5))
    for inputs in ([], [x], x):
        with pytest.raises(PadError, match="list of argument tuples"):
            verify(model, plain, inputs)
    with pytest.raises(PadError, match=r"does not take \(2, 5\)"):
        verify(model, plain, [(x[0],)])
    with pytest.raises(TypeError, match="MLModel first"):
        verify(plain, model)


def test_operators_that_anypad_evaluates_itself():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(2, 4, 4, padding="same", groups=2),
        nn.SiLU(),
        nn.BatchNorm2d(4),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.InstanceNorm2d(4),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AvgPool2d(3, 2, 1),
        nn.Conv2d(1, 2, 3, 2, 2, dilation=2),
    ).eval()
    model = converted(network, "trace", (1, 2, 8, 7), compute_precision=ct.precision.FLOAT32)
    assert verify(model, network).ok


def test_the_example_in_the_docs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs/coreml.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("True")
    assert (tmp_path / "encoder.mlpackage/Manifest.json").is_file()


def test_a_missing_extra_gives_the_install_command():
    code = "import sys; sys.modules['coremltools'] = None; import anypad.coreml"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[coreml]'" in result.stderr


def test_the_weights_are_copied_once_for_all_runs(monkeypatch):
    module = nn.Conv1d(2, 2, 1).eval()
    traced = torch.jit.trace(module, counting((1, 2, 7)))
    inputs = [ct.TensorType("x", (1, 2, ct.RangeDim(2, 30)))]
    model = anypad.coreml.convert(traced, inputs=inputs, **OPTIONS)
    copies = mock.Mock(wraps=snapshot.Snapshot)
    monkeypatch.setattr(snapshot, "Snapshot", copies)
    assert verify(model, module).ok and copies.call_count == 1
