"""Run one branch on every path through it, and merge the results."""

import ast
import dis
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, FunctionType, ModuleType
from typing import Any

import sympy

from anypad.capture import error_handling, hooks, source_lines
from anypad.capture.assumptions import Assumption
from anypad.capture.branches import purity, rewriting
from anypad.capture.branches.arm import Arm
from anypad.capture.branches.merged_values import UNBOUND, Merger
from anypad.capture.branches.paths import Path, Refused, explore, refill
from anypad.capture.branches.sites import Site
from anypad.capture.hooks import Expr
from anypad.capture.session import Merged, Session


@dataclass(frozen=True)
class FellThrough:
    """The variables after a statement that did not return."""

    variables: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    returned: bool = False
    value: Any = None
    variables: dict[str, Any] = field(default_factory=dict)


def merge(session: Session, site: Site, frame: FrameType, runtime: ModuleType) -> Outcome:
    """Raises Refused, with nothing changed, if an arm does what `Arm` has no method for."""
    paths = _without_failing(session, site, _run_paths(session, site, frame, runtime))
    merger = Merger(session, paths, site.source, _unshared(session, site, frame))
    changed = {key: pair[0] for path in paths for key, pair in path.changed.items()}
    contents = [merger.contents([container] * len(paths)) for container in changed.values()]
    fell = [path.value.variables for path in paths if isinstance(path.value, FellThrough)]
    if 0 < len(fell) < len(paths):
        raise Refused("only some of its arms return")
    value, variables = None, {}
    if fell:
        for name in sorted(site.assigned):
            variables[name] = merger.variable([each.get(name, UNBOUND) for each in fell])
    else:
        value = merger.merge([path.value for path in paths])
    if merger.merged_any:
        session.change()
        session.merged.append(Merged(site.source, tuple(path.condition for path in paths)))
    for container, plan in zip(changed.values(), contents, strict=True):
        refill(container, merger.realise(plan))
    bound = {name: merger.realise(plan) for name, plan in variables.items() if plan is not UNBOUND}
    return Outcome(not fell, merger.realise(value), bound)


def condition_of_outcome(
    session: Session, site: Site, outcome: Any, frame: FrameType, runtime: ModuleType
) -> Expr | None:
    """Every size at which a branch's test goes this way. None if that cannot be found.

    With `and` or `or`, the example reaches the outcome in only one of several ways.
    """
    if site.test is None:
        return None
    try:
        paths = _run_paths(session, site.test, frame, runtime)
    except Refused:
        return None
    if len(paths) < 3 or any(path.error or path.changed for path in paths):
        return None
    return sympy.Or(*(path.condition for path in paths if path.value is outcome))


def _run_paths(session: Session, site: Site, frame: FrameType, runtime: ModuleType) -> list[Path]:
    nodes = [site.code] if isinstance(site.code, ast.expr) else site.code
    used = {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}
    inputs = {name: value for name, value in frame.f_locals.items() if name in used}
    if any(isinstance(value, Iterator) for value in hooks.pytree.tree_leaves(inputs)):
        raise Refused("an arm reads an iterator")
    function = FunctionType(rewriting.alone(site, tuple(inputs), runtime), frame.f_globals)

    def run(path: Path) -> None:
        session.arm, session.guards.decide = Arm(path, session.length), path.decide
        try:
            with purity.watching_hidden_calls(runtime):
                path.value = function(*inputs.values())
        except (Exception, Refused) as error:
            path.error = error
        finally:
            session.arm = session.guards.decide = None
            path.undo()
        if isinstance(path.error, Refused):
            raise path.error

    return list(explore(session.sizes, run))


def _unshared(session: Session, site: Site, frame: FrameType) -> set[int]:
    """The `id` of each list or dict whose only name is one that the site assigns."""
    code, variables = frame.f_code, frame.f_locals
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    names = Counter(map(id, (*variables.values(), *frame.f_globals.values())))
    own = (variables[name] for name in site.assigned - arguments if name in variables)
    return {id(each) for each in own if names[id(each)] == 1 and not session.snapshot.holds(each)}


def _without_failing(session: Session, site: Site, paths: list[Path]) -> list[Path]:
    """A path that ends in the model's own `raise` is a size that the model does not take."""
    stopped = sympy.Or(*(path.condition for path in paths if _was_raised_by_model(path.error)))
    if stopped != sympy.false and not session.sizes.domain.at_example(stopped):
        required = not error_handling.may_be_caught()
        session.guards.keep(Assumption(~stopped, site.source, required))
        paths = [path for path in paths if not _was_raised_by_model(path.error)]
    if any(path.error is not None for path in paths):
        raise Refused("an arm does other work")
    # On the path that skips the store, the eager module keeps what an earlier call left there.
    stored = [path.attributes - session.stored for path in paths]
    if any(attributes != stored[0] for attributes in stored):
        raise Refused("an arm changes the module")
    session.stored |= stored[0]
    return paths


def _was_raised_by_model(error: BaseException | None) -> bool:
    if not isinstance(error, Exception) or error.__traceback__ is None:
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    code = frame.f_code
    raising = code.co_code[frame.f_lasti] == dis.opmap["RAISE_VARARGS"]
    return raising and source_lines.is_users(code.co_filename)
