"""The prover against z3: each proof is confirmed, and each witness is real."""

import itertools
import math
import operator
import random
from collections import Counter
from types import SimpleNamespace

import pytest
import sympy
import z3

from anypad.sizes.bounds import Span
from anypad.sizes.expressions import FloorDiv, Max, Min, Mod
from anypad.sizes.prover import UNKNOWNS, Domain
from anypad.sizes.symbols import SYMBOLS, expression_of, unknown

PYTHON = SimpleNamespace(div=operator.floordiv, mod=operator.mod, max=max, min=min)
EXPRESSIONS = SimpleNamespace(div=FloorDiv, mod=Mod, max=Max, min=Min)
SYMBOLIC = SimpleNamespace(
    div=operator.floordiv, mod=operator.mod, max=SYMBOLS.maximum, min=SYMBOLS.minimum
)
# Every divisor here is positive, where z3's `/` and `%` are Python's `//` and `%`.
Z3 = SimpleNamespace(
    div=operator.truediv,
    mod=operator.mod,
    max=lambda a, b: z3.If(a > b, a, b),
    min=lambda a, b: z3.If(a < b, a, b),
)
H, W, N = sympy.symbols("h w n", integer=True, nonnegative=True)


def random_size(rng, count, depth):
    """A function of one of the sets of operators above, and of `count` sizes."""
    if not depth:
        return lambda ops, sizes, i=rng.randrange(count): sizes[i]  # noqa: B008
    a, b = (random_size(rng, count, rng.randrange(depth)) for _ in range(2))
    k, c = rng.randint(2, 8), rng.randint(-20, 20)
    step = rng.choice(
        [
            lambda ops, x, y: ops.div(x + c, k),
            lambda ops, x, y: ops.div(x + k - 1, k) * k - y,
            lambda ops, x, y: ops.mod(x, k),
            lambda ops, x, y: ops.mod(c - x, k) + y,
            lambda ops, x, y: x * k - y,
            lambda ops, x, y: ops.max(x, y + c),
            lambda ops, x, y: ops.min(x, y + c),
            lambda ops, x, y: ops.max(x - k, 0),
            lambda ops, x, y: x * y,
        ]
    )
    return lambda ops, sizes: step(ops, a(ops, sizes), b(ops, sizes))


def z3_finds(ranges, steps, condition):
    solver, sizes = z3.Solver(), z3.Ints("a b c")[: len(ranges)]
    solver.set("rlimit", 200_000)
    for size, (low, high), step in zip(sizes, ranges, steps, strict=True):
        solver.add(size >= low, size % step == 0, size <= high if high < math.inf else True)
    solver.add(condition(sizes))
    return solver.check()


@pytest.mark.parametrize("count", [1, 2, 3])
def test_z3_confirms_every_proof_and_python_every_witness(count):
    rng, tally = random.Random(count), Counter()
    for _ in range(60):
        symbols, size = (H, W, N)[:count], random_size(rng, count, 3)
        ranges = [(rng.choice([0, 1, 8]), rng.choice([40, 9000, math.inf])) for _ in symbols]
        steps = [rng.choice([1, 1, 1, 4]) for _ in symbols]
        domain = Domain({s: Span(*ends, 8) for s, ends in zip(symbols, ranges, strict=True)})
        for symbol, step in zip(symbols, steps, strict=True):
            domain.assume(sympy.Eq(Mod(symbol, step), 0))
        # The least value at the first few sizes makes a claim that is often true, and barely.
        axes = (range(low + -low % k, 20, k) for (low, _), k in zip(ranges, steps, strict=True))
        least = min(size(PYTHON, point) for point in itertools.product(*axes))
        expr = size(EXPRESSIONS, symbols)
        assert not domain.proves(expr > least)

        unknowns = [
            k * unknown("n", -(-low // k), high if high == math.inf else high // k)
            for (low, high), k in zip(ranges, steps, strict=True)
        ]
        proofs = domain.proves(expr >= least), SYMBOLS.proves(least, size(SYMBOLIC, unknowns))
        if any(proofs):
            answer = z3_finds(ranges, steps, lambda z: size(Z3, z) < least)  # noqa: B023
            assert answer != z3.sat, expr
            tally["confirmed"] += answer == z3.unsat
        elif domain.possible(expr < least):
            found = domain.witness(expr < least)
            point = [found.get(symbol, 8) for symbol in symbols]
            assert size(PYTHON, point) < least
            for n, (low, high), step in zip(point, ranges, steps, strict=True):
                assert low <= n <= high
                assert n % step == 0
            tally["refuted"] += 1
    assert tally["confirmed"] >= 30
    assert tally["refuted"] >= 5


def open_ended(low=1):
    return Domain({symbol: Span(low, math.inf, 9) for symbol in (H, W, N)})


@pytest.mark.parametrize(
    "claim",
    [
        H * W >= H,
        H * W + 1 >= H + W,
        4 * FloorDiv(H, 2) * FloorDiv(W, 2) <= H * W,
        sympy.Eq(FloorDiv(H * W * N, H * W), N),
        sympy.Eq(Mod(3 * H * W, W), 0),
        sympy.Eq(Mod(H * (H + 1), 2), 0),
        FloorDiv(H + W, 2) >= FloorDiv(H, 2) + FloorDiv(W, 2),
        N * N - 10 * N + 25 >= 0,
    ],
    ids=str,
)
def test_products_and_sums_with_no_upper_end(claim):
    assert open_ended().proves(claim)
    assert not open_ended().proves(~claim)


def test_a_range_from_zero_has_its_zero():
    domain = open_ended(0)
    assert not domain.proves(H * W >= H)
    assert domain.witness(sympy.Eq(Max(N, 1), N + 1)) == {N: 0}


def test_a_size_that_is_the_sum_of_two_others():
    domain = Domain({H: Span(0, 5000, 5), W: Span(1, 5000, 3), N: Span(1, 6000, 8)})
    assert not domain.proves(N >= W)
    domain.assume(sympy.Eq(N, H + W))
    assert domain.proves(N >= W)
    assert domain.proves(sympy.Eq(N - H, W))
    found = domain.witness(N > W + 9)
    assert found[N] == found[H] + found[W] > found[W] + 9


def test_only_differences_count_but_what_is_given_still_does():
    domain = Domain({H: Span(1, math.inf, 9), W: Span(1, math.inf, 9)})
    domain.assume(H > 10**9)
    domain.assume(W > 10**9)
    assert not domain.proves(sympy.Ne(H, W + 3))


def test_what_is_past_int64_is_still_exact():
    domain = Domain({N: Span(1, 100, 9)})
    assert domain.proves(N**8 * 2**61 + 2**62 > 0)
    assert domain.witness(Mod(N * 2**61 + 2**62, 2**64) < 1) == {N: 6}


def test_unknowns_are_proved_by_tables_where_bounds_fail():
    n = unknown("n", 1)
    assert SYMBOLS.proves(n % 2, n % 4)
    assert not SYMBOLS.proves(n % 2, n % 3)
    assert UNKNOWNS.witness(expression_of(n % 3 - n % 2) < 0) == {n.expr: 3}
