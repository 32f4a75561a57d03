"""Merge the values that the paths through a branch gave one variable."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sympy
import torch

from anypad.capture import hooks
from anypad.capture.aliasing import Retry
from anypad.capture.branches.paths import Path, Refused
from anypad.capture.branches.proxy import ZERO, Proxy, Step
from anypad.capture.hooks import Expr
from anypad.capture.session import Session
from anypad.capture.symbolic_pads import padded
from anypad.sizes.evaluate import Untabulated
from anypad.sizes.simplify import select

UNBOUND = object()
_PLAIN = (str, bytes, int, float, torch.dtype, torch.device, range)


class Case(NamedTuple):
    condition: Expr
    merger: "Merger"
    value: Any


@dataclass(eq=False)
class Choice:
    """Values that cannot be merged. The branch is taken only if the variable is read."""

    cases: list[Case]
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
                cases.append(Case(path.condition, alone, value))
            return Choice(cases, self._source)

    def merge(self, values: Sequence[Any]) -> Any:
        first = values[0]
        made = isinstance(first, Proxy | tuple) or id(first) in self._paths[0].fresh
        if all(value is first for value in values) and not made:
            return first
        key = tuple(map(id, values))
        if key not in self._plans:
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
        left = [path.contents(each) for path, each in zip(self._paths, containers, strict=True)]
        first = left[0]
        if isinstance(first, dict) and all(list(each) == list(first) for each in left):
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
                    self._session.aliasing.note(plan.origin, plan.tensor, self._source)
            return plan.tensor
        if id(plan) in self._new:
            build, made = self._new[id(plan)]
            if made is plan:
                keys = plan if isinstance(plan, dict) else range(len(plan))
                items = {key: self.realise(plan[key]) for key in keys}
                made = build(items if isinstance(plan, dict) else list(items.values()))
                self._new[id(plan)] = build, made
                older = self._stands_for.get(id(plan))
                if older:
                    self._session.aliasing.note_containers([made, *older], self._source)
                self._plans[(id(plan),)] = (), plan  # keeps its `id` taken
            return made
        return plan

    def _planned(self, container: Any, build: Any = lambda items: items) -> Any:
        self._new[id(container)] = build, container
        return container

    def _differing(self, values: Sequence[Any]) -> Any:
        first, kind = values[0], type(values[0])
        alike = all(type(value) is kind for value in values)
        if (
            alike
            and isinstance(first, _PLAIN)
            and all(repr(value) == repr(first) for value in values)
        ):
            return first
        if all(isinstance(value, bool | torch.SymBool) for value in values):
            cases = self._cases([self._session.sizes.read(value) for value in values])
            return self._number(self._flag(sympy.Or(*(sympy.And(*case) for case in cases))))
        numbers = [self._session.scalars.integer(value) for value in values]
        kinds = {getattr(value, "dtype", isinstance(value, bool)) for value in values}
        if all(number is not None for number in numbers) and (len(kinds) == 1 or _widest(values)):
            number = self._number(self._select([self._session.sizes.read(n) for n in numbers]))
            tensors = all(isinstance(value, torch.Tensor) for value in values)
            return _Scalar(number, first.dtype) if tensors else number
        if all(isinstance(value, torch.Tensor | Proxy) for value in values):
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
        if proves(condition):
            return sympy.true
        return sympy.false if proves(~condition) else condition

    def _select(self, values: Sequence[Expr]) -> Expr:
        return select(self._cases(values), self._session.sizes.domain)

    def _number(self, expr: Expr) -> Any:
        self.merged_any |= bool(expr.free_symbols)
        return self._session.sizes.number(expr)

    def _tensor(self, values: Sequence[Any]) -> Any:
        proxies = [value for value in values if isinstance(value, Proxy)]
        origins = [value.origin if isinstance(value, Proxy) else value for value in values]
        origin = origins[0]
        if origin is None or any(each is not origin for each in origins):
            raise Refused("its arms give different tensors")
        if any(each.border or each.order != tuple(range(origin.ndim)) for each in proxies):
            raise Refused("an arm rearranges a tensor")
        if any(owner == id(origin) for owner, _ in self._session.stored):
            raise Refused("the tensor has attributes, which a pad would lose")
        steps = self._steps([value.steps if isinstance(value, Proxy) else () for value in values])
        copies = [each for each in proxies if each.copied]
        if not steps and copies:
            steps = [Step(0, 0, 0)] if origin.ndim else []
        if not steps:
            if any(each.derived for each in proxies):  # a view, which is another object
                self._session.aliasing.note(origin, origin, self._source)
            return origin
        self.merged_any = True
        writes = min(each.writes for each in proxies)
        return _Padded(origin, steps, len(copies) < len(values), writes)

    def _steps(self, routes: Sequence[Sequence[Step]]) -> list[Step]:
        """Steps with computed widths, which are each path's own steps on that path."""
        steps, number = [], self._session.sizes.number
        for taken in _aligned(routes):
            none = Step(0, ZERO, ZERO)
            on_paths = [taken.get(i, none) for i in range(len(routes))]
            before = self._select([step.before for step in on_paths])
            after = self._select([step.after for step in on_paths])
            like = max(taken.values(), key=lambda step: step.fill is not None)
            if (before, after) != (0, 0):
                steps.append(replace(like, before=number(before), after=number(after)))
        return steps


def _widest(values: Sequence[Any]) -> bool:
    """Whether these integers are alike in arithmetic: no flag, and no narrow type."""
    dtypes = {str(getattr(value, "dtype", "int64")).removeprefix("torch.") for value in values}
    return dtypes == {"int64"} and not any(isinstance(value, bool) for value in values)


def _aligned(routes: Sequence[Sequence[Step]]) -> list[dict[int, Step]]:
    """One order of steps that holds each route's own, each with the routes that take it."""
    slots: list[dict[int, Step]] = []
    for number, route in enumerate(routes):
        position = 0
        for step in route:
            fitting = [
                i
                for i in range(position, len(slots))
                if all(_alike(step, other) for other in slots[i].values())
            ]
            if fitting:
                position = fitting[0]
            else:
                slots.insert(position, {})
            slots[position][number] = step
            position += 1
    return slots


def _alike(a: Step, b: Step) -> bool:
    # `repr` tells 0.0 from -0.0.
    same_fill = a.fill is None or b.fill is None or repr(float(a.fill)) == repr(float(b.fill))
    return (a.axis, a.mode) == (b.axis, b.mode) and same_fill
