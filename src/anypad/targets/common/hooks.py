"""The private names of onnxscript, through which two slow steps of torch's exporter are avoided."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from anypad.core.peers import private, require_names

_REGISTRATION = "torch.onnx._internal.exporter._registration"
require_names(
    f"{_REGISTRATION}:onnxscript_apis.get_torchlib_ops",
    "onnxscript.rewriter:_DEFAULT_REWRITE_RULES",
)
_operators: Any = private(f"{_REGISTRATION}:onnxscript_apis")
_rewriter: Any = private("onnxscript:rewriter")


@contextlib.contextmanager
def quick_export() -> Iterator[None]:
    """List onnxscript's operators only once, and leave out its rewrites of several outputs.

    The list parses every operator's source. Those rewrites only join slices into a split, and
    their search is quadratic in the size of the graph.
    """
    listing, rules = _operators.get_torchlib_ops, _rewriter._DEFAULT_REWRITE_RULES
    _operators.get_torchlib_ops = lambda: _first_result(listing)
    _rewriter._DEFAULT_REWRITE_RULES = tuple(
        rule for rule in rules if rule._target_pattern.has_single_output_node
    )
    try:
        yield
    finally:
        _operators.get_torchlib_ops, _rewriter._DEFAULT_REWRITE_RULES = listing, rules


@functools.cache
def _first_result(function: Callable[[], Any]) -> Any:
    return function()
