"""Matrix products and attention. An axis that is summed over gets zeros in its padding."""

import string
from collections import Counter
from dataclasses import replace
from typing import Any

import sympy
import torch

from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.pointwise import broadcast
from anypad.program.masking.rules.reshaping import expanded, reshaped
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Data, Layout, Unsupported, Value

_aten = torch.ops.aten
_ONE = sympy.Integer(1)


@rule("linear")
def linear(b: Builder, call: Call) -> Value:
    """Apply a shared weight. Weights that differ from sample to sample have a rewrite."""
    if call["weight"].rank != 2:
        raise Unsupported("its weight is no matrix")
    return b.changed(call.x, b.run(call, call.x.data), {-1: call.shape[-1]})


def _leading(b: Builder, values: list[Value]) -> tuple[list[Value], tuple[Layout, ...]]:
    """Broadcast all but the last two axes."""
    rank = max(x.rank for x in values)
    values = b.align(values, range(-rank, -2))
    _, layouts = broadcast(b, [replace(x, layouts=x.layouts[:-2], batched=False) for x in values])
    return [b.raised(x, rank) if x.batched else x for x in values], layouts


@rule("matmul linalg_matmul mm bmm mv dot")
def matmul(b: Builder, call: Call) -> Value:
    left, right = call.arguments.values()
    if right.rank == 1:
        right = reshaped(b, right, [*b.shape(right), _ONE])
    (left, right), layouts = _leading(b, [b.raised(left, max(left.rank, 2)), right])
    if left.layouts[-1] != right.layouts[-2]:
        left = b.compact(left, [-1])
        right = b.arrange(right, -2, left.layouts[-1])
    left, right = b.fill(left, [-1]), b.fill(right, [-2])
    data = b.emit(_aten.matmul.default, left.data, right.data)
    layouts = (*layouts, left.layouts[-2], right.layouts[-1])
    return reshaped(b, Value(data, layouts, call.dtype, left.batched or right.batched), call.shape)


@rule("einsum")
def einsum(b: Builder, call: Call) -> Value:
    operands = list(call["tensors"])
    terms, result, sample = _spelled_out(call["equation"], operands)
    layouts: dict[str, Layout] = {}
    for term, x in zip(terms, operands, strict=True):
        for letter, layout in zip(term, x.layouts, strict=True):
            if layouts.get(letter, (1,)) == (1,):
                layouts[letter] = layout
    for place, term in enumerate(terms):
        x = operands[place]
        for axis in x.padded():
            x = b.arrange(x, axis, layouts[term[axis]])
        operands[place] = x = b.fill(x, [axis for axis in x.axes if term[axis] not in result])
        terms[place] = sample + term if x.batched else term
    batched = any(x.batched for x in operands)
    equation = f"{','.join(terms)}->{sample + result if batched else result}"
    data = b.emit(_aten.einsum.default, equation, [x.data for x in operands])
    return Value(data, tuple(layouts[letter] for letter in result), call.dtype, batched)


def _spelled_out(equation: str, operands: list[Value]) -> tuple[list[str], str, str]:
    """A letter for each axis of each operand and of the result, and one that is still free."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    sample, *free = (letter for letter in string.ascii_letters if letter not in equation)
    hidden = [
        x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)
    ]
    dots = "".join(free[: max(hidden)])
    if not arrow:
        counts = Counter(letter for letter in inputs if letter.isalpha())
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    pairs = zip(terms, hidden, strict=True)
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in pairs]
    return terms, result.replace("...", dots), sample


@rule("scaled_dot_product_attention")
def attention(b: Builder, call: Call) -> Value:
    query, key, value = call["query"], call["key"], call["value"]
    if query.padded([-1]):
        raise Unsupported("its features are padded")
    key, value = b.align([key, value], [-2])
    mask, causal = call["attn_mask"], call["is_causal"]
    if causal:
        query, key, value = (b.compact(x, [-2]) for x in (query, key, value))
    if mask is not None:
        mask = b.raised(mask, max(mask.rank, 2))
        for axis, x in ((-2, query), (-1, key)):
            mask = b.arrange(mask, axis, x.layouts[-2]) if mask.padded([axis]) else mask
    # A causal query sees no key after its own position, so none in the padding.
    if key.padded([-2]) and not (causal and b.proves(b.extent(query, -2) <= b.extent(key, -2))):
        mask, causal = _without_padded_keys(b, query, key, mask, causal), False
    if mask is not None and not b.style.integers:
        mask = _as_scores(b, mask, query, key)
    operands = [query, b.fill(key, [-2]), b.fill(value, [-2])]
    if call["dropout_p"]:
        operands[0] = b.batched(query)
    operands, leading = _leading(b, operands if mask is None else [*operands, mask])
    operands = [b.raised(x, len(call.shape)) for x in b.together(operands)]
    # torch's fast kernels take four axes.
    folds = operands[0].batched and len(call.shape) == 4
    given = [_folded(b, x, leading[0]) if folds else x.data for x in operands]
    named = dict(zip(("query", "key", "value", "attn_mask"), given, strict=False))
    data = b.run(call, is_causal=causal, **named)
    if folds:
        data = data.unflatten(0, (b.samples, b.capacity(leading[0])))
    layouts = (*leading, query.layouts[-2], value.layouts[-1])
    return Value(data, layouts, call.dtype, operands[0].batched)


def _as_scores(b: Builder, mask: Value, query: Value, key: Value) -> Value:
    """A target with no booleans adds the mask to the scores, and does not broadcast its rows."""
    mask = b.raised(mask, query.rank)
    if mask.dtype is torch.bool:
        data = torch.where(mask.data, 0.0, b.lowest(query.dtype))
        mask = Value(data, mask.layouts, query.dtype)
    layouts = (*mask.layouts[:-2], query.layouts[-2], key.layouts[-2])
    return Value(mask.data.expand([b.capacity(each) for each in layouts]), layouts, mask.dtype)


def _folded(b: Builder, x: Value, first: Layout) -> Data:
    return x.data.expand(-1, b.capacity(first), -1, -1, -1).flatten(0, 1)


def _without_padded_keys(b: Builder, query: Value, key: Value, mask: Any, causal: bool) -> Value:
    queries, keys = query.layouts[-2], key.layouts[-2]
    if mask is None and causal:
        seen = b.positions(queries).unsqueeze(-1) >= b.positions(keys)
        mask = Value(seen, (queries, keys), torch.bool)
    elif mask is None:
        row = Value(None, ((_ONE,), keys), torch.bool, b.style.batch)
        return replace(row, data=b.mask(row, [-1]))
    mask = b.arrange(expanded(b, mask, [*b.shape(mask)[:-1], b.extent(key, -2)]), -1, keys)
    hidden, shown = (False, True) if mask.dtype is torch.bool else (b.lowest(mask.dtype), 0)
    # A query in the padding may have no key left, and some kernels then give NaN.
    return b.fill(b.fill(mask, [-1], hidden), mask.axes[:-1], shown)
