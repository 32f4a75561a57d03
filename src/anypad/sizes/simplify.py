"""Short integer expressions for sizes. Each is proved equal to what it replaces.

A closed form such as `8 * ((n + 7) // 8)` lets torch see that a padded length divides, and keeps
its expressions small however many layers follow.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce

import numpy as np
import sympy

from anypad.sizes import evaluate
from anypad.sizes.evaluate import Table, Untabulated
from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod
from anypad.sizes.prover import Domain

_MOST_BASES = 4


def simplest(expr: Expr, domain: Domain) -> Expr:
    """The closed form of `expr` if it has a shorter one."""
    closed = _closed(expr, domain)
    return expr if closed is None or _length(closed) > _length(expr) else closed


@lru_cache(maxsize=8192)
def flattened(expr: Expr) -> Expr:
    """With one quotient for each chain of them, so that equal lengths are written alike."""
    parts = tuple(map(flattened, expr.args))
    expr = expr if parts == expr.args else expr.func(*parts)
    if expr.func is not FloorDiv or not (divisor := expr.args[1]).is_Integer or divisor < 1:
        return expr
    shift, rest = expr.args[0].as_coeff_Add()
    if rest.func is FloorDiv and (inner := rest.args[1]).is_Integer and inner > 0:
        return flattened(FloorDiv(rest.args[0] + shift * inner, inner * divisor))
    return FloorDiv(rest + shift % divisor, divisor) + shift // divisor


def select(cases: Sequence[tuple[Expr, Expr]], domain: Domain) -> Expr:
    """One expression that is each value where its condition holds. Just one holds at any size."""
    where: dict[Expr, Expr] = {}
    for condition, value in cases:
        where[value] = sympy.Or(where.get(value, False), condition)
    *values, last = where
    if not values:
        return last

    def fits(form: Expr) -> bool:
        return all(domain.proves(sympy.Eq(form, value), held) for value, held in where.items())

    plain = next(filter(fits, [*where, Max(*where), Min(*where)]), None)
    if plain is None:
        plain = last + sum(_gain(where[value], value - last, domain) for value in values)
    if len(plain.free_symbols) == 1:
        for base in _bases(where):
            if (closed := _closed(plain + base, domain)) is not None:
                return closed - base
    return plain


def extreme(pick: Expr, values: Sequence[Expr], domain: Domain) -> Expr:
    """`Max` or `Min` of the values, without those that never win."""

    def better(a: Expr, b: Expr) -> Expr:
        low, high = (a, b) if pick is Max else (b, a)
        return b if domain.proves(low <= high) else a if domain.proves(high <= low) else pick(a, b)

    return reduce(better, values)


def indicator(condition: Expr) -> Expr:
    """1 where the condition holds, and 0 elsewhere."""
    if not condition.free_symbols:
        return sympy.Integer(bool(condition))
    if not condition.is_Relational:
        parts = [indicator(part) for part in condition.args]
        return {sympy.And: Min, sympy.Or: Max, sympy.Not: lambda x: 1 - x}[condition.func](*parts)
    gap = condition.lhs - condition.rhs
    if not gap.is_integer:
        raise Untabulated
    if condition.rel_op in ("==", "!="):
        differs = Min(Max(gap, -gap), 1)
        return differs if condition.rel_op == "!=" else 1 - differs
    return Min(Max(_margin(condition) + 1, 0), 1)


def _margin(inequality: Expr) -> Expr:
    """An integer that is 0 or more just where the inequality holds."""
    return inequality.gts - inequality.lts - int(inequality.rel_op in "<>")


def _gain(condition: Expr, gain: Expr, domain: Domain) -> Expr:
    """`gain` where the condition holds, and 0 elsewhere."""
    if condition.is_Relational and condition.rel_op not in ("==", "!="):
        for step in (_margin(condition), _margin(condition) + 1):
            for sign in (1, -1):
                if sympy.expand(gain - sign * step) == 0:
                    return sign * Max(step, 0)
    return gain * simplest(indicator(condition), domain)


def _bases(where: dict[Expr, Expr]) -> list[Expr]:
    """Lengths that a width may round up or down: what its remainders are taken of."""
    parts = (part for item in where.items() for e in item for part in sympy.preorder_traversal(e))
    found = [p.args[0] for p in parts if p.func is Mod]
    bases = [base.as_coeff_Add()[1] for base in found if len(base.free_symbols) == 1]
    bases = list(dict.fromkeys(bases))[:_MOST_BASES]
    return [sympy.Integer(0), *bases, *(-base for base in bases)]


def _closed(expr: Expr, domain: Domain) -> Expr | None:
    if len(expr.free_symbols) != 1 or not expr.free_symbols <= domain.spans.keys():
        return None
    with contextlib.suppress(Untabulated):
        for guess in _guesses(expr, domain):
            if domain.proves(sympy.Eq(guess, expr)):
                return guess
    return None


def _guesses(expr: Expr, domain: Domain) -> Iterator[Expr]:
    """Read off the values, so each still needs its proof."""
    (symbol,) = expr.free_symbols
    low = domain.spans[symbol].low
    start, period = evaluate.settling(expr, low)
    sizes = np.arange(start, start + 2 * period + 1)
    if (tail := _staircase(symbol, sizes, evaluate.table(expr, sizes))) is None:
        return
    first, second = evaluate.table(expr, np.arange(low, low + 2)).tolist()
    yield from (sympy.Integer(first), tail)
    for head in (first, first + (second - first) * (symbol - low)):
        yield from (Max(tail, head), Min(tail, head))


def _staircase(symbol: Expr, sizes: Table, values: Table) -> Expr | None:
    rises = np.diff(values)
    (steps,) = np.nonzero(rises)
    if len(steps) < 2:
        return None if len(steps) else sympy.Integer(values[0])
    rise, run = int(rises[steps[0]]), int(steps[1] - steps[0])
    shift = -int(sizes[steps[0] + 1]) % run
    level = int(values[0]) - rise * ((int(sizes[0]) + shift) // run)
    return rise * FloorDiv(symbol + shift, run) + level


def _length(expr: Expr) -> int:
    return sum(1 for _ in sympy.preorder_traversal(expr))
