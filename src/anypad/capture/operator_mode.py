"""See each of torch's operators before the capture does, and keep its sizes symbolic."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from anypad.api import pad
from anypad.capture import constant_data, hooks, source_lines
from anypad.capture.assumptions import VIEW_OR_COPY
from anypad.capture.branches import unrepeatable
from anypad.capture.dims import expression
from anypad.capture.operators import operator_name
from anypad.capture.session import Session
from anypad.capture.shared_memory import MAY_COPY, contiguity
from anypad.capture.substitutes import substitute
from anypad.capture.symbolic_pads import closed_widths, from_start

_METADATA = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_floating_point"}
_METADATA |= {"is_cuda", "layout", "requires_grad", "is_nested", "is_quantized", "itemsize"}
_READINGS = {"item": lambda x: x, "__bool__": bool, "__int__": int, "__index__": int}
_TAKE_SIZES = {
    *("pad", "constant_pad_nd", "__getitem__", "narrow", "view", "reshape", "expand", "repeat"),
    "__setitem__",
    *("zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "arange", "unfold", "roll"),
}


def _selects_nothing(index: Any) -> bool:
    is_mask = isinstance(index, torch.Tensor) and index.dtype is torch.bool
    return is_mask and constant_data.only_value(index) is False


class Operators(TorchFunctionMode):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        session, name, kwargs = self._session, operator_name(func), dict(kwargs or {})
        if torch.compiler.is_dynamo_compiling() or name in _METADATA or name.startswith("sym_"):
            return func(*args, **kwargs)
        scalars = session.scalars
        if name in _READINGS and not args[0].is_floating_point():
            number = scalars.value(args[0])
            if number is None and session.arm is None:
                number = constant_data.only_value(args[0])
            if number is not None:
                session.change()
                return _READINGS[name](number)
        if any(isinstance(x, unrepeatable.Unrepeatable) for x in (*args, *kwargs.values())):
            unrepeatable.announce()
        follows = scalars.follows(name, args, kwargs)
        if session.arm is not None and not follows:
            return session.arm.run(name, args, kwargs)
        if name == "__setitem__" and _selects_nothing(args[1]):
            return None
        own = substitute(session.sizes, name, args, kwargs)
        func = own or func
        if name in _TAKE_SIZES and own is None:
            args, kwargs = self._with_sizes(name, args, kwargs)
        wrapping = self._wrapping(*args, **kwargs) if name == "pad" else None
        if wrapping:
            func, args, kwargs = pad, (args[0], wrapping, "wrap"), {}
        session.aliasing.read((args, kwargs))
        if name in VIEW_OR_COPY and args:
            args = (self._alike_at_every_size(args[0]), *args[1:])
        result = self._run(name, func, args, kwargs)
        if name == "contiguous" and result is args[0] and session.guards.relied_on_layout:
            # It is contiguous in the example alone, so the program has to copy it.
            layout = {"memory_format": torch.contiguous_format, **kwargs}
            result = self._run("clone", torch.clone, args[:1], layout)
        if name in MAY_COPY and args:
            session.shared_memory.note(args[0], result)
        if hooks.is_in_place(name, kwargs):
            self._note_writes(kwargs.get("out") if "out" in kwargs else [*args, kwargs][0])
        if follows:
            scalars.follow(name, args, kwargs, result)
        return result

    def _alike_at_every_size(self, x: torch.Tensor) -> torch.Tensor:
        """A copy, if it is contiguous in the example but not always. torch would view it."""
        session, domain = self._session, self._session.sizes.domain
        contiguous = contiguity(session.sizes, x)
        if not session.sizes.knows(contiguous) or not domain.at_example(contiguous):
            return x
        line = source_lines.current_line()
        if not domain.possible(~contiguous) or line in session.banned:
            return x
        layout = {"memory_format": torch.contiguous_format}
        copy: torch.Tensor = self._run("clone", torch.clone, (x,), layout)
        session.aliasing.note(x, copy, line)
        return copy

    def _note_writes(self, targets: Any) -> None:
        for target in hooks.pytree.tree_leaves(targets):
            if isinstance(target, torch.Tensor):
                hooks.count_write(target)
                self._session.aliasing.written(target)

    def _run(self, name: str, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        with self._session.guards.inside(name, args):
            return func(*args, **kwargs)

    def _with_sizes(self, name: str, args: Sequence[Any], kwargs: Any) -> tuple[Any, Any]:
        """The arguments of an operator that takes sizes, in forms that assume the least."""
        session = self._session
        tensors = 0 if name in ("zeros", "ones", "full", "arange") else 1
        args = [*args[:tensors], *map(self._unwrapped, args[tensors:])]
        kwargs = {key: self._unwrapped(value) for key, value in kwargs.items()}
        if "pad" in name and len(args) > 1:
            floats = any(
                isinstance(w, torch.SymInt) and session.sizes.read(w) != expression(w)
                for w in args[1]
            )
            if floats or session.changed:
                session.change()
                args[1] = closed_widths(session.sizes, args[0], args[1])
        elif name in ("__getitem__", "__setitem__"):
            args[1] = self._with_known_signs(args[0], args[1])
        return args, kwargs

    def _unwrapped(self, value: Any) -> Any:
        """The value, with each 0-d tensor that holds a known size replaced by that size."""
        if type(value) in (list, tuple):
            return type(value)(map(self._unwrapped, value))
        if isinstance(value, slice):
            return slice(*self._unwrapped([value.start, value.stop, value.step]))
        size = self._session.scalars.integer(value) if isinstance(value, torch.Tensor) else None
        if size is None:
            return value
        self._session.change()
        return size

    def _with_known_signs(self, x: torch.Tensor, index: Any) -> Any:
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(isinstance(i, slice | int | torch.SymInt | None) or i is ... for i in items):
            return index
        axis, sizes = 0, self._session.sizes
        for i, item in enumerate(items):
            if isinstance(item, slice) and axis < x.ndim:
                start, stop = (from_start(sizes, i, x.shape[axis]) for i in (item.start, item.stop))
                items[i] = slice(start, stop, item.step)
            if item is ...:
                axis = x.ndim - sum(each is not None for each in items[i + 1 :])
            elif item is not None:
                axis += 1
        return tuple(items) if isinstance(index, tuple) else items[0]

    def _wrapping(self, input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
        """The widths of a circular pad for which torch would branch on whether each is 0."""
        sizes = self._session.sizes
        widths = [sizes.read(width) for width in pad if isinstance(width, torch.SymInt)]
        if mode != "circular" or all(sizes.domain.proves(width > 0) for width in widths):
            return None
        if not all(sizes.domain.proves(sizes.read(width) >= 0) for width in pad):
            return None
        self._session.change()
        return {input.ndim - 1 - i // 2: (pad[i], pad[i + 1]) for i in range(0, len(pad), 2)}
