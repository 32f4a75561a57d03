"""Compute a size's floats in float64, as Python does. torch's ONNX exporter uses float32."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18
from torch import fx

from anypad.capture import hooks

# IEEE 754 fixes the result of each of these, so every runtime gives Python's.
_OPERATORS: dict[Any, str] = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.neg: "Neg",
    torch.sym_min: "Min",
    torch.sym_max: "Max",
    torch.sym_float: "Identity",
    hooks.SYM_SQRT: "Sqrt",
    math.floor: "Floor",
    math.ceil: "Ceil",
    math.trunc: "Identity",
    round: "Round",
}


def _round(self: Any, ndigits: None = None) -> Any:
    return opset18.Cast(opset18.Round(self), to=ir.DataType.INT64)


def _sqrt(self: Any) -> Any:
    real: Any = opset18.Cast(self, to=ir.DataType.FLOAT)
    return opset18.Sqrt(real)


TRANSLATIONS: dict[Any, Any] = {round: _round, hooks.SYM_SQRT: _sqrt}
"""Translations for the operators above that the exporter lacks."""


def can_compute(rounding: fx.Node) -> bool:
    return all(
        node.target in _OPERATORS and (node.target is not round or node.args[1:] in ((), (None,)))
        for node in _float_steps(rounding)
    )


def compute_in_doubles(model: ir.Model, roundings: list[fx.Node]) -> None:
    """The model must not be optimised yet, so that its values still have the nodes' names."""
    values = ir.convenience.create_value_mapping(model.graph)
    for rounding in roundings:
        old, tape = values[rounding.name], ir.tape.Tape()
        result = tape.op("Cast", [_double(rounding, tape, values)], {"to": ir.DataType.INT64})
        result.shape, result.type = old.shape, old.type
        model.graph.insert_before(old.producer(), tape.nodes)  # type: ignore[arg-type]
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        values[rounding.name] = result


def _double(node: fx.Node, tape: Any, values: dict[str, ir.Value]) -> Any:
    operands = []
    for operand in node.args[:1] if node.target is round else node.args:
        if not isinstance(operand, fx.Node):
            number = ir.tensor(np.array(operand, np.float64))
            operands.append(tape.op("Constant", [], {"value": number}))
        elif _is_float(operand):
            operands.append(_double(operand, tape, values))
        else:
            operands.append(tape.op("Cast", [values[operand.name]], {"to": ir.DataType.DOUBLE}))
    if node.target is operator.truediv and node.args[0] == 1:
        # ONNX Runtime would turn `1 / a * b` into `b / a`.
        return tape.op("Reciprocal", operands[1:])
    return tape.op(_OPERATORS[node.target], operands)


def _float_steps(node: fx.Node) -> Iterator[fx.Node]:
    yield node
    for operand in filter(_is_float, node.all_input_nodes):
        yield from _float_steps(operand)


def _is_float(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymFloat)
