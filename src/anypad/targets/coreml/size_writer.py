"""Write symbolic sizes as MIL operators in int32, whatever the model computed them in."""

from collections.abc import Sequence

import numpy as np

from anypad.core.sizes import Size
from anypad.sizes.emit import emit
from anypad.sizes.expressions import Expr
from anypad.sizes.symbols import Symbolic, expression_of
from anypad.targets.coreml.hooks import Var, mb
from anypad.targets.coreml.sizes import Sizes


class Writer:
    """Writes each size once, so it serves one place in the program."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._written: dict[Expr, Var] = {}

    def scalar(self, size: Size) -> Var:
        """A NumPy scalar if the size is known."""
        return self._write(expression_of(size))

    def vector(self, sizes: Sequence[Size]) -> Var:
        return joined([self.scalar(size) for size in sizes])

    def _write(self, expr: Expr) -> Var:
        if expr.is_Integer:
            return np.int32(int(expr))
        if expr not in self._written:
            if expr.is_Symbol:
                self._written[expr] = self._sizes.source(Symbolic(expr))
            else:
                self._written[expr] = emit(expr, self._write, index_op)
        return self._written[expr]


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
