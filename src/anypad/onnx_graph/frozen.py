"""Find signs that capture froze a pad: that it kept what the code did at the example's size.

Such a file runs, and is not the user's model at other sizes. No rewrite can mend that. A sign is
looked for with every dynamic axis free, and stands unless the declared sizes never reach it.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from anypad.core.sizes import Size, is_known, is_zero
from anypad.core.spec import AxisPad
from anypad.lowering.report import Status
from anypad.lowering.target import Verdict
from anypad.onnx_graph.analysis import windows
from anypad.onnx_graph.analysis.affected_sizes import sizes_where
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.reader import OWN_PAD, PadNode
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.symbols import SYMBOLS, operation, terms, unknowns

BRANCH, SAME, REFLECT = "frozen-branch", "frozen-same", "frozen-reflect"
FROZEN = BRANCH, SAME, REFLECT
_WAY_OUT = "export with `anypad convert`, or rule those sizes out with --dim"
_KEEP_THE_SHAPE = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")


class _Sign(NamedTuple):
    name: str
    margin: Size
    """The sign shows at the sizes where this is 0 or more."""
    words: str


class Signs:
    def __init__(self, facts: Analysis, model: ir.Model) -> None:
        self._facts = facts
        self._from_torch = model.producer_name == "pytorch"
        self._had_example = _had_example(model)

    def of(self, pad: PadNode, free: PadNode) -> Iterator[Verdict]:
        """`free` is the same pad, read with no sizes declared."""
        if pad.site is None or free.site is None or pad.node.doc_string == OWN_PAD:
            return
        for axis, free_axis in zip(pad.site.spec.axes, free.site.spec.axes, strict=False):
            if free_axis.idle:
                continue
            length, free_length = pad.site.shape[axis.axis], free.site.shape[free_axis.axis]
            signs = list(_never_zero(axis, free_axis, free_length))
            if self._had_example and not is_known(free_length):
                signs += self._uneven(pad.node, free_axis, length)
            if self._from_torch and axis.mode == "reflect":
                signs.append(_wide_reflect(axis, length))
            for sign in signs:
                sizes = sizes_where(sign.margin, self._facts)
                if sizes:
                    yield Verdict(Status.UNKNOWN, f"{sign.words} {sizes}; {_WAY_OUT}", sign.name)

    def _uneven(self, node: ir.Node, pad: AxisPad, length: Size) -> Iterator[_Sign]:
        """Constant, uneven widths before a stride look like SAME, worked out for one length."""
        if not is_known(pad.before, pad.after) or pad.before == pad.after:
            return
        for window in self._next_windows(node.outputs[0], pad.axis):
            causal = pad.after == 0 and 1 < pad.before == window.reach - 1
            if window.stride > 1 and min(pad.before, pad.after) >= 0 and not causal:
                padded = length + pad.before + pad.after + window.before + window.after
                left_over = (padded - window.reach) % window.stride
                words = (
                    f"capture may have frozen the uneven widths on axis {pad.axis}: they do not "
                    f"fit the window of stride {window.stride} that follows"
                )
                yield _Sign(SAME, left_over - 1, words)

    def _next_windows(self, value: ir.Value, axis: int) -> Iterator[windows.Slide]:
        """The windows with explicit padding that slide along this axis of the value next."""
        pending = [(value, axis)]
        while pending:
            value, axis = pending.pop()
            for node, slot in value.uses():
                if slot != 0 or node.domain:
                    continue
                order = node.attributes.get_ints("perm") or ()
                if node.op_type in _KEEP_THE_SHAPE:
                    pending.append((node.outputs[0], axis))
                elif node.op_type == "Transpose" and axis in order:
                    pending.append((node.outputs[0], list(order).index(axis)))
                elif node.op_type in windows.OPERATORS and node.op_type != "ConvTranspose":
                    yield from self._slides_on(node, axis)

    def _slides_on(self, node: ir.Node, axis: int) -> Iterator[windows.Slide]:
        inputs = [None if value is None else self._facts[value] for value in node.inputs]
        with contextlib.suppress(NotUnderstood):
            for spatial_axis, slide in enumerate(windows.slides(node, inputs), 2):
                if spatial_axis == axis and not slide.is_same:
                    yield slide


def _had_example(model: ir.Model) -> bool:
    """Whether the code may have seen a size for an axis that is now dynamic.

    TensorFlow shows it None instead, and its exporter marks such an axis by its name. So a
    constant width, as in Keras's own models, is what the code gives at every size.
    """
    axes = (axis for value in model.graph.inputs for axis in (value.shape or ())[1:])
    marked = all(isinstance(axis, int) or str(axis.value).startswith("unk__") for axis in axes)
    return not (model.producer_name == "tf2onnx" and marked)


def _never_zero(pad: AxisPad, free: AxisPad, length: Size) -> Iterator[_Sign]:
    """A width `k - n % k`, which code guards with `if n % k:`."""
    for width, free_width in zip(_widths_and_sum(pad), _widths_and_sum(free), strict=True):
        for remainder, dividend, block in _remainders_in(free_width):
            most = free_width + remainder
            if is_known(most, block) and most >= block and _is_a_length(dividend, length, block):
                words = (
                    f"capture may have frozen a branch: a width on axis {pad.axis} is never zero, "
                    f"and adds {most} to a multiple of {block}"
                )
                yield _Sign(BRANCH, width - most, words)
                return


def _widths_and_sum(pad: AxisPad) -> tuple[Size, Size, Size]:
    return pad.before, pad.after, pad.before + pad.after


def _remainders_in(size: Size) -> Iterator[tuple[Size, Size, Size]]:
    """Each term that is a remainder, with its dividend and its divisor."""
    for _, factors in terms(size):
        found = operation(factors[0]) if len(factors) == 1 else None
        if found is not None and found[0] == "mod":
            yield factors[0], found[1], found[2]


def _is_a_length(dividend: Size, length: Size, block: int) -> bool:
    """Whether it is this axis's length, or another's with no constant added.

    Rounding up by `(n + k - 1) // k` leaves a remainder too, but of a length plus a constant.
    """
    if is_zero((dividend - length) % block):
        return True
    has_constant = any(not factors for _, factors in terms(dividend))
    return unknowns(dividend).isdisjoint(unknowns(length)) and not has_constant


def _wide_reflect(pad: AxisPad, length: Size) -> _Sign:
    words = (
        "torch never reflects by a whole axis, so the module fails or takes a path that capture "
        f"lost: a width on axis {pad.axis} reaches the length"
    )
    widest = SYMBOLS.maximum(pad.before, pad.after)
    return _Sign(REFLECT, widest - SYMBOLS.maximum(length, 1), words)
