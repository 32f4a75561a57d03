"""What ONNX's Pad means, by the core's formula: crop first, then extend at any width."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from anypad.core.arguments import parse_axes, parse_mode
from anypad.core.errors import PadError
from anypad.core.formula import source
from anypad.core.spec import AxisPad, PadSpec
from anypad.onnx_graph.reference.graphs import attributes

WIDEST = 2**22


class TooWideError(Exception):
    """A border that is too large to make. It says nothing about the model."""


class PadRun(NamedTuple):
    """One run of a Pad node or of a window operator's padding, without its data."""

    spec: PadSpec
    fill: NDArray[Any]
    shape: tuple[int, ...]


def read_pad(node: NodeProto, operands: Sequence[Any]) -> PadRun:
    """The run that a Pad node of any opset makes with these inputs; None is an absent one."""
    padded: list[Any] = [*operands, None, None, None]
    x, widths, fill, axes = padded[:4]
    given = attributes(node)
    if widths is None:
        widths, fill = given.get("pads", given.get("paddings")), given.get("value")
    if fill is None:
        fill = "" if x.dtype == object else 0
    axes = range(x.ndim) if axes is None else parse_axes(axes, x.ndim)
    if len(widths) != 2 * len(axes):
        raise PadError(f"Pad got {len(widths)} widths for {len(axes)} axes")
    mode = parse_mode(given.get("mode", b"constant").decode())
    sides = sorted(zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True))
    spec = PadSpec(tuple(AxisPad(axis, int(a), int(b), mode) for axis, a, b in sides))
    return PadRun(spec, np.asarray(fill).reshape(-1)[:1].astype(x.dtype), x.shape)


def apply_pad(run: PadRun, x: NDArray[Any]) -> NDArray[Any]:
    run.spec.output_shape(x.shape)
    for pad in run.spec.active:
        length = x.shape[pad.axis]
        width = max(pad.before, pad.after)
        if width > WIDEST:
            raise TooWideError(f"a width of {width:,} is past the limit of {WIDEST:,}")
        index = np.arange(pad.output_length(length)) - pad.before
        # The formula is slow, so it is asked only about the borders.
        border = np.flatnonzero((index < 0) | (index >= length))
        if pad.mode == "constant":
            index[border] = length
            fill = np.broadcast_to(run.fill, (*x.shape[: pad.axis], 1, *x.shape[pad.axis + 1 :]))
            x = np.concatenate([x, fill], pad.axis)
        else:
            index[border] = [source(pad, length, i) for i in border.tolist()]
        x = x.take(index, pad.axis)
    return x
