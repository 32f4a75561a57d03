"""Pretrained models, across a size at which they take another path: `make bench-pretrained`.

Downloads Swin-T (110 MB) and DINOv2-S (90 MB). Give `swin` or `dinov2` to run one of them.
"""

import contextlib
import logging
import sys
import time
import warnings

import numpy as np
import torch
from transformers import AutoModel, AutoModelForImageClassification

import anypad
from benchmarks.models import session

# The loader, the name, the range, and the size at which it has a path of its own.
MODELS = {
    "swin": (
        AutoModelForImageClassification,
        "microsoft/swin-tiny-patch4-window7-224",
        (224, 640),
        224,
    ),
    "dinov2": (AutoModel, "facebook/dinov2-small", (224, 560), 518),
}


def sizes_to_try(low, high, native):
    chosen = [(native, native), (native, high), (low + 1, native), (low + 1, low + 1), (high, high)]
    return [*chosen, *np.random.default_rng(0).integers(low, high + 1, (15, 2)).tolist()]


def count(model, cases):
    run, right = session(model).run, 0
    for x, want in cases:
        with contextlib.suppress(Exception):  # ONNX Runtime's errors share no class
            right += np.allclose(run(None, {"pixel_values": x})[0], want, 1e-3, 1e-3)
    return f"right at {right} of {len(cases)} sizes"


def compare(loader, name, span, native):
    def pretrained():
        """Swin changes itself for good at 224, so each use gets a fresh one."""
        return loader.from_pretrained(name).requires_grad_(False)

    images = (torch.randn(1, 3, *size) for size in sizes_to_try(*span, native))
    cases = [(x.numpy(), pretrained()(x)[0].numpy()) for x in images]
    side = torch.export.Dim.AUTO(min=span[0], max=span[1])
    call = {
        "kwargs": {"pixel_values": torch.randn(1, 3, 448, 448)},
        "dynamic_shapes": {"pixel_values": {2: side, 3: side}},
    }
    began = time.process_time()
    converted = anypad.convert(pretrained(), (), "onnxruntime", verify=False, **call)
    took = f"{time.process_time() - began:.0f} s, {converted.model.ByteSize() / 1e6:.0f} MB"
    verdict = "ok" if converted.report.ok else "announced"
    print(f"{name}, anypad ({verdict}, {took}):", count(converted.model, cases), flush=True)
    try:
        stock = torch.onnx.export(pretrained(), (), verbose=False, **call).model_proto
    except torch.onnx.OnnxExporterError:
        print(f"{name}, torch.onnx.export: does not export", flush=True)
    else:
        print(f"{name}, torch.onnx.export:", count(stock, cases), flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    for key in sys.argv[1:] or MODELS:
        compare(*MODELS[key])
