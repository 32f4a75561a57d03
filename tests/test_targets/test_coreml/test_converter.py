"""`anypad.convert` for Core ML, and integers that must stay integers there."""

import coremltools as ct
import pytest
import torch
import torch.nn.functional as F
from support.capturing import as_module
from support.converting import Codec, along, convert, noise, trouble

import anypad.coreml
from anypad.lowering.report import Status
from anypad.targets.coreml.evaluate import evaluate
from anypad.targets.coreml.hooks import program_of


def test_a_codec_with_an_lstm_is_verified_for_core_ml(tmp_path):
    options = {"compute_precision": ct.precision.FLOAT32, **along(2, 5, 40)}
    converted = convert(Codec(True), "coreml", noise(1, 2, 8), **options)
    assert converted.report.ok and isinstance(converted.model, ct.models.MLModel)
    assert "Apple's runtime was not run" in converted.report.basis
    converted.save(tmp_path / "model.mlpackage")
    assert (tmp_path / "model.mlpackage/Manifest.json").is_file()


def test_what_the_evaluator_lacks_is_unknown():
    (finding,) = trouble(convert(lambda x: x + torch.rand_like(x), "coreml", noise(4)).report)
    assert finding.status is Status.UNKNOWN and "cannot evaluate" in finding.reason


@pytest.mark.parametrize("way", ["module", "export", "trace"])
def test_token_ids_stay_integers_on_core_ml(way):
    module, ids = as_module(lambda ids: F.pad(ids, (1, 0), value=1)), torch.tensor([[50257, 2049]])
    if way == "module":
        model = convert(module, "coreml", ids, verify=False).model
    else:
        capture = torch.export.export if way == "export" else torch.jit.trace
        options = {"inputs": [ct.TensorType(shape=(1, 2))]}
        options["minimum_deployment_target"] = ct.target.iOS17
        model = anypad.coreml.convert(capture(module, (ids,)), **options)
        assert options["inputs"][0].dtype is None
    kind = model.get_spec().description.input[0].type.multiArrayType
    assert kind.dataType == kind.INT32
    assert evaluate(program_of(model), [ids.numpy()])[0].tolist() == [[1, 50257, 2049]]


@pytest.mark.parametrize("way", ["export", "trace"])
def test_a_sum_of_a_mask_stays_an_integer_on_core_ml(way):
    module, mask = as_module(lambda m: F.pad((m > 0).sum(-1), (1, 0))), torch.ones(1, 2051).int()
    capture = torch.export.export if way == "export" else torch.jit.trace
    inputs, ios = [ct.TensorType(shape=mask.shape)], ct.target.iOS17
    program = capture(module, (mask,))
    model = anypad.coreml.convert(program, inputs=inputs, minimum_deployment_target=ios)
    assert evaluate(program_of(model), [mask.numpy()])[0].tolist() == [0, 2051]
