"""Write an adaptive pool, whose windows depend on the size, as a gather and a reduction."""

import operator
from typing import Any

import torch
from torch import fx

from anypad.program.editing import Editor

_aten = torch.ops.aten
_AVERAGES = [getattr(_aten, f"adaptive_avg_pool{n}d").default for n in (1, 2, 3)]
MAXIMA = [getattr(_aten, f"adaptive_max_pool{n}d").default for n in (1, 2, 3)]


def _average(editor: Editor, node: fx.Node, given: dict[str, Any]) -> Any:
    x, counts = given["self"], given["output_size"]
    if _has_fixed_windows(x, counts) or all(count == 1 for count in counts):
        return None
    for axis, count in enumerate(counts, x.meta["val"].ndim - len(counts)):
        windows, inside, widths = _windows(editor, x, axis, count)
        zero = editor.scalar(0, x, x.meta["val"].dtype)
        kept = editor.call(_aten.where.self, editor.along(inside, axis, windows), windows, zero)
        sums = editor.call(_aten.sum.dim_IntList, kept, [axis + 1])
        widths = editor.along(editor.cast(widths, x.meta["val"].dtype), axis, sums)
        x = editor.call(_aten.div.Tensor, sums, widths)
    return x


def maximum(editor: Editor, node: Any, given: dict[str, Any]) -> Any:
    """torch's operator also gives indices, so this is a rule for the node that takes its values."""
    pool, item = node.args
    if getattr(pool, "target", None) not in MAXIMA or item != 0:
        return None
    x, counts = pool.args
    if _has_fixed_windows(x, counts):
        return None
    for axis, count in enumerate(counts, x.meta["val"].ndim - len(counts)):
        windows, _, _ = _windows(editor, x, axis, count)
        x = editor.call(_aten.amax.default, windows, [axis + 1])
    return x


def _has_fixed_windows(x: fx.Node, counts: list[Any]) -> bool:
    lengths = x.meta["val"].shape[-len(counts) :]
    return all(isinstance(number, int) for number in (*lengths, *counts))


def _windows(editor: Editor, x: fx.Node, axis: int, count: Any) -> tuple[Any, Any, Any]:
    """Each window on a new axis after `axis`, which places of it count, and each one's width.

    A window that is shorter than the longest repeats its last element.
    """
    call, length = editor.call, editor.length(x, axis)
    total, parts = editor.scalar(length, x), editor.scalar(count, x)
    scaled = call(_aten.mul.Tensor, editor.arange(count, x), total)
    starts = call(_aten.div.Tensor_mode, scaled, parts, rounding_mode="floor")
    scaled_ends = call(_aten.sub.Tensor, call(_aten.add.Tensor, scaled, total), 1)
    lasts = call(_aten.div.Tensor_mode, scaled_ends, parts, rounding_mode="floor")
    longest = editor.number(operator.add, editor.number(operator.floordiv, length, count), 2)
    places = call(_aten.unsqueeze.default, starts, 1)
    places = call(_aten.add.Tensor, places, editor.arange(longest, x))
    limits = call(_aten.unsqueeze.default, lasts, 1)
    index = call(_aten.minimum.default, places, limits)
    windows = call(_aten.index.Tensor, x, [None] * axis + [index])
    widths = call(_aten.add.Tensor, call(_aten.sub.Tensor, lasts, starts), 1)
    return windows, call(_aten.le.Tensor, places, limits), widths


RULES = dict.fromkeys(_AVERAGES, _average)
