"""Each row of the support table, held against the real runtimes.

A failure after a runtime's upgrade may mean that the runtime mended a pad: update its backend.
"""

import runpy
from pathlib import Path

import onnx
import pytest
from support import runtimes
from support.graphs import op_types
from support.pad_kinds import KINDS
from support.window_kinds import WINDOW_KINDS

import anypad.onnx
from anypad.lowering.report import Status
from anypad.targets import onnx_backends
from anypad.verify.compare import difference
from anypad.verify.tolerance import FLOAT, HALF

TARGETS = onnx_backends()


def outcome(runtime, model, case):
    try:
        got, *others = runtimes.run(runtime, model, case.feeds[0])
    except runtimes.RuntimeFailure:
        return Status.REFUSED
    share = FLOAT if got.dtype.kind == "f" and runtime == "onnxruntime_qnn" else 0
    if "Pad" not in op_types(case.model) and not case.model.functions:
        share = HALF if share else 1e-5
    wanted = runtimes.meaning(case.model, case.feeds[0])[1:] if others else []
    wrong = difference([got, *others], [case.expected[0], *wanted], share)
    return Status.WRONG if wrong else Status.RUNS


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("target", runtimes.RUNTIMES)
def test_the_runtime_does_what_check_and_fix_say(target, kind):
    case = KINDS[kind]
    (finding,) = anypad.onnx.check(case.model, target).findings
    stock = outcome(target, case.model, case)
    if finding.status is Status.CONDITIONAL:
        # Each such run is chosen to meet the condition.
        assert stock is not Status.RUNS
    else:
        assert stock is finding.status
    fixed = anypad.onnx.fix(case.model, target)
    if stock is Status.RUNS:
        assert fixed.model == case.model or "up to 1.30" in finding.reason
    else:
        assert fixed.report.ok == (outcome(target, fixed.model, case) is Status.RUNS)
        assert fixed.report.ok or (target, kind[-7:]) == ("openvino", "64 data")


@pytest.mark.parametrize("kind", WINDOW_KINDS)
@pytest.mark.parametrize("target", [name for name in TARGETS if TARGETS[name].runtime])
def test_the_runtime_does_what_is_said_of_a_window(target, kind):
    case, runtime = WINDOW_KINDS[kind], TARGETS[target].runtime
    (finding,) = anypad.onnx.check(case.model, target).findings
    fixed = anypad.onnx.fix(case.model, target)
    if finding.status is not Status.UNKNOWN:
        stock = outcome(runtime, case.model, case)
        conditional = finding.status is Status.CONDITIONAL
        assert stock is not Status.RUNS if conditional else stock is finding.status
    if finding.status is Status.RUNS:
        assert fixed.model == case.model
    elif fixed.report.ok:
        assert outcome(runtime, fixed.model, case) is Status.RUNS
    else:
        assert target in ("tvm", "ort-qnn")


@pytest.mark.parametrize("kind", KINDS)
def test_qnn_does_what_check_and_fix_say(kind):
    case = KINDS[kind]
    (finding,) = anypad.onnx.check(case.model, "ort-qnn").findings
    stock = outcome("onnxruntime_qnn", case.model, case)
    assert stock is (Status.REFUSED if finding.status is Status.CONDITIONAL else finding.status)
    fixed = anypad.onnx.fix(case.model, "ort-qnn")
    after = stock if fixed.model == case.model else outcome("onnxruntime_qnn", fixed.model, case)
    assert fixed.report.ok == (after is Status.RUNS)


def test_rewrites_use_only_operators_that_the_target_has():
    for kind, case in KINDS.items():
        fixed = anypad.onnx.fix(case.model, "ort-coreml").model
        added = set(op_types(fixed)) - set(op_types(case.model))
        assert added <= {"Concat", "Gather", "Pad", "Reshape", "Slice"}, kind
        assert "Slice" not in added or "dynamic" not in kind
    casts = anypad.onnx.fix(KINDS["uint8 data"].model, "tensorrt").model.graph.node
    types = [node.attribute[0].i for node in casts if node.op_type == "Cast"]
    assert types == [onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8]


@pytest.mark.parametrize("target", [name for name in TARGETS if not TARGETS[name].runtime])
def test_rewrites_for_documented_targets_have_the_right_values_and_form(target):
    for kind, case in (KINDS | WINDOW_KINDS).items():
        fixed = anypad.onnx.fix(case.model, target)
        assert "documentation" in fixed.report.basis
        onnx.checker.check_model(fixed.model)
        if fixed.model != case.model:
            assert outcome("onnxruntime", fixed.model, case) is Status.RUNS, kind
        again = anypad.onnx.check(fixed.model, target)
        assert again.ok or not fixed.report.ok, kind
        assert not any(finding.fix for finding in again.findings), kind


def test_the_support_table_is_current():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "support_table.py")
    assert script["page"](KINDS, WINDOW_KINDS) == script["PAGE"].read_text("utf-8"), (
        "run `make docs`"
    )
