"""Pad with torch's own operators: for capture, transforms, subclasses and other devices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anypad.arrays.tensors import hooks
from anypad.arrays.tensors.dimensions import on_tensors, value_of
from anypad.arrays.tensors.fills import Fill, constant
from anypad.arrays.tensors.memory import BITS, memory_order, numpy_dtype
from anypad.core.sizes import Arithmetic, IndexOp, Size, is_known, is_zero
from anypad.core.spec import PadSpec
from anypad.lowering.choose import Rung, Step, Strategy, choose
from anypad.lowering.emit import emit
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Capabilities, Site, Verdict

_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
# The types whose pad torch and ONNX Runtime both have.
_PADDED = _FLOATS | {torch.int8, torch.uint8, torch.int32, torch.int64}
# Other types lack operators as plain as `flip`.
_COMPLETE = _PADDED | {torch.bool, torch.int16, torch.complex64, torch.complex128}
# Neither a trace nor ONNX can view bits as another type. These casts lose no value.
_WIDER = {
    torch.uint16: torch.int32,
    **dict.fromkeys((torch.uint32, torch.uint64), torch.int64),
    **dict.fromkeys((torch.float8_e4m3fn, torch.float8_e4m3fnuz), torch.float32),
    **dict.fromkeys((torch.float8_e5m2, torch.float8_e5m2fnuz), torch.float32),
}
_MODE_NAMES = {"edge": "replicate", "reflect": "reflect"}


def pad(
    x: torch.Tensor, spec: PadSpec, fills: Sequence[Fill], shape: Sequence[Size], sizes: Arithmetic
) -> torch.Tensor:
    if x.dtype in _WIDER and (hooks.is_tracing() or torch.compiler.is_exporting()):
        wider = _WIDER[x.dtype]
        cast = [
            fill.to(wider) if isinstance(fill, torch.Tensor) else fill.astype(numpy_dtype(wider))
            for fill in fills
        ]
        return pad(x.to(wider), spec, cast, shape, sizes).to(x.dtype)
    if x.dtype not in _COMPLETE and not x.requires_grad:
        bits = BITS[x.itemsize]
        raw = [
            fill.resolve_conj().view(bits)
            if isinstance(fill, torch.Tensor)
            else fill.view(numpy_dtype(bits))
            for fill in fills
        ]
        return pad(x.resolve_conj().view(bits), spec, raw, shape, sizes).view(x.dtype)
    site = Site(spec, tuple(shape), sizes=sizes)
    builder = _Builder(x, fills)
    if hooks.is_tracing():
        strategy = choose(site, Capabilities(builder.can_pad))
    else:
        strategy = _choose_without_guards(
            site, Capabilities(builder.can_pad, symbolic_slices=False)
        )
    with hooks.without_autocast():
        y = emit(strategy, site, builder, x)
    if not strategy.steps or strategy.steps[-1].rung is Rung.CROP:
        y = y.clone()
    return _in_order_of(x, y)


def _choose_without_guards(site: Site, target: Capabilities) -> Strategy:
    """torch guards on whether a symbolic length is 0 or 1, so make no piece that might be."""
    sizes, steps = site.sizes, []
    # Copying commutes with the pads of other axes, so a crop and copy can go first, in one step.
    first = tuple(
        pad
        for pad in site.spec.active
        if not pad.has_fill
        and not is_known(site.shape[pad.axis])
        and not (sizes.proves(0, pad.before) and sizes.proves(0, pad.after))
    )
    if first:
        steps.append(Step(Rung.GATHER, PadSpec(first)))
        rest = PadSpec(tuple(pad for pad in site.spec.axes if pad not in first))
        site = replace(site, spec=rest, shape=PadSpec(first).output_shape(site.shape, sizes))
    for step in choose(site, target).steps:
        widths = [width for pad in step.spec.axes for width in (pad.before, pad.after)]
        if step.rung is not Rung.NATIVE and not is_known(*widths):
            crops = all(sizes.proves(width, 0) for width in widths)
            step = replace(step, rung=Rung.CROP if crops else Rung.GATHER)
        steps.append(step)
    return Strategy(tuple(steps))


def _in_order_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`y` with the memory order of `x`. An exported graph has no memory order."""
    if hooks.is_tracing() or torch.compiler.is_exporting():
        return y
    if not is_known(*x.shape, *y.shape):
        return y.contiguous(memory_format=hooks.memory_format_of(x))
    order = memory_order(x)
    return y.permute(order).contiguous().permute([order.index(i) for i in range(x.ndim)])


@dataclass(frozen=True)
class _Builder:
    data: torch.Tensor
    fills: Sequence[Fill]

    def can_pad(self, site: Site) -> Verdict:
        pads, proves = site.spec.axes, site.sizes.proves
        if len({pad.mode for pad in pads}) > 1 or self.data.dtype not in _PADDED | {torch.bool}:
            return _refused("torch's pad takes one mode, and not every type")
        if any(
            pad.interior or not (proves(0, pad.before) and proves(0, pad.after)) for pad in pads
        ):
            return _refused("torch's pad has no interior, and guards on the sign of a width")
        return self._can_fill(site) if pads[0].mode == "constant" else self._can_copy(site)

    def _can_fill(self, site: Site) -> Verdict:
        slots = {slot for pad in site.spec.axes for slot in pad.fills}
        if len(slots) > 1 or not self.fills:
            return _refused("torch's pad takes one fill")
        fill = self.fills[slots.pop()]
        if isinstance(fill, torch.Tensor) or fill.ndim:
            return _refused("torch's pad takes no tensor as its fill")
        with np.errstate(over="ignore"):
            exact = float(np.float32(fill.item())) == fill.item()
        return RUNS if exact else _refused("exporters round the fill to float32")

    def _can_copy(self, site: Site) -> Verdict:
        pads, rank = site.spec.axes, len(site.shape)
        if pads[0].mode not in _MODE_NAMES or self.data.dtype not in _FLOATS:
            return _refused("torch has no such kernel, or one that is not exported as a pad")
        if _span(site.spec, rank) > 3 or pads[0].axis == 0 or any(map(is_zero, site.shape)):
            return _refused("torch pads up to three last axes, after one or two that are not empty")
        if self.data.requires_grad and self.data.is_cuda:
            return _refused("torch's gradient is not deterministic there")
        for pad in pads:
            last = site.shape[pad.axis] - 1
            bounded = site.sizes.proves(pad.before, last) and site.sizes.proves(pad.after, last)
            if pad.mode == "reflect" and not bounded:
                return _refused("torch reflects only once")
        return RUNS

    def pad(self, x: torch.Tensor, spec: PadSpec) -> torch.Tensor:
        first, widths = spec.axes[0], {pad.axis: (pad.before, pad.after) for pad in spec.axes}
        span = x.ndim - first.axis if first.mode == "constant" else _span(spec, x.ndim)
        axes = reversed(range(x.ndim - span, x.ndim))
        flat = [value_of(width) for axis in axes for width in widths.get(axis, (0, 0))]
        # Not `F.pad`: a user may have patched anypad over it.
        if first.mode == "constant":
            fill = self.fills[first.fills[0]].item()
            return torch.constant_pad_nd(x, flat, int(fill) if type(fill) is bool else fill)
        padded: torch.Tensor = hooks.copying_pad(x, flat, _MODE_NAMES[first.mode])
        return padded

    def slice(self, x: torch.Tensor, axis: int, start: Size, stop: Size | None) -> torch.Tensor:
        first, last = value_of(start), value_of(stop)
        if isinstance(first, torch.SymInt) or isinstance(last, torch.SymInt):
            # A slice would guard on whether it is the whole axis.
            if last is None or (is_known(last) and last < 0):
                last = x.shape[axis] + (last or 0)
            return x.index_select(axis, self.arange(last - first) + first)
        return x[(*[slice(None)] * axis, slice(first, last))]

    def flip(self, x: torch.Tensor, axis: int) -> torch.Tensor:
        return x.flip(axis)

    def concat(self, parts: Sequence[torch.Tensor], axis: int) -> torch.Tensor:
        return torch.cat(list(parts), axis)

    def repeat(self, x: torch.Tensor, axis: int, shape: Sequence[Size]) -> torch.Tensor:
        return x.expand([value_of(n) if i == axis else -1 for i, n in enumerate(shape)])

    def full(self, like: torch.Tensor, axis: int, slot: int, shape: Sequence[Size]) -> torch.Tensor:
        lengths = [value_of(n) if i == axis else like.shape[i] for i, n in enumerate(shape)]
        if slot >= len(self.fills):
            return like.new_zeros(lengths)
        return constant(self.fills[slot], like.dtype, like.device).expand(lengths)

    def gather(self, x: torch.Tensor, axis: int, index: torch.Tensor) -> torch.Tensor:
        return x.index_select(axis, index)

    def indices(self, values: NDArray[np.int64]) -> torch.Tensor:
        return constant(values, torch.int64, self.data.device)

    def arange(self, count: Size) -> torch.Tensor:
        return torch.arange(value_of(count), dtype=torch.int64, device=self.data.device)

    def index_op(self, op: IndexOp, a: torch.Tensor, b: Any) -> Any:
        return on_tensors(op, a, b)

    def scalar(self, size: Size) -> Any:
        return value_of(size)


def _span(spec: PadSpec, rank: int) -> int:
    """How many of the last axes torch's copying pads must be given widths for."""
    return max(rank - spec.axes[0].axis, rank - 2)


def _refused(reason: str) -> Verdict:
    return Verdict(Status.REFUSED, reason)
