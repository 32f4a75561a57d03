"""One definition of padding, run on any array and in any model."""

from importlib import import_module
from typing import Any

from anypad import compat
from anypad.api import pad
from anypad.batching import stack
from anypad.collating import collate
from anypad.conversion import convert
from anypad.core.errors import PadError, PadWarning
from anypad.explain import explain
from anypad.fitting import crop_to, pad_same, pad_to
from anypad.kernel import get_num_threads, set_num_threads
from anypad.lowering.report import Finding, Report, Status
from anypad.regions import region

__all__ = [
    "Finding",
    "PadError",
    "PadWarning",
    "Report",
    "Status",
    "collate",
    "compat",
    "convert",
    "crop_to",
    "explain",
    "get_num_threads",
    "pad",
    "pad_same",
    "pad_to",
    "region",
    "set_num_threads",
    "stack",
]
__version__: str


def __getattr__(name: str) -> Any:
    """What is slow to load is loaded on first use."""
    if name in ("coreml", "onnx", "torch", "tvm"):
        return import_module(f"anypad.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("anypad")
    raise AttributeError(f"module 'anypad' has no attribute '{name}'")
