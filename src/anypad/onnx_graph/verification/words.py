"""What was tried, in plain words."""

from collections.abc import Iterable, Sequence

import numpy as np
from onnx import NodeProto

from anypad.onnx_graph.reference.graphs import attributes
from anypad.onnx_graph.reference.pad import Call
from anypad.onnx_graph.verification.trials import Trial


def form(node: NodeProto, calls: Sequence[Call]) -> str:
    """Such as `reflect: axis 2 by (6, 0 to 3)`: the widths that the runs showed."""
    mode = attributes(node).get("mode", b"constant")
    mode = mode.decode(errors="replace") if isinstance(mode, bytes) else "unknown mode"
    if node.op_type != "Pad":
        mode = node.op_type
    sides = []
    for axis in sorted({pad.axis for call in calls for pad in call.spec.active}):
        pads = [pad for call in calls for pad in call.spec.axes if pad.axis == axis]
        before, after = _span(p.before for p in pads), _span(p.after for p in pads)
        sides.append(f"axis {axis} by ({before}, {after})")
    if sides or not calls:
        return f"{mode}: {', '.join(sides)}" if sides else mode
    return "no padding" if node.op_type == "Pad" else f"{mode}: no padding"


def tried(trials: Sequence[Trial], made_up: bool) -> str:
    spans = [f"{name} = {_span(t.sizes[name] for t in trials)}" for name in trials[0].sizes]
    count = f"{len(trials)} {'made-up' if made_up else 'given'} input{'s' * (len(trials) > 1)}"
    return f"Tried {count}{': ' if spans else ''}{', '.join(spans)}."


def compared(trials: Sequence[Trial]) -> str:
    count = len(
        {
            tuple(np.shape(x) for x in trial.feed.values() if not isinstance(x, list))
            for trial in trials
        }
    )
    return f"Compared with what the original ONNX file means, at {count} size{'s' * (count > 1)}."


def at(label: str) -> str:
    return f" at {label}" if label else ""


def _span(values: Iterable[int]) -> str:
    ordered = sorted(set(values))
    return f"{ordered[0]} to {ordered[-1]}" if len(ordered) > 1 else str(ordered[0])
