"""Hypothesis strategies for pads, and arrays of any layout."""

import math

import numpy as np
from hypothesis import strategies as st

from anypad.core.errors import PadError
from anypad.core.spec import MODES, AxisPad, PadSpec

SLOTS = 3
seeds = st.integers(0, 2**32 - 1)


def shapes(max_rank=4, max_size=600):
    lengths = st.integers(1, 9) | st.integers(0, 80)
    return st.lists(lengths, max_size=max_rank).map(lambda given: _shrunk(given, max_size))


def _shrunk(lengths, max_size):
    while math.prod(filter(None, lengths)) > max_size:
        lengths[lengths.index(max(lengths))] //= 2
    return tuple(lengths)


@st.composite
def specs(draw, shape, modes=MODES, slots=SLOTS):
    """Any spec that has a result on this shape. Its fills are in slots 0 to `slots - 1`."""
    widths = st.integers(0, 3) | st.integers(-4, 40 if len(shape) < 3 else 8)
    slot = st.integers(0, draw(st.integers(0, slots - 1)))
    pads = []
    for axis in range(len(shape)):
        if draw(st.integers(0, 2)) == 2:
            continue
        mode = draw(st.sampled_from(modes))
        interior = draw(st.sampled_from([0, 0, 0, 1, 2])) if mode == "constant" else 0
        fills, crop_first = (draw(slot), draw(slot)), draw(st.booleans())
        other = None if interior else draw(st.sampled_from([None] * 10 + list(modes)))
        pad = AxisPad(axis, draw(widths), draw(widths), mode, interior, fills, crop_first, other)
        if _has_result(pad, shape):
            pads.append(pad)
    return PadSpec(tuple(pads))


def _has_result(pad, shape):
    try:
        PadSpec((pad,)).output_shape(shape)
    except PadError:
        return False
    return True


def random_bits(shape, dtype, seed=0):
    """An array in which any bit pattern can occur, so that a cast or a wrong place shows."""
    dtype = np.dtype(dtype)
    raw = np.random.default_rng(seed).bytes(math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, bytearray(raw))


@st.composite
def arrays(draw, shape, dtype, broadcast=True):
    """Random bits: contiguous, or permuted, strided, reversed, unaligned and broadcast."""
    seed, rank = draw(seeds), len(shape)
    if draw(st.booleans()):
        return random_bits(shape, dtype, seed)
    order = draw(st.permutations(range(rank)))
    choices = st.sampled_from([1, 1, 1, -1, 2, -3] + [0] * broadcast)
    steps = [draw(choices) for _ in shape]
    spare, offset = draw(st.integers(0, 1)), draw(st.integers(0, 1))
    whole = [max(shape[axis] * abs(steps[axis]), 1) + spare for axis in order]
    raw = random_bits((math.prod(whole) * np.dtype(dtype).itemsize + offset,), np.uint8, seed)
    array = np.ndarray(whole, dtype, raw, offset).transpose(np.argsort(order))
    array = array[(*(slice(None, None, step or 1) for step in steps), ...)]
    array = array[(*(slice(n if step else 1) for n, step in zip(shape, steps, strict=True)), ...)]
    return np.broadcast_to(array, shape) if 0 in steps else array


@st.composite
def fills(draw, spec, shape, dtype, slots=SLOTS):
    """One array a slot, cast and shaped: single elements, or colours over the unpadded axes."""
    padded = {pad.axis for pad in spec.active}
    colour = [1 if axis in padded or draw(st.booleans()) else n for axis, n in enumerate(shape)]
    forms = st.sampled_from([(), (), (), tuple(colour)])
    return [random_bits(draw(forms), dtype, draw(seeds)) for _ in range(slots)]


@st.composite
def cases(draw):
    """Data, a spec and fills, of types that every library has."""
    shape = draw(shapes(max_size=200))
    spec, dtype = (
        draw(specs(shape)),
        draw(st.sampled_from(["int32", "uint8", "float32"])),
    )
    x = random_bits(shape, dtype, draw(seeds))
    named = {pad.axis for pad in spec.axes}
    colour = tuple(1 if axis in named else n for axis, n in enumerate(shape))
    forms = st.sampled_from([(), (), colour if 0 not in colour else ()])
    values = [
        np.full(form, 7 + i) + np.indices(form).sum(0)
        for i, form in enumerate(draw(st.tuples(*[forms] * SLOTS)))
    ]
    return x, spec, [np.asarray(fill).astype(dtype) for fill in values]
