"""Random branchy pads against eager torch, and the prover against brute force."""

import math
import random

import numpy as np
import pytest
import sympy
from support.branchy import random_module
from support.capturing import assert_right

from anypad.sizes.bounds import Span
from anypad.sizes.expressions import FloorDiv, Max, Min, Mod
from anypad.sizes.prover import Domain


@pytest.mark.parametrize("seed", range(16))
def test_random_branches_are_right_at_every_size(seed, tmp_path):
    forward = random_module(seed, tmp_path)
    assert_right(forward, random.Random(seed).randint(6, 40), low=6)


def random_size(rng, leaves, depth):
    """The same expression for SymPy and for NumPy."""
    if not depth:
        return rng.choice(leaves)
    (a, x), (b, y) = (random_size(rng, leaves, rng.randrange(depth)) for _ in range(2))
    k, c = rng.randint(2, 7), rng.randint(-90, 90)
    return rng.choice(
        [
            (FloorDiv(a + c, k), (x + c) // k),
            (Mod(a, k), x % k),
            (a * k - b, x * k - y),
            (Max(a, b + c), np.maximum(x, y + c)),
            (Min(a, c), np.minimum(x, c)),
            (a * b, x * y),
        ]
    )


@pytest.mark.parametrize("count", [1, 2])
def test_the_prover_never_proves_a_falsehood(count):
    rng, proved = random.Random(count), 0
    symbols = sympy.symbols(f"s:{count}", integer=True, positive=True)
    grid = np.ix_(*[np.arange(1, (4000, 80)[count - 1]).astype(object)] * count)
    domain = Domain({symbol: Span(1, math.inf, 9) for symbol in symbols})
    for _ in range(150):
        expr, values = random_size(rng, list(zip(symbols, grid, strict=True)), 3)
        assert not domain.proves(sympy.Ne(expr, rng.choice(values.ravel())))
        assert not domain.proves(expr > int(values.min()))
        proved += domain.proves(expr >= int(values.min()))
    assert proved > 60
