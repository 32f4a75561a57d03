"""The one table from an operator's name to its rule. The files in `rules` fill it."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from anypad.program.masking.builder import Builder
from anypad.program.masking.values import Call

Rule: TypeAlias = Callable[[Builder, Call], Any]
"""Writes a call on padded data. Returns a `Value`, or a list of them."""
Inverse: TypeAlias = Callable[[Builder, Call, Any], Any]
"""Takes the call that made a view and the view's new value, and gives that of its base."""
_Function = TypeVar("_Function", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}
INVERSES: dict[str, Inverse] = {}
REWRITES: dict[str, Callable[..., Any]] = {}
"""For one sample, the operator in terms of others. It is used where no rule applies."""


def _entry(table: dict[str, Any], names: str) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        for name in names.split():
            assert name not in table, name
            table[name] = function
        return function

    return add


def rule(names: str) -> Callable[[_Function], _Function]:
    return _entry(RULES, names)


def inverse(names: str) -> Callable[[_Function], _Function]:
    return _entry(INVERSES, names)


def rewrite(names: str) -> Callable[[_Function], _Function]:
    return _entry(REWRITES, names)
