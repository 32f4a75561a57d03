"""A real checkpoint at 20 sizes: `make bench-swin`. Downloads Swin-T (110 MB)."""

import contextlib
import logging
import warnings

import numpy as np
import torch
from transformers import AutoModelForImageClassification

import anypad
from benchmarks.models import session

NAME = "microsoft/swin-tiny-patch4-window7-224"
SIZES = [(256, 256), (640, 640), (448, 448), *np.random.default_rng(0).integers(256, 641, (17, 2))]
CALL = {
    "kwargs": {"pixel_values": torch.randn(1, 3, 448, 448)},
    "dynamic_shapes": {
        "pixel_values": dict.fromkeys((2, 3), torch.export.Dim.AUTO(min=256, max=640))
    },
}


def pretrained(**options):
    return AutoModelForImageClassification.from_pretrained(NAME, **options).requires_grad_(False)


def expected(module):
    images = (torch.randn(1, 3, int(h), int(w)) for h, w in SIZES)
    return [(x.numpy(), module(x).logits.numpy()) for x in images]


def count(model, cases):
    run, right = session(model).run, 0
    for x, want in cases:
        with contextlib.suppress(Exception):  # ONNX Runtime's errors share no class
            right += np.allclose(run(None, {"pixel_values": x})[0], want, 1e-3, 1e-3)
    return f"right at {right} of {len(cases)} sizes"


def stock(module, cases):
    try:
        return count(torch.onnx.export(module, (), verbose=False, **CALL).model_proto, cases)
    except torch.onnx.OnnxExporterError:
        return "does not export"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    module = pretrained()
    cases = expected(module)
    converted = anypad.convert(module, (), "onnxruntime", verify=False, **CALL)
    print("anypad.convert:", count(converted.model, cases), flush=True)
    print("torch.onnx.export:", stock(module, cases), flush=True)
    print("The same with eager attention:", stock(pretrained(attn_implementation="eager"), cases))
