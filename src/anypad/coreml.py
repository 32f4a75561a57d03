"""PyTorch to Core ML, with every pad converted right."""

from anypad.core.errors import missing_extra
from anypad.core.peers import require_recent

require_recent("coreml")

try:
    from anypad.targets.coreml.patched_convert import convert
    from anypad.targets.coreml.verification import verify
except ModuleNotFoundError as error:
    raise missing_extra("coreml", error) from None

__all__ = ["convert", "verify"]
