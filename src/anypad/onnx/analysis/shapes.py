"""Lengths that ONNX's own inference gives up on as soon as an axis is symbolic.

They carry a stated range deep into a model. A rule gives an expression only where it is exact.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from anypad.core.reals import NotUnderstood
from anypad.core.sizes import Size, is_known, is_zero
from anypad.core.symbols import SYMBOLS
from anypad.onnx.analysis.facts import Fact
from anypad.onnx.analysis.folding import integers, slice_ranges
from anypad.onnx.analysis.scalars import ELEMENTWISE

Lengths: TypeAlias = dict[int, Size]
"""The length of each axis of the first output that a rule knows."""
Inputs: TypeAlias = Sequence[Fact | None]
_most, _least, _proves = SYMBOLS.maximum, SYMBOLS.minimum, SYMBOLS.proves
# Exporters write "to the end" as the largest integer of 32 or 64 bits.
_FAR = 2**31 - 1


def known_lengths(node: ir.Node, inputs: Inputs) -> Lengths:
    rule = _RULES.get(node.op_type)
    try:
        return {} if rule is None else rule(node, inputs)
    except (NotUnderstood, ArithmeticError, IndexError, ValueError):
        return {}


def disputed_axes(node: ir.Node, inputs: Inputs, inferred: Sequence[Size | None]) -> list[int]:
    """The axes on which a runtime may give another length than ONNX's inference does."""
    get = node.attributes.get_ints
    with contextlib.suppress(NotUnderstood, IndexError, TypeError, ValueError):
        if node.op_type == "Resize":
            scales = inputs[1 if len(inputs) == 2 else 2]
            if scales is None or scales.constant is None:
                return []
            # Runtimes multiply in float32, where 10 * 0.7 is 7. The inference makes it 6.
            return [
                axis % len(inferred)
                for axis, scale in zip(
                    get("axes") or itertools.count(), scales.constant, strict=False
                )
                if is_known(length := _shape(inputs[0])[axis])
                and int(np.float32(length) * scale) != inferred[axis]
            ]
        if node.op_type == "Slice":
            # Going backward, ONNX Runtime takes "to the end" for the start of the axis.
            backward = (each for each in slice_ranges(node, inputs) if each[3] < 0)
            return [axis % len(inferred) for axis, _, stop, _ in backward if _proves(_FAR, stop)]
        dilated = node.op_type.endswith("Pool") and max(get("dilations") or [1]) > 1
        uneven = dilated or any(get("output_padding") or ())
        same = uneven and node.attributes.get_string("auto_pad", "").startswith("SAME")
        if same or node.attributes.get_int("ceil_mode"):
            return list(range(2, len(inferred)))
    return []


def _shape(fact: Fact | None) -> tuple[Size, ...]:
    if fact is None or fact.shape is None:
        raise NotUnderstood
    return fact.shape


def _windows(node: ir.Node, inputs: Inputs) -> Lengths:
    lengths, get = _shape(inputs[0])[2:], node.attributes.get_ints
    count, style = len(lengths), node.attributes.get_string("auto_pad", "NOTSET")
    weights = 3 if node.op_type == "QLinearConv" else 1
    kernel = get("kernel_shape") or _shape(inputs[weights])[2:]
    pads = (get("pads") if style == "NOTSET" else None) or [0] * 2 * count
    strides, dilations = get("strides") or [1] * count, get("dilations") or [1] * count
    if not is_known(*kernel) or get("output_shape"):
        raise NotUnderstood
    result = {}
    for i, length in enumerate(lengths):
        slack = pads[i] + pads[i + count] - (kernel[i] - 1) * dilations[i] - 1
        if node.op_type != "ConvTranspose":
            result[i + 2] = (length + (-1 if style.startswith("SAME") else slack)) // strides[i] + 1
        elif not style.startswith("SAME"):
            extra = (get("output_padding") or [0] * count)[i]
            result[i + 2] = (length - 1) * strides[i] - slack + extra
    return result


def _slice(node: ir.Node, inputs: Inputs) -> Lengths:
    shape = _shape(inputs[0])
    result = dict(enumerate(shape))
    for axis, start, stop, step in slice_ranges(node, inputs):
        length = result.pop(range(len(shape))[axis])
        ends = _position(start, length), _position(stop, length)
        if step > 0 and ends[0] is not None and ends[1] is not None:
            result[axis % len(shape)] = -(-_most(ends[1] - ends[0], 0) // step)
        elif step == -1 and is_known(start, stop) and start == -1 and stop <= -_FAR:
            result[axis % len(shape)] = length
    return result


def _position(index: Size, length: Size) -> Size | None:
    if _proves(_FAR, index):
        return length
    if _proves(0, index):
        return _least(index, length)
    return _most(index + length, 0) if _proves(index, -1) else None


def _concat(node: ir.Node, inputs: Inputs) -> Lengths:
    axis = node.attributes.get_int("axis", 1) % len(_shape(inputs[0]))
    return {axis: sum(_shape(fact)[axis] for fact in inputs)}


def _reshape(node: ir.Node, inputs: Inputs) -> Lengths:
    copies = not node.attributes.get_int("allowzero")
    return {
        axis: _shape(inputs[0])[axis] if is_zero(length) and copies else length
        for axis, length in enumerate(integers(node, inputs, 1, "shape"))
        if is_zero(length) or _proves(1, length)
    }


def _range(node: ir.Node, inputs: Inputs) -> Lengths:
    (start,), (stop,), (step,) = (integers(node, inputs, i, "") for i in range(3))
    if not isinstance(step, int) or step <= 0:
        raise NotUnderstood
    return {0: -(-_most(stop - start, 0) // step)}


def _broadcast(shapes: Sequence[Sequence[Size]]) -> Lengths:
    rank, result = max(map(len, shapes)), {}
    for back in range(1, rank + 1):
        lengths = {shape[-back] for shape in shapes if len(shape) >= back} - {1}
        if len(lengths) < 2:
            result[rank - back] = next(iter(lengths), 1)
        elif all(_proves(1, length) for length in lengths):
            result[rank - back] = reduce(_most, lengths)
    return result


def _elementwise(node: ir.Node, inputs: Inputs) -> Lengths:
    return {} if "axis" in node.attributes else _broadcast([_shape(fact) for fact in inputs])


_WINDOWED = ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose", "MaxPool", "AveragePool")
_RULES: dict[str, Callable[[ir.Node, Inputs], Lengths]] = {
    **dict.fromkeys(_WINDOWED, _windows),
    **dict.fromkeys((*ELEMENTWISE, "Pow", "Sum", "Mod"), _elementwise),
    "Slice": _slice,
    "Concat": _concat,
    "Reshape": _reshape,
    "Range": _range,
    "Expand": lambda node, facts: _broadcast([_shape(facts[0]), integers(node, facts, 1, "shape")]),
    "ConstantOfShape": lambda node, facts: dict(enumerate(integers(node, facts, 0, "shape"))),
}
