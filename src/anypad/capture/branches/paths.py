"""Explore the paths through a branch: the answers that each takes, and what it changes."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import sympy

from anypad.capture.dims import Sizes
from anypad.capture.hooks import Expr

CONTAINERS = (list, dict, set)
"""What an arm may change, since that can be undone."""
_MOST_PATHS = 128


class Refused(BaseException):
    """The branch cannot be merged. It is no `Exception`, so the model's code lets it through."""


@dataclass
class Path:
    sizes: Sizes
    script: tuple[bool, ...]
    """The first answers to give. After them it answers True, and leaves False to another path."""
    answers: list[bool] = field(default_factory=list)
    condition: Expr = sympy.true
    value: Any = None
    error: BaseException | None = None
    attributes: set[tuple[int, str]] = field(default_factory=set)
    """The attributes that it stored on a module, each with the module's `id`."""
    fresh: dict[int, Any] = field(default_factory=dict)
    """By `id`, the objects that it made."""
    changed: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """By `id`: an older list, dict or set, and a copy of what it holds on this path."""

    def proves(self, condition: Expr) -> bool:
        return self.sizes.domain.proves(condition, self.condition)

    def decide(self, question: Expr) -> Any:
        if not self.sizes.knows(question):
            raise Refused("it depends on the data")
        if not (question.is_Relational or question.is_Boolean):
            return self._value_of(question)
        if self.proves(question) or self.proves(~question):
            return self.proves(question)
        count = len(self.answers)
        if count == _MOST_PATHS:
            raise Refused("it has too many cases")
        answer = self.script[count] if count < len(self.script) else True
        self.answers.append(answer)
        self.condition &= question if answer else ~question
        return answer

    def _value_of(self, size: Expr) -> Expr:
        """A size as a plain number, with a path for each that it can be."""
        spans = self.sizes.domain.spans
        while size.is_integer and size.free_symbols:
            point = self.sizes.domain.witness(self.condition)
            if point is None:
                break
            value = size.xreplace({s: sympy.Integer(point.get(s, spans[s].low)) for s in spans})
            answered = len(self.answers)
            if self.decide(sympy.Eq(size, value)):
                return value
            if answered == len(self.answers):
                break
        if size.free_symbols:
            raise Refused("it needs a size as a plain number")
        return size

    def changing(self, container: Any) -> None:
        if id(container) not in self.fresh and id(container) not in self.changed:
            self.changed[id(container)] = container, copy.copy(container)

    def undo(self) -> None:
        for key, (container, before) in self.changed.items():
            self.changed[key] = container, copy.copy(container)
            refill(container, before)

    def contents(self, container: Any) -> Any:
        """What the container holds at the end of this path."""
        return self.changed.get(id(container), (None, container))[1]


def refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict | set):
        container.update(contents)
    else:
        container.extend(contents)


def explore(sizes: Sizes, run: Callable[[Path], None]) -> Iterator[Path]:
    """Every path, each after it has run. Their conditions split the declared sizes."""
    scripts: list[tuple[bool, ...]] = [()]
    for _ in range(_MOST_PATHS):
        path = Path(sizes, scripts.pop())
        run(path)
        yield path
        new = range(len(path.script), len(path.answers))
        scripts += [(*path.answers[:i], False) for i in new]
        if not scripts:
            return
    raise Refused("it has too many cases")
