"""An exported program, with what is known of its sizes."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from anypad.capture import hooks
from anypad.capture.assumptions import RETRACING, Guards, Retracing
from anypad.capture.dims import Sizes
from anypad.capture.session import Merged


@dataclass(frozen=True)
class Captured:
    program: ExportedProgram
    guards: Guards
    merged: tuple[Merged, ...] = ()
    unseen_branches: Callable[[], list[hooks.Expr]] = list
    """Gives the conditions on which the eager module may branch, though the program does not."""

    @property
    def sizes(self) -> Sizes:
        return self.guards.sizes

    @contextlib.contextmanager
    def converting(self) -> Iterator[None]:
        """A converter traces the program again, and what that assumes counts too."""
        guards = self.guards
        # At a fixed length, more converters take an unrolled recurrence than a loop.
        loops = hooks.looping_recurrences if self.sizes.axis_of else contextlib.nullcontext
        with (
            hooks.exclusive(),
            hooks.outside_inference_mode(),
            loops(),
            guards.watching(),
            guards.inside(RETRACING),
        ):
            guards.tidy_sizes()
            with Retracing(guards):
                yield


def input_nodes(program: ExportedProgram) -> list[fx.Node]:
    """The user's inputs, in their flat order."""
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind.name == "USER_INPUT"]


def graphs_of(program: ExportedProgram) -> list[Any]:
    """The program's graph, and those of its blocks, such as one under `no_grad`."""
    modules = program.graph_module.modules()
    return [each.graph for each in modules if isinstance(each, fx.GraphModule)]


def nodes_of(program: ExportedProgram) -> list[fx.Node]:
    return [node for graph in graphs_of(program) for node in graph.nodes]


def remove_unused_sizes(program: ExportedProgram) -> None:
    """What the arms of a branch computed, and the 0-d tensors that were read as sizes."""
    graph = program.graph
    for node in reversed(graph.nodes):
        value = node.meta.get("val")
        if node.op != "call_function" or node.is_impure() or node.meta.get("unbacked_bindings"):
            continue
        size = isinstance(value, hooks.SYMBOLIC) or getattr(value, "ndim", None) == 0
        if size and all(u.target is hooks.ASSERT_METADATA for u in node.users):
            for unused in (*node.users, node):
                graph.erase_node(unused)
    program.graph_module.recompile()
