"""A model on each real runtime, with its default optimisations. For a worker process only."""

import contextlib
import io
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from anypad.onnx_graph import files
from anypad.verify.worker import Failure

Feed: TypeAlias = dict[str, Any]
Outputs: TypeAlias = list[Any]
_Run: TypeAlias = Callable[[Feed], Outputs]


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


def _onnxruntime(path: Path) -> _Run:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda feed: list(session.run(None, feed))


def _qnn(path: Path) -> _Run:
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.set_default_logger_severity(4)
    if all(device.ep_name != qnn.EP_NAME for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == qnn.EP_NAME]
    options = onnxruntime.SessionOptions()
    # Or the CPU would take what QNN refuses, without a word.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(
        devices, {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "60"}
    )
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    return lambda feed: list(session.run(None, feed))


def _openvino(path: Path) -> _Run:
    import openvino

    # By default it computes in bfloat16 where the processor can.
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def call(feed: Feed) -> Outputs:
        # It drops unused inputs, and may rename one that is also an output.
        used = list(feed)
        if len(compiled.inputs) < len(used):
            used = [name for port in compiled.inputs for name in feed if name in port.get_names()]
        results = compiled([feed[name] for name in used], share_inputs=False)
        return [results[port] for port in compiled.outputs]

    return call


def _tvm(path: Path) -> _Run:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.load(path)
    try:
        with contextlib.redirect_stdout(printed := io.StringIO()):
            module = from_onnx(model)
    except Exception as error:
        # The importer prints the operator's name, and leaves it out of the error.
        named = re.search(r"Error converting operator \w+", printed.getvalue())
        raise RuntimeError(f"{named[0]}: {error}" if named else error) from None
    built = tvm.compile(module, tvm.target.Target("llvm"))
    main = tvm.relax.VirtualMachine(built, tvm.cpu())["main"]

    def plain(value: Any) -> Any:
        if hasattr(value, "numpy"):
            return value.numpy()
        if isinstance(value, tvm.runtime.ShapeTuple):
            return np.array(list(value), np.int64)
        return np.array(value) if np.isscalar(value) else [plain(item) for item in value]

    stored = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in stored]
    single = len(model.graph.output) == 1

    def call(feed: Feed) -> Outputs:
        result = plain(main(*[tvm.runtime.tensor(feed[name]) for name in names]))
        return [result] if single else list(result)

    return call


_LOADERS = {
    "onnxruntime": _onnxruntime,
    "onnxruntime_qnn": _qnn,
    "openvino": _openvino,
    "tvm": _tvm,
}
