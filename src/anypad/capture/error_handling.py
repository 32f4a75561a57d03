"""Whether a condition that fails would stop the model, by the source of the running code."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

from anypad.capture import source_lines


def is_asserted(frame: FrameType) -> bool:
    """Whether the frame is in an `assert` that fails if any question in it goes the other way."""
    return any(isinstance(node, ast.Assert) and needs_all(node.test) for node in _around(frame))


def needs_all(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return isinstance(test.op, ast.And) and all(map(needs_all, test.values))
    return not any(map(_has_alternatives, ast.walk(test)))


def may_be_caught() -> bool:
    """Whether the model could go on after an error that is raised here."""
    for frame in source_lines.model_frames():
        if _statements(frame.f_code.co_filename) is None or any(
            _recovers(node, frame.f_lineno) for node in _around(frame)
        ):
            return True
    return False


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
    return any(
        not isinstance(handler.body[-1], ast.Raise)
        or any(
            isinstance(each, ast.Return | ast.Continue | ast.Break) for each in ast.walk(handler)
        )
        for handler in node.handlers
    )


def _around(frame: FrameType) -> Iterator[ast.stmt]:
    for node in _statements(frame.f_code.co_filename) or ():
        if node.lineno <= frame.f_lineno <= (node.end_lineno or node.lineno):
            yield node


def _statements(path: str) -> list[ast.stmt] | None:
    """None if the source cannot be read."""
    return _parsed(text) if (text := "".join(linecache.getlines(path))) else None


@lru_cache(maxsize=64)
def _parsed(text: str) -> list[ast.stmt] | None:
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:  # The file has changed since it was imported.
        return None
    return [node for node in nodes if isinstance(node, ast.Assert | ast.Try | ast.With)]
