"""Replace Python's and NumPy's functions of numbers, so that sizes stay symbolic through them."""

import builtins
import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
import torch

from anypad.capture import escapes, hooks
from anypad.capture.branches.paths import Refused
from anypad.capture.branches.proxy import Proxy
from anypad.capture.session import Session
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import Max, Min
from anypad.sizes.simplify import extreme, indicator, simplest

_Replacement = Callable[..., Any]
_NUMBERS = {int, bool, float, torch.SymInt, torch.SymFloat}


def replacement(function: Any) -> _Replacement | None:
    """The stand-in for a function, if any. It takes the session, the function and its arguments."""
    # torch swaps these two builtins during an export, so they cannot be in the table.
    if function is builtins.max or function is builtins.min:
        return _extreme
    return _BY_ID.get(id(function))


def with_plain_flags(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A merged flag is a `SymBool`, where torch's operators take only a `bool`."""
    causal = kwargs.get("is_causal")
    if isinstance(causal, torch.SymBool) and len(args) > 1:
        # Attention of one query on one key is the same with a causal mask.
        read, lengths = session.sizes.read, [x.shape[-2] for x in args[:2]]
        single = sympy.And(*(sympy.Eq(read(length), 1) for length in lengths))
        kwargs["is_causal"] = session.sizes.domain.proves(single, ~read(causal)) or causal
    if isinstance(function, type(torch.cat)):
        args, kwargs = hooks.pytree.tree_map_only(torch.SymBool, bool, (args, kwargs))
    return function(*args, **kwargs)


def _without_floats(session: Session, number: Any) -> Any:
    """The same size in integer arithmetic, if it has such a form."""
    if isinstance(number, torch.SymInt):
        with contextlib.suppress(Untabulated):
            sizes = session.sizes
            number = sizes.number(simplest(sizes.read(number), sizes.domain))
            session.change()
    return number


def _operand(session: Session, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The only argument, if it is a size that is symbolic or held in a tensor. Otherwise None."""
    if len(args) != 1 or kwargs:
        return None
    if isinstance(args[0], torch.Tensor):
        return session.scalars.value(args[0])
    known = isinstance(args[0], hooks.SYMBOLIC) and session.sizes.knows(hooks.expr_of(args[0]))
    return args[0] if known else None


def _rounding(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is round and args and isinstance(args[0], torch.SymInt):
        return escapes.rounded_integer(*args, **kwargs)
    x, sizes = _operand(session, args, kwargs), session.sizes
    if x is None:
        if function is int and session.arm is None and _is_integer_data(args):
            return args[0].item()  # `int` would need the example's value.
        return function(*args, **kwargs)
    if isinstance(x, torch.SymBool):
        session.change()
        return sizes.number(simplest(indicator(sizes.read(x)), sizes.domain))
    if isinstance(x, torch.SymInt):
        if function is int:
            session.change()
        return x
    return _without_floats(session, math.trunc(x) if function is int else function(x))


def _is_integer_data(args: tuple[Any, ...]) -> bool:
    is_tensor = len(args) == 1 and hooks.is_stand_in(args[0])
    return is_tensor and args[0].dtype in (torch.int32, torch.int64)


def _real_function(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    x = _operand(session, args, kwargs)
    if not isinstance(x, torch.SymInt | torch.SymFloat):
        return function(*args, **kwargs)
    return _REAL_FUNCTIONS[function](x)


def _numpy_rounding(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    x = _operand(session, args, kwargs)
    if x is None:
        return function(*args, **kwargs)
    session.change()
    return torch.sym_float(_rounding(session, _NUMPY[function], x))  # type: ignore[no-untyped-call]


def _float(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    x = _operand(session, args, kwargs)
    if not isinstance(x, torch.SymInt | torch.SymFloat):
        return function(*args, **kwargs)
    session.change()
    return torch.sym_float(x)  # type: ignore[no-untyped-call]


def _extreme(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        if session.arm is not None and isinstance(kwargs.get("key"), type(len)):
            raise Refused("an arm calls a key function")
        return function(*args, **kwargs)
    if len(args) == 1 and not isinstance(args[0], torch.Tensor | np.ndarray):
        args = (list(args[0]),)
    values = args[0] if len(args) == 1 else args
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else set()
    is_maximum = function in (builtins.max, np.maximum)
    if not kinds <= _NUMBERS or not kinds & {torch.SymInt, torch.SymFloat}:
        return function(*args)
    if kinds & {float, torch.SymFloat}:
        floats = map(torch.sym_float, values)
        return functools.reduce(torch.sym_max if is_maximum else torch.sym_min, floats)
    if len(values) == 2 and not session.changed and not isinstance(function, np.ufunc):
        return function(*values)  # as torch has it
    pick = Max if is_maximum else Min
    sizes = session.sizes
    with contextlib.suppress(Untabulated):
        chosen = extreme(pick, list(map(sizes.read, values)), sizes.domain)
        return sizes.number(simplest(chosen, sizes.domain))
    return function(*args)


def _range(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A loop over chunks depends on how many there are, and not on the very length."""
    if function is np.arange and len(args) < 3 and all(map(_is_integer, args)):
        return function(*map(int, args), **kwargs)  # NumPy would make an array of objects.
    if len(args) != 3 or not isinstance(args[1], torch.SymInt) or not all(map(_is_integer, args)):
        return function(*args, **kwargs)
    start, stop, step = int(args[0]), args[1], int(args[2])
    count = 0
    if step > 0 and stop > start:
        count = int((stop - start + step - 1) // step)
    elif step < 0 and stop < start:
        count = int((start - stop - step - 1) // -step)
    return function(start, start + count * step, step, **kwargs)


def _is_integer(number: Any) -> bool:
    return isinstance(number, int | np.integer | torch.SymInt)


def _divmod(session: Session, function: Any, a: Any, b: Any, /) -> Any:
    symbolic = isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt)
    return (a // b, a % b) if symbolic else function(a, b)


def _length(session: Session, function: Any, x: Any, /) -> Any:
    if isinstance(x, torch.Tensor | Proxy) and x.ndim and isinstance(x.shape[0], torch.SymInt):
        session.change()
        return x.shape[0]
    return x.shape[0] if isinstance(x, Proxy) else function(x)


def _isinstance(session: Session, function: Any, x: Any, kinds: Any, /) -> Any:
    """A symbolic size is also an `int`, as it is in the eager module."""
    eager = _EAGER_TYPES.get(type(x))
    return function(x, kinds) or (eager is not None and issubclass(eager, kinds))


def _type(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = function(*args, **kwargs)
    if len(args) == 1 and hooks.is_stand_in(args[0]):
        return torch.nn.Parameter if isinstance(args[0], torch.nn.Parameter) else torch.Tensor
    return _EAGER_TYPES.get(kind, kind)


def _about_type(session: Session, function: Any, x: Any, /, *args: Any) -> Any:
    """A question about a number whose answer is the same for every number of its type."""
    return function(_EAGER_TYPES[type(x)]() if isinstance(x, hooks.SYMBOLIC) else x, *args)


def _id(session: Session, function: Any, x: Any, /) -> Any:
    if isinstance(x, Proxy):
        raise Refused("an arm asks whether two tensors are one")
    session.aliasing.check_identity_unused(x)
    return function(x)


def _is_tensor(session: Session, function: Any, x: Any, /) -> bool:
    return isinstance(x, torch.Tensor | Proxy)


_EAGER_TYPES: dict[type, Any] = {**escapes.PLAIN_TYPES, Proxy: torch.Tensor}
_NUMPY = {
    np.ceil: math.ceil,
    np.floor: math.floor,
    np.trunc: math.trunc,
    np.rint: round,
    np.round: round,
}
_REAL_FUNCTIONS: dict[Any, Any] = {
    **dict.fromkeys((math.sqrt, np.sqrt), hooks.SYM_SQRT),
    **dict.fromkeys((math.log2, np.log2), hooks.SYM_LOG2),
}
_REPLACEMENTS: dict[Any, _Replacement] = {
    **dict.fromkeys((int, round, math.ceil, math.floor, math.trunc), _rounding),
    **dict.fromkeys(_REAL_FUNCTIONS, _real_function),
    **dict.fromkeys(_NUMPY, _numpy_rounding),
    **dict.fromkeys((np.maximum, np.minimum), _extreme),
    **dict.fromkeys((hasattr, np.isscalar), _about_type),
    **dict.fromkeys((range, np.arange), _range),
    float: _float,
    divmod: _divmod,
    len: _length,
    isinstance: _isinstance,
    type: _type,
    id: _id,
    torch.is_tensor: _is_tensor,
}
_BY_ID = {id(function): own for function, own in _REPLACEMENTS.items()}
