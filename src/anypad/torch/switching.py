"""`anypad.torch.set_padding`: the borders of a whole model, switched in place."""

# Switched models are pickled with references to `convolve`, `convolve_transposed` and `Switched`.
# Keep their names and their module.

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, jit, nn

from anypad.arrays.tensors.hooks import CONV_METHOD, OUTPUT_PADDING_METHOD, REPLICATE_METHOD
from anypad.core.arguments import Modes, is_sequence, parse_sides
from anypad.core.errors import PadError
from anypad.core.peers import require_names
from anypad.torch import pooling, upsampling
from anypad.torch.convolution import conv_of_layer, conv_transpose
from anypad.torch.convolution_plan import transposed_width
from anypad.torch.forward_calls import ForwardCalls, read_forward_calls
from anypad.torch.pad_modules import Pad
from anypad.torch.spatial import Sides, integers_per_axis, spatial_modes
from anypad.torch.weak_methods import replace_method, restore_method

# Tools that read `padding_mode` know these names, and fail on others rather than use zeros.
_TORCH_NAMES = {"constant": "zeros", "edge": "replicate", "wrap": "circular"}
_UNPOOLS = (nn.MaxUnpool1d, nn.MaxUnpool2d, nn.MaxUnpool3d)


class _Border(NamedTuple):
    padding_mode: Any
    """None for a layer that has no such attribute."""
    is_switched: bool


@dataclass(frozen=True)
class Switched:
    """What `set_padding` returns. It does not keep the model alive."""

    changed: tuple[str, ...]
    """The names of the layers that now have the new border."""
    skipped: dict[str, str]
    """By name, the modules that keep a border of their own, each with the reason."""
    _before: WeakKeyDictionary[nn.Module, _Border] = field(repr=False, compare=False)

    def undo(self) -> None:
        """Give each layer the border that it had."""
        for layer, border in self._before.items():
            _set_border(layer, border)

    def __getstate__(self) -> dict[str, Any]:
        before = [(layer, *border) for layer, border in self._before.items()]
        return vars(self) | {"_before": before}

    def __setstate__(self, state: dict[str, Any]) -> None:
        before = {layer: _Border(*border) for layer, *border in state["_before"]}
        vars(self).update(state, _before=WeakKeyDictionary(before))


def set_padding(
    model: nn.Module, mode: Modes, *, where: Callable[[str, nn.Module], bool] | None = None
) -> Switched:
    """Give a model's layers another border, in place. Each output keeps its size and position.

    This switches the convolutions, transposed convolutions, pools and linear and cubic
    upsampling layers that read past the edge of their input.

    Args:
        mode: A mode of `anypad.pad`, one entry for each spatial axis, or `{axis: entry}`. An entry
            is a name or `(before, after)`. `"zeros"` stands for each layer's own border.
        where: Takes the name of each such layer and the layer, and says whether to switch it.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"set_padding takes a torch.nn.Module, not a {type(model).__name__}")
    require_names(
        f"torch.nn:Conv2d.{CONV_METHOD}",
        f"torch.nn:ConvTranspose2d.{OUTPUT_PADDING_METHOD}",
        f"torch.nn:Module.{REPLICATE_METHOD}",
    )
    _check_mode(mode)
    calls = read_forward_calls(model)
    chosen: dict[nn.Module, tuple[Sides, ...]] = {}
    changed, skipped = [], {}
    for name, layer in model.named_modules():
        kind = _kind_of(layer)
        if kind is None:
            own_border = _own_border(layer, calls)
            if own_border:
                skipped[name] = own_border
            continue
        reason = _refusal(layer, kind)
        if reason is None and not kind.has_border(layer):
            continue
        if where is not None and not where(name, layer):
            continue
        if reason is None:
            count = kind.spatial_rank(layer)
            try:
                chosen[layer] = spatial_modes(mode, count + 2, count)
            except PadError as error:
                reason = str(error)
        # Such a layer is still switched, so that a call which the source hides gets the border.
        if reason is None and calls.is_bypassed(layer):
            reason = "the model uses its weights, but no call of the layer itself was found"
        if reason is None:
            changed.append(name)
        else:
            skipped[name] = reason
    before = WeakKeyDictionary({layer: _border_of(layer) for layer in chosen})
    for layer, modes in chosen.items():
        _set_border(layer, _border_for(layer, modes))
    return Switched(tuple(changed), skipped, before)


def convolve(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """Takes the place of a convolution's method that pads and convolves."""
    options = layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
    return conv_of_layer(x, weight, bias, options)


def convolve_transposed(layer: Any, input: Tensor, output_size: Any = None) -> Any:
    """Takes the place of a transposed convolution's `forward`."""
    count = len(layer.kernel_size)
    stride = integers_per_axis(layer.stride, count)
    padding = integers_per_axis(layer.padding, count)
    dilation = integers_per_axis(layer.dilation, count)
    if output_size is None:
        output_padding = integers_per_axis(layer.output_padding, count)
    else:
        output_padding = getattr(layer, OUTPUT_PADDING_METHOD)(
            input, output_size, stride, padding, layer.kernel_size, count, dilation
        )
    return conv_transpose(
        input,
        layer.weight,
        layer.bias,
        (stride, padding, tuple(output_padding), dilation, layer.groups, layer.padding_mode),
    )


def _pads(layer: nn.Module) -> bool:
    """Whether the layer has a `padding` that adds something."""
    padding: Any = getattr(layer, "padding", 0)
    if isinstance(padding, str):
        return padding == "same"
    widths = padding if is_sequence(padding) else [padding]
    return any(isinstance(width, Integral) and width != 0 for width in widths)


def _transposed_has_border(layer: Any) -> bool:
    count = len(layer.kernel_size)
    settings = layer.kernel_size, layer.stride, layer.padding, layer.output_padding, layer.dilation
    axes = zip(*(integers_per_axis(setting, count) for setting in settings), strict=True)
    # `output_size` may ask for an output padding of up to `stride - 1`.
    return any(
        transposed_width(taps, stride, padding, max(output_padding, stride - 1), dilation) > 0
        for taps, stride, padding, output_padding, dilation in axes
    )


@dataclass(frozen=True)
class _Kind:
    """A family of torch's layers, and how to give one of them another border."""

    classes: tuple[type[nn.Module], ...]
    method: str
    replacement: Callable[..., Any]
    has_border: Callable[[Any], bool]
    spatial_rank: Callable[[Any], int]


_KINDS = (
    _Kind(
        classes=(nn.Conv1d, nn.Conv2d, nn.Conv3d),
        method=CONV_METHOD,
        replacement=convolve,
        has_border=_pads,
        spatial_rank=lambda layer: len(layer.kernel_size),
    ),
    _Kind(
        classes=(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
        method="forward",
        replacement=convolve_transposed,
        has_border=_transposed_has_border,
        spatial_rank=lambda layer: len(layer.kernel_size),
    ),
    _Kind(
        classes=pooling.POOLS,
        method="forward",
        replacement=pooling.pool,
        has_border=pooling.has_border,
        spatial_rank=pooling.spatial_rank,
    ),
    _Kind(
        classes=(nn.Upsample,),
        method="forward",
        replacement=upsampling.upsample,
        has_border=lambda layer: layer.mode in upsampling.SPATIAL_RANKS,
        spatial_rank=lambda layer: upsampling.SPATIAL_RANKS[layer.mode],
    ),
)


def _kind_of(layer: nn.Module) -> _Kind | None:
    return next((kind for kind in _KINDS if isinstance(layer, kind.classes)), None)


def _check_mode(mode: Any) -> None:
    """Refuse an unknown name, also for a model with no layer to switch."""
    if isinstance(mode, Mapping):
        mode = list(mode.values())
    for entry in mode if is_sequence(mode) else [mode]:
        parse_sides(entry)


def _refusal(layer: Any, kind: _Kind) -> str | None:
    """Why a layer of a known kind cannot be switched, if it cannot."""
    is_patched = kind.method in vars(layer) and not _border_of(layer).is_switched
    is_overridden = any(
        getattr(type(layer), method) not in [getattr(stock, method) for stock in kind.classes]
        for method in ("forward", kind.method)
    )
    if is_patched or is_overridden:
        return f"{type(layer).__name__} has a forward of its own; give it the border there"
    if isinstance(layer, nn.Upsample) and layer.align_corners and kind.has_border(layer):
        return "align_corners=True pins its samples to the corners; set it to False first"
    return None


def _own_border(module: nn.Module, calls: ForwardCalls) -> str | None:
    """What gives a border to a module of no known kind, if anything is seen to."""
    if isinstance(module, jit.ScriptModule):
        return "it is compiled by TorchScript; switch the model before that"
    functions = calls.border_functions.get(module)
    if functions:
        return f"its forward calls {' and '.join(functions)} directly, and not through a layer"
    # A block often keeps the `padding` that it gave to a layer inside it.
    wraps_a_layer = any(_kind_of(inner) and _pads(inner) for inner in module.modules())
    pads = _pads(module) and not wraps_a_layer and not isinstance(module, _UNPOOLS)
    if pads or isinstance(module, Pad):
        return f"a {type(module).__name__} pads on its own"
    return None


def _border_of(layer: nn.Module) -> _Border:
    kind = _kind_of(layer)
    assert kind is not None
    # In a model that an earlier release stored, the method is a `functools.partial`.
    function = getattr(vars(layer).get(kind.method), "func", None)
    return _Border(getattr(layer, "padding_mode", None), function is kind.replacement)


def _border_for(layer: nn.Module, modes: tuple[Sides, ...]) -> _Border:
    """The border in its shortest spelling, with torch's names."""
    entries: list[Any] = []
    for sides in modes:
        before, after = (_TORCH_NAMES.get(name, name) for name in sides)
        entries.append(before if before == after else (before, after))
    if any(entry != entries[0] for entry in entries) or not isinstance(entries[0], str):
        return _Border(tuple(entries), is_switched=True)
    if entries[0] != "zeros":
        return _Border(entries[0], is_switched=True)
    has_attribute = not isinstance(layer, (*pooling.POOLS, nn.Upsample))
    return _Border("zeros" if has_attribute else None, is_switched=False)


def _set_border(layer: nn.Module, border: _Border) -> None:
    kind = _kind_of(layer)
    assert kind is not None
    if border.padding_mode is None:
        vars(layer).pop("padding_mode", None)
    else:
        layer.padding_mode = border.padding_mode
    if border.is_switched:
        replace_method(layer, kind.method, kind.replacement)
    else:
        restore_method(layer, kind.method)
