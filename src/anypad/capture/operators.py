"""Name a torch operator, and list the tensors among its arguments or its results."""

from typing import Any

import torch

from anypad.capture.hooks import pytree


def operator_name(operator: Any) -> str:
    """The name without an overload, such as `add` for `aten.add.Tensor`. A property has its own."""
    name = str(getattr(operator, "__name__", operator))
    return str(operator.__self__.__name__) if name == "__get__" else name.partition(".")[0]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
