"""Find what no converter can mend: a size that capture froze, or a fill too large for fp16."""

import ast
import itertools
import linecache
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy
import torch

from anypad.capture import hooks
from anypad.capture.foreign_programs import read_program
from anypad.capture.programs import Captured, input_nodes
from anypad.capture.source_lines import is_users, user_frames, user_line
from anypad.lowering.report import Finding, Status
from anypad.sizes import symbols
from anypad.sizes.prover import Point
from anypad.targets.coreml.lengths import INT32_MAX
from anypad.targets.coreml.shapes import in_words
from anypad.targets.coreml.sizes import declared_ends, hull
from anypad.targets.coreml.torch_ops import LoweredPad

UNFREEZE = (
    "compute the widths with // and % and no branch, or call anypad.pad_to or anypad.pad_same"
)
SMALLER_FILL = "use -inf, a fill within 65504, or compute_precision=FLOAT32"
_FILL_POSITIONS = {"aten::pad": 3, "aten::constant_pad_nd": 2}


def overflowing_fills(captured: Any) -> Iterator[Finding]:
    """The pads of a trace or an export whose finite fill is infinite in fp16."""
    for fill, stack in _float_fills(captured):
        with np.errstate(over="ignore"):
            overflows = fill is not None and math.isfinite(fill) and np.isinf(np.float16(fill))
        if overflows:
            yield Finding(
                where="a fill",
                form=f"constant {fill}",
                status=Status.WRONG,
                reason=f"fp16 turns the fill {fill} into infinity; {SMALLER_FILL}",
                source=user_line(stack),
            )


def read_export(program: Any, inputs: Any) -> tuple[Captured, list[Point]]:
    """Read an export at the sizes that coremltools' `inputs` declare.

    If those are enumerated, each of them is returned too.
    """
    ends: dict[Any, list[tuple[int, int]]] = {}
    listed = False
    for node, entry in zip(input_nodes(program), hooks.pytree.tree_leaves(inputs), strict=False):
        shape = getattr(entry, "shape", None)
        listed |= hasattr(shape, "shapes")
        lengths = getattr(node.meta.get("val"), "shape", ())
        for length, options in zip(lengths, declared_ends(shape), strict=False):
            symbol = hooks.expr_of(length)
            if symbol.is_Symbol:
                ends.setdefault(symbol, options)
    ranges = {}
    for symbol, options in ends.items():
        low, high = hull(options)
        ranges[symbol] = low, (high if high < INT32_MAX else None)
    points = []
    if listed:
        for row in zip(*ends.values(), strict=False):
            points.append({symbol: low for symbol, (low, _) in zip(ends, row, strict=True)})
    return read_program(program, ranges=ranges), points


def broken_guards(captured: Captured, enumerated: list[Point]) -> Iterator[Finding]:
    """What an export assumed of its sizes, and Core ML will not check."""
    sizes = captured.sizes
    lows = {symbol: span.low for symbol, span in sizes.domain.spans.items()}
    for doubt in captured.guards.doubts():
        point = doubt.breaks_at
        if enumerated:
            point = next((p for p in enumerated if doubt.condition.subs(p) != sympy.true), None)
        if point:
            values = (node.meta.get("val") for node in input_nodes(captured.program))
            shapes = [x.shape for x in values if torch.is_tensor(x)]
            found = [tuple(sizes.read(n).subs(lows | point) for n in shape) for shape in shapes]
            condition, where = sizes.words(doubt.condition), in_words(tuple(found))
            yield frozen_by_export(f"the export holds only if {condition}, which fails at {where}")
        elif not enumerated:
            yield Finding(where="the export", form="", status=Status.UNKNOWN, reason=doubt.words)


def frozen_by_export(cause: str) -> Finding:
    return Finding(
        where="the export",
        form="a size that capture froze",
        status=Status.CONDITIONAL,
        reason=f"{cause}; narrow the sizes, or {UNFREEZE}",
    )


def frozen_roundings(traced: Any, pads: Sequence[LoweredPad]) -> Iterator[Finding]:
    """A trace keeps `ceil(n / s) * s - n` as `constant - n`, which is also a pad to one length.

    Only the source tells them apart.
    """
    if not any(_shrinks(width) for pad in pads for width in pad.site.spec.widths):
        return
    graph = traced.inlined_graph  # its nodes die with it
    stacks = [node.sourceRange() for node in graph.findAllNodes("aten::rsub")]
    frames = dict.fromkeys(frame for stack in stacks for frame in user_frames(stack)[:1])
    for source in dict.fromkeys(filter(None, itertools.starmap(_rounding_near, frames))):
        yield Finding(
            where="the trace",
            form="a size that capture froze",
            status=Status.CONDITIONAL,
            reason=f"a trace keeps ceil and floor at the example's value; {UNFREEZE}",
            source=source,
        )


def retrace(module: Any, arguments: tuple[Any, ...]) -> tuple[Any, list[str]]:
    """A trace of the module, or None, and the lines where a size becomes a Python value."""
    with hooks.exclusive(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            traced = torch.jit.trace(module, arguments, check_trace=False, strict=False)  # type: ignore[no-untyped-call]
        except Exception:  # the user's code; this is only a search for a hint
            traced = None
    lines = [
        f"{warning.filename}:{warning.lineno}"
        for warning in caught
        if "Converting a tensor to a Python" in str(warning.message) and is_users(warning.filename)
    ]
    return traced, list(dict.fromkeys(lines))


def _float_fills(captured: Any) -> Iterator[tuple[float | None, str | None]]:
    if isinstance(captured, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        graph: Any = captured.inlined_graph
        for kind, position in _FILL_POSITIONS.items():
            for node in graph.findAllNodes(kind):
                dtype = node.output().type().dtype()
                if dtype is None or dtype.is_floating_point:
                    yield list(node.inputs())[position].toIValue(), node.sourceRange()
    elif isinstance(captured, torch.export.ExportedProgram | torch.fx.GraphModule):
        for node in captured.graph.nodes:
            kind = node.target.name() if hasattr(node.target, "name") else ""
            if kind in _FILL_POSITIONS and node.meta["val"].is_floating_point():
                fill = [*node.args, node.kwargs.get("value"), None, None][_FILL_POSITIONS[kind]]
                yield fill if isinstance(fill, int | float) else None, node.meta.get("stack_trace")


def _shrinks(width: Any) -> bool:
    """Whether the width falls without end as a length grows."""
    return any(
        coefficient < 0 and len(factors) == 1 and symbols.operation(factors[0]) is None
        for coefficient, factors in symbols.terms(width)
    )


def _rounding_near(path: str, line: int) -> str:
    """The line of a call of `ceil` or `floor` in the function around this line."""
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:
        return ""
    for scope in ast.walk(tree):
        if not isinstance(scope, ast.FunctionDef | ast.Lambda):
            continue
        if not scope.lineno <= line <= (scope.end_lineno or 0):
            continue
        for call in ast.walk(scope):
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(("ceil", "floor")):
                return f"{path}:{call.lineno}"
    return ""
