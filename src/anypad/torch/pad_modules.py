"""Pads as torch modules: `Pad`, and a drop-in for each of torch's own."""

# These classes are pickled with users' models, so they must run on the attributes that every
# earlier release stored.

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from anypad.api import pad
from anypad.compat.torch import pad as pad_as_torch
from anypad.core.arguments import Axes, Interior, Modes, Widths, is_sequence, parse_integer
from anypad.core.errors import PadError, brief
from anypad.torch.pad_checks import check_fill, check_pad


class Pad(nn.Module):
    """`anypad.pad` as a module. Each tensor in `value` is a buffer, and a `Parameter` is learned.

    Tensors inside a dict or a tuple are registered as `value_0`, `value_1` and so on.
    """

    # Version 1 left the tensors inside a dict or a tuple out of the state dict.
    _version = 2

    def __init__(
        self,
        widths: Widths,
        mode: Modes = "constant",
        *,
        value: Any = 0,
        axes: Axes | None = None,
        interior: Interior = 0,
    ) -> None:
        super().__init__()
        self.widths = _plain(widths)
        self.mode = _plain(mode)
        self.axes = _plain(axes)
        self.interior = _plain(interior)
        check_pad(self.widths, self.mode, value, self.axes, self.interior)
        if isinstance(value, Tensor):
            self._register("value", value)
            return
        # In a dict, an array is one colour and a tuple is two sides, so arrays must stay.
        value = value if isinstance(value, Mapping) else _plain(value)
        names: dict[int, str] = {}

        def register(entry: Any) -> Any:
            if not isinstance(entry, Tensor):
                return entry
            if id(entry) not in names:
                names[id(entry)] = f"value_{len(names)}"
                self._register(names[id(entry)], entry)
            return names[id(entry)]

        layout = _map_entries(register, value)
        if names:
            self.value_layout = layout
        else:
            self.value = value

    def forward(self, input: Tensor) -> Any:
        return pad(
            input, self.widths, self.mode, value=self.value, axes=self.axes, interior=self.interior
        )

    def extra_repr(self) -> str:
        shown = [repr(self.widths), repr(self.mode)]
        for name, default in (("value", "0"), ("axes", "None"), ("interior", "0")):
            text = brief(getattr(self, name))
            if text != default:
                shown.append(f"{name}={text}")
        return ", ".join(shown)

    def __getattr__(self, name: str) -> Any:
        if name != "value" or "value_layout" not in self.__dict__:
            return super().__getattr__(name)
        # `.to()`, DataParallel and parametrizations replace the tensors, so look them up each time.
        return _map_entries(self._look_up, self.value_layout)

    def _look_up(self, entry: Any) -> Any:
        return getattr(self, entry) if isinstance(entry, str) else entry

    def _register(self, name: str, tensor: Tensor) -> None:
        if isinstance(tensor, nn.Parameter):
            self.register_parameter(name, tensor)
        else:
            self.register_buffer(name, tensor)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        *others: Any,
    ) -> None:
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *others)
        if metadata.get("version") == 1:
            missing[:] = [key for key in missing if not key.startswith(f"{prefix}value_")]


def _map_entries(function: Callable[[Any], Any], value: Any) -> Any:
    """The same nesting of dicts and sequences, with the function's result for each entry."""
    if isinstance(value, Mapping):
        return {key: _map_entries(function, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_map_entries(function, entry) for entry in value)
    return function(value)


def _plain(argument: Any) -> Any:
    """A copy without NumPy's types, which `torch.compile` would take for tensors."""
    if isinstance(argument, Mapping):
        return {_plain(key): _plain(entry) for key, entry in argument.items()}
    if is_sequence(argument) and not isinstance(argument, Tensor):
        return tuple(map(_plain, argument))
    return argument.item() if isinstance(argument, np.ndarray | np.generic) else argument


class _DropIn(nn.Module):
    """Takes the place of `forward` in one of torch's modules."""

    _mode = "constant"
    padding: Any

    def __init__(self, padding: Any, *args: Any, **options: Any) -> None:
        if is_sequence(padding):
            padding = tuple(parse_integer(width, "a width") for width in padding)
            if len(padding) % 2:
                raise PadError(
                    f"got {len(padding)} widths, {padding}; give one integer, or two for each "
                    "axis with the last axis first: (left, right, top, bottom, front, back)"
                )
        else:
            padding = parse_integer(padding, "a width")
        super().__init__(padding, *args, **options)
        value = getattr(self, "value", None)
        if value is not None:
            check_fill(value, single=True)

    def forward(self, input: Tensor) -> Any:
        return pad_as_torch(input, self.padding, self._mode, getattr(self, "value", None))


class ZeroPad1d(_DropIn, nn.ZeroPad1d):
    pass


class ZeroPad2d(_DropIn, nn.ZeroPad2d):
    pass


class ZeroPad3d(_DropIn, nn.ZeroPad3d):
    pass


class ConstantPad1d(_DropIn, nn.ConstantPad1d):
    pass


class ConstantPad2d(_DropIn, nn.ConstantPad2d):
    pass


class ConstantPad3d(_DropIn, nn.ConstantPad3d):
    pass


class ReflectionPad1d(_DropIn, nn.ReflectionPad1d):
    _mode = "reflect"


class ReflectionPad2d(_DropIn, nn.ReflectionPad2d):
    _mode = "reflect"


class ReflectionPad3d(_DropIn, nn.ReflectionPad3d):
    _mode = "reflect"


class ReplicationPad1d(_DropIn, nn.ReplicationPad1d):
    _mode = "replicate"


class ReplicationPad2d(_DropIn, nn.ReplicationPad2d):
    _mode = "replicate"


class ReplicationPad3d(_DropIn, nn.ReplicationPad3d):
    _mode = "replicate"


class CircularPad1d(_DropIn, nn.CircularPad1d):
    _mode = "circular"


class CircularPad2d(_DropIn, nn.CircularPad2d):
    _mode = "circular"


class CircularPad3d(_DropIn, nn.CircularPad3d):
    _mode = "circular"


# Pickles store the released name, which stays the same wherever this file moves.
for _class in (Pad, *_DropIn.__subclasses__()):
    _class.__module__ = "anypad.torch"
