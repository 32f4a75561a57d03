"""What rewritten code calls. On a thread with no capture, each of these changes nothing."""

import copy
import sys
import threading
from dataclasses import dataclass, replace
from typing import Any

import torch

from anypad.capture.branches import calls, merging
from anypad.capture.branches.merged_values import UNBOUND, Choice
from anypad.capture.branches.merging import Fell, Outcome
from anypad.capture.branches.paths import Refused, refill
from anypad.capture.branches.proxy import Pending
from anypad.capture.branches.sites import Site
from anypad.capture.session import Session, current

_last = threading.local()
_CONTAINERS = (list, dict, set)


@dataclass(frozen=True)
class _Test:
    session: Session
    depth: int
    stores: int
    mutated: int


def call(function: Any) -> Any:
    session = current()
    return function if session is None else calls.route(session, function, sys.modules[__name__])


def begin() -> _Test | None:
    """Hold back what the test that follows assumes."""
    if (session := current()) is None or session.arm is not None:
        return None
    if not session.guards.held:
        session.mutated.clear()
    session.guards.held.append([])
    return _Test(session, len(session.guards.held) - 1, session.stores, len(session.mutated))


def merged(test: _Test | None, value: Any, site: Site) -> bool:
    """Whether the site was merged. If not, the code goes on by the test's `outcome`."""
    if test is not None and (held := test.session.guards.release(test.depth)):
        session, why = test.session, ""
        # A test that stores something must not run twice.
        if session.stores == test.stores and site.source not in session.banned:
            # The arms run the test again, so a `pop` in it must find what it took.
            mutated = session.mutated[test.mutated :]
            after = [(container, copy.copy(container)) for container, _ in mutated]
            for container, contents in reversed(mutated):
                refill(container, contents)
            try:
                _last.merged = merging.merge(session, site, sys._getframe(1), sys.modules[__name__])
                return True
            except Refused as refusal:
                why = f"it was not merged, since {refusal}"
                for container, contents in after:
                    refill(container, contents)
        for assumption in held:
            session.guards.keep(replace(assumption, why=why))
    _last.outcome = [value]
    return False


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


def fell() -> Fell:
    return Fell(dict(sys._getframe(1).f_locals))


def use(value: Any) -> Any:
    """A variable's value. If its arms differed in form, this is the branch."""
    session = current()
    while isinstance(value, Choice) and session is not None:
        *cases, last = value.cases
        ask, source = session.guards.ask, value.source
        _, merger, value = next((case for case in cases if ask(case[0], source)), last)
        if value is UNBOUND:
            raise UnboundLocalError(f"a variable has no value after the branch at {source}")
        if session.arm is None:
            value = merger.settle(value)
    return value


def plain(value: Any) -> Any:
    return bool(value) if isinstance(value, torch.SymBool) else value


def in_arm() -> bool:
    return (session := current()) is not None and session.arm is not None


def beyond_arms() -> None:
    if in_arm():
        raise Refused("an arm has a `try`, a `with` or a shared variable")


def fresh(value: Any) -> Any:
    """An object that this path made, and so may change."""
    if type(value) in _CONTAINERS and (session := current()) and session.arm is not None:
        session.arm.path.fresh[id(value)] = value
    return value


def updating(value: Any) -> Any:
    """The target of `+=`, which changes a list and replaces a number."""
    changes = hasattr(type(value), "__iadd__") or isinstance(value, _CONTAINERS)
    return changing(value) if changes else value


def changing(container: Any) -> Any:
    if (session := current()) is not None:
        session.stores += 1
        if session.arm is not None and not isinstance(container, torch.Tensor | Pending):
            if type(container) not in _CONTAINERS:
                raise Refused(f"an arm changes a {type(container).__name__}")
            session.arm.path.changing(container)
    return container


def storing(owner: Any, name: str) -> Any:
    if (session := current()) is not None:
        session.stores += 1
        if session.arm is None:
            session.stored.add((id(owner), name))
        else:
            calls.before_store(session.arm.path, owner, name)
    return owner
