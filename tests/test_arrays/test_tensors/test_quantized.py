"""A pad of a quantized tensor is the quantized pad of its real values."""

import math

import pytest
import torch

import anypad
from anypad import PadError
from anypad.core.spec import MODES

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
REAL = torch.arange(48.0).sin().reshape(2, 3, 2, 4)
SCALES = torch.tensor([0.1, 0.02, 0.5])
SCHEMES = {
    "quint8": lambda x: torch.quantize_per_tensor(x, 0.1, 30, torch.quint8),
    "qint8": lambda x: torch.quantize_per_tensor(x, 0.02, -3, torch.qint8),
    "qint32": lambda x: torch.quantize_per_tensor(x, 1e-3, 7, torch.qint32),
    "channels": lambda x: torch.quantize_per_channel(x, SCALES, torch.arange(3), 1, torch.qint8),
    "float zero points": lambda x: torch.quantize_per_channel(
        x, SCALES, 55 * SCALES, 1, torch.quint8
    ),
}


@pytest.mark.parametrize("quantize", SCHEMES.values(), ids=SCHEMES)
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_and_scheme(mode, quantize):
    x, widths = quantize(REAL), {0: (1, 0), 2: (3, 1), 3: (-1, 5)}
    for value in (0, 0.26, -1000, [1.0, 0.5, -0.334], {3: (1, 2)}):
        got = anypad.pad(x, widths, mode, value=value)
        want = quantize(anypad.pad(REAL, widths, mode, value=value))
        assert (got.dtype, got.qscheme()) == (want.dtype, want.qscheme())
        assert torch.equal(got.dequantize(), want.dequantize()), value


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_drop_in_is_torchs(layout):
    # An odd zero point shows whether a tie is rounded before it is added.
    x = torch.quantize_per_tensor(REAL, 0.1, 31, torch.quint8).contiguous(memory_format=layout)
    fills = [("constant", value) for value in (None, 0.25, 0.35, 1e3, -math.inf)]
    for mode, value in [("reflect", None), *fills]:
        want = torch.nn.functional.pad(x, (1, 2, 1, 0), mode, value)
        for strict in (False, True):
            got = anypad.compat.torch.pad(x, (1, 2, 1, 0), mode, value, strict=strict)
            assert torch.equal(got, want), (mode, value)
    with pytest.raises(NotImplementedError, match=r"x\.dequantize"):
        anypad.compat.torch.pad(x, (1, 1, 1, 1), "replicate", strict=True)


def test_a_batch_keeps_the_scale():
    x = SCHEMES["quint8"](REAL[0, 0])
    stacked = anypad.stack([x[0], x[1, :2]])
    assert stacked.batch.int_repr()[1].tolist() == [*x.int_repr()[1, :2].tolist(), 30, 30]
    assert stacked.mask().sum() == 6
    with pytest.raises(PadError, match="one scale"):
        anypad.stack([x, torch.quantize_per_tensor(REAL[0, 0], 0.3, 30, torch.quint8)])


def test_what_has_no_meaning_is_refused():
    with pytest.raises(PadError, match="scale of its own"):
        anypad.pad(SCHEMES["channels"](REAL), {1: 1})
    with pytest.raises(PadError, match="no NaN"):
        anypad.pad(SCHEMES["qint8"](REAL), 1, value=math.nan)
    with pytest.raises(TypeError, match="packs several"):
        anypad.pad(torch.quantize_per_tensor(REAL, 0.1, 3, torch.quint4x2), 1)
