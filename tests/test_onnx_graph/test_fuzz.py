"""A short, seeded run of the fuzzer, and the graphs that long runs found. See `make fuzz`."""

from pathlib import Path

import pytest
from support import fuzz
from support.fuzz_samples import CHAIN, NO_RESULT, RIGHT, WINDOW, Sample
from support.fuzz_windows import check_windows
from support.random_graphs import STEPS

import anypad.onnx
from anypad.lowering.target import RUNS
from anypad.onnx_graph.analysis.shapes import RULES
from anypad.onnx_graph.backend import Backend

FOUND = sorted((Path(__file__).parent / "found").glob("*.onnxtxt"))


def faults_of(tally):
    return [f"{sample.name} on {sample.target}: {words}" for sample, words in tally.faults]


def test_no_false_fact_no_wrong_result_and_no_false_ok():
    tally = fuzz.fuzz(range(3 * len(STEPS)), every={"tvm": 211, "ort-qnn": 37, "openvino": 23})
    assert not faults_of(tally)
    assert {*RULES, "Split"} <= tally.operators, "each rule for a length must meet a run"
    assert tally.outcomes[CHAIN, "onnxruntime", RIGHT] > 50
    assert tally.outcomes[CHAIN, "openvino", RIGHT] > 3
    assert tally.outcomes[WINDOW, "onnxruntime", RIGHT] > 10
    assert tally.outcomes[WINDOW, "openvino", RIGHT] > 20
    assert tally.outcomes[WINDOW, "ort-qnn", RIGHT] > 5
    assert tally.rewritten[WINDOW] > 10


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_a_graph_that_a_long_run_found(path):
    sample = Sample.from_text(path.read_text("utf-8"), path.stem)
    tally = fuzz.check_again([sample])
    assert not faults_of(tally)
    assert not tally.outcomes[sample.kind, sample.target, NO_RESULT]


def test_the_fuzzer_blames_the_one_window_that_is_wrongly_called_ok(monkeypatch):
    samples = [fuzz.draw_window(seed, "openvino") for seed in range(60)]
    not_ok = {s.name for s in samples if not anypad.onnx.check(s.model, s.target, dims=s.dims).ok}
    monkeypatch.setattr(Backend, "judge_window", lambda self, site: RUNS)
    blamed = {sample.name for sample, _ in check_windows(samples, ["openvino"]).faults}
    assert blamed and blamed <= not_ok
