"""Write rolls, transposed convolutions, complex data and attention as converters take them."""

import operator
from functools import partial, reduce
from typing import Any

import torch
from torch import fx

from anypad.program.editing import Editor

_aten = torch.ops.aten
_TO_THE_END = 2**63 - 1


def _roll(editor: Editor, node: fx.Node, given: dict[str, Any]) -> Any:
    """Exporters take only a constant shift, and one that is shorter than its axis."""
    x, dims = given["self"], given.get("dims")
    if not dims:
        return None
    shifts = list(zip(given["shifts"], dims, strict=True))
    if all(_is_short(editor, x, shift, axis) for shift, axis in shifts):
        return None
    for shift, axis in shifts:
        length = editor.length(x, axis)
        cut = editor.number(operator.sub, length, editor.number(operator.mod, shift, length))
        tail = editor.call(_aten.slice.Tensor, x, axis, cut, _TO_THE_END)
        head = editor.call(_aten.slice.Tensor, x, axis, 0, cut)
        x = editor.call(_aten.cat.default, [tail, head], axis)
    return x


def _is_short(editor: Editor, x: fx.Node, shift: Any, axis: int) -> bool:
    length = editor.sizes.read(x.meta["val"].shape[axis])
    return isinstance(shift, int) and editor.sizes.domain.proves(length >= abs(shift))


def _transposed_convolution(editor: Editor, node: Any, given: dict[str, Any]) -> Any:
    """`output_size` gives a computed `output_padding`. The largest is used, and then cut back."""
    extras = given.get("output_padding", ())
    if not any(isinstance(extra, fx.Node) for extra in extras):
        return None
    dilations = given.get("dilation", [1] * len(extras))
    largest = [max(pair) - 1 for pair in zip(given["stride"], dilations, strict=True)]
    y = editor.call(node.target, *(given | {"output_padding": largest}).values())
    for axis, (extra, most) in enumerate(zip(extras, largest, strict=True), -len(extras)):
        surplus = editor.number(operator.sub, most, extra)
        length = editor.number(operator.sub, editor.length(y, axis), surplus)
        y = editor.call(_aten.slice.Tensor, y, axis % y.meta["val"].ndim, 0, length)
    return y


def _complex_pad(editor: Editor, node: Any, given: dict[str, Any]) -> Any:
    x, fill = given["self"], given.get("value") or 0
    if not x.meta["val"].is_complex() or isinstance(fill, fx.Node):
        return None
    mode, parts = given.get("mode", "constant"), []
    for part, value in zip(_parts_of(editor, x), (fill.real, fill.imag), strict=True):
        value = value if mode == "constant" else None
        parts.append(editor.call(_aten.pad.default, part, given["pad"], mode, value))
    return _complex_from(editor, parts)


def _complex_move(editor: Editor, node: Any, given: dict[str, Any]) -> Any:
    """Exporters have these operators for real data only."""
    x, *others = node.args
    if not x.meta["val"].is_complex() or x.meta["val"].is_conj() or editor.is_written(node):
        return None
    parts = [
        editor.call(node.target, part, *others, **node.kwargs) for part in _parts_of(editor, x)
    ]
    return _complex_from(editor, parts)


def _parts_of(editor: Editor, x: fx.Node) -> list[Any]:
    """The real and the imaginary part."""
    pairs = editor.call(_aten.view_as_real.default, x)
    return [editor.call(_aten.select.int, pairs, -1, number) for number in (0, 1)]


def _complex_from(editor: Editor, parts: list[Any]) -> Any:
    return editor.call(_aten.view_as_complex.default, editor.call(_aten.stack.default, parts, -1))


def _attention(editor: Editor, node: Any, given: dict[str, Any]) -> Any:
    """Exporters take four axes, so the leading ones are joined, or one is added."""
    names = ["query", "key", "value"]
    if all(given[name].meta["val"].ndim == 4 for name in names):
        return None
    rank = node.meta["val"].ndim
    shape = [editor.size(editor.sizes.read(length)) for length in node.meta["val"].shape[:-3]]
    batch = reduce(partial(editor.number, operator.mul), shape, 1)

    def with_four_axes(x: fx.Node) -> Any:
        while x.meta["val"].ndim < max(rank, 4):
            x = editor.call(_aten.unsqueeze.default, x, 0)
        if rank <= 4:
            return x
        last = [editor.length(x, axis) for axis in (-3, -2, -1)]
        x = editor.call(_aten.expand.default, x, [*shape, *last])
        return editor.call(_aten.reshape.default, x, [batch, *last])

    if given.get("attn_mask") is not None:
        names.append("attn_mask")
    arguments = given | {name: with_four_axes(given[name]) for name in names}
    keywords = {name: arguments.pop(name) for name in node.kwargs}
    y = editor.call(node.target, *arguments.values(), **keywords)
    last = [editor.length(y, axis) for axis in range(-min(rank, 3), 0)]
    return editor.call(_aten.reshape.default, y, [*shape, *last])


RULES = {
    _aten.roll.default: _roll,
    _aten.conv_transpose1d.default: _transposed_convolution,
    _aten.conv_transpose2d.input: _transposed_convolution,
    _aten.conv_transpose3d.input: _transposed_convolution,
    _aten.pad.default: _complex_pad,
    _aten.constant_pad_nd.default: _complex_pad,
    _aten.unsqueeze.default: _complex_move,
    _aten.select.int: _complex_move,
    _aten.expand.default: _complex_move,
    _aten.repeat.default: _complex_move,
    _aten.index.Tensor: _complex_move,
    _aten.index_select.default: _complex_move,
    _aten.scaled_dot_product_attention.default: _attention,
}
