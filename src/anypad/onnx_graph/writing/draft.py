"""Collect new nodes and constants before they are put into a graph."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

COMPLETE_OPSET = 11
"""From this opset on, every operator of a rewrite exists."""


class Inexpressible(Exception):
    """The model's opset, or the target, lacks an operator that the rewrite needs."""


class Draft:
    def __init__(
        self, opset: int, first_concat: int = 1, operators: Container[str] | None = None
    ) -> None:
        """`operators` are those that the target has, or None if it has all."""
        self.opset, self._first_concat, self._operators = opset, first_concat, operators
        self.nodes: list[ir.Node] = []
        self.constants: dict[tuple[object, ...], ir.Value] = {}
        self._outputs: dict[tuple[object, ...], ir.Value] = {}

    def has(self, op_type: str, since: int = 1) -> bool:
        return self.opset >= since and (self._operators is None or op_type in self._operators)

    def op(
        self, op_type: str, *inputs: ir.Value | None, since: int = 1, **attributes: Any
    ) -> ir.Value:
        if self.opset < since:
            raise Inexpressible(f"a rewrite needs {op_type}; export at opset {since} or later")
        if not self.has(op_type):
            raise Inexpressible(f"a rewrite needs {op_type}, which the target lacks for this data")
        key = (op_type, inputs, repr(attributes))
        if key not in self._outputs:
            self.nodes.append(ir.node(op_type, inputs, attributes))
            self._outputs[key] = self.nodes[-1].outputs[0]
        return self._outputs[key]

    def variant(
        self, old: ir.Node, inputs: Sequence[ir.Value | None], attributes: Any, outputs: int
    ) -> list[ir.Value]:
        """An operator that the model has already, with other operands and attributes."""
        self.nodes.append(ir.node(old.op_type, inputs, attributes, num_outputs=outputs))
        return list(self.nodes[-1].outputs)

    def constant(self, value: Any, dtype: Any = np.int64) -> ir.Value:
        array = np.array(value, dtype)
        data = repr(array.tolist()) if array.dtype.kind == "S" else array.tobytes()
        key = (array.dtype.name, array.shape, data)
        if key not in self.constants:
            tensor = ir.StringTensor(array) if array.dtype.kind == "S" else ir.Tensor(array)
            self.constants[key] = ir.Value(const_value=tensor)
        return self.constants[key]

    def unsqueeze(self, x: ir.Value) -> ir.Value:
        return self._on_first_axis("Unsqueeze", x)

    def squeeze(self, x: ir.Value) -> ir.Value:
        return self._on_first_axis("Squeeze", x)

    def slice(self, x: ir.Value, starts: list[int], ends: list[int], axes: list[int]) -> ir.Value:
        if self.opset < 10:
            return self.op("Slice", x, starts=starts, ends=ends, axes=axes)
        return self.op("Slice", x, *map(self.constant, (starts, ends, axes)))

    def concat(self, parts: Sequence[ir.Value], axis: int) -> ir.Value:
        if len(parts) == 1:
            return parts[0]
        return self.op("Concat", *parts, since=self._first_concat, axis=axis)

    def discard(self) -> None:
        for node in self.nodes:
            for i in range(len(node.inputs)):
                node.replace_input_with(i, None)

    def _on_first_axis(self, op_type: str, x: ir.Value) -> ir.Value:
        if self.opset < 13:
            return self.op(op_type, x, axes=[0])
        return self.op(op_type, x, self.constant([0]))
