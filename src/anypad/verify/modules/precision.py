"""Run a torch module in a higher or a lower precision than its own, without changing it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from anypad.capture import hooks
from anypad.capture.hooks import pytree

_QUANTIZE = "quantized_decomposed::quantize_per_tensor"
_DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor"
_FAKE_QUANTIZE = "fake_quantize_per_tensor_affine"


def in_float64(module: Callable[..., Any]) -> Callable[..., Any]:
    """Every operator computes in float64, and no activation is rounded to a quantization step."""

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = pytree.tree_map(_doubled, (args, kwargs))
        run = module
        # Some layers, such as an LSTM, compare the type of their weights with their input's.
        if isinstance(module, torch.nn.Module) and not isinstance(module, torch.jit.ScriptModule):
            stored = dict(module.named_parameters()) | dict(module.named_buffers())
            doubled = {name: _doubled(tensor) for name, tensor in stored.items()}
            run = partial(_call_with, module, doubled)
        with _Float64():  # type: ignore[no-untyped-call]
            return run(*args, **kwargs)

    return call


def in_float16(module: Callable[..., Any]) -> Callable[..., Any]:
    """Every operator computes in float32, on operands and to results that 16 bits hold."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with _Float16():  # type: ignore[no-untyped-call]
            return module(*args, **kwargs)

    return call


def _call_with(
    module: torch.nn.Module, stored: dict[str, Any], /, *args: Any, **kwargs: Any
) -> Any:
    return torch.func.functional_call(module, stored, args, kwargs)


class _Float64(hooks.TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.name()
        if func.is_view or hooks.is_mutating(func):
            return func(*args, **kwargs)
        if name.startswith(_QUANTIZE):
            x, step, zero_point, low, high = args[:5]
            return (_doubled(x) / step + zero_point).clamp(low, high)
        if name.startswith(_DEQUANTIZE):
            x, step, zero_point = args[:3]
            return (x.double() - zero_point) * step
        if _FAKE_QUANTIZE in name:
            return _without_rounding(func, args)
        args, kwargs = pytree.tree_map(_doubled, (args, kwargs))
        return pytree.tree_map(_doubled, func(*args, **kwargs))


class _Float16(hooks.TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.is_view or hooks.is_mutating(func):
            return func(*args, **(kwargs or {}))
        args, kwargs = pytree.tree_map(_halved, (args, kwargs or {}))
        return pytree.tree_map(_halved, func(*args, **kwargs))


def _without_rounding(fake_quantize: Any, args: Any) -> Any:
    """Give back what it rounds away, which is half a step at most, and keep what it clips."""
    x, step, *others = args
    scale = step.float() if isinstance(step, torch.Tensor) else step
    result = fake_quantize(x.float(), scale, *others)
    rounded, *mask = result if isinstance(result, tuple) else [result]
    restored = rounded.double() + (x - rounded).clamp(-step / 2, step / 2)
    return (restored, *mask) if mask else restored


def _doubled(value: Any) -> Any:
    """A tensor of floats, or their type, in the widest form. Anything else as it is."""
    dtype = value.dtype if isinstance(value, torch.Tensor) else value
    if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype.is_complex):
        return value
    widest = torch.complex128 if dtype.is_complex else torch.float64
    return value.to(widest) if isinstance(value, torch.Tensor) else widest


def _halved(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype is torch.float32:
        return value.half().float()
    return value
