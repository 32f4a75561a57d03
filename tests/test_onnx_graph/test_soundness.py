"""Models on which a fact that is only nearly true would give a wrong pad."""

import numpy as np
import onnx
import pytest
from support import runtimes
from support.graphs import op_types, parse, single_pad

import anypad.onnx
from anypad.onnx_graph import files
from anypad.onnx_graph.reference import graphs
from anypad.targets import onnxruntime as ort_backend


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def result(model, runtime="onnxruntime", **feed):
    return runtimes.run(runtime, model, feed)[0].tolist()


def assert_kept(model, target, runtime="onnxruntime", dims=None, **feed):
    fixed = anypad.onnx.fix(model, target, dims=dims)
    assert fixed.report.ok
    assert result(fixed.model, runtime, **feed) == runtimes.meaning(model, feed)[0].tolist()
    return fixed


def after(width, constants="", mode="constant"):
    return parse(f"""g (float[n] x) => (float[?] y) <int64[1] z = {{0}}{constants}>
        {{ n = Shape(x) {width} p = Concat<axis = 0>(z, w) y = Pad<mode = "{mode}">(x, p) }}""")


def test_the_output_of_a_function_may_be_empty():
    model = parse("""g (float[n] x) => (float[?] y) <float[k] s, int64[1] u = {1}, int64[1] z = {0}>
        { s = local.Keep(x) k = Shape(s) d = Sub(u, k) w = Max(d, z)
          p = Concat<axis = 0>(z, w) y = Pad(s, p) }
        <domain: "local", opset_import: ["": 19]>
        Keep (a) => (b) { c = Cast<to = 9>(a) b = Compress(a, c) }""")
    assert_kept(model, "onnxruntime", x=np.zeros(3, np.float32))


@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_a_slice_at_opset_10_changes_its_length(mode):
    text = f"""g (float[n] x) => (float[?] y) <int64[1] z = {{0}}, int64[1] two = {{2}}>
        {{ s = Slice(x, z, two) y = Pad<mode = "{mode}", pads = [3, 3]>(s) }}"""
    assert_kept(parse(text, 10), "openvino", dims={"n": (4, 100)}, x=ramp(6))


@pytest.mark.parametrize(("mode", "width"), [("wrap", 3), ("wrap", 30), ("reflect", 30)])
def test_upsampling_10_by_1_3_gives_13(mode, width):
    text = f"""g (float[1, 1, 1, 10] x) => (float[?, ?, ?, ?] y) <float[4] s = {{1, 1, 1, 1.3}}>
        {{ u = Upsample(x, s)
           y = Pad<mode = "{mode}", pads = [0, 0, 0, {width}, 0, 0, 0, 2]>(u) }}"""
    assert_kept(parse(text, 9), "openvino" if width < 9 else "onnxruntime", x=ramp(1, 1, 1, 10))


def test_int32_overflows():
    def scaled(factor):
        width = "i = Cast<to = 6>(n) j = Mul(i, k) r = Mod(j, m) w = Cast<to = 7>(r)"
        return after(width, f", int32[1] k = {{{factor}}}, int32[1] m = {{7}}")

    assert_kept(scaled(44100), "onnxruntime", x=ramp(60000))
    assert not anypad.onnx.fix(scaled(44100), "openvino").report.ok
    assert f"under {2**29:,}" in anypad.onnx.check(scaled(4), "onnxruntime").notes[-1]
    (finding,) = anypad.onnx.check(scaled(4), "onnxruntime", dims={"n": (1, 2**30)}).findings
    assert "computed" in finding.form


def test_a_range_whose_length_a_dim_fixes():
    model = parse("""g (float[n] x) => (float[?] y) <int64 z = {0}, int64 e = {8}, int64[1] u = {1}>
        { s = Shape(x) n = Gather(s, z) r = Range(z, n, e) p = Concat<axis = 0>(r, u)
          y = Pad(x, p) }""")
    assert_kept(model, "onnxruntime", dims={"n": (1, 8)}, x=ramp(5))


def test_repeated_squaring_is_unknown():
    squares = " ".join(f"a{i + 1} = Mul(a{i}, a{i})" for i in range(200))
    model = after(f"a0 = Identity(n) {squares} w = Mod(a200, k)", ", int64[1] k = {4}")
    for dims in (None, {"n": (0, 1)}):
        assert "computed" in anypad.onnx.check(model, "onnxruntime", dims=dims).findings[0].form


def test_a_vast_width_is_never_made():
    model = single_pad(ramp(1, 3), [0, 0, 0, 2 * 10**12], opset=7)
    assert anypad.onnx.fix(model, "ort-coreml").model == model
    (finding,) = runtimes.verify(model).findings
    assert (finding.status, "past the limit" in finding.reason) == ("unknown", True)


def test_a_chain_of_idle_pads_goes():
    body = " ".join(f"v{i + 1} = Pad(v{i}, p)" for i in range(50))
    model = parse(f"g (float[n] v0) => (float[?] v50) <int64[2] p = {{0, 0}}> {{ {body} }}")
    assert op_types(assert_kept(model, "onnxruntime", v0=ramp(3)).model) == ["Identity"]


class TestTargets:
    def test_a_wide_wrap_is_rewritten_for_older_releases(self, monkeypatch):
        model = single_pad(ramp(3), [7, 0], "wrap")
        assert "up to 1.30" in anypad.onnx.check(model, "onnxruntime").findings[0].reason
        assert "Pad" not in op_types(assert_kept(model, "onnxruntime", x=ramp(3)).model)
        monkeypatch.setattr(ort_backend, "_is_up_to", lambda *release: release >= (1, 30))
        assert anypad.onnx.check(model, "onnxruntime").findings[0].status == "silently wrong"

    def test_an_edge_of_width_0_survives_pinning(self):
        model = parse("""g (int16[n] x) => (int16[?] y) <int64[1] z = {0}, int64[1] k = {4}>
            { n = Shape(x) e = Neg(n) w = Mod(e, k) p = Concat<axis = 0>(z, w)
              y = Pad<mode = "edge">(x, p) }""")
        fixed = files.load(anypad.onnx.fix(model, "onnxruntime").model)
        x = np.arange(8, dtype=np.int16)
        assert result(graphs.pinned(fixed, {"n": 8}).proto, x=x) == x.tolist()

    def test_a_copying_pad_may_crop_to_an_empty_result(self):
        model = parse("""g (float[n] x) => (float[?] y)
            { n = Shape(x) e = Neg(n) w = Sub(e, n) p = Concat<axis = 0>(n, w)
              y = Pad<mode = "reflect">(x, p) }""")
        assert_kept(model, "onnxruntime", x=ramp(3))

    def test_openvino_takes_no_abs_in_a_width(self):
        model = after("d = Sub(n, k) w = Abs(d)", ", int64[1] k = {5}")
        assert not anypad.onnx.check(model, "openvino").ok
        assert result(model, "openvino", x=ramp(3)) != [1, 2, 3, 0, 0]
        assert_kept(model, "openvino", "openvino", x=ramp(3))

    @pytest.mark.parametrize("length", [3, 6])
    def test_openvino_crops_a_constant_by_a_computed_width(self, length):
        model = parse("""g (float[n] x) => (float[?] y)
            <float[9] table = {1, 2, 3, 4, 5, 6, 7, 8, 9}, int64[1] k = {5}>
            { n = Shape(x) w = Sub(n, k) p = Concat<axis = 0>(w, w) y = Pad(table, p) }""")
        assert not anypad.onnx.check(model, "openvino").ok
        assert_kept(model, "openvino", "openvino", x=ramp(length))

    def test_qnn_is_wrong_once_zeros_are_merged_into_an_average(self):
        model = parse("""g (float[1, 1, 3, 3] x) => (float[?, ?, ?, ?] y)
            <int64[8] w = {0, 0, 1, 1, 0, 0, 1, 1}>
            { p = Pad(x, w) y = AveragePool<kernel_shape = [2, 2]>(p) }""")
        x = ramp(1, 1, 3, 3)
        want = result(model, x=x)
        assert anypad.onnx.check(model, "ort-qnn").findings[0].status == "silently wrong"
        assert not np.allclose(result(model, "onnxruntime_qnn", x=x), want, 1e-2)
        fixed = anypad.onnx.fix(model, "ort-qnn").model
        np.testing.assert_allclose(result(fixed, "onnxruntime_qnn", x=x), want, 1e-2)


class TestValidModels:
    @staticmethod
    def sparse(name):
        parts = (ramp(1), name), (np.array([1]), "indices")
        return onnx.helper.make_sparse_tensor(
            *(onnx.numpy_helper.from_array(*p) for p in parts), [3]
        )

    def test_sparse_tensors_survive(self):
        model = parse("""g (float[n] x, bool c) => (float[?] y) <int64[2] p = {3, 3}> {
            k = Constant() j = Concat<axis = 0>(x, k, outer) q = Pad<mode = "reflect">(j, p)
            r = Pad<mode = "wrap">(q, p)
            y = If(c) <then_branch = t () => (float[?] a) { a = Concat<axis = 0>(r, inner) },
                       else_branch = e () => (float[?] b) { b = Identity(r) }> }""")
        constant = onnx.helper.make_attribute("sparse_value", self.sparse("k"))
        model.graph.node[0].attribute.append(constant)
        model.graph.sparse_initializer.append(self.sparse("outer"))
        model.graph.node[-1].attribute[0].g.sparse_initializer.append(self.sparse("inner"))
        fixed, feed = anypad.onnx.fix(model, "openvino").model, {"x": ramp(8), "c": np.array(True)}
        assert fixed != model
        assert fixed.graph.sparse_initializer == model.graph.sparse_initializer
        assert result(fixed, **feed) == result(model, **feed)
        assert runtimes.verify(model, fixed).ok

    def test_a_function_may_name_another_opset(self):
        text = """g (float[n] x) => (float[?] y) { y = local.F(x) }
            <domain: "local", opset_import: ["": 19]>
            F (a) => (b) { p = Constant<value_ints = [3, 3]>() b = Pad<mode = "reflect">(a, p) }"""
        assert_kept(parse(text, 20), "onnxruntime", x=ramp(2))
