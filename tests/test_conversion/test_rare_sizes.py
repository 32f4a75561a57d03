"""Operators that go wrong at a few sizes only. Each file runs at every size of its range."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import runtimes
from support.capturing import signal
from support.converting import along, convert, noise, trouble


def assert_right_throughout(function, target, low, high, example, data=noise):
    converted = convert(function, target, data(1, 2, example), verify=False, **along(2, low, high))
    assert converted.report.ok
    inputs = [data(1, 2, n) for n in range(low, high + 1)]
    results = runtimes.run_each(target, converted.model, [{"x": x.numpy()} for x in inputs])
    for x, outputs in zip(inputs, results, strict=True):
        with torch.no_grad():
            for got, want in zip(outputs, function(x), strict=True):
                np.testing.assert_allclose(got, want, 0, 1e-4, strict=True, err_msg=str(x.shape))


@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_a_nearest_resize_picks_torchs_elements(target):
    def resizes(x):
        half = x[..., ::2]
        return [
            resized
            for mode in ("nearest", "nearest-exact")
            for resized in (
                F.interpolate(half, size=x.size(-1), mode=mode),
                F.interpolate(x, size=74, mode=mode),
                F.interpolate(x, scale_factor=1.875, mode=mode),
            )
        ]

    assert_right_throughout(resizes, target, 16, 400, example=65, data=signal)


def test_a_query_that_sees_no_key_gives_zeros():
    def attend(x):
        tokens, n = x.transpose(1, 2)[None], x.size(-1)
        seen = (torch.arange(n)[:, None] * 0 + n % 13 > 0) | (torch.arange(n)[:, None] > 1)
        seen = seen.expand(n, n)
        written = torch.zeros(n, n)
        written[:].masked_fill_(~seen, -torch.inf)
        masks = seen, torch.where(seen, 0, -torch.inf), written
        return [F.scaled_dot_product_attention(tokens, tokens, tokens, mask) for mask in masks]

    assert_right_throughout(attend, "onnxruntime", 4, 30, example=8)


def test_chunks_of_a_dynamic_axis():
    assert_right_throughout(lambda x: x.chunk(3, -1), "onnxruntime", 7, 40, example=8)


def test_the_module_is_captured_as_it_runs_without_gradients():
    def forward(x):
        if not torch.is_grad_enabled() and x.size(-1) == 23:
            x = F.pad(x, (1, 0))
        return [x + 1]

    assert_right_throughout(forward, "onnxruntime", 4, 40, example=8)


def test_the_size_at_which_eager_torch_makes_no_copy_is_run():
    def forward(x):
        x = x + 1
        x[..., : x.size(-1) - (x.size(-1) - 23) % 997].contiguous().mul_(2)
        return x

    report = convert(forward, "onnxruntime", noise(1, 2, 500), **along(2, 400, 1500)).report
    assert any("n=1020" in finding.reason for finding in trouble(report))


def nearest_samples(x):
    grid = F.affine_grid(torch.eye(2, 3)[None], (1, 1, 2, 37), align_corners=False)
    return F.grid_sample(x[:, None], grid, mode="nearest", align_corners=False)


def frames(x):
    return x[..., torch.linspace(0, x.size(-1) - 1, 23).type_as(x).long()]


def shares(x):
    places = torch.ones_like(x).cumsum(-1)
    return x + (places / places[..., -1:] * 7).floor()


@pytest.mark.parametrize("function", [nearest_samples, frames])
def test_an_index_that_is_wrong_at_a_few_sizes_is_found(function):
    report = convert(function, "onnxruntime", noise(1, 2, 40), **along(2, 38, 100)).report
    assert any("rounds floats" in finding.reason for finding in trouble(report))


def test_floats_from_the_last_of_an_axis_are_run_at_every_size():
    report = convert(shares, "onnxruntime", noise(1, 2, 40), **along(2, 38, 100)).report
    assert report.ok and any("right at all 63 sizes" in note for note in report.notes)


def test_a_size_that_breaks_an_assumption_in_floats_is_refused():
    def forward(x):
        return x.sin() if x.size(-1) ** 1.5 * 0.37 % 11 < 7 else x.cos()

    converted = convert(forward, "onnxruntime", noise(1, 2, 12), verify=False, **along(2, 4, 40))
    assert not converted.report.ok
    for n in (10, 11, 12, 13):
        x = noise(1, 2, n)
        (got,) = runtimes.run("onnxruntime", converted.model, {"x": x.numpy()})
        np.testing.assert_allclose(got, forward(x), 0, 1e-5)
    for n in (9, 14):
        with pytest.raises(runtimes.RuntimeFailure, match="known to be right only where"):
            runtimes.run("onnxruntime", converted.model, {"x": noise(1, 2, n).numpy()})
