"""Read each `--arg` into the value that the function which builds the module expects."""

import ast
import inspect
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from anypad.core.errors import PadError, brief

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def read_arguments(
    texts: Sequence[str], builder: Callable[..., Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The positional arguments, and the keywords."""
    parameters = _parameters_of(builder)
    by_position = iter(parameters.values())
    positional, keywords = [], {}
    for text in texts:
        key, equals, rest = text.partition("=")
        key = key.strip()
        if key.replace("-", "_") in parameters:
            key = key.replace("-", "_")
        if not (equals and key.isidentifier()):
            positional.append(_value(text, next(by_position, None)))
        elif key in keywords:
            raise PadError(f"--arg gives {brief(key)} twice; keep one")
        else:
            keywords[key] = _value(rest, parameters.get(key))
    return positional, keywords


def _parameters_of(builder: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(builder).parameters)
    except (TypeError, ValueError):  # a built-in function
        return {}


def _value(text: str, parameter: inspect.Parameter | None) -> Any:
    text = text.strip()
    try:
        return ast.literal_eval(_WithConstants().visit(ast.parse(text, mode="eval")))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return _word(text, parameter)


def _word(text: str, parameter: inspect.Parameter | None) -> Any:
    """Text that is no literal. Python would take any such text for true."""
    is_switch = text.lower() in _SWITCHES
    if _takes(parameter, bool):
        if not is_switch:
            raise PadError(f"--arg gives {brief(text)} for a flag; write true or false")
        return _SWITCHES[text.lower()]
    if is_switch and not _takes(parameter, str):
        raise PadError(
            f"--arg {brief(text)} may be a flag or a word; write true or false, or \"'{text}'\""
        )
    return os.path.expanduser(text) if text.startswith("~/") else text


def _takes(parameter: inspect.Parameter | None, kind: type) -> bool:
    if parameter is None:
        return False
    if parameter.annotation is not inspect.Parameter.empty:
        choices = inspect.formatannotation(parameter.annotation).strip("'")
        choices = choices.removeprefix("Optional[").removesuffix("]")
        return set(choices.split(" | ")) - {"None"} == {kind.__name__}
    return type(parameter.default) is kind


class _WithConstants(ast.NodeTransformer):
    """Reads `true`, `FALSE` or `null` as the constant, also inside a list or a dict."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        word = node.id.lower()
        return ast.Constant(_CONSTANTS[word]) if word in _CONSTANTS else node
