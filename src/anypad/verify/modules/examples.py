"""Read a captured program's inputs and the user's calls of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx

from anypad.capture import hooks
from anypad.capture.hooks import pytree
from anypad.capture.programs import Captured, input_nodes
from anypad.core.errors import PadError, brief
from anypad.verify.inputs import Input, Use, made_up_calls
from anypad.verify.modules.program_sizes import input_lengths, space_of_inputs
from anypad.verify.modules.tensors import as_array, as_tensor, leaves_of
from anypad.verify.runtime import Call
from anypad.verify.space import Length, length_at

_aten = torch.ops.aten
_LOOKUPS = (_aten.embedding.default, _aten.embedding_bag.padding_idx)
_EXAMPLE = "the example"


class Examples:
    def __init__(self, captured: Captured, example: tuple[Any, Any] | None) -> None:
        """`example` is the args and kwargs. Without it, the program's own example is resized."""
        self._captured, self._spec = captured, captured.program.call_spec.in_spec
        self._nodes = input_nodes(captured.program)
        self._values = [node.meta.get("val") for node in self._nodes]
        self._shapes = [input_lengths(captured, node) for node in self._nodes]
        self._constants = frozenset(
            node.name
            for node, value in zip(self._nodes, self._values, strict=True)
            if not isinstance(value, torch.Tensor | torch.SymInt)
        )
        self.example = self._stored_example() if example is None else self.given(_EXAMPLE, example)
        self.inputs = self._describe(self.example)

    @property
    def small_integers(self) -> bool:
        """Whether each 64-bit input is a mask, or holds indices into a table."""
        return all(
            each.use is Use.MASK or _vocabulary(node) is not None
            for node, each in zip(self._nodes, self.inputs, strict=True)
            if each.dtype is not None and each.dtype == np.int64
        )

    def arguments(self, call: Call) -> tuple[Any, Any]:
        """New args and kwargs for the module."""
        leaves = [
            x.to(like.device) if isinstance(like, torch.Tensor) else x
            for x, like in zip(leaves_of(call), self._values, strict=True)
        ]
        args, kwargs = pytree.tree_unflatten(leaves, self._spec)
        return args, kwargs

    def named(self, label: str, arrays: Mapping[str, Any]) -> Call:
        """Arrays that have the names of the program's inputs. An only one may have any name."""
        names = [node.name for node in self._nodes if node.name not in self._constants]
        if len(arrays) == len(names) == 1:
            arrays = dict(zip(names, arrays.values(), strict=True))
        if sorted(arrays) != sorted(names):
            raise PadError(f"{label} holds {brief(list(arrays))}, not {brief(names)}")
        leaves = [
            as_tensor(arrays[name]).to(like.dtype) if isinstance(like, torch.Tensor) else x
            for (name, x), like in zip(self.example.inputs.items(), self._values, strict=True)
        ]
        self._check(label, leaves)
        return self._call(label, leaves)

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
            keywords = {name: entry[1][name] for name in kwargs}
            leaves, spec = pytree.tree_flatten((tuple(entry[0]), keywords))
        if spec != self._spec:
            raise PadError(
                f"{label} is not laid out as the model's {len(args)} positional arguments and its "
                f"keywords {brief(list(kwargs))}; give a tuple, a dict or an (args, kwargs) pair"
            )
        leaves = pytree.tree_map_only(np.ndarray, as_tensor, leaves)
        self._check(label, leaves)
        return self._call(label, leaves)

    def _call(self, label: str, leaves: Sequence[Any]) -> Call:
        inputs = {
            node.name: as_array(x) if isinstance(x, torch.Tensor) else x
            for node, x in zip(self._nodes, leaves, strict=True)
        }
        return Call(label, inputs, self._constants)

    def _check(self, label: str, leaves: Sequence[Any]) -> None:
        lengths: list[tuple[Length, int]] = []
        for node, like, shape, x in zip(
            self._nodes, self._values, self._shapes, leaves, strict=True
        ):
            if isinstance(like, torch.Tensor):
                if not isinstance(x, torch.Tensor) or (x.dtype, x.ndim) != (like.dtype, like.ndim):
                    raise PadError(
                        f"in {label}, {node.name} must be a tensor of {like.dtype} "
                        f"with {like.ndim} axes"
                    )
                lengths += zip(shape, x.shape, strict=True)
            elif isinstance(like, torch.SymInt):
                lengths.append((shape[0], x))
        if not self._were_declared(lengths):
            shapes = [list(x.shape) for x in leaves if isinstance(x, torch.Tensor)]
            raise PadError(f"{label} has the shapes {brief(shapes)}, which were not declared")

    def _were_declared(self, lengths: list[tuple[Length, int]]) -> bool:
        sizes = self._captured.sizes
        point: dict[Any, int] = {}
        # A length in several symbols, such as a sum, comes after those that tell its parts.
        for length, actual in sorted(lengths, key=lambda pair: len(pair[0].free_symbols)):
            rest = length.xreplace({s: sympy.Integer(size) for s, size in point.items()})
            if len(rest.free_symbols) == 1:
                (symbol,) = rest.free_symbols
                point[symbol] = sizes.solve(rest, actual)
        for symbol, size in point.items():
            span, axis = sizes.domain.spans[symbol], sizes.axis_of[symbol]
            if not span.low <= size <= span.high or (size - axis.offset) % axis.scale:
                return False
        known = [(length, n) for length, n in lengths if length.free_symbols <= point.keys()]
        return all(length_at(length, point) == actual for length, actual in known)

    def _stored_example(self) -> Call:
        leaves = pytree.tree_leaves(self._captured.program.example_inputs or ())
        if len(leaves) != len(self._values):
            leaves = [_stand_in(value) for value in self._values]
        space = space_of_inputs(self._captured)
        sizes = {symbol: axis.example or axis.low for symbol, axis in space.axes.items()}
        inputs = self._describe(self._call(_EXAMPLE, leaves))
        *_, tamest = made_up_calls(inputs, space.near(sizes) or sizes, _EXAMPLE, 0)
        return replace(tamest, sizes={})

    def _describe(self, example: Call) -> list[Input]:
        rows = list(zip(self._nodes, self._shapes, example.inputs.values(), strict=True))
        follows = {
            actual: length
            for _, shape, x in rows
            if isinstance(x, np.ndarray)
            for length, actual in zip(shape, x.shape, strict=True)
            if length.free_symbols
        }
        inputs = []
        for node, shape, x in rows:
            if node.name in self._constants:
                inputs.append(Input(node.name, None, None, Use.CONSTANT, x))
            elif not isinstance(x, np.ndarray):
                inputs.append(Input(node.name, None, shape, Use.NUMBER))
            else:
                use = _use_of(node, x, follows)
                inputs.append(Input(node.name, x.dtype, shape, use, x, _integers(node, x), follows))
        return inputs


def _use_of(node: fx.Node, x: Any, dynamic_lengths: Mapping[int, Length]) -> Use:
    # Nothing in a graph marks a mask, but models agree on its name.
    if x.dtype == bool or "mask" in node.name:
        return Use.MASK
    if x.dtype.kind not in "iu" or not x.size:
        return Use.DATA
    if any(isinstance(user.meta.get("val"), torch.SymInt) for user in _numbers_read_from(node)):
        measures = any(int(size) in dynamic_lengths for size in x.flat)
        return Use.LENGTHS if measures else Use.STEERING
    if x.ndim and x.shape[-1] > 1 and (np.diff(x) == 1).all() and x.min() <= 2:
        return Use.POSITIONS
    if x.ndim == 1 and int(x.max()) in dynamic_lengths and _vocabulary(node) is None:
        return Use.LENGTHS
    return Use.DATA


def _integers(node: fx.Node, x: Any) -> tuple[tuple[int, int], ...]:
    if x.dtype.kind not in "iu":
        return ()
    count = _vocabulary(node)
    if count:
        return ((0, min(count - 1, np.iinfo(x.dtype).max)),)
    return ((int(x.min()), int(x.max())),) if x.size else ()


def _integer_flow(node: fx.Node) -> list[fx.Node]:
    """The input, and the tensors of integers that are computed from it."""
    found = [node]
    for each in found:
        for user in each.users:
            value = user.meta.get("val")
            parts = value if isinstance(value, list | tuple) else [value]
            integers = any(getattr(x, "dtype", None) in (torch.int64, torch.int32) for x in parts)
            if integers and user not in found:
                found.append(user)
    return found


def _numbers_read_from(node: fx.Node) -> list[fx.Node]:
    """The calls of `item` on this input's values, which a model makes to use them as sizes."""
    reads = (_aten.item.default, hooks.READ_SCALAR)
    return [user for each in _integer_flow(node) for user in each.users if user.target in reads]


def _vocabulary(node: fx.Node) -> int | None:
    """The length of the shortest table that this input's integers index."""
    counts = [
        hooks.example_of(user.all_input_nodes[0].meta["val"].shape[0])
        for each in _integer_flow(node)
        for user in each.users
        if user.target in _LOOKUPS and user.args[1] is each
    ]
    return min(counts, default=None)


def _stand_in(like: Any) -> Any:
    """A small value in the place of an input, for a program that has lost its example."""
    if not isinstance(like, torch.Tensor):
        return like
    values = torch.linspace(-1, 1, 3) if like.is_floating_point() else torch.ones(3)
    values = values.to(like.dtype)
    return values.reshape(*[1] * (like.ndim - 1), 3) if like.ndim else values[2]


def _is_pair(entry: Sequence[Any], positional: int, keywords: bool) -> bool:
    """Whether it is (args, kwargs), and not two arguments of those types."""
    if len(entry) != 2:
        return False
    if not isinstance(entry[0], tuple | list) or not isinstance(entry[1], Mapping):
        return False
    return keywords or positional != 2 or not entry[1]
