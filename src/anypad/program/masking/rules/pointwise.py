"""Elementwise operators. They need no mask, unless the padding could stop being finite."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch

from anypad.program.masking import runtime
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.reshaping import expanded, reshaped
from anypad.program.masking.table import inverse, rule
from anypad.program.masking.values import Call, Layout, Unsupported, Value, is_symbolic

_KEEP_ZERO = """abs absolute neg negative relu relu6 gelu silu mish elu selu celu leaky_relu tanh
    hardswish softshrink hardshrink sin sign sgn erf atan asinh square floor ceil round trunc frac
    add sub rsub mul multiply maximum minimum real imag conj resolve_conj resolve_neg"""
_BOUNDED = """sigmoid hardsigmoid hardtanh log_sigmoid softplus threshold cos erfc clamp clip
    clamp_min clamp_max eq ne lt le gt ge isnan isinf isfinite isneginf isposinf isclose signbit
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    __and__ __or__ __xor__ __invert__ where lerp addcmul nan_to_num complex polar logaddexp"""
_DIVISIONS = "div divide true_divide floor_divide remainder fmod"
_TAKE_TENSORS = f"add sub rsub mul pow eq ne lt le gt ge where clamp_min clamp_max {_DIVISIONS}"
_LARGEST_ORDINARY = 1e4


def is_ordinary(number: Any) -> bool:
    """Whether the padding may hold it."""
    return not isinstance(number, float) or abs(number) <= _LARGEST_ORDINARY


def scalar(b: Builder, number: Any, dtype: torch.dtype) -> Value:
    """A number as a tensor with no axes, for arithmetic whose result has this type."""
    if not is_symbolic(number):
        return Value(b.emit(torch.full, (), number, dtype=dtype, device=b.device), (), dtype)
    if dtype.is_floating_point or not (number.is_integer or number.is_Relational):
        data, own = b.real(number, dtype), torch.promote_types(dtype, torch.float32)
    else:
        data, own = b.size(number), torch.int64 if number.is_integer else torch.bool
    return Value(b.along(data, -1, 0), (), own, b.style.batch)


def broadcast(b: Builder, values: Sequence[Value]) -> tuple[list[Value], tuple[Layout, ...]]:
    """The values, ready for torch's own broadcasting, and the layouts of the result."""
    rank = max(x.rank for x in values)
    values = [b.raised(x, rank) if x.batched else x for x in b.align(values, range(-rank, 0))]
    one = (sympy.Integer(1),)
    layouts = []
    for axis in range(-rank, 0):
        present = (x.layouts[axis] for x in values if axis in x.axes)
        layouts.append(next((layout for layout in present if layout != one), one))
    return values, tuple(layouts)


def choose(b: Builder, condition: Value, first: Value, second: Value) -> Value:
    """`torch.where`, in the type of `second`."""
    operands, layouts = broadcast(b, [condition, first, second])
    picks, chosen, others = (x.data for x in operands)
    if first.dtype != second.dtype:
        chosen = chosen.to(second.dtype)
    if second.dtype is torch.bool:  # ONNX Runtime has no Where for these.
        data = (picks & chosen) | (~picks & others)
    else:
        data = torch.where(picks, chosen, others)
    return Value(data, layouts, second.dtype, any(x.batched for x in operands))


@rule(f"{_KEEP_ZERO} {_BOUNDED}")
def elementwise(b: Builder, call: Call) -> Value:
    sized = [name for name, argument in call.arguments.items() if is_symbolic(argument)]
    operands = {name: x for name, x in call.arguments.items() if isinstance(x, Value)}
    operands |= {name: scalar(b, call[name], call.dtype) for name in sized}
    values, layouts = broadcast(b, list(operands.values()))
    given = {name: x.data for name, x in zip(operands, values, strict=True)}
    data = _with_tensors(b, call, given) if sized else b.run(call, **given)
    # With the batch axis, a tensor with no axes of its own takes part in type promotion.
    if any(not x.rank and x.dtype not in (call.dtype, torch.bool) for x in operands.values()):
        data = data.to(call.dtype)
    result = Value(data, layouts, call.dtype, any(x.batched for x in values))
    result.nonnegative = call.name in ("relu", "relu6")
    if _keeps_zero(call):
        result.zeros = frozenset.intersection(*(x.zeros for x in values))
    if call.name == "where" and not all(map(is_ordinary, call.arguments.values())):
        return b.fill(result)
    return result


def _with_tensors(b: Builder, call: Call, given: dict[str, Any]) -> Any:
    """The call with a tensor in the place of a number, through the function that takes both."""
    named = call.arguments | given
    if call.name in ("clamp", "clip"):
        data = named["self"]
        for bound in ("min", "max"):
            if named[bound] is not None:
                data = data.clamp(**{bound: named[bound]})
        return data
    if call.name not in _TAKE_TENSORS.split() or "alpha" in given:
        raise Unsupported("a number among its arguments depends on the sample's size")
    options = {name: named.pop(name) for name in ("alpha", "rounding_mode") if name in named}
    return b.emit(getattr(torch, call.name), *named.values(), **options)


def _keeps_zero(call: Call) -> bool:
    numbers = [x for name, x in call.arguments.items() if name == "other" and type(x) is not Value]
    if numbers:
        return call.name == "mul" and not is_symbolic(numbers[0]) and math.isfinite(abs(numbers[0]))
    return call.name in _KEEP_ZERO.split()


@rule(f"pow atan2 angle {_DIVISIONS}")
def guarded(b: Builder, call: Call) -> Value:
    """Put a harmless number in the padding first, since the operator may have a pole or overflow.

    This is also the rule of every elementwise operator that has no other.
    """
    exponent = call.get("exponent")
    if isinstance(exponent, int | float) and exponent in (1, 2, 3, 4):
        return elementwise(b, call)
    safe = dict(call.arguments)
    for name, x in call.arguments.items():
        if isinstance(x, Value) and (name == "other" or call.name not in _DIVISIONS.split()):
            inside = x.dtype.is_floating_point and call.name != "acosh"
            # An exponent in the padding may meet a negative base that is real.
            safe[name] = b.fill(x, number=0.5 if inside and name != "exponent" else 2)
    return elementwise(b, replace(call, arguments=safe))


@rule("masked_fill")
def masked_fill(b: Builder, call: Call) -> Value:
    number = call["value"]
    fill = number if isinstance(number, Value) else scalar(b, number, call.dtype)
    result = choose(b, call["mask"], fill, call.x)
    return result if is_ordinary(number) else b.fill(result)


@rule("alias clone contiguous lift_fresh_copy positive")
def same(b: Builder, call: Call) -> Value:
    """The new graph writes to no tensor that another reads, so it needs no copies."""
    if call.get("memory_format", torch.preserve_format) is torch.contiguous_format or (
        call.name == "contiguous" and call["memory_format"] != torch.channels_last
    ):
        return replace(call.x, data=call.x.data.contiguous())
    return call.x


@rule("detach")
def detach(b: Builder, call: Call) -> Value:
    return replace(call.x, data=call.x.data.detach())


@rule("to _to_copy type_as convert_element_type")
def cast(b: Builder, call: Call) -> Value:
    if call.x.dtype == call.dtype and call.name == "to" and call.dtype is not torch.float32:
        return call.x
    # Under autocast, data that was float32 in the capture may be narrower.
    return replace(call.x, data=call.x.data.to(call.dtype), dtype=call.dtype)


@inverse("detach")
def detach_back(b: Builder, call: Call, view: Value) -> Value:
    return overwritten(b, call.x, view)


def overwritten(b: Builder, old: Value, new: Value) -> Value:
    """After a write that autograd does not see, a tensor has new values and its old gradient."""
    if not b.style.batch or not (old.dtype.is_floating_point or old.dtype.is_complex):
        return new
    old, new = b.together(b.align([old, new], old.axes))
    return b.fill(b.changed(new, b.emit(runtime.overwritten, old.data, new.data)))


@inverse("alias contiguous to type_as dropout feature_dropout alpha_dropout positive")
def unchanged(b: Builder, call: Call, view: Value) -> Value:
    return view


@rule("copy fill")
def copy(b: Builder, call: Call) -> Value:
    source = call.get("src", call.get("value"))
    if not isinstance(source, Value):
        source = scalar(b, source, call.dtype)
    source = replace(source, data=source.data.to(call.dtype), dtype=call.dtype)
    if source.rank > len(call.shape):
        source = reshaped(b, source, b.shape(source)[source.rank - len(call.shape) :])
    return expanded(b, source, call.shape)


@rule("prelu")
def prelu(b: Builder, call: Call) -> Value:
    x = call.x
    if x.rank < 2:
        raise Unsupported("its operand has no axis of channels")
    return b.changed(x, b.folded(x, x.rank, lambda data: b.run(call, data)))


@rule("dropout alpha_dropout feature_dropout feature_alpha_dropout")
def dropout(b: Builder, call: Call) -> Value:
    if not call["train"] or call["p"] == 0:
        return call.x
    x = b.batched(call.x)
    if call.name.startswith("feature"):
        return b.changed(x, b.folded(x, x.rank, lambda data: b.run(call, data)))
    return b.changed(x, b.run(call, x.data))


@rule("tril triu")
def triangle(b: Builder, call: Call) -> Value:
    x = b.compact(call.x, (-2, -1))
    if not is_symbolic(call["diagonal"]):
        return replace(x, data=b.run(call, x.data))
    rows, columns = (b.along(b.positions(x.layouts[axis]), axis, x.rank) for axis in (-2, -1))
    diagonal = b.along(b.size(call["diagonal"]), -1, x.rank)
    keep = columns - rows <= diagonal if call.name == "tril" else columns - rows >= diagonal
    return Value(b.where(keep, x, 0), x.layouts, x.dtype, b.style.batch)


@rule("bucketize one_hot view_as_real view_as_complex")
def on_each_element(b: Builder, call: Call) -> Value:
    """Elementwise, but for a last axis of fixed length that comes or goes."""
    x = b.fill(call.x) if call.name == "one_hot" else call.x
    data = x.data.contiguous() if call.name == "view_as_complex" else x.data
    layouts = (*x.layouts, *((extent,) for extent in call.shape[x.rank :]))[: len(call.shape)]
    return Value(b.run(call, data), layouts, call.dtype, x.batched)
