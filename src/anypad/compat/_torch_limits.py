"""Find what `torch.nn.functional.pad` refuses on a CPU, and the nearest call it accepts."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from anypad.compat._common import in_pairs
from anypad.compat._request import call, literal
from anypad.core.errors import brief
from anypad.core.sizes import Size, is_known

_SUPPORTED = (
    "torch supports mode 'constant' with up to 2 widths for each axis, and 'reflect', 'replicate' "
    "and 'circular' with 2 widths at rank 2 or 3, 4 widths at rank 3 or 4, and 6 widths at rank "
    "4 or 5"
)
_KERNEL_TYPES = (
    *("uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


class TorchCall(NamedTuple):
    """A pad with its operand reshaped to a rank that torch has a kernel for."""

    shape: tuple[int, ...]
    flat: list[int]
    prepare: str = ""
    restore: str = ""

    def source(self, mode: str, value: Any) -> str:
        arguments = f"x{self.prepare}", literal(tuple(self.flat))
        return call("torch.nn.functional.pad", *arguments, mode=mode, value=value) + self.restore


def since(version: str) -> bool:
    """Whether the torch that is loaded, or else the newest, is at least this version."""
    return "torch" not in sys.modules or sys.modules["torch"].__version__ >= version


def widens(operator: str) -> bool:
    """Whether autocast runs this pad in float32 on the CPU. It has no rule on other devices."""
    from anypad.arrays.tensors.hooks import has_kernel_for

    return bool(has_kernel_for(f"aten::{operator}", "AutocastCPU"))


def misuse(rank: int, flat: Sequence[Size], mode: str, value: Any) -> str | None:
    """Why these arguments mean nothing, whatever kernels there are."""
    if len(flat) % 2 or len(flat) > 2 * rank:
        return (
            f"got {len(flat)} widths for rank {rank}; give (before, after) for each padded axis, "
            f"last axis first: an even number up to {2 * rank}"
        )
    if mode != "constant" and value is not None and value != 0:
        return f"mode '{mode}' takes no value, but got {brief(value)}; leave it out"
    return None


def enforce(shape: Sequence[Size], dtype: str, flat: list[Size], mode: str, value: Any) -> None:
    """Raise what torch would. Sizes that are symbolic are not compared."""
    known = is_known(*shape, *flat)
    rank, count = len(shape), len(flat)
    misused = misuse(rank, flat, mode, value)
    kind: type[Exception] = NotImplementedError
    if mode == "symmetric":
        reason = "torch has no mode 'symmetric'"
    elif misused:
        kind, reason = RuntimeError, misused
    elif mode != "constant" and not (count in (2, 4, 6) and rank - count // 2 in (1, 2)):
        reason = f"torch has no '{mode}' kernel for these"
    elif known and size_refusal(shape, flat, mode):
        kind, reason = RuntimeError, f"torch {size_refusal(shape, flat, mode)}"
    elif not _has_kernel(mode, count // 2, dtype):
        reason = f"torch has no '{mode}' kernel for {dtype}"
    else:
        return
    message = (
        f"cannot pad shape {tuple(shape)} (rank {rank}) by {count} widths {brief(tuple(flat))}: "
        f"{reason}. {_SUPPORTED}"
    )
    if known:
        nearest = _nearest(tuple(shape), dtype, flat, mode, value)
        message += f". The nearest call that torch accepts is {nearest}"
    raise kind(message)


def _has_kernel(mode: str, axes: int, dtype: str) -> bool:
    if dtype.startswith(("qint", "quint")):
        return mode == "constant" or (mode == "reflect" and axes < 3)
    return mode not in ("reflect", "replicate") or dtype in _KERNEL_TYPES


def size_refusal(
    shape: Sequence[int], flat: list[int], mode: str, repeatable: bool = False
) -> str | None:
    """Why torch refuses these sizes at a rank that it supports.

    `repeatable` adds the calls that depend on the version, or may give uninitialised memory.
    """
    axes = range(len(shape) - 1, -1, -1)
    lengths = []
    for axis, (before, after) in zip(axes, in_pairs(flat), strict=False):
        n, widest = shape[axis], max(before, after)
        kept = n + min(before, 0) + min(after, 0)
        lengths.append(n + before + after)
        where = f"an axis of {n} by {(before, after)}"
        if lengths[-1] < 0 or (mode == "constant" and kept < 0):
            return f"cannot crop more than there is, as in padding {where}"
        if mode == "reflect" and widest >= n:
            return f"reflects only by less than the axis's length, and this pads {where}"
        if mode == "circular" and widest > n:
            return f"wraps around once at most, and this pads {where}"
    if mode == "circular":
        return _circular_refusal(shape, flat, lengths, repeatable)
    if mode != "constant" and 0 in shape[len(shape) - len(lengths) - 1 :]:
        return f"takes no empty axis but the batch in mode '{mode}'"
    partly_empty = mode == "replicate" and 0 in lengths and (repeatable or since("2.14"))
    if partly_empty or (mode != "constant" and not any(lengths)):
        return f"gives no empty result in mode '{mode}'"
    return None


def _circular_refusal(
    shape: Sequence[int], flat: list[int], lengths: list[int], repeatable: bool
) -> str | None:
    """torch copies each border from its own result, and notices only some overlaps."""
    result = [*shape[: len(shape) - len(lengths)], *reversed(lengths)]
    for i, (before, after) in enumerate(in_pairs(flat)):
        axis = len(shape) - 1 - i
        n = shape[axis]
        kept = n + min(before, 0) + min(after, 0)
        noticed = math.prod(result[:axis]) == 1 and 0 not in result and kept > 0
        overlaps = max(before, after) > kept and (noticed or repeatable)
        # A stop below 0 counts from the end, and then torch's slice is too long.
        misses = after < -n and 2 * n + after > 1
        if overlaps or misses:
            return f"cannot wrap by more than the crop leaves, as {(before, after)} does of {n}"
    return None


def fitted(shape: tuple[int, ...], flat: list[int], mode: str) -> TorchCall:
    """The same pad, of up to three axes, at a rank that `mode` has a kernel for."""
    rank, count = len(shape), len(flat) // 2
    if mode == "constant":
        return TorchCall(shape, flat)
    if rank == count:
        return TorchCall((1, *shape), flat, "[None]", "[0]")
    if rank <= 5:
        return TorchCall(shape, flat + [0, 0] * max(rank - 2 - count, 0))
    lead = shape[: rank - count]
    merged = (math.prod(lead), *shape[rank - count :])
    return TorchCall(merged, flat, f".flatten(0, {len(lead) - 1})", f".unflatten(0, {lead})")


def _widening_method(dtype: str) -> str:
    """The tensor's method that casts this type to one that has a kernel."""
    if "int" in dtype:
        return "long"
    return "cfloat" if "complex" in dtype else "float"


def _nearest(shape: tuple[int, ...], dtype: str, flat: list[int], mode: str, value: Any) -> str:
    mode = "reflect" if mode == "symmetric" else mode
    if len(flat) % 2:
        flat = [*flat, flat[-1]]
    pairs = in_pairs(flat or [0, 0])[: len(shape)]
    while len(pairs) > 1 and (pairs[-1] == (0, 0) or (mode != "constant" and len(pairs) > 3)):
        pairs.pop()
    spare = {"reflect": 1, "circular": 0}.get(mode, -math.inf)
    clipped = [
        min(width, length - spare)
        for length, pair in zip(shape[::-1], pairs, strict=False)
        for width in pair
    ]
    candidates = [clipped, [max(width, 0) for width in clipped]] if pairs else []
    for widths in candidates:
        form = fitted(shape, [int(width) for width in widths], mode)
        if size_refusal(form.shape, form.flat, mode, repeatable=True):
            continue
        has_kernel = _has_kernel(mode, len(form.flat) // 2, dtype)
        if not has_kernel and dtype.startswith("q"):
            form = form._replace(prepare=f".dequantize(){form.prepare}")
        elif not has_kernel:
            wider = _widening_method(dtype)
            prepare, restore = f".{wider}(){form.prepare}", f"{form.restore}.to(x.dtype)"
            form = form._replace(prepare=prepare, restore=restore)
        return form.source(mode, float(value or 0) if mode == "constant" else 0)
    return TorchCall(shape, [max(width, 0) for pair in pairs for width in pair]).source(
        "constant", 0
    )
