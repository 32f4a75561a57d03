"""Load and run an ncnn model. This file does not import torch, so a worker starts quickly."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from anypad.verify.runtime import Call
from anypad.verify.worker import Failure


def open_net(path: Path, weights: Path | None = None) -> Any:
    """Load a model, with ncnn's 16-bit options off."""
    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(path)) or net.load_model(str(weights or path.with_suffix(".bin"))):
        raise RuntimeError("ncnn does not load the model")
    return net


def run(path: Path, calls: Sequence[Call], batch: Mapping[str, int]) -> Iterator[Any]:
    """`batch` has the batch axis of each input and output."""
    net = open_net(path)
    for call in calls:
        with net.create_extractor() as extractor:
            for number, x in enumerate(call.arrays):
                x = x.astype(np.int32 if x.dtype.kind == "i" else np.float32)
                name = f"in{number}"
                extractor.input(name, ncnn.Mat(x, batch_index=batch[name]).clone())
            results = {name: extractor.extract(name) for name in batch if name.startswith("out")}
            if any(code for code, _ in results.values()):
                yield Failure("ncnn gives no result")
            else:
                yield [y.numpy(batch_index=batch[name]).copy() for name, (_, y) in results.items()]


def reads_all_of(path: Path, weights: Path) -> Iterator[bool]:
    """Whether the model needs this file to its last byte. Raises if it cannot load it.

    Weights have no header, so their length is all that ties them to a model.
    """
    open_net(path, weights)
    data = weights.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        shorter = Path(folder, "shorter.bin")
        shorter.write_bytes(data[:-1])
        try:
            open_net(path, shorter)
        except RuntimeError:
            yield True
        else:
            yield not data
