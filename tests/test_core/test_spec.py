"""The definition itself, against NumPy, XLA's rules and plain counting."""

from itertools import product

import numpy as np
import pytest

from anypad import PadError
from anypad.core.formula import pad_by_formula
from anypad.core.sizes import INTEGERS, Given, is_known, is_zero
from anypad.core.spec import MODES, AxisPad, PadSpec
from anypad.core.windows import Window
from anypad.sizes.symbols import SYMBOLS, unknown

FILLS = [np.array(-1), np.array(-2)]


def by_numpy(x, pad):
    """Raises ValueError where there is no result."""
    before, after = pad.before, pad.after
    if pad.interior:
        x = np.insert(x, np.arange(1, len(x)).repeat(pad.interior), -1)
    count = before + len(x) + after
    if count <= 0:
        return np.zeros(count, int)
    if pad.crop_first and pad.mode != "constant":
        x = x[max(-before, 0) : max(len(x) + min(after, 0), 0)]
        before = max(before, 0)
    fills = {"constant_values": (-1, -2)} if pad.mode == "constant" else {}
    return np.pad(x, 20, pad.mode, **fills)[20 - before :][:count]


@pytest.mark.parametrize("mode", MODES)
def test_the_formula_is_numpys_pad_and_a_slice(mode):
    gaps, widths = (0, 1, 2) if mode == "constant" else (0,), (-4, -2, -1, 0, 1, 7)
    for n, before, after, gap, first in product(range(5), widths, widths, gaps, (True, False)):
        pad, x = AxisPad(0, before, after, mode, gap, (0, 1), first), np.arange(n)
        try:
            want = by_numpy(x, pad)
        except ValueError:
            with pytest.raises(PadError):
                pad_by_formula(x, PadSpec((pad,)), FILLS)
        else:
            assert pad_by_formula(x, PadSpec((pad,)), FILLS).tolist() == want.tolist()


@pytest.mark.parametrize("mode", MODES)
def test_the_period_is_the_least_shift_that_changes_nothing(mode):
    for size in (1, 2, 5):
        y = np.pad(np.arange(1, size + 1), 30, mode)
        shifts = [k for k in range(1, 20) if (y[k:] == y[:-k]).all()]
        period = AxisPad(0, 0, 0, mode).period(size)
        if mode in ("constant", "edge"):
            assert period is None
        else:
            assert period == (2 if (mode, size) == ("symmetric", 1) else shifts[0])


def test_a_pad_by_default_is_zeros_that_crops_first():
    assert AxisPad(0, 1, 2) == AxisPad(0, 1, 2, "constant", 0, (0, 0), True)
    assert {PadSpec((AxisPad(0, 1, 2),))} == {PadSpec((AxisPad(0, 1, 2),))}


def test_sizes_up_to_the_limit_have_a_result():
    assert PadSpec((AxisPad(0, 2**61, 0),)).output_shape((0,)) == (2**61,)
    for pad in (AxisPad(0, 2**61, 1), AxisPad(0, 2**61 + 1, -(2**61))):
        with pytest.raises(PadError, match="overflows"):
            PadSpec((pad,)).output_shape((0,))
    for length, words in [(0, "is empty, .*copy; use"), (1, "is cropped away, .*crop less")]:
        with pytest.raises(PadError, match=words):
            PadSpec((AxisPad(0, -length, 2, "edge"),)).output_shape((length,))


def test_same_is_the_least_padding_that_rounds_the_count_of_windows_up():
    for length, kernel, stride, dilation in product(range(1, 9), *[range(1, 4)] * 3):
        reach = len(range(0, kernel * dilation - dilation + 1))
        last = range(0, length, stride)[-1]
        assert Window(kernel, stride, dilation).same(length) == max(last + reach - length, 0)
    assert Window(3) == Window(3, 1, 1)


def test_rounded_up_gives_the_windows_of_ceil_mode():
    for length, kernel, stride, after in product(range(4, 10), range(1, 5), range(1, 5), range(5)):
        count = -(-(length + after - kernel) // stride) + 1
        count -= (count - 1) * stride >= length
        if after <= kernel:
            width = Window(kernel, stride).rounded_up(after)
            assert (length + width - kernel) // stride + 1 == count


def test_the_arithmetic_of_known_sizes():
    assert (INTEGERS.maximum(1, 2), INTEGERS.minimum(1, 2)) == (2, 1)
    assert [INTEGERS.proves(1, high) for high in (0, 1, 2)] == [False, True, True]
    assert not any([is_known(1, np.int64(1)), is_zero(False), is_zero(1)])
    with pytest.raises(TypeError):
        INTEGERS.integer(True)


def test_a_margin_proves_what_the_bounds_alone_do_not():
    n, m = unknown("n"), unknown("m")
    given = Given(SYMBOLS, (n - m - 2,))
    assert [given.proves(m + gap, n) for gap in (2, 3)] == [True, False]
    assert (given.proves(n, n), given.proves(n + 1, n)) == (True, False)
    assert (given.maximum(m, n), given.maximum(n, m), given.minimum(n, m)) == (n, n, m)
    assert given.maximum(n, 0) == SYMBOLS.maximum(n, 0)
