"""The mode that sees each of torch's operators before the capture does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from anypad.api import pad
from anypad.capture import hooks
from anypad.capture.assumptions import name_of
from anypad.capture.dims import expression
from anypad.capture.session import Session
from anypad.capture.symbolic_pads import closed_widths, from_start

_METADATA = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_floating_point"}
_METADATA |= {"is_cuda", "layout", "requires_grad", "is_nested", "is_quantized", "itemsize"}
_READINGS = {"item": lambda x: x, "__bool__": bool, "__int__": int, "__index__": int}
_TAKE_SIZES = {
    *("pad", "constant_pad_nd", "__getitem__", "narrow", "view", "reshape", "expand", "repeat"),
    *("zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "arange", "unfold", "roll"),
}


def _max_pool1d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """torch's own fixes the length. With indices, it calls another function, which does not."""
    given = (kernel_size, 1), (stride or kernel_size, 1), (padding, 0), (dilation, 1)
    pairs: Any = ([row, *([n] if isinstance(n, int) else n)] for n, row in given)
    pool: Any = torch.nn.functional.max_pool2d
    return pool(x.unsqueeze(-2), *pairs, ceil_mode).squeeze(-2)


class Operators(TorchFunctionMode):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        session, name, kwargs = self._session, name_of(func), dict(kwargs or {})
        if torch.compiler.is_dynamo_compiling() or name in _METADATA or name.startswith("sym_"):
            return func(*args, **kwargs)
        scalars = session.scalars
        reads = name in _READINGS and not args[0].is_floating_point()
        if reads and (number := scalars.value(args[0])) is not None:
            session.change()
            return _READINGS[name](number)
        follows = scalars.follows(name, args, kwargs)
        if session.arm is not None and not follows:
            return session.arm.run(name, args, kwargs)
        if name in _TAKE_SIZES:
            args, kwargs = self._with_sizes(name, args, kwargs)
        if name == "pad" and (widths := self._wrapping(*args, **kwargs)):
            func, args, kwargs = pad, (args[0], widths, "wrap"), {}
        if name == "max_pool1d" and isinstance(args[0].shape[-1], torch.SymInt):
            func = _max_pool1d
        session.copies.read((args, kwargs))
        target = kwargs.get("out", args[0] if args else None)
        writes = hooks.writes_to(target) if isinstance(target, torch.Tensor) else None
        result = self._run(name, func, args, kwargs)
        if name == "contiguous" and result is args[0] and session.guards.relied_on_layout:
            # It is contiguous in the example alone, so the program has to copy it.
            layout = {"memory_format": torch.contiguous_format, **kwargs}
            result = self._run("clone", torch.clone, args[:1], layout)
        if writes is not None and writes != hooks.writes_to(target):
            session.copies.written(target)
        if follows:
            scalars.follow(name, args, kwargs, result)
        return result

    def _run(self, name: str, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        with self._session.guards.inside(name, args):
            return func(*args, **kwargs)

    def _with_sizes(self, name: str, args: Sequence[Any], kwargs: Any) -> tuple[Any, Any]:
        session = self._session
        own = int(name not in ("zeros", "ones", "full", "arange"))
        args = [*args[:own], *map(self._unwrapped, args[own:])]
        kwargs = {key: self._unwrapped(value) for key, value in kwargs.items()}
        if "pad" in name and len(args) > 1:
            floats = any(
                isinstance(w, torch.SymInt) and session.sizes.read(w) != expression(w)
                for w in args[1]
            )
            if floats or session.changed:
                session.change()
                args[1] = closed_widths(session.sizes, args[0], args[1])
        elif name == "__getitem__":
            args[1] = self._with_known_signs(args[0], args[1])
        return args, kwargs

    def _unwrapped(self, value: Any) -> Any:
        """With each 0-d tensor that holds a known size replaced by that size."""
        if type(value) in (list, tuple):
            return type(value)(map(self._unwrapped, value))
        if isinstance(value, slice):
            return slice(*self._unwrapped([value.start, value.stop, value.step]))
        if (
            isinstance(value, torch.Tensor)
            and (size := self._session.scalars.integer(value)) is not None
        ):
            self._session.change()
            return size
        return value

    def _with_known_signs(self, x: torch.Tensor, index: Any) -> Any:
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(isinstance(i, slice | int | torch.SymInt | None) or i is ... for i in items):
            return index
        axis, sizes = 0, self._session.sizes
        for i, item in enumerate(items):
            if isinstance(item, slice) and axis < x.ndim:
                start, stop = (from_start(sizes, i, x.shape[axis]) for i in (item.start, item.stop))
                items[i] = slice(start, stop, item.step)
            later = sum(each is not None for each in items[i + 1 :])
            axis = x.ndim - later if item is ... else axis + (item is not None)
        return tuple(items) if isinstance(index, tuple) else items[0]

    def _wrapping(self, x: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
        """The widths of a circular pad for which torch would branch on whether each is 0."""
        sizes = self._session.sizes
        widths = [sizes.read(width) for width in pad if isinstance(width, torch.SymInt)]
        if mode != "circular" or all(sizes.domain.proves(width > 0) for width in widths):
            return None
        if not all(sizes.domain.proves(sizes.read(width) >= 0) for width in pad):
            return None
        self._session.change()
        return {x.ndim - 1 - i // 2: (pad[i], pad[i + 1]) for i in range(0, len(pad), 2)}
