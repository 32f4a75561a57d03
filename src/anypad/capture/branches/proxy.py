"""Stand-ins for the tensors of an arm. They record pads and crops, and refuse all else.

No operator runs, so an arm may be invalid at the example's size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import sympy
import torch

from anypad.capture import hooks
from anypad.capture.branches.paths import Path, Refused
from anypad.capture.hooks import Expr
from anypad.compat.torch import MODES
from anypad.core.spec import Mode

ZERO = sympy.Integer(0)


@dataclass(frozen=True)
class Step:
    axis: int
    before: Expr
    after: Expr
    mode: Mode = "constant"
    fill: Any = None
    """None if the step only crops or copies."""


@dataclass(eq=False)
class Pending:
    """A tensor after some steps or, with no `origin`, a block of one value."""

    arm: "Arm"
    origin: torch.Tensor | None
    start: tuple[Expr, ...]
    dtype: torch.dtype
    device: torch.device
    order: tuple[int | None, ...]
    """The origin's axis for each of its own. None for one that was inserted."""
    steps: tuple[Step, ...] = ()
    fill: Any = None
    twist: tuple[str, int, Expr] | None = None
    """A flip or a repeat, with its axis and length. Only `cat` can make a border of it."""
    derived_from: bool = False
    derived: bool = False
    """It may be a view of another, which a write to it would have to change too."""
    writes: int = 0

    @property
    def lengths(self) -> list[Expr]:
        own = list(self.start)
        for step in self.steps:
            own[step.axis] += step.before + step.after
        lengths = [sympy.Integer(1) if axis is None else own[axis] for axis in self.order]
        if self.twist:
            lengths[self.twist[1]] = self.twist[2]
        return lengths

    @property
    def shape(self) -> torch.Size:
        return torch.Size([self.arm.path.sizes.number(length) for length in self.lengths])

    @property
    def ndim(self) -> int:
        return len(self.order)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> Any:
        return math.prod(self.shape)

    def but(self, **changes: Any) -> "Pending":
        if self.twist:
            raise Refused("it works on a flipped or repeated tensor")
        self.derived_from = True
        return replace(self, derived_from=False, derived=True, **changes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not (hasattr(torch.Tensor, name) or hasattr(self.origin, name)):
            raise AttributeError(name)
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return self.device.type == name.removeprefix("is_")
        if not callable(getattr(torch.Tensor, name, None)):
            raise Refused(f"an arm reads {name}")
        return partial(self._method, name)

    def __mul__(self, other: Any) -> Any:
        return self._method("mul", other)

    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.arm.run(name, (self, *args), kwargs)

    def __getitem__(self, index: Any) -> Any:
        return self._method("__getitem__", index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._method("__setitem__", index, value)

    def __eq__(self, other: object) -> bool:
        raise Refused("it depends on the data")

    def __bool__(self) -> bool:
        raise Refused("it depends on the data")

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """Lets torch's functions take it. The capture's mode sees the call first."""
        raise Refused("it does other work")


class Arm:
    """torch's operators on one path."""

    def __init__(self, path: Path, size: Callable[[Any], Expr]) -> None:
        self.path, self._size = path, size

    def run(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name in _CASTS and len(args) == 1 and not kwargs:
            name, args = "to", (*args, getattr(torch, name))
        if (method := getattr(self, f"op_{_SAME.get(name, name)}", None)) is None:
            raise Refused(f"an arm calls {name}")
        if "input" in kwargs:
            args = (kwargs.pop("input"), *args)
        if args and isinstance(args[0], torch.Tensor):
            args = (self.of(args[0]), *args[1:])
        return method(*args, **kwargs)

    def of(self, x: Any) -> Pending:
        if isinstance(x, Pending):
            return x
        lengths = tuple(map(self._size, x.shape))
        order, writes = tuple(range(x.ndim)), hooks.writes_to(x)
        return Pending(self, x, lengths, x.dtype, x.device, order, writes=writes)

    def _step(self, x: Pending, step: Step) -> Pending:
        """`step.axis` is one of `x`'s own."""
        if step.before == step.after == 0:
            return x
        axis, proves = x.order[step.axis], self.path.proves
        copies = step.mode != "constant"
        if axis is None or (copies and not proves((step.before >= 0) & (step.after >= 0))):
            raise Refused("an arm pads in a way that has no one form")
        if x.origin is None and not copies and step.fill not in (None, x.fill):
            raise Refused("an arm pads a block of another value")
        step, steps = replace(step, axis=axis), x.steps
        if steps and self._add_up(steps[-1], step):
            *earlier, last = steps
            step = replace(step, before=last.before + step.before, after=last.after + step.after)
            steps = tuple(earlier)
        return x.but(steps=(*steps, step))

    def _add_up(self, first: Step, second: Step) -> bool:
        if (first.axis, first.mode, first.fill) != (second.axis, second.mode, second.fill):
            return False
        if first.mode == "constant" and first.fill is None:
            return True
        grows = (first.before >= 0) & (first.after >= 0)
        grows &= (second.before >= 0) & (second.after >= 0)
        return first.mode in ("constant", "edge") and self.path.proves(grows)

    def op_pad(self, x: Pending, pad: Any, mode: str = "constant", value: Any = None) -> Pending:
        fill = (value or 0) if mode == "constant" else None
        if not isinstance(value, int | float | None) or len(pad) % 2 or len(pad) > 2 * x.ndim:
            raise Refused("an arm pads in a way that has no one form")
        for i in range(0, len(pad), 2):
            before, after = self._size(pad[i]), self._size(pad[i + 1])
            x = self._step(x, Step(x.ndim - 1 - i // 2, before, after, MODES[mode], fill))
        return x

    def op_constant_pad_nd(self, x: Pending, pad: Any, value: Any = 0) -> Pending:
        return self.op_pad(x, pad, "constant", value)

    def _position(self, index: Any, length: Expr, default: Expr) -> Expr:
        """A bound of a slice, as Python clamps it."""
        if index is None:
            return default
        place, decide = self._size(index), self.path.decide
        place = place + length if decide(place < 0) else place
        return ZERO if decide(place < 0) else length if decide(place > length) else place

    def _crops(self, x: Pending, index: Any) -> list[Step | None]:
        """A step for each axis of the result, and None for one that is inserted."""
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(item is None or item is ... or isinstance(item, slice) for item in items):
            raise Refused("an arm picks elements")
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * (x.ndim - sum(isinstance(i, slice) for i in items))
        steps: list[Step | None] = []
        lengths = iter(x.lengths)
        for axis, item in enumerate(items):
            if item is None:
                steps.append(None)
                continue
            if item.step not in (None, 1):
                raise Refused("an arm picks elements")
            start = self._position(item.start, length := next(lengths), ZERO)
            stop = self._position(item.stop, length, length)
            stop = start if self.path.decide(stop < start) else stop
            steps.append(Step(axis, -start, stop - length))
        return steps

    def op___getitem__(self, x: Pending, index: Any) -> Pending:
        items = list(index) if isinstance(index, tuple) else [index]
        if x.twist and x.twist[0] == "flip" and not any(item is None for item in items):
            return self._crop_of_flipped(x, x.twist[1], index)
        if len(items) > 1 and items[0] is ... and type(items[-1]) is int and items[-1] in (0, -1):
            return self._end(self.op___getitem__(x, (*items[:-1], slice(None))), items[-1])
        x, steps = x.but(), self._crops(x, index)
        for axis, step in enumerate(steps):
            x = self._inserted(x, axis) if step is None else self._step(x, step)
        return x

    def _crop_of_flipped(self, x: Pending, flipped: int, index: Any) -> Pending:
        steps, x = self._crops(x, index), replace(x, twist=None)
        for step in filter(None, steps):
            mirrored = replace(step, before=step.after, after=step.before)
            x = self._step(x, mirrored if step.axis == flipped else step)
        return self.op_flip(x, flipped)

    def _end(self, x: Pending, index: int) -> Pending:
        """`x[..., 0]` or `x[..., -1]`. The axis is hidden until one is inserted again."""
        x = self.op_narrow(x, -1, index, 1)
        return x.but(order=x.order[:-1])

    def op_arange(self, end: Any, dtype: Any = torch.int64, device: Any = None) -> Pending:
        """Only `index_select` can use it."""
        block = self._block([length := self._size(end)], 0, dtype, device or "cpu")
        return replace(block, fill=None, twist=("range", 0, length))

    def op_index_select(self, x: Pending, dim: int, index: Any) -> Pending:
        if not (isinstance(index, Pending) and index.twist and index.twist[0] == "range"):
            raise Refused("an arm picks elements")
        return self.op_narrow(x, dim, 0, index.twist[2])

    def op___setitem__(self, block: Pending, index: Any, value: Any) -> None:
        """`block[..., :n] = x` makes the block a padded `x`."""
        x, steps = self.of(value), self._crops(block, index)
        if not _is_own_block(block) or x.dtype != block.dtype:
            raise Refused("an arm writes into a tensor")
        for step, room, length in zip(steps, block.lengths, x.lengths, strict=True):
            if step is None or not self.path.proves(
                sympy.Eq(room + step.before + step.after, length)
            ):
                raise Refused("an arm writes into a tensor")
            x = self._step(x, Step(step.axis, -step.before, -step.after, fill=block.fill))
        vars(block).update(vars(x.but()))

    def op_narrow(self, x: Pending, dim: int, start: Any, length: Any) -> Pending:
        whole, first = x.lengths[dim], self._size(start)
        first = first + whole if self.path.decide(first < 0) else first
        after = first + self._size(length) - whole
        if not self.path.proves((first >= 0) & (after <= 0)):
            raise Refused("an arm crops past the end")
        return self._step(x, Step(dim % x.ndim, -first, after))

    def op_cat(self, tensors: Sequence[Any], dim: int = 0, axis: int | None = None) -> Pending:
        parts = [self.of(part) for part in tensors]
        dim = (dim if axis is None else axis) % parts[0].ndim
        for i, x in enumerate(parts):
            if x.origin is None or x.twist or i > 1 or len(parts) - i > 2:
                continue
            steps = [self._border(x, part, dim, j > i) for j, part in enumerate(parts) if j != i]
            borders = [step for step in steps if step is not None]
            if len(borders) < len(steps):
                continue
            # A copied border reads `x` as it was, so two must be one step, and a fill goes last.
            copied = [step for step in borders if step.mode != "constant"]
            if len(copied) == 2 and copied[0].mode == copied[1].mode:
                borders = [replace(copied[0], after=copied[1].after)]
            elif len(copied) == 2:
                break
            for step in sorted(borders, key=lambda step: step.mode == "constant"):
                x = self._step(x, step)
            return x
        raise Refused("an arm joins other data")

    def _border(self, x: Pending, part: Pending, dim: int, behind: bool) -> Step | None:
        """The pad of `x` that puts `part` on one side, if there is one."""
        width, whole, proves = part.lengths[dim], x.lengths[dim], self.path.proves
        widths = (ZERO, width) if behind else (width, ZERO)
        pairs = [
            pair for i, pair in enumerate(zip(x.lengths, part.lengths, strict=True)) if i != dim
        ]
        if part.dtype != x.dtype or not all(proves(sympy.Eq(*pair)) for pair in pairs):
            return None
        if part.origin is None:
            return None if part.fill is None else Step(dim, *widths, fill=part.fill)
        same = part.origin is x.origin and (part.order, part.steps[: len(x.steps)]) == (
            x.order,
            x.steps,
        )
        crop, *more = part.steps[len(x.steps) :] or [Step(x.order[dim] or 0, ZERO, ZERO)]
        how, axis, _ = part.twist or ("", dim, None)
        if (
            not same
            or more
            or crop != Step(x.order[dim] or 0, crop.before, crop.after)
            or axis != dim
        ):
            return None
        near, far = (-crop.after, -crop.before) if behind else (-crop.before, -crop.after)
        fits: dict[Mode, Expr] = {
            "edge": sympy.And(how != "flip", sympy.Eq(near, 0), sympy.Eq(far, whole - 1)),
            "symmetric": sympy.And(how == "flip", sympy.Eq(near, 0)),
            "reflect": sympy.And(how == "flip", sympy.Eq(near, 1)),
            "wrap": sympy.And(how == "", sympy.Eq(far, 0)),
        }
        return next((Step(dim, *widths, mode) for mode, fit in fits.items() if proves(fit)), None)

    def op_flip(self, x: Pending, dims: Any) -> Pending:
        (dim,) = _listed([dims])
        return x.but(twist=("flip", dim % x.ndim, x.lengths[dim]))

    def op_expand(self, x: Pending, *size: Any) -> Pending:
        pairs = zip(x.lengths, map(self._size, _listed(size)), strict=True)
        return self._stretched(x, [old if new == -1 else new for old, new in pairs])

    def op_repeat(self, x: Pending, *repeats: Any) -> Pending:
        pairs = zip(x.lengths, map(self._size, _listed(repeats)), strict=True)
        return self._stretched(x, [old * times for old, times in pairs])

    def op_repeat_interleave(self, x: Pending, repeats: Any, dim: int) -> Pending:
        return self.op_repeat(x, [repeats if i == dim % x.ndim else 1 for i in range(x.ndim)])

    def _stretched(self, x: Pending, lengths: list[Expr]) -> Pending:
        if x.origin is None:
            return self._block(lengths, x.fill, x.dtype, x.device)
        grown = [
            i for i, pair in enumerate(zip(x.lengths, lengths, strict=True)) if len({*pair}) > 1
        ]
        if len(grown) > 1 or not all(self.path.proves(sympy.Eq(x.lengths[i], 1)) for i in grown):
            raise Refused("an arm repeats data")
        return x.but(twist=("repeat", grown[0], lengths[grown[0]])) if grown else x

    def op_permute(self, x: Pending, *dims: Any) -> Pending:
        return x.but(order=tuple(x.order[dim] for dim in _listed(dims)))

    def op_transpose(self, x: Pending, dim0: int, dim1: int) -> Pending:
        dims = list(range(x.ndim))
        dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
        return self.op_permute(x, dims)

    def op_unsqueeze(self, x: Pending, dim: int) -> Pending:
        return self._inserted(x, dim % (x.ndim + 1))

    def _inserted(self, x: Pending, dim: int) -> Pending:
        hidden = min({*range(len(x.start))} - {*x.order}, default=None)
        return x.but(order=(*x.order[:dim], hidden, *x.order[dim:]))

    def op_view(self, x: Pending, *shape: Any) -> Pending:
        """It may insert axes of length 1, and take them out again."""
        own = [pair for pair in zip(x.order, x.lengths, strict=True) if pair[0] is not None]
        order: list[int | None] = []
        for length in map(self._size, _listed(shape)):
            kept = bool(own) and (length == -1 or self.path.proves(sympy.Eq(length, own[0][1])))
            if not kept and length != 1:
                raise Refused("an arm reshapes a tensor")
            order.append(own.pop(0)[0] if kept else None)
        if own:
            raise Refused("an arm reshapes a tensor")
        return x.but(order=tuple(order))

    def op_squeeze(self, x: Pending, dim: int) -> Pending:
        if x.order[dim] is not None:
            raise Refused("an arm calls squeeze")
        return x.but(order=tuple(a for i, a in enumerate(x.order) if i != dim % x.ndim))

    def op_contiguous(self, x: Pending) -> Pending:
        return x

    def op_clone(self, x: Pending) -> Pending:
        if not x.steps and x.origin is not None:
            raise Refused("an arm calls clone")
        return x.but()

    def op_to(self, x: Pending, *targets: Any, **options: Any) -> Pending:
        dtype, device = x.dtype, x.device
        for target in (*targets, *options.values()):
            if isinstance(target, torch.Tensor | Pending):
                dtype, device = target.dtype, target.device
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                device = torch.device(target)
        if (dtype, device) == (x.dtype, x.device):
            return x
        if x.origin is not None or x.fill not in (0, 1):
            raise Refused("an arm casts data")
        return self._block(x.lengths, x.fill, dtype, device)

    def op_type(self, x: Pending, dtype: Any = None) -> Any:
        if isinstance(dtype, torch.dtype):
            return self.op_to(x, dtype)
        name = _TYPE_NAMES.get(x.dtype) if x.device.type == "cpu" else None
        if name is None or dtype not in (None, *_TYPE_NAMES.values()):
            raise Refused("an arm casts data")
        return self.op_to(x, *(t for t, n in _TYPE_NAMES.items() if n == dtype)) if dtype else name

    def op_mul(self, x: Pending, other: Any) -> Pending:
        exact = {torch.float32: (int, float), torch.float64: (int, float), torch.int64: (int,)}
        if x.origin is not None or x.fill != 1 or type(other) not in exact.get(x.dtype, ()):
            raise Refused("an arm calls mul")
        return self._block(x.lengths, other, x.dtype, x.device)

    def op_fill_(self, x: Pending, value: Any) -> Pending:
        if not _is_own_block(x):
            raise Refused("an arm writes into a tensor")
        x.fill = self._block(x.lengths, value, x.dtype, x.device).fill
        return x

    def op_zero_(self, x: Pending) -> Pending:
        return self.op_fill_(x, 0)

    def _block(self, lengths: Sequence[Expr], fill: Any, dtype: Any, device: Any) -> Pending:
        if not isinstance(fill, int | float):
            raise Refused("an arm fills with a value that is not known")
        if not dtype.is_floating_point and abs(fill) > 2**53:
            raise Refused("torch's pad would round its fill")
        order = tuple(range(len(lengths)))
        return Pending(self, None, tuple(lengths), dtype, torch.device(device), order, fill=fill)

    def op_full(self, size: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Pending:
        plain = {bool: torch.bool, int: torch.int64}.get(
            type(fill_value), torch.get_default_dtype()
        )
        return self._block(list(map(self._size, size)), fill_value, dtype or plain, device or "cpu")

    def op_new_full(self, x: Pending, size: Any, fill_value: Any, **options: Any) -> Pending:
        return self.op_full(size, fill_value, **{"dtype": x.dtype, "device": x.device, **options})

    def op_full_like(self, x: Pending, fill_value: Any, **options: Any) -> Pending:
        return self.op_new_full(x, x.lengths, fill_value, **options)

    def op_zeros(self, *lengths: Any, size: Any = None, **options: Any) -> Pending:
        return self.op_full(size or _listed(lengths), 0.0, **options)

    def op_ones(self, *lengths: Any, size: Any = None, **options: Any) -> Pending:
        return self.op_full(size or _listed(lengths), 1.0, **options)

    def op_new_zeros(self, x: Pending, *lengths: Any, size: Any = None, **options: Any) -> Pending:
        return self.op_new_full(x, size or _listed(lengths), 0, **options)

    def op_new_ones(self, x: Pending, *lengths: Any, size: Any = None, **options: Any) -> Pending:
        return self.op_new_full(x, size or _listed(lengths), 1, **options)

    def op_zeros_like(self, x: Pending, **options: Any) -> Pending:
        return self.op_full_like(x, 0, **options)

    def op_ones_like(self, x: Pending, **options: Any) -> Pending:
        return self.op_full_like(x, 1, **options)


_SAME = {
    **{"concat": "cat", "concatenate": "cat", "type_as": "to", "swapaxes": "transpose"},
    **{"reshape": "view", "empty": "zeros", "new_empty": "new_zeros", "empty_like": "zeros_like"},
}
_CASTS = ("long", "int", "bool", "half", "float", "double")
_TYPE_NAMES = {torch.float32: "torch.FloatTensor", torch.int64: "torch.LongTensor"}


def _is_own_block(x: Pending) -> bool:
    """Whether it is a block of one value, whose memory nothing else shares."""
    return x.origin is None and not (x.derived or x.derived_from or x.twist)


def _listed(values: Sequence[Any]) -> Sequence[Any]:
    """torch takes several sizes, or one sequence of them."""
    return values[0] if len(values) == 1 and isinstance(values[0], list | tuple) else values
