"""Find the line of the user's code that runs now, or that torch recorded for a node."""

import inspect
import linecache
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
from anypad.core.stack_traces import frames_in

_LIBRARIES = [Path(__file__).parent.parent, *(Path(m.__path__[0]) for m in (torch, numpy, sympy))]
_LAYERS = str(Path(torch.nn.__path__[0]))
_BRANCHES = str(Path(__file__).parent / "branches")
_FILES_THAT_ANSWER = ("sym_node.py", "symbolic_shapes.py", "assumptions.py")


@cache
def is_users(path: str) -> bool:
    """Whether a file belongs to the model, and not to Python or to what runs the model."""
    if _is_standard(path) or path.startswith("<eval_with_key>"):
        return False
    return not any(Path(path).is_relative_to(library) for library in _LIBRARIES)


def is_users_frame(frame: FrameType) -> bool:
    return is_users(frame.f_code.co_filename) and not _is_generated(frame)


def stands_in_for_python(frame: FrameType) -> bool:
    """Whether it is anypad's own version of a builtin, a lookup or a call."""
    return frame.f_code.co_filename.startswith(_BRANCHES)


def is_run_by_model(frame: FrameType) -> bool:
    """Whether the model's code led to this frame, and not a library that torch or SymPy uses."""
    caller = frame.f_back
    while caller is not None:
        path = caller.f_code.co_filename
        if not is_users(path) and not _is_standard(path):
            return is_users_frame(frame) and path.startswith((_BRANCHES, _LAYERS))
        caller = caller.f_back
    return False


def direct_caller(frame: FrameType | None) -> FrameType | None:
    """The model's frame that made a call, itself or through the standard library."""
    while frame is not None and (_is_standard(frame.f_code.co_filename) or _is_generated(frame)):
        frame = frame.f_back
    return frame if frame is not None and is_users_frame(frame) else None


def callers() -> list[FrameType]:
    """The stack, innermost first."""
    frames = []
    frame = inspect.currentframe()
    while frame is not None and frame.f_back is not None:
        frame = frame.f_back
        frames.append(frame)
    return frames


def model_frames() -> Iterator[FrameType]:
    """The frames of the model's own code within the capture, innermost first."""
    for frame in callers():
        if is_users_frame(frame):
            yield frame
        elif frame.f_globals.get("__name__", "").startswith(EXPORTERS):
            return


def current_line() -> str:
    """The innermost line of the model. While a graph is traced again, that of its node."""
    for frame in model_frames():
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return retraced_line()


def retraced_line() -> str:
    """The line of the node that a converter runs. Its own frames would pass for the model's."""
    for frame in callers():
        if frame.f_code is torch.fx.Interpreter.run_node.__code__:
            return line_of(frame.f_locals["n"])
    return user_line(torch.fx.traceback.get_current_meta().get("stack_trace"))


def forward_line(module: torch.nn.Module) -> str:
    """Where the first `forward` of the user's own begins, for what has no line of its own."""
    for each in module.modules():
        code = getattr(inspect.unwrap(type(each).forward), "__code__", None)
        if code is not None and is_users(code.co_filename):
            return f"{code.co_filename}:{code.co_firstlineno}"
    return ""


def layer_line(frames: list[FrameType]) -> str | None:
    """The source line, if it is the Python of `torch.nn` that asks. Its branches pick operators."""
    for frame in frames:
        path = frame.f_code.co_filename
        if not path.endswith(_FILES_THAT_ANSWER) and frame.f_code.co_name != "__bool__":
            return linecache.getline(path, frame.f_lineno) if path.startswith(_LAYERS) else None
    return None


def user_frames(stack: str | None) -> list[tuple[str, int]]:
    """The files and lines of a recorded stack that are the user's, innermost first."""
    users = [(path, line) for path, line in frames_in(stack or "") if is_users(path)]
    in_files = [(path, line) for path, line in users if path != "<string>"]
    return in_files or users


def user_line(stack: str | None) -> str:
    return next((f"{path}:{line}" for path, line in user_frames(stack)), "")


def line_of(node: torch.fx.Node) -> str:
    """The user's `file:line` that a node came from, or "" if torch recorded none."""
    return user_line(node.meta.get("stack_trace"))


@cache
def _is_standard(path: str) -> bool:
    in_python = path.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    return in_python and not re.search(r"(site|dist)-packages", path)


def is_checking_guards() -> bool:
    """Whether the function runs in which an exported program checks its inputs' sizes."""
    codes = (frame.f_code for frame in callers())
    return any((code.co_filename, code.co_name) == ("<string>", "_") for code in codes)


def _is_generated(frame: FrameType) -> bool:
    """Whether the code is generated, as a dataclass's methods and torch's guards are."""
    code = frame.f_code
    if code.co_filename != "<string>":
        return False
    evaluates_guard = code.co_name in ("_", "<module>") and "L" in frame.f_globals | frame.f_locals
    return evaluates_guard or code.co_name == "_" or code.co_name.startswith("__")
