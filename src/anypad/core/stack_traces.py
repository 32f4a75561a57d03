"""Read the files and lines from a stack that one of torch's exporters recorded as text."""

import re

# torch.export writes `File "path", line 3`, and torch.jit writes `path(3): function`.
_PYTHON_FRAME = re.compile(r'^[ \t]*File "(.+)", line (\d+)', re.MULTILINE)
_TORCHSCRIPT_FRAME = re.compile(r"^(.+)\((\d+)\): ", re.MULTILINE)


def frames_in(stack: str) -> list[tuple[str, int]]:
    """Innermost first. Python's stacks end with that frame, and TorchScript's begin with it."""
    frames = _PYTHON_FRAME.findall(stack)[::-1] + _TORCHSCRIPT_FRAME.findall(stack)
    return [(path, int(line)) for path, line in frames]
