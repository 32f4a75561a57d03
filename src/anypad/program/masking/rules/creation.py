"""Operators that make a tensor. They run at the capacities, and most are shared by all samples."""

import torch

from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.pointwise import scalar
from anypad.program.masking.rules.reshaping import expanded
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Layout, Unsupported, Value, is_symbolic


def _layouts(call: Call) -> tuple[Layout, ...]:
    """The new tensor's layouts. It takes those of a tensor that it imitates, to save a gather."""
    if call.name.endswith("_like") or call.name == "zero":
        return call.x.layouts
    return tuple((extent,) for extent in call.shape)


@rule("""zeros ones full empty empty_strided zeros_like ones_like full_like empty_like new_zeros
    new_ones new_full new_empty scalar_tensor zero""")
def full(b: Builder, call: Call) -> Value:
    number = call.get("fill_value", call.get("s", int("ones" in call.name)))
    if is_symbolic(number):
        each = scalar(b, number, call.dtype)
        return expanded(
            b, Value(each.data.to(call.dtype), (), call.dtype, each.batched), call.shape
        )
    layouts = _layouts(call)
    shape = [b.capacity(layout) for layout in layouts]
    data = b.emit(torch.full, shape, number, dtype=call.dtype, device=b.device)
    result = Value(data, layouts, call.dtype)
    if number == 0:
        result.zeros = frozenset(result.padded())
    return result


@rule("rand randn rand_like randn_like")
def random(b: Builder, call: Call) -> Value:
    if call.get("generator") is not None:
        raise Unsupported("it has a generator of its own")
    layouts = _layouts(call)
    shape = [b.capacity(layout) for layout in layouts]
    if b.style.batch:
        shape.insert(0, b.samples)
    draw = torch.randn if call.name.startswith("randn") else torch.rand
    data = b.emit(draw, shape, dtype=call.dtype, device=b.device)
    return Value(data, layouts, call.dtype, b.style.batch)


@rule("bernoulli")
def bernoulli(b: Builder, call: Call) -> Value:
    x = b.batched(call.x if "p" in call.arguments else b.fill(call.x))
    return b.changed(x, b.run(call, x.data.contiguous()))


@rule("arange")
def arange(b: Builder, call: Call) -> Value:
    start, step = call.get("start", 0), call.get("step", 1)
    data = b.positions(call.shape)
    if all(isinstance(n, int) or getattr(n, "is_integer", None) is True for n in (start, step)):
        first, stride = b.size(start), b.size(step)
    else:
        data = data.to(torch.promote_types(call.dtype, torch.float32))
        first, stride = b.real(start, call.dtype), b.real(step, call.dtype)
    if step != 1:
        data = data * stride
    if start != 0:
        data = data + first
    batched = b.style.batch and (is_symbolic(start) or is_symbolic(step))
    data = data if batched else data.flatten()
    return Value(data.to(call.dtype), (call.shape,), call.dtype, batched)


@rule("eye")
def eye(b: Builder, call: Call) -> Value:
    rows, columns = (b.positions((extent,)) for extent in call.shape)
    return Value((rows.unsqueeze(-1) == columns).to(call.dtype), _layouts(call), call.dtype)
