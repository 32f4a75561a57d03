"""What runs when rewritten code calls something.

The model's own functions are rewritten in their turn. In an arm, which eager torch may never run,
only what is known to have no lasting effect is allowed.
"""

import builtins
import contextlib
import copy
import inspect
import logging
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from anypad.capture import hooks, source_lines
from anypad.capture.branches import number_functions, rewriting
from anypad.capture.branches.paths import Path, Refused
from anypad.capture.branches.proxy import Pending
from anypad.capture.session import Session

_PURE_BUILTINS = {
    *(
        "abs",
        "all",
        "any",
        "bool",
        "callable",
        "dict",
        "enumerate",
        "filter",
        "format",
        "frozenset",
    ),
    *(
        "getattr",
        "hasattr",
        "issubclass",
        "iter",
        "list",
        "map",
        "pow",
        "range",
        "repr",
        "reversed",
    ),
    *("set", "slice", "sorted", "str", "sum", "tuple", "type", "zip"),
}
_PURE_PACKAGES = {"math", "_operator", "itertools", "_functools", "torch", "anypad", "typing"}
_UNCHANGING = (str, tuple, int, float, range, slice, frozenset, torch.Tensor, Pending)
_READING_METHODS = {"get", "items", "keys", "values", "index", "count", "copy"}
_OF_MODULES = {"forward", "parameters", "buffers", "children", "modules"}
# Keyed by `id`, since code objects of two files can be equal.
_REWRITTEN: dict[int, CodeType | None] = {}


def route(session: Session, function: Any, runtime: ModuleType) -> Any:
    if (own := number_functions.replacement(function)) is not None:
        return partial(own, session, function)
    if session.arm is not None:
        return _in_arm(session, session.arm.path, function, runtime)
    owner = function.__self__ if isinstance(function, BuiltinMethodType) else None
    changes = type(owner) in (list, dict, set) and function.__name__ not in _READING_METHODS
    if changes and session.guards.held:
        session.mutated.append((owner, copy.copy(owner)))
    session.snapshots.watch_globals(function)
    if isinstance(function, torch.nn.Module):
        adopt(session, function, runtime)
    if session.merged and _package(function) == "torch" and not isinstance(function, type):
        return partial(number_functions.with_plain_flags, session, _followed(function, runtime))
    return _followed(function, runtime)


def adopt(session: Session, module: torch.nn.Module, runtime: ModuleType) -> None:
    """Give this one instance a rewritten `forward` and hooks, for as long as the capture lasts."""
    if session.remember(module):
        forward = module.forward
        session.snapshots.watch_globals(forward)
        if (new := _followed(forward, runtime)) is not forward:
            vars(module)["forward"] = new
        for table in hooks.hooks_of(module):
            table.update({key: _followed(hook, runtime) for key, hook in table.items()})


def before_store(path: Path, owner: Any, name: str) -> None:
    if isinstance(owner, torch.nn.Module):
        plain = not any(name in table for table in hooks.tables_of(owner))
    else:
        plain = _inherits(type(owner), "__setattr__") and hasattr(owner, "__dict__")
    if not plain or inspect.isdatadescriptor(getattr(type(owner), name, None)):
        raise Refused(f"an arm sets {name}")
    if id(owner) not in path.fresh:
        path.attributes.add((id(owner), name))
        path.changing(vars(owner))


def _followed(function: Any, runtime: ModuleType) -> Any:
    """The same callable with the model's code in it rewritten, or itself if it has none."""
    if isinstance(function, FunctionType):
        return _rewritten(function, runtime)
    if isinstance(function, MethodType):
        inner = _followed(function.__func__, runtime)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if type(function) is partial:
        if (inner := _followed(function.func, runtime)) is function.func:
            return function
        vars(new := partial(inner, *function.args, **function.keywords)).update(vars(function))
        return new
    if isinstance(function, type):
        plain = type(function).__call__ is type.__call__ and _inherits(function, "__new__")
        start = function.__init__ if plain else None  # type: ignore[misc]
        inner = _followed(start, runtime)
        return function if inner is start else partial(_construct, function, inner, None)
    method = inspect.getattr_static(type(function), "__call__", None)
    if isinstance(method, FunctionType) and (inner := _rewritten(method, runtime)) is not method:
        return MethodType(inner, function)
    return function


def _inherits(kind: type, method: str) -> bool:
    return getattr(kind, method) is getattr(object, method)


def _construct(kind: type, start: Any, path: Path | None, /, *args: Any, **kwargs: Any) -> Any:
    made: Any = object.__new__(kind)
    if path is not None:
        path.fresh[id(made)] = made
    start(made, *args, **kwargs)
    return made


def _rewritten(function: FunctionType, runtime: ModuleType) -> FunctionType:
    code = function.__code__
    if not source_lines.is_users(code.co_filename):
        # A decorator such as `torch.no_grad()` stands between the call and the model's code.
        inner = getattr(inspect.unwrap(function), "__code__", code)
        if not source_lines.is_users(inner.co_filename):
            return function
    if id(code) not in _REWRITTEN:
        _REWRITTEN[id(code)] = rewriting.rewritten(function, runtime)
        weakref.finalize(code, _REWRITTEN.pop, id(code), None)
    if (new := _REWRITTEN[id(code)]) is None:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in new.co_freevars)
    twin = FunctionType(
        new, function.__globals__, function.__name__, function.__defaults__, closure
    )
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    return twin


def _in_arm(session: Session, path: Path, function: Any, runtime: ModuleType) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, logging.Logger) or function in (print, warnings.warn):
        return _nothing
    if isinstance(function, torch.nn.Module):
        if any(hooks.hooks_of(function)) or type(function).__call__ is not torch.nn.Module.__call__:
            raise Refused("an arm calls a module with hooks")
        return _in_arm(session, path, function.forward, runtime)
    if type(owner) in (list, dict, set):
        if function.__name__ not in _READING_METHODS:
            path.changing(owner)
        return _noting(path, function)
    if (followed := _followed(function, runtime)) is not function:
        if isinstance(function, type):
            return partial(_construct, function, followed.args[1], path)
        return followed
    if _is_rewritten(function, runtime) or _is_pure(function, owner):
        return _noting(path, function)
    raise Refused(f"an arm calls {getattr(function, '__name__', type(function).__name__)}")


def _is_rewritten(function: Any, runtime: ModuleType) -> bool:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return code is not None and any(constant is runtime for constant in code.co_consts)


def _is_pure(function: Any, owner: Any) -> bool:
    """torch counts, since the capture's mode sees each of its operators and may refuse it."""
    if type(function) is partial:
        return _is_pure(function.func, getattr(function.func, "__self__", None))
    if isinstance(function, type) and issubclass(function, BaseException | tuple):
        return True
    name = getattr(function, "__name__", "")
    if isinstance(owner, torch.nn.Module) and name not in _READING_METHODS | _OF_MODULES:
        return False
    return (
        isinstance(owner, _UNCHANGING)
        or (name in _PURE_BUILTINS and function is getattr(builtins, name))
        or _package(function) in _PURE_PACKAGES
        or isinstance(function, np.ufunc)
    )


def _package(function: Any) -> str:
    with contextlib.suppress(AttributeError):
        return str(function.__module__).partition(".")[0]
    return ""


def _noting(path: Path, function: Callable[..., Any]) -> Callable[..., Any]:
    """Notes the new list or dict that a builtin makes."""
    if getattr(function, "__name__", "") not in ("list", "dict", "set", "sorted", "copy"):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        made = function(*args, **kwargs)
        path.fresh[id(made)] = made
        return made

    return call


def _nothing(*_: Any, **__: Any) -> None:
    """A message for some sizes only has no place in a program."""
