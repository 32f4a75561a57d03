"""What an ONNX target can do with the pads that anypad writes, in the terms of `choose`."""

from collections.abc import Callable, Iterator

import onnx_ir as ir

from anypad.lowering.target import Operator, Site, Target, Verdict, worst
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.backend import Backend, has_run_time_widths, refused
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.versions import pad_version

_WRITTEN_AS: dict[Operator, str] = {"slice": "Slice", "repeat": "Expand"}


def ladder_for(
    site: Site,
    data: ir.Value,
    computed: frozenset[str],
    merged: Callable[[Site], Verdict],
    facts: Analysis,
    backend: Backend,
) -> Target:
    """`computed` are the operators that give the widths. `merged` speaks of the next operator."""
    # ONNX Runtime's optimiser drops an Expand to the length 0, once sizes are fixed.
    lacks: set[Operator] = {"empty repeat", "empty border"}
    # An Expand does not load where ONNX infers, wrongly, that its data is empty.
    if facts.opset < 8 or facts[data].disputed:
        lacks.add("repeat")
    if (operators := backend.operators(site)) is not None:
        lacks |= {name for name, op_type in _WRITTEN_AS.items() if op_type not in operators}

    def faults(part: Site) -> Iterator[Verdict]:
        if pad_version(facts.opset).widths_attribute and (
            has_run_time_widths(part) or "int" in part.dtype
        ):
            yield refused("this opset pads only floats, by constant widths")
        yield from backend.faults(part, Spelling(width_operators=computed), facts.opset)
        yield from backend.precautions(part)
        yield merged(part)

    return Target(
        lambda part: worst(faults(part)),
        symbolic_slices=not backend.static_graph and facts.opset >= 10,
        sliced_borders=not backend.static_graph,
        concat=facts.opset >= backend.first_concat,
        lacks=frozenset(lacks),
    )
