"""Pad TensorFlow's tensors and variables, eager or in a graph, with its own operators."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from anypad.arrays.operators import NO_PAD, by_operators, has_one_fill
from anypad.arrays.validation import check_unread_fill, lengths_that_suffice, nests, stacked_fill
from anypad.core.errors import PadError, brief
from anypad.core.fills import cast_fill, fill_shape
from anypad.core.sizes import INTEGERS, IndexOp, Size, is_known
from anypad.core.spec import PadSpec
from anypad.lowering.choose import one_bounce
from anypad.lowering.target import RUNS, Capabilities, Site, Verdict

# The highest rank for which TensorFlow has both pads and their gradients.
_MOST_AXES = 5


class _Dimensions:
    """The arithmetic of integers, and of the scalar tensors that are sizes in a graph."""

    def integer(self, value: Any) -> Size:
        if not tf.is_tensor(value):
            return INTEGERS.integer(value)
        if not value.dtype.is_integer or value.shape.rank:
            raise TypeError("a size is one integer")
        known = tf.get_static_value(value)
        if known is not None:
            return int(known)
        narrow = tf.cast(tf.reshape(value, []), tf.int32)
        if value.dtype.size < 4 or value.dtype == tf.int32:
            return narrow
        message = "anypad: in a graph, a width or a bound must fit in int32"
        fits = tf.debugging.assert_equal(tf.cast(narrow, value.dtype), value, message)
        with tf.control_dependencies([fits]):
            return tf.identity(narrow)

    def maximum(self, a: Size, b: Size) -> Size:
        return max(a, b) if is_known(a, b) else tf.maximum(a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        return min(a, b) if is_known(a, b) else tf.minimum(a, b)

    def proves(self, low: Size, high: Size) -> bool:
        return low is high or (is_known(low, high) and bool(low <= high))

    def asserted(self, size: Size, margin: Size, problem: str) -> Size:
        with tf.control_dependencies([tf.debugging.Assert(margin >= 0, [f"anypad: {problem}"])]):
            return tf.identity(size)


sizes = _Dimensions()


def shape(x: Any) -> tuple[Size, ...]:
    if x.shape.rank is None:
        raise PadError("the tensor's rank is not known; state it with tf.ensure_shape")
    if x.shape.is_fully_defined():
        return tuple(x.shape)
    running = tf.shape(x)
    return tuple(running[axis] if n is None else n for axis, n in enumerate(x.shape))


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    if out is not None:
        raise TypeError("a TensorFlow tensor cannot be written to; leave out out=")
    x, lengths = tf.convert_to_tensor(x), shape(x)
    padded = spec.output_shape(lengths, sizes)
    cast = [_fill(fill, x.dtype) for fill in fills]
    cast = [tf.reshape(fill, fill_shape(fill.shape, spec, lengths)) for fill in cast]
    # TensorFlow's pad has no colour, and gives its fill no gradient.
    is_colour = any(fill.shape for fill in cast)
    plain = bool(fills) and not any(map(tf.is_tensor, fills)) and not is_colour

    def native(site: Site) -> Verdict:
        if len(lengths) > _MOST_AXES or any(pad.interior for pad in site.spec.axes):
            return NO_PAD
        return RUNS if (plain and has_one_fill(site)) or _mirrors(site) else NO_PAD

    # A length that is known must stay known, so the pad waits for the checks and does not use them.
    checks = [n for n in lengths_that_suffice(spec, lengths, sizes) if tf.is_tensor(n)]
    with tf.control_dependencies(checks):
        site, target = Site(spec, lengths, sizes=sizes), Capabilities(native, symbolic_slices=False)
        y = tf.identity(by_operators(x, site, target, _Builder(cast)))
    y.set_shape([n if is_known(n) else None for n in padded])
    return y


def stack(arrays: Sequence[Any]) -> Any:
    return tf.stack(arrays)


def trues(like: Any, shape: Sequence[Size]) -> Any:
    return tf.ones(shape, tf.bool)


def _fill(value: Any, dtype: Any) -> Any:
    if nests(value, tf.is_tensor):
        return stacked_fill(value, lambda entry: _fill(entry, dtype), tf.stack)
    if tf.is_tensor(value) and value.dtype == dtype:
        return tf.convert_to_tensor(value)
    if dtype == tf.string:
        if np.asarray(value).dtype == object:
            raise TypeError(f"the value is {brief(value)}; give text for a tensor of strings")
        return tf.constant(np.asarray(value).astype(bytes if type(value) is bytes else str))
    wanted = np.dtype(dtype.as_numpy_dtype)
    if not tf.is_tensor(value):
        return tf.constant(cast_fill(value, wanted), dtype)
    known = tf.get_static_value(value)
    if known is None:
        check_unread_fill(np.dtype(value.dtype.as_numpy_dtype), wanted)
    else:
        cast_fill(known, wanted)
    return tf.cast(value, dtype)


def _mirrors(site: Site) -> bool:
    """Whether MirrorPad does it: one mode, and no border past one bounce."""
    pads, proves = site.spec.axes, site.sizes.proves
    return {pad.mode for pad in pads} in ({"reflect"}, {"symmetric"}) and all(
        proves(0, width) and proves(width, one_bounce(pad, site.shape[pad.axis]))
        for pad in pads
        for width in (pad.before, pad.after)
    )


@dataclass(frozen=True)
class _Builder:
    fills: Sequence[Any]

    def pad(self, x: Any, spec: PadSpec) -> Any:
        widths = {pad.axis: (pad.before, pad.after) for pad in spec.axes}
        pairs = [widths.get(axis, (0, 0)) for axis in range(x.shape.rank)]
        first = spec.axes[0]
        # Raw operators, since a user may have patched anypad over `tf.pad`.
        if first.mode != "constant":
            return tf.raw_ops.MirrorPad(input=x, paddings=pairs, mode=first.mode.upper())
        grown = [[sizes.maximum(width, 0) for width in pair] for pair in pairs]
        y = tf.raw_ops.PadV2(input=x, paddings=grown, constant_values=self.fills[first.fills[0]])
        for pad in spec.axes:
            if not (sizes.proves(0, pad.before) and sizes.proves(0, pad.after)):
                stop = shape(y)[pad.axis] + sizes.minimum(pad.after, 0)
                y = self.slice(y, pad.axis, sizes.maximum(-pad.before, 0), stop)
        return y

    def slice(self, x: Any, axis: int, start: Size, stop: Size | None) -> Any:
        return x[(*[slice(None)] * axis, slice(start, stop))]

    def flip(self, x: Any, axis: int) -> Any:
        return tf.reverse(x, [axis])

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return tf.concat(list(parts), axis)

    def repeat(self, x: Any, axis: int, shape: Sequence[Size]) -> Any:
        return tf.broadcast_to(x, shape)

    def full(self, like: Any, axis: int, slot: int, shape: Sequence[Size]) -> Any:
        if slot >= len(self.fills):
            return tf.zeros(shape, like.dtype)
        return tf.broadcast_to(self.fills[slot], shape)

    def gather(self, x: Any, axis: int, index: Any) -> Any:
        # A gather's gradient is an IndexedSlices, and a reshape makes it dense again.
        return tf.gather(tf.reshape(x, shape(x)), index, axis=axis)

    def indices(self, values: NDArray[np.int64]) -> Any:
        return tf.constant(values)

    def arange(self, count: Size) -> Any:
        return tf.range(self.scalar(count))

    def index_op(self, op: IndexOp, a: Any, b: Any) -> Any:
        extremes = {"min": tf.minimum, "max": tf.maximum}
        return (extremes.get(op) or getattr(operator, op))(a, b)

    def scalar(self, size: Size) -> Any:
        return tf.constant(size, tf.int64) if is_known(size) else tf.cast(size, tf.int64)
