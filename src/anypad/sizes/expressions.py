"""The functions that size expressions are built from, beside SymPy's sums, products and relations.

Each means what the same operation means in Python. SymPy's own `Mod`, `floor`, `Max` and `Min` are
slow, and its real functions simplify in ways that do not hold for floats, so none of them is used.
"""

import math
import operator
from collections.abc import Callable
from functools import cmp_to_key, lru_cache
from typing import Any, ClassVar, TypeAlias

import sympy
from sympy.core.logic import fuzzy_and, fuzzy_or

Expr: TypeAlias = Any
"""A SymPy expression or condition, in integer symbols and the functions of this file."""


class Function(sympy.Function):  # type: ignore[misc]
    """A function of sizes. On plain numbers it gives what `python` gives."""

    python: ClassVar[Callable[..., Any]]
    template: ClassVar[str]
    """How it is written in Python, with a `{}` for each argument."""

    @classmethod
    def eval(cls, *args: Expr) -> Expr:
        if not all(arg.is_Integer or arg.is_Float for arg in args):
            return cls.simplified(*args)
        return sympy.sympify(cls.python(*map(plain_number, args)))

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        """A shorter form that is equal at every size, or None."""
        return None


class IntegerFunction(Function):
    is_integer = True


class FloatFunction(Function):
    """A function whose result is a float64, with Python's rounding."""

    is_real = True


class FloorDiv(IntegerFunction):
    python, template = operator.floordiv, "{} // {}"

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        dividend, divisor = args
        if dividend == 0:
            return dividend
        if not divisor.is_Number:
            return _exact_quotient(dividend, divisor)
        if not divisor.is_Integer or divisor < 1 or not _has_whole_terms(dividend):
            return None
        if divisor == 1:
            return dividend
        if dividend.func is cls and dividend.args[1].is_Integer:
            return cls(dividend.args[0], dividend.args[1] * divisor)
        multiples, rest = _split_multiples(dividend, int(divisor))
        if multiples != 0:
            return multiples / divisor + cls(rest, divisor)
        common = math.gcd(int(divisor), *map(_coefficient, sympy.Add.make_args(dividend)))
        if common > 1:
            return cls(dividend / common, divisor / common)
        return None

    def _eval_is_nonnegative(self) -> bool | None:
        return all(arg.is_nonnegative for arg in self.args) or None


class Mod(IntegerFunction):
    python, template = operator.mod, "{} % {}"

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        dividend, divisor = args
        return None if _exact_quotient(dividend, divisor) is None else sympy.S.Zero

    def _eval_is_nonnegative(self) -> bool | None:
        return self.args[1].is_nonnegative or None


class Extreme(Function):
    """The largest or the smallest of some integers or floats."""

    is_real = True

    @classmethod
    def eval(cls, *args: Expr) -> Expr:
        # Of the arguments that differ only by a constant, one always wins.
        constants: dict[Expr, list[Expr]] = {}
        for arg in args:
            for part in arg.args if arg.func is cls else (arg,):
                constant, rest = part.as_coeff_Add()
                constants.setdefault(rest, []).append(constant)
        winners = [rest + cls.python(found) for rest, found in constants.items()]
        winners.sort(key=cmp_to_key(sympy.Basic.compare))
        if len(winners) == 1:
            return winners[0]
        return None if tuple(winners) == args else cls(*winners, evaluate=False)

    def _eval_is_integer(self) -> bool | None:
        return all(arg.is_integer for arg in self.args) or None


class Max(Extreme):
    python, template = max, "max({})"

    def _eval_is_positive(self) -> Any:
        return fuzzy_or(arg.is_positive for arg in self.args)

    def _eval_is_nonnegative(self) -> Any:
        return fuzzy_or(arg.is_nonnegative for arg in self.args)


class Min(Extreme):
    python, template = min, "min({})"

    def _eval_is_positive(self) -> Any:
        return fuzzy_and(arg.is_positive for arg in self.args)

    def _eval_is_nonnegative(self) -> Any:
        return fuzzy_and(arg.is_nonnegative for arg in self.args)


class Power(IntegerFunction):
    """An integer to a power that is 0 or more, such as `2 ** n`."""

    python, template = operator.pow, "{} ** {}"

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        base, exponent = args
        return base**exponent if exponent.is_Integer and exponent >= 0 else None


class Rounding(IntegerFunction):
    """A float made into an integer."""


class FloorToInt(Rounding):
    python, template = math.floor, "floor({})"


class CeilToInt(Rounding):
    python, template = math.ceil, "ceil({})"


class TruncToInt(Rounding):
    python, template = math.trunc, "int({})"


class RoundToInt(Rounding):
    python, template = round, "round({})"


class ToFloat(FloatFunction):
    python, template = float, "float({})"


class TrueDiv(FloatFunction):
    python, template = operator.truediv, "{} / {}"


class FloatPow(FloatFunction):
    python, template = math.pow, "{} ** {}"


class RoundDecimal(FloatFunction):
    """`round(x, digits)`. For an integer `x`, Python gives the same value as an integer."""

    python, template = staticmethod(lambda x, digits: float(round(x, digits))), "round({}, {})"


class Sqrt(FloatFunction):
    python, template = math.sqrt, "sqrt({})"


class Log(FloatFunction):
    python, template = math.log, "log({})"


class Log2(FloatFunction):
    python, template = math.log2, "log2({})"


class Exp(FloatFunction):
    python, template = math.exp, "exp({})"


def plain_number(number: Expr) -> int | float:
    return int(number) if number.is_Integer else float(number)


@lru_cache(maxsize=2**13)
def is_float(expr: Expr) -> bool:
    """Whether Python would hold this number as a float."""
    if expr.is_Add or expr.is_Mul or expr.is_Pow or expr.func in (Max, Min, sympy.Abs):
        return any(map(is_float, expr.args))
    return not (expr.is_Rational or expr.is_integer)


def with_parts(expr: Expr, rewrite: Callable[[Expr], Expr]) -> Expr:
    """The expression with each of its arguments rewritten."""
    parts = tuple(map(rewrite, expr.args))
    return expr if parts == expr.args else expr.func(*parts)


def as_python(expr: Expr, names: dict[Expr, str] | None = None) -> str:
    """The expression as Python source. `names` replaces the names of some symbols."""
    return str(_PythonPrinter(names or {}).doprint(expr))


def _coefficient(term: Expr) -> int:
    return int(term.as_coeff_Mul()[0])


def _has_whole_terms(expr: Expr) -> bool:
    pairs = (term.as_coeff_Mul() for term in sympy.Add.make_args(expr))
    return not is_float(expr) and all(coefficient.is_Integer for coefficient, _ in pairs)


def _exact_quotient(dividend: Expr, divisor: Expr) -> Expr:
    """The quotient if the divisor is a factor of each term, as in `h * w // w`. Otherwise None."""
    if divisor == 0 or is_float(divisor):
        return None
    if dividend == divisor:
        return sympy.S.One
    quotients = []
    for term in sympy.Add.make_args(dividend):
        quotient = term / divisor
        factors = sympy.Mul.make_args(quotient)
        if is_float(quotient) or any(map(_is_fraction, factors)):
            return None
        quotients.append(quotient)
    return sympy.Add(*quotients)


def _is_fraction(factor: Expr) -> bool:
    if factor.is_Pow:
        return not (factor.exp.is_Integer and factor.exp.p > 0)
    return bool(factor.is_Rational and factor.q > 1)


def _split_multiples(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """The sum of the terms whose coefficient the divisor divides, and the sum of the others."""
    multiples, rest = [], []
    for term in sympy.Add.make_args(expr):
        if _coefficient(term) % divisor:
            rest.append(term)
        else:
            multiples.append(term)
    return sympy.Add(*multiples), sympy.Add(*rest)


def _is_infix(expr: Expr) -> bool:
    if isinstance(expr, Function):
        return expr.template.startswith("{")
    return isinstance(expr, sympy.And | sympy.Or)


class _PythonPrinter(sympy.printing.StrPrinter):  # type: ignore[misc]
    def __init__(self, names: dict[Expr, str]) -> None:
        super().__init__()
        self._names = names

    def _print(self, expr: Expr, **options: Any) -> Any:
        if isinstance(expr, sympy.Symbol):
            return self._names.get(expr, expr.name)
        if isinstance(expr, sympy.Float):
            return repr(float(expr))
        if isinstance(expr, sympy.Rel):
            return f"{self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)}"
        if isinstance(expr, sympy.And | sympy.Or):
            word = " and " if isinstance(expr, sympy.And) else " or "
            return word.join(map(self._operand, expr.args))
        if isinstance(expr, Extreme):
            return expr.template.format(", ".join(map(self._print, expr.args)))
        if isinstance(expr, Function):
            write = self._operand if _is_infix(expr) else self._print
            return expr.template.format(*map(write, expr.args))
        return super()._print(expr, **options)

    def _operand(self, expr: Expr) -> str:
        text = str(self._print(expr))
        is_call = isinstance(expr, Function) and not _is_infix(expr)
        return text if expr.is_Atom or expr.is_Relational or is_call else f"({text})"

    def parenthesize(self, item: Expr, level: int, strict: bool = False) -> Any:
        if _is_infix(item):
            return f"({self._print(item)})"
        return super().parenthesize(item, level, strict)
