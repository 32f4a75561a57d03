"""The ONNX targets by name."""

import difflib

from anypad.core.errors import PadError, brief
from anypad.onnx.targets import documented, onnxruntime, openvino, qnn, tvm
from anypad.onnx.targets.profile import Profile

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
_SHORT_NAMES = {"ort": "onnxruntime", "onnx": "onnxruntime", "trt": "tensorrt", "ov": "openvino"}


def profile_for(name: str) -> Profile:
    if not isinstance(name, str):
        raise TypeError(f"a target is one of the strings {', '.join(TARGETS)}, not {brief(name)}")
    if name not in TARGETS:
        typed = name[:40].lower()
        close = difflib.get_close_matches(_SHORT_NAMES.get(typed, typed), TARGETS, 1)
        hint = f"did you mean '{close[0]}'? " if close else ""
        raise PadError(f"unknown target {brief(name)}; {hint}the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
