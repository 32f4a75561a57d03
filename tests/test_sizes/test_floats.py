"""Floats on sizes: evaluated as Python rounds them, and rewritten only into equal integers."""

import math

import numpy as np
import pytest
import sympy

from anypad.sizes import expressions as e
from anypad.sizes.bounds import Span
from anypad.sizes.evaluate import Untabulated, evaluate, table
from anypad.sizes.floats import Integral
from anypad.sizes.prover import Domain

H, W, N = sympy.symbols("h w n", integer=True, positive=True)
F = e.ToFloat(N)
CASES = {
    "tens": (e.TruncToInt(e.RoundDecimal(F, -1)), lambda n: round(n, -1)),
    "root": (e.TruncToInt(e.Sqrt(F)), lambda n: int(math.sqrt(n))),
    "power of two": (e.Power(2, e.CeilToInt(e.Log2(F))), lambda n: 2 ** math.ceil(math.log2(n))),
    "inverse root": (e.CeilToInt(20.0 * e.FloatPow(F, -0.5)), lambda n: math.ceil(20 * n**-0.5)),
    "half": (e.RoundToInt(e.TrueDiv(N, 2)), lambda n: round(n / 2)),
    "tenth": (e.TruncToInt(0.1 * F), lambda n: int(n * 0.1)),
    "root of a square": (e.TruncToInt(e.Sqrt(e.ToFloat(N**2))), lambda n: int(math.sqrt(n * n))),
}


def has_floats(expr):
    return any(isinstance(part, e.Rounding | e.Power) for part in sympy.preorder_traversal(expr))


@pytest.mark.parametrize(("expr", "python"), CASES.values(), ids=CASES)
def test_values_and_integer_forms_are_pythons(expr, python):
    sizes = np.arange(1, 1001)
    want = [python(n) for n in sizes.tolist()]
    assert table(expr, sizes).tolist() == want
    form = Integral(Domain({N: Span(1, 1000, 9)}))(expr)
    assert not has_floats(form)
    assert table(form, sizes).tolist() == want


def test_floats_agree_with_python_to_the_last_bit():
    sizes = np.arange(1, 20_000)
    for expr, python in [
        (e.FloatPow(F, -0.5), lambda n: n**-0.5),
        (e.Log2(F), math.log2),
        (e.RoundDecimal(e.TrueDiv(N, 7), 2), lambda n: round(n / 7, 2)),
        (e.TrueDiv(N + 2**60, 3), lambda n: (n + 2**60) / 3),
    ]:
        assert table(expr, sizes).tolist() == [python(n) for n in sizes.tolist()]


def test_a_letterbox_rounds_as_python_does():
    height = e.RoundToInt(e.ToFloat(H) * e.Min(e.TrueDiv(32, H), e.TrueDiv(32, W)))
    sizes = range(20, 200)
    grid = dict(zip((H, W), np.ix_(sizes, sizes), strict=True))
    want = [[round(h * min(32 / h, 32 / w)) for w in sizes] for h in sizes]
    assert evaluate(height, grid).tolist() == want
    domain = Domain({H: Span(20, 199, 40), W: Span(20, 199, 60)})
    assert domain.proves(height <= 32)
    assert domain.proves(height >= 3)
    assert not domain.proves(height >= 4)


def test_a_count_of_windows_divides_exactly_at_any_size():
    domain = Domain({symbol: Span(1, math.inf, 9) for symbol in (H, W, N)})
    rows, columns = e.FloorDiv(H + 6, 7), e.FloorDiv(W, 7) + 1
    windows = e.TrueDiv(e.TrueDiv(49 * rows * columns, 7), 7.0)
    assert Integral(domain)(e.TruncToInt(e.TrueDiv(e.ToFloat(N * rows * columns), windows))) == N


@pytest.mark.parametrize(
    ("expr", "high"),
    [
        (e.CeilToInt(e.Log2(F)), math.inf),
        (e.TruncToInt(e.Sqrt(F)), 10**5),
        (e.CeilToInt(e.TrueDiv(N, 100) * 100.0), 1000),
    ],
)
def test_what_has_no_short_integer_form_is_kept(expr, high):
    assert Integral(Domain({N: Span(1, high, 9)}))(expr) == expr


def test_a_product_whose_order_is_lost_is_not_evaluated():
    with pytest.raises(Untabulated):
        table(0.1 * F * e.Sqrt(F), np.arange(1, 9))


def test_expressions_print_as_python():
    expr, python = CASES["power of two"]
    text = e.as_python(3 * e.Mod(-N, 8) - e.FloorDiv(e.Max(expr, 5) + 1, 2))
    names = {"n": 37, "ceil": math.ceil, "log2": math.log2}
    assert eval(text, names) == 3 * (-37 % 8) - (max(python(37), 5) + 1) // 2
