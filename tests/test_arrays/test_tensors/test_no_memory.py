"""Tensors with no memory. A view of one has its offset as its address, which is not null."""

import pytest
import torch

import anypad
from anypad.core.spec import MODES
from anypad.kernel import fallback


def flagged_zeros(*shape):
    """As `sgn` passes back, and `cat` then slices."""
    return torch._efficientzerotensor((*shape[:-1], shape[-1] + 4))[..., 4:]


@pytest.mark.parametrize("mode", MODES)
def test_a_gradient_that_is_flagged_as_zeros(mode):
    x = torch.randn(2, 3, 8, requires_grad=True)
    y = anypad.pad(x, {-1: 2}, mode)
    assert not torch.autograd.grad(y, x, flagged_zeros(2, 3, 12), retain_graph=True)[0].any()
    torch.sgn(torch.cat([x, y], -1)).sum().backward()
    assert not x.grad.any()


def test_data_and_fills_that_are_flagged_as_zeros():
    zeros = flagged_zeros(1, 1, 2)
    for padded in (
        anypad.pad(zeros, {-1: 1}, value=7),
        anypad.compat.torch.pad(zeros, (1, 1), value=7),
    ):
        assert padded.tolist() == [[[7, 0, 0, 7]]]
    assert anypad.region(zeros, {-1: (1, 3)}, value=7).tolist() == [[[0, 7]]]
    assert anypad.pad(torch.ones(1), 1, value=flagged_zeros(1)).tolist() == [0, 1, 0]
    assert anypad.collate([torch.ones(1), flagged_zeros(2)], value=7).tolist() == [[1, 7], [0, 0]]
    assert not anypad.torch.conv(zeros, torch.ones(1, 1, 3), mode="wrap").any()


def test_a_view_of_a_freed_storage_is_refused():
    freed, x = torch.ones(12)[4:], torch.ones(6, requires_grad=True)
    freed.untyped_storage().resize_(0)
    for call in (
        lambda: anypad.pad(freed, 1),
        lambda: anypad.pad(x.detach(), 1, out=freed),
        lambda: anypad.stack([x.detach(), freed]),
        lambda: anypad.pad(x, 1, "edge").backward(freed),
        lambda: fallback.view(freed),
    ):
        with pytest.raises((BufferError, RuntimeError), match=r"memory|storage"):
            call()
