"""Refuse a backward pass that differs from the module's: a capture holds only the forward."""

from typing import Any

import torch
from torch import Tensor, nn

from anypad.capture import hooks
from anypad.capture.hooks import pytree
from anypad.capture.state import preserved
from anypad.core.errors import PadError


def lost_gradient(module: nn.Module, args: Any, kwargs: Any) -> str:
    """Run the example, and name an `autograd.Function` of the module's own, if it has one."""
    state = {name: _tracked(x) for name, x in module.named_parameters()}
    state |= {name: x.clone() for name, x in module.named_buffers()}
    args, kwargs = pytree.tree_map_only(Tensor, lambda x: _tracked(x).clone(), (args, kwargs))
    devices = {x.device for x in state.values() if x.is_cuda}
    try:
        with preserved(module), torch.random.fork_rng(devices):
            results = torch.func.functional_call(module, state, args, kwargs)
    except RuntimeError as error:
        return f"the module itself fails where gradients are needed: {error}"
    steps = [x.grad_fn for x in pytree.tree_leaves(results) if isinstance(x, Tensor)]
    seen = {None, *steps}
    for step in filter(None, steps):
        function = hooks.custom_function_of(step)
        # anypad's own functions are captured as plain operators, with the same gradients.
        if function is not None and not function.__module__.startswith("anypad."):
            return f"{function.__name__} has a backward of its own, which a capture does not hold"
        earlier = {each for each, _ in step.next_functions} - seen
        seen |= earlier
        steps += earlier
    return ""


def _tracked(x: Tensor) -> Tensor:
    copy = x.clone() if x.is_inference() else x.detach()
    return copy.requires_grad_(x.is_floating_point())


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, reason: str) -> Tensor:
        ctx.reason = reason
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise PadError(f"cannot train through the masked module: {ctx.reason}")


@torch.compiler.disable  # type: ignore[untyped-decorator]
def without_gradient(x: Tensor, reason: str) -> Any:
    return _NoBackward.apply(x, reason)  # type: ignore[no-untyped-call]
