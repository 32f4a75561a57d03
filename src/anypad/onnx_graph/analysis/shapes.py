"""The rules that give the lengths of an operator's outputs. Nothing else may state a length.

A rule speaks of the runs that succeed. It gives an expression only where runtimes agree on it,
`Bounded` where they agree on bounds, and else nothing. The fuzzer tests each rule on a runtime.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from anypad.core.sizes import Size, is_known, is_zero
from anypad.onnx_graph.analysis import windows
from anypad.onnx_graph.analysis.facts import LONGEST_AXIS, Bounded, Fact, Length, shape_of
from anypad.onnx_graph.analysis.folding import integers, slice_ranges
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.symbols import SYMBOLS, bounds

Inputs: TypeAlias = Sequence[Fact | None]
Shape: TypeAlias = Sequence[Length]
DISPUTED = {*windows.OPERATORS, "Resize", "Slice", "Upsample"}
"""Where their rules give no expression, ONNX's inference may give one that a runtime does not."""
_most, _proves = SYMBOLS.maximum, SYMBOLS.proves


def output_shapes(node: ir.Node, inputs: Inputs) -> list[Shape]:
    """The shapes of as many outputs, from the first, as a rule knows."""
    try:
        if node.op_type == "Split":
            return _split(node, inputs)
        return [RULES[node.op_type](node, inputs)] if node.op_type in RULES else []
    except (NotUnderstood, ArithmeticError, LookupError, TypeError, ValueError):
        return []  # An operand is not known, or the node is not valid.


def _replaced(shape: Shape, axis: int, *lengths: Length) -> list[Length]:
    """The shape with these lengths in the place of one axis."""
    axis = range(len(shape))[axis]
    return [*shape[:axis], *lengths, *shape[axis + 1 :]]


def _axes(node: ir.Node, inputs: Inputs, rank: int) -> set[int]:
    return {range(rank)[axis] for axis in integers(node, inputs, 1, "axes") or ()}


def _slice(node: ir.Node, inputs: Inputs) -> Shape:
    shape = list(shape_of(inputs[0]))
    result: list[Length] = list(shape)
    for axis, start, stop, step in slice_ranges(node, inputs):
        length = shape[axis]
        first, last = _position(start, length), _position(stop, length)
        if step > 0 and first is not None and last is not None:
            result[axis] = -(-_most(last - first, 0) // step)
        elif step > 0 or not is_known(start, stop) or stop >= LONGEST_AXIS:
            # Going backward, ONNX Runtime takes "to the end" for the start of the axis.
            result[axis] = Bounded(0, bounds(length)[1])
        elif is_known(length):
            result[axis] = len(range(length)[max(start, -length) : stop : step])
        elif start == -1 and stop <= -LONGEST_AXIS:
            result[axis] = -(-length // -step)
        else:
            result[axis] = Bounded(0, bounds(length)[1])
    return result


def _position(index: Size, length: Size) -> Size | None:
    # Exporters write "to the end" as the largest integer of 32 or 64 bits.
    if _proves(LONGEST_AXIS, index):
        return length
    return SYMBOLS.slice_bound(index, length)


def _split(node: ir.Node, inputs: Inputs) -> list[Shape]:
    shape, axis, count = shape_of(inputs[0]), node.attributes.get_int("axis", 0), len(node.outputs)
    parts = integers(node, inputs, 1, "split")
    if not parts:
        each = -(-shape[axis] // count)
        parts = [*[each] * (count - 1), shape[axis] - each * (count - 1)]
    return [_replaced(shape, axis, part) for part in parts]


def _concat(node: ir.Node, inputs: Inputs) -> Shape:
    shapes, axis = [shape_of(fact) for fact in inputs], node.attributes.get_int("axis", 1)
    agreed = [each[0] if len(set(each)) == 1 else None for each in zip(*shapes, strict=True)]
    # ONNX Runtime lets an empty operand differ on the other axes too.
    full = [shape for shape in shapes if all(_proves(1, length) for length in shape)]
    if full:
        agreed = [min(each, key=lambda n: not is_known(n)) for each in zip(*full, strict=True)]
    return _replaced(agreed, axis, sum(shape[axis] for shape in shapes))


def _reshape(node: ir.Node, inputs: Inputs) -> Shape:
    asked = integers(node, inputs, 1, "shape")
    source = None if inputs[0] is None else inputs[0].shape
    full = source is not None and all(_proves(1, length) for length in source)
    copies = not node.attributes.get_int("allowzero")
    result: list[Length] = []
    for axis, length in enumerate(asked):
        own = source[axis] if source is not None and axis < len(source) else None
        if _proves(1, length) or (_proves(0, length) and (not copies or length == own)):
            result.append(length)
        else:
            result.append(own if is_zero(length) else Bounded(int(full)))
    rest = [length for length, n in zip(result, asked, strict=True) if n != -1]
    if source is not None and len(rest) == len(asked) - 1:
        left_over = _quotient(list(source), rest)
        if left_over is not None:
            result[asked.index(-1)] = left_over
    return result


def _quotient(lengths: list[Size], divisors: list[Any]) -> Size | None:
    """The product of the lengths over that of the divisors."""
    divisor = 1
    for each in divisors:
        if each is None or isinstance(each, Bounded) or not _proves(1, each):
            return None
        if each in lengths:
            lengths.remove(each)
        elif is_known(each):
            divisor *= each
        else:
            return None
    return _product(lengths) // divisor


def _product(lengths: Sequence[Size]) -> Size:
    if sum(not is_known(length) for length in lengths) > 4:
        raise NotUnderstood  # Multiplying out sums takes exponential time.
    return math.prod(lengths)


def _flatten(node: ir.Node, inputs: Inputs) -> Shape:
    shape, axis = shape_of(inputs[0]), node.attributes.get_int("axis", 1)
    return _product(shape[:axis]), _product(shape[axis:])


def _squeeze(node: ir.Node, inputs: Inputs) -> Shape:
    shape = shape_of(inputs[0])
    axes = _axes(node, inputs, len(shape))
    if axes:
        return [length for axis, length in enumerate(shape) if axis not in axes]
    listed = "axes" in node.attributes or any(fact is not None for fact in inputs[1:])
    if listed or not all(is_known(length) or _proves(2, length) for length in shape):
        raise NotUnderstood
    return [length for length in shape if length != 1]


def _unsqueeze(node: ir.Node, inputs: Inputs) -> Shape:
    shape = shape_of(inputs[0])
    rank, rest = len(shape) + len(integers(node, inputs, 1, "axes")), list(reversed(shape))
    axes = _axes(node, inputs, rank)
    return [1 if axis in axes else rest.pop() for axis in range(rank)]


def _transpose(node: ir.Node, inputs: Inputs) -> Shape:
    shape = shape_of(inputs[0])
    return [shape[axis] for axis in node.attributes.get_ints("perm") or range(len(shape))[::-1]]


def _range(node: ir.Node, inputs: Inputs) -> Shape:
    (start,), (stop,), (step,) = (integers(node, inputs, i, "") for i in range(3))
    if not isinstance(step, int):
        raise NotUnderstood
    return [-(-_most(stop - start if step > 0 else start - stop, 0) // abs(step))]


def _broadcast(*shapes: Sequence[Size]) -> list[Length]:
    result: list[Length] = []
    for back in range(max(map(len, shapes)), 0, -1):
        given = (shape[-back] for shape in shapes if len(shape) >= back)
        lengths = [length for length in dict.fromkeys(given) if length != 1] or [1]
        fixed = [length for length in lengths if is_known(length) and length > 1]
        if len(lengths) == 1:
            result.append(lengths[0])
        elif fixed:
            result.append(fixed[0])
        else:
            result.append(reduce(_most, lengths) if all(_proves(1, n) for n in lengths) else None)
    return result


def _elementwise(node: ir.Node, inputs: Inputs) -> Shape:
    if "axis" in node.attributes:  # Before opset 7, it moves the second operand.
        raise NotUnderstood
    return _broadcast(*map(shape_of, inputs))


def _expand(node: ir.Node, inputs: Inputs) -> Shape:
    shape, asked = shape_of(inputs[0]), integers(node, inputs, 1, "shape")
    result = _broadcast(shape, asked)
    # ONNX Runtime's optimiser may drop an Expand to length 0, and then the axis keeps its length.
    for back in range(1, min(len(shape), len(asked)) + 1):
        if not _proves(1, asked[-back]) and shape[-back] != asked[-back]:
            result[-back] = None
    return result


def _matmul(node: ir.Node, inputs: Inputs) -> Shape:
    a, b = shape_of(inputs[0]), shape_of(inputs[1])
    columns = b[-1:] if len(b) > 1 else ()
    return [*_broadcast(a[:-2], b[:-2]), *a[-2:-1], *columns]


def _gemm(node: ir.Node, inputs: Inputs) -> Shape:
    rows_axis = 1 if node.attributes.get_int("transA") else 0
    columns_axis = 0 if node.attributes.get_int("transB") else 1
    return shape_of(inputs[0])[rows_axis], shape_of(inputs[1])[columns_axis]


def _reduce(node: ir.Node, inputs: Inputs) -> Shape:
    shape, get = shape_of(inputs[0]), node.attributes.get_int
    if node.op_type.startswith("Arg"):
        axes = {range(len(shape))[get("axis", 0)]}
    else:
        axes = _axes(node, inputs, len(shape))
        axes = axes if axes or get("noop_with_empty_axes") else set(range(len(shape)))
    # Some runtimes reduce an empty axis to an empty one.
    reduced = {axis: 1 if _proves(1, shape[axis]) else Bounded(0, 1) for axis in axes}
    kept = get("keepdims", 1)
    return [reduced.get(axis, n) for axis, n in enumerate(shape) if kept or axis not in axes]


def _resize(node: ir.Node, inputs: Inputs) -> Shape:
    shape, text = shape_of(inputs[0]), node.attributes.get_string
    crops = text("coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or text("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NotUnderstood
    axes = node.attributes.get_ints("axes") or range(len(shape))
    result: list[Length] = list(shape)
    sizes = integers(node, inputs, 3, "")
    if sizes:
        for axis, size in zip(axes, sizes, strict=True):
            result[axis] = size
        return result
    scales = node.attributes.get_floats("scales") or integers(
        node, inputs, min(len(inputs) - 1, 2), ""
    )
    for axis, scale in zip(axes, scales, strict=True):
        low, high = (_scaled(end, scale) for end in bounds(shape[axis]))
        result[axis] = Bounded(min(low), max(high))
    return result


def _scaled(length: Any, scale: float) -> tuple[Any, ...]:
    """Exactly, and as runtimes multiply: in float32, where 10 * 1.3 is 13 and not 12."""
    if length > LONGEST_AXIS:
        return LONGEST_AXIS * Fraction(scale) // 2, math.inf
    length = max(math.floor(length), 0)
    return int(length * Fraction(scale)), int(np.float32(length) * np.float32(scale))


def _depth_and_space(node: ir.Node, inputs: Inputs) -> Shape:
    (batch, depth, *sides), size = shape_of(inputs[0]), node.attributes.get_int("blocksize", 1)
    if node.op_type == "DepthToSpace":
        return [batch, depth // size**2, *(side * size for side in sides)]
    return [batch, depth * size**2, *(side // size for side in sides)]


def _recurrent(node: ir.Node, inputs: Inputs) -> Shape:
    if node.attributes.get_int("layout"):
        raise NotUnderstood
    steps, batch, _ = shape_of(inputs[0])
    directions, _, hidden = shape_of(inputs[2])
    return steps, directions, batch, hidden


def _tile(node: ir.Node, inputs: Inputs) -> Shape:
    if len(inputs) != 2:
        raise NotUnderstood
    return [n * k for n, k in zip(shape_of(inputs[0]), integers(node, inputs, 1, ""), strict=True)]


def _top_k(node: ir.Node, inputs: Inputs) -> Shape:
    (count,) = integers(node, inputs, 1, "") or [node.attributes.get_int("k")]
    return _replaced(shape_of(inputs[0]), node.attributes.get_int("axis", -1), count)


def _shape(node: ir.Node, inputs: Inputs) -> Shape:
    part = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
    return [len(shape_of(inputs[0])[part])]


def _global_pool(node: ir.Node, inputs: Inputs) -> Shape:
    shape = shape_of(inputs[0])
    return [*shape[:2], *(1 for _ in shape[2:])]


def _each(names: str, rule: Callable[[ir.Node, Inputs], Shape]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Callable[[ir.Node, Inputs], Shape]] = {
    **_each(
        "Abs BatchNormalization Cast CastLike Ceil Clip Cos CumSum DequantizeLinear Dropout Elu "
        "Erf Exp Floor Gelu GroupNormalization HardSigmoid HardSwish Identity "
        "InstanceNormalization LayerNormalization LeakyRelu Log LogSoftmax LRN Mish Neg Not "
        "QuantizeLinear RandomNormalLike RandomUniformLike Reciprocal Relu Round ScatterElements "
        "ScatterND Selu Sigmoid Sign Sin Softmax Softplus Sqrt Tanh Trilu",
        lambda node, facts: shape_of(facts[0]),
    ),
    **_each(
        "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow "
        "PRelu Sub Sum Where Xor",
        _elementwise,
    ),
    **_each("ArgMax ArgMin ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", _reduce),
    **dict.fromkeys(windows.OPERATORS, windows.output_shape),
    **_each("GlobalAveragePool GlobalMaxPool", _global_pool),
    **_each("Resize Upsample", _resize),
    **_each("DepthToSpace SpaceToDepth", _depth_and_space),
    **_each("GRU LSTM RNN", _recurrent),
    "Concat": _concat,
    "ConstantOfShape": lambda node, facts: integers(node, facts, 0, "shape"),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": lambda node, facts: _replaced(
        shape_of(facts[0]), node.attributes.get_int("axis", 0), *shape_of(facts[1])
    ),
    "GatherElements": lambda node, facts: shape_of(facts[1]),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda node, facts: (),
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "TopK": _top_k,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
