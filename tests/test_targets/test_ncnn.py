import pytest
import torch
import torch.nn.functional as F
from support.converting import (
    BehindAConvolution,
    along,
    convert,
    noise,
    run_ncnn,
    same,
    stock_ncnn,
    trouble,
)
from torch import nn

from anypad import PadError
from anypad.conversion import pipeline
from anypad.targets import ncnn, target_named

SHAPES = {3: (1, 2, 7), 4: (1, 2, 6, 7), 5: (1, 2, 5, 6, 7)}


@pytest.mark.parametrize(
    ("rank", "mode", "widths", "runs"),
    [
        (3, "circular", (1, 2), False),
        (5, "circular", (1, 2, -1, 0, 2, 1), False),
        (4, "constant", (-1, 2), False),
        (4, "constant", (-1, -1), True),
        (5, "constant", (1, 0, 0, 0, 0, 0, 1, 1), False),
        (4, "reflect", (-1, -1, 0, 0), False),
        (5, "reflect", (1, 2, 3, 0, 2, 1), True),
        (3, "replicate", (9, 0), True),
        (3, "replicate", (-2, 9), False),
    ],
)
def test_each_claim_about_pnnx_and_the_mended_pad(rank, mode, widths, runs, tmp_path):
    module, x = BehindAConvolution(lambda x: F.pad(x, widths, mode), rank), noise(*SHAPES[rank])
    try:
        stock_is_right = same(run_ncnn(ncnn._net(stock_ncnn(module, x, tmp_path)), x), module(x))
    except RuntimeError:
        stock_is_right = False
    source = pipeline.of_module(target_named("ncnn"), module, (x,), None, None)
    assert pipeline.check(source).ok == stock_is_right == runs
    assert same(run_ncnn(convert(module, "ncnn", x, verify=False).model, x), module(x))


def test_a_network_is_verified_and_saved_as_two_files(tmp_path):
    layers = nn.Conv2d(2, 4, 3, padding=1, padding_mode="circular"), nn.BatchNorm2d(4), nn.ReLU()
    network, x = nn.Sequential(*layers).eval().requires_grad_(False), noise(1, 2, 6, 7)
    converted = convert(network, "ncnn", x)
    assert converted.report.ok and "is the batch" in " ".join(converted.report.notes)
    converted.save(path := tmp_path / "model.ncnn.param")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.ncnn.bin", path.name]
    assert same(run_ncnn(ncnn._net(path), x), network(x))

    (tmp_path / "other.bin").mkdir()
    for name in ("model.bin", "other.param", "no/model.param"):
        with pytest.raises(PadError, match="cannot write"):
            converted.save(tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_pad_of_the_batch_is_unknown():
    module = BehindAConvolution(lambda x: F.pad(x, (0, 0, 0, 0, 1, 0)), 3)
    (finding,) = trouble(convert(module, "ncnn", noise(1, 2, 7), verify=False).report)
    assert "batch" in finding.reason


def test_what_ncnn_cannot_take_is_refused_with_the_reason():
    with pytest.raises(PadError, match="n is dynamic"):
        convert(lambda x: x + 1, "ncnn", noise(1, 2, 7), **along(2, 4, 9))
    with pytest.raises(PadError, match="operator digamma"):
        convert(lambda x: torch.digamma(x), "ncnn", noise(1, 2, 7))
    with pytest.raises(TypeError, match="no option 'half'"):
        convert(lambda x: x + 1, "ncnn", noise(1, 2, 7), half=True)
