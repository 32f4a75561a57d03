"""The Triton kernels that pad a tensor and sum its gradient.

Each lane computes one vector of a dense result, so none needs an atomic. A vector is `VECTOR`
elements that lie together in both tensors. `axes` and `MODES` have an entry for each axis,
outermost first. Indices have 64 bits if `WIDE`, and else 32.
"""

# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

from typing import NamedTuple

try:
    import triton
    import triton.language as tl
except ImportError as error:
    raise ImportError("ANYPAD_TRITON=1 needs Triton: pip install triton, or unset it") from error


class Divisor(NamedTuple):
    """A number, with the constants that turn a 32-bit division by it into a multiplication."""

    value: int
    multiplier: int
    shift: int


def divisor(value: int) -> Divisor:
    """Precompute a division by `value`, for dividends from 0 to 2**31.

    The method is Granlund and Montgomery's.
    """
    shift = (value - 1).bit_length()
    multiplier = 2**32 * (2**shift - value) // value + 1
    return Divisor(value, multiplier - 2**32 if multiplier >= 2**31 else multiplier, shift)


class ForwardAxis(NamedTuple):
    inner: Divisor
    """How many vectors of the result one step along the axis spans."""
    stride: int
    """The data's stride, in vectors."""
    start: int
    size: int
    """The length of the data's window, with its interior fills."""
    first: int
    """The position of the result's first element, counted from the start of the window."""
    period: Divisor
    mirror: int
    """In a mirror mode, positions `p` and `mirror - p` hold the same element."""
    number: int
    """The axis's place in the tensor. The later of two owns their corner."""


class BackwardAxis(NamedTuple):
    inner: Divisor
    """How many vectors of the data one step along the axis spans."""
    stride: int
    """The padded gradient's stride, in vectors."""
    start: int
    size: int
    first: int
    period: int
    mirror: int
    padded: int
    """The length of the padded gradient."""
    whole_periods: int
    """How many periods fit in that length."""


@triton.jit
def pad(
    data,
    out,
    count,
    axes,
    fills,
    MODES: tl.constexpr,
    WIDE: tl.constexpr,
    VECTOR: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`fills` has the bits of the fill before and after each axis."""
    index = _lanes(WIDE, BLOCK)
    rest = index
    source = tl.zeros_like(index)
    owner = tl.full(index.shape, -1, tl.int32)
    fill = tl.zeros(index.shape, out.dtype.element_ty)
    for i in tl.static_range(len(MODES)):
        axis = axes[i]
        place = rest
        if i < len(MODES) - 1:
            place, rest = _divide(rest, axis.inner, WIDE)
        offset = place + axis.first
        if MODES[i] == "constant" or MODES[i] == "interior":
            is_after = offset >= axis.size
            outside = (offset < 0) | is_after
            if MODES[i] == "interior":
                offset, gap = _divide(tl.maximum(offset, 0), axis.period, WIDE)
                outside |= gap != 0
            owns = outside & (axis.number > owner)
            owner = tl.where(owns, axis.number, owner).to(tl.int32)
            before, after = fills[2 * i].to(fill.dtype), fills[2 * i + 1].to(fill.dtype)
            fill = tl.where(owns, tl.where(is_after, after, before), fill)
        elif MODES[i] == "edge":
            offset = tl.minimum(tl.maximum(offset, 0), axis.size - 1)
        elif MODES[i] == "wrap":
            offset = _divide(offset, axis.period, WIDE)[1]
        elif MODES[i] == "reflect" or MODES[i] == "symmetric":
            offset = _divide(offset, axis.period, WIDE)[1]
            offset = tl.minimum(offset, axis.mirror - offset)
        else:
            tl.static_assert(MODES[i] == "idle")
        source += (offset + axis.start) * axis.stride
    inside = index < count
    values = tl.load(_vectors(data, source, VECTOR), inside & (owner < 0), fill)
    tl.store(_vectors(out, index, VECTOR), values, inside)


@triton.jit
def gradient(
    grad,
    out,
    count,
    axes,
    MODES: tl.constexpr,
    WIDE: tl.constexpr,
    VECTOR: tl.constexpr,
    BLOCK: tl.constexpr,
):
    index = _lanes(WIDE, BLOCK)
    inside = index < count
    if out.dtype.element_ty == tl.float64:
        total = tl.zeros((BLOCK, VECTOR), tl.float64)
    else:
        total = tl.zeros((BLOCK, VECTOR), tl.float32)
    total = _add_copies(total, grad, tl.zeros_like(index), index, inside, axes, MODES, WIDE, 0)
    tl.store(_vectors(out, index, VECTOR), total.to(out.dtype.element_ty), inside)


@triton.jit
def _add_copies(
    total,
    grad,
    source,
    rest,
    live,
    axes,
    MODES: tl.constexpr,
    WIDE: tl.constexpr,
    AXIS: tl.constexpr,
):
    """Add, in a fixed order, each place that an element was copied to, from this axis inward."""
    if len(MODES) == AXIS:
        total += tl.load(_vectors(grad, source, total.shape[1]), live, 0).to(total.dtype)
    else:
        MODE: tl.constexpr = MODES[AXIS]
        axis = axes[AXIS]
        place = rest
        if len(MODES) - 1 > AXIS:
            place, rest = _divide(rest, axis.inner, WIDE)
        if MODE == "idle" or MODE == "constant" or MODE == "interior":
            if MODE != "idle":
                place = place * axis.period - axis.first
                live &= (place >= 0) & (place < axis.padded)
            source += place * axis.stride
            total = _add_copies(total, grad, source, rest, live, axes, MODES, WIDE, AXIS + 1)
        else:
            offset = place - axis.start
            one, ones, other, others = _copies(offset, axis, MODE)
            copies = tl.where(live & (offset >= 0) & (offset < axis.size), ones + others, 0)
            most = tl.max(copies)
            turn = most * 0
            while turn < most:
                copy = tl.where(turn < ones, one, other - ones * axis.period) + turn * axis.period
                at = source + copy * axis.stride
                total = _add_copies(
                    total, grad, at, rest, turn < copies, axes, MODES, WIDE, AXIS + 1
                )
                turn += 1
    return total


@triton.jit
def _copies(offset, axis, MODE: tl.constexpr):
    """Where an element went: two runs of places a period apart, each as its first and its count."""
    other = offset
    others = tl.zeros_like(offset)
    if MODE == "edge":
        one = tl.where(offset == 0, 0, tl.maximum(offset - axis.first, 0))
        stop = tl.minimum(offset - axis.first + 1, axis.padded)
        ones = tl.maximum(tl.where(offset == axis.size - 1, axis.padded, stop) - one, 0)
    else:
        one, ones = _run(offset, axis)
        if MODE != "wrap":
            other, others = _run(axis.mirror - offset, axis)
            others = tl.where(other == one, 0, others)
    return one, ones, other, others


@triton.jit
def _run(phase, axis):
    """The first place with this phase, and how many have it. `axis.first` is under a period."""
    place = phase - axis.first
    place = tl.where(place < 0, place + axis.period, place)
    place = tl.where(place == axis.period, 0, place)
    has_one_more = place < axis.padded - axis.whole_periods * axis.period
    return place, axis.whole_periods + has_one_more.to(place.dtype)


@triton.jit
def _lanes(WIDE: tl.constexpr, BLOCK: tl.constexpr):
    program = tl.program_id(0)
    if WIDE:
        program = program.to(tl.int64)
    return program * BLOCK + tl.arange(0, BLOCK)[:, None]


@triton.jit
def _vectors(tensor, index, VECTOR: tl.constexpr):
    return tensor + (index * VECTOR + tl.arange(0, VECTOR)[None, :])


@triton.jit
def _divide(dividend, divisor, WIDE: tl.constexpr):
    """The quotient and the remainder of a number that is 0 or more."""
    if WIDE:
        quotient = dividend // divisor.value
    else:
        unsigned = dividend.to(tl.uint32, bitcast=True)
        high = tl.umulhi(unsigned, divisor.multiplier.to(tl.uint32, bitcast=True))
        quotient = ((high + unsigned) >> divisor.shift.to(tl.uint32)).to(tl.int32, bitcast=True)
    return quotient, dividend - quotient * divisor.value
