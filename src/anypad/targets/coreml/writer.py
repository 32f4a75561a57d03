"""Symbolic sizes written as MIL operators: in int32, whatever the model computed them in."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from anypad.core.sizes import Size, is_known
from anypad.sizes import symbols
from anypad.sizes.symbols import Symbolic
from anypad.targets.coreml.hooks import Var, mb
from anypad.targets.coreml.sizes import Sizes


class Writer:
    """Writes each size once, so it serves one place in the program."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._written: dict[Symbolic, Var] = {}

    def scalar(self, size: Size) -> Var:
        """A NumPy scalar if the size is known."""
        if is_known(size):
            return np.int32(size)
        if size not in self._written:
            self._written[size] = self._write(size)
        return self._written[size]

    def vector(self, sizes: Sequence[Size]) -> Var:
        return joined([self.scalar(size) for size in sizes])

    def _write(self, size: Symbolic) -> Var:
        if (divisor := symbols.denominator(size)) > 1:
            return index_op("floordiv", self.scalar(size * divisor), divisor)
        terms = [(int(coefficient), factors) for coefficient, factors in symbols.terms(size)]
        if terms != [(1, [size])]:
            return reduce(partial(index_op, "add"), [self._term(*term) for term in terms])
        if (found := symbols.operation(size)) is None:
            return self._sizes.source(size)
        return index_op(found[0], self.scalar(found[1]), self.scalar(found[2]))

    def _term(self, coefficient: int, factors: list[Symbolic]) -> Var:
        parts = factors if coefficient == 1 and factors else [*factors, coefficient]
        return reduce(partial(index_op, "mul"), map(self.scalar, parts))


def joined(scalars: list[Var]) -> Var:
    if all(isinstance(scalar, np.generic) for scalar in scalars):
        return np.array(scalars, np.int32)
    return mb.concat(values=scalars, axis=0)


def index_op(op: str, a: Var, b: Var) -> Var:
    if op == "mod":
        # As coremltools writes torch.remainder: MIL's mod leaves the sign of the result open.
        return mb.sub(x=a, y=mb.mul(x=mb.floor_div(x=a, y=b), y=b))
    name = {"floordiv": "floor_div", "min": "minimum", "max": "maximum"}.get(op, op)
    return getattr(mb, name)(x=a, y=b)
