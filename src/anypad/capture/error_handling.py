"""Read from the running code's source how it treats errors: asserts, handlers and messages."""

import ast
import itertools
import linecache
import re
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

from anypad.capture import source_lines

_MESSAGE_FUNCTIONS = re.compile(
    r"p?print|warn\w*|debug|info|error|critical|exception|log|record_function"
    r"|(\w*_)?(check|assert)(_\w+)?"
)


def is_asserted(frame: FrameType) -> bool:
    """Whether the frame is in an `assert` that fails if any question in it goes the other way."""
    return any(isinstance(node, ast.Assert) and needs_all(node.test) for node in _around(frame))


def needs_all(test: ast.expr) -> bool:
    """Whether a test is true only if each comparison in it is."""
    if isinstance(test, ast.BoolOp):
        return isinstance(test.op, ast.And) and all(map(needs_all, test.values))
    return not any(map(_has_alternatives, ast.walk(test)))


def may_be_caught() -> bool:
    """Whether the model could go on after an error that is raised here."""
    for frame in source_lines.model_frames():
        if _tree(frame.f_code.co_filename) is None:
            return True
        if any(_recovers(node, frame.f_lineno) for node in _around(frame)):
            return True
    return False


def handler_recovers(handler: ast.ExceptHandler) -> bool:
    """Whether the code can go on after this `except`, which else only raises again."""
    jumps = (isinstance(each, ast.Return | ast.Continue | ast.Break) for each in ast.walk(handler))
    return not isinstance(handler.body[-1], ast.Raise) or any(jumps)


def is_in_message(frame: FrameType) -> bool:
    """Whether the frame is building text that is only ever logged, printed or raised."""
    tree = _tree(frame.f_code.co_filename)
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    line, _, column, _ = next(positions)
    if tree is None or line is None:
        return False
    return any(_contains(node, line, column or 0) for node in _messages(tree))


@lru_cache(maxsize=64)
def _messages(tree: ast.Module) -> list[ast.AST]:
    found = [message for node in ast.walk(tree) for message in _message_parts(node)]
    in_message = {part for message in found for part in ast.walk(message)}
    for function in ast.walk(tree):
        if not isinstance(function, ast.FunctionDef):
            continue
        nodes = list(ast.walk(function))
        read_elsewhere = {
            node.id
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
            if node not in in_message
        }
        for node in nodes:
            if isinstance(node, ast.Global | ast.Nonlocal):
                read_elsewhere.update(node.names)
        for node in nodes:
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.JoinedStr):
                names = (
                    target.id if isinstance(target, ast.Name) else "" for target in node.targets
                )
                if all(name and name not in read_elsewhere for name in names):
                    found.append(node.value)
    return found


def _message_parts(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.Raise):
        return [node]
    if isinstance(node, ast.Assert):
        return [node.msg] if node.msg else []
    if isinstance(node, ast.Expr | ast.withitem):
        call = node.value if isinstance(node, ast.Expr) else node.context_expr
        if isinstance(call, ast.Call):
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
            return [call] if _MESSAGE_FUNCTIONS.fullmatch(str(name)) else []
    return []


def _contains(node: ast.AST, line: int, column: int) -> bool:
    assert isinstance(node, ast.stmt | ast.expr)
    end = node.end_lineno or node.lineno, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= (line, column) <= end


def _has_alternatives(node: ast.AST) -> bool:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return any(isinstance(part, ast.Compare | ast.Call) for part in ast.walk(node))
    if isinstance(node, ast.Compare):  # Two shapes can differ on any axis.
        differs = ast.NotEq in map(type, node.ops) and type(node.comparators[0]) is not ast.Constant
        return differs or any(isinstance(op, ast.In | ast.NotIn) for op in node.ops)
    return isinstance(node, ast.BoolOp | ast.IfExp) or getattr(node, "id", "") == "any"


def _recovers(node: ast.stmt, line: int) -> bool:
    if isinstance(node, ast.With):
        return any("suppress" in ast.unparse(item) for item in node.items)
    if not isinstance(node, ast.Try) or line > (node.body[-1].end_lineno or line):
        return False
    finally_returns = any(isinstance(each, ast.Return) for each in node.finalbody)
    return finally_returns or any(map(handler_recovers, node.handlers))


def _around(frame: FrameType) -> Iterator[ast.stmt]:
    """Each `assert`, `try` and `with` that holds the frame's line."""
    tree = _tree(frame.f_code.co_filename)
    for node in _statements(tree) if tree else ():
        if node.lineno <= frame.f_lineno <= (node.end_lineno or node.lineno):
            yield node


@lru_cache(maxsize=64)
def _statements(tree: ast.Module) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Assert | ast.Try | ast.With)]


def _tree(path: str) -> ast.Module | None:
    """The syntax tree of a file, or None if the source cannot be read."""
    text = "".join(linecache.getlines(path))
    return _parsed(text) if text else None


@lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except SyntaxError:  # The file has changed since it was imported.
        return None
