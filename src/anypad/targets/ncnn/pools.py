"""Write a pool with `ceil_mode` as one that rounds down, which ncnn computes as torch does.

ncnn's own keeps a last window that starts in the padding, and counts in an average what the
rounding adds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from anypad.capture import hooks
from anypad.capture.programs import Captured, nodes_of
from anypad.capture.source_lines import line_of
from anypad.lowering.report import Finding, Status, WindowFinding

_aten = torch.ops.aten
_MAX_POOLS = {getattr(_aten, f"max_pool{rank}d").default: rank for rank in (1, 2, 3)}
_AVERAGES = {getattr(_aten, f"avg_pool{rank}d").default: rank for rank in (1, 2, 3)}
_RANKS = _MAX_POOLS | _AVERAGES


@dataclass(frozen=True)
class _Axis:
    length: int
    kernel: int
    stride: int
    padding: int

    @property
    def windows(self) -> int:
        """The number of windows, as torch counts them under `ceil_mode`."""
        count = -(-(self.length + 2 * self.padding - self.kernel) // self.stride) + 1
        starts_in_the_padding = (count - 1) * self.stride >= self.length + self.padding
        return count - 1 if starts_in_the_padding else count

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding."""
        end = (self.windows - 1) * self.stride + self.kernel
        return max(end - self.length - 2 * self.padding, 0)

    def counts(self, with_padding: bool) -> list[int]:
        """For each window, how many of its places an average divides by."""
        margin = self.padding if with_padding else 0
        starts = [i * self.stride - self.padding for i in range(self.windows)]
        return [min(i + self.kernel, self.length + margin) - max(i, -margin) for i in starts]


class RoundingDown(TorchFunctionMode):
    """Rewrites each such pool of a program while it is traced."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = hooks.by_schema(func, args, kwargs or {}) if func in _RANKS else {}
        if not _rounds_up(options):
            return func(*args, **(kwargs or {}))
        x, rank = options.pop("self"), _RANKS[func]
        axes = _axes(options, [int(n) for n in x.shape[-rank:]])
        options["ceil_mode"] = False
        widths = [width for axis in reversed(axes) for width in (0, axis.overhang)]
        if not any(widths):
            return func(x, **options)
        if func in _MAX_POOLS:  # A window that holds the copies holds their original too.
            return func(torch.nn.functional.pad(x, widths, "replicate"), **options)
        return _average(func, torch.nn.functional.pad(x, widths), axes, options)


def findings(captured: Captured, fixed: bool) -> Iterator[Finding]:
    """A finding for each pool with `ceil_mode`: its status with pnnx alone, or once `fixed`."""
    for node in nodes_of(captured.program):
        options = hooks.named_arguments(node) if node.target in _RANKS else {}
        if not _rounds_up(options):
            continue
        shape = options["self"].meta["val"].shape[-_RANKS[node.target] :]
        axes = _axes(options, [captured.sizes.ends(captured.sizes.read(n))[0] for n in shape])
        fault = _fault(node.target, axes, options)
        yield WindowFinding(
            where=node.name,
            form="a pool with ceil_mode",
            status=Status.WRONG if fault and not fixed else Status.RUNS,
            reason=f"before the fix: {fault}" if fault and fixed else fault,
            fix="a pool that rounds down" if fault else "",
            source=line_of(node),
        )


def _fault(pool: Any, axes: list[_Axis], options: dict[str, Any]) -> str:
    for axis in axes:
        if (axis.length + 2 * axis.padding - axis.kernel) % axis.stride and not axis.overhang:
            return "keeps a last window that starts in the padding"
        if axis.overhang and pool in _AVERAGES and options.get("count_include_pad", True):
            return "counts what `ceil_mode` adds to an average"
    return ""


def _rounds_up(options: dict[str, Any]) -> bool:
    """ncnn has no pool with a dilation, so one is left for pnnx to refuse."""
    return bool(options.get("ceil_mode")) and max(_listed(options.get("dilation", 1), 1)) == 1


def _axes(options: dict[str, Any], lengths: list[int]) -> list[_Axis]:
    kernel = options["kernel_size"]
    entries = kernel, options.get("stride") or kernel, options.get("padding", 0)
    columns = [_listed(entry, len(lengths)) for entry in entries]
    return [_Axis(*row) for row in zip(lengths, *columns, strict=True)]


def _listed(entry: Any, rank: int) -> list[int]:
    values = [entry] if isinstance(entry, int) else list(entry)
    return values * rank if len(values) == 1 else values


def _average(pool: Any, x: torch.Tensor, axes: list[_Axis], options: dict[str, Any]) -> Any:
    """Average data that has zeros for its overhang over the whole kernel, and then rescale it."""
    with_padding = options.get("count_include_pad", True)
    divisor = options.pop("divisor_override", None)
    counts = np.ones([1] * (x.ndim - len(axes)), np.float32)
    for axis in axes:
        counts = np.multiply.outer(counts, np.array(axis.counts(with_padding), np.float32))
    if divisor:
        counts.fill(divisor)
    scale = math.prod(axis.kernel for axis in axes) / counts
    return pool(x, **{**options, "count_include_pad": True}) * torch.from_numpy(scale)
