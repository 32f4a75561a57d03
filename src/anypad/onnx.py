"""Check, fix and verify the pads of an ONNX model."""

from anypad.core.errors import missing_extra
from anypad.core.peers import require_recent

require_recent("onnx")

try:
    from anypad.conversion.onnx_files import check, fix, verify
    from anypad.onnx_graph.rewrite import Fixed
except ModuleNotFoundError as error:
    raise missing_extra("onnx", error) from error

__all__ = ["Fixed", "check", "fix", "verify"]
