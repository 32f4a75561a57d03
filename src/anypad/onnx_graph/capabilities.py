"""Tell `lowering.choose` which rewrites of a pad an ONNX target can run."""

from collections.abc import Callable, Iterator

import onnx_ir as ir

from anypad.lowering.target import Capabilities, Operator, Site, Verdict, worst
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.backend import Backend, has_run_time_widths, refused
from anypad.onnx_graph.reader import Spelling
from anypad.onnx_graph.versions import pad_version

_WRITTEN_AS: dict[Operator, str] = {"slice": "Slice", "repeat": "Expand"}
_FIRST_EXPAND, _FIRST_COMPUTED_SLICE = 8, 10


def capabilities_of(
    backend: Backend,
    site: Site,
    data: ir.Value,
    width_operators: frozenset[str],
    merged: Callable[[Site], Verdict],
    facts: Analysis,
) -> Capabilities:
    """`merged` judges a native Pad in this place, in front of the operators that read it."""
    # ONNX Runtime's optimiser drops an Expand to the length 0, once sizes are fixed.
    lacks: set[Operator] = {"empty repeat", "empty border"}
    # An Expand does not load where ONNX infers, wrongly, that its data is empty.
    if facts.opset < _FIRST_EXPAND or facts[data].disputed:
        lacks.add("repeat")
    operators = backend.operators(site)
    if operators is not None:
        lacks |= {name for name, op_type in _WRITTEN_AS.items() if op_type not in operators}
    spelling = Spelling(width_operators=width_operators, fixed_inputs=facts.fixed_inputs)

    def faults(part: Site) -> Iterator[Verdict]:
        needs_inputs = has_run_time_widths(part) or "int" in part.dtype
        if needs_inputs and pad_version(facts.opset).widths_attribute:
            yield refused("this opset pads only floats, by constant widths")
        yield from backend.faults(part, spelling, facts.opset)
        yield from backend.precautions(part)
        yield backend.behind(part, data)
        yield merged(part)

    return Capabilities(
        native=lambda part: worst(faults(part)),
        symbolic_slices=not backend.static_graph and facts.opset >= _FIRST_COMPUTED_SLICE,
        sliced_borders=not backend.static_graph,
        concat=facts.opset >= backend.first_concat,
        lacks=frozenset(lacks),
    )
