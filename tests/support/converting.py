"""Convert a function of tensors, and run a target's own converter beside it."""

import math
import subprocess
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from support.capturing import as_module
from torch import nn
from torch.export import Dim

import anypad
from anypad.lowering.report import Status


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def convert(function, target, *args, **options):
    """The result, which must warn just if its report is not ok."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        is_program = isinstance(function, torch.export.ExportedProgram)
        module = function if is_program else as_module(function)
        converted = anypad.convert(module, args, target, **options)
    assert any(w.category is anypad.PadWarning for w in seen) != converted.report.ok
    return converted


def along(axis, low, high):
    return {"dynamic_shapes": ({axis: Dim("n", min=low, max=high)},)}


def trouble(report):
    return [finding for finding in report.findings if finding.status is not Status.RUNS]


class BehindAConvolution(nn.Module):
    """As in a real network, where a converter takes the first axis for the batch."""

    def __init__(self, function, rank, channels=2):
        super().__init__()
        self.first, self.function = (
            getattr(nn, f"Conv{rank - 2}d")(channels, channels, 1, bias=False),
            function,
        )
        nn.init.dirac_(self.first.weight)
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.function(self.first(x))


def same(got, want):
    return got.shape == tuple(want.shape) and np.allclose(got, want, 1e-5, 1e-6)


def stock_ncnn(module, x, folder):
    """The path of what pnnx alone makes."""
    import pnnx

    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(module, x).save(folder / "model.pt")
    command = [pnnx.EXEC_PATH, "model.pt", f"inputshape={list(x.shape)}".replace(" ", ""), "fp16=0"]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return folder / "model.ncnn.param"


def run_ncnn(net, x):
    import ncnn

    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(x[0].numpy()).clone())
        code, y = extractor.extract("out0")
        assert code == 0
        return np.array(y)[None]


def stock_executorch(module, x, dynamic_shapes=None):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(module, (x,), dynamic_shapes=dynamic_shapes)
    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()


def executorch_function(manager):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(manager.buffer)
    method = program.load_method("forward")
    return lambda *inputs, _=program: method.execute(list(inputs))


def partitions(manager):
    return len(manager.executorch_program.execution_plan[0].delegates)


class Codec(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 8, stride=4)
        self.lstm = nn.LSTM(3, 2, bidirectional=True) if recurrent else None
        self.eval().requires_grad_(False)

    def forward(self, x):
        n = x.size(-1)
        if n % 4:
            x = F.pad(x, (0, math.ceil(n / 4) * 4 - n))
        x = self.conv(F.pad(x, (4, 0), "circular"))
        return x if self.lstm is None else self.lstm(x.permute(2, 0, 1))[0]
