"""ONNX's elementwise operators on symbolic integers, floats and conditions."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from anypad.core.sizes import Size, is_zero
from anypad.sizes.reals import NotUnderstood, Real, truncate
from anypad.sizes.symbols import SYMBOLS

_most, _least, _proves = SYMBOLS.maximum, SYMBOLS.minimum, SYMBOLS.proves


@dataclass(frozen=True)
class Condition:
    """True where `margin >= 0`."""

    margin: Size


def lift(constant: Any) -> Any:
    """An element of a constant tensor, in the form that the operators here take."""
    if isinstance(constant, bool):
        return Condition(0 if constant else -1)
    return Real.of(constant) if isinstance(constant, float) else constant


def to_integer(x: Any) -> Size:
    if isinstance(x, Condition):
        return _least(_most(x.margin + 1, 0), 1)
    return x.truncated() if isinstance(x, Real) else x


def to_real(x: Any) -> Real:
    return x if isinstance(x, Real) else Real(to_integer(x))


def to_condition(x: Any) -> Condition:
    return x if isinstance(x, Condition) else Condition(_absolute(_difference(x, lift(0))) - 1)


def remainder(a: Any, b: Any, truncated: bool) -> Any:
    if isinstance(a, Real):
        return Real(remainder(_whole(a), _whole(b), truncated))
    if not _proves(1, b):
        raise NotUnderstood
    return a - b * truncate(a, b) if truncated else a % b


def _exact(x: Any) -> Size:
    if isinstance(x, Condition):
        raise NotUnderstood
    return x.exact() if isinstance(x, Real) else x


def _whole(x: Any) -> Size:
    return x.integer() if isinstance(x, Real) else _exact(x)


def _absolute(x: Size) -> Size:
    return _most(x, -x)


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, Real):
        return a / b
    divisor = _exact(b)
    if _proves(1, divisor):
        return truncate(a, divisor)
    if _proves(divisor, -1):
        return -truncate(a, -divisor)
    raise NotUnderstood


def _extreme(pick: Callable[[Size, Size], Size]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        result = reduce(pick, map(_whole, operands))
        return Real(result) if isinstance(operands[0], Real) else result

    return apply


def _difference(a: Any, b: Any) -> Size:
    """An integer with the sign of `a - b`."""
    whole = all(x.whole for x in (a, b) if isinstance(x, Real))
    a, b = (to_integer(x) if isinstance(x, Condition) else _exact(x) for x in (a, b))
    return a - b if whole else Real(a - b).ratio()[0]


def _where(condition: Condition, a: Any, b: Any) -> Any:
    margin = condition.margin
    if _proves(0, margin):
        return a
    if _proves(margin, -1):
        return b
    if isinstance(a, Real):
        return Real(_where(condition, _whole(a), _whole(b)))
    gain = _exact(a) - _exact(b)
    # Most choices are a maximum or a minimum in disguise, and only those have useful bounds.
    for step in (margin, margin + 1):
        for sign in (1, -1):
            if is_zero(gain - sign * step):
                return b + sign * _most(step, 0)
    return b + gain * to_integer(condition)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": lambda a, b: a + -b,
    "Mul": operator.mul,
    "Div": _divide,
    "Neg": operator.neg,
    "Abs": lambda x: _extreme(_most)(x, -x),
    "Relu": lambda x: _extreme(_most)(x, 0),
    "Max": _extreme(_most),
    "Min": _extreme(_least),
    "Floor": Real.floor,
    "Ceil": Real.ceil,
    "Equal": lambda a, b: Condition(-_absolute(_difference(a, b))),
    "Less": lambda a, b: Condition(_difference(b, a) - 1),
    "LessOrEqual": lambda a, b: Condition(_difference(b, a)),
    "Greater": lambda a, b: Condition(_difference(a, b) - 1),
    "GreaterOrEqual": lambda a, b: Condition(_difference(a, b)),
    "Not": lambda x: Condition(-x.margin - 1),
    "And": lambda a, b: Condition(_least(a.margin, b.margin)),
    "Or": lambda a, b: Condition(_most(a.margin, b.margin)),
    "Xor": lambda a, b: Condition(_absolute(_difference(a, b)) - 1),
    "Where": _where,
}
