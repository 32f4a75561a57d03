"""Check, fix and verify the pads of an ONNX model."""

from anypad.core.errors import missing_extra
from anypad.core.peers import require_recent

require_recent("onnx")

try:
    from anypad.onnx_graph.rewrite import Fixed, check, fix
    from anypad.onnx_graph.verification import verify
except ModuleNotFoundError as error:
    raise missing_extra("onnx", error) from error

__all__ = ["Fixed", "check", "fix", "verify"]
