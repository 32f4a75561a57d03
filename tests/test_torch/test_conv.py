"""`anypad.torch.conv`, against NumPy's pad followed by torch's unpadded convolution."""

import random

import numpy as np
import onnxruntime
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import anypad
from anypad import PadError
from anypad.core.spec import MODES
from anypad.torch import conv

CONVOLUTIONS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
pytestmark = pytest.mark.usefixtures("seeded_on_one_thread")


def whole(*shape):
    """Small integers, whose sums are exact in any order."""
    return torch.randint(-4, 5, shape, dtype=torch.float64, requires_grad=True)


def sources(n, pair, mode):
    """Position `n` stands for the fill."""
    fill = {"constant_values": n} if mode == "constant" else {}
    return np.pad(np.arange(n), pair, mode, **fill)


def reference(x, weight, bias, widths, modes, value=0, **options):
    for axis, pair, mode in zip(range(-len(widths), 0), widths, modes, strict=True):
        n = x.shape[axis]
        first, second = (mode, mode) if isinstance(mode, str) else mode
        start, rest = sources(n, pair, first)[: pair[0]], sources(n, pair, second)[pair[0] :]
        index = torch.tensor(np.concatenate([start, rest]))
        x = torch.cat([x, torch.full_like(x.narrow(axis, 0, 1), value)], axis)
        x = x.index_select(axis, index)
    return CONVOLUTIONS[len(widths)](x, weight, bias, **options)


def saved_bytes(call):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), lambda t: t):
        call()
    return sum(sizes)


@pytest.mark.parametrize(("count", "cases"), [(1, 800), (2, 200), (3, 30)])
def test_random_borders_with_their_gradients(count, cases):
    rng = random.Random(count)
    for _ in range(cases):
        lengths, kernel, stride = (rng.choices(range(1, n), k=count) for n in (7, 5, 4))
        dilation = rng.choices([1, 1, 2, 3, 5, 7, 12, 23][: 11 - 3 * count], k=count)
        modes, groups, value = rng.choices(MODES, k=count), rng.choice([1, 2]), rng.choice([0, 3])
        if rng.random() < 0.4:
            modes = [(mode, rng.choice(MODES)) for mode in modes]
        widths = []
        for n, taps, gap in zip(lengths, kernel, dilation, strict=True):
            total = max((taps - 1) * gap + 1 - n, 0) + rng.randint(0, 9)
            before = rng.randint(0, total)
            widths.append((before, total - before))
        batch = rng.choice([(), (1,), (2,)])
        inputs = whole(*batch, 2, *lengths), whole(4, 2 // groups, *kernel), whole(4)
        options = {"stride": tuple(stride), "dilation": tuple(dilation), "groups": groups}
        got = conv(*inputs, padding=tuple(widths), mode=tuple(modes), value=value, **options)
        want = reference(*inputs, widths, modes, value, **options)
        case, upstream = (lengths, kernel, widths, modes, options), whole(*want.shape)
        assert torch.equal(got, want), case
        gradients = (torch.autograd.grad(y, inputs, upstream) for y in (got, want))
        assert all(map(torch.equal, *gradients)), case


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("lengths", "dilation"), [((20,), 4), ((9, 14), 5), ((4, 5), 9)])
def test_gradients_of_a_wide_dilation_of_many_channels(monkeypatch, mode, lengths, dilation):
    monkeypatch.setattr("anypad.torch.onednn._HAS_ONLY_AVX2", True)
    count, widths = len(lengths), [(dilation, dilation + 1)] * len(lengths)
    shapes = (2, 8, *lengths), (6, 4, *[3] * count), (6,)
    inputs = [whole(*shape).float() for shape in shapes]
    for wanted in (inputs, inputs[:1]):
        operands = [*wanted, *(frozen.detach() for frozen in inputs[len(wanted) :])]
        got = conv(*operands, padding=widths, mode=mode, dilation=dilation, groups=2)
        want = reference(*operands, widths, [mode] * count, dilation=dilation, groups=2)
        gradients = [torch.autograd.grad(y, wanted, want.detach()) for y in (got, want)]
        assert all(map(torch.equal, *gradients))
        assert gradients[0][0].is_contiguous()


@pytest.mark.parametrize("stride", [1, (1, 2, 3)], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_one_volume_and_its_gradients(mode, stride):
    """torch would unfold it, and anypad takes it to oneDNN where it can."""
    widths = [(1, 2), (1, 1), (2, 1)]
    x, weight, bias = (whole(*shape).float() for shape in ((1, 5, 7, 8, 9), (3, 5, 3, 2, 3), (3,)))
    for wanted in ([x, weight, bias], [x], [weight], [bias]):
        operands = [t if any(t is w for w in wanted) else t.detach() for t in (x, weight, bias)]
        got = conv(*operands, padding=widths, mode=mode, stride=stride)
        want = reference(*operands, widths, [mode] * 3, stride=stride)
        assert torch.equal(got, want) and got.is_contiguous()
        for upstream in (want.detach(), torch.ones(()).expand(want.shape)):
            found = [torch.autograd.grad(y, wanted, upstream, True) for y in (got, want)]
            assert all(map(torch.equal, *found))
    with torch.no_grad():
        assert torch.equal(conv(x, weight, bias, padding=widths, mode=mode, stride=stride), want)


def test_one_volume_with_second_derivatives_batched_gradients_and_autocast():
    x, weight = whole(1, 4, 8, 8, 8).float(), whole(2, 4, 3, 3, 3).float()
    found = []
    for call in (
        lambda: conv(x, weight, mode="wrap"),
        lambda: reference(x, weight, None, [(1, 1)] * 3, ["wrap"] * 3),
    ):
        y = call()
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), weight, retain_graph=True)
        (batched,) = torch.autograd.grad(y, x, torch.stack([y, -y]), is_grads_batched=True)
        with torch.no_grad(), torch.autocast("cpu"):
            found.append((second, batched, call()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("mode", MODES)
def test_a_negative_width_crops_first(mode):
    x, weight = whole(1, 1, 6), whole(1, 1, 3)
    want = reference(x[..., 2:], weight, None, [(0, 19)], [mode], dilation=9)
    assert torch.equal(conv(x, weight, padding=(-2, 19), dilation=9, mode=mode), want)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_same_and_causal_with_a_stride(stride):
    weight = whole(1, 1, 4)
    for n in range(1, 9):
        x, steps = whole(1, 1, n), -(-n // stride)
        total = max((steps - 1) * stride + 7 - n, 0)
        for padding, pair in (("same", (total // 2, total - total // 2)), ("causal", (6, 0))):
            got = conv(x, weight, padding=padding, stride=stride, dilation=2, mode="edge")
            assert got.shape[-1] == steps
            want = reference(x, weight, None, [pair], ["edge"], stride=stride, dilation=2)
            assert torch.equal(got, want)


def test_a_causal_output_depends_on_no_later_input():
    def call(x):
        return conv(x, torch.ones(1, 1, 3), padding="causal", stride=2, mode="edge")

    reads = torch.autograd.functional.jacobian(call, torch.ones(1, 8)).squeeze()
    assert [int(row.nonzero().max()) for row in reads] == [0, 2, 4, 6]


@pytest.mark.parametrize("mode", MODES)
def test_a_dilation_costs_by_the_input(mode):
    # The padded area would take 32 terabytes.
    x, weight, gap = whole(1, 1, 3, 3), whole(1, 1, 3, 3), 12 * 10**5 + 5
    want = reference(x, weight, None, [(17, 17)] * 2, [mode] * 2, 2, dilation=17)
    assert torch.equal(conv(x, weight, dilation=gap, mode=mode, value=2), want)


@pytest.mark.parametrize("mode", MODES)
def test_no_padded_copy_is_kept_and_channels_last_is(mode):
    x = torch.rand(2, 4, 8, 8).to(memory_format=torch.channels_last).requires_grad_()
    weight = torch.rand(4, 4, 3, 3, requires_grad=True)
    assert saved_bytes(lambda: conv(x, weight, mode=mode, value=1)) == x.nbytes + weight.nbytes
    y = conv(x, weight, mode=mode, value=1)
    for tensor in (y, *torch.autograd.grad(y, x, y)):
        assert tensor.is_contiguous(memory_format=torch.channels_last)


def test_double_backward_and_fills_that_are_learned():
    def call(x, weight, bias, fill):
        # The data and the other fill depend on `fill` too, and must not count twice.
        value = {-1: (fill, [2 * fill, 1.5])}
        return conv(x * fill, weight, bias, mode=("reflect", "constant"), value=value, stride=2)

    inputs = whole(1, 2, 3, 3), whole(2, 2, 3, 3), whole(2), torch.tensor(1.5).double()
    inputs[-1].requires_grad_()
    assert gradcheck(call, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(call, inputs, fast_mode=True)


def test_frozen_weights_and_checkpointing():
    x, weight = whole(1, 2, 5), whole(2, 2, 3).detach()
    want = torch.autograd.grad(reference(x, weight, None, [(1, 1)], ["wrap"]).sum(), x)
    for y in (
        conv(x, weight, mode="wrap"),
        checkpoint(conv, x, weight, mode="wrap", use_reentrant=False),
    ):
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], want[0])


def test_complex_data():
    x, weight = (torch.complex(whole(1, 1, n), whole(1, 1, n)) for n in (5, 3))
    ys = conv(x, weight, mode="wrap"), reference(x, weight, None, [(1, 1)], ["wrap"])
    torch.testing.assert_close(*(torch.autograd.grad(y, [x, weight], y) for y in ys))


def test_autocast_gives_torchs_types_and_values():
    x, weight = (whole(*shape).float() for shape in ((1, 2, 5, 5), (2, 2, 3, 3)))
    with torch.autocast("cpu"):
        got = conv(x, weight, mode="reflect")
        want = reference(x, weight, None, [(1, 1)] * 2, ["reflect"] * 2)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), [x, weight]) for y in (got, want)))


def test_vmap_and_another_device():
    def call(x, weight):
        return conv(x, weight, mode="symmetric", stride=2)

    xs, weights = whole(3, 1, 2, 5), whole(3, 2, 2, 3)
    assert torch.equal(torch.vmap(call)(xs, weights), torch.stack([*map(call, xs, weights)]))
    x = xs[0].to("meta")
    assert torch.autograd.grad(call(x, weights[0].to("meta")).sum(), x)[0].shape == x.shape


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(2, 2, 3, 3))
        self.layer = torch.nn.Conv2d(2, 2, 3, padding=2, dilation=2)
        anypad.torch.set_padding(self, ("symmetric", "wrap"))

    def forward(self, x):
        x = conv(x, self.weight, padding=("causal", "same"), stride=2, mode="edge")
        return conv(self.layer(x), self.weight, stride=(1, 2))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("capture", ["compile", "trace", "convert"])
def test_captured_at_one_size_is_right_at_others(capture):
    net, example = Net().eval(), torch.randn(1, 2, 9, 12)
    if capture == "compile":
        captured = torch.compile(net, fullgraph=True, dynamic=True, backend="aot_eager")
    elif capture == "trace":
        captured = torch.jit.trace(net, example)
    else:
        sizes = [{3: torch.export.Dim("width", min=6, max=64)}]
        converted = anypad.convert(net, (example,), "onnxruntime", dynamic_shapes=sizes)
        assert converted.report.ok
        session = onnxruntime.InferenceSession(converted.model.SerializeToString())

        def captured(x):
            return torch.tensor(session.run(None, {"x": x.numpy()})[0])

    for width in (12, 7, 17):
        x = torch.randn(1, 2, 9, width)
        torch.testing.assert_close(captured(x), net(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"padding": "reflect"}, PadError, "the kind of border as mode="),
        ({"padding": (1, 1, 1)}, PadError, "3 entries for 2 spatial axes"),
        ({"padding": {1: 1}}, PadError, "not spatial"),
        ({"padding": 0, "dilation": 2}, PadError, "reaches over 5"),
        ({"mode": ("wrap",) * 3}, PadError, "3 modes for 2 spatial axes"),
        ({"stride": 0}, PadError, "1 or more"),
        ({"stride": True}, TypeError, "must be an integer"),
        ({"weight": torch.ones(3, 3)}, PadError, "1 to 3 spatial axes"),
        ({"weight": torch.ones(1, 1, 0, 3)}, PadError, "is empty"),
        ({"weight": np.ones((1, 1, 3, 3))}, TypeError, "torch tensors"),
    ],
)
def test_bad_arguments(options, error, words):
    usual = {"x": torch.ones(1, 1, 4, 4), "weight": torch.ones(1, 1, 3, 3)}
    conv(**usual)  # so that a plan is cached
    with pytest.raises(error, match=words):
        conv(**usual | options)
