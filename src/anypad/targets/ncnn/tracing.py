"""Wrap a program as the plain function that pnnx's tracer takes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from anypad.capture.hooks import pytree


def as_function(program: ExportedProgram, leaves: Sequence[Any]) -> torch.nn.Module:
    """A module that takes only the program's tensors, checks nothing, and returns a flat tuple."""
    module, spec = program.module(check_guards=False), program.call_spec.in_spec
    for node in list(module.graph.nodes):
        if getattr(node.target, "__name__", "").startswith(("_assert", "sym_constrain")):
            module.graph.erase_node(node)
    module.recompile()
    vars(module)["validate_inputs"] = False

    class Flat(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> Any:
            given = iter(tensors)
            flat = [next(given) if torch.is_tensor(x) else x for x in leaves]
            args, kwargs = pytree.tree_unflatten(flat, spec)
            return tuple(y for y in pytree.tree_leaves(module(*args, **kwargs)) if y is not None)

    wrapper = Flat()
    wrapper.add_module("model", module)
    wrapper.training = False
    return wrapper
