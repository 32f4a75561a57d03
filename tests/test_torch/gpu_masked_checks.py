"""Masked batches on a GPU. pytest does not collect this file: `make test-gpu` names it."""

import os

import pytest
import torch
from support import masking_cases as cases
from support.masking import Net, assert_like_alone, declared, padded, together
from torch import nn
from torch.testing import assert_close

from anypad import PadError
from anypad.torch import masked

DEVICE = os.environ.get("ANYPAD_TEST_DEVICE", "cuda")
SIZES = ((9,), (4,), (12,))
GROUPS = {"steps": cases.SEQUENCE_STEPS, **cases.SEQUENCE_CASES}


@pytest.mark.parametrize("group", GROUPS)
def test_operators_on_sequences(group):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        module = together(GROUPS[group], **cases.sequence_layers())
        assert_like_alone(module, (1, 4), cases.SEQUENCES)


@pytest.mark.parametrize("group", cases.IMAGE_CASES)
def test_operators_on_images(group):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        module = together(cases.IMAGE_CASES[group], **cases.image_layers())
        assert_like_alone(module, (1, 4), cases.IMAGES)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_module_that_moves_after_its_capture(dtype, compiled):
    torch.manual_seed(0)
    front = nn.Sequential(nn.Conv1d(2, 16, 3, padding=1), nn.GroupNorm(2, 16), nn.GELU())
    encoder = nn.TransformerEncoderLayer(16, 2, 16, dropout=0, batch_first=True)
    module = Net(lambda m, x: m.encoder(m.front(x).mT), front=front, encoder=encoder)
    wrapped = masked(module, (torch.randn(1, 2, 8),), dynamic_shapes=declared((1, 2), SIZES))
    wrapped = torch.compile(wrapped.to(DEVICE), fullgraph=True) if compiled else wrapped.to(DEVICE)
    samples = [torch.randn(1, 2, *size, device=DEVICE) for size in SIZES]
    lengths, weight = torch.tensor(SIZES, device=DEVICE), front[0].weight
    wanted = padded([module(x) for x in samples], fill=0)
    gradient = torch.autograd.grad(sum(module(x)[..., 0].sum() for x in samples), weight)
    with torch.autocast(DEVICE, dtype, enabled=dtype is not torch.float32):
        got, _ = wrapped(padded(samples), lengths=lengths)
        with pytest.raises(PadError, match="sample 1 has the length 3"):
            wrapped(padded(samples), lengths=lengths - 1)
    share = 0.05 if dtype is torch.bfloat16 else 0.01
    assert_close(got.float(), wanted, atol=share, rtol=share)
    found = torch.autograd.grad(got[..., 0].sum(), weight)
    assert_close(found, gradient, atol=share * float(gradient[0].abs().max()), rtol=0)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_dropout_on_the_device_is_not_taken_for_state():
    module = nn.Sequential(nn.utils.weight_norm(nn.Conv1d(2, 50, 1)), nn.Dropout()).to(DEVICE)
    batch = torch.randn(1, 2, 8, device=DEVICE)
    wrapped = masked(module, (batch,), dynamic_shapes=declared((1, 2), SIZES))
    assert not torch.equal(*(wrapped(batch, lengths=[8])[0] for _ in range(2)))
