"""Make up a model's inputs at a size, with values that suit the way each one is used."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad.sizes.prover import Point
from anypad.verify.runtime import Call
from anypad.verify.space import Length, length_at


class Use(Enum):
    DATA = auto()
    STEERING = auto()
    """Decides a size, an index or a count, so it must stay small."""
    WIDTHS = auto()
    AXES = auto()
    LENGTHS = auto()
    """Holds the lengths of sequences, or of other inputs' axes."""
    POSITIONS = auto()
    MASK = auto()
    NUMBER = auto()
    """A Python integer that was declared dynamic. Its one length is its value."""
    CONSTANT = auto()
    """An argument that the converted model holds as a constant."""


class Daring(IntEnum):
    """How far values stray. A model that rejects one level gets the next."""

    WILD = 0
    MILD = 1
    TAME = 2


@dataclass(frozen=True)
class Input:
    """All that is known of one input. Whatever reads a model describes its inputs so."""

    name: str
    dtype: np.dtype[Any] | None
    """None for what is no tensor."""
    shape: tuple[Length, ...] | None
    use: Use = Use.DATA
    example: Any = None
    """The user's own value. Made-up ones stay as valid as it is."""
    integers: tuple[tuple[int, int], ...] = ()
    """The lowest and the highest of its integers, with narrower pairs to fall back on."""
    follows: Mapping[int, Length] = field(default_factory=dict)
    """For each length of a dynamic axis in the example, that axis."""
    optional: bool = False
    """Whether the model has a default for it."""
    stored_as: Any = None
    """A narrower float type that the target keeps it in."""


def made_up_calls(inputs: Sequence[Input], sizes: Point, label: str, turn: int) -> Iterator[Call]:
    """Calls of one size, from the boldest values to the safest. `turn` picks the values."""
    constants = frozenset(each.name for each in inputs if each.use is Use.CONSTANT)
    fallbacks = max((len(each.integers) for each in inputs), default=0)
    # Every third call is mild, in case wild values saturate the model.
    levels = [Daring.MILD, Daring.TAME] if turn % 3 == 2 else list(Daring)
    for daring in levels:
        with_optional = turn % 2 == 1 and daring is not Daring.TAME
        fed = [each for each in inputs if with_optional or not each.optional]
        for fallback in range(1 if daring is Daring.TAME else max(fallbacks, 1)):
            values = {each.name: _Draw(each, sizes, turn, daring, fallback).value() for each in fed}
            operands = [
                f"{each.name}={values[each.name].tolist()}"
                for each in fed
                if each.use in (Use.WIDTHS, Use.AXES)
            ]
            yield Call(", ".join(filter(None, [label, *operands])), values, constants, sizes)


class _Draw:
    """The value of one input in one call."""

    def __init__(self, spec: Input, sizes: Point, turn: int, daring: Daring, fallback: int) -> None:
        self._input, self._sizes, self._turn = spec, sizes, turn
        self._daring, self._fallback = daring, fallback
        self._shape = tuple(length_at(length, sizes) for length in spec.shape or ())
        self._count = math.prod(self._shape)
        self._random = np.random.default_rng([turn, daring, *spec.name.encode()])

    def value(self) -> Any:
        spec = self._input
        if spec.use is Use.CONSTANT:
            return spec.example
        if spec.use is Use.NUMBER:
            return self._shape[0]
        assert spec.dtype is not None
        if spec.example is not None and spec.example.size:
            values = np.asarray(self._like_the_example())
        else:
            values = np.asarray(self._from_nothing(spec.dtype)).reshape(self._shape)
        if spec.dtype.kind == "O":
            values = values.astype(str)
        if spec.stored_as is not None:
            values = values.astype(spec.stored_as)
        return values.astype(spec.dtype, order="C")

    def _like_the_example(self) -> Any:
        example, use = self._input.example, self._input.use
        repeats = (
            np.arange(new) % old for new, old in zip(self._shape, example.shape, strict=True)
        )
        tiled = np.array(example[np.ix_(*repeats)])
        if use is Use.POSITIONS:
            return np.broadcast_to(np.arange(self._shape[-1]) + example.min(), self._shape)
        if use is Use.LENGTHS:
            return self._lengths(tiled)
        if use is Use.MASK:
            return self._mask(tiled)
        if self._daring is Daring.TAME:
            return tiled
        if use is Use.STEERING:
            return self._smaller_sizes(tiled)
        if not example.ndim:
            return tiled
        if self._input.integers:
            return self._integers()
        return self._floats_like(example.real.astype(np.float64), tiled)

    def _lengths(self, tiled: NDArray[Any]) -> Any:
        """Each keeps its share of the axis that it measures."""
        follows = self._input.follows
        longest = int(self._input.example.max())
        scaled = tiled
        if longest in follows:
            scaled = np.ceil(tiled * float(length_at(follows[longest], self._sizes)) / longest)
        for old, length in follows.items():
            scaled = np.where(tiled == old, length_at(length, self._sizes), scaled)
        return scaled

    def _smaller_sizes(self, tiled: NDArray[Any]) -> Any:
        """Up to the example's. Sizes 0 and 1 stay, since they may mean something else."""
        return self._random.integers(np.minimum(tiled, 2), tiled, endpoint=True)

    def _mask(self, tiled: NDArray[Any]) -> Any:
        example = self._input.example
        shorter = self._daring is not Daring.TAME and self._random.random() < 0.5
        if shorter and example.ndim == 2 and tiled.size and (example == 1).all():
            length = self._shape[1]
            tiled[-1, length - length // 4 :] = 0  # as for a shorter sequence in the batch
        if example.ndim > 2 and (example == np.tril(np.ones_like(example))).all():
            return np.tril(np.ones_like(tiled))
        return tiled

    def _floats_like(self, example: NDArray[Any], tiled: NDArray[Any]) -> Any:
        if not np.isfinite(example).all():
            return tiled
        low, high = example.min(), example.max()
        if low == high or low < 0:
            return self._random.normal(example.mean(), example.std() or 1, self._shape)
        return self._random.uniform(low, high, self._shape)

    def _from_nothing(self, dtype: np.dtype[Any]) -> Any:
        use, wild = self._input.use, self._daring is Daring.WILD
        if use is Use.WIDTHS:
            return self._widths()
        if use is Use.AXES:
            axes = self._random.permutation(self._count + 2 - self._daring)[: self._count]
            return -1 - axes if self._turn % 2 else axes
        if dtype.kind == "b":
            return self._conditions()
        if use is Use.MASK and not wild:
            return np.ones(self._count)
        if "int" not in dtype.name:
            if wild:
                return self._random.normal(size=self._count)
            return self._random.uniform(0.5, 1.5, self._count)
        if self._daring is Daring.TAME:
            return np.full(self._count, 1 - self._turn % 2)
        if self._input.integers:
            return self._integers()
        if use is Use.LENGTHS and len(self._shape) < 2:
            return np.full(self._count, max(self._sizes.values(), default=1))
        if use is Use.MASK:
            return self._random.integers(0, 2, self._count)
        return self._random.integers(0, 9 if wild else 3, self._count)

    def _integers(self) -> Any:
        pairs = self._input.integers
        low, high = pairs[min(self._fallback, len(pairs) - 1)]
        dtype = np.int64 if low < 0 else np.uint64
        return self._random.integers(low, high, self._shape, dtype, endpoint=True)

    def _widths(self) -> Any:
        """Wild ones crop, and pass the length."""
        widths = self._random.integers(0, 3 - self._daring, self._count)
        if self._daring is Daring.WILD:
            places = self._random.permutation(self._count)[:2]
            widths[places] = self._random.integers(-2, 12, len(places))
        return widths

    def _conditions(self) -> Any:
        """A lone one goes both ways in the first two turns. A mask keeps its first element."""
        if self._count == 1 and self._turn < 2:
            return np.array([self._turn == 0])
        conditions = self._random.random(self._count) < 0.5
        if self._count > 1:
            conditions[0] = True
        return conditions
