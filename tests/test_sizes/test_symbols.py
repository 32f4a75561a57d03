import operator

from hypothesis import given
from hypothesis import strategies as st

from anypad.sizes.symbols import SYMBOLS, bounds, substitute, unknown

N, M = unknown("n", 1, 40), unknown("m", -9, 9)
OPERATORS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (SYMBOLS.maximum, max),
    (SYMBOLS.minimum, min),
]


@st.composite
def expressions(draw, n, m, depth=3):
    """A symbolic size, and its value at `n` and `m` by Python's own integers."""
    if depth == 0 or draw(st.integers(0, 5)) == 0:
        return draw(st.sampled_from([(N, n), (M, m), (N, n), *((k, k) for k in (-3, 0, 1, 4))]))
    a = draw(expressions(n, m, depth - 1))
    if draw(st.booleans()):
        divide = draw(st.sampled_from([operator.mod, operator.floordiv]))
        b = draw(st.sampled_from([(N, n), *((k, k) for k in (-3, 1, 2, 4, 6))]))
        return divide(a[0], b[0]), divide(a[1], b[1])
    b, (symbolic, plain) = draw(expressions(n, m, depth - 1)), draw(st.sampled_from(OPERATORS))
    return symbolic(a[0], b[0]), plain(a[1], b[1])


@given(st.data(), st.integers(1, 40), st.integers(-9, 9))
def test_simplifying_keeps_the_value_and_bounds_hold_it(data, n, m):
    for _ in range(5):
        size, value = data.draw(expressions(n, m))
        low, high = bounds(size)
        assert substitute(size, {N: n, M: m}) == value
        assert low <= value <= high


def test_rounding_up_and_subtracting_is_a_remainder():
    assert (N + 3) // 4 * 4 - N == 3 - (N + 3) % 4
    assert bounds(-(-N // 4) * 4 - N) == (0, 3)


def test_proofs_see_through_a_maximum():
    assert SYMBOLS.proves(SYMBOLS.minimum(N, M), N)
    assert SYMBOLS.proves(0, (N - 1) // 2)
    assert not SYMBOLS.proves(SYMBOLS.maximum(N, M), N)


def test_a_remainder_is_no_larger_than_a_dividend_that_is_not_negative():
    assert bounds(unknown("k", 0, 2) % N) == (0, 2)
