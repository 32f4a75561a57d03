import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from anypad.sizes.reals import NotUnderstood, Real, truncate
from anypad.sizes.symbols import substitute, unknown

N = unknown("n", -20, 20)
STEPS = [
    *product([operator.add, operator.mul], [-3.0, 0.5, 2.0]),
    *product([operator.truediv], [-2.0, 0.5, 3.0]),
]


@pytest.mark.parametrize("second", STEPS, ids=str)
def test_what_is_understood_is_what_float32_computes(second):
    understood = 0
    for first in STEPS:
        real, floats = Real(N), np.arange(-20, 21, dtype="f4")
        try:
            for step, constant in (first, second):
                real, floats = step(real, Real.of(constant)), step(floats, np.float32(constant))
        except NotUnderstood:
            assert first == (operator.truediv, 3.0)
            continue
        understood += 1
        for size, want in [
            (real.floor().integer(), np.floor(floats)),
            (real.ceil().integer(), np.ceil(floats)),
            (real.truncated(), np.trunc(floats)),
        ]:
            assert [substitute(size, {N: n}) for n in (-20, -7, -1, 0, 5, 18)] == [
                want[n + 20] for n in (-20, -7, -1, 0, 5, 18)
            ]
    assert understood >= len(STEPS) - 1


THIRD, HALF = Real(N) / Real(3), Real(N) / Real(2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Real.of(0.1),
        lambda: Real.of(1 / 32),
        lambda: Real.of(0.5).integer(),
        lambda: HALF.integer(),
        lambda: (HALF + Real(1)).integer(),
        lambda: THIRD * Real(3),
        lambda: (Real(1) + THIRD) * Real(3),
        lambda: THIRD + THIRD,
        lambda: THIRD + HALF,
        lambda: HALF + THIRD,
        lambda: Real(1) / Real(N),
        lambda: Real(N) / Real(0),
    ],
)
def test_what_has_no_exact_expression_is_not_guessed(call):
    with pytest.raises(NotUnderstood):
        call()


def test_exact_results_stay_usable():
    assert Real.of(1 / 16).exact() == Fraction(1, 16)
    assert (Real(N) / Real.of(0.5)).integer() == 2 * N
    assert (HALF * Real(2)).floor().integer() == N
    assert Real.of(-2.5).truncated() == -2
    positive = unknown("p", 0, 9)
    assert (truncate(N, 1), truncate(positive, 2)) == (N, positive // 2)
