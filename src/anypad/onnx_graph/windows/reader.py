"""Read each convolution and pool of a model, with the pad that its attributes imply."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import onnx_ir as ir

from anypad.core.sizes import Arithmetic, Size, is_known
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.describe import widths_in_words
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.analysis.windows import POOLS, QUANTIZED, Slide, slides
from anypad.onnx_graph.nodes import name_of, source_of
from anypad.onnx_graph.reader import OWN_PAD, type_name
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.symbols import SYMBOLS

# A target may move a DequantizeLinear past these.
_PASS_INTEGERS = ("Identity", "MaxPool", "Pad", "Relu", "Reshape", "Transpose", "Unsqueeze")
_CONVERSIONS = ("Cast", "DequantizeLinear", "QuantizeLinear")
# The inputs that hold the weights and the bias.
_OPERAND_SLOTS = {
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "ConvInteger": (1, None),
    "QLinearConv": (3, 8),
}


class Operand(Enum):
    """Where a convolution's weights or bias come from. One that is left out is a literal."""

    LITERAL = auto()
    FOLDED = auto()
    """Computed from literals alone, which a runtime does once, on loading."""
    RUN_TIME = auto()


@dataclass(frozen=True)
class WindowSite:
    """A window operator, and the data that it meets."""

    op: str
    slides: tuple[Slide, ...]
    shape: tuple[Size, ...]
    dtype: str
    """NumPy's name for the element type, or empty if it is not known."""
    opset: int
    fixed: bool
    """Whether a target knows every length on loading. A declared size does not tell it one."""
    groups: int = 1
    keeps_channels: bool = True
    counts_padding: bool = False
    """An average with `count_include_pad`."""
    power: int = 2
    """The `p` of an LpPool."""
    weights: Operand = Operand.LITERAL
    bias: Operand = Operand.LITERAL
    indices: bool = False
    """Whether it also gives the index of each maximum."""
    column_major: bool = False
    """Whether those indices count in column-major order."""
    idle_indices: bool = False
    """Whether nothing reads those indices."""
    sizes: Arithmetic = SYMBOLS
    dequantized: bool = False
    """Its data was integers, on which a target may run it instead."""
    zero_point: bool = False
    """Those integers may have a zero point other than 0."""
    follows_a_pad: bool = False
    """Its data comes from a Pad node, perhaps through a quantization."""
    feeds_others: bool = False
    """Another operator reads its result."""
    states_dilations: bool = False
    """The attribute is there, even if it has no effect. Likewise for the next two."""
    states_pads: bool = False
    states_column_major: bool = False
    long_output_shape: bool = False
    """Its `output_shape` also has the batch and the channels."""

    @property
    def is_pool(self) -> bool:
        return self.op in POOLS

    @property
    def transposed(self) -> bool:
        return self.op == "ConvTranspose"

    @property
    def dilated(self) -> bool:
        return any(slide.dilation > 1 for slide in self.slides)

    @property
    def strided(self) -> bool:
        return any(slide.stride > 1 for slide in self.slides)

    @property
    def axes(self) -> Iterator[tuple[int, Slide, Size]]:
        """Each spatial axis, with its slide and its length."""
        return zip(range(2, len(self.shape)), self.slides, self.shape[2:], strict=True)

    @property
    def spec(self) -> PadSpec:
        """The pad of the data. For a transposed convolution, that of the result."""
        pads = []
        for axis, slide, length in self.axes:
            if self.transposed:
                before, after = slide.crop(length)
                pads.append(AxisPad(axis, -before, -after))
            elif slide.is_same:
                pads.append(AxisPad(axis, *slide.stated(length)))
            else:
                pads.append(AxisPad(axis, *slide.widths(length)))
        return PadSpec(tuple(pads))


@dataclass(frozen=True)
class WindowNode:
    node: ir.Node
    where: str
    source: str
    enclosing: tuple[ir.Node, ...]
    """The If, Loop and Scan nodes around it."""
    site: WindowSite | None
    """None if it could not be read, and then `unread` says why."""
    unread: str = ""

    @property
    def form(self) -> str:
        """The operator in words, such as `Conv, SAME_UPPER: axis 2 by (0, 1)`."""
        if self.site is None:
            return self.node.op_type
        first = self.site.slides[0]
        parts = [self.site.op]
        if first.auto_pad:
            parts.append(first.auto_pad)
        if first.ceil_mode:
            parts.append("ceil_mode")
        return f"{', '.join(parts)}: {widths_in_words(self.site.spec) or 'no padding'}"


def read_windows(facts: Analysis) -> list[WindowNode]:
    found = []
    for node, enclosing in facts.windows.items():
        try:
            site, unread = window_site(node, facts), ""
        except NotUnderstood as cause:
            site, unread = None, str(cause)
        found.append(WindowNode(node, name_of(node), source_of(node), enclosing, site, unread))
    return found


def window_site(node: ir.Node, facts: Analysis) -> WindowSite:
    """Raises NotUnderstood, with the cause in words."""
    inputs = [None if value is None else facts[value] for value in node.inputs]
    found, data = slides(node, inputs), next(iter(node.inputs), None)
    if data is None or not node.outputs:
        raise NotUnderstood("it has no data or no result")
    shape = facts[data].shape or facts.with_shape(data, [None] * (len(found) + 2)).shape or ()
    if len(shape) != len(found) + 2:
        raise NotUnderstood(f"its kernel has rank {len(found)}, and its data rank {len(shape)}")
    # A convolution's weights have the type of its data.
    typed = inputs[: 1 if node.op_type in QUANTIZED else 2]
    dtype = next((fact.dtype for fact in typed if fact is not None and fact.dtype), None)
    indices = any(value.name for value in node.outputs[1:])
    try:
        groups = node.attributes.get_int("group", 1)
        counts_padding = bool(node.attributes.get_int("count_include_pad"))
        column_major = bool(node.attributes.get_int("storage_order"))
        # At opset 1, `p` is a float.
        power = node.attributes["p"].value if "p" in node.attributes else 2
    except TypeError:
        raise NotUnderstood("its attributes are not valid ONNX") from None
    dequantizer = _dequantizer(data)
    weights_slot, bias_slot = _OPERAND_SLOTS.get(node.op_type, (None, None))
    site = WindowSite(
        node.op_type,
        tuple(found),
        shape,
        type_name(dtype),
        facts.opset,
        fixed=facts.fixed_inputs and is_known(*shape),
        groups=groups or 1,
        keeps_channels=(facts[node.outputs[0]].shape or shape)[1] == shape[1],
        counts_padding=counts_padding,
        power=power,
        weights=_operand(node, weights_slot),
        bias=_operand(node, bias_slot),
        indices=indices,
        column_major=indices and column_major,
        idle_indices=not any(value.uses() or value.is_graph_output() for value in node.outputs[1:]),
        dequantized=dequantizer is not None,
        zero_point=dequantizer is not None and _has_zero_point(dequantizer, facts),
        follows_a_pad=_follows_a_pad(data),
        feeds_others=bool(node.outputs[0].uses()),
        states_dilations="dilations" in node.attributes,
        states_pads="pads" in node.attributes,
        states_column_major=column_major,
        long_output_shape=len(node.attributes.get_ints("output_shape") or ()) > len(found),
    )
    for axis, slide, length in site.axes:
        cause = _why_no_result(site, slide, length)
        if cause:
            raise NotUnderstood(f"ONNX gives it no result: on axis {axis}, {cause}")
    return site


def _input(node: ir.Node, slot: int | None) -> ir.Value | None:
    if slot is None or slot >= len(node.inputs):
        return None
    return node.inputs[slot]


def _operand(node: ir.Node, slot: int | None) -> Operand:
    operand = _input(node, slot)
    kind = Operand.LITERAL
    pending = [] if operand is None else [operand]
    seen: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        producer = value.producer()
        if producer is None:
            if not value.is_initializer():
                return Operand.RUN_TIME
        elif producer.op_type != "Constant" and producer not in seen:
            # A subgraph may read the model's inputs, and a random operator has none to show.
            if producer.op_type in ("If", "Loop", "Scan") or "Random" in producer.op_type:
                return Operand.RUN_TIME
            kind = Operand.FOLDED
            seen.add(producer)
            pending += filter(None, producer.inputs)
    return kind


def _dequantizer(data: ir.Value) -> ir.Node | None:
    node = data.producer()
    while node is not None and node.op_type in _PASS_INTEGERS and node.inputs and node.inputs[0]:
        node = node.inputs[0].producer()
    return node if node is not None and node.op_type == "DequantizeLinear" else None


def _follows_a_pad(data: ir.Value) -> bool:
    node = data.producer()
    while node is not None and node.op_type in _CONVERSIONS and node.inputs and node.inputs[0]:
        node = node.inputs[0].producer()
    return node is not None and node.op_type == "Pad" and node.doc_string != OWN_PAD


def _has_zero_point(dequantizer: ir.Node, facts: Analysis) -> bool:
    zero_point = _input(dequantizer, 2)
    if zero_point is None:
        return False
    constant = facts[zero_point].constant
    return constant is None or bool(np.any(constant))


def _why_no_result(site: WindowSite, slide: Slide, length: Size) -> str:
    """Why the operator has no result at any size. Empty if it may have one."""
    proves = site.sizes.proves
    if proves(length, 0):
        return "the data is empty"
    if site.transposed:
        return "the crop leaves nothing" if proves(slide.transposed_length(length), 0) else ""
    room = slide.room(length)
    if proves(room, -1):
        return "the window is longer than the data"
    before, after = slide.widths(length)
    needs_data = site.op == "MaxPool" or (site.op == "AveragePool" and not site.counts_padding)
    covered_after = after - room % slide.stride
    if needs_data and (proves(slide.reach, before) or proves(slide.reach, covered_after)):
        return "a window lies in the padding alone"
    return ""


def fill_of(window: WindowNode, facts: Analysis) -> tuple[Any, ir.Value | None]:
    """What the padding holds, or None if only the run will tell; and the operand that gives it."""
    assert window.site is not None
    node, dtype = window.node, window.site.dtype
    zero_point = _input(node, 2) if node.op_type in QUANTIZED else None
    if zero_point is not None:
        constant = facts[zero_point].constant
        return None if constant is None else constant.flat[0], zero_point
    if node.op_type != "MaxPool":
        return 0, None
    return np.iinfo(dtype).min if "int" in dtype else -np.inf, None
