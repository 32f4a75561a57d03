"""Find where an expression in one symbol starts to repeat, so that a finite table covers it all.

Sums, quotients by constants, maxima and comparisons all end as a straight line on each remainder of
some period. A condition is then constant on each, so one period past that start proves it for good.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import sympy

from anypad.sizes.evaluate import MOST_SIZES, Table, Untabulated, table
from anypad.sizes.expressions import Expr, FloorDiv, Max, Min, Mod


def lines(expr: Expr, start: int, period: int) -> tuple[Table, Table]:
    """For each remainder, the value in the first period and what each later period adds."""
    values = table(expr, np.arange(start, start + 2 * period))
    if values.dtype == bool:
        values = values.astype(np.int64)
    return values[:period], values[period:] - values[:period]


def grows(expr: Expr, start: int, period: int) -> bool:
    """Whether any value changes from one period to the next."""
    return bool(lines(expr, start, period)[1].any())


@lru_cache(maxsize=4096)
def settling(expr: Expr, low: int) -> tuple[int, int]:
    """The start and the period of an expression whose symbol is `low` or more.

    Raises Untabulated if it has none, or if a table of them would be too long.
    """
    if expr.is_Symbol or expr.is_Integer:
        return low, 1
    start, period = settling_together(expr.args, low)
    if expr.func in (FloorDiv, Mod) and expr.args[1].is_Integer and expr.args[1] != 0:
        divisor = abs(int(expr.args[1]))
        slopes = lines(expr.args[0], start, period)[1]
        period *= divisor // math.gcd(divisor, *np.unique(slopes).tolist())
    elif expr.is_Relational or expr.func in (Max, Min):
        start += period * _periods_to_last_crossing(expr.args, start, period)
    elif expr.is_Mul:
        if sum(grows(part, start, period) for part in expr.args) > 1:
            raise Untabulated
    elif expr.func not in (sympy.Add, sympy.And, sympy.Or, sympy.Not):
        raise Untabulated
    return _bearable(start, period, low)


def settling_together(exprs: Sequence[Expr], low: int) -> tuple[int, int]:
    """One start and one period that serve all these expressions."""
    if not exprs:
        raise Untabulated
    starts, periods = zip(*(settling(expr, low) for expr in exprs), strict=True)
    return _bearable(max(starts), math.lcm(*periods), low)


def _periods_to_last_crossing(exprs: Sequence[Expr], start: int, period: int) -> int:
    """After how many periods no two of the expressions change their order any more."""
    count = 0
    parts = [lines(expr, start, period) for expr in exprs]
    for (a, a_slope), (b, b_slope) in itertools.combinations(parts, 2):
        gap, slope = a - b, a_slope - b_slope
        closing = (slope != 0) & (np.sign(gap) != np.sign(slope))
        needed = abs(gap[closing]) // abs(slope[closing]) + 1
        count = max(count, int(np.max(needed, initial=0)))
    return count


def _bearable(start: int, period: int, low: int) -> tuple[int, int]:
    if start - low + 2 * period > MOST_SIZES:
        raise Untabulated
    return start, period
