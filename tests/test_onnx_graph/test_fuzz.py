"""A short, seeded run of the fuzzer. `make fuzz` is the long one."""

import pytest
from support import fuzz
from support.random_graphs import STEPS

from anypad.onnx_graph.analysis.shapes import RULES


def test_no_false_fact_no_wrong_result_and_no_false_ok():
    tally = fuzz.fuzz(range(3 * len(STEPS)), every={"tvm": 211, "ort-qnn": 37, "openvino": 23})
    assert not tally.faults
    assert {*RULES, "Split"} <= tally.operators, "each rule for a length must meet a run"
    assert tally.counts["onnxruntime: right"] > 50
    assert tally.counts["openvino: right"] > 3
    assert tally.counts["onnxruntime: lone windows run"] > 20
    assert tally.counts["lone windows rewritten"] > 10


@pytest.mark.parametrize(
    ("target", "seeds"),
    [
        ("onnxruntime", [5579, 9886, 15422, 17395, 18205]),
        ("openvino", [2544, 5406, 11607, 17172, 19345, 30690]),
        ("ort-qnn", [3232, 14241, 18180, 18281, 19796]),
    ],
)
def test_what_the_long_run_has_found(target, seeds):
    tally = fuzz.fuzz(seeds, every={target: 1})
    assert tally.counts["graphs that run"] and not tally.faults
