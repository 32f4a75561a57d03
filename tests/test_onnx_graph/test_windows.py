"""The padding inside convolutions and pools: what is said of it, written, and verified."""

import numpy as np
import onnx
import pytest
from support import runtimes
from support.compiled import compiled
from support.graphs import Graph, op_types, parse
from support.window_kinds import WINDOW_KINDS, single_window
from typer.testing import CliRunner

import anypad.onnx
from anypad import PadError
from anypad.cli import app
from anypad.lowering.report import Status
from anypad.onnx_graph.reference.graphs import attributes
from anypad.tvm import from_onnx

ROW = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)
FREE = [1, 1, "n"]
UPPER = {"auto_pad": "SAME_UPPER"}
# Its first width is 1 or 2, by the parity of the length.
VARYING = {"kernel_shape": [3], "strides": [2], "dilations": [2], **UPPER}


def run_fixed(model, target, inputs):
    """The outputs for each input."""
    if target == "tvm-import":
        return [[y] for y in map(compiled(from_onnx(model)), inputs)]
    fixed = anypad.onnx.fix(model, target)
    assert fixed.report.ok, fixed.report
    onnx.checker.check_model(fixed.model, full_check=True)
    assert anypad.onnx.check(fixed.model, target).ok
    return runtimes.run_each(target, fixed.model, [{"x": x} for x in inputs])


def assert_means_the_same(model, target, inputs):
    for x, outputs in zip(inputs, run_fixed(model, target, inputs), strict=True):
        for got, want in zip(outputs, runtimes.meaning(model, {"x": x}), strict=True):
            np.testing.assert_allclose(got, want, 1e-5, strict=True)


@pytest.mark.parametrize("target", [*runtimes.RUNTIMES, "tvm-import"])
@pytest.mark.parametrize(
    ("op", "shape", "given", "want"),
    [
        ("Conv", None, {"dilations": [2], **UPPER}, [4, 6, 9, 6, 8]),
        ("MaxPool", FREE, {"kernel_shape": [2], "strides": [2], **UPPER}, [2, 4, 5]),
        (
            "MaxPool",
            None,
            {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1},
            [1, 3, 5],
        ),
    ],
    ids=["onnxruntime#20582", "tvm#20398", "openvino#18731"],
)
def test_user_reports(op, shape, given, want, target):
    weights = [np.ones((1, 1, 3), np.float32)] if op == "Conv" else []
    model = single_window(op, ROW, shape, weights, **given)
    assert run_fixed(model, target, [ROW])[0][0].ravel().tolist() == want


@pytest.mark.parametrize(
    ("shape", "dims", "operators", "pads"),
    [
        ([1, 1, 6], None, ["MaxPool"], [1, 2]),
        (FREE, {"n": (2, None, 2)}, ["MaxPool"], [1, 2]),
        (FREE, None, ["Pad", "MaxPool"], None),
    ],
)
def test_the_cheapest_form_is_taken_and_keeps_the_name(shape, dims, operators, pads):
    model = single_window("MaxPool", ROW, shape, **VARYING)
    model.graph.node[-1].name = "pool"
    fixed = anypad.onnx.fix(model, "onnxruntime", dims=dims).model
    assert [op for op in op_types(fixed) if op in ("Pad", "MaxPool")] == operators
    assert attributes(fixed.graph.node[-1]).get("pads") == pads
    assert fixed.graph.node[-1].name == "pool"


@pytest.mark.parametrize("order", [0, 1])
def test_indices_never_point_into_the_padding(order):
    given = {name: value * 2 if name != "auto_pad" else value for name, value in VARYING.items()}
    inputs = [
        (np.arange(4 * h * w) % 7 // 6).astype(np.uint8).reshape(2, 2, h, w)
        for h, w in ((5, 6), (6, 7), (9, 4))
    ]
    shape = ["b", 2, "h", "w"]
    model = single_window("MaxPool", inputs[0], shape, indices=True, storage_order=order, **given)
    assert_means_the_same(model, "onnxruntime", inputs)


def test_indices_that_nothing_reads_are_dropped_for_tvm():
    model = single_window("MaxPool", ROW, indices=True, kernel_shape=[2])
    with pytest.raises(PadError, match=r"MaxPool .*gives no indices"):
        from_onnx(model)
    del model.graph.output[1]
    assert_means_the_same(model, "tvm", [ROW])


@pytest.mark.parametrize("opset", [11, 13])
def test_a_zero_point_that_only_the_run_tells_is_the_fill(opset):
    model = parse(
        """g (float[1,1,n] x) => (int32[1,1,?] y) <uint8[1,1,3] w = {1, 2, 3}> {
            q, scale, zero = DynamicQuantizeLinear(x)
            y = ConvInteger<auto_pad = "SAME_UPPER", strides = [2], dilations = [2]>(q, w, zero)
        }""",
        opset,
    )
    assert_means_the_same(model, "onnxruntime", [ROW - 3, ROW[..., 1:] - 4])


def network(*strides):
    """Strided blocks with shortcuts, as TensorFlow's exporter writes them."""
    g, rng = Graph(13), np.random.default_rng(0)
    y = g.input("x", np.float32, [1, 2, "n"])
    for stride in strides:
        wide, thin = (g.stored(rng.random((2, 2, k)), np.float32) for k in (3, 1))
        pooled = g.op("AveragePool", y, kernel_shape=[3], strides=[stride], **UPPER)
        paths = [g.op("Conv", y, w, strides=[stride], **UPPER) for w in (wide, thin)]
        y = g.op("Add", g.op("Add", *paths), pooled)
    return g.model(y, np.float32, 3)


@pytest.mark.parametrize("target", ["tvm", "tvm-import"])
def test_tvm_sees_that_parallel_paths_are_equally_long(target):
    inputs = [np.arange(2 * n, dtype=np.float32).reshape(1, 2, n) for n in range(1, 10)]
    assert_means_the_same(network(2, 4), target, inputs)


def test_a_function_with_no_padding_is_inlined_for_a_target_that_has_none():
    model = parse("""g (float[1,1,5] x) => (float[1,1,?] y) {
            t = local.F(x)
            y = MaxPool<kernel_shape = [2]>(t)
        }
        <domain: "local", opset_import: ["": 19]> F (a) => (b) { b = Neg(a) }""")
    assert anypad.onnx.check(model, "onnxruntime").ok
    assert not anypad.onnx.check(model, "openvino").ok
    assert run_fixed(model, "openvino", [ROW])[0][0].ravel().tolist() == [-1, -2, -3, -4]


@pytest.mark.parametrize(("opset", "differ"), [(13, True), (22, False)])
def test_a_finding_says_where_runtimes_differ(opset, differ):
    given = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    model = single_window("MaxPool", ROW, opset=opset, **given)
    for target in runtimes.RUNTIMES:
        (finding,) = anypad.onnx.check(model, target).findings
        assert ("runtimes differ" in finding.reason) == differ


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"kernel_shape": [2], "pads": [1, 0], **UPPER}, "both `auto_pad` and `pads`"),
        ({"kernel_shape": [2], "strides": [0]}, "not valid"),
        ({"kernel_shape": [2], "pads": [-1, 0]}, "not valid"),
        ({"kernel_shape": [2], "pads": [1]}, "not valid"),
        ({"kernel_shape": [2], "auto_pad": "SAME"}, "not valid"),
        ({"kernel_shape": [2, 2]}, "rank"),
        ({"kernel_shape": [9]}, "longer than the data"),
        ({"kernel_shape": [2], "pads": [2, 0]}, "padding alone"),
    ],
)
def test_a_window_with_no_meaning_is_unknown_and_stays(given, cause):
    model = single_window("MaxPool", ROW, **given)
    fixed = anypad.onnx.fix(model, "openvino")
    (finding,) = fixed.report.findings
    assert (finding.status, fixed.model) == (Status.UNKNOWN, model)
    assert cause in finding.reason


def test_verify_does_not_share_onnx_runtimes_fault():
    model = WINDOW_KINDS["AveragePool, SAME, dilated"].model
    assert runtimes.verify(model).findings[0].status is Status.WRONG
    assert runtimes.verify(model, anypad.onnx.fix(model, "onnxruntime").model).ok


def test_verify_finds_a_wrong_border_that_the_tolerance_hides():
    def averaged(counted):
        return parse(f"""g (float[1,1,4000] x) => (float[1,1,1] y) {{
            e = Exp(x)
            t = AveragePool<kernel_shape = [3], pads = [1, 1], count_include_pad = {counted}>(e)
            y = GlobalAveragePool(t)
        }}""")

    assert runtimes.verify(averaged(0)).ok
    (finding,) = runtimes.verify(averaged(0), averaged(1)).findings
    assert finding.status is Status.WRONG


def test_windows_that_run_take_one_line_of_the_report(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(network(*[2] * 20), path)
    assert len(anypad.onnx.check(path, "onnxruntime").findings) == 60
    lines = CliRunner().invoke(app, ["check", str(path), "-t", "openvino"]).stdout.splitlines()
    assert lines[0] == "60 window operators run as they are."
    assert len(lines) < 8


@pytest.mark.parametrize(
    "layer",
    [
        "y = Conv<pads = [1, 1], strides = [2]>(r, w)",
        "p = Constant<value = int64[6] {0, 0, 1, 0, 0, 1}>() q = Pad(r, p) "
        "y = Conv<strides = [2]>(q, w)",
    ],
)
def test_openvino_keeps_the_padding_of_a_strided_1x1_convolution(layer):
    model = parse(f"""g (float[1,1,5] x) => (float[1,1,4] y) {{
        w = Constant<value = float[1,1,1] {{1}}>() r = Relu(x) {layer}
    }}""")
    assert not anypad.onnx.check(model, "openvino").ok
    ((y,),) = run_fixed(model, "openvino", [ROW])
    assert y.tolist() == [[[0, 2, 4, 0]]]
