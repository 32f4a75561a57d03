"""A short, seeded run of the fuzzer. `make fuzz` is the long one."""

from support import fuzz
from support.random_graphs import STEPS

from anypad.onnx.analysis.shapes import RULES


def test_no_false_fact_no_wrong_result_and_no_false_ok():
    tally = fuzz.fuzz(range(3 * len(STEPS)), every={"tvm": 211, "ort-qnn": 37, "openvino": 23})
    assert not tally.faults
    assert {*RULES, "Split"} <= tally.operators, "each rule for a length must meet a run"
    assert tally.counts["onnxruntime: right"] > 50
    assert tally.counts["openvino: right"] > 3
    assert tally.counts["onnxruntime: lone windows run"] > 20
    assert tally.counts["lone windows rewritten"] > 10
