"""Convolutions and pools: the widths that their attributes imply, and the lengths that they give.

Every opset is read as opset 22 defines these operators.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from anypad.core.sizes import Size, is_known
from anypad.core.windows import Window
from anypad.onnx_graph.analysis.facts import Bounded, Fact, Length, shape_of
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.symbols import SYMBOLS, bounds

POOLS = ("AveragePool", "LpPool", "MaxPool")
QUANTIZED = ("ConvInteger", "QLinearConv")
OPERATORS = ("Conv", "ConvTranspose", *QUANTIZED, *POOLS)
_AUTO_PADS = ("", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide(Window):
    """What a node's attributes say of one spatial axis."""

    before: int = 0
    after: int = 0
    auto_pad: str = ""
    ceil_mode: bool = False
    output_padding: int = 0
    output_length: int | None = None

    @property
    def is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    @property
    def rounds_up(self) -> bool:
        """Under `auto_pad`, the specification's two formulas give the same count."""
        return self.ceil_mode and not self.auto_pad

    def stated(self, length: Size) -> tuple[Size, Size]:
        """The widths that `pads` or `auto_pad` give."""
        if self.is_same:
            return self._shared(self.same(length, SYMBOLS))
        return self.before, self.after

    def widths(self, length: Size) -> tuple[Size, Size]:
        """Widths that give the same windows with no other attribute. Constant where they can be."""
        before, after = self.stated(length)
        if self.is_same and not is_known(before, after):
            # No window reaches what is to spare, and the padded length is a plain sum.
            return before, self.reach - 1 - before
        if not self.rounds_up:
            return before, after
        most = self.rounded_up(after)
        least = most - (length + before + most - self.reach) % self.stride
        if not is_known(least):
            return before, most
        return before, after if least <= after <= most else max(least, 0)

    def same_before(self, length: Size) -> Size:
        """The first width of SAME with no maximum in it, for a target that cannot compare sizes."""
        total = self.shortfall(length)
        if self.reach < self.stride:
            total *= (total + self.stride) // self.stride
            return total // 2 if self.auto_pad == "SAME_UPPER" else (total + 1) // 2
        return self._shared(total)[0]

    def rounding(self, length: Size) -> Size:
        """How far the last window passes `pads`, if the count of windows is rounded up."""
        return (self.reach - length - self.before - self.after) % self.stride

    def late_start(self, length: Size) -> Size:
        """Where that window starts, counted from the first element after the data."""
        return self.after + self.rounding(length) - self.reach

    def shortfall(self, length: Size) -> Size:
        """The total width of SAME. It is negative where the windows end before the data does."""
        return self.reach - 1 - (length - 1) % self.stride

    def room(self, length: Size) -> Size:
        """How far the window can slide. There is no result where this is negative."""
        return length + sum(self.widths(length)) - self.reach

    def spread(self, length: Size) -> Size:
        """The length of a transposed convolution with no crop and no `output_padding`."""
        return (length - 1) * self.stride + self.reach

    def transposed_length(self, length: Size) -> Size:
        if self.output_length is not None:
            return self.output_length
        if self.is_same:
            return length * self.stride
        return self.spread(length) + self.output_padding - self.before - self.after

    def excess(self, length: Size) -> Size:
        """How much longer a transposed convolution is before its crop. It may be negative."""
        return self.spread(length) + self.output_padding - self.transposed_length(length)

    def crop(self, length: Size) -> tuple[Size, Size]:
        """What a transposed convolution cuts from its spread. Negative at the end, it extends."""
        before = self.before
        if self.is_same or self.output_length is not None:
            before = self._shared(SYMBOLS.maximum(self.excess(length), 0))[0]
        return before, self.excess(length) - self.output_padding - before

    def _shared(self, total: Size) -> tuple[Size, Size]:
        """A total width split between the two sides, as `auto_pad` says."""
        small, (low, high) = total // 2, bounds(total)
        if high - low == 1 and low % 1 == 0:  # As at stride 2. Half of it then needs no division.
            small = int(low) // 2 + (total - int(low)) * (int(low) % 2)
        return (small, total - small) if self.auto_pad == "SAME_UPPER" else (total - small, small)


def is_window(node: ir.Node) -> bool:
    return node.op_type in OPERATORS and node.domain == ""


def slides(node: ir.Node, inputs: Sequence[Fact | None]) -> list[Slide]:
    """Raises NotUnderstood, with the cause in words."""
    try:
        return list(_slides(node, inputs))
    except (LookupError, TypeError, ValueError):
        raise NotUnderstood("its attributes are not valid ONNX") from None


def _slides(node: ir.Node, inputs: Sequence[Fact | None]) -> Iterator[Slide]:
    get = node.attributes.get_ints
    kernel = get("kernel_shape") or _kernel(node, inputs)
    count, style = len(kernel), node.attributes.get_string("auto_pad", "").replace("NOTSET", "")
    pads, ones = get("pads") or [0] * 2 * count, [1] * count
    if style and any(pads):
        raise NotUnderstood("it has both `auto_pad` and `pads`, which ONNX forbids; remove one")
    steps = kernel, get("strides") or ones, get("dilations") or ones
    extras = get("output_padding") or [0] * count
    if style not in _AUTO_PADS or min(map(min, steps)) < 1 or min(*pads, *extras) < 0:
        raise ValueError
    lengths: Sequence[int | None] = get("output_shape") or ()
    lengths = lengths[-count:] or [None] * count
    ceil_mode = bool(node.attributes.get_int("ceil_mode"))
    for k, s, d, before, after, extra, length in zip(
        *steps, pads[:count], pads[count:], extras, lengths, strict=True
    ):
        yield Slide(k, s, d, before, after, style, ceil_mode, extra, length)


def _kernel(node: ir.Node, inputs: Sequence[Fact | None]) -> tuple[int, ...]:
    weights = _weights(node, inputs)
    if weights is None or weights.shape is None or not is_known(*weights.shape[2:]):
        raise NotUnderstood("the shape of its kernel is not known; give it a `kernel_shape`")
    return weights.shape[2:]


def _weights(node: ir.Node, inputs: Sequence[Fact | None]) -> Fact | None:
    return inputs[3 if node.op_type == "QLinearConv" else 1]


def output_shape(node: ir.Node, inputs: Sequence[Fact | None]) -> list[Length]:
    batch, channels, *lengths = shape_of(inputs[0])
    pairs = list(zip(slides(node, inputs), lengths, strict=True))
    if node.op_type in POOLS:
        return [batch, channels, *(_pooled(*pair) for pair in pairs)]
    weights = shape_of(_weights(node, inputs))
    if node.op_type != "ConvTranspose":
        return [batch, weights[0], *(_convolved(*pair) for pair in pairs)]
    channels = weights[1] * node.attributes.get_int("group", 1)
    return [batch, channels, *(slide.transposed_length(length) for slide, length in pairs)]


def inference_may_differ(node: ir.Node) -> bool:
    """Whether ONNX's inference may read this node otherwise, at some opset or in some release."""
    given = node.attributes
    if node.op_type == "ConvTranspose":
        return "auto_pad" in given or "output_shape" in given
    return node.op_type in POOLS and any(
        given[name].value not in (0, "NOTSET")
        for name in ("ceil_mode", "auto_pad")
        if name in given
    )


def _convolved(slide: Slide, length: Size) -> Length:
    if slide.is_same:
        return -(-length // slide.stride) if SYMBOLS.proves(1, length) else None
    # With no room, a convolution fails, or rounds toward one window.
    room = slide.room(length)
    return room + 1 if slide.stride == 1 else SYMBOLS.maximum(room, 0) // slide.stride + 1


def _pooled(slide: Slide, length: Size) -> Length:
    if slide.is_same:
        return _convolved(slide, length)
    room = slide.room(length)
    count = room // slide.stride + 1
    # With no room, a runtime may give one window or none.
    return count if SYMBOLS.proves(0, room) else Bounded(0, max(bounds(count)[1], 1))
