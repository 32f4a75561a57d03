"""A pad captured at one size is made of standard operators, and is right at every other size."""

import io
import warnings

import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies
from torch._dynamo.testing import CompileCounterWithBackend
from torch.export import Dim, export

import anypad
from anypad import crop_to, pad, pad_same, pad_to, stack
from anypad.arrays import tensors
from anypad.kernel import is_native

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def round_trip(x):
    return crop_to(2 * pad_to(x, multiple=4, side="both"), x.size(-1), side="both") + x


def masked_batch(x):
    stacked = stack([x, pad(x, {-1: (0, 3)}, "edge")], multiple=4, side="start", value=-1)
    return stacked.batch + stacked.mask()


CASES = {
    "width from a size": lambda x: pad(x, {-1: (1, x.size(-1))}),
    "wide reflect from a size": lambda x: pad(x, {-1: (1, x.size(-1))}, "reflect"),
    "edge from a size": lambda x: pad(x, {-1: (1, x.size(-1) // 2)}, "edge"),
    "a width of either sign": lambda x: pad(x, {-1: (0, 8 - x.size(-1))}, "wrap"),
    "a fill of either sign": lambda x: pad(x, {-1: (x.size(-1) - 5, 5)}, value=0.1),
    "reflect past short sizes": lambda x: pad(x, {-1: (3, 1)}, "reflect"),
    "mixed modes": lambda x: pad(x, {1: (1, 3), 2: (2, 5)}, {1: "symmetric", 2: "wrap"}),
    "a mode for each side": lambda x: pad(x, {-1: (3, 2)}, {-1: ("reflect", "edge")}),
    "a fill on one side": lambda x: pad(x, {-1: 2}, {-1: ("constant", "wrap")}, value=7),
    "two modes of either sign": lambda x: pad(
        x, {-1: (x.size(-1) - 5, 5)}, {-1: ("symmetric", "constant")}, value=7
    ),
    "two modes from a size": lambda x: pad_to(
        x, multiple=5, side="both", mode={-1: ("wrap", "reflect")}
    ),
    "crop past the data": lambda x: pad(x, {-1: (-3, 4)}),
    "crop and copy": lambda x: pad(pad(x, {-1: 1}), {-1: (-2, 2)}, "reflect"),
    "interior": lambda x: pad(x, {-1: 1}, interior=2),
    "colour": lambda x: pad(x, {-1: 2}, value=[1.5, 2.5]),
    "tensor fill": lambda x: pad(x, {-1: 2}, value=x.max()),
    "a colour of dynamic length": lambda x: pad(x, {1: 1}, value=x[0, 0]),
    "int64 fill": lambda x: pad(x.long(), {-1: 1}, value=2**53 + 1),
    "float64 fill": lambda x: pad(x.double(), {-1: 1}, value=0.1),
    "pad_to a multiple": lambda x: pad_to(x, multiple=4),
    "pad_to in reflect": lambda x: pad_to(x, multiple=5, side="both", mode="reflect"),
    "pad_to a size": lambda x: pad_to(x, 20, side="both"),
    "crop_to": round_trip,
    "crop_to a size": lambda x: crop_to(pad(x, {-1: (1, 2)}), 4, side="both"),
    "pad_same": lambda x: pad_same(x, 3, stride=2, dilation=2),
    "causal pad_same": lambda x: pad_same(x, 2, stride=4, side="start", mode="edge"),
    "stack": masked_batch,
    "module": anypad.torch.ReflectionPad1d((2, 3)),
}


class Model(torch.nn.Module):
    def __init__(self, *calls):
        super().__init__()
        self.calls = calls

    def forward(self, x):
        return tuple(call(x) for call in self.calls)


EVERY_CASE = Model(*CASES.values()).eval()
DYNAMIC = ({2: Dim("n")},)


def signal(length):
    return torch.arange(1.0, 2 * length + 1).reshape(1, 2, length).clone()


def assert_right_at_every_size(captured, lengths=range(1, 14)):
    for length in lengths:
        got, want = captured(signal(length)), EVERY_CASE(signal(length))
        named = (dict(zip(CASES, results, strict=True)) for results in (got, want))
        torch.testing.assert_close(*named, rtol=0, atol=0)


def in_onnx_runtime(model):
    assert {node.domain for node in model.graph.node} == {""}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda x: map(torch.tensor, session.run(None, {"x": x.numpy()}))


@settings(max_examples=40)
@given(st.data(), strategies.shapes(max_rank=3, max_size=60).filter(lambda s: s and 0 not in s))
def test_any_spec_traced_at_one_shape_is_right_at_a_shorter_one(data, shape):
    spec, x = data.draw(strategies.specs(shape)), torch.rand(shape)
    model = Model(lambda x: tensors.pad(x, spec, [1, 2, 3]))
    traced = torch.jit.trace(model, torch.rand([n + 50 for n in shape]), check_trace=False)
    assert torch.equal(traced(x)[0], model(x)[0])


def test_jit_trace():
    with warnings.catch_warnings(action="error", category=torch.jit.TracerWarning):
        traced = torch.jit.trace(EVERY_CASE, signal(8), check_trace=False)
    file = io.BytesIO()
    torch.jit.save(traced, file)
    assert_right_at_every_size(torch.jit.load(io.BytesIO(file.getvalue())))


def test_the_tracing_onnx_exporter():
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {2: "n"}}}
    file = io.BytesIO()
    torch.onnx.export(EVERY_CASE, (signal(8),), file, **options)
    assert_right_at_every_size(in_onnx_runtime(onnx.load_from_string(file.getvalue())))


def test_export_and_its_onnx_exporter():
    program = export(EVERY_CASE, (signal(8),), dynamic_shapes=DYNAMIC)
    assert_right_at_every_size(program.module())
    assert_right_at_every_size(in_onnx_runtime(torch.onnx.export(program).model_proto))


def test_strict_export():
    program = export(Model(round_trip), (signal(8),), dynamic_shapes=DYNAMIC, strict=True)
    assert not any("anypad" in str(node.target) for node in program.graph.nodes)
    assert torch.equal(program.module()(signal(5))[0], 3 * signal(5))


@pytest.mark.parametrize(
    ("widths", "shortest", "native"), [(3, 4, True), (3, 3, False), (1, 2, False)]
)
def test_torchs_reflect_stays_only_where_its_bound_is_proved(widths, shortest, native):
    model = Model(lambda x: pad(x, {-1: widths}, "reflect"))
    program = export(model, (signal(8),), dynamic_shapes=({2: Dim("n", min=shortest)},))
    assert any(node.target is torch.ops.aten.pad.default for node in program.graph.nodes) == native


def test_compile_once_for_every_size():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(EVERY_CASE, backend=counter, fullgraph=True, dynamic=True)
    assert_right_at_every_size(compiled, range(3, 14))
    assert counter.frame_count == 1


@pytest.mark.skipif(not is_native, reason="Inductor needs the compiler that the kernel lacked")
def test_inductor_forward_and_backward():
    def call(x, fill):
        return pad(pad_to(x, multiple=4, mode="reflect"), {1: 1}, value=fill)

    compiled = torch.compile(call, fullgraph=True, dynamic=True)
    for length in (7, 8, 5):
        inputs = signal(length).requires_grad_(), torch.tensor(2.0, requires_grad=True)
        with torch.compiler.set_stance("default" if length == 7 else "fail_on_recompile"):
            results = [f(*inputs) for f in (compiled, call)]
        grads = [torch.autograd.grad(y.square().sum(), inputs) for y in results]
        torch.testing.assert_close(*zip(results, grads, strict=True))


def test_compile_follows_numbers_passed_as_arguments():
    compiled = torch.compile(pad, backend="aot_eager", fullgraph=True, dynamic=True)
    for widths, value in [((2, 3), 1.5), ((4, -2), 2.5), ((3, 3), 7)]:
        want = pad(signal(5), widths, value=value, axes=2)
        assert torch.equal(compiled(signal(5), widths, value=value, axes=2), want)


def test_compile_takes_a_width_in_a_tensor_and_an_integer_fill():
    compiled = torch.compile(
        lambda *a: pad(a[0], a[1], value=a[2]), backend="aot_eager", dynamic=True
    )
    x = torch.ones(2, dtype=torch.uint8)
    assert compiled(x, torch.tensor(1), 7).tolist() == [7, 1, 1, 7]
    assert compiled(x, 1, 8).tolist() == [8, 1, 1, 8]
    with pytest.raises(Exception, match="300 does not fit uint8"):
        compiled(x, 1, 300)


def test_a_fill_that_may_not_fit_is_refused_under_capture():
    with pytest.raises(anypad.PadError, match="cast it to int32 first"):
        export(Model(lambda x: pad(x.int(), 1, value=x.max())), (signal(3),))


def test_fx_symbolic_trace():
    names = ["width from a size", "crop_to", "pad_same", "module"]
    model = Model(*[CASES[name].forward if name == "module" else CASES[name] for name in names])
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(signal(5)), model(signal(5)))


def test_the_data_may_be_a_keyword_under_compile():
    def call(x):
        return anypad.compat.torchvision.pad(padding=[1, 2], img=pad_to(x=x, multiple=4))

    compiled = torch.compile(call, fullgraph=True, backend="eager")
    assert torch.equal(compiled(signal(3)), call(signal(3)))


@pytest.mark.parametrize(
    ("dtype", "value"), [(torch.uint16, 60000), (torch.uint64, 2**64 - 1), (torch.float8_e5m2, 3)]
)
def test_types_with_few_operators_are_traced(dtype, value):
    def call(x):
        return pad(x, {1: 1, 2: 5}, {2: "reflect"}, value=value)

    traced, x = torch.jit.trace(call, signal(7).to(dtype), check_trace=False), signal(3).to(dtype)
    assert traced(x).tolist() == call(x).tolist()


# Each call, a length at which it has a result, and one at which it raises.
LIMITED = {
    "pad_to": (lambda x: pad_to(x, 12), 12, 13),
    "crop_to": (lambda x: crop_to(x, 5), 5, 4),
    "stack": (lambda x: stack([x, x], size=12).batch, 3, 14),
    "nothing left to copy": (lambda x: pad(x, {-1: (-4, 3)}, "edge"), 5, 4),
    "a negative length": (lambda x: pad(x, {-1: (-2, -3)}), 7, 4),
}


@pytest.mark.parametrize(("call", "good", "bad"), LIMITED.values(), ids=LIMITED)
def test_a_graph_refuses_the_sizes_that_the_plain_call_refuses(call, good, bad):
    model, example = Model(call), (signal(8),)
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {2: "n"}}}
    file = io.BytesIO()
    torch.onnx.export(model, example, file, **options)
    torch.compiler.reset()
    for graph in (
        export(model, example, dynamic_shapes=({2: Dim.AUTO},)).module(),
        torch.jit.trace(model, example, check_trace=False),
        in_onnx_runtime(onnx.load_from_string(file.getvalue())),
        torch.compile(model, backend="aot_eager", dynamic=True),
    ):
        torch.testing.assert_close(list(graph(signal(good))), [call(signal(good))])
        with pytest.raises(Exception, match=r"an axis is|too far|out of|[Gg]uard|ssertion"):
            graph(signal(bad))
