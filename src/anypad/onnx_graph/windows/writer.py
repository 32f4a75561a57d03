"""Write an equivalent form of a window operator as ONNX nodes."""

import math
from collections import ChainMap
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from anypad.core.sizes import Size, is_known, is_zero
from anypad.core.spec import AxisPad, PadSpec
from anypad.lowering.choose import Strategy, choose
from anypad.lowering.emit import emit
from anypad.lowering.target import RUNS, Site, Verdict
from anypad.onnx_graph.analysis.facts import Dimension
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.backend import Backend
from anypad.onnx_graph.capabilities import capabilities_of
from anypad.onnx_graph.reader import OWN_PAD
from anypad.onnx_graph.windows.equivalents import Form
from anypad.onnx_graph.windows.reader import WindowNode, WindowSite, fill_of
from anypad.onnx_graph.writing.builder import Fill, OnnxBuilder, nearest_origins
from anypad.onnx_graph.writing.draft import Draft, Inexpressible
from anypad.onnx_graph.writing.integers import Formula, Origins
from anypad.sizes.symbols import Symbolic, unknown

_PADDING_ATTRIBUTES = ("auto_pad", "ceil_mode", "output_padding", "output_shape", "pads")


@dataclass(frozen=True)
class _Pad:
    site: Site
    strategy: Strategy
    fill: Fill


def _with_named_widths(
    form: Form, old: WindowSite, static_graph: bool
) -> tuple[Form, dict[Symbolic, Formula]]:
    """Give each varying width of SAME a name, so that it cancels in the padded length.

    TVM adds two tensors only where it can see that their lengths are equal.
    """
    formulas, pads = {}, {}
    for (axis, slide, length), pad in zip(old.axes, form.front.axes, strict=False):
        # Past that stride the name needs a product of sizes, which cannot be read back.
        is_worth_it = static_graph or slide.stride <= slide.reach
        if slide.is_same and is_worth_it and not is_known(pad.before):
            before = unknown("width", 0, slide.reach // 2)
            formulas[before] = Formula(slide.same_before(length))
            pads[pad] = AxisPad(axis, before, slide.reach - 1 - before)
    front, uncounted = (
        PadSpec(tuple(pads.get(pad, pad) for pad in spec.axes))
        for spec in (form.front, form.uncounted)
    )
    return replace(form, front=front, uncounted=uncounted), formulas


class FormWriter:
    """Plans the pads around the operator when it is made, and writes them on request."""

    def __init__(self, window: WindowNode, form: Form, facts: Analysis, backend: Backend) -> None:
        assert window.site is not None
        assert window.node.inputs[0] is not None
        self._node, self._data, self._old = window.node, window.node.inputs[0], window.site
        self._facts, self._backend = facts, backend
        form, formulas = _with_named_widths(form, self._old, backend.static_graph)
        self._form = form
        nearest = nearest_origins(self._data, self._old.shape, facts.origins)
        self._origins: Origins = ChainMap(formulas, nearest)  # type: ignore[arg-type]

        value, operand = fill_of(window, facts)
        fill = Fill(operand, operand is None or facts[operand].shape == ())
        self._front = self._pad(form.front, self._old.shape, form.site, value, fill)

        batch_and_channels = (facts[window.node.outputs[0]].shape or self._old.shape)[:2]
        uncropped = (slide.spread(length) for _, slide, length in form.site.axes)
        self._behind = self._pad(form.behind, (*batch_and_channels, *uncropped), None)

        # The divisor is the same average of ones, with zeros for what does not count.
        counted = (
            form.site.shape[pad.axis] - pad.before - pad.after for pad in form.uncounted.axes
        )
        self._ones = self._pad(form.uncounted, (1, 1, *counted), form.site)

    @property
    def pads(self) -> list[Site]:
        return [pad.site for pad in (self._front, self._behind) if pad.site.spec.active]

    def describe(self) -> str:
        form, parts = self._form, []
        if self._old.indices and not form.site.indices:
            parts.append("drop the indices, which nothing reads")
        if form.front.active:
            parts.append(f"pad in front: {self._front.strategy.describe()}")
        if form.site.spec.active or not (parts or form.behind.active):
            parts.append("write explicit `pads`")
        if form.behind.active:
            parts.append(f"crop behind: {self._behind.strategy.describe()}")
        if form.uncounted.active:
            parts.append("divide by the share of each window that counts")
        if form.maps_indices:
            parts.append("map the indices back")
        return "; then ".join(parts)

    def write(self) -> tuple[Draft, list[ir.Value]]:
        """Raises Inexpressible."""
        operators = self._backend.operators(self._front.site)
        draft = Draft(self._facts.opset, self._backend.first_concat, operators)
        try:
            results = self._operator(draft, self._emit(draft, self._front, self._data))
            results[0] = self._emit(draft, self._behind, results[0])
            if self._form.uncounted.active:
                results[0] = draft.op("Div", results[0], self._divisor(draft), since=7)
            if self._form.maps_indices:
                results[1] = draft.op("Gather", self._original_indices(draft), results[1])
        except Inexpressible:
            draft.discard()
            raise
        for node in draft.nodes:
            if node.op_type == "Pad":
                node.doc_string = OWN_PAD
        return draft, results

    def _pad(
        self,
        spec: PadSpec,
        shape: tuple[Size, ...],
        reader: WindowSite | None,
        value: Any = 0,
        fill: Fill | None = None,
    ) -> _Pad:
        """`reader` is the window operator behind the pad, if there is one."""
        site = Site(spec, shape, self._old.dtype, (value,), self._old.sizes)

        def merged(part: Site) -> Verdict:
            return RUNS if reader is None else self._backend.merged(part, reader)

        computed = frozenset(() if is_known(*spec.widths) else ("Shape",))
        target = capabilities_of(self._backend, site, self._data, computed, merged, self._facts)
        return _Pad(site, choose(site, target), fill or Fill())

    def _builder(self, draft: Draft, site: Site, fill: Fill) -> OnnxBuilder:
        return OnnxBuilder(draft, site, fill, self._origins, self._backend)

    def _emit(self, draft: Draft, pad: _Pad, x: ir.Value) -> ir.Value:
        return emit(pad.strategy, pad.site, self._builder(draft, pad.site, pad.fill), x)

    def _operator(self, draft: Draft, x: ir.Value) -> list[ir.Value]:
        site, old = self._form.site, self._node
        given: dict[str, Any] = {
            name: value for name, value in old.attributes.items() if name not in _PADDING_ATTRIBUTES
        }
        pads = [slide.before for slide in site.slides] + [slide.after for slide in site.slides]
        if any(pads):
            given["pads"] = pads
        output_padding = [slide.output_padding for slide in site.slides]
        if any(output_padding):
            given["output_padding"] = output_padding
        if not site.states_dilations:
            given.pop("dilations", None)
        if not site.counts_padding:
            given.pop("count_include_pad", None)
        if not site.column_major:
            given.pop("storage_order", None)
        return draft.variant(old, [x, *old.inputs[1:]], given, 2 if site.indices else 1)

    def _divisor(self, draft: Draft) -> ir.Value:
        """For each window of an average, the share of it that counts."""
        site = self._ones.site
        shape, lengths = list(site.shape), {}
        if self._backend.static_graph and not self._old.fixed:
            # TVM cannot see that a length which only its range fixes is equal to that number.
            for axis, _, length in self._old.axes:
                if is_known(length):
                    symbol = unknown("length", 0)
                    lengths[symbol] = Dimension(self._data, axis)
                    shape[axis] += symbol - length
        origins: Origins = {**self._origins, **lengths}
        ones = OnnxBuilder(draft, replace(site, fills=(1,)), Fill(), origins, self._backend)
        block = ones.full(self._data, 2, 0, shape, measure=False)
        return self._operator(draft, self._emit(draft, self._ones, block))[0]

    def _original_indices(self, draft: Draft) -> ir.Value:
        """A flat table from each element of the padded data to its index in the original."""
        old, builder = self._old, self._builder(draft, self._front.site, Fill())
        integers, order = builder.integers, list(range(len(old.shape)))
        if old.column_major:
            order[2:] = order[:1:-1]
        table = None
        for axis, length in enumerate(self._form.site.shape):
            place = builder.positions(length)
            before = self._form.front.axes[axis - 2].before if axis >= 2 else 0
            if not is_zero(before):
                # Padding wins only in a tie, so the window's first real element stands for it.
                place = integers.apply("sub", place, integers.tensor(before))
                dilation = draft.constant(old.slides[axis - 2].dilation)
                place = integers.apply("max", place, integers.apply("mod", place, dilation))
            step = math.prod(old.shape[later] for later in order[order.index(axis) + 1 :])
            place = integers.apply("mul", place, integers.tensor(step))
            column = draft.constant([-1] + [1] * (len(old.shape) - axis - 1))
            place = draft.op("Reshape", place, column, since=5)
            table = place if table is None else integers.apply("add", table, place)
        return draft.op("Reshape", table, draft.constant([-1]))
