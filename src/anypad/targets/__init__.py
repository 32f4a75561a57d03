"""The registry: every target, and where to find what anypad knows of it."""

import difflib
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from anypad.core.errors import PadError, brief, missing_extra
from anypad.core.peers import require_recent


@dataclass(frozen=True)
class Profile:
    name: str
    title: str
    converter: str
    """Its module here, which has `check`, `build` and `load` for a torch program."""
    extra: str
    """What to install for those."""
    suffixes: tuple[str, ...]
    """How the name of a saved model ends. With none, any name will do."""
    runs_on: str
    """What a converted model is verified on."""
    reads_onnx: bool = False

    def load(self) -> ModuleType:
        require_recent(self.extra)
        try:
            return import_module(f"anypad.targets.{self.converter}")
        except ImportError as error:
            if error.name is None:  # anypad's own, which names the cause
                raise
            raise missing_extra(self.extra, error) from error


def _onnx(name: str, title: str, runs_on: str, extra: str = "convert") -> Profile:
    return Profile(name, title, "onnx_file", extra, (), runs_on, reads_onnx=True)


_STAND_IN = "ONNX Runtime's CPU provider, as a stand-in"
_LIBRARIES = (".so", ".dylib", ".dll")
TARGETS = {
    profile.name: profile
    for profile in (
        _onnx("onnxruntime", "ONNX Runtime", "ONNX Runtime"),
        _onnx("openvino", "OpenVINO", "OpenVINO", "convert,openvino"),
        Profile(
            "tvm", "TVM", "tvm.converter", "tvm,torch", _LIBRARIES, "TVM, for llvm", reads_onnx=True
        ),
        _onnx("tensorrt", "TensorRT", _STAND_IN),
        _onnx("ort-coreml", "ONNX Runtime's Core ML provider", _STAND_IN),
        _onnx("ort-qnn", "ONNX Runtime's QNN provider", "Qualcomm's simulator", "convert,qnn"),
        Profile(
            "coreml",
            "Core ML",
            "coreml.converter",
            "coreml",
            (".mlpackage",),
            "anypad's MIL evaluator",
        ),
        Profile("executorch", "ExecuTorch", "executorch", "executorch", (".pte",), "ExecuTorch"),
        Profile("ncnn", "ncnn", "ncnn", "ncnn", (".param",), "ncnn"),
    )
}
_SHORT_NAMES = {"ort": "onnxruntime", "onnx": "onnxruntime", "trt": "tensorrt", "ov": "openvino"}


def profile_named(name: str) -> Profile:
    if not isinstance(name, str):
        raise TypeError(f"a target is one of the strings {', '.join(TARGETS)}, not {brief(name)}")
    if name not in TARGETS:
        typed = name[:40].lower()
        close = difflib.get_close_matches(_SHORT_NAMES.get(typed, typed), TARGETS, 1)
        hint = f"did you mean '{close[0]}'? " if close else ""
        raise PadError(f"unknown target {brief(name)}; {hint}the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
