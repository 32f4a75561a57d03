import logging
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from support import runtimes
from support.graphs import parse
from support.runtimes import verify

import anypad.onnx
from anypad import PadError
from anypad.lowering.report import Status
from anypad.onnx_graph import files
from anypad.onnx_graph.acceptance import Acceptance
from anypad.targets import onnxruntime
from anypad.verify.compare import difference
from anypad.verify.loop import GUARD
from anypad.verify.onnx_files.reference import WHOLE, FileReference
from anypad.verify.onnx_files.runtime import run_model
from anypad.verify.reference import Trial
from anypad.verify.trials import Scope, find_trials
from anypad.verify.worker import Failure, Worker


def line(mode, before, after, length="n", dtype="float", then="Identity(p)"):
    return parse(f"""g ({dtype}[{length}] x) => ({dtype}[?] y) <int64[2] w = {{{before}, {after}}}>
        {{ p = Pad<mode = "{mode}">(x, w)  y = {then} }}""")


def statuses(report):
    return {finding.where: finding.status for finding in report.findings}


def trials(model, dims=None):
    reference = FileReference(files.load(model), onnxruntime.BACKEND, dims, Acceptance(()))
    found = find_trials(reference, [], Scope.ALL)
    return [trial for trial in found if isinstance(trial, Trial)]


def sizes(trial):
    return {str(symbol): size for symbol, size in trial.call.sizes.items()}


def to_multiple(multiple, stride=1):
    """Takes every `stride`th element, and pads their count to a multiple."""
    return parse(f"""g (float[n] x) => (float[?] y)
        <int64[1] zero = {{0}}, int64[1] m = {{{multiple}}}, int64[1] step = {{{stride}}},
         int64[1] far = {{1000000}}>
        {{ some = Slice(x, zero, far, zero, step)  n = Shape(some)  less = Neg(n)
           rest = Mod(less, m)  w = Concat<axis = 0>(zero, rest)
           y = Pad<mode = "edge">(some, w) }}""")


RUN_TIME_WRAP = parse("""g (float[2, n] x, int64[4] w) => (float[?, ?] y)
    { y = Pad<mode = "wrap">(x, w) }""")
BRANCHES = """g (float[n] x, {input}) => (float[?] y) <int64[2] w = {{1, 2}}, int64 k = {{777}}> {{
    c = {condition}
    y = If(c) <
        then_branch = a () => (float[?] p) {{ [rare] p = Pad<mode = "edge">(x, w) }},
        else_branch = b () => (float[?] p) {{ [usual] p = Pad<mode = "wrap">(x, w) }}> }}"""


class TestReference:
    @settings(max_examples=60)
    @given(
        mode=st.sampled_from(["constant", "edge", "reflect", "wrap"]),
        length=st.integers(3, 6),
        widths=st.tuples(st.integers(-1, 20), st.integers(-1, 20)),
    )
    def test_a_pad_crops_first_and_is_periodic_at_any_width(self, mode, length, widths):
        x = np.arange(1, length + 1, dtype=np.float32)
        cropped = x[max(-widths[0], 0) : length + min(widths[1], 0)]
        (y,) = runtimes.meaning(line(mode, *widths), {"x": x})
        np.testing.assert_array_equal(y, np.pad(cropped, np.maximum(widths, 0), mode), strict=True)

    @pytest.mark.parametrize(("opset", "name"), [(1, "paddings"), (2, "pads")])
    def test_old_opsets_give_operands_as_attributes(self, opset, name):
        text = f"g (float[1] x) => (float[4] y) {{ y = Pad<{name} = [1, 2], value = 7.0>(x) }}"
        (y,) = runtimes.meaning(parse(text, opset), {"x": np.ones(1, np.float32)})
        assert y.tolist() == [7, 1, 7, 7]

    def test_a_loop_agrees_with_onnx_runtime(self):
        model = parse("""g (float[3] x) => (float[?] y, float[?, ?] rows)
            <int64 m = {9}, bool go = {1}, int64 stop = {2}, int64[2] w = {1, 1}> {
            y, rows = Loop(m, go, x) <body = b (int64 i, bool c, float[?] s)
                => (bool more, float[?] t, float[?] row) {
                more = Less(i, stop)  u = Pad<mode = "edge">(s, w)  t = Add(u, u)
                row = Pad<mode = "reflect">(x, w) }> }""")
        feed = {"x": np.arange(3, dtype=np.float32)}
        ours, theirs = runtimes.meaning(model, feed), runtimes.run("onnxruntime", model, feed)
        assert ours[0].shape == (9,)
        assert not difference(ours, theirs, share=0)

    def test_a_scan_agrees_with_onnx_runtime(self):
        model = parse("""g (float[3, 4] x, float[5] start) => (float[5] y, float[5, 4] rows)
            <int64[2] w = {1, 1}> {
            y, rows = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
                scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[5] s, float[3] column) => (float[5] t, float[5] row) {
                p = Pad<mode = "wrap">(column, w)  t = Add(s, p)  row = Identity(t) }> }""")
        feed = {"x": np.arange(12, dtype="f").reshape(3, 4), "start": np.ones(5, "f")}
        theirs = runtimes.run("onnxruntime", model, feed)
        assert not difference(runtimes.meaning(model, feed), theirs, share=0)

    def test_an_operator_without_a_kernel_falls_back_to_onnx(self):
        model, feed = line("edge", 1, 1, dtype="bfloat16", then="Add(p, p)"), {}
        feed["x"] = np.arange(3).astype(onnx.helper.tensor_dtype_to_np_dtype(16))
        want = ReferenceEvaluator(model).run(None, feed)
        assert not difference(runtimes.meaning(model, feed), want, share=0)


class TestMadeUpInputs:
    @pytest.mark.parametrize(("multiple", "stride"), [(4, 1), (64, 1), (8, 40)])
    def test_every_remainder_is_met(self, multiple, stride):
        found = trials(to_multiple(multiple, stride))
        calls = [calls[0] for trial in found for calls in trial.pads.values()]
        assert {call.spec.axes[0].after for call in calls} == set(range(multiple))

    def test_sizes_start_at_the_smallest_that_the_model_takes(self):
        assert sizes(trials(line("constant", -13, 2))[0]) == {"n": 11}

    @pytest.mark.parametrize(("low", "high"), [(4000, 96000), (0, 3), (7, 7)])
    def test_sizes_reach_both_ends_of_a_range_and_stay_inside(self, low, high):
        tried = [sizes(trial)["n"] for trial in trials(line("constant", 1, 1), {"n": (low, high)})]
        assert (min(tried), max(tried)) == (low, high)

    def test_sizes_reach_the_thousands(self):
        assert max(sizes(trial)["n"] for trial in trials(line("edge", 1, 1))) > 4000

    def test_run_time_widths_crop_and_pass_the_length(self):
        widths = np.array([trial.call.inputs["w"] for trial in trials(RUN_TIME_WRAP)])
        assert widths.min() < 0
        assert widths[:, 0].max() > 2

    def test_run_time_axes_vary_in_order_and_sign(self):
        model = parse("""g (float[2, 3, 4] x, int32[2] a) => (float[?, ?, ?] y)
            <int64[4] w = {1, 0, 2, 1}> { b = Cast<to = 7>(a)  y = Pad(x, w, , b) }""")
        assert {a for trial in trials(model) for a in trial.call.inputs["a"]} == set(range(-3, 3))

    def test_indices_stay_inside_their_table(self):
        model = parse("""g (int64[n] ids) => (float[?] y)
            <float[2] table = {5, 6}, int64[2] w = {1, 1}>
            { p = Pad(ids, w)  y = Gather(table, p) }""")
        assert len(trials(model)) > 8

    def test_integers_that_become_widths_by_arithmetic_stay_small(self):
        model = parse("""g (float[n] x, int32[2] k) => (float[?] y)
            { twice = Add(k, k)  w = Cast<to = 7>(twice)  y = Pad(x, w) }""")
        assert 0 < max(abs(trial.call.inputs["k"]).max() for trial in trials(model)) < 10

    def test_axes_differ_in_size_unless_they_must_agree(self):
        free = parse("g (float[1, h, w] x) => (float[?, ?, ?] y) { y = Relu(x) }")
        tied = parse("g (float[1, h, w] x) => (float[?] y) { y = Det(x) }")
        assert any(sizes(trial)["h"] != sizes(trial)["w"] for trial in trials(free))
        assert len(trials(tied)) > 8

    def test_widths_with_a_default_are_overridden(self):
        model = parse("""g (float[5] x, int64[2] w) => (float[?] y) <int64[2] w = {1, 1}>
            { y = Pad(x, w) }""")
        assert {"w" in trial.call.inputs for trial in trials(model)} == {False, True}
        assert not verify(model, line("constant", 1, 1, length=5)).ok


class TestVerdicts:
    def test_the_public_function_verifies_a_fix_and_reports_progress(self, caplog):
        model = line("reflect", 7, 8)
        fixed = anypad.onnx.fix(model, "onnxruntime").model
        with caplog.at_level(logging.INFO, "anypad.verify"):
            report = anypad.onnx.verify(model, fixed, "onnxruntime")
        assert statuses(report) == {"p": Status.RUNS}
        assert report.basis.startswith("a run on onnxruntime 1.")
        assert "the whole model on onnxruntime" in caplog.messages

    @pytest.mark.parametrize("target", ["openvino", "tvm"])
    def test_a_refused_pad_runs_once_fixed(self, target):
        assert statuses(verify(RUN_TIME_WRAP, target=target)) == {"y": Status.REFUSED}
        assert verify(RUN_TIME_WRAP, anypad.onnx.fix(RUN_TIME_WRAP, target).model, target).ok

    def test_a_failure_at_some_sizes_names_one(self):
        (finding,) = verify(line("reflect", 3, 0)).findings
        assert finding.status is Status.CONDITIONAL
        assert "at n=1:" in finding.reason
        assert verify(line("reflect", 3, 0), dims={"n": (4, None)}).ok

    def test_a_target_that_is_silently_wrong_is_caught(self):
        model = parse("""g (float[2] x, float fill) => (float[4] y) <int64[2] w = {1, 1}>
            { y = Pad(x, w, fill) }""")
        assert statuses(verify(model, target="openvino")) == {"y": Status.WRONG}

    @pytest.mark.parametrize("dtype", ["int64", "double"])
    def test_data_that_a_target_narrows_is_caught(self, dtype):
        report = verify(line("edge", 1, 1, 3, dtype), target="openvino")
        assert statuses(report) == {"p": Status.WRONG}

    @pytest.mark.parametrize(
        "wrong",
        [line("reflect", 1, 2), line("edge", 2, 1), line("edge", 1, 3), to_multiple(4)],
        ids=["mode", "sides", "shape", "renamed"],
    )
    def test_a_wrong_fix_is_caught(self, wrong):
        assert Status.WRONG in statuses(verify(line("edge", 1, 2), wrong)).values()

    def test_a_wrong_border_that_the_tolerance_would_hide_is_caught(self):
        def diluted(mode):
            return parse(f"""g (float[9] x) => (float[11] y)
                <int64[2] w = {{1, 1}}, float big = {{1e6}}>
                {{ p = Pad<mode = "{mode}">(x, w)  y = Add(p, big) }}""")

        assert verify(diluted("edge")).ok
        assert statuses(verify(diluted("edge"), diluted("wrap"))) == {"p": Status.WRONG}

    def test_a_wrong_pad_of_uniform_data_is_caught(self):
        def flat(mode):
            return parse(f"""g (float[9] x) => (float[11] y) <int64[2] w = {{1, 1}}>
                {{ z = Sub(x, x)  y = Pad<mode = "{mode}">(z, w) }}""")

        assert statuses(verify(flat("edge"), flat("wrap"))) == {"y": Status.WRONG}

    def test_a_fill_taken_from_the_data_raises_no_false_alarm(self):
        model = parse("""g (float[n] x) => (float[?] y) <int64[2] w = {1, 1}, int64 i = {0}>
            { z = Sin(x)  fill = Gather(z, i)  y = Pad(z, w, fill) }""")
        assert verify(model).ok

    def test_a_fix_that_is_wrong_at_one_remainder_is_caught(self):
        assert not verify(to_multiple(32), to_multiple(16), dims={"n": (17, None)}).ok
        assert verify(to_multiple(32), to_multiple(16), dims={"n": (17, 32)}).ok

    @pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
    def test_a_quantized_model_may_round_but_its_fill_must_be_right(self, target):
        def quantized(fill):
            return parse(f"""g (float[n] x) => (float[?] y)
                <int64[2] w = {{1, 1}}, float s = {{0.02}}, uint8 z = {{128}}, uint8 f = {{{fill}}},
                 float t = {{0.004}}, uint8 o = {{0}}>
                {{ q = QuantizeLinear(x, s, z)  p = Pad(q, w, f)  d = DequantizeLinear(p, s, z)
                   e = Sigmoid(d)  r = QuantizeLinear(e, t, o)  y = DequantizeLinear(r, t, o) }}""")

        assert verify(quantized(128), target=target).ok
        assert statuses(verify(quantized(128), quantized(127), target)) == {"p": Status.WRONG}

    def test_a_pad_in_a_loop_is_verified_alone(self):
        def looped(mode):
            return parse(f"""g (float[n] x) => (float[?] y)
                <int64 m = {{3}}, bool go = {{1}}, int64[2] w = {{2, 1}}> {{
                y = Loop(m, go, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t)
                {{ d = Identity(c)  p = Pad<mode = "{mode}">(s, w)  t = Sin(p) }}> }}""")

        model = looped("reflect")
        report = verify(model, anypad.onnx.fix(model, "onnxruntime").model)
        assert report.ok
        assert "Run alone, 1 of 1 pads match exactly." in report.notes
        assert statuses(verify(model, looped("edge"))) == {"p": Status.WRONG}

    def test_another_operator_is_named_and_the_pad_still_verified(self):
        model = parse("""g (float[3, 3] x) => (float y) <int64[4] w = {1, 1, 1, 1}>
            { p = Pad<mode = "wrap">(x, w)  y = Det(p) }""")
        report = verify(model, anypad.onnx.fix(model, "openvino").model, "openvino")
        assert statuses(report) == {"p": Status.RUNS, WHOLE: Status.REFUSED}
        assert report.findings[-1].reason.startswith("the operator Det fails")

    def test_an_operator_that_no_message_names_is_found(self):
        model = parse("""g (float[n] x, int64[1] k) => (float[?] y, float[?] z)
            <int64[2] w = {1, 1}>
            { p = Pad(x, w)  c = ConstantOfShape(k)  y = Relu(p)  z = Neg(c) }""")
        report = verify(model, target="tvm")
        assert statuses(report)["p"] is Status.RUNS
        assert report.findings[-1].reason.startswith("the operator ConstantOfShape fails")

    def test_both_branches_are_taken(self):
        model = parse(BRANCHES.format(input="bool b", condition="Identity(b)"))
        assert statuses(verify(model)) == {"rare": Status.RUNS, "usual": Status.RUNS}

    def test_a_pad_that_no_input_reaches_is_not_verified(self):
        model = parse(BRANCHES.format(input="int64 b", condition="Equal(b, k)"))
        assert statuses(verify(model)) == {"rare": Status.UNKNOWN, "usual": Status.RUNS}
        assert verify(model, inputs=[{"x": np.ones(2), "b": b} for b in (0, 777)]).ok

    def test_each_call_of_a_function_is_a_pad(self):
        model = parse("""g (float[n] x) => (float[?] y)
            { a = local.F(x)  b = local.F(a)  y = Relu(b) }
            <domain: "local", opset_import: ["": 19]>
            F (v) => (p)
            { w = Constant<value = int64[2] {1, 2}>()  p = Pad<mode = "wrap">(v, w) }""")
        report = verify(model, anypad.onnx.fix(model, "openvino").model, "openvino")
        assert [finding.status for finding in report.findings] == [Status.RUNS] * 2
        assert "Run alone, 2 of 2 pads match exactly." in report.notes

    @pytest.mark.parametrize(
        "draw",
        [
            "RandomNormalLike(p)",
            "RandomUniformLike<dtype = 1>(p)",
            "RandomNormal<shape = [1]>()",
            "Bernoulli(s)",
        ],
    )
    def test_random_operators_hide_nothing(self, draw):
        def noisy(mode):
            return parse(f"""g (float[4] x) => (float[6] y) <int64[2] w = {{1, 1}}>
                {{ p = Pad<mode = "{mode}">(x, w)  s = Sigmoid(p)  r = {draw}  y = Add(p, r) }}""")

        assert verify(noisy("edge")).ok
        assert not verify(noisy("edge"), noisy("wrap")).ok

    def test_a_documented_target_says_that_it_was_not_run(self):
        report = verify(line("edge", 1, 1), target="tensorrt")
        assert report.ok
        assert "tensorrt itself was not run" in report.basis

    @pytest.mark.parametrize("pad", ["Pad(x, w)", "Identity(x)"])
    def test_a_model_that_the_reference_cannot_run_is_never_ok(self, pad):
        model = parse(f"""g (float[n] x) => (float[?] y) <int64[2] w = {{1, 1}}>
            {{ p = {pad}  y = local.Mystery(p) }}""")
        (finding,) = verify(model).findings
        assert finding.status is Status.UNKNOWN
        assert finding.reason.startswith("not verified")
        assert "Mystery" in finding.reason

    def test_external_weights_reach_the_target(self, tmp_path):
        model = line("wrap", 1, 1, 2000, then="Mul(p, weights)")
        weights = np.linspace(1, 2, 2002, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
        path = tmp_path / "m.onnx"
        onnx.save(model, path, save_as_external_data=True)
        assert verify(path, anypad.onnx.fix(path, "openvino")._loaded, "openvino").ok

    @pytest.mark.parametrize(
        ("options", "words"),
        [
            ({"inputs": {"z": np.ones(3)}}, r"takes the inputs \['x'\]"),
            ({"inputs": {"x": np.ones((3, 1), int)}}, r"has shape \[3, 1\]"),
            ({"inputs": {"x": np.array([0.5])}}, "no int32"),
            ({"inputs": {"x": np.ones(3, int)}, "dims": {"n": (5, 9)}}, "outside 5 to 9"),
            ({"dims": {"m": 3}}, "axis named 'm'"),
            ({"target": "tmv"}, "unknown target"),
            ({"fixed": RUN_TIME_WRAP}, "the fixed model has"),
        ],
    )
    def test_bad_arguments_are_named(self, options, words):
        with pytest.raises(PadError, match=words):
            verify(line("edge", 1, 1, dtype="int32"), **options)


def test_the_stored_range_is_used_and_must_be_enforced():
    model = line("reflect", 3, 0)
    fixed = anypad.onnx.fix(model, "onnxruntime", dims={"n": (8, 40, 4)}).model
    report = anypad.onnx.verify(model, fixed, "onnxruntime")
    assert report.ok and "n = 8 to 40" in report.notes[0]
    assert "Refused, as it should be: n=4; n=44; n=9." in report.notes
    unguarded = line("reflect", 3, 0)
    unguarded.metadata_props.extend(fixed.metadata_props)
    report = anypad.onnx.verify(model, unguarded, "onnxruntime")
    assert statuses(report) == {"p": Status.RUNS, GUARD: Status.WRONG}


def test_a_file_is_verified_without_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('torch was imported')")
    onnx.save(line("edge", 1, 1, then="Sin(p)"), tmp_path / "m.onnx")
    code = "import anypad.onnx; assert anypad.onnx.verify('m.onnx', 'm.onnx', 'onnxruntime').ok"
    paths = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)


class TestWorker:
    def test_a_crash_or_a_hang_is_a_failure_and_telemetry_stays_off(self, monkeypatch):
        names = ["ORT_DISABLE_TELEMETRY", "CI"]
        for name in names:
            monkeypatch.delenv(name)
        with Worker(time_limit=0.5) as worker:
            (failure,) = worker.stream(signal.raise_signal, signal.SIGKILL)
            assert failure.crashed
            assert list(worker.stream(map, os.getenv, names)) == ["1", "true"]
            (failure,) = worker.stream(time.sleep, 600)
            assert failure.late

    def test_only_the_timer_makes_a_failure_late(self):
        with Worker(time_limit=60) as worker:
            (failure,) = worker.stream(sys.exit, "Timeout (0:01:00)!")
        assert not failure.late and "ended with status 1" in failure.message

    def test_a_refusal_of_one_input_spares_the_others(self):
        feeds = [{"x": np.ones(n, np.float32)} for n in (1, 3)]
        model = files.load(line("reflect", 2, 0))
        short, long = runtimes.worker("onnxruntime").stream(
            run_model, onnxruntime.load, model, feeds
        )
        assert isinstance(short, Failure)
        assert long[0].shape == (5,)


@pytest.mark.parametrize(
    ("got", "want", "exact", "differs"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], True, False),
        ([1.0000001], [1.0], True, True),
        ([1.0000001], [1.0], False, False),
        ([1.01, np.inf], [1.0, np.inf], False, True),
        ([np.nan], [1.0], False, True),
        ([10**9 + 1], [10**9], False, True),
        ([1], [1.0], False, True),
        ([1.0], [[1.0]], False, True),
    ],
)
def test_comparison(got, want, exact, differs):
    assert bool(difference(np.array(got), np.array(want), 0 if exact else 1e-3)) == differs
