"""Each convolution and pool of a model, with the pad that its attributes imply."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from anypad.core.sizes import Arithmetic, Size, is_known
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.describe import widths_in_words
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.analysis.windows import POOLS, QUANTIZED, Slide, slides
from anypad.onnx_graph.reader import name_of, source_of, type_name
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.symbols import SYMBOLS

# A target may move a DequantizeLinear past these.
_PASS_INTEGERS = ("Identity", "MaxPool", "Pad", "Relu", "Reshape", "Transpose", "Unsqueeze")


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
    counts_padding: bool = False
    indices: bool = False
    """Whether it also gives the place of each maximum."""
    column_major: bool = False
    idle_indices: bool = False
    """Whether nothing reads those places."""
    sizes: Arithmetic = SYMBOLS
    dequantized: bool = False
    """Its data was integers, on which a target may run it instead."""
    zero_point: bool = False
    """Among those integers, a zero may be another number than 0."""
    feeds_others: bool = False
    """Another operator reads its result."""
    states_dilations: bool = False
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
            sides = slide.stated(length) if slide.is_same else slide.widths(length)
            if self.transposed:
                sides = -(crop := slide.crop(length))[0], -crop[1]
            pads.append(AxisPad(axis, sides[0], sides[1]))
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
        """Such as `Conv, SAME_UPPER: axis 2 by (0, 1)`."""
        if self.site is None:
            return self.node.op_type
        first = self.site.slides[0]
        marks = first.auto_pad, "ceil_mode" * first.ceil_mode
        name = ", ".join(filter(None, (self.site.op, *marks)))
        return f"{name}: {widths_in_words(self.site.spec) or 'no padding'}"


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
        groups, counts, order = (
            node.attributes.get_int(name)
            for name in ("group", "count_include_pad", "storage_order")
        )
    except TypeError:
        raise NotUnderstood("its attributes are not valid ONNX") from None
    dequantizer = _dequantizer(data)
    site = WindowSite(
        node.op_type,
        tuple(found),
        shape,
        type_name(dtype),
        facts.opset,
        fixed=facts.fixed_inputs and is_known(*shape),
        groups=groups or 1,
        counts_padding=bool(counts),
        indices=indices,
        column_major=indices and bool(order),
        idle_indices=not any(value.uses() or value.is_graph_output() for value in node.outputs[1:]),
        dequantized=dequantizer is not None,
        zero_point=dequantizer is not None and _has_zero_point(dequantizer, facts),
        feeds_others=bool(node.outputs[0].uses()),
        states_dilations="dilations" in node.attributes,
        long_output_shape=len(node.attributes.get_ints("output_shape") or ()) > len(found),
    )
    for axis, slide, length in site.axes:
        if cause := _no_result(site, slide, length):
            raise NotUnderstood(f"ONNX gives it no result: on axis {axis}, {cause}")
    return site


def _dequantizer(data: ir.Value) -> ir.Node | None:
    node = data.producer()
    while node is not None and node.op_type in _PASS_INTEGERS and node.inputs and node.inputs[0]:
        node = node.inputs[0].producer()
    return node if node is not None and node.op_type == "DequantizeLinear" else None


def _has_zero_point(dequantizer: ir.Node, facts: Analysis) -> bool:
    if (zero_point := (*dequantizer.inputs, None, None)[2]) is None:
        return False
    return (constant := facts[zero_point].constant) is None or bool(np.any(constant))


def _no_result(site: WindowSite, slide: Slide, length: Size) -> str:
    proves = site.sizes.proves
    if proves(length, 0):
        return "the data is empty"
    if site.transposed:
        return "the crop leaves nothing" * proves(slide.transposed_length(length), 0)
    if proves(room := slide.room(length), -1):
        return "the window is longer than the data"
    before, after = slide.widths(length)
    needs_data = site.op == "MaxPool" or (site.op == "AveragePool" and not site.counts_padding)
    if needs_data and any(proves(slide.reach, w) for w in (before, after - room % slide.stride)):
        return "a window lies in the padding alone"
    return ""


def fill_of(window: WindowNode, facts: Analysis) -> tuple[Any, ir.Value | None]:
    """What the padding holds, or None if only the run will tell; and the operand that gives it."""
    assert window.site is not None
    node, dtype = window.node, window.site.dtype
    if node.op_type in QUANTIZED and (zero_point := (*node.inputs, None)[2]) is not None:
        constant = facts[zero_point].constant
        return None if constant is None else constant.flat[0], zero_point
    if node.op_type != "MaxPool":
        return 0, None
    return np.iinfo(dtype).min if "int" in dtype else -np.inf, None
