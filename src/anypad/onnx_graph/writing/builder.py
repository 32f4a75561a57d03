"""Write the operators that a lowered pad is made of as ONNX nodes."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from anypad.core.sizes import IndexOp, Size, is_known, is_zero
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.indices import LONGEST_CONSTANT
from anypad.lowering.target import Site
from anypad.onnx_graph.analysis.facts import Dimension, Origin
from anypad.onnx_graph.backend import Backend
from anypad.onnx_graph.versions import pad_version
from anypad.onnx_graph.writing.draft import Draft, Inexpressible
from anypad.onnx_graph.writing.integers import IntegerWriter, Origins
from anypad.sizes.symbols import Symbolic, unknowns

_FAR_END = np.iinfo(np.int64).max


class Fill(NamedTuple):
    """The operand that gives a site's fill, if one does."""

    operand: ir.Value | None = None
    scalar: bool = True
    cast: bool = False
    """The data is moved in another type than the operand has."""


class OnnxBuilder:
    """Writes one pad. `site` has the type in which the data is moved."""

    def __init__(
        self,
        draft: Draft,
        site: Site,
        fill: Fill,
        origins: Origins,
        backend: Backend,
    ) -> None:
        self._draft, self._site, self._given = draft, site, fill
        self._static_graph = backend.static_graph
        self._border_widths: dict[ir.Value, int] = {}
        self.integers = IntegerWriter(draft, origins, backend.static_graph, backend.folds_shapes)

    def pad(self, x: ir.Value, spec: PadSpec) -> ir.Value:
        rank, mode = len(self._site.shape), spec.axes[0].mode
        widths: list[Size] = [0] * 2 * rank
        for pad in spec.axes:
            widths[pad.axis], widths[rank + pad.axis] = pad.before, pad.after
        crops = all(self._site.sizes.proves(width, 0) for width in widths)
        filled = mode == "constant" and bool(self._site.fills) and not crops
        stated = filled and (self._given.operand is not None or self._site.fills[0] not in (0, ""))
        attribute = pad_version(self._draft.opset).widths_attribute
        if attribute:
            value = float(self._site.fills[0]) if filled else None
            return self._draft.op("Pad", x, mode=mode, value=value, **{attribute: widths})  # type: ignore[arg-type]
        fill = [self._fill()] if stated else []
        return self._draft.op("Pad", x, self.integers.vector(widths), *fill, mode=mode)

    def slice(self, x: ir.Value, axis: int, start: Size, stop: Size | None) -> ir.Value:
        if self._static_graph:
            # It only ever crops. TVM's Pad gives a plainer length than its Slice, at any opset.
            return self.pad(x, PadSpec((AxisPad(axis, -start, stop or 0),)))
        stop = _FAR_END if stop is None else stop
        if self._draft.opset < 10:
            part = self._draft.slice(x, [start], [stop], [axis])
            self._border_widths[part] = (0 if stop == _FAR_END else stop) - start
            return part
        return self._draft.op("Slice", x, *(self.integers.vector([n]) for n in (start, stop, axis)))

    def flip(self, x: ir.Value, axis: int) -> ir.Value:
        width = self._border_widths.get(x, 0)
        if 0 < width <= LONGEST_CONSTANT:
            return self.gather(x, axis, self.indices(np.arange(width)[::-1]))  # Slice has no step.
        operands = (self._draft.constant([n]) for n in (-1, -_FAR_END, axis, -1))
        return self._draft.op("Slice", x, *operands, since=10)

    def concat(self, parts: Sequence[ir.Value], axis: int) -> ir.Value:
        return self._draft.concat(parts, axis)

    def repeat(self, x: ir.Value, axis: int, shape: Sequence[Size]) -> ir.Value:
        factors = [length if i == axis else 1 for i, length in enumerate(shape)]
        return self._draft.op("Expand", x, self.integers.vector(factors), since=8)

    def full(
        self, like: ir.Value, axis: int, slot: int, shape: Sequence[Size], measure: bool = True
    ) -> ir.Value:
        """A block of the fill. Without `measure`, no length is taken from `like`."""
        if (
            not self._draft.has("Expand", since=8)
            and is_known(*shape)
            and max(shape) <= LONGEST_CONSTANT
        ):
            block = self._fill((1,) * len(shape))
            for i, length in enumerate(shape):
                block = self.gather(block, i, self.indices(np.zeros(length, np.int64)))
            return block
        # TVM forgets every length of an Expand if a single one comes from a tensor.
        gathered = self.integers.needs_tensor(shape[axis])
        # TVM keeps a length dynamic if it is declared as 0, or if only its range fixes it.
        may_be_dynamic = self._static_graph or any(map(is_zero, self._site.shape))
        lengths = list(shape)
        for i, length in enumerate(shape):
            is_fixed = is_known(length) and length > 0 and not may_be_dynamic
            if measure and i != axis and not is_fixed:
                lengths[i] = self.integers.length(like, i)
        lengths[axis] = 1 if gathered else shape[axis]
        block = self._draft.op("Expand", self._fill(), self.integers.vector(lengths), since=8)
        if not gathered:
            return block
        return self.gather(
            block, axis, self.index_op("mul", self.arange(shape[axis]), self.scalar(0))
        )

    def gather(self, x: ir.Value, axis: int, index: ir.Value) -> ir.Value:
        return self._draft.op("Gather", x, index, axis=axis)

    def indices(self, values: NDArray[np.int64]) -> ir.Value:
        return self._draft.constant(values)

    def arange(self, count: Size) -> ir.Value:
        zero, one = self._draft.constant(0), self._draft.constant(1)
        return self._draft.op("Range", zero, self.integers.size(count), one, since=11)

    def positions(self, count: Size) -> ir.Value:
        """The indices from 0 to `count - 1`, as a constant if they are few."""
        short = is_known(count) and count <= LONGEST_CONSTANT
        return self.indices(np.arange(count)) if short else self.arange(count)

    def index_op(self, op: IndexOp, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.integers.apply(op, a, b)

    def scalar(self, size: Size) -> ir.Value:
        return self.integers.tensor(size)

    def _fill(self, shape: tuple[int, ...] = ()) -> ir.Value:
        site, given = self._site, self._given.operand
        default = "" if site.dtype == "string" else 0
        value: Any = site.fills[0] if site.fills else default
        if value is None and given is not None:
            if self._given.cast:
                given = self._draft.op("Cast", given, to=element_type(site.dtype))
            if self._given.scalar and not shape:
                return given
            return self._draft.op("Reshape", given, self._draft.constant(shape))
        if not site.dtype:
            raise Inexpressible("a rewrite needs the type of the data; add it to the model")
        dtype = "S" if site.dtype == "string" else site.dtype
        return self._draft.constant(np.full(shape, value), dtype)


def element_type(name: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(name))


def nearest_origins(
    data: ir.Value | None, shape: Sequence[Size], origins: Mapping[Symbolic, Origin]
) -> Mapping[Symbolic, Origin]:
    """Read the lengths of the data from the data itself, so that no earlier tensor stays alive."""
    found: dict[Symbolic, Origin] = {}
    for axis, length in enumerate(shape):
        for symbol in unknowns(length):
            origin, offset = origins[symbol], length - symbol
            disputed = isinstance(origin, Dimension) and origin.across is not None
            if data is not None and not disputed and is_known(offset):
                found[symbol] = Dimension(data, axis, offset)
    return ChainMap(found, origins)  # type: ignore[arg-type]
