"""The ONNX targets by name."""

from anypad.core.errors import PadError
from anypad.onnx.targets import documented, onnxruntime, openvino, qnn, tvm
from anypad.onnx.targets.profile import Profile
from anypad.targets import profile_named

TARGETS: dict[str, Profile] = {
    profile.name: profile
    for profile in (
        onnxruntime.PROFILE,
        openvino.PROFILE,
        tvm.PROFILE,
        *documented.PROFILES,
        qnn.PROFILE,
    )
}


def profile_for(name: str) -> Profile:
    if not profile_named(name).reads_onnx:
        provider = "; for an ONNX model on Core ML, use ort-coreml" * (name == "coreml")
        raise PadError(
            f"{name} takes a torch module or a .pt2 file from torch.export.save{provider}"
        )
    return TARGETS[name]
