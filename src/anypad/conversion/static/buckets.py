"""The fixed sizes of a static model: choose one for a call, pad the inputs, crop the results."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from anypad.api import pad
from anypad.arrays.tensors.memory import numpy_dtype
from anypad.core.errors import PadError, brief
from anypad.program.masking.fixed_shapes import LENGTHS, FixedShapes
from anypad.program.masking.lengths import Lengths
from anypad.sizes.expressions import Expr
from anypad.verify.modules.tensors import as_array

_MOST_STEPS_DOWN = 4096


@dataclass(frozen=True)
class Bucket:
    size: tuple[int, ...]
    """The largest value of each column of `lengths`."""
    symbols: dict[Expr, int]
    shapes: list[tuple[int, ...]]

    @property
    def label(self) -> str:
        return "x".join(map(str, self.size))


class Buckets:
    """The fixed sizes, from the smallest to the largest, which is the top of the declared range."""

    def __init__(self, fixed: FixedShapes, sizes: Sequence[Any]) -> None:
        self._fixed, self._lengths = fixed, fixed.lengths
        self._requirements = fixed.lengths.read(fixed.lengths.columns)
        top = _top(fixed.lengths)
        wanted = {tuple(int(axis.extent.xreplace(top)) for axis in fixed.lengths.columns)}
        wanted |= {self._parsed(size) for size in sizes}
        self.all = [self._bucket(size) for size in sorted(wanted, key=lambda s: (math.prod(s), s))]

    def lengths_of(self, arrays: Sequence[NDArray[Any]]) -> tuple[int, ...]:
        places = self._fixed.places
        return tuple(arrays[places[axis.input]].shape[axis.axis] for axis in self._lengths.columns)

    def choose(self, lengths: Sequence[int]) -> int:
        """The smallest bucket that holds them, or else the largest."""
        fitting = (i for i, b in enumerate(self.all) if all(map(operator.le, lengths, b.size)))
        return next(fitting, len(self.all) - 1)

    def padded(self, inputs: Sequence[Any]) -> tuple[int, dict[str, NDArray[Any]]]:
        """A bucket, and the inputs for its model. Raises PadError unless the model takes them."""
        names, arrays = [node.name for node in self._fixed.inputs], list(map(as_array, inputs))
        if len(arrays) != len(names):
            raise PadError(f"the model takes {', '.join(names)}; got {len(arrays)} inputs")
        for name, x, shape in zip(names, arrays, self.all[0].shapes, strict=True):
            if x.ndim != len(shape):
                raise PadError(f"{name} has the shape {x.shape}, and must have {len(shape)} axes")
        lengths = self.lengths_of(arrays)
        own = self._bucket(lengths, "the inputs have the lengths")
        for name, x, shape in zip(names, arrays, own.shapes, strict=True):
            if x.shape != shape:
                raise PadError(f"{name} has the shape {x.shape}, where the model takes {shape}")
        place = self.choose(lengths)
        return place, self.feed(place, arrays, pad)

    def feed(
        self, place: int, arrays: Sequence[NDArray[Any]], extend: Callable[..., NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        feed = {}
        for node, x, shape in zip(self._fixed.inputs, arrays, self.all[place].shapes, strict=True):
            widths = [(0, length - own) for length, own in zip(shape, x.shape, strict=True)]
            feed[node.name] = x if x.shape == shape else extend(x, widths)
        dtype = numpy_dtype(self._fixed.lengths_type)
        return feed | {LENGTHS: np.array([self.lengths_of(arrays)], dtype)}

    def split(self, outputs: Sequence[Any]) -> list[tuple[NDArray[Any], list[int]]]:
        """Each of the module's results, with its own lengths."""
        results = self._fixed.results
        expected = len(results) + sum(bool(result.varying) for result in results)
        if len(outputs) != expected:
            raise PadError(f"the model has {expected} outputs; got {len(outputs)}")
        counts = (np.ravel(y).astype(np.int64).tolist() for y in outputs[len(results) :])
        pairs = zip(outputs, results, strict=False)
        return [(np.asarray(y), next(counts) if result.varying else []) for y, result in pairs]

    def cropped(self, outputs: Sequence[Any]) -> list[NDArray[Any]]:
        found = []
        for (y, lengths), result in zip(self.split(outputs), self._fixed.results, strict=True):
            if min(lengths, default=0) < 0:
                raise PadError("the model refused its lengths, which are outside its range")
            ends = dict(zip(result.varying, lengths, strict=True))
            found.append(y[tuple(slice(ends.get(axis)) for axis in range(y.ndim))])
        return found

    def _parsed(self, size: Any) -> tuple[int, ...]:
        count = len(self._lengths.columns)
        try:
            lengths = tuple(map(operator.index, size if np.ndim(size) else [size]))
        except (TypeError, ValueError):
            lengths = ()
        if len(lengths) not in (1, count) or isinstance(size, bool):
            names = ", ".join(axis.name for axis in self._lengths.columns)
            raise PadError(f"a bucket is an integer, or one for each of {names}; got {brief(size)}")
        return lengths * count if len(lengths) == 1 else lengths

    def _bucket(self, size: tuple[int, ...], what: str = "a bucket has the size") -> Bucket:
        names, solved, required = self._requirements
        given = dict(zip(names, map(sympy.Integer, size), strict=True))
        for condition, words in required:
            if not condition.xreplace(given):
                raise PadError(f"{what} {', '.join(map(str, size))}, but {words}")
        symbols = {symbol: expr.xreplace(given) for symbol, expr in solved.items()}
        return Bucket(size, {s: int(n) for s, n in symbols.items()}, self._fixed.shapes(symbols))


def _top(lengths: Lengths) -> dict[Expr, Expr]:
    """The largest sizes that the module takes."""
    highs, top = lengths.top(), {}
    for symbol in lengths.symbols:
        name = next(axis.name for axis in lengths.axes if axis.extent.free_symbols == {symbol})
        if symbol not in highs:
            raise PadError(f"a fixed shape needs a largest size; give the Dim of {name} a max")
        own = sympy.And(*(c for c, _ in lengths.requirements() if c.free_symbols == {symbol}))
        sizes = map(sympy.Integer, range(highs[symbol], highs[symbol] - _MOST_STEPS_DOWN, -1))
        top[symbol] = next((n for n in sizes if own.xreplace({symbol: n})), None)
        if top[symbol] is None:
            raise PadError(f"the module does not take the max of {name}; declare one that it takes")
    return top
