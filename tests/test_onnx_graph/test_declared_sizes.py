"""Frozen pads, sizes that do not run, multiples, and findings that a user accepts."""

import numpy as np
import pytest
from support.graphs import parse
from support.runtimes import run, verify

import anypad.onnx
from anypad import PadError
from anypad.cli.arguments import parse_dims
from anypad.onnx_graph.frozen import FROZEN


def to_a_multiple(width):
    return parse(f"""g (float[n] x) => (float[?] y) <int64[1] z = {{0}}, int64[1] k = {{4}},
        int64[1] u = {{3}}> {{ n = Shape(x) {width} p = Concat<axis = 0>(z, w) y = Pad(x, p) }}""")


def strided(before, after, layers=1, length="n", stride=2):
    body = " ".join(
        f"p{i} = Pad(v{i}, w) v{i + 1} = MaxPool<kernel_shape = [3], strides = [{stride}]>(p{i})"
        for i in range(layers)
    )
    return parse(f"""g (float[1, 1, {length}] v0) => (float[?, ?, ?] v{layers})
        <int64[6] w = {{0, 0, {before}, 0, 0, {after}}}> {{ {body} }}""")


def reflect(producer):
    model = parse("""g (float[n] x) => (float[?] y) <int64[2] w = {6, 0}>
        { y = Pad<mode = "reflect">(x, w) }""")
    model.producer_name = producer
    return model


BRANCH = to_a_multiple("r = Mod(n, k) w = Sub(k, r)")


def doubts(model, sizes=None):
    report = anypad.onnx.fix(model, "onnxruntime", dims=sizes and {"n": sizes}).report
    assert all(finding.status in ("runs", "unknown") for finding in report.findings)
    return [finding.reason for finding in report.findings if finding.status == "unknown"]


@pytest.mark.parametrize(
    ("model", "sizes", "where"),
    [
        (BRANCH, None, "at n = 4, 8, 12 and more"),
        (BRANCH, (7, 9), "at n = 8;"),
        (BRANCH, (4, 64, 4), "at the declared sizes"),
        (strided(0, 1), (10, 20), "at n = 11, 13, 15 and more"),
        (strided(0, 1), 11, "at the declared sizes"),
        (strided(0, 1, layers=3), (8, 64, 4), "at n = 12, 20, 28 and more"),
        (reflect("pytorch"), (2, 100), "at n = 2 to 6"),
    ],
)
def test_a_frozen_pad_is_unknown_at_the_sizes_that_reach_it(model, sizes, where):
    (reason,) = doubts(model, sizes)
    assert where in reason
    assert "anypad convert" in reason


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        (BRANCH, (5, 7)),
        (to_a_multiple("r = Mod(n, k) d = Sub(k, r) w = Mod(d, k)"), None),
        (to_a_multiple("a = Add(n, u) b = Div(a, k) c = Mul(b, k) w = Sub(c, n)"), None),
        (strided(0, 1, layers=3), (8, None, 8)),
        (strided(0, 1, length=11), None),
        (strided(0, 1, stride=1), None),
        (strided(1, 1), None),
        (strided(2, 0), None),
        (reflect("pytorch"), (7, None)),
        (reflect("tf2onnx"), None),
    ],
)
def test_other_pads_raise_no_doubt(model, sizes):
    assert not doubts(model, sizes)


def test_an_accepted_finding_is_cleared_and_recorded():
    for call in (anypad.onnx.check, lambda m, _, **options: verify(m, **options)):
        assert not call(BRANCH, "onnxruntime", accept="frozen-same").ok
        report = call(BRANCH, "onnxruntime", accept=FROZEN)
        assert (report.ok, report.to_dict()["accepted"]) == (True, ["frozen-branch"])
    with pytest.raises(PadError, match="the names are frozen-branch"):
        anypad.onnx.check(BRANCH, "tvm", accept=["frozen"])


def test_64_bit_data_on_openvino_can_be_accepted():
    model = parse("g (int64[n] x) => (int64[?] y) <int64[2] w = {1, 1}> { y = Pad(x, w) }")
    assert "--accept 64-bit" in anypad.onnx.check(model, "openvino").findings[0].reason
    assert anypad.onnx.check(model, "openvino", accept="64-bit").ok
    report = verify(model, target="openvino", accept="64-bit")
    assert (report.ok, report.accepted) == (True, ("64-bit",))


def test_a_multiple_removes_a_pad_and_keeps_other_widths_right():
    dims = parse_dims(["n=5:99:8"])
    assert dims == {"n": (5, 99, 8)}
    report = anypad.onnx.check(to_a_multiple("e = Neg(n) w = Mod(e, k)"), "tvm", dims=dims)
    assert report.findings[0].form == "no padding"
    assert report.notes == ("Holds for 'n' from 8 to 96, in multiples of 8.",)
    model = to_a_multiple("d = Div(n, k) w = Mod(d, u)")
    assert verify(model, anypad.onnx.fix(model, "tvm", dims=dims).model, "tvm", dims=dims).ok
    with pytest.raises(PadError, match="at least one such size"):
        anypad.onnx.check(model, "tvm", dims={"n": (5, 7, 8)})


class TestSizesThatFail:
    BLOCKS = parse("""g (float[h, n] x) => (float[?, ?, ?] y) <int64[3] s = {0, -1, 7}>
        { y = Reshape(x, s) }""")
    TABLE = parse("""g (float[n] x) => (float[?] y) <int64[1] z = {0}, int64[1] k = {300}>
        { t = ConstantOfShape(k) n = Shape(x) some = Slice(t, z, n) y = Add(x, some) }""")

    def test_a_declared_one_is_a_finding(self):
        (finding,) = verify(self.BLOCKS, dims={"n": (15, 120)}).findings
        assert finding.status == "conditional"
        assert "first at 15; it ran only from 21, where n % 7 is 0" in finding.reason
        assert verify(self.BLOCKS, dims={"n": (15, 120, 7)}).ok

    def test_the_first_one_past_a_limit_is_found(self):
        (finding,) = verify(self.TABLE, dims={"n": (2, 9000)}).findings
        assert "first at 301; it ran only up to 300" in finding.reason

    def test_with_none_declared_the_report_says_what_it_left_out(self):
        report = verify(self.BLOCKS)
        assert report.ok
        assert any(note.startswith("Left out") and "n % 7 is 0" in note for note in report.notes)
        assert report.compared.startswith("Compared with what the original ONNX file means, at ")


def test_qnn_is_verified_at_a_pinned_size():
    model = parse("""g (float[2, n] x) => (float[?, ?] y) <int64[4] w = {0, 2, 0, 3}>
        { y = Pad<mode = "edge">(x, w) }""")
    dims = {"n": 6}
    assert verify(model, target="ort-qnn", dims=dims).findings[0].status == "silently wrong"
    report = verify(model, anypad.onnx.fix(model, "ort-qnn", dims=dims).model, "ort-qnn", dims=dims)
    assert (report.ok, report.basis) == (True, "a run on onnxruntime_qnn 2.7.0")


@pytest.mark.parametrize(("length", "doubted"), [("unk__7", False), ("n", True)])
def test_tensorflow_freezes_no_width_of_an_axis_that_it_knew_as_dynamic(length, doubted):
    model = strided(0, 1, length=length)
    model.producer_name = "tf2onnx"
    assert bool(doubts(model)) == doubted


def test_tvm_joins_a_fill_to_data_with_an_axis_that_only_its_range_fixes():
    model = parse("""g (float[h, w] x) => (float[?, ?] y)
        <int64[3] z = {0, 0, 0}, int64[1] k = {3}, int64[1] last = {1}> {
        sizes = Shape(x) n = Gather(sizes, last) after = Sub(n, k)
        pads = Concat<axis = 0>(z, after) y = Pad(x, pads) }""")
    fixed = anypad.onnx.fix(model, "tvm", dims={"h": (3, 3), "w": (2, 9)})
    assert fixed.report.ok
    x = np.arange(1, 16, dtype=np.float32).reshape(3, 5)
    (got,) = run("tvm", fixed.model, {"x": x})
    np.testing.assert_array_equal(got, np.pad(x, ((0, 0), (0, 2))))
