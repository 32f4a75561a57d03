"""Run by test_triton.py in a process of its own: Triton picks its interpreter on import."""

import marshal

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies

import anypad
from anypad.arrays import SHORTCUTS, tensors
from anypad.arrays.tensors import gpu, native, shortcut
from anypad.core.formula import pad_by_formula
from anypad.core.spec import MODES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def every_tensor_on_triton(monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(native, "kernel_for", lambda x: gpu)
        monkeypatch.delitem(SHORTCUTS, torch.Tensor)


def permuted(x, data):
    order = data.draw(st.permutations(range(x.ndim)))
    x = torch.tensor(x, device=DEVICE).permute(order).contiguous()
    return x.permute(np.argsort(order).tolist())


@settings(max_examples=50)
@given(st.data(), strategies.shapes(max_size=60), st.sampled_from(["u1", "f2", "i4", "f8", "c16"]))
def test_forward(data, shape, dtype):
    spec, x = data.draw(strategies.specs(shape)), strategies.random_bits(shape, dtype)
    fills = data.draw(strategies.fills(spec, shape, dtype))
    given = [torch.tensor(f, device=DEVICE) if data.draw(st.booleans()) else f for f in fills]
    # The kernel takes numbers as fills, and leaves the rest to torch's operators.
    numbers = [strategies.random_bits((), dtype, seed) for seed in range(len(fills))]
    for ours, theirs in ((given, fills), (numbers, numbers)):
        y = tensors.pad(permuted(x, data), spec, ours)
        assert y.cpu().numpy().tobytes() == pad_by_formula(x, spec, theirs).tobytes()


@settings(max_examples=30)
@given(st.data(), strategies.shapes(max_rank=2, max_size=60))
def test_backward(data, shape):
    # The interpreter is slow, and takes a turn for each copy of an element.
    narrow = strategies.specs(shape).filter(lambda s: all(p.before + p.after < 8 for p in s.axes))
    spec = data.draw(narrow)
    x = torch.zeros(shape, dtype=torch.float64, device=DEVICE, requires_grad=True)
    y = tensors.pad(x, spec, [0] * strategies.SLOTS)
    upstream = np.random.default_rng(0).integers(-9, 9, y.shape).astype(float)
    y.backward(permuted(upstream, data))
    positions = np.arange(x.numel()).reshape(shape)
    sources = pad_by_formula(positions, spec, [np.array(x.numel())] * strategies.SLOTS)
    want = np.bincount(sources.ravel(), upstream.ravel(), x.numel() + 1)[:-1]
    assert x.grad.flatten().tolist() == want.tolist()


@pytest.mark.parametrize("mode", MODES)
def test_backward_of_a_wide_pad_and_a_crop(mode):
    x = torch.zeros(4, device=DEVICE, requires_grad=True)
    anypad.pad(x, (-1, 7), mode).sum().backward()
    sources = anypad.pad(np.arange(4), (-1, 7), mode, value=4)
    assert x.grad.tolist() == np.bincount(sources, minlength=5)[:4].tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.cfloat])
def test_backward_in_each_type_over_several_blocks(dtype):
    x = torch.zeros(3, 16, 4, 4, dtype=dtype, device=DEVICE)
    x = x.to(memory_format=torch.channels_last).requires_grad_()
    widths, modes = {1: (1, 0), 3: (0, 2)}, {1: "wrap", 3: "reflect"}
    y = anypad.pad(x, widths, modes)
    y.backward(torch.ones_like(y))
    counts = np.bincount(anypad.pad(np.arange(768).reshape(x.shape), widths, modes).flat)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert x.grad.flatten().tolist() == counts.tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("skipped", [0, 1])
def test_vectors_of_unpadded_channels_aligned_or_not(mode, skipped):
    x = torch.arange(skipped + 96.0, device=DEVICE)[skipped:].view(3, 4, 8).requires_grad_()
    y = anypad.pad(x, (2, 1), mode, axes=(0, 1), value=96 + skipped)
    want = anypad.pad(np.arange(96).reshape(3, 4, 8), (2, 1), mode, axes=(0, 1), value=96)
    assert (y - skipped).tolist() == want.tolist()
    y.backward(torch.ones(skipped + y.numel(), device=DEVICE)[skipped:].view(y.shape))
    assert x.grad.flatten().tolist() == np.bincount(want.flat)[:96].tolist()


def test_offsets_past_32_bits():
    # The pages between the three elements are never touched.
    x = torch.empty(2**31 + 1, dtype=torch.uint8, device=DEVICE)[:: 2**30]
    x.copy_(torch.tensor([1, 2, 3]))
    assert anypad.pad(x, 2, "reflect").tolist() == [3, 2, 1, 2, 3, 2, 1]


def test_the_remembered_launch_of_a_usual_call():
    def pad(x, *call):
        remembered = shortcut._gpu_pad(gpu, gpu.layout_of(x), marshal.dumps(call, 2))
        return remembered and remembered(x)

    x = torch.rand(2, 4, 3, 3, device=DEVICE).contiguous(memory_format=torch.channels_last)
    want = torch.nn.functional.pad(x.requires_grad_(), [1, 2, 0, 1], "reflect")
    got = pad(x, [1, 2, 0, 1], "reflect", 0, None, 0, True)
    assert torch.equal(got, want) and got.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, want) for y in (got, want)))
    assert pad(x, {0: (1, 0)}, "constant", -0.0, None, 0, False)[0].signbit().all()
    # These go to the general path: torch's own memory order, its crop, and two errors.
    assert pad(x, [1, 1], "circular", 0, None, 0, True) is None
    assert pad(x, [-1, 1], "reflect", 0, None, 0, True) is None
    assert pad(x, True, "constant", 0, None, 0, False) is None
    assert pad(x.byte(), 1, "constant", 300, None, 0, False) is None
