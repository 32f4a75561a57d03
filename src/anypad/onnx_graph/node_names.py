"""Name a node for a report, and find the line of the user's code that it came from."""

import re

import onnx_ir as ir

_PYTHON_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_TORCHSCRIPT_FRAME = re.compile(r"^([^\n()]+)\((\d+)\): ", re.MULTILINE)
_LIBRARY_CODE = re.compile(
    r"[/\\](torch|anypad)[/\\](nn|onnx|jit|_\w+|arrays|lowering|compat|torch|api)\b"
)
_LONGEST_TRACE = 20_000


def name_of(node: ir.Node) -> str:
    return node.name or next((value.name for value in node.outputs), None) or "unnamed"


def source_of(node: ir.Node) -> str:
    """The innermost line of the user's code, from either of torch's exporters."""
    trace = node.metadata_props.get("pkg.torch.onnx.stack_trace") or node.doc_string or ""
    trace = trace[-_LONGEST_TRACE:]
    # Python's stacks end with the innermost frame, and TorchScript's begin with it.
    frames = [*reversed(_PYTHON_FRAME.findall(trace)), *_TORCHSCRIPT_FRAME.findall(trace)]
    if not frames:
        return ""
    users = [(path, line) for path, line in frames if not _LIBRARY_CODE.search(path)]
    path, line = (users or frames)[0]
    return f"{path}:{line}"
