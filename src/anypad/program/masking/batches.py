"""Run a masked program on the batches that users have: check them, and place the batch axis."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from anypad.capture.hooks import pytree
from anypad.capture.programs import Captured, input_nodes
from anypad.core.errors import PadError, brief
from anypad.program.masking.builder import Style
from anypad.program.masking.gradients import without_gradient
from anypad.program.masking.lengths import BatchSizes
from anypad.program.masking.transform import transform

_RECURRENT = {
    getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}


class BatchProgram:
    def __init__(self, captured: Captured, lost_gradient: str) -> None:
        """`lost_gradient` says why the program's gradients are not the module's, or is empty."""
        self._lost_gradient = lost_gradient
        program = captured.program
        nodes = input_nodes(program)
        self._in_spec, self._out_spec = program.call_spec.in_spec, program.call_spec.out_spec
        self._names = [node.name for node in nodes]
        self._expected = [_description(captured, node.meta.get("val")) for node in nodes]
        self._is_tensor = [torch.is_tensor(node.meta.get("val")) for node in nodes]
        self._input_axes = [_batch_axis(node) for node in nodes]
        shared = {place for place, axis in enumerate(self._input_axes) if axis is None}
        masked = transform(captured, Style(), shared)
        self._padded = [(axis.input, axis.axis) for axis in masked.lengths.axes]
        for place, _ in self._padded:
            if place in shared:
                raise PadError(
                    f"{self._names[place]} has no batch axis; give the example as a batch of one"
                )
        results = zip(
            program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True
        )
        self._output_axes = [
            _batch_axis(n) for n, spec in results if spec.kind.name == "USER_OUTPUT"
        ]
        self._graph, self._constants = masked.graph, masked.constants
        self._sizes = BatchSizes(masked.lengths)

    def __call__(self, module: Any, args: Any, kwargs: Any, lengths: Any) -> tuple[Any, Any]:
        leaves, spec = pytree.tree_flatten((args, kwargs))
        if spec != self._in_spec:
            raise PadError(
                f"the call is not laid out as the example was; give {', '.join(self._names)} in "
                "the same positions and containers, and by the same keywords"
            )
        lengths = _as_integers(lengths)
        table = lengths.unsqueeze(1) if lengths.ndim == 1 else lengths
        inputs = [self._input(place, x, table.shape[0]) for place, x in enumerate(leaves)]
        room = [leaves[place].shape[axis] for place, axis in self._padded]
        symbols, frame, whole = self._sizes(table, room)
        symbols = symbols.to(leaves[self._padded[0][0]].device)
        results, extents = self._graph(module, self._constants, inputs, symbols, frame, whole)
        for place, axis in enumerate(self._output_axes):
            if extents[place] is None:
                continue
            if axis is not None:
                results[place] = results[place].squeeze(axis + 1).movedim(0, axis)
            if 0 in results[place].stride():  # It is broadcast, and could not be written to.
                results[place] = results[place].contiguous()
            if self._lost_gradient and results[place].requires_grad:
                results[place] = without_gradient(results[place], self._lost_gradient)
            if lengths.ndim == 1 and extents[place].shape[1] == 1:
                extents[place] = extents[place].squeeze(1)
            extents[place] = extents[place].to(lengths.device)
        spec = self._out_spec
        return pytree.tree_unflatten(results, spec), pytree.tree_unflatten(extents, spec)

    def _input(self, place: int, x: Any, samples: int) -> Any:
        name, expected, axis = self._names[place], self._expected[place], self._input_axes[place]
        if not self._is_tensor[place]:
            if isinstance(x, Tensor) or x != expected:
                raise PadError(f"{name} was {brief(expected)} in the example, and must stay so")
            return x
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} is a tensor, not {brief(x)}")
        shape, dtype = expected
        wanted = [samples if each == axis else length for each, length in enumerate(shape)]
        fits = x.ndim == len(shape) and all(
            length is None or length == x.shape[each] for each, length in enumerate(wanted)
        )
        if not fits:
            words = ", ".join("any" if length is None else str(length) for length in wanted)
            raise PadError(
                f"{name} has the shape {tuple(x.shape)}; with {samples} rows in lengths, "
                f"it must be ({words})"
            )
        if x.is_floating_point() != dtype.is_floating_point:
            raise PadError(f"{name} holds {x.dtype}, and the example held {dtype}")
        return x if axis is None else x.movedim(axis, 0).unsqueeze(axis + 1)


def _as_integers(lengths: Any) -> Tensor:
    if not isinstance(lengths, Tensor):
        try:
            lengths = torch.tensor(lengths)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"lengths is a tensor of integers, not {brief(lengths)}") from None
    if lengths.ndim not in (1, 2) or lengths.shape[0] == 0:
        raise PadError(
            f"lengths has the shape {tuple(lengths.shape)}; give it a row for each sample, of "
            "which there must be one at least"
        )
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype is torch.bool:
        raise TypeError(f"lengths holds integers, not {lengths.dtype}")
    integers: Tensor = lengths.long()
    return integers


def _description(captured: Captured, example: Any) -> Any:
    """A tensor's type and its shape, with None for a padded axis. Anything else as it is."""
    if not isinstance(example, Tensor):
        return example
    extents = map(captured.sizes.read, example.shape)
    return [None if extent.free_symbols else int(extent) for extent in extents], example.dtype


def _batch_axis(node: Any) -> int | None:
    """The first axis of length 1. A recurrent layer's state has it second, after the layers."""
    example = node.meta.get("val") if isinstance(node, fx.Node) else None
    if not isinstance(example, Tensor):
        return None
    ones = [
        axis for axis, length in enumerate(example.shape) if type(length) is int and length == 1
    ]
    return 1 if 1 in ones and _is_recurrent_state(node) else next(iter(ones), None)


def _is_recurrent_state(node: Any) -> bool:
    if node.target is operator.getitem:
        return node.args[0].target in _RECURRENT and node.args[1] > 0
    return any(user.target in _RECURRENT and user.args[0] is not node for user in node.users)
