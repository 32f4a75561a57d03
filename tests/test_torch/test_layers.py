"""Switched layers, against a very wide pad by NumPy's indices, torch's own layer and a crop."""

import copy
import math
import random

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck

import anypad
from anypad.core.spec import MODES
from anypad.torch import set_padding

# A multiple of every stride and of every scale's denominator, and wider than every kernel.
WIDE = 12
pytestmark = pytest.mark.usefixtures("seeded_on_one_thread")


def extended(x, modes, widths):
    """A constant side is left as it is, so that it gets the border of torch's layer."""
    added = []
    for axis, sides, width in zip(range(-len(modes), 0), modes, widths, strict=True):
        positions = np.arange(x.shape[axis])
        before, after = (0 if mode == "constant" else width for mode in sides)
        start = np.pad(positions, (before, 0), sides[0])[:before]
        rest = np.pad(positions, (0, after), sides[1])
        x = x.index_select(axis, torch.tensor(np.concatenate([start, rest])))
        added.append(before)
    return x, added


def cropped(y, starts, shape):
    for axis, start in zip(range(-len(starts), 0), starts, strict=True):
        y = y.narrow(axis, round(start), shape[axis])
    return y


def random_modes(rng, count):
    if rng.random() < 0.4:
        return ((rng.choice(MODES),) * 2,) * count
    return tuple(tuple(rng.choices(MODES, k=2)) for _ in range(count))


def switched(layer, modes):
    layer = copy.deepcopy(layer)
    assert set_padding(layer, modes).skipped == {}
    return layer


def assert_same_with_gradients(got, want, got_inputs, want_inputs, case):
    torch.testing.assert_close(got, want, msg=lambda text: f"{text}\n{case}")
    upstream = torch.randn_like(want)
    torch.testing.assert_close(
        torch.autograd.grad(got, got_inputs, upstream),
        torch.autograd.grad(want, want_inputs, upstream),
        msg=lambda text: f"{text}\n{case}",
    )


def data(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def test_a_transposed_convolution_on_a_ring():
    layer = nn.ConvTranspose1d(1, 1, 4, 2, 1, bias=False)
    nn.init.ones_(layer.weight)
    got = switched(layer, "wrap")(torch.tensor([[[1.0, 2, 3]]]))
    assert got.flatten().tolist() == [4, 3, 3, 5, 5, 4]


@pytest.mark.parametrize(("count", "cases"), [(1, 300), (2, 60), (3, 6)])
def test_random_transposed_convolutions(count, cases):
    rng = random.Random(count)
    for _ in range(cases):
        kernel, stride, dilation = (rng.choices(range(1, top), k=count) for top in (5, 4, 4))
        padding = rng.choices(range(4), k=count)
        extra = [rng.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
        layer = getattr(nn, f"ConvTranspose{count}d")(
            2, 4, kernel, stride, padding, extra, rng.choice([1, 2]), dilation=dilation
        ).double()
        lengths = [
            rng.randint(1, 4) + math.ceil(2 * p / s) for p, s in zip(padding, stride, strict=True)
        ]
        x, modes = data(*rng.choice([(), (2,)]), 2, *lengths), random_modes(rng, count)
        ours, size = switched(layer, modes), None
        if rng.random() < 0.4:
            layer.output_padding = tuple(map(rng.randrange, stride))
            size = layer(x).shape[-count:]
        wide, added = extended(x, modes, [WIDE] * count)
        want = cropped(layer(wide), np.multiply(added, stride), layer(x).shape)
        inputs = [x, *ours.parameters()], [x, *layer.parameters()]
        assert_same_with_gradients(
            ours(x, output_size=size), want, *inputs, (layer, x.shape, modes)
        )


def random_pool(rng, count):
    kernel, stride = (tuple(rng.choices(range(1, top), k=count)) for top in (6, 4))
    padding = tuple(rng.randint(0, taps // 2) for taps in kernel)
    ceil_mode, kind = rng.random() < 0.6, rng.choice(["Max", "Max", "Avg", "Avg", "LP"])
    build = getattr(nn, f"{kind}Pool{count}d")
    if kind == "Max":
        dilation = tuple(rng.choices([1, 2], k=count))
        return build(kernel, stride, padding, dilation, ceil_mode=ceil_mode)
    if kind == "LP":
        return build(2, kernel if count > 1 else kernel[0], stride, ceil_mode)
    divisor = [rng.choice([None, None, 5])] if count > 1 else []
    return build(kernel, stride, padding, ceil_mode, rng.random() < 0.5, *divisor)


@pytest.mark.parametrize(("count", "cases"), [(1, 500), (2, 150), (3, 15)])
def test_random_pools(count, cases):
    rng = random.Random(count)
    for _ in range(cases):
        layer, modes = random_pool(rng, count), random_modes(rng, count)
        dilation = getattr(layer, "dilation", 1)
        reaches = np.atleast_1d((np.array(layer.kernel_size) - 1) * dilation + 1)
        x = data(*rng.choice([(), (2,)]), 2, *(reach + rng.randint(0, 5) for reach in reaches))
        wide, added = extended(x, modes, [WIDE] * count)
        want = cropped(layer(wide), np.divide(added, layer.stride), layer(x).shape)
        ours = switched(layer, modes)
        assert_same_with_gradients(ours(x), want, [x], [x], (layer, x.shape, modes))
        if hasattr(layer, "return_indices"):
            ours.return_indices = True
            values, indices = ours(x)
            picked = x.flatten(-count).gather(-1, indices.flatten(-count))
            assert torch.equal(values, want)
            assert torch.equal(picked, want.flatten(-count))


@pytest.mark.parametrize("kind", ["linear", "bilinear", "bicubic", "trilinear"])
def test_random_upsampling(kind):
    rng, count = random.Random(kind), {"linear": 1, "trilinear": 3}.get(kind, 2)
    for _ in range(80 // count**2):
        x, modes = data(1, 2, *rng.choices(range(2, 6), k=count)), random_modes(rng, count)
        choices = rng.choice([[1, 2, 3], [0.5, 1.5, 2, 2.25]])
        scales = tuple(rng.choices(choices, k=count))
        layer = nn.Upsample(scale_factor=scales, mode=kind)
        shape, widths, wide_layer = layer(x).shape, [4] * count, layer
        if rng.random() < 0.5:
            # Then the sizes give the scale, so only whole copies of the input keep the grid.
            by_size = nn.Upsample(shape[2:], mode=kind)
            recomputed = nn.Upsample(scale_factor=scales, mode=kind, recompute_scale_factor=True)
            layer, widths = rng.choice([by_size, recomputed]), x.shape[2:]
            scales = np.divide(shape[2:], widths)
            wide_layer = None
        wide, added = extended(x, modes, widths)
        if wide_layer is None:
            size = [round(n) for n in np.multiply(wide.shape[2:], scales)]
            wide_layer = nn.Upsample(size, mode=kind)
        want = cropped(wide_layer(wide), np.multiply(added, scales), shape)
        got = switched(layer, modes)(x)
        assert got.is_contiguous()
        assert_same_with_gradients(got, want, [x], [x], (layer, x.shape, modes))


@pytest.mark.parametrize("scale", [2, 1.5])
def test_upsampling_keeps_the_type_of_an_image(scale):
    layer = switched(nn.Upsample(scale_factor=scale, mode="bilinear"), "wrap")
    image = torch.randint(256, (1, 3, 4, 6), dtype=torch.uint8)
    assert layer(image).dtype is torch.uint8
    torch.testing.assert_close(layer(image).float(), layer(image.float()), rtol=0, atol=1)


def u_net(mode):
    net = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.Upsample(scale_factor=2, mode="bicubic"),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
    ).eval()
    return switched(net, mode)


def test_a_wrapped_u_net_commutes_with_a_roll_by_its_stride():
    net, x = u_net("wrap"), torch.randn(1, 2, 16, 24)
    torch.testing.assert_close(net(x.roll((4, 8), (2, 3))), net(x).roll((6, 12), (2, 3)))


def test_double_backward_and_forward_mode():
    net, x = u_net((("reflect", "zeros"), "wrap")).double(), data(1, 2, 6, 8)
    assert gradcheck(net, x, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(net, x, fast_mode=True)


def test_a_transposed_convolution_keeps_no_padded_copy():
    layer, x, sizes = (
        switched(nn.ConvTranspose2d(2, 2, 4, 2, 1), "wrap"),
        torch.ones(1, 2, 5, 5),
        [],
    )
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), lambda t: t):
        layer(x)
    assert sum(sizes) == x.nbytes + layer.weight.nbytes


class Skip(nn.Module):
    """Its transposed convolution takes `output_size`, and its pool's indices are used."""

    def __init__(self):
        super().__init__()
        self.pool = nn.MaxPool2d(3, 2, 1, return_indices=True)
        self.up = nn.ConvTranspose2d(4, 4, 3, 2, 1)
        self.resize = nn.Upsample((7, 9), mode="bilinear")

    def forward(self, x):
        y, indices = self.pool(x)
        return self.resize(self.up(y + indices / 100, output_size=x.shape[2:]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning:torch.nn.modules.conv")
@pytest.mark.parametrize("capture", ["compile", "trace", "convert"])
def test_captured_at_one_size_is_right_at_others(capture):
    net = u_net((("reflect", "zeros"), "wrap"))
    net.insert(1, switched(Skip(), ("symmetric", "wrap"))).eval()
    example = torch.randn(1, 2, 12, 20)
    if capture == "compile":
        captured = torch.compile(net, fullgraph=True, dynamic=True, backend="eager")
    elif capture == "trace":
        captured = torch.jit.trace(net, example)
    else:
        sizes = [{3: torch.export.Dim("width", min=12, max=40)}]
        converted = anypad.convert(net, (example,), "onnxruntime", dynamic_shapes=sizes)
        assert converted.report.ok
        session = onnxruntime.InferenceSession(converted.model.SerializeToString())

        def captured(x):
            return torch.tensor(session.run(None, {"input": x.numpy()})[0])

    for width in (20, 13, 18):
        x = torch.randn(1, 2, 12, width)
        torch.testing.assert_close(captured(x), net(x), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fx_keeps_the_border_and_torchscript_refuses_it():
    net, x = u_net("wrap"), torch.randn(1, 2, 8, 8)
    assert torch.equal(torch.fx.symbolic_trace(net)(x), net(x))
    with pytest.raises(AttributeError, match="switch only the convolutions"):
        torch.jit.script(net)


def test_channels_last_is_kept():
    x = torch.randn(1, 2, 8, 8).to(memory_format=torch.channels_last)
    assert u_net("wrap")(x).is_contiguous(memory_format=torch.channels_last)
