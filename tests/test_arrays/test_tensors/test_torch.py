import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import anypad
from anypad import PadError
from anypad.arrays import tensors
from anypad.core.spec import MODES


class Subclass(torch.Tensor):
    """Takes the path of other devices: torch's own operators."""


DTYPES = sorted(
    {d for name, d in vars(torch).items() if isinstance(d, torch.dtype) and "q" not in name},
    key=str,
)
both_paths = pytest.mark.parametrize("kind", [torch.Tensor, Subclass])


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@both_paths
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_copied_bit_for_bit(dtype, kind):
    raw = strategies.random_bits((2, 3, dtype.itemsize), np.uint8)
    raw &= 1 if dtype is torch.bool else 255
    x = torch.tensor(raw).flatten(1).view(dtype).as_subclass(kind)
    for mode in MODES:
        y = anypad.pad(x, (4, 1), mode, value=x[0, 0])
        want = np.pad(raw, [(4, 1), (4, 1), (0, 0)], mode)
        if mode == "constant":
            want[...] = raw[0, 0]
            want[4:6, 4:7] = raw
        assert y.dtype == anypad.pad(x, 1, "wrap").dtype == dtype
        assert bytes(y.view(torch.uint8).flatten().tolist()) == want.tobytes()


@both_paths
@pytest.mark.parametrize(
    ("dtype", "value", "want"),
    [
        (torch.int64, 2**53 + 1, 2**53 + 1),
        (torch.uint64, 2**64 - 1, 2**64 - 1),
        (torch.float64, 0.1, 0.1),
        (torch.bfloat16, 257, 256),
        (torch.float8_e4m3fn, 1.3, 1.25),
        (torch.float16, -np.inf, -np.inf),
        (torch.cfloat, 1 + 2j, 1 + 2j),
        (torch.bool, True, True),
        (torch.int16, torch.tensor([[7.0]]), 7),
    ],
)
def test_fills_are_exact(kind, dtype, value, want):
    x = torch.zeros(1, dtype=dtype).as_subclass(kind)
    assert anypad.pad(x, (1, 0), value=value).tolist() == [want, 0]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(torch.bfloat16, 1e39), (torch.float8_e4m3fn, 1e3), (torch.int32, torch.tensor(2.5))],
)
def test_fills_that_do_not_fit_are_refused(dtype, value):
    with pytest.raises(PadError, match="does not fit"):
        anypad.pad(torch.zeros(1, dtype=dtype), 1, value=value)


@both_paths
@pytest.mark.parametrize("mode", [*MODES, ["wrap"] * 2])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 1, 5), (2, 3, 4, 5, 2)])
def test_channels_last_is_kept(kind, mode, shape):
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    x = torch.rand(shape).to(memory_format=layout).as_subclass(kind)
    y = anypad.pad(x, 2, mode, axes=(2, 3))
    assert y.is_contiguous(memory_format=layout)
    assert torch.equal(y, anypad.pad(x.contiguous(), 2, mode, axes=(2, 3)))


@both_paths
@pytest.mark.parametrize("mode", ["edge", ["edge"] * 2])
def test_a_transposed_matrix_stays_transposed(kind, mode):
    assert anypad.pad(torch.rand(3, 4).T.as_subclass(kind), 1, mode).stride() == (1, 6)


def test_lazy_conjugates_and_signs_are_read_and_written():
    z = torch.tensor([1 + 2j, 3 + 4j]).conj()
    assert anypad.pad(z, (1, 0), value=z[1]).tolist() == [3 - 4j, 1 - 2j, 3 - 4j]
    assert anypad.pad(z.imag, (1, 0), "edge").tolist() == [-2, -2, -4]
    assert anypad.stack([z.imag]).batch.tolist() == [[-2, -4]]
    out = torch.zeros(3, dtype=torch.cfloat).conj()
    assert anypad.pad(z, (0, 1), "wrap", out=out).tolist() == [1 - 2j, 3 - 4j, 1 - 2j]


def test_the_data_is_left_as_it_was():
    x = torch.ones(3)
    anypad.pad(x, 1), anypad.pad(x, 1, ["edge"]), anypad.stack([x])
    assert x._version == 0
    assert x.untyped_storage().resizable()


def test_widths_may_be_tensors():
    x = torch.ones(2)
    assert anypad.pad(x, torch.tensor([1, 2])).tolist() == [0, 1, 1, 0, 0]
    for width in (torch.tensor(1.0), torch.tensor(True)):
        with pytest.raises(TypeError, match="must be an integer"):
            anypad.pad(x, width)


def test_out_is_safe_with_autograd():
    weight, out = torch.ones(5, requires_grad=True), torch.ones(5)
    loss = (weight * out).sum()
    anypad.pad(torch.ones(3), 1, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
    with pytest.raises(PadError, match="no gradient"):
        anypad.pad(weight[:3], 1, out=out)
    with pytest.raises(PadError, match="overlaps"):
        anypad.pad(out[:3], 1, out=out)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_without_plain_memory_are_refused():
    eye, nested = torch.eye(2), torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    for x in (eye.to_sparse(), eye.to_sparse_csr(), eye.to_mkldnn(), nested):
        for call in (anypad.pad, anypad.compat.torch.pad, lambda x, _: anypad.stack([x, x])):
            with pytest.raises(TypeError, match="to_dense"):
                call(x, (1, 1))


def test_a_result_is_torchs_own_and_can_be_resized():
    x = torch.ones(2, 3)
    for _ in range(2):  # the first call loads the shortcut
        results = anypad.pad(x, 1), anypad.pad(x, 1, ["edge"] * 2), anypad.stack([x, x[:1]]).batch
        for y in (*results, anypad.compat.torch.pad(x, (1, 1))):
            assert y.resize_(1000).shape == (1000,)
    with torch.inference_mode():
        assert anypad.pad(x, 1).is_inference()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.half, torch.float, torch.double], ids=str)
def test_large_tensors_on_torchs_threads(dtype, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        x = torch.randint(9, (3, 37, 41, 43)).to(dtype).to(memory_format=torch.channels_last)
        x.requires_grad_(dtype.is_floating_point)
        for mode in ("constant", "reflect", "circular"):
            ys = [call(x, (2, 1, 0, 3), mode) for call in (anypad.compat.torch.pad, F.pad)]
            assert torch.equal(*ys)
            assert ys[0].stride() == ys[1].stride()
            if x.requires_grad:
                assert torch.equal(*(torch.autograd.grad(y, x, y)[0] for y in ys))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("mode", MODES)
def test_meta_tensors(mode):
    y = anypad.pad(torch.empty(2, 3, device="meta", dtype=torch.half), (5, -1), mode, value=1)
    assert (y.shape, y.dtype, y.device.type) == ((6, 7), torch.half, "meta")


@pytest.mark.parametrize("dtype", [torch.float64, torch.cdouble])
@pytest.mark.parametrize("mode", [*MODES, ("wrap", "constant")])
def test_gradcheck_and_gradgradcheck(mode, dtype):
    def call(x):
        return anypad.pad(x, ((1, 3), (-1, 4)), mode, value=3) ** 2

    x = torch.randn(2, 3, dtype=dtype, requires_grad=True)
    assert gradcheck(call, x, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(call, x, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True)


def test_tensor_fills_get_their_gradients():
    def call(x, colour, scalar):
        value = {0: (colour, scalar), 1: scalar}
        return anypad.pad(x, {0: (1, 2), 1: (2, -1)}, value=value, interior={1: 1}) ** 2

    shapes = (2, 2, 3), (3,), (1, 1)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert gradcheck(call, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(call, inputs, fast_mode=True)
    fill = torch.tensor(1.0, requires_grad=True)
    anypad.pad(torch.ones(2, dtype=torch.half), 3, value=fill).sum().backward()
    assert fill.grad == 6


@settings(max_examples=60)
@given(st.data(), strategies.shapes(max_size=100))
def test_the_kernels_gradient_is_that_of_torchs_operators(data, shape):
    spec, found = data.draw(strategies.specs(shape)), []
    for kind in (torch.Tensor, Subclass):
        x = torch.zeros(shape, requires_grad=True)
        y = tensors.pad(x.as_subclass(kind), spec, [1] * strategies.SLOTS)
        found += torch.autograd.grad(y, x, (torch.arange(y.numel()) % 7.0).reshape(y.shape))
    assert torch.equal(*found)


def test_the_gradient_follows_the_widths_as_they_were():
    x, widths = torch.ones(2, requires_grad=True), [3, 0]
    y = anypad.pad(x, widths, "edge")
    widths.reverse()
    y.mul_(2).sum().backward()
    assert x.grad.tolist() == [8, 2]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_half_gradients_are_summed_in_float32(dtype):
    x = torch.ones(1, dtype=dtype, requires_grad=True)
    anypad.pad(x, (4095, 0), "edge").sum().backward()
    assert x.grad == 4096


@pytest.mark.parametrize("mode", MODES)
def test_function_transforms(mode):
    def call(x):
        return anypad.pad(x, (4, 1), mode)

    x = torch.rand(2, 3)
    jacobian = anypad.pad(torch.eye(3), {0: (4, 1)}, mode)
    assert torch.equal(torch.vmap(call)(x), anypad.pad(x, {1: (4, 1)}, mode))
    assert torch.equal(torch.func.jacrev(call)(x[0]), jacobian)
    assert torch.equal(torch.func.jacfwd(call)(x[0]), jacobian)
    assert torch.equal(torch.func.functionalize(call)(x[0]), call(x[0]))
    for pre_dispatch in (False, True):
        assert torch.equal(make_fx(call, pre_dispatch=pre_dispatch)(x[0])(x[1]), call(x[1]))


def test_vmap_over_the_fill():
    y = torch.vmap(lambda fill: anypad.pad(torch.ones(1), 1, value=fill))(torch.tensor([2.0, 3.0]))
    assert y.tolist() == [[2, 1, 2], [3, 1, 3]]


@both_paths
@pytest.mark.parametrize("mode", MODES)
def test_autocast_changes_no_type(kind, mode):
    with torch.autocast("cpu"):
        y = anypad.pad(torch.ones(1, 2, 3).half().as_subclass(kind), {-1: 1}, mode)
    assert y.dtype == torch.half


def test_checkpointing_and_inference_mode():
    x = torch.rand(1, 4, requires_grad=True)
    y = checkpoint(lambda x: anypad.pad(x, {1: 2}, "reflect") ** 2, x, use_reentrant=False)
    want = F.pad(x, (2, 2), "reflect") ** 2
    torch.testing.assert_close(*(torch.autograd.grad(z.sum(), x) for z in (y, want)))
    with torch.inference_mode():
        assert torch.equal(anypad.pad(x, {1: 2}, "reflect", out=torch.empty(1, 8)) ** 2, want)


def test_each_part_of_a_colour_is_cast_alone():
    colour = [torch.tensor(2**40 + 1), torch.tensor(2.0), 3]
    y = anypad.pad(torch.zeros(0, 3, dtype=torch.int64), {0: (1, 0)}, value=colour)
    assert y.tolist() == [[2**40 + 1, 2, 3]]
    part = torch.ones((), requires_grad=True)
    anypad.pad(torch.zeros(1, 2), {0: 2}, value=[part, 5]).sum().backward()
    assert part.grad == 4


@pytest.mark.parametrize("value", [0, [0]])
def test_a_result_too_large_is_a_memory_error(value):
    with pytest.raises(MemoryError):
        anypad.pad(torch.zeros(2, 2), 10**8, value=value)
