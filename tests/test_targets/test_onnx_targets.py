import inspect
import math

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from support.capturing import as_module
from support.converting import along, convert, noise, trouble
from torch import nn
from torch.export import Dim

import anypad
from anypad import PadError
from anypad.lowering.report import Status


def to_a_multiple(x):
    if x.size(-1) % 4:
        x = F.pad(x, (0, 4 - x.size(-1) % 4), "reflect")
    return x.reshape(1, 2, -1, 4).sum(-1)


def line_of(function, offset=1):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def assert_matches(model, function, lengths):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for n in lengths:
        x = noise(1, 2, n)
        (got,) = session.run(None, {model.graph.input[0].name: x.numpy()})
        np.testing.assert_allclose(got, function(x), 1e-5, 1e-6, strict=True, err_msg=str(n))


def test_a_branch_is_merged_listed_and_right_at_every_size(tmp_path):
    converted = convert(to_a_multiple, "onnxruntime", noise(1, 2, 8), **along(2, 5, 40))
    report = converted.report
    assert report.ok and report.findings[0].source == line_of(to_a_multiple)
    assert "Proved for n from 5 to 40" in report.notes[0]
    (sampled,) = (note for note in report.notes if note.startswith("Sampled"))
    sizes = {int(part.strip(" .")) for part in sampled.replace(";", "").split("n=")[1:]}
    assert {5, 40} <= sizes and {n % 4 for n in sizes} == {0, 1, 2, 3}
    path = tmp_path / "model.onnx"
    converted.save(path)
    model = onnx.load(path)
    assert_matches(model, to_a_multiple, range(5, 41))
    # The capture proved that the reflect fits, so it stays the runtime's own.
    kinds = [node.op_type for node in model.graph.node]
    assert kinds.count("Pad") == 1 and "Range" not in kinds


def test_openvino_gets_a_circular_pad_that_it_lacks():
    def wrap(x):
        return F.pad(x, (2, 1), "circular") * 2

    report = convert(wrap, "openvino", noise(1, 2, 8), **along(2, 4, 40)).report
    assert report.ok and any("Sampled on openvino" in note for note in report.notes)


def test_arithmetic_that_torchs_exporter_gets_wrong():
    def pads(x):
        n = x.size(-1)
        x = F.pad(x, (-3, n - 2), "reflect")
        return F.pad(x, (2 + (n - 11) // 4, math.ceil(n / 100 * 100) - n))

    converted = convert(pads, "onnxruntime", noise(1, 2, 20), verify=False, **along(2, 7, 40))
    assert converted.report.ok and converted.report.notes[-1].startswith("Not verified")
    assert_matches(converted.model, pads, range(7, 41))


def test_a_float_with_no_integer_form_is_computed_in_doubles_or_else_unknown():
    def root(x):
        return F.pad(x, (0, math.ceil(x.size(-1) / 100 * 100) - x.size(-1)))

    converted = convert(root, "onnxruntime", noise(1, 2, 20), verify=False, **along(2, 7, 90000))
    assert converted.report.ok
    assert_matches(converted.model, root, [*range(7, 300), 89999, 90000])
    converted = convert(root, "tensorrt", noise(1, 2, 20), verify=False, **along(2, 7, 90000))
    (finding,) = (f for f in trouble(converted.report) if "float32" in f.reason)
    assert finding.status is Status.UNKNOWN and "float32" in finding.reason


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 3)

    def forward(self, input_ids, attention_mask=None, scale=2):
        if extra := -input_ids.size(1) % 4:
            input_ids, attention_mask = (F.pad(x, (0, extra)) for x in (input_ids, attention_mask))
        hidden = self.table(input_ids) * attention_mask[..., None] * scale
        return {"hidden": hidden, "pooled": hidden.sum(1)}


def test_keywords_shared_dims_ids_masks_and_a_dict():
    ids, n = torch.full((2, 8), 10), Dim("n", min=2, max=30)
    own = {"input_ids": ids[:, :5], "attention_mask": torch.ones(2, 5).long(), "scale": 2}
    converted = convert(
        Encoder(),
        "onnxruntime",
        kwargs={"input_ids": ids, "attention_mask": torch.ones_like(ids), "scale": 2},
        dynamic_shapes={"input_ids": {1: n}, "attention_mask": {1: n}, "scale": None},
        inputs=[own],
    )
    assert converted.report.ok and "inputs[0]" in " ".join(converted.report.notes)
    graph = converted.model.graph
    assert [value.name for value in graph.output] == ["hidden", "pooled"]
    assert [value.type.tensor_type.shape.dim[1].dim_param for value in graph.input] == ["n", "n"]


def test_other_work_in_a_branch_is_announced_with_a_size():
    def rare(x):
        return x * 2 if x.size(-1) == 777 else x + 1

    converted = convert(rare, "tensorrt", noise(1, 2, 8), verify=False, **along(2, 2, 1000))
    (finding,) = trouble(converted.report)
    assert finding.source == line_of(rare) and "n=777" in finding.reason
    assert finding.reason.endswith("it would be right for n from 2 to 776")


def test_an_operator_that_is_converted_wrong_is_named():
    def forward(x):
        x = F.pad(x, (1, 1)).cos()
        x = x.sin()
        return x + 1

    def sine(self):
        from onnxscript import opset18

        return opset18.Tanh(self)

    table = {torch.ops.aten.sin.default: sine}
    report = convert(forward, "onnxruntime", noise(1, 2, 8), custom_translation_table=table).report
    (finding,) = trouble(report)
    assert (finding.status, finding.source) == (Status.WRONG, line_of(forward, 2))
    assert "the operator sin" in finding.reason


def test_an_operator_that_cannot_be_converted_is_named():
    def forward(x):
        return torch.special.zeta(x, 2)

    with pytest.raises(PadError, match=r"operator \w*zeta \(.*test_onnx_targets.py:\d+\)"):
        convert(forward, "onnxruntime", noise(1, 2, 8))


def test_a_saved_program_with_a_frozen_branch_is_not_ok(tmp_path):
    module, shapes = as_module(to_a_multiple), ({2: Dim.AUTO(min=5, max=40)},)
    for export, ok in [(torch.export.export, False), (anypad.torch.export, True)]:
        torch.export.save(
            export(module, (noise(1, 2, 8),), dynamic_shapes=shapes), tmp_path / "a.pt2"
        )
        converted = convert(torch.export.load(tmp_path / "a.pt2"), "onnxruntime")
        assert converted.report.ok == ok
    assert "exported program" in converted.report.compared
    assert_matches(converted.model, to_a_multiple, range(5, 41))


def test_a_multiple_in_a_module_and_in_its_program():
    module, shapes = as_module(to_a_multiple), ({2: 4 * Dim("d", min=2, max=10)},)
    assert convert(module, "onnxruntime", noise(1, 2, 12), dynamic_shapes=shapes).report.ok
    program = torch.export.export(module, (noise(1, 2, 12),), dynamic_shapes=shapes)
    assert convert(program, "onnxruntime").report.ok


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda m, x: anypad.convert(m, (x,), "onxruntime"), PadError, "mean 'onnxruntime'"),
        (lambda m, x: anypad.convert(m, x, "onnxruntime"), TypeError, r"such as \(x,\)"),
        (lambda m, x: anypad.convert(len, (x,), "onnxruntime"), TypeError, "torch.nn.Module"),
        (lambda m, x: anypad.convert(m, (x[0], []), "onnxruntime"), PadError, "cannot capture"),
        (lambda m, x: anypad.convert(m, (x,), "onnxruntime", inputs=x), PadError, "is a list"),
        (lambda m, x: anypad.convert(m, (x,), "ncnn", inputs=[x[..., 1:]]), PadError, "declared"),
    ],
)
def test_bad_arguments(call, error, cause):
    with pytest.raises(error, match=cause):
        call(as_module(to_a_multiple), noise(1, 2, 8))


def test_state_between_calls_is_not_ok():
    class Streaming(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("tail", torch.zeros(1, 2, 3))

        def forward(self, x):
            y = torch.cat([self.tail, x], -1)
            self.tail.copy_(x[..., -3:])
            return y

    (finding,) = trouble(convert(Streaming(), "onnxruntime", noise(1, 2, 8)).report)
    assert finding.status is Status.UNKNOWN and "'tail'" in finding.reason


def test_outputs_that_are_always_zero_verify_nothing():
    report = convert(lambda x, n: x * n, "onnxruntime", noise(4), torch.zeros(4).int()).report
    assert "every output was 0" in trouble(report)[0].reason


class SameLayers(nn.Module):
    def __init__(self, heavy_start):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv1d(2, 2, 3, stride=2) for _ in range(2))
        self.order = -1 if heavy_start else 1
        self.eval().requires_grad_(False)

    def forward(self, x):
        for layer in self.layers:
            total = 2 if x.size(-1) % 2 else 1
            x = layer(F.pad(x, (total // 2, total - total // 2)[:: self.order]))
        return x


@pytest.mark.parametrize("heavy_start", [False, True])
def test_only_a_pad_that_is_same_at_every_size_joins_its_convolution(heavy_start):
    module = SameLayers(heavy_start)
    converted = convert(module, "onnxruntime", noise(1, 2, 16), **along(2, 8, 40))
    assert converted.report.ok
    assert ("Pad" in [node.op_type for node in converted.model.graph.node]) == heavy_start
    assert_matches(converted.model, module, range(8, 41))
