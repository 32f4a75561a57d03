"""Every converted model refuses the sizes that were not declared, on its own runtime."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.capturing import as_module
from support.converting import convert, noise, partitions, same
from torch import nn
from torch.export import Dim

import anypad
from anypad.conversion import pipeline
from anypad.targets import target_named
from anypad.verify.runtime import Call
from anypad.verify.worker import Failure, Worker

SUFFIXES = {"onnxruntime": ".onnx", "tvm": ".so", "coreml": ".mlpackage", "executorch": ".pte"}
# The shapes of x and y. `n` is a multiple of 4 from 8 to 40, and `m` goes from 2 to 9.
GOOD = [((2, 8), (2, 8)), ((9, 40), (2, 40)), ((6, 12), (2, 12))]
BAD = {
    "too short": ((3, 4), (2, 4)),
    "too long": ((3, 44), (2, 44)),
    "a wrong multiple": ((3, 13), (2, 13)),
    "below a low end of 2": ((1, 12), (2, 12)),
    "axes that differ": ((3, 12), (2, 16)),
    "a fixed axis": ((3, 12), (1, 12)),
    "an assumption": ((5, 12), (2, 12)),
}


def forward(x, y):
    """It runs at any sizes, and capture cannot merge its branch."""
    x = x.sin() if x.size(0) == 5 else x.cos()
    return F.pad(x, (1, 1)), y + 1


def shapes():
    n = 4 * Dim("d", min=2, max=10)
    return {0: Dim("m", min=2, max=9), 1: n}, {1: n}


def call(pair):
    return Call(str(pair), {"x": noise(*pair[0]).numpy(), "y": noise(*pair[1]).numpy()})


@pytest.fixture(scope="module")
def worker():
    with Worker(300) as started:
        yield started


@pytest.mark.parametrize("target", SUFFIXES)
def test_each_kind_of_undeclared_size_is_refused(target, worker, tmp_path):
    example = noise(3, 12), noise(2, 12)
    converted = convert(forward, target, *example, dynamic_shapes=shapes(), verify=False)
    path = tmp_path / f"model{SUFFIXES[target]}"
    converted.save(path)
    saved = pipeline.load(converted._built.source, path)
    # ONNX Runtime and OpenVINO get a graph for each side of the branch, and so assume nothing.
    assert converted.report.ok == (target in ("onnxruntime", "openvino"))
    good = [*GOOD, BAD["an assumption"]] if converted.report.ok else GOOD
    for kind, pair in BAD.items():
        if pair in good:
            continue
        (result,) = saved.run(worker, [call(pair)])
        assert isinstance(result, Failure) and not (result.crashed or result.undecided), kind
        if (target, kind) == ("tvm", "too long"):
            assert "axis 1 of x must be from 8 to 40, in multiples of 4" in result.message
    for pair, got in zip(good, list(saved.run(worker, list(map(call, good)))), strict=True):
        assert not isinstance(got, Failure), got
        for have, want in zip(got, forward(noise(*pair[0]), noise(*pair[1])), strict=True):
            np.testing.assert_allclose(have, want, atol=1e-2)
    stored = pipeline.stored_ranges(target_named(target), path)
    assert (list(stored["0.0"]), list(stored["0.1"])) == ([2, 9, 1], [8, 40, 4])


def test_an_exported_program_refuses_them_too(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        example = noise(3, 12), noise(2, 12)
        program = anypad.torch.export(as_module(forward), example, dynamic_shapes=shapes())
    torch.export.save(program, tmp_path / "a.pt2")
    for module in (program.module(), torch.export.load(tmp_path / "a.pt2").module()):
        for pair in GOOD:
            inputs = noise(*pair[0]), noise(*pair[1])
            assert same(module(*inputs)[0].numpy(), forward(*inputs)[0])
        for kind, pair in BAD.items():
            with pytest.raises(AssertionError, match="Guard failed"):
                module(noise(*pair[0]), noise(*pair[1]))
                pytest.fail(f"it runs with {kind}")


def test_the_guard_splits_no_partition_of_xnnpack():
    network = nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.ReLU(), nn.Conv2d(2, 2, 1)).eval()
    sizes = ({3: Dim("n", min=8, max=16)},)
    converted = convert(network, "executorch", noise(1, 2, 5, 9), dynamic_shapes=sizes)
    assert converted.report.ok and partitions(converted.model) == 1
    assert any("Refused" in note and "n=7" in note for note in converted.report.notes)
