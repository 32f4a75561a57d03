import math

import ncnn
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
from anypad.targets import target_named
from anypad.targets.ncnn.runtime import open_net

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
    assert_claim(lambda x: F.pad(x, widths, mode), rank, runs, tmp_path)


@pytest.mark.parametrize(
    ("function", "runs"),
    [
        (lambda x: F.pad(x, (1, 1), value=-math.inf), False),
        (lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True), False),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), False),
        (lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True), True),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False), True),
    ],
)
def test_each_claim_about_fills_and_pools(function, runs, tmp_path):
    assert_claim(function, 4, runs, tmp_path)


def assert_claim(function, rank, runs, folder):
    module, x = BehindAConvolution(function, rank), noise(*SHAPES[rank])
    try:
        stock_is_right = same(run_ncnn(open_net(stock_ncnn(module, x, folder)), x), module(x))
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
    path = tmp_path / "model.ncnn.param"
    converted.save(path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.ncnn.bin", path.name]
    assert same(run_ncnn(open_net(path), x), network(x))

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


def test_any_other_shape_is_refused():
    module = BehindAConvolution(lambda x: x + 1, 4)
    net = convert(module, "ncnn", noise(1, 2, 6, 8), verify=False).model
    for shape in [(2, 8, 6), (2, 6, 9), (2, 5, 8), (1, 12, 8), (12, 8), (96,), (2, 2, 6, 8)]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(noise(*shape).numpy()).clone())
            assert extractor.extract("out0")[0] != 0
    x = noise(1, 2, 6, 8)
    assert same(run_ncnn(net, x), module(x))


def test_token_ids_pass_the_guard():
    table = nn.Embedding(5000, 2).eval()
    assert convert(table, "ncnn", torch.tensor([[4999, 2049, 7]])).report.ok


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools_with_ceil_mode_and_infinite_fills(rank):
    most, mean = getattr(F, f"max_pool{rank}d"), getattr(F, f"avg_pool{rank}d")

    def pools(x):
        found = [most(F.pad(x, (0, 1) * rank, value=-math.inf), 3, 2)]
        found += [F.pad(x, (1, 0), value=fill) for fill in (math.inf, -math.inf)]
        for kernel, stride, padding in [(2, 2, 1), (3, 2, 1), (3, 3, 0), (1, 3, 0), (4, 3, 2)]:
            found.append(most(x, kernel, stride, padding, ceil_mode=True))
            found += [mean(x, kernel, stride, padding, True, counts) for counts in (True, False)]
        return tuple(found)

    x = -noise(1, 2, *(5, 6, 8)[-rank:]).abs() - 1
    report = convert(BehindAConvolution(pools, rank + 2), "ncnn", x).report
    assert report.ok, trouble(report)


def test_only_the_weights_of_the_model_being_replaced_are_overwritten(tmp_path):
    small, large = (
        convert(nn.Conv1d(2, n, 1), "ncnn", noise(1, 2, 7), verify=False) for n in (2, 9)
    )
    model, weights = tmp_path / "model.param", tmp_path / "model.bin"
    small.save(model)
    large.save(model)
    assert run_ncnn(open_net(model), noise(1, 2, 7)).shape == (1, 9, 7)
    torch.save(nn.Linear(99, 99).state_dict(), weights)
    checkpoint = weights.read_bytes()
    for _ in ("beside a model", "alone"):
        with pytest.raises(PadError, match=r"model\.bin.*move it away"):
            small.save(model)
        assert weights.read_bytes() == checkpoint
        model.unlink(missing_ok=True)
