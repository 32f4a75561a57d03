"""What `check` reads, what `fix` keeps, and what both refuse."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import runtimes
from support.graphs import Graph, info, op_types, padded, single_pad

import anypad.onnx
from anypad import PadError
from anypad.onnx_graph import range_guard

X = np.arange(1, 6, dtype=np.float32)


def line(write_after, opset=19, mode="constant"):
    """Pads the end of a dynamic vector by what `write_after` computes from its length."""
    g = Graph(opset)
    after = write_after(g, g.length(g.input("x", np.float32, ["n"]), 0))
    return g.model(g.op("Pad", "x", g.vector([0, after]), mode=mode), np.float32, 1)


def real(g, x):
    return g.op("Cast", x, to=TensorProto.FLOAT)


def whole(g, x):
    return g.op("Cast", x, to=TensorProto.INT64)


def f32(x):
    return np.float32(x)


ARITHMETIC = {
    "div truncates": lambda g, n: g.op("Div", g.op("Sub", 4, n), 3),
    "div by a negative": lambda g, n: g.op("Div", n, -2),
    "div by a length": lambda g, n: g.op("Div", 20, n),
    "fmod": lambda g, n: g.op("Mod", g.op("Sub", 4, n), 3, fmod=1),
    "cast truncates": lambda g, n: whole(g, g.op("Div", real(g, g.op("Sub", 4, n)), f32(3))),
    "floor": lambda g, n: whole(g, g.op("Floor", g.op("Mul", real(g, n), f32(0.75)))),
    "same padding": lambda g, n: whole(
        g,
        g.op(
            "Max",
            g.op(
                "Sub",
                g.op("Mul", g.op("Ceil", g.op("Div", real(g, n), f32(3))), f32(3)),
                real(g, n),
            ),
            f32(1),
        ),
    ),
    "a square": lambda g, n: g.op("Mod", g.op("Mul", *[g.op("Add", n, 1)] * 2), 5),
    "a constant quotient": lambda g, n: whole(
        g, g.op("Div", g.op("Sub", *[real(g, n)] * 2), f32(0.5))
    ),
    "clip": lambda g, n: g.op("Clip", g.op("Sub", 9, n), 0, 4),
    "abs": lambda g, n: g.op("Abs", g.op("Sub", 6, n)),
    "equal": lambda g, n: g.op("Where", g.op("Equal", g.op("Mod", n, 3), 0), 5, 1),
    "logic": lambda g, n: whole(
        g, g.op("Xor", g.op("Less", n, 4), g.op("Not", g.op("Greater", n, 9)))
    ),
}
# Reading these as exact fractions would be wrong at some length.
INEXACT = {
    "a tenth": lambda g, n: whole(g, g.op("Ceil", g.op("Mul", real(g, n), f32(0.1)))),
    "a rounded product": lambda g, n: whole(
        g, g.op("Mul", g.op("Div", real(g, n), f32(41)), f32(41))
    ),
    "a product past 2**24": lambda g, n: g.op(
        "Mod", whole(g, g.op("Mul", real(g, n), f32(1_000_001))), 4
    ),
    "a root": lambda g, n: whole(g, g.op("Sqrt", real(g, n))),
}


@pytest.mark.parametrize("name", ARITHMETIC | INEXACT)
def test_width_arithmetic_keeps_its_meaning(name):
    model = line((ARITHMETIC | INEXACT)[name])
    fixed = anypad.onnx.fix(model, "tvm")
    assert fixed.report.ok == (name in ARITHMETIC)
    assert ("computed" in fixed.report.findings[0].form) == (name in INEXACT)
    feeds = [{"x": np.ones(n, np.float32)} for n in range(1, 45)]
    got, want = (runtimes.run_each("onnxruntime", m, feeds) for m in (fixed.model, model))
    assert [y.tolist() for (y,) in got] == [y.tolist() for (y,) in want]


def test_reading_float32_as_exact_is_noted_unless_a_range_proves_it():
    model = line(ARITHMETIC["same padding"])
    assert any("float32" in note for note in anypad.onnx.check(model, "tvm").notes)
    notes = anypad.onnx.check(model, "tvm", dims={"n": (1, 96000)}).notes
    assert notes == ("Holds for 'n' from 1 to 96000.",)


def test_the_float32_note_counts_the_factor_of_a_length():
    (note,) = anypad.onnx.check(line(ARITHMETIC["floor"]), "tvm", dims={"n": (1, None)}).notes[1:]
    assert f"under {2**23 // 3:,}" in note


def test_openvino_notes_its_float32_remainders():
    assert "2**24" in anypad.onnx.check(line(ARITHMETIC["fmod"]), "openvino").notes[-1]


SURPRISING_LENGTHS = {
    "resize": lambda g, x: g.op("Resize", x, "", f32([1, 1, 0.7])),
    "dilated pool": lambda g, x: g.op(
        "MaxPool", x, kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"
    ),
    "backward slice": lambda g, x: g.op("Slice", x, [4], [2**63 - 1], [2], [-1]),
    "no index": lambda g, x: g.op(
        "Gather", x, g.op("Squeeze", g.op("NonZero", g.op("Reshape", x, [-1])), [0]), axis=2
    ),
}


@pytest.mark.parametrize("name", SURPRISING_LENGTHS)
def test_a_width_follows_the_length_that_the_runtime_gives(name):
    g = Graph()
    y = SURPRISING_LENGTHS[name](g, g.input("x", np.float32, [1, 1, 10]))
    after = g.op("Sub", 12, g.op("Max", g.length(y, 2), 1))
    model = g.model(g.op("Pad", y, g.vector([0, 0, 0, 0, 0, after])), np.float32, 3)
    feed = {"x": np.zeros((1, 1, 10), np.float32)}
    (got,) = runtimes.meaning(anypad.onnx.fix(model, "tvm").model, feed)
    assert got.shape == runtimes.meaning(model, feed)[0].shape


def test_a_width_from_a_branch_on_a_length_is_unknown_on_tvm():
    def after(g, n):
        bodies = {key: Graph(outer=g) for key in ("then_branch", "else_branch")}
        graphs = {key: b.graph((b.op("Neg", n), np.int64, [])) for key, b in bodies.items()}
        return g.op("If", g.op("Less", n, 5), **graphs)

    assert anypad.onnx.fix(line(after), "tvm").report.findings[0].status == "unknown"


def test_widths_that_cancel_remove_the_pad_and_their_nodes():
    model = line(lambda g, n: g.op("Sub", whole(g, g.op("Ceil", real(g, n))), n))
    fixed = anypad.onnx.fix(model, "onnxruntime").model
    assert [node.op_type for node in fixed.graph.node] == ["Identity"]


def test_a_range_keeps_the_native_pad():
    model = single_pad(X, [3, 3], "reflect", shape=["n"])
    assert "Pad" not in op_types(anypad.onnx.fix(model, "tvm", dims={"n": (3, None)}).model)
    guarded = anypad.onnx.fix(model, "tvm", dims={"n": (4, None)}).model
    assert range_guard.removed(guarded) == model


@pytest.mark.parametrize(
    ("dims", "words"), [({"m": 4}, r"they have \['n'\]"), ({"n": (5, 4)}, "low <= high")]
)
def test_bad_ranges(dims, words):
    with pytest.raises(PadError, match=words):
        anypad.onnx.check(single_pad(X, [1, 1], shape=["n"]), "tvm", dims=dims)


def test_stale_shapes_inside_the_graph_are_not_trusted():
    g = Graph()
    inner = g.op("Relu", g.input("x", np.float32, ["n"]))
    model = g.model(g.op("Pad", inner, [0, 4], mode="reflect"), np.float32, 1)
    model.graph.value_info.append(info(inner, np.float32, [100]))
    assert not anypad.onnx.check(model, "tvm").ok


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 11), (9, 19)])
def test_an_initializer_that_is_an_input_is_a_constant_only_before_ir_4(ir_version, opset):
    model = single_pad(X, [1, 9], "reflect", opset=opset)
    model.ir_version = ir_version
    name = model.graph.initializer[0].name
    model.graph.input.append(info(name, np.int64, [2]))
    fixed = anypad.onnx.fix(model, "onnxruntime").model
    onnx.checker.check_model(fixed, full_check=True)
    assert (name in [value.name for value in fixed.graph.input]) == (ir_version >= 4)
    feeds = [{"x": X}, {"x": X, name: np.array([7, -1])}][: 1 + (ir_version >= 4)]
    for feed in feeds:
        (got,) = runtimes.run("onnxruntime", fixed, feed)
        np.testing.assert_array_equal(got, padded(X, feed.get(name, [1, 9]), "reflect"))


@pytest.mark.parametrize("target", runtimes.RUNTIMES)
def test_a_quantized_graph_keeps_its_zero_point(target):
    g, x = Graph(), np.array([120, 130, 140], np.uint8)
    scale, zero = g.stored(0.5, np.float32), g.stored(128, np.uint8)
    real_x = g.op("DequantizeLinear", g.input("x", x.dtype, [3]), scale, zero)
    fill = g.op("DequantizeLinear", np.uint8(132), scale, zero)
    y = g.op("Pad", g.op("Pad", real_x, [0, 4], mode="reflect"), [1, 0], fill)
    fixed = anypad.onnx.fix(g.model(g.op("QuantizeLinear", y, scale, zero), x.dtype, 1), target)
    assert fixed.report.ok
    (got,) = runtimes.run(target, fixed.model, {"x": x})
    assert got.tolist() == [132, 120, 130, 140, 130, 120, 130, 140]


def test_strings_are_padded_on_onnxruntime():
    g, x = Graph(), np.array(["a", "b"], object)
    y = g.op("Pad", g.op("Pad", g.input("x", object, [2]), [1, 0]), [0, 1], g.stored("z", object))
    fixed = anypad.onnx.fix(g.model(y, object, 1), "onnxruntime")
    assert runtimes.run("onnxruntime", fixed.model, {"x": x})[0].tolist() == ["", "a", "b", "z"]


def test_openvino_borders_are_right_past_float32_lengths():
    x = (np.arange(2**24 + 3) % 251).astype(np.uint8)
    fixed = anypad.onnx.fix(single_pad(x, [3, 4], "reflect", shape=["n"]), "openvino").model
    assert np.array_equal(
        runtimes.run("openvino", fixed, {"x": x})[0], np.pad(x, (3, 4), "reflect")
    )


def test_a_model_does_not_grow_with_a_width():
    fixed = anypad.onnx.fix(single_pad(X, [0, 10**9], "reflect"), "onnxruntime")
    assert fixed.report.ok
    assert fixed.model.ByteSize() < 2000


def test_names_and_metadata_are_kept():
    model = single_pad(X, [1, 9], "reflect")
    model.doc_string, model.graph.node[0].name = "about", "the_pad"
    helper.set_model_props(model, {"author": "x"})
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "anypad_0"))
    note = model.graph.quantization_annotation.add(tensor_name=model.graph.output[0].name)
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="anypad_0")
    fixed = anypad.onnx.fix(model, "tvm").model
    onnx.checker.check_model(fixed, full_check=True)
    assert list(fixed.graph.quantization_annotation) == [note]
    for field in ("doc_string", "metadata_props", "opset_import", "ir_version"):
        assert getattr(fixed, field) == getattr(model, field)
    assert fixed.graph.node[-1].name == "the_pad"
    assert "anypad_0" in [tensor.name for tensor in fixed.graph.initializer]


def test_a_pad_of_unknown_data_is_unknown():
    g = Graph()
    y = g.op("Mystery", g.input("x", np.float32, [5]), domain="custom")
    for operands in ([[1, 1]], [[1, 1], "", [0]]):
        report = anypad.onnx.check(g.model(g.op("Pad", y, *operands), "f4", 1, check=False), "tvm")
        assert report.findings[-1].status == "unknown"


@pytest.mark.parametrize(
    ("operands", "mode", "words"),
    [
        ([[1, 1, 1]], "edge", "3 widths for 1 axes"),
        ([[1, 1]], "symmetric", "mode is 'symmetric'"),
        ([[-4, -4]], "constant", "would have -3 elements"),
        ([[-5, 1]], "edge", "cropped away"),
        ([[1, 1, 1, 1], "", [0, -1]], "edge", "repeated"),
        ([np.float32([1, 1])], "edge", "must be int64"),
        ([[1, 1], np.float32([1, 2])], "constant", "one element"),
        ([[1, 1], np.int8(1)], "constant", "as the data is"),
        ([], "constant", "no `pads`"),
    ],
)
def test_an_invalid_pad_is_named(operands, mode, words):
    g = Graph()
    y = g.op("Pad", g.input("x", np.float32, [5]), *operands, mode=mode)
    with pytest.raises(PadError, match=f"the Pad '{y}' is invalid: .*{words}"):
        anypad.onnx.check(g.model(y, np.float32, 1, check=False), "tvm")


def test_a_huge_constant_is_unknown_and_never_made():
    g = Graph()
    huge = g.op("ConstantOfShape", [10**12], value=onnx.numpy_helper.from_array(np.array([1])))
    y = g.op("Pad", g.input("x", np.float32, [5]), g.op("Slice", huge, [0], [2]))
    assert "computed[0]" in anypad.onnx.check(g.model(y, np.float32, 1), "tvm").findings[0].form


@pytest.mark.parametrize(
    ("depth", "calls", "last", "words"),
    [(2000, 1, "Pad", "100 levels"), (22, 2, "Pad", "500,000"), (3, 1, "F0", "calls itself")],
)
def test_functions_past_a_limit_are_refused(depth, calls, last, words):
    g = Graph(2)
    for level in range(depth):
        body, y = Graph(outer=g), "x"
        callee = f"F{level + 1}" if level < depth - 1 else last
        for _ in range(calls):
            y = body.op(callee, y, **({"pads": [1, 1]} if callee == "Pad" else {"domain": "local"}))
        g.functions.append(helper.make_function("local", f"F{level}", ["x"], [y], body.nodes, []))
    y = g.op("F0", g.input("x", np.float32, [5]), domain="local")
    with pytest.raises(PadError, match=words):
        anypad.onnx.check(g.model(y, np.float32, 1, check=False), "tvm")


@pytest.mark.parametrize(("typed", "meant"), [("OpenVino", "openvino"), ("ORT", "onnxruntime")])
def test_an_unknown_target_names_the_nearest(typed, meant):
    with pytest.raises(PadError, match=f"did you mean '{meant}'"):
        anypad.onnx.check(single_pad(X, [1, 1]), typed)
