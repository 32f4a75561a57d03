"""`torch.export.export`, with branches on sizes merged and every other assumption announced."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from anypad.capture import hooks
from anypad.capture.aliasing import Retry
from anypad.capture.assumptions import Guards
from anypad.capture.branches import calls, runtime
from anypad.capture.dims import Axis, Sizes, declared_axes, plain_dims
from anypad.capture.operator_mode import Operators
from anypad.capture.programs import Captured, read_program, remove_unused_sizes
from anypad.capture.scalar_tensors import Scalars, stored_sizes
from anypad.capture.session import Session
from anypad.capture.state import Snapshots, preserved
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
) -> Captured:
    """`tidy` simplifies sizes from the start, and not only once a branch has been merged."""
    check_call(module, args)
    if options.get("strict"):
        raise PadError("a strict export does not run the module's Python; leave out strict=True")
    kwargs = dict(kwargs or {})
    shapes = plain_dims(module, args, kwargs, dynamic_shapes)
    plan: _Plan | None = _Plan(tidy=tidy)
    while plan is not None:
        attempt = _Attempt(module, shapes, plan)
        try:
            return attempt.run(args, kwargs, options)
        except Retry as retry:
            plan = replace(plan, banned=plan.banned | {str(retry)})
        except Exception as error:
            if (plan := attempt.more_cautious(error)) is None:
                raise
    raise AssertionError


@dataclass(frozen=True)
class _Plan:
    rewrites: bool = True
    general: bool = True
    tidy: bool = False
    banned: frozenset[str] = frozenset()


class _Attempt:
    def __init__(self, module: torch.nn.Module, shapes: Any, plan: _Plan) -> None:
        self._module, self._shapes, self._plan = module, shapes, plan
        self._session: Session | None = None
        self._thread = threading.get_ident()
        stored = stored_sizes(module).items()
        self._stored = {name: hooks.stored_number(x) for name, x in stored if hooks.holds_data(x)}

    def run(self, args: Any, kwargs: Any, options: dict[str, Any]) -> Captured:
        axes = declared_axes(self._module, args, kwargs, self._shapes)
        ones = self._plan.general and any(axis.length == 1 and axis.must_vary for axis in axes)
        loops = hooks.looping_recurrences() if axes and self._plan.general else None
        with (
            preserved(self._module) as snapshots,
            hooks.ones_as_symbols(ones),
            loops or contextlib.nullcontext(),
        ):
            hooks.around_call(self._module, lambda *call: self._call(snapshots, *call))
            program = torch.export.export(
                self._module, args, kwargs, dynamic_shapes=self._shapes, **options
            )
        if (session := self._session) is None:  # torch interprets a GraphModule, with no call
            return read_program(program, self._shapes)
        session.sizes.follow_torch()
        if session.changed:
            remove_unused_sizes(program)
        return Captured(program, session.guards, tuple(session.merged))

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

    def _call(self, snapshots: Snapshots, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._session is not None or threading.get_ident() != self._thread:
            return call(*args, **kwargs)
        with self._watching(snapshots, args, kwargs) as session:
            result = call(*args, **kwargs)
            session.copies.read((result, args, kwargs, list(self._module.buffers())))
        session.copies.check_containers()
        if name := session.scalars.rewritten(stored_sizes(self._module)):
            raise Retry(name)
        session.guards.finish()
        return result

    @contextlib.contextmanager
    def _watching(self, snapshots: Snapshots, args: Any, kwargs: Any) -> Iterator[Session]:
        module, plan = self._module, self._plan
        axes = declared_axes(module, args, kwargs, self._shapes)
        _join_shared(axes)
        guards = Guards(Sizes(axes), plan.general)
        scalars = Scalars(guards, plan.banned)
        for name, tensor in stored_sizes(module).items():
            if name in self._stored:
                scalars.store(name, tensor, self._stored[name])
        self._session = session = Session(guards.sizes, guards, scalars, snapshots, plan.banned)
        for each in module.modules() if plan.rewrites else ():
            calls.adopt(session, each, runtime)
        with hooks.ones_as_symbols(False), guards.watching(), session.running(), Operators(session):
            if plan.tidy:
                session.change()
            yield session


def _join_shared(axes: list[Axis]) -> None:
    """torch gives each axis a symbol of its own, and joins those of one `Dim` only at the end."""
    first: dict[str, Axis] = {}
    for axis in sorted(axes, key=lambda axis: axis.scale):
        if axis.root and (anchor := first.setdefault(axis.root, axis)) is not axis:
            left, right = axis.length - axis.offset, anchor.length - anchor.offset
            if not left * anchor.scale == right * axis.scale:
                raise PadError(
                    f"two axes share the Dim {axis.root!r}, but their lengths in the example "
                    "differ; give each its own Dim"
                )
