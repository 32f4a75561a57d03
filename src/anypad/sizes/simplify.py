"""Simplify size expressions, and prove each result equal to what it replaces.

A closed form such as `8 * ((n + 7) // 8)` lets torch see that a padded length divides, and keeps
its expressions small however many layers follow.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce

import numpy as np
import sympy

from anypad.sizes import periods
from anypad.sizes.evaluate import Table, Untabulated, table
from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod, with_parts
from anypad.sizes.prover import Domain

_MOST_BASES = 4
_MOST_JUMPS = 32
_LONG, _TOO_LONG = 40, 4000
"""Counts of the parts of an expression."""


def simplest(expr: Expr, domain: Domain) -> Expr:
    """The closed form of `expr` if it has a shorter one."""
    expr = with_known_parts(expr, domain)
    closed = _closed_form(expr, domain)
    return expr if closed is None or _length(closed) > _length(expr) else closed


def with_known_parts(expr: Expr, domain: Domain) -> Expr:
    """With a number for each quotient, remainder or extreme that what is given leaves one value.

    Behind `if min(h, w) <= 7`, a window of `min(h, w)` may be 7 at every size that is left.
    """
    if not domain.given:
        return expr
    values = {part: domain.only_value(part) for part in expr.atoms(FloorDiv, Mod, Max, Min)}
    return expr.xreplace({part: value for part, value in values.items() if value is not None})


@lru_cache(maxsize=8192)
def flattened(expr: Expr) -> Expr:
    """Merge each chain of quotients into one, so that equal lengths are written alike."""
    expr = with_parts(expr, flattened)
    if not _divides_by_constant(expr):
        return expr
    dividend, divisor = expr.args
    shift, rest = dividend.as_coeff_Add()
    if _divides_by_constant(rest):
        inner_dividend, inner_divisor = rest.args
        return flattened(FloorDiv(inner_dividend + shift * inner_divisor, inner_divisor * divisor))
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
            closed = _closed_form(plain + base, domain)
            if closed is not None:
                return closed - base
    if _length(plain) > _LONG:
        with contextlib.suppress(Untabulated):
            plain = min(plain, _from_rises(plain, domain), key=_length)
    if _length(plain) > _TOO_LONG:
        raise Untabulated
    return plain


def extreme(pick: Expr, values: Sequence[Expr], domain: Domain) -> Expr:
    """`Max` or `Min` of the values, without those that never win."""

    def better(a: Expr, b: Expr) -> Expr:
        low, high = (a, b) if pick is Max else (b, a)
        if domain.proves(low <= high):
            return b
        return a if domain.proves(high <= low) else pick(a, b)

    return reduce(better, values)


def indicator(condition: Expr) -> Expr:
    """1 where the condition holds, and 0 elsewhere."""
    if not condition.free_symbols:
        return sympy.Integer(bool(condition))
    if condition.func is sympy.Not:
        return 1 - indicator(condition.args[0])
    if not condition.is_Relational:
        pick = {sympy.And: Min, sympy.Or: Max}[condition.func]
        return pick(*map(indicator, condition.args))
    gap = condition.lhs - condition.rhs
    if not gap.is_integer:
        raise Untabulated
    if condition.rel_op in ("==", "!="):
        differs = Min(Max(gap, -gap), 1)
        return differs if condition.rel_op == "!=" else 1 - differs
    return Min(Max(_margin(condition) + 1, 0), 1)


def staircase(expr: Expr, domain: Domain, guess: Expr | None = None) -> Expr:
    """An integer form of an expression in one bounded symbol, from its value at every size.

    It is a `guess`, or else an even slope read off the values, plus a jump wherever the two part.
    Raises Untabulated if that takes too many jumps.
    """
    if len(expr.free_symbols) != 1:
        raise Untabulated
    (symbol,) = expr.free_symbols
    sizes = domain.sizes_of(symbol)
    if not sizes.size:
        raise Untabulated
    values = table(expr, sizes)
    bases = [sympy.S.Zero, _even_steps(symbol, sizes, values)] if guess is None else [guess]
    jumps = {
        base: np.diff(values - table(base, sizes), prepend=0) for base in bases if base is not None
    }
    base = min(jumps, key=lambda base: np.count_nonzero(jumps[base][1:]))
    heights = jumps[base]
    places = (np.flatnonzero(heights[1:]) + 1).tolist()
    if len(places) > _MOST_JUMPS:
        raise Untabulated
    # Each quotient is 0 below its size, and 1 from there to the end of the range.
    count = int(sizes[-1] - sizes[0]) + 1
    steps = (int(heights[i]) * FloorDiv(symbol - int(sizes[i]) + count, count) for i in places)
    return sympy.Add(base, int(heights[0]), *steps)


def _divides_by_constant(expr: Expr) -> bool:
    return bool(expr.func is FloorDiv and expr.args[1].is_Integer and expr.args[1] > 0)


def _margin(inequality: Expr) -> Expr:
    """An integer that is 0 or more just where the inequality holds."""
    gap = inequality.gts - inequality.lts
    return gap - 1 if inequality.rel_op in ("<", ">") else gap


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
    found = []
    for value, condition in where.items():
        for part in (*sympy.preorder_traversal(value), *sympy.preorder_traversal(condition)):
            if part.func is Mod and len(part.args[0].free_symbols) == 1:
                found.append(part.args[0].as_coeff_Add()[1])
    bases = list(dict.fromkeys(found))[:_MOST_BASES]
    return [sympy.Integer(0), *bases, *(-base for base in bases)]


def _closed_form(expr: Expr, domain: Domain) -> Expr | None:
    if len(expr.free_symbols) != 1:
        return None
    (symbol,) = expr.free_symbols
    low = domain.algebra.bounds(symbol)[0]
    if not isinstance(low, int):
        return None
    with contextlib.suppress(Untabulated):
        for guess in _guesses(expr, symbol, low):
            if domain.proves(sympy.Eq(guess, expr)):
                return guess
    return None


def _from_rises(expr: Expr, domain: Domain) -> Expr:
    """The same function of one symbol, written from how much it rises at each size.

    A width repeats the length that it depends on several times, so widths in a row would grow
    exponentially. This form's length does not depend on how the function was computed.
    """
    if len(expr.free_symbols) != 1:
        raise Untabulated
    (symbol,) = expr.free_symbols
    low = domain.algebra.bounds(symbol)[0]
    if not isinstance(low, int):
        raise Untabulated
    start, period = periods.settling(expr, low)
    values = table(expr, np.arange(low, start + 2 * period + 1))
    rises = np.diff(values)
    changes = {}
    for step in (step for step in range(1, period + 1) if period % step == 0):
        changes[step] = rises - np.concatenate([np.zeros(step, rises.dtype), rises[:-step]])
    step = min(changes, key=lambda step: np.count_nonzero(changes[step]))
    (places,) = np.nonzero(changes[step])
    if len(places) > _TOO_LONG // _LONG:
        raise Untabulated
    # Each term rises at its own size, and again at every `step` sizes after that.
    terms = []
    for place in places.tolist():
        count = FloorDiv(symbol - low - place - 1 + step, step)
        terms.append(int(changes[step][place]) * (count if place < step else Max(count, 0)))
    form = sympy.Add(int(values[0]), *terms)
    if not domain.proves(sympy.Eq(form, expr)):
        raise Untabulated
    return form


def _guesses(expr: Expr, symbol: Expr, low: int) -> Iterator[Expr]:
    """Closed forms that are read off some values, so each still needs its proof."""
    start, period = periods.settling(expr, low)
    sizes = np.arange(start, start + 2 * period + 1)
    tail = _even_steps(symbol, sizes, table(expr, sizes))
    if tail is None:
        return
    first, second = table(expr, np.arange(low, low + 2)).tolist()
    yield from (sympy.Integer(first), tail)
    for head in (first, first + (second - first) * (symbol - low)):
        yield from (Max(tail, head), Min(tail, head))


def _even_steps(symbol: Expr, sizes: Table, values: Table) -> Expr | None:
    """The expression that goes on as the first two steps in these values do."""
    rises = np.diff(values)
    (steps,) = np.nonzero(rises)
    if len(steps) < 2:
        return None if len(steps) else sympy.Integer(values[0])
    rise, run = int(rises[steps[0]]), int(sizes[steps[1]] - sizes[steps[0]])
    shift = -int(sizes[steps[0] + 1]) % run
    level = int(values[0]) - rise * ((int(sizes[0]) + shift) // run)
    return rise * FloorDiv(symbol + shift, run) + level


def _length(expr: Expr) -> int:
    return sum(1 for _ in sympy.preorder_traversal(expr))
