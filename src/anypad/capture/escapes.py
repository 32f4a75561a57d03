"""Catch the ways in which a symbolic size acts unlike the `int` that it stands for.

torch prints such a size as a symbol's name, refuses to hash it, and ignores the digits of `round`.
Here each of those does what an `int` does, and whatever that assumes is recorded.
"""

import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import sympy
import torch

from anypad.capture import error_handling, hooks, source_lines
from anypad.capture.branches.paths import Refused
from anypad.capture.session import Session, current
from anypad.sizes.simplify import indicator

PLAIN_TYPES: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_MOST_BITS = 32
_STAND_IN_NAMES = re.compile(r"Sym(Int|Float|Bool)|(Fake|Functional)Tensor")


def concrete(number: Any) -> Any:
    """The value at the example's size. The capture records that it relies on that value."""
    if not isinstance(number, hooks.SYMBOLIC):
        return number
    session = current()
    if session is not None and session.arm is not None and not isinstance(number, torch.SymBool):
        raise Refused("it needs a size as a plain number")
    return PLAIN_TYPES[type(number)](number)


@contextlib.contextmanager
def sizes_as_python_numbers() -> Iterator[None]:
    """Make symbolic sizes print, hash and round as Python's numbers do.

    Only calls from the model's code, on the thread that captures, see a difference.
    """
    with contextlib.ExitStack() as stack:
        for kind in PLAIN_TYPES:
            stack.enter_context(_overridden(kind, "__repr__", _text))
            stack.enter_context(_overridden(kind, "__format__", _text))
        stack.enter_context(_overridden(torch.SymInt, "__hash__", _hash))
        stack.enter_context(_overridden(torch.SymInt, "__round__", _round))
        stack.enter_context(_overridden(torch.SymInt, "bit_length", _bit_length))
        yield


def note_caught(session: Session, error: BaseException | None) -> None:
    """The model goes on after this error. Announce it if eager torch might not raise it."""
    if isinstance(error, Exception) and _may_come_from_capture(error):
        reason = f"the module caught a {type(error).__name__} that only a capture may raise"
        session.guards.note_unknown(reason)


def _may_come_from_capture(error: Exception) -> bool:
    if isinstance(error, ImportError | StopIteration | OSError):
        return False
    if _STAND_IN_NAMES.search(str(error)):  # Python's own errors hold the type only as text.
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if source_lines.is_users_frame(frame) or source_lines.stands_in_for_python(frame):
        return False
    values = hooks.pytree.tree_leaves(list(frame.f_locals.values()))
    return any(isinstance(each, hooks.SYMBOLIC) or hooks.is_stand_in(each) for each in values)


@contextlib.contextmanager
def _overridden(kind: type, name: str, method: Callable[..., Any]) -> Iterator[None]:
    original, own = getattr(kind, name), name in vars(kind)

    @functools.wraps(original)
    def dispatch(number: Any, *args: Any) -> Any:
        frame = source_lines.direct_caller(sys._getframe(1)) if current() else None
        return original(number, *args) if frame is None else method(frame, number, *args)

    setattr(kind, name, dispatch)
    try:
        yield
    finally:
        if own:
            setattr(kind, name, original)
        else:
            delattr(kind, name)


def _text(frame: FrameType, number: Any, specification: str = "") -> str:
    """A size in a log or in an error changes no result, and so assumes nothing."""
    if not error_handling.is_in_message(frame):
        return format(concrete(number), specification)
    example = hooks.example_of(number)
    return "?" if example is None else format(PLAIN_TYPES[type(number)](example), specification)


def _hash(frame: FrameType, number: torch.SymInt) -> int:
    return hash(concrete(number))


def _round(frame: FrameType, number: Any, digits: Any = None) -> Any:
    return rounded_integer(number, digits)


def _bit_length(frame: FrameType, number: Any) -> Any:
    """How many powers of two it reaches, as in `1 << (n - 1).bit_length()`."""
    session = current()
    assert session is not None
    size, proves = session.sizes.read(number), session.sizes.domain.proves
    most = next((bits for bits in range(_MOST_BITS) if proves(size < 2**bits)), None)
    if most is None or not proves(size >= 0):
        return concrete(number).bit_length()
    return session.sizes.number(sympy.Add(*(indicator(size >= 2**bit) for bit in range(most))))


def rounded_integer(number: Any, ndigits: Any = None) -> Any:
    """`round` of an integer: to the nearest multiple of a power of ten, with ties to the even."""
    if ndigits is None or ndigits >= 0:
        return number
    step = 10 ** -concrete(ndigits)
    is_odd_multiple = number // step % 2
    return (number + step // 2 - 1 + is_odd_multiple) // step * step
