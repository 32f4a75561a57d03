"""A model on each real runtime, with its default optimisations. For a worker process only."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from anypad.onnx_graph import files
from anypad.targets import onnxruntime, openvino, qnn
from anypad.targets.tvm import onnx_profile
from anypad.verify.worker import Failure

Feed: TypeAlias = dict[str, Any]
Outputs: TypeAlias = list[Any]


def run(runtime: str, model: files.Loaded, feeds: Sequence[Feed]) -> Iterator[Outputs | Failure]:
    """The outputs for each feed. Raises if the runtime does not load the model."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        files.save(model, path := Path(folder, "model.onnx"))
        call = _LOADERS[runtime](path)
        order = [value.name for value in model.proto.graph.input]
        for feed in feeds:
            try:
                yield call({name: feed[name] for name in order if name in feed})
            except Exception as error:
                yield Failure.of(error)


def version(runtime: str) -> Iterator[str]:
    yield __import__(runtime).__version__.split("-")[0]


_LOADERS = {
    "onnxruntime": onnxruntime.load,
    "onnxruntime_qnn": qnn.load,
    "openvino": openvino.load,
    "tvm": onnx_profile.load,
}
