"""The speed of converted models in docs/results.md, which `make bench-models` prints."""

import logging
import statistics
import time
import warnings
from functools import partial

import numpy as np
import torch
import transformers
from support.converting import executorch_function, partitions, stock_executorch
from torch import nn

import anypad
from benchmarks.models import seconds, session

DIM = torch.export.Dim.AUTO


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.eval().requires_grad_(False)

    def forward(self, x):
        y = self.model(x)
        return y if torch.is_tensor(y) else y[0]


def networks():
    """Each with its example's shape and its dynamic axes. The weights are random."""
    image = (1, 3, 224, 224), {2: DIM(min=128, max=512), 3: DIM(min=128, max=512)}
    yield "MobileNetV1", transformers.MobileNetV1Model(transformers.MobileNetV1Config()), *image
    focal = transformers.FocalNetConfig(depths=[1, 1, 1, 1])
    yield "FocalNet", transformers.FocalNetModel(focal), *image
    bit = transformers.BitConfig(depths=[1] * 4, global_padding="same", layer_type="bottleneck")
    yield "BiT", transformers.BitModel(bit), *image


def cpu_seconds(call, *arguments, **options):
    start = time.process_time()
    return call(*arguments, **options), time.process_time() - start


def median_ratio(ours, theirs, rounds=40):
    return statistics.median(seconds(ours) / seconds(theirs) for _ in range(rounds))


def onnx_pair(module, x, axes):
    """torch's model and anypad's, each with the time that it took to make."""
    call = {"dynamic_shapes": (axes,), "verbose": False}
    stock, theirs = cpu_seconds(lambda: torch.onnx.export(module, (x,), **call).model_proto)
    converted, ours = cpu_seconds(anypad.convert, module, (x,), "onnxruntime", verify=False, **call)
    return stock, theirs, converted.model, ours


def against_torchs_exporter():
    # Whichever exports first would otherwise pay for the imports of both.
    onnx_pair(FirstOutput(nn.ConstantPad1d(1, 0)), torch.ones(1, 8), {1: DIM})
    for name, model, shape, axes in networks():
        x = torch.randn(shape)
        stock, theirs, converted, ours = onnx_pair(FirstOutput(model), x, axes)
        runs = [partial(session(m).run, None, {"x": x.numpy()}) for m in (converted, stock)]
        np.testing.assert_allclose(*(run()[0] for run in runs), 1e-3, 1e-4)
        print(
            f"{name}: convert takes {ours / theirs:.2f}x the time of torch's exporter "
            f"({ours:.0f} s and {theirs:.0f} s), and its model {median_ratio(*runs):.2f}x"
        )


def on_executorch():
    x = torch.randn(1, 16, 64, 64)
    for mode in ("circular", "reflect"):
        pairs = ((nn.Conv2d(16, 16, 3, padding=1, padding_mode=mode), nn.ReLU()) for _ in range(5))
        network = FirstOutput(nn.Sequential(*(layer for pair in pairs for layer in pair)))
        stock = stock_executorch(network, x)
        converted = anypad.convert(network, (x,), "executorch", verify=False).model
        runs = [partial(executorch_function(each), x) for each in (stock, converted)]
        np.testing.assert_allclose(runs[1]()[0], network(x), 1e-3, 1e-5)
        print(
            f"ExecuTorch, {mode}: {median_ratio(*runs, rounds=200):.2f}x as fast as the stock "
            f"export, in {partitions(converted)} partition and not {partitions(stock)}"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    against_torchs_exporter()
    on_executorch()
