"""Convolutions and pools: their windows, and the lengths that they give."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from anypad.core.reals import NotUnderstood
from anypad.core.sizes import Size, is_known
from anypad.core.symbols import SYMBOLS, bounds
from anypad.onnx.analysis.facts import Fact, Length, Span, shape_of

POOLS = ("AveragePool", "LpPool", "MaxPool")
OPERATORS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv", *POOLS)


class Window(NamedTuple):
    """On one spatial axis."""

    reach: int
    """The kernel's length with its dilation."""
    dilation: int
    stride: int
    before: int
    after: int


def is_same(node: ir.Node) -> bool:
    """Whether the node works out its own padding from the length."""
    return node.attributes.get_string("auto_pad", "").startswith("SAME")


def windows(node: ir.Node, inputs: Sequence[Fact | None]) -> list[Window]:
    get = node.attributes.get_ints
    kernel = get("kernel_shape") or _weights(node, inputs)[2:]
    count, style = len(kernel), node.attributes.get_string("auto_pad", "NOTSET")
    if not is_known(*kernel) or (style not in ("", "NOTSET") and any(get("pads") or ())):
        raise NotUnderstood
    pads, ones = get("pads") or [0] * 2 * count, [1] * count
    parts = kernel, get("dilations") or ones, get("strides") or ones, pads[:count], pads[count:]
    return [Window((k - 1) * d + 1, d, *rest) for k, d, *rest in zip(*parts, strict=True)]


def output_shape(node: ir.Node, inputs: Sequence[Fact | None]) -> list[Length]:
    batch, channels, *lengths = shape_of(inputs[0])
    pairs = list(zip(lengths, windows(node, inputs), strict=True))
    if node.op_type in POOLS:
        return [batch, channels, *(_pooled(node, *pair) for pair in pairs)]
    if node.op_type != "ConvTranspose":
        return [batch, _weights(node, inputs)[0], *(_convolved(node, *pair) for pair in pairs)]
    channels = _weights(node, inputs)[1] * node.attributes.get_int("group", 1)
    if is_same(node) or "output_shape" in node.attributes:
        return [batch, channels, *[Span(0)] * len(pairs)]
    extras = node.attributes.get_ints("output_padding") or [0] * len(pairs)
    grown = [
        (length - 1) * window.stride + window.reach - window.before - window.after + extra
        for (length, window), extra in zip(pairs, extras, strict=True)
    ]
    return [batch, channels, *grown]


def _weights(node: ir.Node, inputs: Sequence[Fact | None]) -> tuple[Size, ...]:
    return shape_of(inputs[3 if node.op_type == "QLinearConv" else 1])


def _room(length: Size, window: Window) -> Size:
    """How far the window can slide."""
    return length + window.before + window.after - window.reach


def _convolved(node: ir.Node, length: Size, window: Window) -> Length:
    if is_same(node):
        return -(-length // window.stride) if SYMBOLS.proves(1, length) else None
    # With no room, a convolution fails, or rounds toward one window.
    room = _room(length, window)
    return room + 1 if window.stride == 1 else SYMBOLS.maximum(room, 0) // window.stride + 1


def _pooled(node: ir.Node, length: Size, window: Window) -> Length:
    if is_same(node):
        plain = window.dilation == 1 and not node.attributes.get_int("ceil_mode")
        return -(-length // window.stride) if plain and SYMBOLS.proves(1, length) else None
    room = _room(length, window)
    count = room // window.stride + 1
    low, high = bounds(count)
    if not SYMBOLS.proves(0, room):
        return Span(0, max(high + 1, 1))
    if not node.attributes.get_int("ceil_mode"):
        return count
    # Runtimes differ on a last window that starts in the padding.
    return Span(low if window.after < window.reach else 0, high + 1)
