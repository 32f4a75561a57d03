"""The sizes at which to try a converted model: as few as meet every case that it has."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx

from anypad.capture import hooks
from anypad.capture.hooks import Expr
from anypad.capture.programs import Captured, input_nodes, nodes_of
from anypad.program.read_pads import PADS, whole_pad
from anypad.sizes import evaluate
from anypad.sizes.evaluate import Table, Untabulated
from anypad.sizes.expressions import Max, Min, Mod
from anypad.sizes.prover import Point

MOST_SIZES = 64
_MOST_ELEMENTS = 2**26
"""In the largest tensor of a run."""
_CANDIDATES = 2**13
_MOST_VALUES = 64
_LEAST_PERIOD = 4


@dataclass(frozen=True)
class Plan:
    points: list[Point]
    notes: list[str]


def sizes_to_try(captured: Captured) -> Plan:
    return _Planner(captured).plan()


class _Planner:
    def __init__(self, captured: Captured) -> None:
        self._sizes, self._domain = captured.sizes, captured.sizes.domain
        self._nodes = nodes_of(captured.program)
        inputs = [n for node in input_nodes(captured.program) for n in self._lengths(node)]
        used = set().union(*(length.free_symbols for length in inputs))
        self._spans = {s: span for s, span in self._domain.spans.items() if s in used}
        self._cases = [case for merged in captured.merged for case in merged.cases]
        self._shapes = {tuple(self._lengths(node)) for node in self._nodes}
        self._signs = set(self._telling())

    def plan(self) -> Plan:
        if not self._spans:
            return Plan([{}], [])
        notes = []
        columns = {symbol: self._covering(symbol) for symbol in self._spans}
        low = {symbol: column[0] for symbol, column in columns.items()}
        top = {symbol: column.pop() for symbol, column in columns.items()}
        if (high := self._bearable(top, low)) != top:
            too_large = f"{self._sizes.label(top)} is too large to try"
            notes.append(f"{too_large}, so the largest size tried is {self._sizes.label(high)}.")
        for symbol in (s for s, span in self._spans.items() if span.high == math.inf):
            name = self._sizes.axis_of[symbol].name
            notes.append(f"{name} has no upper bound, so only small sizes of it were tried.")
        points = [low, high]
        for case in self._cases:
            if len(case.free_symbols) > 1 and (found := self._domain.witness(case)) is not None:
                points.append(low | {s: n for s, n in found.items() if s in low})
        for turn in range(max(map(len, columns.values()))):
            # Each axis starts elsewhere, so that a width taken from the wrong one shows.
            rows = (
                {s: c[(turn + i * apart) % len(c)] for i, (s, c) in enumerate(columns.items())}
                for apart in (1, 0)
            )
            points += itertools.islice(filter(self._domain.allows, rows), 1)
        # Where an assumption fails, the report says so already.
        fits = [p for p in points if self._domain.allows(p) and (p == low or self._fits(p))]
        points = list({tuple(point.values()): point for point in fits}.values())
        if len(points) > MOST_SIZES:
            notes.append(f"Only {MOST_SIZES} of the {len(points)} sizes that differ were tried.")
        return Plan(points[:MOST_SIZES], notes)

    def _lengths(self, node: fx.Node) -> list[Expr]:
        value = node.meta.get("val")
        lengths = value.shape if isinstance(value, torch.Tensor) else [value]
        found = (self._sizes.read(n) for n in lengths if isinstance(n, int | torch.SymInt))
        return [length for length in found if self._sizes.knows(length)]

    def _telling(self) -> Iterator[Expr]:
        """Expressions each of whose values is a case of its own."""
        for node in self._nodes:
            if node.target in PADS:
                widths = itertools.chain(*whole_pad(node).axes.values())
                yield from (n for w in widths if isinstance(w, fx.Node) for n in self._lengths(w))
            if isinstance(node.meta.get("val"), torch.Tensor) and node.all_input_nodes:
                lengths = self._lengths(node.all_input_nodes[0])
                for stride, length in zip(_strides(node), reversed(lengths), strict=False):
                    yield Mod(length, stride)
        for expr in {*self._cases, *itertools.chain(*self._shapes)}:
            for part in sympy.preorder_traversal(expr):
                if part.is_Relational:
                    yield part
                elif part.func in (Max, Min):
                    yield sympy.Eq(part, part.args[0])
        yield from (Mod(symbol, _LEAST_PERIOD) for symbol in self._spans)

    def _covering(self, symbol: Expr) -> list[int]:
        """The lowest size, enough others to meet every case, and the highest."""
        span = self._spans[symbol]
        signs = [sign for sign in self._signs if sign.free_symbols == {symbol}]
        high = int(span.high) if math.isfinite(span.high) else 2 * span.example + 1
        reach = int(min(span.high, span.low + _CANDIDATES))
        found = [np.arange(span.low, reach + 1), np.arange(max(high - 256, span.low), high + 1)]
        for sign in signs:
            if sign.is_Relational:  # a rare case may lie far up the range
                points = filter(None, map(self._domain.witness, (sign, ~sign)))
                found += [
                    np.clip(p[symbol] + np.arange(-1, 2), span.low, span.high) for p in points
                ]
        sizes = np.unique(np.concatenate([*found, [span.example]]).astype(np.int64))
        for given in self._domain.given:
            if given.free_symbols == {symbol}:
                with contextlib.suppress(Untabulated):
                    sizes = sizes[evaluate.table(given, sizes)]
        if not len(sizes):
            return [span.example] * 2
        cases = np.array([row for sign in signs for row in _cases(sign, sizes)]).reshape(
            -1, len(sizes)
        )
        chosen = [0]
        while len(cases := cases[~cases[:, chosen[-1]]]):
            chosen.append(int(np.argmax(cases.sum(0))))
        return [*sizes[chosen].tolist(), int(sizes[sizes <= high].max(initial=sizes[0]))]

    def _fits(self, point: Point) -> bool:
        known = {symbol: np.array([size]) for symbol, size in point.items()}
        for shape in self._shapes:
            with contextlib.suppress(Untabulated):
                lengths = (np.ravel(evaluate.evaluate(length, known))[0] for length in shape)
                if math.prod(map(int, lengths)) > _MOST_ELEMENTS:
                    return False
        return True

    def _bearable(self, point: Point, low: Point) -> Point:
        while point != low and not self._fits(point):
            scales = {symbol: self._sizes.axis_of[symbol].scale for symbol in point}
            point = {
                s: low[s] + (n - low[s]) // 2 // scales[s] * scales[s] for s, n in point.items()
            }
        return point


def _strides(node: Any) -> list[int]:
    """Of a convolution or a pool, from the last axis."""
    given = hooks.named_arguments(node)
    strides = given.get("stride") or given.get("kernel_size")
    return (
        [s for s in reversed(strides) if type(s) is int and s] if isinstance(strides, list) else []
    )


def _cases(sign: Expr, sizes: Table) -> Iterator[Table]:
    """For each case, which of the sizes meet it."""
    with contextlib.suppress(Untabulated):
        values = evaluate.table(sign, sizes)
        if len(np.unique(values)) > _MOST_VALUES:
            yield values == values.min()
            values = np.sign(values)
        yield from (values == value for value in np.unique(values))
        if sign.is_Relational and len(flips := np.flatnonzero(values[1:] != values[:-1])) < 3:
            yield from (np.arange(len(sizes)) == i for flip in flips for i in (flip, flip + 1))
