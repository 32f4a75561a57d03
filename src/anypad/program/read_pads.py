"""Read the pads of an exported graph, as single operators or as what torch decomposed them into."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from anypad.capture.hooks import named_arguments
from anypad.compat.torch import MODES, PAD_FIRST
from anypad.core.sizes import Size
from anypad.core.spec import AxisPad, Mode, PadSpec

_aten = torch.ops.aten
# `aten.pad` names its mode in an argument.
PADS: dict[Any, str | None] = {
    _aten.pad.default: None,
    _aten.constant_pad_nd.default: "constant",
    **{getattr(_aten, f"reflection_pad{n}d").default: "reflect" for n in (1, 2, 3)},
    **{getattr(_aten, f"replication_pad{n}d").default: "replicate" for n in (1, 2, 3)},
}
_PAD_NAMES = {str(target) for target in PADS}
_CARRIERS = {_aten.arange.start_step, _aten.index.Tensor, _aten.clone.default}
_PIECES: dict[Mode, set[Any]] = {
    "reflect": _CARRIERS | {_aten.abs.default, _aten.sub.Tensor},
    "edge": _CARRIERS | {_aten.clamp.default},
    "wrap": {
        _aten.empty.memory_format,
        _aten.slice.Tensor,
        _aten.copy.default,
        _aten.slice_scatter.default,
    },
}
PIECES = set().union(*_PIECES.values())


@dataclass(frozen=True)
class TorchPad:
    name: str
    data: fx.Node
    mode: Mode
    axes: dict[int, tuple[Any, ...]]
    """The arguments, integers or nodes, that give each axis's widths."""
    widths: Callable[..., tuple[Size, Size]]
    """Computes an axis's widths from its length and the sizes of its arguments."""
    fill: Any = None

    def spec(self, shape: list[Size], size: Callable[[Any], Size]) -> PadSpec:
        pads = []
        for axis, arguments in sorted(self.axes.items()):
            before, after = self.widths(shape[axis], *map(size, arguments))
            pads.append(
                AxisPad(axis, before, after, self.mode, crop_first=self.mode not in PAD_FIRST)
            )
        return PadSpec(tuple(pads))


def whole_pad(node: Any) -> TorchPad:
    given = named_arguments(node)
    data, flat = given["self"], given["pad" if "pad" in given else "padding"]
    mode = MODES[PADS[node.target] or given.get("mode", "constant")]
    last = node.meta["val"].ndim - 1
    axes = {last - i // 2: (flat[i], flat[i + 1]) for i in range(0, len(flat), 2)}
    return TorchPad(node.name, data, mode, axes, lambda _, *pair: pair, given.get("value"))


def pads_of(graph: fx.Graph) -> dict[fx.Node, TorchPad | None]:
    """For each pad's last node, the pad, however torch wrote it. For its other nodes, None."""
    whole = {node: whole_pad(node) for node in graph.nodes if node.target in PADS}
    return _decomposed_pads(graph) | whole


def _decomposed_pads(graph: fx.Graph) -> dict[fx.Node, TorchPad | None]:
    groups = defaultdict(list)
    for node in graph.nodes:
        origin = _origin(node)
        if origin and torch.is_tensor(node.meta.get("val")):
            groups[origin].append(node)
    found: dict[fx.Node, TorchPad | None] = {}
    for name, nodes in groups.items():
        pad = _recompose(name, nodes)
        if pad is not None:
            found |= dict.fromkeys(nodes) | {nodes[-1]: pad}
    return found


def _origin(node: fx.Node) -> str | None:
    """The name of the pad that torch made this node from."""
    sources = node.meta.get("from_node")
    while sources:
        source, sources = sources[0], sources[0].from_node
        if source.target in _PAD_NAMES:
            return str(source.name)
    return None


def _recompose(name: str, nodes: list[Any]) -> TorchPad | None:
    own, targets = set(nodes), {node.target for node in nodes}
    inputs = {x for node in nodes for x in node.all_input_nodes} - own
    data = [x for x in inputs if torch.is_tensor(x.meta.get("val"))]
    mode = next((mode for mode, pieces in _PIECES.items() if targets <= pieces), None)
    if mode is None or len(data) != 1 or any(set(node.users) - own for node in nodes[:-1]):
        return None
    if mode == "wrap" and _aten.copy.default in targets:
        return TorchPad(name, data[0], mode, _copied_axes(nodes), _copied_widths)
    if targets - _CARRIERS and _aten.index.Tensor in targets:
        return TorchPad(name, data[0], mode, _indexed_axes(nodes), _indexed_widths)
    return None


def _indexed_axes(nodes: list[Any]) -> dict[int, tuple[Any, ...]]:
    """Each axis is indexed by a function of the range of positions that the result covers."""
    axes = {}
    for node in nodes:
        if node.target is _aten.arange.start_step:
            positions = node.args[:2]
        elif node.target is _aten.index.Tensor:
            axes[next(i for i, index in enumerate(node.args[1]) if index is not None)] = positions
    return axes


def _indexed_widths(length: Size, start: Size, stop: Size) -> tuple[Size, Size]:
    return -start, stop - length


def _copied_axes(nodes: list[Any]) -> dict[int, tuple[Any, ...]]:
    """The first copy puts a slice of the data into a slice of an empty result."""
    first = next(node for node in nodes if node.target is _aten.copy.default)
    shape = next(node for node in nodes if node.target is _aten.empty.memory_format).args[0]
    starts: list[dict[int, Any]] = [{}, {}]
    for found, part in zip(starts, first.args, strict=False):
        while part in nodes and part.target is _aten.slice.Tensor:
            part, axis, found[axis] = part.args[:3]
    # The leading axes are never sliced, and never padded.
    return {
        i: (starts[0].get(i, 0), starts[1].get(i, 0), shape[i]) for i in {*starts[0], *starts[1]}
    }


def _copied_widths(length: Size, placed: Size, skipped: Size, total: Size) -> tuple[Size, Size]:
    return placed - skipped, total - length - placed + skipped
