"""Python's and NumPy's functions of numbers, for sizes that must stay symbolic."""

import builtins
import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
import torch

from anypad.capture import hooks
from anypad.capture.branches.proxy import Pending
from anypad.capture.session import Session
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.expressions import Max, Min
from anypad.sizes.simplify import extreme, indicator, simplest

_Replacement = Callable[..., Any]


def replacement(function: Any) -> _Replacement | None:
    """It takes the session, the function that it replaces, and that one's arguments."""
    # torch swaps these two builtins during an export.
    return (
        _extreme
        if function is builtins.max or function is builtins.min
        else _BY_ID.get(id(function))
    )


def with_plain_flags(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A merged flag is a `SymBool`, where torch's operators take only a `bool`."""
    if isinstance(causal := kwargs.get("is_causal"), torch.SymBool) and len(args) > 1:
        # Attention of one query on one key is the same with a causal mask.
        read, lengths = session.sizes.read, [x.shape[-2] for x in args[:2]]
        single = sympy.And(*(sympy.Eq(read(length), 1) for length in lengths))
        kwargs["is_causal"] = session.sizes.domain.proves(single, ~read(causal)) or causal
    if isinstance(function, type(torch.cat)):
        args, kwargs = hooks.pytree.tree_map_only(torch.SymBool, bool, (args, kwargs))
    return function(*args, **kwargs)


def _whole(session: Session, number: Any) -> Any:
    """The same size without floats, if it has such a form."""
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
    if (x := _operand(session, args, kwargs)) is None:
        return function(*args, **kwargs)
    if isinstance(x, torch.SymBool):
        session.change()
        return session.sizes.number(
            simplest(indicator(session.sizes.read(x)), session.sizes.domain)
        )
    if isinstance(x, torch.SymInt):
        if function is int:
            session.change()
        return x
    return _whole(session, (math.trunc if function is int else function)(x))


def _numpy_rounding(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (x := _operand(session, args, kwargs)) is None:
        return function(*args, **kwargs)
    session.change()
    return torch.sym_float(_rounding(session, _NUMPY[function], x))  # type: ignore[no-untyped-call]


def _float(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(x := _operand(session, args, kwargs), torch.SymInt | torch.SymFloat):
        return function(*args, **kwargs)
    session.change()
    return torch.sym_float(x)  # type: ignore[no-untyped-call]


def _extreme(session: Session, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and not isinstance(args[0], torch.Tensor | np.ndarray):
        args = (list(args[0]),)
    values = args[0] if len(args) == 1 else args
    if not kwargs and isinstance(values, list | tuple):
        sizes = [x for x in values if isinstance(x, torch.SymInt)]
        if sizes and all(isinstance(x, int | torch.SymInt) for x in values):
            pick = Max if function in (builtins.max, np.maximum) else Min
            if len(values) == 2 and not session.changed and not isinstance(function, np.ufunc):
                return function(*values)  # as torch has it
            with contextlib.suppress(Untabulated):
                domain, exprs = session.sizes.domain, list(map(session.sizes.read, values))
                return session.sizes.number(simplest(extreme(pick, exprs, domain), domain))
    return function(*args, **kwargs)


def _divmod(session: Session, function: Any, a: Any, b: Any, /) -> Any:
    symbolic = isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt)
    return (a // b, a % b) if symbolic else function(a, b)


def _length(session: Session, function: Any, x: Any, /) -> Any:
    if isinstance(x, torch.Tensor | Pending) and x.ndim and isinstance(x.shape[0], torch.SymInt):
        session.change()
        return x.shape[0]
    return x.shape[0] if isinstance(x, Pending) else function(x)


def _isinstance(session: Session, function: Any, x: Any, kinds: Any, /) -> Any:
    """As in the eager module."""
    eager = _EAGER_TYPES.get(type(x))
    return function(x, kinds) or (eager is not None and issubclass(eager, kinds))


_EAGER_TYPES = {
    torch.SymInt: int,
    torch.SymBool: bool,
    torch.SymFloat: float,
    Pending: torch.Tensor,
}
_NUMPY = {
    np.ceil: math.ceil,
    np.floor: math.floor,
    np.trunc: math.trunc,
    np.rint: round,
    np.round: round,
}
_REPLACEMENTS: dict[Any, _Replacement] = {
    **dict.fromkeys((int, round, math.ceil, math.floor, math.trunc), _rounding),
    **dict.fromkeys(_NUMPY, _numpy_rounding),
    **dict.fromkeys((np.maximum, np.minimum), _extreme),
    float: _float,
    divmod: _divmod,
    len: _length,
    isinstance: _isinstance,
    torch.is_tensor: lambda session, function, x: isinstance(x, torch.Tensor | Pending),
}
_BY_ID = {id(function): own for function, own in _REPLACEMENTS.items()}
