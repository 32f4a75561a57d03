"""Write a resize as gathers, with indices that are rounded just as torch rounds them.

torch picks each source element by a product of 32-bit floats. Runtimes divide instead, or compute
the output's length in another precision, and so pick another element at a few sizes.
"""

import math
import operator
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx

from anypad.capture import hooks
from anypad.program.editing import Editor

_aten = torch.ops.aten
_NEAREST = [getattr(_aten, f"upsample_nearest{n}d").vec for n in (1, 2, 3)]
_LINEAR = [
    _aten.upsample_linear1d.vec,
    _aten.upsample_bilinear2d.vec,
    _aten.upsample_trilinear3d.vec,
]
_FINEST_EXACT_FACTOR = 64
RATIO_OF_LENGTHS = "ratio_of_lengths"
"""The key that marks the `meta` of a division whose last bit matters."""


def _nearest(editor: Editor, node: fx.Node, given: dict[str, Any]) -> Any:
    x, axes = given["input"], range(2, given["input"].meta["val"].ndim)
    centred = node.target in hooks.NEAREST_EXACT
    if not centred and all(_is_safe(editor, node, given, axis) for axis in axes):
        return None
    _announce_shortcuts(editor, node, given, (1, 2) if len(axes) > 1 else ())
    for axis in axes:
        positions, scale = _positions_and_scale(editor, x, given, axis)
        if centred:
            # Without `abs`, OpenVINO multiplies the sum out, which rounds differently.
            positions = editor.call(_aten.add.Tensor, positions, 0.5)
            positions = editor.call(_aten.abs.default, positions)
        x = _gather(editor, x, axis, editor.call(_aten.mul.Tensor, positions, scale))
    return x


def _linear(editor: Editor, node: fx.Node, given: dict[str, Any]) -> Any:
    """Rewrite a linear resize. It is continuous, so only the length from a factor can go wrong."""
    _announce_shortcuts(editor, node, given, (1,))
    x = given["input"]
    if _has_exact_lengths(editor, given) or not x.meta["val"].is_floating_point():
        return None
    if given["align_corners"]:
        return _with_explicit_size(editor, node, given)
    for axis in range(2, x.meta["val"].ndim):
        positions, scale = _positions_and_scale(editor, x, given, axis)
        centres = editor.call(
            _aten.mul.Tensor, editor.call(_aten.add.Tensor, positions, 0.5), scale
        )
        source = editor.call(_aten.relu.default, editor.call(_aten.sub.Tensor, centres, 0.5))
        share = editor.call(_aten.sub.Tensor, source, editor.call(_aten.floor.default, source))
        share = editor.along(editor.cast(share, x.meta["val"].dtype), axis, x)
        left = _gather(editor, x, axis, source)
        right = _gather(editor, x, axis, editor.call(_aten.add.Tensor, source, 1.0))
        rise = editor.call(_aten.mul.Tensor, editor.call(_aten.sub.Tensor, right, left), share)
        x = editor.call(_aten.add.Tensor, left, rise)
    return x


def _cubic(editor: Editor, node: fx.Node, given: dict[str, Any]) -> Any:
    if _has_exact_lengths(editor, given):
        return None
    if given["align_corners"]:
        return _with_explicit_size(editor, node, given)
    editor.note_unknown(
        "a runtime may round the length of this resize differently from torch; "
        "give it a size, or recompute_scale_factor=True"
    )
    return None


def _with_explicit_size(editor: Editor, node: fx.Node, given: dict[str, Any]) -> Any:
    x = given["input"]
    size = [_output_length(editor, x, given, axis) for axis in range(2, x.meta["val"].ndim)]
    return editor.call(node.target, x, size, given["align_corners"], None)


def _has_exact_lengths(editor: Editor, given: dict[str, Any]) -> bool:
    """Whether floats of any precision give the same output lengths."""
    lengths = given["input"].meta["val"].shape[2:]
    for length, factor in zip(lengths, given.get("scale_factors") or (), strict=False):
        is_exact = isinstance(factor, float | int) and (
            Fraction(factor).denominator <= _FINEST_EXACT_FACTOR
        )
        if isinstance(length, torch.SymInt) and not is_exact:
            return False
    return True


def _is_safe(editor: Editor, node: fx.Node, given: dict[str, Any], axis: int) -> bool:
    """Whether every way to round picks the same elements along this axis."""
    old, new = (editor.sizes.read(each.meta["val"].shape[axis]) for each in (given["input"], node))
    factor = _factor(given, axis)
    if old.is_Integer and new.is_Integer and not isinstance(factor, fx.Node):
        return _roundings_agree(int(old), int(new), factor)
    if factor is not None:
        return not isinstance(factor, fx.Node) and math.frexp(factor)[0] == 0.5
    ratio = Fraction(*(max(editor.sizes.domain.at_example(length), 1) for length in (new, old)))
    is_constant = sympy.Eq(new * ratio.denominator, old * ratio.numerator)
    is_power_of_two = (ratio.numerator * ratio.denominator).bit_count() == 1
    return is_power_of_two and editor.sizes.domain.proves(is_constant)


def _roundings_agree(old: int, new: int, factor: float | None) -> bool:
    positions = np.arange(new, dtype=np.float32)
    scale = np.float32(1 / factor) if factor else np.float32(old) / np.float32(new)
    inverse = np.float32(factor) if factor else np.float32(new) / np.float32(old)
    return np.array_equal(np.floor(positions * scale), np.floor(positions / inverse))


def _announce_shortcuts(
    editor: Editor, node: fx.Node, given: dict[str, Any], ratios: tuple[int, ...]
) -> None:
    """Some of torch's kernels ignore the factor if the length comes out at one of these ratios."""
    for axis in range(2, node.meta["val"].ndim):
        factor = _factor(given, axis)
        old, new = (editor.sizes.read(x.meta["val"].shape[axis]) for x in (given["input"], node))
        if factor is None or not old.free_symbols:
            continue
        for ratio in ratios:
            hit = sympy.Eq(new, ratio * old) & (old > 1)
            if factor != ratio and editor.sizes.domain.possible(hit) is not False:
                editor.note_unknown(
                    f"where this resize gives {ratio} times the length, torch may ignore its "
                    "scale_factor; give it a size, or recompute_scale_factor=True"
                )


def _factor(given: dict[str, Any], axis: int) -> Any:
    factors = given.get("scale_factors")
    return factors[axis - 2] if factors else None


def _output_length(editor: Editor, x: fx.Node, given: dict[str, Any], axis: int) -> Any:
    factor, length = _factor(given, axis), editor.length(x, axis)
    if factor is None:
        return given["output_size"][axis - 2]
    if not isinstance(length, fx.Node) and not isinstance(factor, fx.Node):
        return int(length * factor)
    real = editor.call(torch.sym_float, length) if isinstance(length, fx.Node) else float(length)
    return editor.call(math.trunc, editor.call(operator.mul, real, factor))


def _positions_and_scale(
    editor: Editor, x: fx.Node, given: dict[str, Any], axis: int
) -> tuple[fx.Node, fx.Node]:
    """The output's positions, and what torch multiplies them by, in float32."""
    factor, count = _factor(given, axis), _output_length(editor, x, given, axis)
    positions = editor.cast(editor.arange(count, x), torch.float32)
    if isinstance(factor, fx.Node):
        return positions, editor.scalar(
            editor.call(operator.truediv, 1.0, factor), x, torch.float32
        )
    if factor is not None:
        return positions, editor.scalar(1 / factor, x, torch.float32)
    old, new = (
        editor.cast(editor.scalar(length, x), torch.float32)
        for length in (editor.length(x, axis), count)
    )
    scale = editor.call(_aten.div.Tensor, old, new)
    scale.meta[RATIO_OF_LENGTHS] = True
    return positions, scale


def _gather(editor: Editor, x: fx.Node, axis: int, source: fx.Node) -> Any:
    """The element at or before each place in `source`, which holds no negative one."""
    index = editor.cast(editor.call(_aten.floor.default, source), torch.int64)
    last = editor.call(_aten.sub.Tensor, editor.scalar(editor.length(x, axis), x), 1)
    index = editor.call(_aten.minimum.default, index, last)
    return editor.call(_aten.index_select.default, x, axis, index)


RULES = {
    **dict.fromkeys([*_NEAREST, *hooks.NEAREST_EXACT], _nearest),
    **dict.fromkeys(_LINEAR, _linear),
    _aten.upsample_bicubic2d.vec: _cubic,
}
