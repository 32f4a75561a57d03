import itertools
import math
import random

import numpy as np
import pytest
import torch
from torch.nn.functional import pad as torch_pad

from anypad.compat.torch import pad

MODES = ["constant", "reflect", "replicate", "circular"]
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.uint16),
    *(torch.float16, torch.bfloat16, torch.float32, torch.complex64, torch.float8_e5m2),
]


def counting(*shape):
    return torch.arange(1.0, math.prod(shape) + 1).reshape(shape)


def attempt(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except (RuntimeError, TypeError) as error:
        return error


def assert_same(got, want, context=None):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), context
    bits = [y.new_empty(y.numel()).copy_(y.flatten()).view(torch.uint8) for y in (got, want)]
    assert torch.equal(*bits), context


def reads_unset_memory(shape, widths, mode):
    """torch's circular mode copies from its own result, past what it has written so far."""
    return mode == "circular" and any(
        max(before, after) > n + min(before, 0) + min(after, 0) and n + before + after > 0
        for n, before, after in zip(shape[::-1], widths[::2], widths[1::2], strict=False)
    )


def check_against_torch(x, widths, mode, value=None):
    call = x.shape, x.dtype, widths, mode, value
    want = attempt(torch_pad, x, widths, mode, value)
    strict = attempt(pad, x, widths, mode, value, strict=True)
    if isinstance(want, Exception):
        assert type(strict) is type(want), (call, strict, want)
        _, found, nearest = str(strict).partition("torch accepts is ")
        if found:
            assert isinstance(eval(nearest, {"torch": torch, "x": x}), torch.Tensor)
    elif not reads_unset_memory(x.shape, widths, mode):
        assert not isinstance(strict, Exception), (call, strict)
        assert_same(strict, want, call)
        assert_same(pad(x, widths, mode, value), want, call)


def test_opinfo_samples_in_every_dtype():
    from torch.testing._internal.common_methods_invocations import op_db

    count = 0
    for op in (op for op in op_db if op.name == "nn.functional.pad"):
        for dtype in op.supported_dtypes("cpu"):
            for sample in op.sample_inputs("cpu", dtype):
                want = torch_pad(sample.input, *sample.args, **sample.kwargs)
                for strict in (False, True):
                    assert_same(pad(sample.input, *sample.args, strict=strict), want, sample)
                count += 1
    assert count > 1000


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2), (2, 2, 5)])
def test_every_pair_of_signs_on_one_axis(mode, shape):
    for widths in itertools.product(range(-7, 8), repeat=2):
        check_against_torch(counting(*shape), widths, mode)


@pytest.mark.parametrize("mode", MODES)
def test_every_rank_with_empty_axes_and_mixed_signs(mode):
    rng = random.Random(0)
    for _ in range(1500):
        shape = rng.choices([0, 1, 2, 3], [1, 4, 6, 8], k=rng.randint(0, 6))
        count = rng.choice([2, 2, 4, 4, 4, 6, 6, 6, 0, 3, 8])
        widths = rng.choices(range(-3, 4), [1, 2, 5, 8, 8, 3, 1], k=count)
        check_against_torch(counting(*shape), widths, mode)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fills_and_dtypes(dtype):
    x = counting(1, 3).to(dtype)
    for mode in MODES:
        check_against_torch(x, (1, 1), mode)
        check_against_torch(x, (1, 1), mode, 1)
    values = [-1, -0.5, 2.7, 255, 255.5, 300, 65519, 1e6, 2**31, 1e39, True, -0.0, math.inf]
    for value in [*values, np.float32(2.5), torch.tensor(3), torch.tensor([3.0]), 1j, "1"]:
        check_against_torch(x, (1, 0), "constant", value)
    check_against_torch(x, (-1, 0), "constant", 1e300)


@pytest.mark.parametrize("widths", [1, (1.0, 1), (True, 1), np.array([1, 1]), (np.int64(1), 1)])
@pytest.mark.parametrize("mode", ["constant", "edge", None])
def test_arguments_of_other_types(widths, mode):
    check_against_torch(counting(2, 3), widths, mode)


def test_an_int64_fill_is_exact_where_torch_rounds_it():
    x, value = torch.zeros(1, dtype=torch.int64), 2**53 + 1
    assert torch_pad(x, (1, 0), value=value)[0].item() == 2**53
    assert pad(x, (1, 0), value=value)[0].item() == value


@pytest.mark.parametrize(
    ("widths", "mode", "want"),
    [
        ((2, 2), "symmetric", [2, 1, 1, 2, 3, 3, 2]),
        ((0, 5), "reflect", [1, 2, 3, 2, 1, 2, 3, 2]),
        ((1, 1), "replicate", [1, 1, 2, 3, 3]),
        ((-1, 3), "circular", [2, 3, 2, 3, 2]),
        ((-4, 2), "constant", [0]),
    ],
)
def test_does_what_torch_has_no_kernel_for(widths, mode, want):
    assert pad(counting(3), widths, mode).tolist() == want
    with pytest.raises(RuntimeError, match="nearest call that torch accepts"):
        pad(counting(3), widths, mode, strict=True)


def test_circular_never_returns_unset_memory():
    with pytest.raises(RuntimeError, match="cropped away"):
        pad(counting(1, 5), (-5, 5), "circular")


def test_the_strict_message_leads_to_the_same_result():
    x = counting(2, 2, 2, 2)
    with pytest.raises(NotImplementedError) as caught:
        pad(x, (1, 1), "circular", strict=True)
    nearest = 'torch.nn.functional.pad(x, (1, 1, 0, 0), mode="circular")'
    for part in ("2 widths (1, 1)", "rank 4", "4 widths at rank 3 or 4", nearest):
        assert part in str(caught.value)
    assert_same(pad(x, (1, 1), "circular"), eval(nearest))


@pytest.mark.parametrize("mode", MODES)
def test_strides_are_torchs_so_that_view_works(mode):
    for order in itertools.permutations(range(4)):
        x = counting(2, 3, 4, 5).permute(order)
        if order[0] == 0 or order == (3, 2, 1, 0):
            assert pad(x, (1, 1, 1, 0), mode).stride() == torch_pad(x, (1, 1, 1, 0), mode).stride()
    image = counting(4, 5, 3).permute(2, 0, 1)
    for x in (image[None], image[None].clone(memory_format=torch.channels_last)):
        assert pad(x, (1, 1, 1, 0), mode).stride() == torch_pad(x, (1, 1, 1, 0), mode).stride()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.double, torch.int8], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_autocast_gives_torchs_type(mode, dtype):
    for count in (1, 2, 3):
        x = counting(1, *[3] * count).to(dtype)
        with torch.autocast("cpu"):
            check_against_torch(x, (1, 2) * count, mode)
        check_against_torch(x, (1, 2) * count, mode)


@pytest.mark.parametrize("mode", MODES)
def test_gradients_are_torchs(mode):
    x = counting(2, 4, 5).requires_grad_()
    ys = [function(x, (-1, 3, 2, 1), mode) for function in (pad, torch_pad)]
    assert_same(*(torch.autograd.grad(y, x, counting(*y.shape))[0] for y in ys))


class Padder(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        x = self.function(x, (1, x.size(-1)), value=2.5)
        return self.function(self.function(x, (-2, 3), "reflect"), (1, 2), "circular")


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("capture", ["trace", "export", "compile"])
def test_captured_at_one_size_is_right_at_others(capture):
    example = counting(2, 5)
    if capture == "trace":
        captured = torch.jit.trace(Padder(pad), example)
    elif capture == "export":
        dynamic = [{1: torch.export.Dim("n", min=3)}]
        captured = torch.export.export(Padder(pad), (example,), dynamic_shapes=dynamic).module()
    else:
        captured = torch.compile(Padder(pad), fullgraph=True, dynamic=True, backend="eager")
    for n in (5, 3, 8):
        assert_same(captured(counting(2, n)), Padder(torch_pad)(counting(2, n)))
