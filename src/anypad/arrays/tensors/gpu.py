"""Launch the Triton kernels on CUDA tensors: one launch for any mode and rank."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from anypad.arrays.tensors import gpu_kernels
from anypad.arrays.tensors.fills import Fill
from anypad.arrays.tensors.gpu_kernels import BackwardAxis, ForwardAxis, divisor
from anypad.arrays.tensors.memory import BITS
from anypad.core.spec import AxisPad, PadSpec

Launch = Callable[[torch.Tensor, torch.Tensor], None]
"""Runs a kernel, from a tensor to a new and dense one."""

_VECTOR_BYTES = 16
# The warps of a program, and the vectors of each of its threads.
_SHAPES = {gpu_kernels.pad: (4, 4), gpu_kernels.gradient: (1, 8)}


class Layout(NamedTuple):
    """All that a launch depends on in the tensor that it reads."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    is_aligned: bool


def layout_of(x: torch.Tensor) -> Layout:
    address = x.data_ptr()
    # The view of a tensor that has no memory has its offset as its address.
    if x.numel() and address in (0, x.storage_offset() * x.itemsize):
        raise BufferError("anypad's kernel needs a tensor that has memory")
    return Layout(x.shape, x.stride(), x.dtype, x.device, address % _VECTOR_BYTES == 0)


def can_pad(dtype: torch.dtype, spec: PadSpec, fills: Sequence[Fill]) -> bool:
    """The kernels take one mode an axis, and fills that are numbers of up to 64 bits."""
    if dtype.itemsize not in BITS or any(pad.mode_after for pad in spec.active):
        return False
    return all(isinstance(fill, np.ndarray) and fill.ndim == 0 for fill in fills)


def pad_into(x: torch.Tensor, spec: PadSpec, fills: Sequence[Fill], out: torch.Tensor) -> None:
    forward(layout_of(x), spec, bits_of(fills), out.stride())(x, out)


def pad_gradient(grad: torch.Tensor, spec: PadSpec, out: torch.Tensor) -> None:
    if grad.numel() == 0 or out.numel() == 0:
        out.zero_()
        return
    if grad.is_complex():
        grad, out = torch.view_as_real(grad), torch.view_as_real(out)
    _backward(layout_of(grad), spec, out.shape, out.stride())(grad, out)


def bits_of(fills: Sequence[Any]) -> tuple[int, ...]:
    return tuple(int(fill.view(f"i{fill.itemsize}")) for fill in fills)


@lru_cache(maxsize=1024)
def forward(x: Layout, spec: PadSpec, fills: tuple[int, ...], strides: tuple[int, ...]) -> Launch:
    """The launch that pads data of this layout into a tensor with these strides."""
    shape = spec.output_shape(x.shape)
    if 0 in shape:
        return lambda x, out: None
    walk = _Walk(x, spec, x.shape, shape, strides)
    axes, sides = [], []
    for axis, inner in zip(walk.axes, walk.inner_counts(), strict=True):
        start, size, first, period, mirror = _geometry(axis.pad, axis.length)
        axes.append(
            ForwardAxis(
                divisor(inner),
                axis.stride,
                start,
                size,
                first,
                divisor(period),
                mirror,
                axis.pad.axis,
            )
        )
        # An axis that copies or only crops may come without a fill.
        sides += [fills[slot] if slot < len(fills) else 0 for slot in axis.pad.fills]
    words = BITS[x.dtype.itemsize]
    launch = walk.launch(gpu_kernels.pad, words, tuple(axes), tuple(sides))
    return lambda x, out: launch(x.view(words), out.view(words))


@lru_cache(maxsize=1024)
def _backward(
    grad: Layout, spec: PadSpec, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Launch:
    walk = _Walk(grad, spec, shape, shape, strides)
    axes = []
    for axis, inner in zip(walk.axes, walk.inner_counts(), strict=True):
        start, size, first, period, mirror = _geometry(axis.pad, axis.length)
        padded = axis.pad.output_length(axis.length)
        axes.append(
            BackwardAxis(
                divisor(inner),
                axis.stride,
                start,
                size,
                first,
                period,
                mirror,
                padded,
                padded // period,
            )
        )
    return walk.launch(gpu_kernels.gradient, grad.dtype, tuple(axes))


def _geometry(pad: AxisPad, length: int) -> tuple[int, int, int, int, int]:
    """The `start`, `size`, `first`, `period` and `mirror` of a `ForwardAxis`."""
    if pad.mode == "constant":
        return 0, pad.spread(length), -pad.before, pad.interior + 1 if length > 1 else 1, 0
    start, stop = pad.window(length)
    size, first = stop - start, -pad.before - start
    period = pad.period(size)
    if period is None:
        return start, size, first, 1, 0
    return start, size, first % period, period, period - 1 if pad.mode == "symmetric" else period


@dataclass(frozen=True)
class _Axis:
    pad: AxisPad
    length: int
    """The data's length."""
    written: int
    """The length of the tensor that is written."""
    stride: int
    """The stride of the tensor that is read."""

    @property
    def mode(self) -> str:
        if self.pad.idle:
            return "idle"
        return "interior" if self.pad.interior else self.pad.mode


class _Walk:
    """The fewest axes that describe a launch, in the order of the memory that it writes."""

    def __init__(
        self,
        read: Layout,
        spec: PadSpec,
        data_shape: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
    ) -> None:
        self.read = read
        pads = {pad.axis: pad for pad in spec.active}
        self.axes: list[_Axis] = []
        for number in sorted(range(len(shape)), key=lambda number: -strides[number]):
            pad = pads.get(number, AxisPad(number, 0, 0))
            if shape[number] > 1 or not pad.idle:
                self._append(_Axis(pad, data_shape[number], shape[number], read.strides[number]))
        if not self.axes:
            self.axes = [_Axis(AxisPad(0, 0, 0), 1, 1, 0)]
        self.vector = self._widest_vector()
        if self.vector > 1:
            *outer, last = self.axes
            length = last.length // self.vector
            self.axes = [replace(axis, stride=axis.stride // self.vector) for axis in outer]
            self.axes.append(replace(last, length=length, written=length))

    def inner_counts(self) -> list[int]:
        lengths = [axis.written for axis in self.axes]
        return [math.prod(lengths[i + 1 :]) for i in range(len(lengths))]

    def launch(self, kernel: Any, dtype: torch.dtype, axes: tuple[Any, ...], *fills: Any) -> Launch:
        count = math.prod(axis.written for axis in self.axes)
        warps, per_thread = _SHAPES[kernel]
        block = 32 * warps * max(per_thread // self.vector, 2)
        constants = tuple(axis.mode for axis in self.axes), self._is_wide(count), self.vector, block
        device = self.read.device
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            compiled = _compiled(kernel, dtype, device, constants, warps)
            run = compiled[-(-count // block), 1, 1]
        arguments = count, axes, *fills, *constants

        def launch(source: torch.Tensor, out: torch.Tensor) -> None:
            with torch.cuda.device_of(out):  # type: ignore[no-untyped-call]
                run(source, out, *arguments)

        return launch

    def _append(self, axis: _Axis) -> None:
        """Two unpadded axes that lie one inside the other become one."""
        if self.axes and self.axes[-1].pad.idle and axis.pad.idle:
            outer = self.axes[-1]
            if outer.stride == axis.stride * axis.length:
                length = outer.length * axis.length
                self.axes[-1] = replace(axis, length=length, written=length)
                return
        self.axes.append(axis)

    def _widest_vector(self) -> int:
        *outer, last = self.axes
        if not (last.pad.idle and last.stride == 1 and self.read.is_aligned):
            return 1
        most = _VECTOR_BYTES // self.read.dtype.itemsize
        return math.gcd(most, last.length, *(axis.stride for axis in outer))

    def _is_wide(self, count: int) -> bool:
        """Whether an index may pass 32 bits. Those of lanes that are masked off may overflow."""
        steps = zip(self.read.shape, self.read.strides, strict=True)
        reach = sum(max(length - 1, 0) * stride for length, stride in steps)
        spans = (
            axis.pad.spread(axis.length) + abs(axis.pad.before) + abs(axis.pad.after)
            for axis in self.axes
        )
        # A position plus a period is under three spans.
        return max(count * self.vector, reach, 3 * max(spans)) >= 2**31 - 2**16


@cache
def _compiled(
    kernel: Any,
    dtype: torch.dtype,
    device: torch.device,
    constants: tuple[Any, ...],
    warps: int,
) -> Any:
    """One kernel for all sizes. A plain launch compiles again if one is 1, or divides by 16."""
    modes, wide, vector, _ = constants
    long = 2**40 + 1
    number = long if wide else 3
    axis_type: Any = ForwardAxis if kernel is gpu_kernels.pad else BackwardAxis
    kinds = axis_type.__annotations__.values()
    axis = axis_type(*(number if kind is int else kind(number, number, number) for kind in kinds))
    # Where it may assume alignment, Triton gives each thread neighbours, which a gather scatters.
    pointer = torch.empty(2, dtype=dtype, device="cpu")[0 if vector > 1 else 1 :]
    arguments = [pointer, pointer, number, (axis,) * len(modes)]
    if kernel is gpu_kernels.pad:
        arguments.append((long, long) * len(modes))
    # Triton's interpreter compiles nothing, and runs the kernel itself.
    return kernel.warmup(*arguments, *constants, grid=(1,), num_warps=warps) or kernel
