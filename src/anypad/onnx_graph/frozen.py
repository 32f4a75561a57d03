"""Signs in a file that capture froze a pad: it kept what the code did at the example's size.

Such a file runs, and is not the user's model at other sizes. No rewrite can mend that. A sign is
looked for with every dynamic axis free, and stands unless the declared sizes never reach it.
"""

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from anypad.core.sizes import Size, is_known, is_zero
from anypad.core.spec import AxisPad
from anypad.lowering.report import Status
from anypad.lowering.target import Verdict
from anypad.onnx_graph.analysis import windows
from anypad.onnx_graph.analysis.reach import Reach
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.reader import OWN_PAD, PadNode
from anypad.sizes.reals import NotUnderstood
from anypad.sizes.symbols import SYMBOLS, operation, terms, unknowns

FROZEN = BRANCH, SAME, REFLECT = "frozen-branch", "frozen-same", "frozen-reflect"
_WAY_OUT = "export with `anypad convert`, or rule those sizes out with --dim"
_KEEP_THE_SHAPE = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")


class Signs:
    def __init__(self, facts: Analysis, model: ir.Model) -> None:
        self._facts, self._reach = facts, Reach(facts)
        self._from_torch, self._had_example = model.producer_name == "pytorch", _had_example(model)

    def of(self, pad: PadNode, free: PadNode) -> Iterator[Verdict]:
        """`free` is the same pad, read with no sizes declared."""
        if pad.site is None or free.site is None or pad.node.doc_string == OWN_PAD:
            return
        for axis, free_axis in zip(pad.site.spec.axes, free.site.spec.axes, strict=False):
            length, free_length = pad.site.shape[axis.axis], free.site.shape[free_axis.axis]
            if free_axis.idle:
                continue
            signs = [*_never_zero(axis, free_axis, free_length)]
            if self._had_example and not is_known(free_length):
                signs += self._uneven(pad.node, free_axis, length)
            if self._from_torch and axis.mode == "reflect":
                signs.append(_wide_reflect(axis, length))
            for name, margin, words in signs:
                if sizes := self._reach.where(margin):
                    yield Verdict(Status.UNKNOWN, f"{words} {sizes}; {_WAY_OUT}", name)

    def _uneven(self, node: ir.Node, pad: AxisPad, length: Size) -> Iterator[tuple[str, Size, str]]:
        if not is_known(pad.before, pad.after) or pad.before == pad.after:
            return
        for window in self._windows(node.outputs[0], pad.axis):
            causal = pad.after == 0 and 1 < pad.before == window.reach - 1
            if window.stride > 1 and min(pad.before, pad.after) >= 0 and not causal:
                padded = length + pad.before + pad.after + window.before + window.after
                words = (
                    f"capture may have frozen the uneven widths on axis {pad.axis}: they do not "
                    f"fit the window of stride {window.stride} that follows"
                )
                yield SAME, (padded - window.reach) % window.stride - 1, words

    def _windows(self, value: ir.Value, axis: int) -> Iterator[windows.Slide]:
        """Those that slide along this axis of the value next."""
        pending = [(value, axis)]
        while pending:
            value, axis = pending.pop()
            for node in (use.node for use in value.uses() if use.idx == 0 and not use.node.domain):
                order = node.attributes.get_ints("perm") or ()
                if node.op_type in _KEEP_THE_SHAPE:
                    pending.append((node.outputs[0], axis))
                elif node.op_type == "Transpose" and axis in order:
                    pending.append((node.outputs[0], list(order).index(axis)))
                elif node.op_type in windows.OPERATORS and node.op_type != "ConvTranspose":
                    inputs = [None if x is None else self._facts[x] for x in node.inputs]
                    with contextlib.suppress(NotUnderstood):
                        found = windows.slides(node, inputs)[axis - 2 : axis - 1]
                        yield from (slide for slide in found if axis >= 2 and not slide.is_same)


def _had_example(model: ir.Model) -> bool:
    """Whether the code may have seen a size for an axis that is now dynamic.

    TensorFlow shows it None instead, and its exporter marks such an axis by its name. So a
    constant width, as in Keras's own models, is what the code gives at every size.
    """
    axes = (axis for value in model.graph.inputs for axis in (value.shape or ())[1:])
    marked = all(isinstance(axis, int) or str(axis.value).startswith("unk__") for axis in axes)
    return not (model.producer_name == "tf2onnx" and marked)


def _never_zero(pad: AxisPad, free: AxisPad, length: Size) -> Iterator[tuple[str, Size, str]]:
    """A width `k - n % k`, which code guards with `if n % k:`."""
    sides = ((p.before, p.after, p.before + p.after) for p in (pad, free))
    for width, free_width in zip(*sides, strict=True):
        for _, factors in terms(free_width):
            found = operation(factors[0]) if len(factors) == 1 else None
            if not found or found[0] != "mod" or not is_known(most := free_width + factors[0]):
                continue
            _, counted, block = found
            # Rounding up by `(n + k - 1) // k` looks alike, but counts from another start.
            own = is_zero((counted - length) % block)
            other = unknowns(counted).isdisjoint(unknowns(length)) and all(
                f for _, f in terms(counted)
            )
            if is_known(block) and most >= block and (own or other):
                words = (
                    f"capture may have frozen a branch: a width on axis {pad.axis} is never zero, "
                    f"and adds {most} to a multiple of {block}"
                )
                yield BRANCH, width - most, words
                return


def _wide_reflect(pad: AxisPad, length: Size) -> tuple[str, Size, str]:
    words = (
        "torch never reflects by a whole axis, so the module fails or takes a path that capture "
        f"lost: a width on axis {pad.axis} reaches the length"
    )
    return REFLECT, SYMBOLS.maximum(pad.before, pad.after) - SYMBOLS.maximum(length, 1), words
