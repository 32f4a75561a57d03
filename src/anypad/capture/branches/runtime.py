"""The functions that rewritten code calls. On a thread with no capture, they change nothing."""

import copy
import numbers
import sys
import threading
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch

from anypad.capture import escapes, hooks
from anypad.capture.assumptions import Assumption
from anypad.capture.branches import calls, merging
from anypad.capture.branches.dict_keys import Lookup
from anypad.capture.branches.merged_values import UNBOUND, Choice
from anypad.capture.branches.merging import FellThrough, Outcome
from anypad.capture.branches.paths import CONTAINERS, Refused, refill
from anypad.capture.branches.proxy import Proxy
from anypad.capture.branches.sites import Site
from anypad.capture.session import Session, current

_THIS_MODULE = sys.modules[__name__]
_last = threading.local()


@dataclass(frozen=True)
class _OpenTest:
    """The session's counts at the start of a test."""

    session: Session
    depth: int
    stores: int
    mutated: int


def call(function: Any) -> Any:
    session = current()
    return function if session is None else calls.route(session, function, _THIS_MODULE)


def begin() -> _OpenTest | None:
    """Hold back what the test that follows assumes."""
    session = current()
    if session is None or session.arm is not None:
        return None
    if not session.guards.held:
        session.mutated.clear()
    session.guards.held.append([])
    return _OpenTest(session, len(session.guards.held) - 1, session.stores, len(session.mutated))


def merged(test: _OpenTest | None, value: Any, site: Site) -> bool:
    """Whether the site was merged. If not, the code goes on by the test's `outcome`."""
    held = [] if test is None else test.session.guards.release(test.depth)
    if test is not None and held:
        # A test that stores something must not run twice.
        if test.session.stores == test.stores:
            held = _merge(test, value, site, held, sys._getframe(1))
            if not held:
                return True
        for assumption in held:
            test.session.guards.keep(assumption)
    _last.outcome = [value]
    return False


def _merge(
    test: _OpenTest, value: Any, site: Site, held: list[Assumption], frame: FrameType
) -> list[Assumption]:
    """Returns what must be assumed instead, which is nothing if the site was merged."""
    session = test.session
    # The arms run the test again, so a `pop` in it must find what it took.
    mutated = session.mutated[test.mutated :]
    after_test = [(container, copy.copy(container)) for container, _ in mutated]
    for container, contents in reversed(mutated):
        refill(container, contents)
    why = ""
    if site.source not in session.banned:
        try:
            _last.merged = merging.merge(session, site, frame, _THIS_MODULE)
            return []
        except Refused as refusal:
            why = f"it was not merged, since {refusal}"
    condition = merging.condition_of_outcome(session, site, value, frame, _THIS_MODULE)
    for container, contents in after_test:
        refill(container, contents)
    if condition is not None and not any(each.required for each in held):
        held = [Assumption(condition, held[0].source)]
    return [replace(assumption, why=why) for assumption in held]


def outcome() -> Any:
    return _last.outcome.pop()


def _merged() -> Outcome:
    return _last.merged  # type: ignore[no-any-return]


def returned() -> bool:
    return _merged().returned


def result() -> Any:
    return _merged().value


def assigned(name: str) -> bool:
    return name in _merged().variables


def variable(name: str) -> Any:
    return _merged().variables[name]


def fell() -> FellThrough:
    return FellThrough(dict(sys._getframe(1).f_locals))


def use(value: Any) -> Any:
    """A variable's value. If its arms left values of different forms, the branch is taken here."""
    session = current()
    while isinstance(value, Choice) and session is not None:
        source = value.source
        *cases, last = value.cases
        taken = next((case for case in cases if session.guards.ask(case.condition, source)), last)
        if taken.value is UNBOUND:
            raise UnboundLocalError(f"a variable has no value after the branch at {source}")
        value = taken.value if session.arm is not None else taken.merger.settle(taken.value)
    return value


def identical(left: Any, right: Any) -> bool:
    """`left is right`, as it would be in the eager module."""
    session = current()
    if session is None or left is None or right is None:
        return left is right
    pair = (left, right)
    is_number = [isinstance(each, (numbers.Number, *hooks.SYMBOLIC)) for each in pair]
    if all(is_number) and left is not right:
        return escapes.concrete(left) is escapes.concrete(right)
    if any(isinstance(each, Proxy) for each in pair):
        if all(isinstance(each, Proxy | torch.Tensor) for each in pair):
            raise Refused("an arm asks whether two tensors are one")
    else:
        session.aliasing.check_identity_unused(left, right)
    return left is right


def lookup(container: Any) -> Any:
    """What is about to be indexed or searched."""
    if type(container) not in calls.KEYED:
        return container
    session = current()
    return container if session is None else Lookup(container, session.aliasing)


def subject(value: Any) -> Any:
    """What a `match` tests against a class, `True` or `False`."""
    if type(value) in (tuple, list, torch.Size):
        items = [subject(item) for item in value]
        same = all(new is old for new, old in zip(items, value, strict=True))
        return value if same else type(value)(items)
    return escapes.concrete(value)


def caught() -> None:
    session = current()
    if session is not None:
        escapes.note_caught(session, sys.exception())


def in_arm() -> bool:
    session = current()
    return session is not None and session.arm is not None


def beyond_arms() -> None:
    if in_arm():
        raise Refused("an arm has a `try`, a `with` or a shared variable")


def fresh(value: Any) -> Any:
    """An object that this path made, and so may change."""
    if type(value) in CONTAINERS:
        session = current()
        if session is not None and session.arm is not None:
            session.arm.path.fresh[id(value)] = value
    return value


def updating(value: Any) -> Any:
    """The target of `+=`, which changes a list and replaces a number."""
    changes = hasattr(type(value), "__iadd__") or isinstance(value, CONTAINERS)
    return changing(value) if changes else value


def changing(container: Any) -> Any:
    session = current()
    if session is None:
        return container
    session.stores += 1
    if session.arm is not None and not isinstance(container, torch.Tensor | Proxy):
        if type(container) not in CONTAINERS:
            raise Refused(f"an arm changes a {type(container).__name__}")
        session.arm.path.changing(container)
    return container


def storing(owner: Any, name: str) -> Any:
    session = current()
    if session is None:
        return owner
    session.stores += 1
    if session.arm is None:
        session.aliasing.check_identity_unused(owner)
        session.stored.add((id(owner), name))
    elif isinstance(owner, torch.Tensor | Proxy):
        raise Refused(f"an arm sets {name}")
    else:
        calls.before_store(session.arm.path, owner, name)
    return owner
