"""A module's arguments at other sizes, made up to be as valid as the example's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import fx

from anypad.arrays.tensors.memory import BITS, numpy_dtype
from anypad.capture import hooks
from anypad.capture.hooks import pytree
from anypad.capture.programs import Captured, input_nodes
from anypad.core.errors import PadError, brief
from anypad.sizes.prover import Point

_LOOKUPS = (torch.ops.aten.embedding.default, torch.ops.aten.embedding_bag.padding_idx)


@dataclass(frozen=True)
class Call:
    """The arguments of one call, flat."""

    label: str
    leaves: list[Any]
    fed: list[bool]
    """Which leaves are inputs of the converted model. The others are constants in it."""

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [as_array(x) for x, fed in zip(self.leaves, self.fed, strict=True) if fed]

    def copied(self) -> "Call":
        return replace(self, leaves=pytree.tree_map_only(torch.Tensor, torch.clone, self.leaves))


def as_array(x: Any) -> NDArray[Any]:
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    if x.is_floating_point() and x.itemsize < 4:  # NumPy itself lacks most narrow floats
        return (
            x.detach().cpu().contiguous().view(BITS[x.itemsize]).numpy().view(numpy_dtype(x.dtype))
        )
    return x.contiguous().numpy(force=True)


class Examples:
    def __init__(self, captured: Captured, example: tuple[Any, Any] | None) -> None:
        """Without the args and kwargs of an example, the program's own come to a declared size."""
        self._sizes, self._spec = captured.sizes, captured.program.call_spec.in_spec
        self._nodes = input_nodes(captured.program)
        self._values = [node.meta.get("val") for node in self._nodes]
        self._fed = [isinstance(value, torch.Tensor | torch.SymInt) for value in self._values]
        if example is not None:
            self.example = self.given("the example", example)
            return
        stored = pytree.tree_leaves(captured.program.example_inputs or ())
        leaves = stored if len(stored) == len(self._values) else [*map(_stand_in, self._values)]
        self.example = Call("the example", leaves, self._fed)
        spans = self._sizes.domain.spans
        point = {symbol: span.example for symbol, span in spans.items()}
        if not self._sizes.domain.allows(point):
            point |= {symbol: self._sizes.ends(symbol)[0] for symbol in spans}
        *_, resized = self.made_up(point, 0)
        self.example = replace(resized, label="the example")

    def named(self, label: str, arrays: Mapping[str, Any]) -> Call:
        """Arrays that have the names of the program's inputs. An only one may have any name."""
        names = [node.name for node, fed in zip(self._nodes, self._fed, strict=True) if fed]
        if len(arrays) == len(names) == 1:
            arrays = dict(zip(names, arrays.values(), strict=True))
        if sorted(arrays) != sorted(names):
            raise PadError(f"{label} holds {brief(list(arrays))}, not {brief(names)}")
        leaves = [
            torch.tensor(arrays[node.name]).to(x.dtype) if torch.is_tensor(x) else x
            for node, x in zip(self._nodes, self.example.leaves, strict=True)
        ]
        self._check(call := Call(label, leaves, self._fed))
        return call

    def arguments(self, call: Call) -> tuple[Any, Any]:
        return pytree.tree_unflatten(call.leaves, self._spec)  # type: ignore[no-any-return]

    @property
    def small_integers(self) -> bool:
        """Whether each 64-bit input is a mask, or holds indices into a table."""
        return all(
            _is_mask(node, x) or _vocabulary(node) is not None
            for node, x in zip(self._nodes, self.example.leaves, strict=True)
            if isinstance(x, torch.Tensor) and x.dtype is torch.int64
        )

    def given(self, label: str, entry: Any) -> Call:
        """A user's arguments: a tuple, a dict of keywords, or a pair of those."""
        args, kwargs = pytree.tree_unflatten(self._values, self._spec)
        if isinstance(entry, Mapping):
            entry = (), entry
        elif isinstance(entry, torch.Tensor | np.ndarray):
            entry = (entry,), {}
        elif isinstance(entry, list | tuple) and not _is_pair(entry, len(args), bool(kwargs)):
            entry = tuple(entry), {}
        leaves: list[Any] = []
        spec = None
        if isinstance(entry, list | tuple) and entry[1].keys() == kwargs.keys():
            leaves, spec = pytree.tree_flatten((tuple(entry[0]), {k: entry[1][k] for k in kwargs}))
        if spec != self._spec:
            raise PadError(
                f"{label} is not laid out as the model's {len(args)} positional arguments and its "
                f"keywords {brief(list(kwargs))}; give a tuple, a dict or an (args, kwargs) pair"
            )
        call = Call(label, pytree.tree_map_only(np.ndarray, torch.tensor, leaves), self._fed)
        self._check(call)
        return call

    def _check(self, call: Call) -> None:
        point: Point = {}
        pairs: list[tuple[hooks.Expr, int]] = []
        for node, like, x in zip(self._nodes, self._values, call.leaves, strict=True):
            if isinstance(like, torch.Tensor):
                if not isinstance(x, torch.Tensor) or (x.dtype, x.ndim) != (like.dtype, like.ndim):
                    raise PadError(
                        f"in {call.label}, {node.name} must be a tensor of {like.dtype} "
                        f"with {like.ndim} axes"
                    )
                pairs += zip(map(self._sizes.read, like.shape), x.shape, strict=True)
            elif isinstance(like, torch.SymInt):
                pairs.append((self._sizes.read(like), x))
        for expr, length in pairs:
            for symbol in expr.free_symbols - point.keys():
                point[symbol] = self._sizes.solve(expr, length)
        spans = self._sizes.domain.spans
        inside = all(spans[s].low <= size <= spans[s].high for s, size in point.items())
        if not inside or any(expr.xreplace(point) != length for expr, length in pairs):
            shapes = [list(x.shape) for x in call.leaves if isinstance(x, torch.Tensor)]
            raise PadError(f"{call.label} has the shapes {brief(shapes)}, which were not declared")

    def made_up(self, point: Point, turn: int) -> Iterator[Call]:
        """Random values, and then the example's own in case the module refuses those."""
        label = self._sizes.label(point) or "the example's size"
        lengths: dict[int, int] = {}
        shapes = []
        for like, x in zip(self._values, self.example.leaves, strict=True):
            dims = (
                like.shape
                if isinstance(like, torch.Tensor)
                else [like] * isinstance(like, torch.SymInt)
            )
            shapes.append([int(self._sizes.read(n).xreplace(point)) for n in dims])
            if isinstance(like, torch.Tensor):
                trio = zip(dims, x.shape, shapes[-1], strict=True)
                lengths |= {old: new for n, old, new in trio if isinstance(n, torch.SymInt)}
        for wild in (True, False):
            random = np.random.default_rng(turn) if wild else None
            leaves = [
                _like(node, x, shape, lengths, random)
                if isinstance(x, torch.Tensor)
                else (*shape, x)[0]
                for node, x, shape in zip(self._nodes, self.example.leaves, shapes, strict=True)
            ]
            yield Call(label, leaves, self._fed)


def _stand_in(like: Any) -> Any:
    """For an input of a program that has lost its example."""
    if not isinstance(like, torch.Tensor):
        return like
    x = torch.linspace(-1, 1, 3) if like.is_floating_point() else torch.ones(3)
    return x.to(like.dtype).reshape(*[1] * (like.ndim - 1), 3) if like.ndim else x[2].to(like.dtype)


def _is_pair(entry: Sequence[Any], count: int, keywords: bool) -> bool:
    if (
        len(entry) != 2
        or not isinstance(entry[0], tuple | list)
        or not isinstance(entry[1], Mapping)
    ):
        return False
    return keywords or count != 2 or not entry[1]


def _like(
    node: fx.Node, x: torch.Tensor, shape: list[int], lengths: dict[int, int], random: Any
) -> torch.Tensor:
    if not x.numel() or not x.ndim:
        return x.new_zeros(shape) if x.ndim else x.detach()
    floats = x.is_floating_point() or x.is_complex()
    example = x.detach().real.double().numpy(force=True) if floats else x.numpy(force=True)
    values: Any = example[
        np.ix_(*(np.arange(new) % old for new, old in zip(shape, x.shape, strict=True)))
    ]
    low, high = example.min(), example.max()
    if _is_mask(node, x):
        if (example == 1).all() and x.ndim == 2 and random is not None and random.random() < 0.5:
            values[-1, shape[1] - shape[1] // 4 :] = 0  # as for a shorter sequence in the batch
        if x.ndim > 2 and (example == np.tril(np.ones_like(example))).all():
            values = np.tril(np.ones_like(values))
    elif not floats and x.shape[-1] > 1 and (np.diff(example) == 1).all() and low <= 2:
        values = np.broadcast_to(np.arange(shape[-1]) + low, shape)  # positions
    elif not floats and x.ndim == 1 and int(high) in lengths and _vocabulary(node) is None:
        values = np.ceil(values * lengths[int(high)] / high)  # the lengths of sequences
    elif random is None or not np.isfinite(example).all():
        pass
    elif not floats:
        count = _vocabulary(node)
        values = random.integers(*((0, count) if count else (low, int(high) + 1)), shape)
    elif low == high or low < 0:
        values = random.normal(example.mean(), example.std() or 1, shape)
    else:
        values = random.uniform(low, high, shape)
    return torch.tensor(values).to(x.device, x.dtype)


def _is_mask(node: fx.Node, x: torch.Tensor) -> bool:
    # Nothing in a graph marks a mask, but models agree on its name.
    return x.dtype is torch.bool or "mask" in node.name


def _vocabulary(node: fx.Node) -> int | None:
    """The length of the shortest table that this input's integers index."""
    counts, seen = [], [node]
    for each in seen:
        for user in each.users:
            value = user.meta.get("val")
            if user.target in _LOOKUPS and user.args[1] is each:
                counts.append(hooks.example_of(user.all_input_nodes[0].meta["val"].shape[0]))
            elif getattr(value, "dtype", None) in (torch.int64, torch.int32) and user not in seen:
                seen.append(user)
    return min(counts, default=None)
