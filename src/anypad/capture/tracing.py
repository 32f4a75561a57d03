"""Run `torch.export.export`, with branches on sizes merged and every assumption recorded."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from anypad.capture import escapes, hooks, source_lines
from anypad.capture.aliasing import Retry
from anypad.capture.assumptions import Guards
from anypad.capture.branches import calls, runtime
from anypad.capture.declarations import join_axes, plain_dims
from anypad.capture.dims import Sizes, declared_axes
from anypad.capture.foreign_programs import read_program
from anypad.capture.operator_mode import Operators
from anypad.capture.programs import Captured, remove_unused_sizes
from anypad.capture.scalar_tensors import Scalars, stored_sizes
from anypad.capture.session import Session
from anypad.capture.state import Snapshot, preserved
from anypad.core.errors import PadError, brief

_MOST_SUSPECTS = 3


def check_call(module: Any, args: Any) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"the model is a torch.nn.Module, not {brief(module)}")
    if not isinstance(args, tuple):
        kind = type(args).__name__
        raise TypeError(f"args is a tuple of example inputs, such as (x,), not a {kind}")


def capture(
    module: torch.nn.Module,
    args: Any,
    kwargs: Any,
    dynamic_shapes: Any,
    options: dict[str, Any],
    tidy: bool = False,
    given: Sequence[hooks.Expr] = (),
    inputs_only: bool = False,
) -> Captured:
    """Capture one call of a module, for every declared size that takes the example's path.

    Args:
        tidy: Simplify sizes from the start, and not only once a branch has been merged.
        given: Conditions that narrow the declared sizes, in the symbols of an earlier capture.
        inputs_only: Do not call the module. The program has its inputs, and assumes nothing.
    """
    check_call(module, args)
    if options.get("strict"):
        raise PadError("a strict export does not run the module's Python; leave out strict=True")
    kwargs = dict(kwargs or {})
    shapes = plain_dims(module, args, kwargs, dynamic_shapes)
    plan = _Plan(tidy=tidy, inputs_only=inputs_only)
    while True:
        attempt = _Attempt(module, shapes, plan, given)
        try:
            return attempt.run(args, kwargs, options)
        except Retry as retry:
            plan = replace(plan, banned=plan.banned | {str(retry)})
        except Exception as error:
            cautious = attempt.more_cautious(error)
            if cautious is None:
                raise
            plan = cautious


@dataclass(frozen=True)
class _Plan:
    rewrites: bool = True
    """Whether the model's code runs rewritten, as it must for a branch to be merged."""
    general: bool = True
    """Whether torch takes its path for any size, even if the example allows a special one."""
    tidy: bool = False
    inputs_only: bool = False
    hidden: bool = False
    """Whether the model is told that it runs eagerly. Such an attempt ends with no program."""
    banned: frozenset[str] = frozenset()
    """The lines that are not merged, and the buffers that are not read as sizes."""


class _Seen(BaseException):
    """The model has run, and no program is wanted."""


class _Attempt:
    def __init__(
        self, module: torch.nn.Module, shapes: Any, plan: _Plan, given: Sequence[hooks.Expr]
    ) -> None:
        self._module, self._shapes, self._plan, self._given = module, shapes, plan, given
        self._session: Session | None = None
        self._thread = threading.get_ident()
        stored = stored_sizes(module).items()
        self._stored = {name: hooks.stored_number(x) for name, x in stored if hooks.holds_data(x)}

    def run(self, args: Any, kwargs: Any, options: dict[str, Any]) -> Captured:
        axes = declared_axes(self._module, args, kwargs, self._shapes)
        general = self._plan.general
        from_zero = any(axis.low == 0 for axis in axes)
        ones = general and any(axis.length == 1 and axis.must_vary for axis in axes)
        with contextlib.ExitStack() as stack:
            snapshot = stack.enter_context(preserved(self._module, tensors=False))
            stack.enter_context(hooks.outside_inference_mode())
            stack.enter_context(hooks.ones_as_symbols(ones or from_zero or bool(self._given)))
            if from_zero:
                stack.enter_context(hooks.symbols_from_zero())
            if axes and general:
                stack.enter_context(hooks.looping_recurrences())
            hooks.around_call(self._module, lambda *call: self._call(snapshot, *call))
            args, kwargs = hooks.pytree.tree_map_only(torch.Tensor, _ordinary, (args, kwargs))
            program = torch.export.export(
                self._module, args, kwargs, dynamic_shapes=self._shapes, **options
            )
        session = self._session
        if session is None:  # torch interprets a GraphModule, with no call
            return read_program(program, self._shapes)
        session.sizes.follow_torch()
        if session.changed:
            remove_unused_sizes(program)
        unseen = functools.partial(self._unseen_branches, session, args, kwargs, options)
        return Captured(program, session.guards, tuple(session.merged), functools.cache(unseen))

    def _unseen_branches(self, session: Session, *call: Any) -> list[hooks.Expr]:
        conditions = list(session.shared_memory.conditions(session.sizes))
        if session.was_asked and session.sizes.axes:
            conditions += self._eager_branches(*call)
        known = (each for each in conditions if each.free_symbols and session.sizes.knows(each))
        return list(dict.fromkeys(known))

    def _eager_branches(self, *call: Any) -> list[hooks.Expr]:
        """Code behind `if not is_compiling():` may branch on sizes too."""
        eager = _Attempt(self._module, self._shapes, replace(self._plan, hidden=True), self._given)
        # That code need not be capturable, so what it showed before an error has to serve.
        with contextlib.suppress(Exception, Retry, _Seen), torch.no_grad():
            eager.run(*call)
        if eager._session is None:
            return []
        cases = [case for each in eager._session.merged for case in each.cases]
        return cases + [each.condition for each in eager._session.guards.branches()]

    def more_cautious(self, error: Exception) -> _Plan | None:
        """What to try after a failure. The last plan is torch's own capture, watched."""
        plan, session = self._plan, self._session
        if session is None or not plan.rewrites:
            return None
        if plan.general and session.guards.went_general:
            return replace(plan, general=False)
        if isinstance(error, hooks.BranchOnData):
            return None
        if session.merged and len(plan.banned) < _MOST_SUSPECTS:
            return replace(plan, banned=plan.banned | {session.merged[-1].source})
        return _Plan(rewrites=False, general=False, banned=frozenset(self._stored))

    def _call(self, snapshot: Snapshot, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._session is not None or threading.get_ident() != self._thread:
            return call(*args, **kwargs)
        with self._watching(snapshot, args, kwargs) as session:
            result = () if self._plan.inputs_only else call(*args, **kwargs)
            session.aliasing.read((result, args, kwargs, list(self._module.buffers())))
        if self._plan.hidden:
            raise _Seen
        session.aliasing.check_containers()
        changed_size = session.scalars.rewritten(stored_sizes(self._module))
        if changed_size is not None:
            raise Retry(changed_size)
        for variable in snapshot.iterators:
            if variable.key in session.names:
                reason = f"it keeps state between calls in the iterator {variable.name!r}"
                session.guards.note_unknown(reason, source_lines.forward_line(self._module))
        session.guards.finish()
        return result

    @contextlib.contextmanager
    def _watching(self, snapshot: Snapshot, args: Any, kwargs: Any) -> Iterator[Session]:
        module, plan = self._module, self._plan
        axes = declared_axes(module, args, kwargs, self._shapes)
        join_axes(axes)
        guards = Guards(Sizes(axes), plan.general)
        for condition in self._given:
            guards.domain.assume(condition)
            guards.sizes.is_region = True
        scalars = Scalars(guards, plan.banned)
        for name, tensor in stored_sizes(module).items():
            if name in self._stored:
                scalars.store(name, tensor, self._stored[name])
        session = Session(guards.sizes, guards, scalars, snapshot, plan.banned, plan.hidden)
        self._session = session
        with contextlib.ExitStack() as stack:
            stack.enter_context(session.running())
            if plan.rewrites:
                for each in module.modules():
                    calls.adopt(session, each, runtime)
            stack.enter_context(hooks.ones_as_symbols(False))
            stack.enter_context(guards.watching())
            stack.enter_context(escapes.sizes_as_python_numbers())
            stack.enter_context(Operators(session))
            if plan.tidy:
                session.change()
            yield session


def _ordinary(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone() if tensor.is_inference() else tensor
