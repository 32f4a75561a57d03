"""A file that `fix` wrote for a range refuses every other size."""

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import pytest
from support import runtimes

import anypad.onnx
from anypad import PadError

DIMS = {"n": (8, 64, 4)}
WORDS = "axis 1 of x must be from 8 to 64, in multiples of 4"
INSIDE, OUTSIDE = [8, 12, 64], [0, 1, 4, 7, 9, 63, 68]


def parse(text, opset=19):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>\n{text}')


def padding(mode="reflect", opset=19):
    if opset < 11:
        pad = f'y = Pad<mode = "{mode}", pads = [0, 4, 0, 4]>(x)'
    else:
        pad = f'w = Constant<value = int64[4] {{0, 4, 0, 4}}>()  y = Pad<mode = "{mode}">(x, w)'
    return parse(f"g (float[2, n] x) => (float[2, ?] y) {{ {pad} }}", opset)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def on_onnxruntime(model, **feed):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, feed)[0]


def refusal(model, **feed):
    with pytest.raises(Exception, match="is refused") as caught:
        on_onnxruntime(model, **feed)
    return str(caught.value)


@pytest.mark.parametrize("opset", [9, 19])
@pytest.mark.parametrize("target", ["onnxruntime", "openvino", "tvm"])
def test_the_target_refuses_every_other_size(target, opset):
    fixed = anypad.onnx.fix(padding(opset=opset), target, dims=DIMS)
    assert fixed.report.ok
    onnx.checker.check_model(fixed.model, full_check=True)
    results = runtimes.run_each(target, fixed.model, [{"x": ramp(2, n)} for n in INSIDE])
    for n, (got,) in zip(INSIDE, results, strict=True):
        np.testing.assert_array_equal(got, np.pad(ramp(2, n), [(0, 0), (4, 4)], "reflect"))
    for n in OUTSIDE:
        assert WORDS in refusal(fixed.model, x=ramp(2, n))
    for n in (0, 9, 68) if opset == 19 else (9,):
        # TVM says only that it is out of memory.
        words = {"onnxruntime": "Reshape", "openvino": WORDS, "tvm": "bad_alloc"}[target]
        with pytest.raises(runtimes.RuntimeFailure, match=words):
            runtimes.run(target, fixed.model, {"x": ramp(2, n)})


REFLECT = 'y = Pad<mode = "reflect">(e, w, "", last)'
READERS = {
    "one axis": ("float[n] x", "e = Identity(x)"),
    "a reshape": ("float[1, n] x", "e = Reshape(x, last)"),
    "only its shape": ("float[n] x", "s = Shape(x)  e = ConstantOfShape(s)"),
    "a scalar at its shape": ("float[n] x, float c", "s = Shape(x)  e = Expand(c, s)"),
    "flags": ("bool[1, n] x", "e = Cast<to = 1>(x)"),
    "bytes": ("uint8[1, n] x", "e = Cast<to = 1>(x)"),
    "equal axes": ("float[1, n] x, float[1, n] c", "e = Concat<axis = 1>(x, c)"),
}


def refusals(model):
    """Whether OpenVINO refuses each call. A bad call comes twice."""
    import openvino

    core = openvino.Core()
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU")
    for feed in feeds_for(model):
        try:
            compiled(feed)
            yield False
        except RuntimeError as error:
            yield "is refused" in str(error)


def feeds_for(model):
    for n in (12, 65, 65, 12):
        feed = {}
        for value in model.graph.input:
            kind = value.type.tensor_type
            shape = [d.dim_value or (n if value.name == "x" else 12) for d in kind.shape.dim]
            feed[value.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        yield feed


@pytest.mark.parametrize("reader", READERS)
def test_no_optimiser_drops_the_guard_however_the_input_is_read(reader):
    inputs, nodes = READERS[reader]
    constants = "int64[2] w = {4, 4}, int64[1] last = {-1}"
    model = parse(f"g ({inputs}) => (float[] y) <{constants}> {{ {nodes} {REFLECT} }}")
    for target in ("onnxruntime", "openvino", "tensorrt"):
        fixed = anypad.onnx.fix(model, target, dims={"n": (8, 64)}).model
        good, bad, *_ = feeds_for(fixed)
        np.testing.assert_array_equal(on_onnxruntime(fixed, **good), on_onnxruntime(model, **good))
        refusal(fixed, **bad)
        if target == "openvino":
            assert list(refusals(fixed)) == [False, True, True, False]
        elif target == "onnxruntime":
            assert list(refusals(fixed))[:2] == [False, True]


def test_the_guard_survives_an_optimiser():
    model = onnxscript.optimizer.optimize(
        anypad.onnx.fix(padding(), "onnxruntime", dims=DIMS).model
    )
    refusal(model, x=ramp(2, 9))
    again = anypad.onnx.fix(model, "onnxruntime").model
    assert [node.op_type for node in again.graph.node].count("Reshape") == 1
    refusal(again, x=ramp(2, 9))


def test_axes_of_one_name_must_be_equal_even_if_only_a_shape_or_a_branch_reads_them():
    model = parse("""g (bool c, float[n] unused, float[b, n] x) => (float[?, ?] y)
        <int64[4] w = {0, 4, 0, 4}> {
        y = If(c) <then_branch = t () => (float[?, ?] p) { p = Pad<mode = "reflect">(x, w) },
                   else_branch = e () => (float[?, ?] q) { q = Identity(x) }> }""")
    fixed = anypad.onnx.fix(model, "onnxruntime", dims={"n": (8, 64)}).model
    yes = np.array(True)
    assert on_onnxruntime(fixed, c=yes, unused=ramp(9), x=ramp(1, 9)).shape == (1, 17)
    assert "equal to axis 0 of unused" in refusal(fixed, c=yes, unused=ramp(9), x=ramp(1, 10))
    assert "from 8 to 64" in refusal(fixed, c=yes, unused=ramp(5), x=ramp(0, 5))


@pytest.mark.parametrize("target", ["onnxruntime", "openvino", "tvm"])
def test_the_stored_range_is_the_default_and_a_second_fix_changes_nothing(target):
    original = padding()
    fixed = anypad.onnx.fix(original, target, dims=DIMS).model
    assert not anypad.onnx.check(original, target).ok
    report = anypad.onnx.check(fixed, target)
    assert report.ok and "from 8 to 64" in report.notes[0]
    for dims in (None, DIMS):
        assert anypad.onnx.fix(fixed, target, dims=dims).model == fixed


def test_verify_keeps_to_the_stored_range():
    fixed = anypad.onnx.fix(padding(), "onnxruntime", dims=DIMS).model
    assert anypad.onnx.verify(padding(), fixed, "onnxruntime").ok
    assert anypad.onnx.verify(fixed, fixed, "onnxruntime").ok


def test_a_second_range_can_narrow_the_first_and_never_widen_it():
    fixed = anypad.onnx.fix(padding(), "onnxruntime", dims=DIMS).model
    narrow = anypad.onnx.fix(fixed, "onnxruntime", dims={"n": (16, 32, 8)})
    assert narrow.report.ok
    assert [node.op_type for node in narrow.model.graph.node].count("Reshape") == 1
    assert "from 16 to 32" in refusal(narrow.model, x=ramp(2, 12))
    wide = anypad.onnx.fix(fixed, "onnxruntime", dims={"n": (5, 99)})
    assert not wide.report.ok and wide.model == fixed
    assert not anypad.onnx.check(fixed, "onnxruntime", dims={"n": (5, 99)}).ok
    with pytest.raises(PadError, match="only from 8 to 64"):
        anypad.onnx.fix(fixed, "onnxruntime", dims={"n": 100})


def test_a_model_that_does_not_rely_on_the_range_gets_no_guard():
    model = padding("constant")
    assert anypad.onnx.fix(model, "onnxruntime", dims=DIMS).model == model


def test_a_model_too_old_for_a_guard_does_not_rely_on_the_range():
    fixed = anypad.onnx.fix(padding(opset=8), "onnxruntime", dims=DIMS)
    assert "not relied on" in fixed.report.notes[-1]
    assert fixed.model == anypad.onnx.fix(padding(opset=8), "onnxruntime").model


def test_qnn_takes_the_whole_guarded_model():
    """Verifying on QNN forbids a fallback to the CPU, so a split partition would fail."""
    fixed = anypad.onnx.fix(padding("wrap"), "ort-qnn", dims={"n": 8})
    assert fixed.report.ok and anypad.onnx.verify(padding("wrap"), fixed.model, "ort-qnn").ok
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("n", 9)
    with pytest.raises(Exception, match="axis 1 of x must be 8"):
        session = onnxruntime.InferenceSession(fixed.model.SerializeToString(), options)
        session.run(None, {"x": ramp(2, 9)})


@pytest.mark.parametrize("value", ["", "[]", '{"n": "wide"}', '{"n": [9, 3]}'])
def test_a_damaged_range_is_an_error(value):
    model = padding()
    model.metadata_props.add(key="anypad.dims", value=value)
    with pytest.raises(PadError, match="metadata is damaged"):
        anypad.onnx.check(model, "onnxruntime")


def test_the_ways_to_an_error_on_one_thread_of_openvino():
    import openvino

    core, one_thread = openvino.Core(), {"INFERENCE_NUM_THREADS": 1}
    fixed = anypad.onnx.fix(padding(), "openvino", dims=DIMS).model
    model = core.read_model(fixed.SerializeToString())
    request = core.compile_model(model, "CPU", one_thread).create_infer_request()
    request.infer([ramp(2, 9)])  # Once OpenVINO raises here, delete this from docs/ranges.md.
    with pytest.raises(RuntimeError, match=WORDS):
        request.start_async([ramp(2, 9)])
        request.wait()
    model.reshape([2, openvino.Dimension(8, 64)])
    bounded = core.compile_model(model, "CPU", one_thread)
    assert bounded([ramp(2, 12)])[0].shape == (2, 20)
    with pytest.raises(RuntimeError, match=r"8\.\.64"):
        bounded([ramp(2, 7)])
