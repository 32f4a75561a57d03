"""Random pads through `fix` and the real runtimes."""

import numpy as np
import onnx
import pytest
from support import runtimes
from support.random_pads import random_case

import anypad.onnx

NESTS = {
    "onnxruntime": ("if", "function", "loop", "scan"),
    "openvino": ("if", "function", "loop"),
    "tvm": ("if", "function"),
}
SEEDS = {"onnxruntime": range(150), "openvino": range(60), "tvm": [*range(20), 479]}


@pytest.mark.parametrize("target", runtimes.RUNTIMES)
def test_what_fix_calls_ok_is_right(target):
    ok = 0
    for seed in SEEDS[target]:
        case = random_case(seed, NESTS[target])
        original = case.model.SerializeToString()
        fixed = anypad.onnx.fix(case.model, target)
        assert case.model.SerializeToString() == original
        onnx.checker.check_model(fixed.model, full_check=True)
        for field in ("input", "output"):
            assert getattr(fixed.model.graph, field) == getattr(case.model.graph, field)
        assert anypad.onnx.fix(fixed.model, target).model == fixed.model, seed
        if fixed.report.ok:
            ok += 1
            results = runtimes.run_each(target, fixed.model, case.feeds)
            for (got,), want in zip(results, case.expected, strict=True):
                np.testing.assert_array_equal(got, want, f"seed {seed}", strict=True)
    assert ok >= 0.9 * len(SEEDS[target])
