"""`anypad.torch.masked`: a module for padded batches, in which the padding changes nothing."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from anypad.core.errors import PadError


def masked(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any,
) -> "Masked":
    """A module for padded batches, which gives each sample the result that it has alone.

    Call it as `output, output_lengths = result(batch, lengths=lengths)`. The data sits at the start
    of each padded axis, and the padding may hold anything. Past its own extent, a result is zero.

    Raises PadError, with the line at fault, if an operator cannot be made to ignore the padding.

    Args:
        module: An unmodified module. The result shares its parameters and buffers.
        args: One sample's inputs, as a batch of one.
        kwargs: Its keyword inputs.
        dynamic_shapes: The padded axes and their ranges, as for `torch.export.export`.
    """
    return Masked(module, args, kwargs, dynamic_shapes)


class Masked(nn.Module):
    """What `masked` returns. It captures `module` once for each mode and precision it is in."""

    def __init__(self, module: nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
        from anypad.capture.hooks import pytree
        from anypad.capture.tracing import check_call

        check_call(module, args)
        if "lengths" in (kwargs or {}):
            raise PadError("`lengths` is the masked module's own keyword; give yours by position")
        super().__init__()
        self.module, self.training = module, module.training
        self._example = pytree.tree_map_only(Tensor, _copy, (args, dict(kwargs or {})))
        self._dynamic_shapes = dynamic_shapes
        self._layers = tuple(module.modules())
        self._example_precision = self._precision()
        self._example_device = getattr(self._first_weight(), "device", None)
        self._programs: dict[Any, Any] = {}
        self._capture()

    def forward(self, *args: Any, lengths: Any, **kwargs: Any) -> tuple[Any, Any]:
        """The module's results for the batch, and in the same structure the lengths of each.

        `lengths` has a row for each sample and a column for each declared size, in the order of
        the arguments and their axes. With one declared size it may be a vector.
        """
        if self._mode() not in self._programs:
            torch.compiler.disable(self._capture)()  # type: ignore[no-untyped-call]
        keywords = {name: kwargs.pop(name) for name in self._example[1] if name in kwargs}
        program = self._programs[self._mode()]
        output, output_lengths = program(self.module, args, keywords | kwargs, lengths)
        return output, output_lengths

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Now, since `torch.compile` cannot capture. If it fails, the next call raises the error.
        if self._mode() not in self._programs:
            with contextlib.suppress(PadError):
                self._capture()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_programs": {}}

    def _first_weight(self) -> Tensor | None:
        return next((x for x in self.module.parameters() if x.is_floating_point()), None)

    def _precision(self) -> torch.dtype | None:
        weight = self._first_weight()
        return None if weight is None else weight.dtype

    def _mode(self) -> tuple[Any, ...]:
        return (self._precision(), *[layer.training for layer in self._layers])

    def _capture(self) -> None:
        from anypad.capture.failures import explained
        from anypad.capture.hooks import pytree
        from anypad.capture.state import preserved
        from anypad.capture.tracing import capture
        from anypad.program.masking.batches import BatchProgram
        from anypad.program.masking.draws import require_torch_draws
        from anypad.program.masking.gradients import lost_gradient
        from anypad.verify.modules.examples import Examples
        from anypad.verify.modules.state import announce_state

        weight = self._first_weight()

        def as_the_module_is_now(x: Tensor) -> Tensor:
            if weight is not None and x.dtype == self._example_precision:
                x = x.to(weight.dtype)
            if weight is not None and x.device == self._example_device:
                x = x.to(weight.device)
            return x

        args, kwargs = pytree.tree_map_only(Tensor, as_the_module_is_now, self._example)
        device = "cpu" if weight is None else weight.device.type
        # The program must serve every later call, whatever the modes around this one.
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device, enabled=False),
        ):
            with explained():
                captured = capture(self.module, args, kwargs, self._dynamic_shapes, {}, tidy=True)
            with preserved(self.module):
                require_torch_draws(self.module, args, kwargs)
                examples = Examples(captured, (args, kwargs))
                announce_state(captured, examples, self.module, keeps_buffers=True)
                lost = lost_gradient(self.module, args, kwargs)
            self._programs[self._mode()] = BatchProgram(captured, lost)


def _copy(x: Tensor) -> Tensor:
    with torch.inference_mode(False):
        return x.detach().clone()
