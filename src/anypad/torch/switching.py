"""`anypad.torch.set_padding`: the borders of a whole model's convolutions, switched in place."""

# Switched models are pickled with a reference to `convolve`. Keep its name and its module.

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

from torch import Tensor, jit, nn

from anypad.arrays.tensors.hooks import CONV_METHOD
from anypad.core.arguments import Modes, is_sequence, parse_mode
from anypad.core.errors import PadError
from anypad.core.peers import require_names
from anypad.torch.borders import spatial_modes
from anypad.torch.convolution import conv
from anypad.torch.pad_modules import Pad

_STOCK = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
# Tools that read `padding_mode` know these names, and fail on others rather than use zeros.
_TORCH_NAMES = {"constant": "zeros", "edge": "replicate", "wrap": "circular"}


@dataclass(frozen=True)
class Switched:
    """What `set_padding` returns."""

    changed: tuple[str, ...]
    """The names of the convolutions that now have the new border."""
    skipped: dict[str, str]
    """By name, the layers that keep a border of their own, each with the reason."""
    _before: list[tuple[nn.Module, Any, bool]] = field(repr=False, compare=False)

    def undo(self) -> None:
        """Give each changed layer the border that it had."""
        for layer, mode, ours in self._before:
            _switch(layer, mode, ours)


def set_padding(
    model: nn.Module, mode: Modes, *, where: Callable[[str, nn.Module], bool] | None = None
) -> Switched:
    """Give the padded convolutions of a model another border, in place, at their own widths.

    Args:
        mode: A mode of `anypad.pad`, or one for each spatial axis. `"zeros"` gives torch's own
            layers back.
        where: Takes each convolution's name and the layer, and says whether to switch it.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"set_padding takes a torch.nn.Module, not a {type(model).__name__}")
    require_names(f"torch.nn:Conv2d.{CONV_METHOD}")
    names = mode.values() if isinstance(mode, Mapping) else mode if is_sequence(mode) else [mode]
    for name in names:
        parse_mode(name)
    chosen, skipped = {}, {}
    for name, layer in model.named_modules():
        if where and not (isinstance(layer, _STOCK + _TRANSPOSED) and where(name, layer)):
            continue
        if reason := _refusal(layer):
            skipped[name] = reason
        elif isinstance(layer, _STOCK) and _pads(layer):
            count = len(layer.kernel_size)
            try:
                chosen[name] = layer, spatial_modes(mode, count + 2, count)
            except PadError as error:
                skipped[name] = str(error)
    before = [(m, m.padding_mode, _is_switched(m)) for m, _ in chosen.values()]
    for layer, modes in chosen.values():
        spelled = tuple(_TORCH_NAMES.get(name, name) for name in modes)
        one = len(set(spelled)) == 1
        _switch(layer, spelled[0] if one else spelled, set(spelled) != {"zeros"})
    return Switched(tuple(chosen), skipped, list(before))


def convolve(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """Takes the place of the layer's own method that pads and convolves."""
    padding = layer.padding
    if is_sequence(padding):  # torch repeats a single width for each axis.
        padding = tuple((int(width),) * 2 for width in padding)
        padding = padding[0] if len(padding) == 1 else padding
    return conv(
        x,
        weight,
        bias,
        stride=tuple(map(int, layer.stride)),
        padding=padding,
        dilation=tuple(map(int, layer.dilation)),
        groups=layer.groups,
        mode=layer.padding_mode,
    )


def _switch(layer: Any, mode: Any, ours: bool) -> None:
    layer.padding_mode = mode
    vars(layer).pop(CONV_METHOD, None)
    if ours:
        # The class stays as it is, so subclasses and parametrizations keep working.
        setattr(layer, CONV_METHOD, partial(convolve, layer))


def _is_switched(layer: nn.Module) -> bool:
    return getattr(vars(layer).get(CONV_METHOD), "func", None) is convolve


def _pads(layer: Any) -> bool:
    padding: Any = getattr(layer, "padding", 0)
    if is_sequence(padding):
        return any(isinstance(width, Integral) and width for width in padding)
    return padding == "same" or (isinstance(padding, Integral) and padding != 0)


def _refusal(layer: nn.Module) -> str | None:
    """Why a layer that has a border, or may have one, cannot be switched."""
    if isinstance(layer, _TRANSPOSED):
        return "a transposed convolution crops its result, and has no border to switch"
    if isinstance(layer, jit.ScriptModule):
        return "it is compiled by TorchScript; switch the model before that"
    if not isinstance(layer, _STOCK):
        pads = isinstance(layer, Pad) or _pads(layer)
        return f"a {type(layer).__name__} pads on its own" if pads else None
    replaced = CONV_METHOD in vars(layer) and not _is_switched(layer)
    for method in ("forward", CONV_METHOD):
        replaced |= getattr(type(layer), method) not in [getattr(s, method) for s in _STOCK]
    if replaced:
        return f"{type(layer).__name__} has a forward of its own; call anypad.torch.conv there"
    return None
