"""Read each Pad node of a model into a spec."""

from dataclasses import dataclass, replace
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from anypad.core.arguments import parse_axes
from anypad.core.errors import PadError, brief
from anypad.core.sizes import Given, Size, is_known
from anypad.core.spec import AxisPad, Mode, PadSpec
from anypad.lowering.choose import one_bounce
from anypad.lowering.describe import describe
from anypad.lowering.target import Site
from anypad.onnx_graph.analysis.facts import Fact
from anypad.onnx_graph.analysis.folding import INTEGER_TYPES
from anypad.onnx_graph.analysis.ranges import Ranges
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.nodes import name_of, source_of
from anypad.onnx_graph.versions import pad_version
from anypad.sizes.symbols import SYMBOLS

# ONNX Runtime takes `wrap` before opset 19, and exporters write it, so any opset may have it.
_MODES: tuple[Mode, ...] = ("constant", "reflect", "edge", "wrap")
OWN_PAD = "anypad took this padding out of a window operator."
"""The doc string of a Pad that anypad wrote, by which a later reading knows it."""


@dataclass(frozen=True)
class Spelling:
    """How a node gives its operands. The defaults are how anypad writes a Pad."""

    literal_widths: bool = True
    literal_fill: bool = True
    scalar_fill: bool = True
    axes: str = ""
    """The dtype of the `axes` input, or empty if there is none."""
    literal_axes: bool = True
    constant_axes: bool = True
    overridable: bool = False
    """An operand is an input that has an initializer as its default."""
    width_operators: frozenset[str] = frozenset()
    """The operators that compute the widths from a shape."""
    fixed_inputs: bool = True
    """The file fixes its inputs' shapes, so a runtime can work such widths out as it loads."""


@dataclass(frozen=True)
class PadNode:
    node: ir.Node
    where: str
    source: str
    mode: Mode
    site: Site | None
    """None if the pad could not be read, and then `unread` says why."""
    unread: str = ""
    spelling: Spelling = Spelling()
    widths: tuple[Size, ...] = ()
    """The `pads` operand, in its own order."""
    operands: tuple[Fact, ...] = ()
    """What is known of the widths and the axes."""
    fill: ir.Value | None = None
    dtype: ir.DataType | None = None
    enclosing: tuple[ir.Node, ...] = ()
    """The If, Loop and Scan nodes around it."""

    @property
    def form(self) -> str:
        if self.site is None:
            return str(self.mode)
        if not self.spelling.constant_axes:
            return f"{self.mode}: axes given at run time"
        return describe(self.site)


class _Integers(NamedTuple):
    """The widths or the axes of a Pad."""

    fact: Fact | None
    """None for an attribute."""
    values: list[Size]


class _Unreadable(Exception):
    """A valid pad about which too little is known."""


def read_pads(
    model: ir.Model, folder: Path | None, ranges: Ranges
) -> tuple[list[PadNode], Analysis]:
    """The pads, and the analysis of the whole model. Raises PadError for an invalid Pad."""
    pads = []

    def read_pad(facts: Analysis, node: ir.Node) -> Fact:
        where = name_of(node)
        try:
            pad = replace(_read(facts, node, where), enclosing=tuple(facts.enclosing))
        except PadError as error:
            raise PadError(f"the Pad {brief(where)} is invalid: {error}") from None
        pads.append(pad)
        if pad.site is None:
            return Fact(pad.dtype)
        return Fact(pad.dtype, pad.site.spec.output_shape(pad.site.shape, SYMBOLS))

    return pads, Analysis(model, folder, ranges, read_pad)


def within_torchs_limits(pad: PadNode) -> PadNode:
    """Add what a capture has proved of a pad that copies, and the file does not show.

    torch reflects or wraps at most once, and `convert` splits off the crop of a reflect.
    """
    site = pad.site
    if site is None or pad.mode == "constant":
        return pad
    margins = []  # Each is known to be 0 or more.
    for each in site.spec.active:
        length, widths = site.shape[each.axis], (each.before, each.after)
        margins.append(length - 1)
        limit = one_bounce(each, length)
        if limit is not None:
            margins += [limit - width for width in widths]
        if pad.mode != "wrap":
            margins += widths
    return replace(pad, site=replace(site, sizes=Given(site.sizes, tuple(margins))))


def _read(facts: Analysis, node: ir.Node, where: str) -> PadNode:
    data, pads, fill, axes = (*node.inputs, None, None, None, None)[:4]
    version = pad_version(facts.opset)
    if data is None or len(node.outputs) != 1 or len(node.inputs) > version.inputs:
        raise PadError(
            f"at opset {facts.opset} it takes 1 output and up to {version.inputs} inputs"
        )
    mode = _mode(node)
    dtype = facts[data].dtype
    if not dtype and fill is not None:
        dtype = facts[fill].dtype
    pad = PadNode(node, where, source_of(node), mode, site=None, dtype=dtype or None)
    try:
        listed = None if axes is None else _integers(facts, axes, "axes", _half_size(facts, pads))
        widths = _widths(facts, node, pads, _axis_count(facts[data], listed))
        shape = facts[data].shape
        if shape is None:
            if listed is not None:
                raise _Unreadable("the rank of its data is not known")
            shape = facts.with_shape(data, [None] * (len(widths.values) // 2)).shape or ()
        spec = spec_of(widths.values, None if listed is None else listed.values, len(shape), mode)
        _check_sizes(spec, shape, nested=bool(facts.enclosing))
    except _Unreadable as reason:
        return replace(pad, unread=str(reason))
    fills = (_fill(facts, node, fill, pad.dtype),) if mode == "constant" else ()
    operands = (each.fact for each in (widths, listed) if each is not None)
    return replace(
        pad,
        site=Site(spec, shape, type_name(pad.dtype), fills, SYMBOLS),
        spelling=_spelling(facts, node, widths, listed),
        widths=tuple(widths.values),
        operands=tuple(fact for fact in operands if fact is not None),
        fill=fill,
    )


def _axis_count(data: Fact, listed: _Integers | None) -> int | None:
    if listed is not None:
        return len(listed.values)
    return None if data.shape is None else len(data.shape)


def _widths(facts: Analysis, node: ir.Node, pads: ir.Value | None, axes: int | None) -> _Integers:
    attribute = pad_version(facts.opset).widths_attribute
    if attribute:
        return _Integers(None, list(_attribute(node, attribute, ir.AttributeType.INTS)))
    if pads is None:
        raise PadError("it has no `pads` input")
    return _integers(facts, pads, "pads", None if axes is None else 2 * axes)


def _spelling(
    facts: Analysis, node: ir.Node, widths: _Integers, listed: _Integers | None
) -> Spelling:
    _, pads, fill, axes = (*node.inputs, None, None, None)[:4]
    axes_dtype = ""
    if axes is not None:
        axes_dtype = "int32" if facts[axes].dtype == ir.DataType.INT32 else "int64"
    return Spelling(
        literal_widths=_is_literal(pads),
        literal_fill=_is_literal(fill),
        scalar_fill=fill is None or facts[fill].shape == (),
        axes=axes_dtype,
        literal_axes=_is_literal(axes),
        constant_axes=listed is None or is_known(*listed.values),
        width_operators=frozenset() if widths.fact is None else widths.fact.operators,
        fixed_inputs=facts.fixed_inputs,
        overridable=any(_is_overridable(facts, value) for value in (pads, fill, axes)),
    )


def _is_overridable(facts: Analysis, value: ir.Value | None) -> bool:
    if value is None:
        return False
    return value.is_initializer() and value.is_graph_input() and facts[value].constant is None


def _mode(node: ir.Node) -> Mode:
    name = _attribute(node, "mode", ir.AttributeType.STRING, "constant")
    for mode in _MODES:
        if name == mode:
            return mode
    raise PadError(f"its mode is {brief(name)}, and ONNX has only {', '.join(_MODES)}")


def _attribute(node: ir.Node, name: str, kind: ir.AttributeType, default: Any = None) -> Any:
    attribute = node.attributes.get(name)
    if attribute is None and default is not None:
        return default
    if attribute is None or attribute.type != kind or attribute.value is None:
        raise PadError(f"it needs an attribute `{name}` of type {kind.name}")
    return attribute.value


def _half_size(facts: Analysis, pads: ir.Value | None) -> int | None:
    size = None if pads is None else facts[pads].size
    return None if size is None else size // 2


def _integers(facts: Analysis, value: ir.Value, role: str, count: int | None) -> _Integers:
    fact = facts[value]
    allowed = INTEGER_TYPES if role == "axes" else INTEGER_TYPES[:1]
    if fact.dtype is not None and fact.dtype not in allowed:
        raise PadError(f"`{role}` must be int64, not {fact.dtype.name.lower()}")
    if fact.shape is not None and len(fact.shape) != 1:
        raise PadError(f"`{role}` must be a vector, not of shape {fact.shape}")
    if fact.size is None and count is not None:
        fact = facts.with_shape(value, [count])
    if fact.content is None:
        if fact.size is not None and count is not None and fact.size != count:
            raise PadError(f"`{role}` has {fact.size} elements, and needs {count}")
        raise _Unreadable(f"the type or the length of `{role}` is not known")
    return _Integers(fact, fact.content.tolist())


def spec_of(widths: list[Size], axes: list[Size] | None, rank: int, mode: Mode) -> PadSpec:
    count = rank if axes is None else len(axes)
    if len(widths) != 2 * count:
        raise PadError(f"it has {len(widths)} widths for {count} axes, and needs {2 * count}")
    befores, afters = widths[:count], widths[count:]
    if axes is None or is_known(*axes):
        named = range(rank) if axes is None else parse_axes(axes, rank)
        pairs = dict(zip(named, zip(befores, afters, strict=True), strict=True))
    else:  # With run-time axes, each axis gets the sum of the widths that name it.
        pairs = {}
        for axis in range(rank):
            hits = [1 - SYMBOLS.minimum((entry - axis) % rank, 1) for entry in axes]
            before, after = (sum(map(mul, hits, side)) for side in (befores, afters))
            pairs[axis] = before, after
    return PadSpec(tuple(AxisPad(axis, *pairs[axis], mode) for axis in sorted(pairs)))


def _check_sizes(spec: PadSpec, shape: tuple[Size, ...], nested: bool) -> None:
    try:
        spec.output_shape(shape, SYMBOLS)
    except PadError as error:
        if nested:  # The model is valid if that branch is never taken.
            raise _Unreadable(f"it has no result if it is reached: {error}") from None
        raise


def _fill(facts: Analysis, node: ir.Node, fill: ir.Value | None, dtype: ir.DataType | None) -> Any:
    """The fill as a NumPy scalar, or None if it is not a known number."""
    if fill is None:
        if dtype is None or dtype.is_string():
            return "" if dtype else 0
        value = _attribute(node, "value", ir.AttributeType.FLOAT, 0.0)
        with np.errstate(all="ignore"):
            return np.array(value).astype(dtype.numpy())[()]
    fact = facts[fill]
    if fact.size not in (None, 1):
        raise PadError(f"`constant_value` has the shape {fact.shape}, and must be one element")
    if dtype is not None and fact.dtype not in (None, dtype):
        raise PadError(f"`constant_value` is {fact.dtype}, and must be {dtype} as the data is")
    return None if fact.constant is None else fact.constant.flat[0]


def _is_literal(value: ir.Value | None) -> bool:
    """Whether an importer that folds nothing sees a constant. An absent operand is one."""
    if value is None:
        return True
    node = value.producer()
    if node is not None and node.op_type in ("Cast", "Identity") and node.inputs[0] is not None:
        value, node = node.inputs[0], node.inputs[0].producer()
    if node is None:
        return value.is_initializer()
    return node.op_type == "Constant" and "value" in node.attributes


def type_name(dtype: ir.DataType | None) -> str:
    """NumPy's name for the type, or empty if it is not known."""
    if dtype is None:
        return ""
    return "string" if dtype.is_string() else dtype.numpy().name
