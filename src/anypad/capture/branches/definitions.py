"""Find a function's syntax tree, if its source can be read and is what really runs."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

# These depend on what surrounds a function, as in a notebook, and not on what it does.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}


@dataclass(frozen=True)
class Definition:
    node: ast.FunctionDef | ast.Lambda
    owner: str
    """The class whose private names it uses, if any."""


def definition_of(function: FunctionType) -> Definition | None:
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    for compiled, found in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        if compiled == code or _outline(compiled) == _outline(code):
            return found
    return None


def codes_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from codes_in(inner)


@lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], list[tuple[CodeType, Definition]]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            module = compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    nodes: dict[tuple[str, int], list[Definition]] = {}
    pending: list[tuple[ast.AST, str]] = [(tree, "")]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            nodes.setdefault((node.name, first), []).append(Definition(node, owner))
        elif isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).append(Definition(node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += ((child, owner) for child in ast.iter_child_nodes(node))
    found: dict[tuple[str, int], list[tuple[CodeType, Definition]]] = {}
    for code in codes_in(module):
        key = code.co_name, code.co_firstlineno
        own = nodes.get(key, [])
        if len(own) > 1:  # lambdas on one line
            own = [each for each in own if _spans(each.node.body, code)]
        if len(own) == 1:
            found.setdefault(key, []).append((code, own[0]))
    return found


def _spans(body: Any, code: CodeType) -> bool:
    whole = body.lineno, body.end_lineno, body.col_offset, body.end_col_offset
    return whole in set(code.co_positions())


def _outline(code: CodeType) -> list[Any]:
    """What the code does, without the details that depend on how it was compiled."""
    outline: list[Any] = [code.co_varnames, code.co_freevars]
    for step in dis.get_instructions(code):
        if step.opname not in _INCIDENTAL:
            value = None if step.opcode in dis.hasjrel else step.argval
            value = _outline(value) if isinstance(value, CodeType) else (type(value), value)
            line = step.positions and step.positions.lineno
            outline.append((step.opname.replace("METHOD", "ATTR"), value, line))
    return outline
