"""Lines of the user's code: the one that runs now, and those that torch recorded."""

import inspect
import re
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType

import numpy
import sympy
import torch

from anypad.capture.hooks import EXPORTERS

# torch.export writes `File "path", line 3`, and torch.jit writes `path(3): function`.
_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)|^(.+)\((\d+)\): ', re.MULTILINE)
_LIBRARIES = [Path(__file__).parent.parent, *(Path(m.__path__[0]) for m in (torch, numpy, sympy))]
_LAYERS = str(Path(torch.nn.__path__[0]))
_ASKING = ("sym_node.py", "symbolic_shapes.py", "guards.py")


@cache
def is_users(path: str) -> bool:
    """Whether a file belongs to the model, and not to Python or to what runs the model."""
    standard = path.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    if standard and not re.search(r"(site|dist)-packages", path):
        return False
    return not any(Path(path).is_relative_to(library) for library in _LIBRARIES)


def callers() -> list[FrameType]:
    """The stack, innermost first."""
    frames, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        frames.append(frame)
    return frames


def model_frames() -> Iterator[FrameType]:
    """Those of the model's own code within the capture, innermost first."""
    for frame in callers():
        if is_users(path := frame.f_code.co_filename) and not path.startswith("<eval_with_key>"):
            yield frame
        elif frame.f_globals.get("__name__", "").startswith(EXPORTERS):
            return


def current_line() -> str:
    """The innermost line of the model. While a graph is traced again, that of its node."""
    for frame in model_frames():
        # That is the function in which torch checks a program's guards again.
        if (frame.f_code.co_filename, frame.f_code.co_name) != ("<string>", "_"):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return user_line(torch.fx.traceback.get_current_meta().get("stack_trace"))


def is_layer(frames: list[FrameType]) -> bool:
    """Whether it is the Python of `torch.nn` that asks, whose branches pick other operators."""
    names = ((frame.f_code.co_filename, frame.f_code.co_name) for frame in frames)
    asking = (path for path, name in names if not path.endswith(_ASKING) and name != "__bool__")
    return next(asking, "").startswith(_LAYERS)


def user_frames(stack: str | None) -> list[tuple[str, int]]:
    """The frames outside torch and anypad, innermost first."""
    matches = list(_FRAME.finditer(stack or ""))
    if matches and matches[0][1]:
        matches.reverse()
    frames = [(match[1] or match[3], int(match[2] or match[4])) for match in matches]
    return [frame for frame in frames if is_users(frame[0])]


def user_line(stack: str | None) -> str:
    return next((f"{path}:{line}" for path, line in user_frames(stack)), "")
