"""Rewrite the pads that a target gets wrong in torch's plain operators, such as slices."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anypad.arrays.validation import type_name
from anypad.capture.programs import Captured, graphs_of, remove_unused_sizes
from anypad.capture.source_lines import line_of
from anypad.compat.torch import MODE_NAMES
from anypad.core.sizes import IndexOp, Size, is_known
from anypad.core.spec import PadSpec
from anypad.lowering.choose import Strategy, choose
from anypad.lowering.describe import describe
from anypad.lowering.emit import emit
from anypad.lowering.report import Finding, Status
from anypad.lowering.target import Capabilities, Site, Verdict, worst
from anypad.program.editing import Editor, editable, editors
from anypad.program.read_pads import TorchPad, pads_of
from anypad.sizes.symbols import Symbols, expression_of

_aten = torch.ops.aten
_ON_INDICES = {
    **{op: getattr(_aten, op).Tensor for op in ("add", "sub", "mul")},
    "mod": _aten.remainder.Tensor,
    "floordiv": _aten.floor_divide.default,
    "min": _aten.minimum.default,
    "max": _aten.maximum.default,
}


@dataclass(frozen=True)
class Rules:
    """What a target's own converter does with torch's pads."""

    faults: Callable[[Site], Iterable[Verdict]]
    """What goes wrong, or is slow. Such a pad is rewritten."""
    unrolls: int = 0
    """Up to this width, a flip or a repeat is better written as a concat of single slices."""

    def verdict(self, site: Site) -> Verdict:
        return worst(self.faults(site))

    def strategy(self, site: Site) -> Strategy | None:
        """How to rewrite a pad, or None for one that is best left alone."""

        def native(part: Site) -> Verdict:
            return worst(replace(each, status=Status.REFUSED) for each in self._trouble(part))

        return choose(site, Capabilities(native)) if self._trouble(site) else None

    def _trouble(self, site: Site) -> list[Verdict]:
        return [verdict for verdict in self.faults(site) if verdict.slow or not verdict.runs]


def site_of(pad: TorchPad, captured: Captured) -> Site:
    sizes, data = captured.sizes, pad.data.meta["val"]
    shape = [sizes.symbolic(n) for n in data.shape]
    fills: tuple[Any, ...] = ()
    if pad.mode == "constant":
        is_literal = isinstance(pad.fill, int | float | None)
        fills = ((pad.fill or 0) if is_literal else None,)
    spec = pad.spec(shape, sizes.symbolic)
    return Site(spec, tuple(shape), type_name(data.dtype), fills, Symbols(sizes.domain))


def sites(captured: Captured) -> dict[Any, Site]:
    """Each pad of the program, by its node."""
    found = {}
    for graph in graphs_of(captured.program):
        pads = pads_of(graph)
        for node in graph.nodes:
            pad = pads.get(node)
            if pad is not None:
                found[node] = site_of(pad, captured)
    return found


def findings(captured: Captured, rules: Rules, fixed: bool, fix: str = "") -> list[Finding]:
    """A finding for each pad: its status with the target's own converter, or once `fixed`."""
    found = []
    for node, site in sites(captured).items():
        verdict, strategy = rules.verdict(site), rules.strategy(site)
        mended = fixed and not verdict.runs
        found.append(
            Finding(
                where=node.name,
                form=describe(site),
                status=Status.RUNS if fixed else verdict.status,
                reason=f"before the fix: {verdict.reason}" if mended else verdict.reason,
                fix="" if strategy is None else fix or strategy.describe(),
                source=line_of(node),
            )
        )
    return found


def decomposed(captured: Captured, rules: Rules) -> Captured:
    """A copy in which each pad is one that the target runs right, or plain operators."""
    captured = editable(captured)
    for editor in editors(captured):
        graph, pads = editor.graph, pads_of(editor.graph)
        replaced: dict[Any, Any] = {}
        for node in editor.walk():
            pad = pads.get(node)
            if pad is None:
                continue
            site = site_of(pad, captured)
            strategy = rules.strategy(site)
            if strategy is not None:
                x = replaced.get(pad.data, pad.data)
                padded = emit(strategy, site, _Builder(editor, pad, rules), x)
                replaced[node] = editor.replace(padded)
        for node in reversed(graph.nodes):
            spare = (node in pads and pads[node] is None) or node.target is _aten.cat.default
            if spare and not node.users:
                graph.erase_node(node)
    remove_unused_sizes(captured.program)
    return captured


@dataclass(frozen=True)
class _Builder:
    _editor: Editor
    _pad: TorchPad
    _rules: Rules

    def pad(self, x: Any, spec: PadSpec) -> Any:
        widths = {pad.axis: (pad.before, pad.after) for pad in spec.axes}
        axes = range(x.meta["val"].ndim - 1, min(self._pad.axes) - 1, -1)
        flat = [self.size(width) for axis in axes for width in widths.get(axis, (0, 0))]
        mode = spec.axes[0].mode
        if mode == "constant":
            return self._editor.call(_aten.constant_pad_nd.default, x, flat, self._pad.fill or 0)
        return self._editor.call(_aten.pad.default, x, flat, MODE_NAMES[mode])

    def slice(self, x: Any, axis: int, start: Size, stop: Size | None) -> Any:
        length = x.meta["val"].shape[axis]
        first, last = self.size(start), 2**63 - 1 if stop is None else self.size(stop)
        if is_known(length, first, last):  # Not every converter reads a bound from the end.
            first, last, _ = slice(first, last).indices(length)
        return self._editor.call(_aten.slice.Tensor, x, axis, first, last)

    def flip(self, x: Any, axis: int) -> Any:
        length = x.meta["val"].shape[axis]
        if not self._unrolls(length):
            return self._editor.call(_aten.flip.default, x, [axis])
        return self.concat([self.slice(x, axis, i - 1, i) for i in range(length, 0, -1)], axis)

    def repeat(self, x: Any, axis: int, shape: Sequence[Size]) -> Any:
        if self._unrolls(shape[axis]):
            return self.concat([x] * shape[axis], axis)
        lengths = [self.size(n) if i == axis else -1 for i, n in enumerate(shape)]
        return self._editor.call(_aten.expand.default, x, lengths)

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        # An unrolled border joins the one concat that follows it, and is not copied twice.
        unrolled = [x for x in parts if x.target is _aten.cat.default and not x.users]
        unrolled = [x for x in unrolled if x.args[1:] == (axis,)]
        flat: list[Any] = []
        for part in parts:
            flat += part.args[0] if part in unrolled else [part]
        return self._editor.call(_aten.cat.default, flat, axis)

    def full(self, like: Any, axis: int, slot: int, shape: Sequence[Size]) -> Any:
        lengths, value = [self.size(n) for n in shape], like.meta["val"]
        options = {"dtype": value.dtype, "device": value.device}
        return self._editor.call(_aten.full.default, lengths, self._pad.fill or 0, **options)

    def gather(self, x: Any, axis: int, index: Any) -> Any:
        return self._editor.call(_aten.index_select.default, x, axis, index)

    def indices(self, values: NDArray[np.int64]) -> Any:
        # A program holds no tensor in its graph, so each rising run is a range.
        runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
        parts = [self._editor.arange(int(run[-1]) + 1, self._pad.data, int(run[0])) for run in runs]
        return parts[0] if len(parts) == 1 else self._editor.call(_aten.cat.default, parts)

    def arange(self, count: Size) -> Any:
        return self._editor.arange(self.size(count), self._pad.data)

    def index_op(self, op: IndexOp, a: Any, b: Any) -> Any:
        return self._editor.call(_ON_INDICES[op], a, b)

    def scalar(self, size: Size) -> Any:
        return self._editor.scalar(self.size(size), self._pad.data)

    def size(self, size: Size) -> Any:
        return self._editor.size(expression_of(size))

    def _unrolls(self, width: Size) -> bool:
        return is_known(width) and bool(1 < width <= self._rules.unrolls)
