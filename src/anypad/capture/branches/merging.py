"""One site, run on every path and merged."""

import ast
import dis
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, FunctionType, ModuleType
from typing import Any

import sympy

from anypad.capture import error_handling, source_lines
from anypad.capture.assumptions import Assumption
from anypad.capture.branches import rewriting
from anypad.capture.branches.merged_values import UNBOUND, Merger
from anypad.capture.branches.paths import Path, Refused, explore, refill
from anypad.capture.branches.proxy import Arm
from anypad.capture.branches.sites import Site
from anypad.capture.session import Merged, Session


@dataclass(frozen=True)
class Fell:
    """The variables after a statement that did not return."""

    variables: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    returned: bool = False
    value: Any = None
    variables: dict[str, Any] = field(default_factory=dict)


def merge(session: Session, site: Site, frame: FrameType, runtime: ModuleType) -> Outcome:
    """Raises Refused, with nothing changed, if an arm does more than pad, crop and count."""
    nodes = [site.code] if isinstance(site.code, ast.expr) else site.code
    used = {n.id for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name)}
    before = {name: value for name, value in frame.f_locals.items() if name in used}
    if any(isinstance(value, Iterator) for value in before.values()):
        raise Refused("an arm reads an iterator")
    function = FunctionType(rewriting.alone(site, tuple(before), runtime), frame.f_globals)

    def run(path: Path) -> None:
        session.arm, session.guards.decide = Arm(path, session.length), path.decide
        try:
            path.value = function(*before.values())
        except (Exception, Refused) as error:
            path.error = error
        finally:
            session.arm = session.guards.decide = None
            path.undo()

    paths = _that_go_on(session, site, list(explore(session.sizes, run)))
    merger = Merger(session, paths, site.source, _unshared(session, site, frame))
    changed = {key: pair[0] for path in paths for key, pair in path.changed.items()}
    contents = [merger.contents([container] * len(paths)) for container in changed.values()]
    fell = [path.value.variables for path in paths if isinstance(path.value, Fell)]
    if 0 < len(fell) < len(paths):
        raise Refused("only some of its arms return")
    value = None if fell else merger.merge([path.value for path in paths])
    variables = {
        name: merger.variable([each.get(name, UNBOUND) for each in fell])
        for name in sorted(site.assigned)
        if fell
    }
    if merger.merged_any:
        session.change()
        session.merged.append(Merged(site.source, tuple(path.condition for path in paths)))
    for container, plan in zip(changed.values(), contents, strict=True):
        refill(container, merger.realise(plan))
    variables = {name: merger.realise(v) for name, v in variables.items() if v is not UNBOUND}
    return Outcome(not fell, merger.realise(value), variables)


def _unshared(session: Session, site: Site, frame: FrameType) -> set[int]:
    """The `id` of each list or dict that goes by no other name than one which the site assigns."""
    code, variables = frame.f_code, frame.f_locals
    given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    names = Counter(map(id, (*variables.values(), *frame.f_globals.values())))
    own = (id(variables[name]) for name in site.assigned - {*given} if name in variables)
    return {key for key in own if names[key] == 1 and not session.snapshots.holds(key)}


def _that_go_on(session: Session, site: Site, paths: list[Path]) -> list[Path]:
    """A path that ends in the model's own `raise` is a size that the model does not take."""
    stopped = sympy.Or(*(path.condition for path in paths if _raised(path.error)))
    if stopped != sympy.false and not session.sizes.domain.at_example(stopped):
        session.guards.keep(
            Assumption(~stopped, site.source, required=not error_handling.may_be_caught())
        )
        paths = [path for path in paths if not _raised(path.error)]
    for path in paths:
        if isinstance(path.error, Refused):
            raise path.error
        if path.error is not None:
            raise Refused("an arm does other work")
    # On the path that skips the store, the eager module keeps what an earlier call left there.
    stored = [path.attributes - session.stored for path in paths]
    if any(attributes != stored[0] for attributes in stored):
        raise Refused("an arm changes the module")
    session.stored |= stored[0]
    return paths


def _raised(error: BaseException | None) -> bool:
    if not isinstance(error, Exception) or error.__traceback__ is None:
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    code = frame.f_code
    raising = code.co_code[frame.f_lasti] == dis.opmap["RAISE_VARARGS"]
    return raising and source_lines.is_users(code.co_filename)
