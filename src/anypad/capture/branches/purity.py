"""Decide whether code may run in an arm, which eager torch might never take.

Only what is known to have no lasting effect may. No package is trusted as a whole.
"""

import builtins
import collections
import contextlib
import dis
import functools
import gc
import itertools
import math
import operator
import sys
import typing
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from anypad.capture import hooks, source_lines
from anypad.capture.branches.paths import Refused
from anypad.capture.branches.proxy import Proxy

READING_METHODS = {"get", "items", "keys", "values", "index", "count", "copy"}
"""The methods of lists, dicts and sets that change nothing."""
_MODULE_METHODS = READING_METHODS | {"parameters", "buffers", "children", "modules"}
_IMMUTABLE = (str, tuple, int, float, range, slice, frozenset, *hooks.SYMBOLIC)
_FUNCTION_NAMES: dict[Any, str] = {
    builtins: """abs all any bool callable dict divmod enumerate filter float format frozenset
        getattr hasattr int isinstance issubclass iter len list map max min pow range repr
        reversed round set slice sorted str sum super tuple type zip""",
    operator: """abs add and_ attrgetter contains eq floordiv ge getitem gt index itemgetter le lt
        mod mul ne neg not_ or_ pow sub truediv""",
    itertools: "accumulate chain islice pairwise product repeat starmap zip_longest",
    functools: "partial reduce",
    typing: "cast",
    math: " ".join(name for name in vars(math) if not name.startswith("_")),
    torch: """Size device finfo iinfo is_tensor get_default_dtype is_grad_enabled
        sym_float sym_int sym_ite sym_max sym_min sym_not""",
    torch.jit: "is_scripting is_tracing",
    torch.compiler: "is_compiling is_dynamo_compiling is_exporting",
    torch.onnx: "is_in_onnx_export",
    torch.nn: "Identity Sequential " + " ".join(name for name in vars(torch.nn) if "Pad" in name),
}
_FUNCTIONS = {
    id(getattr(owner, name)) for owner, names in _FUNCTION_NAMES.items() for name in names.split()
} | {id(check) for check in hooks.CHECKS}
_OWN_PADS = ("anypad.api", "anypad.fitting", "anypad.compat.torch", "anypad.compat.torchvision")
_STORES = {
    f"{action}_{place}"
    for action in ("STORE", "DELETE")
    for place in ("ATTR", "SUBSCR", "SLICE", "GLOBAL", "NAME")
}
_CHANGING_NAMES = {"next", "send", "setattr", "delattr", "setitem", "delitem", "exec", "eval"} | {
    name
    for kind in (list, dict, set, collections.deque)
    for name in vars(kind)
    if name not in READING_METHODS and not hasattr(frozenset, name) and not hasattr(tuple, name)
}


def is_pure(function: Any) -> bool:
    """Whether a callable that is not the model's own code is known to have no side effects."""
    if type(function) is functools.partial:
        return is_pure(function.func)
    if isinstance(function, type) and issubclass(function, BaseException | tuple):
        return True
    if id(function) in _FUNCTIONS or isinstance(
        function, np.ufunc | operator.itemgetter | operator.attrgetter
    ):
        return True
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, torch.nn.Module):
        # A layer's `forward` calls only operators and other layers.
        return name in _MODULE_METHODS or name == "forward"
    if isinstance(owner, _IMMUTABLE) or function == itertools.chain.from_iterable:
        return True
    # The capture's mode sees each of torch's operators, and refuses those that do other work.
    if isinstance(owner, torch.Tensor | Proxy) or hooks.is_torch_function(function):
        return True
    return isinstance(function, FunctionType) and function.__module__ in _OWN_PADS


def check_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A pure function still has an effect if it calls what it is given, or writes into it."""
    if isinstance(function, np.ufunc) and (kwargs or len(args) > function.nin):
        raise Refused("an arm writes into an array")
    for argument in (*args, *kwargs.values()):
        is_function = callable(argument) and not isinstance(argument, type | torch.nn.Module)
        if is_function and not _is_users(argument) and not is_pure(argument):
            raise Refused(f"an arm calls {getattr(argument, '__name__', 'a function')}")


@contextlib.contextmanager
def watching_hidden_calls(runtime: ModuleType) -> Iterator[None]:
    """Python calls a property or an operator's method by itself, so that code is not rewritten."""

    def on_call(frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if not source_lines.is_users(code.co_filename) or is_rewritten(code, runtime):
            return
        if source_lines.is_run_by_model(frame) and not _only_reads(code):
            raise Refused(f"an arm runs {code.co_name}, which may change something")

    before, was_collecting = sys.gettrace(), gc.isenabled()
    gc.disable()  # The finaliser of some unrelated object would pass for a call by the arm.
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
        if was_collecting:
            gc.enable()


def is_rewritten(code: CodeType, runtime: ModuleType) -> bool:
    return any(constant is runtime for constant in code.co_consts)


def _is_users(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and source_lines.is_users(code.co_filename)


def _only_reads(code: CodeType) -> bool:
    if _CHANGING_NAMES & set(code.co_names):
        return False
    for step in dis.get_instructions(code):
        rebinds_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        updates_in_place = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
        if step.opname in _STORES or rebinds_outer or updates_in_place:
            return False
    return True
