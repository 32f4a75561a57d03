"""The ladder, run on NumPy with sizes that it cannot see, against the formula."""

from dataclasses import replace

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from anypad.core.formula import pad_by_formula
from anypad.core.spec import MODES, AxisPad, PadSpec
from anypad.lowering.choose import Rung, choose
from anypad.lowering.emit import emit
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Capabilities, Site, Verdict
from anypad.sizes.symbols import SYMBOLS, substitute, unknown

FILLS = (np.array(-1), np.array(-2))
OPS = {
    "sub": "subtract",
    "mul": "multiply",
    "floordiv": "floor_divide",
    "min": "minimum",
    "max": "maximum",
}


class NumpyBuilder:
    def __init__(self):
        self.values = {}

    def hide(self, value, low):
        size = unknown("n", low)
        self.values[size] = value
        return size

    def scalar(self, size):
        return substitute(size, self.values)

    def pad(self, x, spec):
        pads = (
            replace(p, before=self.scalar(p.before), after=self.scalar(p.after)) for p in spec.axes
        )
        return pad_by_formula(x, PadSpec(tuple(pads)), FILLS)

    def slice(self, x, axis, start, stop):
        ends = [None if end is None else self.scalar(end) for end in (start, stop)]
        return x[(slice(None),) * axis + (slice(*ends),)]

    def repeat(self, x, axis, shape):
        return np.broadcast_to(x, [self.scalar(n) for n in shape])

    def full(self, like, axis, slot, shape):
        return self.repeat(FILLS[slot], axis, shape)

    def gather(self, x, axis, index):
        assert (index >= 0).all()
        return x.take(index, axis)

    def arange(self, count):
        return np.arange(self.scalar(count))

    def index_op(self, op, a, b):
        return getattr(np, OPS.get(op, op))(a, b)

    flip, concat, indices = map(staticmethod, (np.flip, np.concatenate, np.asarray))


def only_constant_growth(site):
    grows = all(site.sizes.proves(0, w) for p in site.spec.axes for w in (p.before, p.after))
    plain = all(p.mode == "constant" and not p.interior for p in site.spec.axes)
    return RUNS if grows and plain else Verdict(Status.REFUSED)


def nothing(site):
    return Verdict(Status.REFUSED)


@settings(max_examples=400)
@given(
    st.data(),
    st.builds(Capabilities, st.sampled_from([nothing, only_constant_growth]), *[st.booleans()] * 3),
)
def test_every_strategy_gives_the_formula(data, target):
    builder, draw = NumpyBuilder(), data.draw
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=2))
    pads = []
    for axis, length in enumerate(shape):
        mode = draw(st.sampled_from(MODES))
        interior = draw(st.integers(0, 2)) if mode == "constant" else 0
        widths = (draw(st.integers(-4, 11)) for _ in range(2))
        pad = AxisPad(axis, *widths, mode, interior, (0, int(not interior)), draw(st.booleans()))
        pads.append(pad)
        start, stop = pad.window(length)
        assume(pad.output_length(length) >= 0 and (mode == "constant" or start < stop))

    def blur(value, *lows):
        low = draw(st.sampled_from([None, *(low for low in lows if low <= value)]))
        return value if low is None else builder.hide(value, low)

    hidden = [replace(p, before=blur(p.before, -9, 0), after=blur(p.after, -9, 0)) for p in pads]
    site = Site(PadSpec(tuple(hidden)), tuple(blur(n, 1, n) for n in shape), sizes=SYMBOLS)
    x = np.arange(np.prod(shape)).reshape(shape)
    got = emit(choose(site, target), site, builder, x)
    np.testing.assert_array_equal(got, pad_by_formula(x, PadSpec(tuple(pads)), FILLS), strict=True)


def rungs(pad, length, target):
    site = Site(PadSpec((pad,)), (length,), sizes=SYMBOLS)
    return [step.rung for step in choose(site, target).steps]


def test_a_target_pays_for_what_it_lacks_only_where_something_may_be_empty():
    able = Capabilities(only_constant_growth)
    lacking = replace(able, lacks=frozenset({"empty repeat", "empty border"}))
    for low, rung in ((0, Rung.BORDERS), (1, Rung.SLICES)):
        edge = AxisPad(0, 0, unknown("w", low), "edge")
        assert rungs(edge, 5, able) == [Rung.SLICES]
        assert rungs(edge, 5, lacking) == [rung]
    signed = AxisPad(0, -2, unknown("w", 0), "wrap")
    assert rungs(signed, unknown("n", 2), able)[0] is Rung.CROP
    assert rungs(signed, unknown("n", 2), lacking) == [Rung.GATHER]
    assert rungs(signed, unknown("n", 3), lacking)[0] is Rung.CROP


def test_the_ladder_stops_at_the_first_rung_that_is_proved():
    target, reflect = Capabilities(only_constant_growth), AxisPad(0, 3, 3, "reflect")
    assert rungs(AxisPad(0, 0, 0), 5, target) == []
    assert rungs(AxisPad(0, 1, -1), 5, target) == [Rung.NATIVE, Rung.CROP]
    assert rungs(reflect, unknown("n", 4), target) == [Rung.SLICES]
    assert rungs(reflect, unknown("n", 3), target) == [Rung.BORDERS]
    signed = replace(reflect, after=unknown("w"))
    assert rungs(signed, 5, replace(target, symbolic_slices=False)) == [Rung.GATHER]
