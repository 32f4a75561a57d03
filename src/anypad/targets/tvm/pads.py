"""Write a pad in a Relax function: the checks that only the run can make, and then its kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm import tirx

from anypad.core.errors import brief
from anypad.core.sizes import Size
from anypad.core.spec import PadSpec
from anypad.sizes.symbols import SYMBOLS
from anypad.targets.tvm import hooks
from anypad.targets.tvm.hooks import Expr
from anypad.targets.tvm.kernel import emit_gather, emit_kernel
from anypad.targets.tvm.sizes import Sizes, any_of, divisors, integer

# More than any machine holds, and few enough that TVM's count of the bytes cannot overflow.
MOST_ELEMENTS = 2**48


@dataclass
class PadWriter:
    """Writes one pad. Its spec is in the unknowns of `sizes`."""

    builder: Any
    name: str
    sizes: Sizes = field(default_factory=Sizes)
    steps: list[Expr] = field(default_factory=list)
    """What must run first: the readings that its widths come from."""
    _faults: dict[str, list[Expr]] = field(default_factory=dict)

    def refuse(self, cause: str, *orders: tuple[Size, Size]) -> None:
        """Make the run raise if `low <= high` in each of the pairs."""
        if any(SYMBOLS.proves(high + 1, low) for low, high in orders):
            return
        margins = (self.sizes.expression(high - low) for low, high in orders)
        self._faults.setdefault(cause, []).append(tirx.all(*(m >= 0 for m in margins)))

    def write(self, x: Expr, spec: PadSpec, fill: Expr) -> Expr:
        """`fill` is a 0-d tensor of the data's type."""
        if not spec.active:
            return x
        self._refuse_impossible(spec, [self.sizes.length(n) for n in x.ty.shape])
        return emit_kernel(self.builder, self.sizes, x, spec, self._checked(fill))

    def gather(self, x: Expr, axis: int, index: Expr, fill: Expr) -> Expr:
        """Write a pad that was exported as a vector of indices."""
        length, count = self.sizes.length(x.ty.shape[axis]), self.sizes.length(index.ty.shape[0])
        self.refuse("an axis is empty, so there is nothing to copy", (length, 0), (1, count))
        return emit_gather(self.builder, x, axis, index, self._checked(fill))

    def _checked(self, fill: Expr) -> Expr:
        """The fill, once the checks have passed. The kernel takes it, and so runs after them."""
        fill = hooks.after(self.builder, self.steps, fill)
        for cause, conditions in self._faults.items():
            message = f"anypad: cannot run {brief(self.name)}: {cause}."
            check = hooks.assert_zero(self.builder, any_of(conditions), message, fill)
            fill = hooks.after(self.builder, [check], fill)
        return fill

    def _refuse_impossible(self, spec: PadSpec, shape: list[Size]) -> None:
        result = list(shape)
        for pad in spec.active:
            for divisor in (*divisors(pad.before), *divisors(pad.after)):
                self.refuse("a width divides by 0", (0, divisor), (divisor, 0))
            result[pad.axis] = size = pad.output_length(shape[pad.axis])
            self.refuse("its widths crop an axis to less than nothing; crop less", (size, -1))
            if pad.mode != "constant":
                start, stop = pad.window(shape[pad.axis], SYMBOLS)
                cause = (
                    f"an axis is empty or cropped away, so mode '{pad.mode}' has nothing to copy"
                )
                self.refuse(cause, (stop, start), (1, size))
        excess = [condition for condition in self._too_many(result) if not _is_false(condition)]
        if excess:
            self._faults[f"its result has more than {MOST_ELEMENTS:,} elements"] = excess

    def _too_many(self, shape: Sequence[Size]) -> Iterator[Expr]:
        room = integer(MOST_ELEMENTS)
        for length in map(self.sizes.expression, shape):
            yield length > room
            room = room // tirx.max(length, integer(1))


def _is_false(condition: Expr) -> bool:
    return isinstance(condition, tirx.IntImm) and not condition.value
