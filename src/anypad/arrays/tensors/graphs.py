"""Enter a public function as one node in a graph of `torch.compile` or `torch.fx`.

Dynamo would otherwise trace anypad's own Python, where it shows a symbolic size as an `int`. The
compiler runs the node later, and records its operators. Importing this module loads Dynamo.
"""

from importlib import import_module
from typing import Any

import torch


def record(module: str, name: str, /, *args: Any, **options: Any) -> Any:
    x = args[0]
    if isinstance(x, torch.fx.Proxy):
        return x.tracer.create_proxy("call_function", _find(module, name), args, options)
    first = x[0] if isinstance(x, list | tuple) and x else x
    if isinstance(first, torch.Tensor):
        return call_in_graph(module, name, *args, **options)
    return _call_outside(module, name, *args, **options)


def _find(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside(module: str, name: str, /, *args: Any, **options: Any) -> Any:
    return _find(module, name)(*args, **options)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_in_graph(module: str, name: str, /, *args: Any, **options: Any) -> Any:
    return _call_outside(module, name, *args, **options)
