"""Refuse a backward pass that differs from the module's: a capture holds only the forward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from anypad.capture import hooks
from anypad.capture.hooks import pytree
from anypad.capture.state import preserved
from anypad.core.errors import PadError


def lost_gradient(module: nn.Module, args: Any, kwargs: Any) -> str:
    """Run the example, and name any hook or `autograd.Function` of the module's own."""
    watch = _HookWatch()

    def run(as_input: Callable[[Tensor], Tensor]) -> Any:
        state = {name: _tracked(x) for name, x in module.named_parameters()}
        state |= {name: x.clone() for name, x in module.named_buffers()}
        call = pytree.tree_map_only(Tensor, lambda x: as_input(x).clone(), (args, kwargs))
        with preserved(module), watch:
            return torch.func.functional_call(module, state, *call)

    try:
        results = run(_tracked)
    except RuntimeError:
        try:  # A module that sets `requires_grad` on its input takes none that has it.
            results = run(Tensor.detach)
        except RuntimeError as error:
            return f"the module itself fails where gradients are needed: {error}"
    if watch.saw_hook:
        return "it puts a hook on a tensor's gradient, which a capture does not hold"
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


class _HookWatch(TorchFunctionMode):
    saw_hook = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_hook |= func is Tensor.register_hook
        return func(*args, **(kwargs or {}))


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
