"""What `convert` can make. Each target is a module with a `build`, loaded on first use."""

from importlib import import_module
from typing import Any

from anypad.core.errors import missing_extra


def builder_for(name: str) -> Any:
    try:
        from anypad.onnx.targets import profile_for

        profile_for(name)
        import_module("onnxscript")
        return import_module("anypad.targets.onnx_file").build
    except ImportError as error:
        raise missing_extra("convert", error) from error
