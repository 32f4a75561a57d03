"""The table of targets. Adding one takes a row here, and a file or folder beside this one."""

import difflib
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from anypad.core.errors import PadError, brief, missing_extra
from anypad.core.peers import require_recent

if TYPE_CHECKING:
    from anypad.onnx_graph.backend import Backend

_ONNX_EXPORT = "common.onnx_export"


@dataclass(frozen=True, kw_only=True)
class Target:
    """One row. Its modules are named, not imported, since each needs packages of its own."""

    name: str
    title: str
    runs_on: str
    """What a converted model is verified on."""
    extra: str = "convert"
    """What to install to convert a torch module for it."""
    onnx_profile: str = ""
    """The module whose `BACKEND` says what it does with an ONNX file. Empty if it reads none."""
    torch_converter: str = _ONNX_EXPORT
    """The module that converts a captured program, as `common/interface.py` describes."""
    suffixes: tuple[str, ...] = ()
    """How the name of a saved model ends. With none, any name will do."""
    checks_indices: bool = False
    """Whether it fails at an index that is out of range, which is how `lengths` is refused."""
    has_16_bit_floats: bool = False
    """Whether it may compute in 16-bit floats, where padding must be filled with finite numbers."""
    has_integers: bool = True
    """Whether it computes with integers, and compares them."""
    picks_a_graph: bool = False
    """Whether one file can hold several graphs, and pick one by the inputs' sizes."""
    has_float64: bool = False
    """Whether its ONNX runtime computes in float64 where a model does."""

    @property
    def writes_onnx(self) -> bool:
        return self.torch_converter == _ONNX_EXPORT

    def backend(self) -> "Backend":
        """What it does with the pads of an ONNX file."""
        if not self.onnx_profile:
            cause = f"{self.name} takes a torch module or a .pt2 file from torch.export.save"
            if f"ort-{self.name}" in TARGETS:
                cause += f"; for an ONNX model on {self.title}, use ort-{self.name}"
            raise PadError(cause)
        backend: Backend = _imported(self.onnx_profile, "onnx").BACKEND
        return backend

    def converter(self) -> ModuleType:
        return _imported(self.torch_converter, self.extra)


_STAND_IN = "ONNX Runtime's CPU provider, as a stand-in"
_ROWS = (
    Target(
        name="onnxruntime",
        title="ONNX Runtime",
        runs_on="ONNX Runtime",
        onnx_profile="onnxruntime",
        checks_indices=True,
        picks_a_graph=True,
        has_float64=True,
    ),
    Target(
        name="openvino",
        title="OpenVINO",
        runs_on="OpenVINO",
        extra="convert,openvino",
        onnx_profile="openvino",
        checks_indices=True,
        picks_a_graph=True,
    ),
    Target(
        name="tvm",
        title="TVM",
        runs_on="TVM, for llvm",
        extra="tvm,torch",
        onnx_profile="tvm.onnx_profile",
        torch_converter="tvm.converter",
        suffixes=(".so", ".dylib", ".dll"),
    ),
    Target(
        name="tensorrt",
        title="TensorRT",
        runs_on=_STAND_IN,
        onnx_profile="tensorrt",
    ),
    Target(
        name="ort-coreml",
        title="ONNX Runtime's Core ML provider",
        runs_on=_STAND_IN,
        onnx_profile="ort_coreml",
        has_16_bit_floats=True,
    ),
    Target(
        name="ort-qnn",
        title="ONNX Runtime's QNN provider",
        runs_on="Qualcomm's simulator",
        extra="convert,qnn",
        onnx_profile="qnn",
        has_16_bit_floats=True,
    ),
    Target(
        name="coreml",
        title="Core ML",
        runs_on="anypad's MIL evaluator",
        extra="coreml",
        torch_converter="coreml.converter",
        suffixes=(".mlpackage",),
        has_16_bit_floats=True,
    ),
    Target(
        name="executorch",
        title="ExecuTorch",
        runs_on="ExecuTorch",
        extra="executorch",
        torch_converter="executorch.converter",
        suffixes=(".pte",),
        checks_indices=True,
    ),
    Target(
        name="ncnn",
        title="ncnn",
        runs_on="ncnn",
        extra="ncnn",
        torch_converter="ncnn.converter",
        suffixes=(".param",),
        has_integers=False,
        has_16_bit_floats=True,
    ),
)
TARGETS = {target.name: target for target in _ROWS}
ONNX_TARGETS = tuple(target.name for target in _ROWS if target.onnx_profile)
"""The names of the targets that read an ONNX file."""
_SHORT_NAMES = {"ort": "onnxruntime", "onnx": "onnxruntime", "trt": "tensorrt", "ov": "openvino"}


def target_named(name: str) -> Target:
    if not isinstance(name, str):
        raise TypeError(f"a target is one of the strings {', '.join(TARGETS)}, not {brief(name)}")
    if name not in TARGETS:
        typed = name[:40].lower()
        close = difflib.get_close_matches(_SHORT_NAMES.get(typed, typed), TARGETS, 1)
        hint = f"did you mean '{close[0]}'? " if close else ""
        raise PadError(f"unknown target {brief(name)}; {hint}the targets are {', '.join(TARGETS)}")
    return TARGETS[name]


def onnx_backends() -> dict[str, "Backend"]:
    return {name: TARGETS[name].backend() for name in ONNX_TARGETS}


def _imported(module: str, extra: str) -> ModuleType:
    require_recent(extra)
    try:
        return import_module(f"{__name__}.{module}")
    except ImportError as error:
        if error.name is None:  # anypad's own, which names the cause
            raise
        raise missing_extra(extra, error) from error
