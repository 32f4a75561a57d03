"""A model that is wrong after torch's exporter, and right after anypad."""

import logging
import os
import warnings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F

import anypad


class Classifier(torch.nn.Module):
    """It pads as TensorFlow's "same" does, in the way that ports of MobileNet write it."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = torch.nn.Conv1d(1, 4, kernel_size=3, stride=2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.size(-1) % 2:  # noqa: SIM108
            x = F.pad(x, (1, 1))
        else:
            x = F.pad(x, (0, 1))
        return self.conv(x).relu().mean(-1)


def verdict(model: object, module: torch.nn.Module, x: torch.Tensor) -> str:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (got,) = session.run(None, {"x": x.numpy()})
    error = np.abs(got - module(x).numpy()).max()
    return "right" if error < 1e-5 else f"WRONG by {error:.3f}"


def main() -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    module, example = Classifier().eval().requires_grad_(False), (torch.randn(1, 1, 16),)
    sizes = ({2: torch.export.Dim.AUTO(min=8, max=1000)},)

    stock = torch.onnx.export(module, example, dynamic_shapes=sizes, verbose=False).model_proto
    converted = anypad.convert(module, example, "onnxruntime", dynamic_shapes=sizes)

    print("The module pads by (1, 1) at an odd length, and by (0, 1) at an even one.")
    print("It is exported at length 16. On ONNX Runtime, against PyTorch:\n")
    print(f"{'length':>6}   {'torch.onnx.export':<20}anypad.convert")
    for length in (16, 17, 18, 19):
        x = torch.randn(1, 1, length)
        print(f"{length:>6}   {verdict(stock, module, x):<20}{verdict(converted.model, module, x)}")
    merged = converted.report.findings[0]
    print(f"\n{os.path.basename(merged.source)}: {merged.reason}")
    print(converted.report.compared)


if __name__ == "__main__":
    main()
