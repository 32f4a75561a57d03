"""The ONNX targets by name."""

from anypad.core.errors import PadError
from anypad.onnx_graph.backend import Backend
from anypad.targets import documented, onnxruntime, openvino, profile_named, qnn
from anypad.targets.tvm import onnx_profile

TARGETS: dict[str, Backend] = {
    backend.name: backend
    for backend in (
        onnxruntime.BACKEND,
        openvino.BACKEND,
        onnx_profile.BACKEND,
        *documented.BACKENDS,
        qnn.BACKEND,
    )
}


def backend_for(name: str) -> Backend:
    if not profile_named(name).reads_onnx:
        provider = "; for an ONNX model on Core ML, use ort-coreml" * (name == "coreml")
        raise PadError(
            f"{name} takes a torch module or a .pt2 file from torch.export.save{provider}"
        )
    return TARGETS[name]
