import numpy as np
import onnx
import pytest
import tvm
from onnx import helper
from support.compiled import assert_same, compiled, fused, kernels
from support.graphs import Graph, info, padded, single_pad
from support.random_pads import random_case
from tvm import relax

from anypad import PadError
from anypad.tvm import from_onnx

MODES = ("constant", "reflect", "edge", "wrap")
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def with_run_time_widths(mode, shape):
    g = Graph()
    x, pads = g.input("x", np.float32, shape), g.input("pads", np.int64, [2 * len(shape)])
    y = g.op("Relu", g.op("Pad", g.op("Abs", x), pads, mode=mode))
    return g.model(y, np.float32, len(shape))


@pytest.mark.parametrize("seed", range(8))
def test_random_models(seed):
    case = random_case(seed)
    before = case.model.SerializeToString()
    run = compiled(from_onnx(case.model), fuse=seed % 2)
    assert case.model.SerializeToString() == before
    for feed, want in zip(case.feeds, case.expected, strict=True):
        assert_same(run(*(feed[value.name] for value in case.model.graph.input)), want)


@pytest.mark.parametrize("mode", MODES)
def test_every_small_pad_is_right_or_refused(mode):
    module = from_onnx(with_run_time_widths(mode, ["n"]))
    assert kernels(fused(module)) == ["fused_tir_abs_pad_relu", "read_widths"]
    run = compiled(module, fuse=True)
    for length, before, after in np.ndindex(4, 13, 13):
        x, pads = np.arange(1, length + 1, dtype=np.float32), [before - 5, after - 5]
        want = padded(x, pads, mode) if length + sum(pads) else x[:0]
        if want is not None:
            assert_same(run(x, pads), want)
            continue
        with pytest.raises(RuntimeError, match=r"less than nothing|nothing to copy"):
            run(x, pads)


@pytest.mark.parametrize("fuse", [False, True])
def test_hostile_widths_are_refused(fuse):
    run = compiled(from_onnx(with_run_time_widths("reflect", ["h", "w"])), fuse)
    top = 2**31 - 1
    for pads, cause in [
        ([0, 2**63 - 1, 0, 2**63 - 1], "beyond"),
        ([0, -(2**63), 0, 0], "beyond"),
        ([0, 2**40, 0, -(2**40)], "beyond"),
        ([top, top, top, top], "more than"),
        ([0, -top, 0, top], "nothing to copy"),
        ([-3, -4, 0, 0], "less than nothing"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            run(X, pads)
    assert_same(run(X, [1, 0, 0, 7]), padded(X, [1, 0, 0, 7], "reflect"))


def test_run_time_axes_must_be_valid():
    g = Graph()
    x, axes = g.input("x", np.float32, X.shape), g.input("axes", np.int32, [2])
    run = compiled(from_onnx(g.model(g.op("Pad", x, [1, 0, 2, 1], "", axes), np.float32, 2)))
    assert_same(run(X, np.int32([-1, 0])), padded(X, [1, 0, 2, 1], axes=[-1, 0]))
    for axes in ([0, 2], [-3, 0], [1, -1]):
        with pytest.raises(RuntimeError, match="axes must differ"):
            run(X, np.int32(axes))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(2, 3), (2, "n")])
def test_a_pad_is_one_kernel_and_fuses_both_ways(mode, shape):
    g = Graph()
    x = g.op("Abs", g.input("x", np.float32, shape))
    extra = g.op("Mod", g.op("Neg", g.length(x, 1)), 4)
    y = g.op("Relu", g.op("Pad", x, g.vector([1, 5, 0, extra]), mode=mode))
    module = from_onnx(g.model(y, np.float32, 2))
    assert kernels(module) == ["pad"]
    assert kernels(fused(module)) == ["fused_tir_abs_pad_relu"]


def test_lengths_stay_comparable():
    g = Graph()
    x, pads = g.input("x", np.float32, [2, "n"]), g.input("pads", np.int64, [4])
    extra = g.op("Mod", g.op("Neg", g.length(x, 1)), 4)
    wide = g.op("Pad", x, g.vector([0, 1, 0, extra]), mode="wrap")
    back = g.op("Add", x, g.op("Pad", wide, g.vector([0, -1, 0, g.op("Neg", extra)])))
    y = g.op("Add", g.op("Pad", back, pads, mode="edge"), g.op("Pad", x, pads))
    widths = [1, -1, 0, 2]
    run = compiled(from_onnx(g.model(y, np.float32, 2)), fuse=True)
    assert_same(run(X, widths), padded(2 * X, widths, "edge") + padded(X, widths))


def test_a_width_is_right_for_an_empty_axis():
    g = Graph()
    x = g.input("x", np.float32, ["n"])
    width = g.op("Max", g.op("Sub", g.length(x, 0), 1), 0)
    run = compiled(from_onnx(g.model(g.op("Pad", x, g.vector([width, 2])), np.float32, 1)))
    assert_same(run(X[0, :0]), np.zeros(2, np.float32))


def test_a_shape_may_be_the_data():
    g = Graph()
    x = g.input("x", np.float32, ["h", "w"])
    y = g.op("Pad", x, g.op("Pad", g.op("Shape", x), [2, 0]), mode="wrap")
    assert_same(compiled(from_onnx(g.model(y, np.float32, 2)))(X), np.tile(X, (2, 2)))


def test_a_branch_that_is_not_taken_does_not_run():
    g = Graph()
    x, go = g.input("x", np.float32, X.shape), g.input("go", bool, [])
    branches = {}
    for name, pads in ("then_branch", [0, -9, 0, 0]), ("else_branch", [0, 1, 0, 0]):
        body = Graph(outer=g)
        branches[name] = body.graph((body.op("Pad", x, pads), np.float32, [None, None]))
    run = compiled(from_onnx(g.model(g.op("If", go, **branches), np.float32, 2)))
    assert_same(run(X, False), padded(X, [0, 1, 0, 0]))
    with pytest.raises(RuntimeError, match="less than nothing"):
        run(X, True)


@pytest.mark.parametrize(
    "fill", [np.int64(2**53 + 1), np.uint64(2**64 - 1), np.float16(-0.0), np.float64("nan")]
)
def test_a_fill_keeps_its_bits(fill):
    x = np.ones(2, fill.dtype)
    got = compiled(from_onnx(single_pad(x, [1, 0], fill=fill)))(x)
    assert got.tobytes() == fill.tobytes() + x.tobytes()


def test_a_run_time_fill_must_be_one_element():
    g = Graph()
    x, fill = g.input("x", np.float32, X.shape), g.input("fill", np.float32, ["k"])
    run = compiled(from_onnx(g.model(g.op("Pad", x, [0, 1, 0, 0], fill), np.float32, 2)))
    assert_same(run(X, np.float32([7])), padded(X, [0, 1, 0, 0], fill=7))
    with pytest.raises(RuntimeError, match="mismatch"):
        run(X, np.float32([]))


def test_tvms_options():
    g = Graph()
    x = g.op("Mul", g.input("x", np.float32, [1, 1]), g.stored([2], np.float32, "weight"))
    y = g.op("Pad", x, g.vector([0, 0, 0, g.length(x, 1)]), g.stored(7, np.float32))
    module = from_onnx(g.model(y, np.float32, 2), {"x": [2, 3]}, keep_params_in_input=True)
    module, parameters = relax.frontend.detach_params(module)
    (weight,) = parameters["main"]
    assert_same(compiled(module)(X, weight.numpy()), padded(2 * X, [0, 0, 0, 3], fill=7))
    module = from_onnx(single_pad(X, [0, 1, 0, 0], fill=7), dtype_dict={"x": "int8"})
    assert_same(compiled(module)(X.astype("int8")), padded(X.astype("int8"), [0, 1, 0, 0], fill=7))


def test_a_default_is_a_constant_as_in_tvm():
    model = single_pad(X, [0, 1, 0, 0])
    model.graph.input.append(info(model.graph.initializer[0].name, np.int64, [4]))
    assert_same(compiled(from_onnx(model))(X), padded(X, [0, 1, 0, 0]))


def test_data_of_unknown_rank():
    model = single_pad(X, [1, 2], "wrap", axes=[-1])
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None))
    assert_same(compiled(from_onnx(model, {"x": [2, 3]}))(X), padded(X, [0, 1, 0, 2], "wrap"))
    with pytest.warns(UserWarning), pytest.raises(PadError, match=r"rank.*shape_dict"):
        from_onnx(model)
    model.graph.CopyFrom(single_pad(X, [0, 1, 0, 2], "wrap").graph)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.warns(UserWarning):
        assert_same(compiled(from_onnx(model))(X), padded(X, [0, 1, 0, 2], "wrap"))


def test_a_model_without_pads_is_as_tvm_imports_it():
    from tvm.relax.frontend.onnx import from_onnx as stock

    g = Graph()
    y = g.op("Add", g.input("x", np.float32, ["n", 3]), g.stored(X[0]))
    model = g.model(y, np.float32, 2)
    tvm.ir.assert_structural_equal(from_onnx(model), stock(model))


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"onnx\.load"):
        from_onnx("model.onnx")
    with pytest.raises(PadError, match="would have -1 elements"):
        from_onnx(single_pad(X, [0, -4, 0, 0]))
