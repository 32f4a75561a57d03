"""TVM's ONNX and torch importers, with each pad as one fusable kernel."""

from anypad.core.errors import missing_extra
from anypad.core.peers import require_recent

require_recent("tvm")

try:
    from anypad.targets.tvm.importers import from_exported_program, from_onnx
except ModuleNotFoundError as error:
    raise missing_extra("tvm", error) from error

__all__ = ["from_exported_program", "from_onnx"]
