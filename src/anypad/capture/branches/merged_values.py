"""One value for what each path left in a variable."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch

from anypad.capture import hooks
from anypad.capture.aliasing import Retry
from anypad.capture.branches.paths import Path, Refused
from anypad.capture.branches.proxy import ZERO, Pending, Step
from anypad.capture.hooks import Expr
from anypad.capture.session import Session
from anypad.capture.symbolic_pads import padded
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.simplify import select

UNBOUND = object()
_PLAIN = (str, bytes, int, float, torch.dtype, torch.device, range)


@dataclass(eq=False)
class Choice:
    """Values that have no one form. Only reading the variable has to settle on one."""

    cases: list[tuple[Expr, "Merger", Any]]
    source: str


@dataclass(eq=False)
class _Padded:
    origin: torch.Tensor
    steps: list[Step]
    shares_memory: bool
    """Whether the eager result is a view of the origin on some path."""
    writes: int
    """How often the origin had been written to when the arms read it."""
    tensor: torch.Tensor | None = None


@dataclass(eq=False)
class _Scalar:
    number: Any
    dtype: torch.dtype


class Merger:
    """`merge` only plans, and `realise` adds to the graph. So a refusal leaves no pad behind."""

    def __init__(
        self, session: Session, paths: Sequence[Path], source: str, unshared: Set[int] = frozenset()
    ) -> None:
        self._session, self._paths, self._source = session, paths, source
        self._unshared = unshared
        self._stands_for: dict[int, list[Any]] = {}
        """By the `id` of a plan, the older containers that other names still refer to."""
        self._plans: dict[tuple[int, ...], tuple[Sequence[Any], Any]] = {}
        self._new: dict[int, Any] = {}
        """By `id`, each container that was planned, and then the one made from it."""
        self.merged_any = False

    def variable(self, values: Sequence[Any]) -> Any:
        try:
            return self.merge(values)
        except Refused:
            cases = []
            for path, value in zip(self._paths, values, strict=True):
                alone = Merger(self._session, [path], self._source)
                cases.append((path.condition, alone, value))
            return Choice(cases, self._source)

    def merge(self, values: Sequence[Any]) -> Any:
        first = values[0]
        made = isinstance(first, Pending | tuple) or id(first) in self._paths[0].fresh
        if all(value is first for value in values) and not made:
            return first
        if (key := tuple(map(id, values))) not in self._plans:
            try:
                self._plans[key] = values, self._differing(values)
            except Untabulated:
                raise Refused("its widths have no integer form") from None
        return self._plans[key][1]

    def settle(self, value: Any) -> Any:
        """The value of one path, outside any arm."""
        try:
            return self.realise(self.merge([value]))
        except Refused as refusal:
            raise Retry(self._source) from refusal

    def contents(self, containers: Sequence[Any]) -> Any:
        """A new list or dict, from what each path left in one."""
        first, *_ = left = [p.contents(c) for p, c in zip(self._paths, containers, strict=True)]
        if isinstance(first, dict) and all(each.keys() == first.keys() for each in left):
            return self._planned({key: self.merge([each[key] for each in left]) for key in first})
        if isinstance(first, list | tuple) and all(len(each) == len(first) for each in left):
            return self._planned([self.merge(items) for items in zip(*left, strict=True)])
        raise Refused("its arms give values of different forms")

    def realise(self, plan: Any) -> Any:
        if isinstance(plan, _Scalar):
            return torch.tensor(plan.number, dtype=plan.dtype)
        if isinstance(plan, _Padded):
            if plan.tensor is None:
                if hooks.writes_to(plan.origin) != plan.writes:
                    raise Retry(self._source)
                plan.tensor = padded(plan.origin, plan.steps)
                if plan.shares_memory:
                    self._session.copies.note(plan.origin, plan.tensor, self._source)
            return plan.tensor
        if id(plan) in self._new:
            build, made = self._new[id(plan)]
            if made is plan:
                keys = plan if isinstance(plan, dict) else range(len(plan))
                items = {key: self.realise(plan[key]) for key in keys}
                made = build(items if isinstance(plan, dict) else list(items.values()))
                self._new[id(plan)] = build, made
                if older := self._stands_for.get(id(plan)):
                    self._session.copies.note_containers([made, *older], self._source)
                self._plans[(id(plan),)] = (), plan  # keeps its `id` taken
            return made
        return plan

    def _planned(self, container: Any, build: Any = lambda items: items) -> Any:
        self._new[id(container)] = build, container
        return container

    def _differing(self, values: Sequence[Any]) -> Any:
        first, kind = values[0], type(values[0])
        alike = all(type(value) is kind for value in values)
        if alike and isinstance(first, _PLAIN) and all(value == first for value in values):
            return first
        if all(isinstance(value, bool | torch.SymBool) for value in values):
            cases = self._cases([self._session.sizes.read(value) for value in values])
            return self._number(self._flag(sympy.Or(*(sympy.And(*case) for case in cases))))
        numbers = [self._session.scalars.integer(value) for value in values]
        if all(number is not None for number in numbers):
            number = self._number(self._select([self._session.sizes.read(n) for n in numbers]))
            tensors = all(isinstance(value, torch.Tensor) for value in values)
            return _Scalar(number, first.dtype) if tensors else number
        if all(isinstance(value, torch.Tensor | Pending) for value in values):
            return self._tensor(values)
        if alike and kind in (list, dict):
            plan, pairs = self.contents(values), zip(self._paths, values, strict=True)
            older = (value for path, value in pairs if id(value) not in path.fresh)
            self._stands_for[id(plan)] = [each for each in older if id(each) not in self._unshared]
            return plan
        if all(type(value) in (tuple, torch.Size) for value in values):
            return self._planned(self.contents(values), kind)
        if alike and hasattr(kind, "_make"):
            return self._planned(self.contents(values), kind._make)
        if alike and kind is slice:
            parts = self.contents([(each.start, each.stop, each.step) for each in values])
            return self._planned(parts, lambda items: slice(*items))
        raise Refused("its arms give values of different forms")

    def _cases(self, values: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
        return [(path.condition, value) for path, value in zip(self._paths, values, strict=True)]

    def _flag(self, condition: Expr) -> Expr:
        proves = self._session.sizes.domain.proves
        return sympy.true if proves(condition) else sympy.false if proves(~condition) else condition

    def _select(self, values: Sequence[Expr]) -> Expr:
        return select(self._cases(values), self._session.sizes.domain)

    def _number(self, expr: Expr) -> Any:
        self.merged_any |= bool(expr.free_symbols)
        return self._session.sizes.number(expr)

    def _tensor(self, values: Sequence[Any]) -> Any:
        origins = [value.origin if isinstance(value, Pending) else value for value in values]
        if (origin := origins[0]) is None or any(each is not origin for each in origins):
            raise Refused("its arms give different tensors")
        for value in values:
            if isinstance(value, Pending) and (
                value.twist or value.order != (*range(origin.ndim),)
            ):
                raise Refused("an arm rearranges a tensor")
        routes = [value.steps if isinstance(value, Pending) else () for value in values]
        steps = []
        for taken in _aligned(routes):
            before = self._select(
                [taken[i].before if i in taken else ZERO for i in range(len(routes))]
            )
            after = self._select(
                [taken[i].after if i in taken else ZERO for i in range(len(routes))]
            )
            like = max(taken.values(), key=lambda step: step.fill is not None)
            number = self._session.sizes.number
            if (before, after) != (0, 0):
                steps.append(replace(like, before=number(before), after=number(after)))
        self.merged_any |= bool(steps)
        views = any(all(_only_crops(step) for step in route) for route in routes)
        writes = (value.writes for value in values if isinstance(value, Pending))
        return _Padded(origin, steps, views, min(writes)) if steps else origin


def _only_crops(step: Step) -> bool:
    return step.mode == "constant" and step.fill is None


def _aligned(routes: Sequence[Sequence[Step]]) -> list[dict[int, Step]]:
    """One order of steps that holds each route's own, each with the routes that take it."""
    slots: list[dict[int, Step]] = []
    for number, route in enumerate(routes):
        at = 0
        for step in route:
            later = range(at, len(slots))
            found = next(
                (i for i in later if all(_alike(step, s) for s in slots[i].values())), None
            )
            if found is None:
                slots.insert(found := at, {})
            slots[found][number], at = step, found + 1
    return slots


def _alike(a: Step, b: Step) -> bool:
    return (a.axis, a.mode) == (b.axis, b.mode) and (None in (a.fill, b.fill) or a.fill == b.fill)
