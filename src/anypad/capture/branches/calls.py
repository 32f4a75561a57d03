"""Choose what runs when rewritten code calls something.

The model's own functions are rewritten in their turn. In an arm, only pure functions may run.
"""

import collections
import contextlib
import copy
import dis
import enum
import inspect
import logging
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from anypad.capture import escapes, hooks, source_lines
from anypad.capture.branches import number_functions, purity, rewriting, unrepeatable
from anypad.capture.branches.dict_keys import Lookup
from anypad.capture.branches.paths import CONTAINERS, Path, Refused
from anypad.capture.session import Session, current
from anypad.capture.state.snapshot import CachedFunction
from anypad.capture.state.values import ATOMS
from anypad.core.peers import top_package

KEYED = (dict, collections.OrderedDict, collections.defaultdict, set, frozenset)
_CAPTURE_FLAGS = ("is_compiling", "is_exporting")
# Keyed by `id`, since code objects of two files can be equal.
_REWRITTEN: dict[int, CodeType | None] = {}


def route(session: Session, function: Any, runtime: ModuleType) -> Any:
    replacement = number_functions.replacement(function)
    if replacement is not None:
        return partial(replacement, session, function)
    if _asks_about_capture(function):
        session.was_asked = True
        if session.hidden:
            return _no
    if session.arm is not None:
        return _route_in_arm(session, session.arm.path, function, runtime)
    if unrepeatable.is_source(function):
        return partial(unrepeatable.draw, function)
    if function is contextlib.suppress:
        return _Suppress
    owner = _container_of(function)
    if owner is not None:
        if function.__name__ not in purity.READING_METHODS and session.guards.held:
            session.mutated.append((owner, copy.copy(owner)))
        return _with_symbolic_keys(session, function)
    session.note_call(function)
    if isinstance(getattr(function, "__func__", function), CachedFunction):
        return partial(_call_cached, session, function, runtime)
    if isinstance(function, torch.nn.Module):
        adopt(session, function, runtime)
    followed = _followed(function, runtime)
    is_attention = function is torch.nn.functional.scaled_dot_product_attention
    if is_attention or (session.merged and _is_torchs(function)):
        return partial(number_functions.with_plain_flags, session, followed)
    return followed


def adopt(session: Session, module: torch.nn.Module, runtime: ModuleType) -> None:
    """Give this one instance a rewritten `forward` and hooks, for as long as the capture lasts."""
    if not session.remember(module):
        return
    forward = module.forward
    session.note_call(forward)
    followed = _followed(forward, runtime)
    if followed is not forward:
        vars(module)["forward"] = followed
    for table in hooks.hooks_of(module):
        for key, hook in table.items():
            session.note_call(hook)
            table[key] = _followed(hook, runtime)


def before_store(path: Path, owner: Any, name: str) -> None:
    """An arm sets an attribute. That is allowed where it can be undone."""
    if isinstance(owner, torch.nn.Module):
        plain = not any(name in table for table in hooks.tables_of(owner))
    else:
        plain = _inherits(type(owner), "__setattr__") and hasattr(owner, "__dict__")
    if not plain or inspect.isdatadescriptor(getattr(type(owner), name, None)):
        raise Refused(f"an arm sets {name}")
    if id(owner) not in path.fresh:
        path.attributes.add((id(owner), name))
        path.changing(vars(owner))


class _Suppress(contextlib.suppress):
    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        suppressed = bool(super().__exit__(kind, error, traceback))
        session = current()
        if suppressed and session is not None:
            escapes.note_caught(session, error)
        return suppressed


def _container_of(function: Any) -> Any:
    """The list, dict or set whose method this is."""
    owner = function.__self__ if isinstance(function, BuiltinMethodType) else None
    return owner if type(owner) in (*CONTAINERS, collections.deque) else None


def _with_symbolic_keys(session: Session, method: Any) -> Any:
    if type(method.__self__) in KEYED and method.__name__ in ("get", "setdefault"):
        return getattr(Lookup(method.__self__, session.aliasing), method.__name__)
    return method


def _call_cached(
    session: Session, function: Any, runtime: ModuleType, /, *args: Any, **kwargs: Any
) -> Any:
    """A cache must not get a stand-in, so it is filled with real tensors or else passed by."""
    if isinstance(function, MethodType):
        function, args = function.__func__, (function.__self__, *args)
    if not _is_constant((*args, *kwargs.values())):
        return route(session, function.__wrapped__, runtime)(*args, **kwargs)
    with hooks.real_tensors():
        result = function(*args, **kwargs)
        session.snapshot.watch(result)
    return result


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, (*ATOMS, type, enum.Enum))


def _followed(function: Any, runtime: ModuleType) -> Any:
    """The same callable with the model's code in it rewritten, or itself if it has none."""
    if isinstance(function, FunctionType):
        return _rewritten(function, runtime)
    if isinstance(function, MethodType):
        inner = _followed(function.__func__, runtime)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if type(function) is partial:
        inner = _followed(function.func, runtime)
        if inner is function.func:
            return function
        followed = partial(inner, *function.args, **function.keywords)
        vars(followed).update(vars(function))
        return followed
    if isinstance(function, type):
        plain = type(function).__call__ is type.__call__ and _inherits(function, "__new__")
        initialise = function.__init__ if plain else None  # type: ignore[misc]
        inner = _followed(initialise, runtime)
        return function if inner is initialise else partial(_construct, function, inner, None)
    method = inspect.getattr_static(type(function), "__call__", None)
    if not isinstance(method, FunctionType):
        return function
    inner = _rewritten(method, runtime)
    return function if inner is method else MethodType(inner, function)


def _inherits(kind: type, method: str) -> bool:
    return getattr(kind, method) is getattr(object, method)


def _construct(kind: type, initialise: Any, path: Path | None, /, *args: Any, **kwargs: Any) -> Any:
    made: Any = object.__new__(kind)
    if path is not None:
        path.fresh[id(made)] = made
    initialise(made, *args, **kwargs)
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
    new_code = _REWRITTEN[id(code)]
    if new_code is None:
        if not purity.is_rewritten(code, runtime) and source_lines.is_users(code.co_filename):
            _announce_hidden_decisions(code)
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in new_code.co_freevars)
    twin = FunctionType(
        new_code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    return twin


def _announce_hidden_decisions(code: CodeType) -> None:
    """Report a function whose source cannot be read, if it catches errors or matches types.

    Nothing else would show that it took a symbolic size for another type.
    """
    session = current()
    hidden = {step.opname for step in dis.get_instructions(code)} & {"POP_EXCEPT", "MATCH_CLASS"}
    if hidden and session is not None and session.sizes.axes:
        session.guards.note_unknown(
            f"the source of {code.co_name} cannot be read, so its `try`, `with` or `match` cannot "
            "be followed; define it in a file",
            f"{code.co_filename}:{code.co_firstlineno}",
        )


def _route_in_arm(session: Session, path: Path, function: Any, runtime: ModuleType) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, logging.Logger) or function is print or function is warnings.warn:
        return _nothing
    if isinstance(function, torch.nn.Module):
        if any(hooks.hooks_of(function)) or type(function).__call__ is not torch.nn.Module.__call__:
            raise Refused("an arm calls a module with hooks")
        return _route_in_arm(session, path, function.forward, runtime)
    if type(owner) in CONTAINERS:
        if function.__name__ not in purity.READING_METHODS:
            path.changing(owner)
        return partial(_call_pure, path, _with_symbolic_keys(session, function))
    if isinstance(function, CachedFunction):
        return _route_in_arm(session, path, function.__wrapped__, runtime)
    followed = _followed(function, runtime)
    if followed is not function:
        if isinstance(function, type):
            return partial(_construct, function, followed.args[1], path)
        return followed
    code = getattr(getattr(function, "func", function), "__code__", None)
    if code is not None and purity.is_rewritten(code, runtime):
        return function
    if purity.is_pure(function):
        return partial(_call_pure, path, function)
    raise Refused(f"an arm calls {getattr(function, '__name__', type(function).__name__)}")


def _call_pure(path: Path, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    purity.check_arguments(function, args, kwargs)
    result = function(*args, **kwargs)
    if getattr(function, "__name__", "") in ("list", "dict", "set", "sorted", "copy"):
        path.fresh[id(result)] = result
    return result


def _is_torchs(function: Any) -> bool:
    return top_package(function) == "torch" and not isinstance(function, type)


def _asks_about_capture(function: Any) -> bool:
    is_named = isinstance(function, FunctionType) and function.__name__ in _CAPTURE_FLAGS
    return is_named and _is_torchs(function)


def _no() -> bool:
    return False


def _nothing(*_: Any, **__: Any) -> None:
    """A message for some sizes only has no place in a program."""
