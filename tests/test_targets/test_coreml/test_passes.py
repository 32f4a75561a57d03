"""coremltools' passes, and its global state."""

import coremltools as ct
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from coremltools.converters.mil import Builder
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY
from support.coreml import OPTIONS, assert_exact, converted, counting, kinds, operations

import anypad.coreml
from anypad.coreml import verify
from anypad.lowering.report import Status
from anypad.targets.coreml.hooks import program_of


def two_reflects(x):
    return F.pad(F.pad(x, (2, 0), "reflect"), (0, 8), "reflect")


def reflect_then_permute(x):
    padded = F.pad(x, (1, 1, 1, 1), "reflect")
    return F.conv2d(padded.permute(0, 3, 1, 2), torch.ones(1, 9, 1, 1))


def reflect_3d(x):
    return F.pad(x, (1,) * 6, "reflect")


@pytest.mark.parametrize(
    ("function", "shape"),
    [(two_reflects, (1, 2, 7)), (reflect_3d, (1, 1, 4, 4, 4))],
)
def test_coremltools_alone_makes_illegal_pads(function, shape):
    (finding,) = verify(converted(function, "trace", shape, tool=ct), function).findings
    assert finding.status is Status.REFUSED
    assert verify(converted(function, "trace", shape), function).ok


def test_a_reflect_stays_native_before_a_transpose():
    model = converted(reflect_then_permute, "trace", (1, 2, 6, 7))
    assert verify(model, reflect_then_permute).ok
    assert "pad" in kinds(model)


def test_pads_still_merge_where_that_is_legal():
    def pads(x):
        mirrored = F.pad(F.pad(x, (2, 0, 0, 0), "reflect"), (0, 0, 1, 1), "reflect")
        return mirrored, F.pad(F.pad(x, (1, 1)), (2, 2))

    model = converted(pads, "trace", (1, 3, 4))
    assert_exact(model, pads, [(1, 3, 4)])
    assert kinds(model).count("pad") == 2


def test_a_run_time_pad_then_another():
    def pad(x):
        return F.pad(F.pad(x, (1, x.size(-1))), (1, 1))

    assert_exact(converted(pad, "trace", ((1, 40_000),)), pad, [(1,), (40_000,)])


def test_an_illegal_pad_from_any_source_is_mended():
    @Builder.program([Builder.TensorSpec((3, 2, 4))], opset_version=ct.target.iOS17)
    def program(x):
        return Builder.pad(x=x, pad=[1, 2, 0, 0, 6, 0], mode="reflect", name="padded")

    def pad(x):
        return torch.tensor(np.pad(x, [(1, 2), (0, 0), (6, 0)], "reflect"))

    model = anypad.coreml.convert(program, **OPTIONS)
    assert_exact(model, pad, [(3, 2, 4)])
    assert model.get_spec().description.output[0].name == "padded"


def test_the_users_options_hold():
    def function(x):
        return F.pad(x, (0, -x.size(-1) % 4)).sin().cos()

    pipeline = ct.PassPipeline()
    pipeline.remove_passes({"common::fuse_conv_bias"})
    passes = list(pipeline.passes)
    precision = ct.transform.FP16ComputePrecision(lambda op: op.op_type != "sin")
    options = {"compute_precision": precision, "outputs": [ct.TensorType("y")]}
    model = converted(function, "trace", (1, (2, 9)), pass_pipeline=pipeline, **options)
    fp16 = {op.op_type: op.outputs[0].is_tensor_or_scalar_of("fp16") for op in operations(model)}
    assert fp16["cos"] and not fp16["sin"]
    assert [finding.where for finding in verify(model, function).findings] == ["y"]
    assert pipeline.passes == passes


@pytest.mark.parametrize("target", [ct.target.iOS15, ct.target.iOS18])
def test_other_deployment_targets(target):
    def pad(x):
        return F.pad(x, (1, x.size(-1) // 2), "circular"), F.pad(x, (9, 0), "replicate")

    model = converted(pad, "trace", (1, 1, (2, 40_000)), minimum_deployment_target=target)
    assert_exact(model, pad, [(1, 1, 2), (1, 1, 39_999)])


def test_a_pad_survives_materializing_two_shapes(tmp_path):
    def pad(x):
        return F.pad(x, (2, 1), "circular")[..., :-2]

    model = converted(pad, "trace", (1, 1, (6, 20)), minimum_deployment_target=ct.target.iOS18)
    shapes = {"short": {"x": (1, 1, 6)}, "long": {"x": (1, 1, 9)}}
    path = str(tmp_path / "m.mlpackage")
    ct.utils.materialize_dynamic_shape_mlmodel(model, shapes, path)
    functions = program_of(ct.models.MLModel(path, skip_model_load=True)).functions
    assert [functions[name].outputs[0].shape for name in shapes] == [(1, 1, 7), (1, 1, 10)]


def global_state():
    tables = _TORCH_OPS_REGISTRY.name_to_func_mapping, PASS_REGISTRY.passes
    return [dict(table) for table in tables], ct.PassPipeline().passes, dict(Builder.name_count)


def test_global_state_is_left_alone():
    before = global_state()
    model = converted(reflect_3d, "trace", (1, 1, 2, 2, 2))
    verify(model, reflect_3d, [(counting((1, 1, 2, 2, 2)),)])
    assert global_state() == before
    with pytest.raises(NotImplementedError, match="digamma"):
        converted(lambda x: reflect_3d(x).digamma(), "trace", (1, 1, 2, 2, 2))
    assert global_state() == before


def test_a_missing_hook_names_the_supported_versions(monkeypatch):
    monkeypatch.delitem(PASS_REGISTRY.passes, "common::add_int16_cast")
    before = global_state()
    with pytest.raises(ImportError, match=r"has no common::add_int16_cast.*coremltools>=9\.0"):
        converted(reflect_3d, "trace", (1, 1, 2, 2, 2))
    assert global_state() == before
