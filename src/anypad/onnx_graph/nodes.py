"""Ask an onnx-ir node for its name, its subgraphs and the user's line, and whether it pads."""

import re
from collections.abc import Iterator

import onnx_ir as ir

from anypad.core.stack_traces import frames_in
from anypad.onnx_graph.analysis import windows

_LIBRARY_CODE = re.compile(
    r"[/\\](torch|anypad)[/\\](nn|onnx|jit|_\w+|arrays|lowering|compat|torch|api)\b"
)
_LONGEST_TRACE = 20_000


def name_of(node: ir.Node) -> str:
    return node.name or next((value.name for value in node.outputs), None) or "unnamed"


def source_of(node: ir.Node) -> str:
    """The innermost line of the user's code, from either of torch's exporters."""
    trace = node.metadata_props.get("pkg.torch.onnx.stack_trace") or node.doc_string or ""
    frames = frames_in(trace[-_LONGEST_TRACE:])
    if not frames:
        return ""
    users = [(path, line) for path, line in frames if not _LIBRARY_CODE.search(path)]
    path, line = (users or frames)[0]
    return f"{path}:{line}"


def is_pad(node: ir.Node) -> bool:
    return node.op_type == "Pad" and node.domain == ""


def has_padding(node: ir.Node) -> bool:
    return is_pad(node) or windows.is_window(node)


def bodies(node: ir.Node) -> Iterator[ir.Graph]:
    """The subgraphs of a node such as If or Loop."""
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            yield from attribute.as_graphs()
