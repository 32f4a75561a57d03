"""CUDA tensors and CuPy arrays. They need a GPU, so only `make test-gpu` runs them."""

import copy
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import array_types, strategies
from torch import nn

import anypad
import anypad.torch
from anypad.arrays import tensors
from anypad.core.formula import pad_by_formula
from anypad.core.spec import MODES

DTYPES = [
    *(torch.bool, torch.uint8, torch.int16, torch.uint32, torch.int64, torch.float8_e4m3fn),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.cfloat, torch.cdouble),
]
EVERY_MODE = [*MODES, *array_types.TWO_MODES]


@pytest.fixture(params=["1", "0"], ids=["triton", "operators"])
def path(request, monkeypatch):
    monkeypatch.setenv("ANYPAD_TRITON", request.param)


def bits(x):
    return x.cpu().contiguous().reshape(-1).view(torch.uint8).tolist()


def layouts(x):
    """Of a tensor with four axes, with the same values on any device."""
    yield x
    yield x.contiguous(memory_format=torch.channels_last)
    yield x.permute(3, 1, 0, 2)
    yield x[:, 1:, ::2, 1:]
    yield x[:1].expand(3, -1, -1, -1)


def test_the_setting_chooses_the_kernels(monkeypatch):
    monkeypatch.setenv("ANYPAD_TRITON", "1")
    x = torch.rand(2, 4, 8, 8, device="cuda", requires_grad=True)
    for y in (anypad.pad(x, 1, "wrap"), anypad.compat.torch.pad(x, (1, 1, 1, 1), "reflect")):
        assert y.grad_fn.name() == "_PadBackward"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("mode", EVERY_MODE, ids=str)
def test_each_type_and_layout_gives_what_the_cpu_gives(path, mode, dtype):
    x = torch.randint(9, (2, 8, 5, 6)).to(dtype)
    modes = mode if isinstance(mode, str) else {2: mode, 3: mode}
    for on_cpu, on_gpu in zip(layouts(x), layouts(x.cuda()), strict=True):
        for widths in ({2: (1, 2), 3: (9, 1)}, {2: (-1, 3), 3: (2, -1)}):
            want, got = (anypad.pad(each, widths, modes, value=1) for each in (on_cpu, on_gpu))
            assert (got.is_cuda, got.dtype, got.stride()) == (True, dtype, want.stride())
            assert bits(got) == bits(want)


@pytest.mark.parametrize("dtype", DTYPES[6:], ids=str)
@pytest.mark.parametrize("mode", EVERY_MODE, ids=str)
def test_gradients_are_the_cpus(path, mode, dtype):
    modes = mode if isinstance(mode, str) else {2: mode, 3: mode}
    upstream = torch.randint(-2, 3, (2, 8, 23, 41)).to(dtype)
    for index, widths in itertools.product((0, 1), ({2: 2, 3: 1}, {2: (-3, 7), 3: (6, -4)})):
        found = []
        for device in ("cpu", "cuda"):
            x = torch.zeros(2, 8, 19, 39, dtype=dtype, device=device, requires_grad=True)
            grad = list(layouts(upstream.to(device)))[index]
            found.append(torch.autograd.grad(anypad.pad(x, widths, modes), x, grad)[0].cpu())
        assert torch.equal(*found)


@pytest.mark.parametrize("kernel", ["1", "0"])
@settings(max_examples=60)
@given(st.data(), strategies.shapes(max_rank=5, max_size=3000))
def test_any_spec_and_its_gradient_are_the_formulas(kernel, data, shape):
    spec, positions = data.draw(strategies.specs(shape)), np.arange(np.prod(shape, dtype=int))
    positions = positions.reshape(shape)
    want = pad_by_formula(positions, spec, [np.array(-1 - slot) for slot in range(3)])
    upstream = np.random.default_rng(0).integers(-9, 9, want.shape).astype(float)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYPAD_TRITON", kernel)
        x = torch.tensor(positions, dtype=torch.float64, device="cuda", requires_grad=True)
        y = tensors.pad(x, spec, [-1, -2, -3])
        y.backward(torch.tensor(upstream, device="cuda"))
    np.testing.assert_array_equal(y.detach().cpu().numpy(), want)
    sums = np.bincount(want[want >= 0], upstream[want >= 0], positions.size)
    np.testing.assert_array_equal(x.grad.cpu().numpy().ravel(), sums)


def test_second_derivatives_and_a_gradient_with_the_same_bits_each_time(monkeypatch):
    monkeypatch.setenv("ANYPAD_TRITON", "1")
    x = torch.rand(2, 3, 4, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: anypad.pad(x, 5, "reflect", axes=(1, 2)) ** 2, x)
    x = torch.rand(8, 16, 9, 9, device="cuda", requires_grad=True)
    y = anypad.pad(x, 40, "reflect", axes=(2, 3))
    upstream = torch.randn_like(y)
    first, *others = (torch.autograd.grad(y, x, upstream, retain_graph=True)[0] for _ in range(9))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("rows", [2**15 - 8, 2**15 + 8], ids=["under 2**31", "over 2**31"])
@pytest.mark.parametrize("mode", ["constant", "reflect", "wrap"])
def test_tensors_of_about_two_billion_elements(path, mode, rows):
    x = torch.randint(100, (rows, 2**16), dtype=torch.float16, device="cuda").requires_grad_()
    y = anypad.pad(x, 1, mode, value=7)
    assert torch.equal(y[1:-1, 1:-1], x)
    with torch.no_grad():
        ends = torch.cat([x[:2], x[-2:]]).cpu()
    assert torch.equal(y[[0, 1, 2, -3, -2, -1]].cpu(), anypad.pad(ends, 1, mode, value=7))
    (grad,) = torch.autograd.grad(y, x, y.detach())
    assert torch.equal(grad[2:-2, 2:-2], x[2:-2, 2:-2])
    padded = anypad.pad(ends.requires_grad_(), 1, mode, value=7)
    assert torch.equal(grad[[0, 1, -2, -1]].cpu(), torch.autograd.grad(padded, ends, padded)[0])


def test_one_axis_past_32_bits(path):
    x = torch.randint(100, (2**31 + 5,), dtype=torch.uint8, device="cuda")
    y = anypad.pad(x, (3, 2), "symmetric")
    assert torch.equal(y[3:-2], x)
    assert y[[0, 1, 2, -2, -1]].tolist() == x[[2, 1, 0, -1, -2]].tolist()


@pytest.mark.parametrize("mode", MODES)
def test_a_pad_runs_on_the_current_stream(path, mode):
    x = torch.zeros(64, 64, device="cuda")
    anypad.pad(x, 2, mode, value=3)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a pad on another stream would run before the fill
        x.fill_(3)
        assert anypad.pad(x, 2, mode, value=3).eq(3).all()


@pytest.mark.parametrize("mode", EVERY_MODE, ids=str)
def test_a_cuda_graph_follows_new_data(path, mode):
    modes = mode if isinstance(mode, str) else {1: mode}

    def step(data):
        leaf = data.detach().requires_grad_()
        y = anypad.pad(leaf, {1: (2, 3)}, modes, value=0.1)
        return y.detach(), torch.autograd.grad(y, leaf, y.detach())[0]

    x, graph = torch.zeros(4, 9, device="cuda"), torch.cuda.CUDAGraph()
    step(x)
    with torch.cuda.graph(graph):
        results = step(x)
    x.copy_(torch.randint(9, x.shape))
    graph.replay()
    torch.testing.assert_close([each.cpu() for each in results], list(step(x.cpu())))


@pytest.mark.parametrize("options", [{"dynamic": True}, {"mode": "reduce-overhead"}], ids=str)
def test_torch_compile(options):
    def call(x):
        y = anypad.pad(anypad.pad_to(x, multiple=4, mode="reflect"), {1: 1}, value=0.5)
        return anypad.pad(y, {-1: 3}, {-1: ("wrap", "edge")})

    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, **options)
    for length in (7, 7, 7, 10):
        x = torch.rand(2, 3, length, device="cuda", requires_grad=True)
        found = []
        for function in (compiled, call):
            y = function(x)
            found.append((y.detach().clone(), torch.autograd.grad(y.square().sum(), x)[0].clone()))
        torch.testing.assert_close(*found)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_the_drop_in_gives_torchs_values_and_memory_order(path, mode):
    for x in layouts(torch.rand(4, 8, 5, 6, device="cuda")):
        want, got = (pad(x, [1, 2, 2, 0], mode) for pad in (F.pad, anypad.compat.torch.pad))
        assert torch.equal(got, want)
        assert got.is_contiguous() or got.stride() == want.stride()


def test_equal_arguments_of_other_types_are_read_again(path):
    x = torch.ones(1, device="cuda")
    assert not anypad.pad(x, 1, value=0.0).signbit().any()
    assert anypad.pad(x, 1, value=-0.0).signbit().tolist() == [True, False, True]
    assert anypad.pad(x, np.int64(1), value=np.float32(2)).tolist() == [2, 1, 2]
    with pytest.raises(TypeError, match="must be an integer"):
        anypad.pad(x, True, value=0.0)
    with pytest.raises(anypad.PadError, match="does not fit"):
        anypad.pad(x.byte(), 1, value=300)


def test_fills_out_helpers_and_tensors_with_no_memory(path):
    x = torch.ones(2, 1, device="cuda")
    assert anypad.pad(x, {1: (1, 0)}, value=[7, 8]).tolist() == [[7, 1], [8, 1]]
    fill = torch.tensor(5.0, device="cuda", requires_grad=True)
    anypad.pad(x, 1, value=fill).sum().backward()
    assert fill.grad == 10
    out = torch.empty(2, 2, device="cuda")
    assert anypad.pad(x, {1: (0, 1)}, out=out).tolist() == [[1, 0], [1, 0]]
    assert anypad.pad(x[:0], 1, value=2).tolist() == [[2, 2, 2]] * 2
    assert anypad.region(x, {0: (1, 3)}, value=4).tolist() == [[1], [4]]
    batch, mask = anypad.collate([x, x[:1]], mask=True)
    assert (batch.is_cuda, mask.is_cuda, mask.tolist()) == (True, True, [[1, 1], [1, 0]])
    x.requires_grad_()
    torch.sgn(torch.cat([x, anypad.pad(x, {0: 1}, "reflect")])).sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("mode", ["reflect", "circular"])
def test_a_convolution_with_a_border_trains_as_torchs_does(path, mode):
    layer = torch.nn.Conv2d(4, 4, 3, padding=1, padding_mode=mode).cuda().double()
    x = torch.rand(2, 4, 9, 9, device="cuda", dtype=torch.float64, requires_grad=True)
    found = [
        (y, *torch.autograd.grad(y.square().sum(), (x, layer.weight)))
        for y in (layer(x), anypad.torch.conv(x, layer.weight, layer.bias, mode=mode))
    ]
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("mode", ["wrap", "symmetric", (("reflect", "edge"), "zeros")], ids=str)
def test_each_kind_of_switched_layer_trains_as_on_the_cpu(path, mode, order):
    model = nn.Sequential(
        nn.Conv2d(4, 8, 3, 2, 1),
        nn.AvgPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2, mode="bicubic"),
        nn.MaxPool2d(3, 1, 1),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.ConvTranspose2d(8, 4, 4, 2, 1),
    ).double()
    assert len(anypad.torch.set_padding(model, mode).changed) == len(model)
    data, found = torch.rand(2, 4, 16, 20, dtype=torch.float64), []
    for device in ("cpu", "cuda"):
        moved = copy.deepcopy(model).to(device, memory_format=order)
        x = data.to(device, memory_format=order, copy=True).requires_grad_()
        y = moved(x)
        gradients = torch.autograd.grad(y.square().sum(), [x, *moved.parameters()])
        found.append([each.cpu() for each in (y, *gradients)])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_switched_convolution_under_autocast(path, dtype):
    stock = nn.Conv2d(8, 8, 3, padding=1, padding_mode="circular").cuda()
    switched = copy.deepcopy(stock)
    anypad.torch.set_padding(switched, "wrap")
    x, found = torch.rand(2, 8, 9, 9, device="cuda", requires_grad=True), []
    for layer in (stock, switched):
        with torch.autocast("cuda", dtype):
            y = layer(x)
        found.append((y, *torch.autograd.grad(y.float().sum(), (x, layer.weight))))
    torch.testing.assert_close(*found, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("mode", EVERY_MODE, ids=str)
def test_cupy(mode, monkeypatch):
    import cupy

    monkeypatch.setitem(
        array_types.TYPES, "CuPy", array_types.ArrayType(cupy.asarray, cupy.asnumpy)
    )
    array_types.check_against_the_formula("CuPy", mode)


def test_cupy_fills_out_batches_and_numpys_modes():
    import cupy

    x = cupy.arange(6, dtype="i4").reshape(2, 3)
    out = cupy.empty((2, 4), "i4")
    for value in (9, cupy.asarray(9), cupy.asarray(9, "i4"), [9, 9]):
        assert anypad.pad(x, {1: (1, 0)}, value=value, out=out).tolist() == [
            [9, 0, 1, 2],
            [9, 3, 4, 5],
        ]
    assert anypad.pad(x[0], 0, interior=1).tolist() == [0, 0, 1, 0, 2]
    assert anypad.pad(x[0], 5000, "wrap").tolist() == np.pad(np.arange(3), 5000, "wrap").tolist()
    stacked = anypad.stack([x[0], x[1, :1]])
    assert (stacked.batch.tolist(), stacked.mask().sum()) == ([[0, 1, 2], [3, 0, 0]], 4)
    for mode in ("reflect", "mean", "median", "maximum", "linear_ramp"):
        assert anypad.compat.numpy.pad(x, 2, mode).tolist() == np.pad(x.get(), 2, mode).tolist()
