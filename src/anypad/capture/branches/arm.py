"""What each of torch's operators does to a proxy. An operator that is not here is refused."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch

from anypad.capture import hooks
from anypad.capture.branches.paths import Path, Refused
from anypad.capture.branches.proxy import ROLL, ZERO, Border, Proxy, Resize, Step
from anypad.capture.hooks import Expr
from anypad.compat.torch import MODES
from anypad.core.spec import Mode


class Arm:
    """torch's operators on one path. The method `op_NAME` stands for the operator `NAME`."""

    def __init__(self, path: Path, size: Callable[[Any], Expr]) -> None:
        self.path, self._size = path, size

    def run(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name in _CASTS and len(args) == 1 and not kwargs:
            name, args = "to", (*args, getattr(torch, name))
        method = getattr(self, f"op_{_OTHER_NAMES.get(name, name)}", None)
        if method is None:
            raise Refused(f"an arm calls {name}")
        if "input" in kwargs:
            args = (kwargs.pop("input"), *args)
        if args and isinstance(args[0], torch.Tensor):
            args = (self.of(args[0]), *args[1:])
        return method(*args, **kwargs)

    def of(self, x: Any) -> Proxy:
        if isinstance(x, Proxy):
            return x
        lengths = tuple(map(self._size, x.shape))
        order, writes = tuple(range(x.ndim)), hooks.writes_to(x)
        return Proxy(self, x, lengths, x.dtype, x.device, order, writes=writes)

    def _step(self, x: Proxy, step: Step) -> Proxy:
        """`step.axis` is one of `x`'s own."""
        if step.before == step.after == 0:
            return x
        axis, proves = x.order[step.axis], self.path.proves
        copies = step.mode not in ("constant", ROLL) and not isinstance(step.mode, Resize)
        if axis is None or (copies and not proves((step.before >= 0) & (step.after >= 0))):
            raise Refused("an arm pads in a way that cannot be merged")
        if x.origin is None and not copies and step.fill not in (None, x.fill):
            raise Refused("an arm pads a block of another value")
        step, steps = replace(step, axis=axis), x.steps
        if steps and self._add_up(steps[-1], step):
            *earlier, last = steps
            step = replace(step, before=last.before + step.before, after=last.after + step.after)
            steps = tuple(earlier)
        return x.but(steps=(*steps, step))

    def _add_up(self, first: Step, second: Step) -> bool:
        """Whether two steps in a row are one step, with the sum of their widths."""
        if (first.axis, first.mode, first.fill) != (second.axis, second.mode, second.fill):
            return False
        if first.mode == "constant" and first.fill is None:
            return True
        grows = (first.before >= 0) & (first.after >= 0)
        grows &= (second.before >= 0) & (second.after >= 0)
        return first.mode in ("constant", "edge") and self.path.proves(grows)

    def op_pad(self, x: Proxy, pad: Any, mode: str = "constant", value: Any = None) -> Proxy:
        fill = None
        if mode == "constant":
            fill = 0 if value is None else value
        if not isinstance(value, int | float | None) or len(pad) % 2 or len(pad) > 2 * x.ndim:
            raise Refused("an arm pads in a way that cannot be merged")
        for i in range(0, len(pad), 2):
            before, after = self._size(pad[i]), self._size(pad[i + 1])
            x = self._step(x, Step(x.ndim - 1 - i // 2, before, after, MODES[mode], fill))
        return x.but(copied=True)

    def op_roll(self, x: Proxy, shifts: Any, dims: Any = ()) -> Proxy:
        if x.origin is None or dims in ((), [], None):
            raise Refused("an arm calls roll")
        for shift, dim in zip(_listed([shifts]), _listed([dims]), strict=True):
            x = self._step(x, Step(dim % x.ndim, self._size(shift), -self._size(shift), ROLL))
        return x.but(copied=True)

    def op_interpolate(
        self,
        x: Proxy,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        antialias: bool = False,
    ) -> Proxy:
        """A path that skips it gets a resize to the size that its tensor already has."""
        lengths = size if isinstance(size, list | tuple) else [size] * (x.ndim - 2)
        is_plain = x.origin is not None and x.order == tuple(range(x.ndim))
        by_size = size is not None and scale_factor is None and not recompute_scale_factor
        if not (is_plain and by_size and mode in _RESIZES and len(lengths) == x.ndim - 2):
            raise Refused("an arm calls interpolate")
        for axis, length in enumerate(lengths, 2):
            growth = self._size(length) - x.lengths[axis]
            x = self._step(x, Step(axis, ZERO, growth, Resize(mode, align_corners, antialias)))
        return x.but(copied=True)

    def op_constant_pad_nd(self, x: Proxy, pad: Any, value: Any = 0) -> Proxy:
        return self.op_pad(x, pad, "constant", value)

    def _position(self, index: Any, length: Expr, default: Expr) -> Expr:
        """A bound of a slice, as Python clamps it."""
        if index is None:
            return default
        place, decide = self._size(index), self.path.decide
        if decide(place < 0):
            place += length
        if decide(place < 0):
            return ZERO
        return length if decide(place > length) else place

    def _crops(self, x: Proxy, index: Any) -> list[Step | None]:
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
            length = next(lengths)
            start = self._position(item.start, length, ZERO)
            stop = self._position(item.stop, length, length)
            stop = start if self.path.decide(stop < start) else stop
            steps.append(Step(axis, -start, stop - length))
        return steps

    def op___getitem__(self, x: Proxy, index: Any) -> Proxy:
        items = list(index) if isinstance(index, tuple) else [index]
        if x.border and x.border.kind == "flip" and not any(item is None for item in items):
            return self._crop_of_flipped(x, x.border.axis, index)
        if len(items) > 1 and items[0] is ... and type(items[-1]) is int and items[-1] in (0, -1):
            return self._end(self.op___getitem__(x, (*items[:-1], slice(None))), items[-1])
        x, steps = x.but(), self._crops(x, index)
        for axis, step in enumerate(steps):
            x = self._inserted(x, axis) if step is None else self._step(x, step)
        return x

    def _crop_of_flipped(self, x: Proxy, flipped: int, index: Any) -> Proxy:
        steps, x = self._crops(x, index), replace(x, border=None)
        for step in filter(None, steps):
            mirrored = replace(step, before=step.after, after=step.before)
            x = self._step(x, mirrored if step.axis == flipped else step)
        return self.op_flip(x, flipped)

    def _end(self, x: Proxy, index: int) -> Proxy:
        """`x[..., 0]` or `x[..., -1]`. The axis is hidden until one is inserted again."""
        x = self.op_narrow(x, -1, index, 1)
        return x.but(order=x.order[:-1])

    def op_arange(self, end: Any, dtype: Any = torch.int64, device: Any = None) -> Proxy:
        """Record a range of indices, which only `index_select` can use."""
        length = self._size(end)
        block = self._block([length], 0, dtype, device or "cpu")
        return replace(block, fill=None, border=Border("range", 0, length))

    def op_index_select(self, x: Proxy, dim: int, index: Any) -> Proxy:
        if not (isinstance(index, Proxy) and index.border and index.border.kind == "range"):
            raise Refused("an arm picks elements")
        return self.op_narrow(x, dim, 0, index.border.length).but(copied=True)

    def op___setitem__(self, block: Proxy, index: Any, value: Any) -> None:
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
        vars(block).update(vars(x.but(copied=True)))

    def op_narrow(self, x: Proxy, dim: int, start: Any, length: Any) -> Proxy:
        whole, first = x.lengths[dim], self._size(start)
        first = first + whole if self.path.decide(first < 0) else first
        after = first + self._size(length) - whole
        if not self.path.proves((first >= 0) & (after <= 0)):
            raise Refused("an arm crops past the end")
        return self._step(x, Step(dim % x.ndim, -first, after))

    def op_cat(self, tensors: Sequence[Any], dim: int = 0, axis: int | None = None) -> Proxy:
        parts = [self.of(part) for part in tensors]
        dim = (dim if axis is None else axis) % parts[0].ndim
        for i, x in enumerate(parts):
            if x.origin is None or x.border or i > 1 or len(parts) - i > 2:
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
            return x.but(copied=True)
        raise Refused("an arm joins other data")

    def _border(self, x: Proxy, part: Proxy, dim: int, behind: bool) -> Step | None:
        """The pad of `x` that puts `part` on one side, if there is one."""
        width, whole, proves = part.lengths[dim], x.lengths[dim], self.path.proves
        widths = (ZERO, width) if behind else (width, ZERO)
        pairs = list(zip(x.lengths, part.lengths, strict=True))
        del pairs[dim]
        if part.dtype != x.dtype or not all(proves(sympy.Eq(*pair)) for pair in pairs):
            return None
        if part.origin is None:
            return None if part.fill is None else Step(dim, *widths, fill=part.fill)
        # Otherwise it must be `x` with at most one crop of this axis, and perhaps flipped.
        shared_steps, own_steps = part.steps[: len(x.steps)], part.steps[len(x.steps) :]
        if part.origin is not x.origin or part.order != x.order or shared_steps != x.steps:
            return None
        no_crop = Step(x.order[dim] or 0, ZERO, ZERO)
        crop = own_steps[0] if own_steps else no_crop
        how, axis, _ = part.border or ("", dim, None)
        if len(own_steps) > 1 or replace(crop, before=ZERO, after=ZERO) != no_crop or axis != dim:
            return None
        # How much is cropped on the side of the border, and on the other side.
        near, far = (-crop.after, -crop.before) if behind else (-crop.before, -crop.after)
        fits: dict[Mode, Expr] = {
            "edge": sympy.And(how != "flip", sympy.Eq(near, 0), sympy.Eq(far, whole - 1)),
            "symmetric": sympy.And(how == "flip", sympy.Eq(near, 0)),
            "reflect": sympy.And(how == "flip", sympy.Eq(near, 1)),
            "wrap": sympy.And(how == "", sympy.Eq(far, 0)),
        }
        return next((Step(dim, *widths, mode) for mode, fit in fits.items() if proves(fit)), None)

    def op_flip(self, x: Proxy, dims: Any) -> Proxy:
        (dim,) = _listed([dims])
        return x.but(border=Border("flip", dim % x.ndim, x.lengths[dim]))

    def op_expand(self, x: Proxy, *size: Any) -> Proxy:
        pairs = zip(x.lengths, map(self._size, _listed(size)), strict=True)
        return self._stretched(x, [old if new == -1 else new for old, new in pairs])

    def op_repeat(self, x: Proxy, *repeats: Any) -> Proxy:
        pairs = zip(x.lengths, map(self._size, _listed(repeats)), strict=True)
        return self._stretched(x.but(copied=True), [old * times for old, times in pairs])

    def op_repeat_interleave(self, x: Proxy, repeats: Any, dim: int) -> Proxy:
        return self.op_repeat(x, [repeats if i == dim % x.ndim else 1 for i in range(x.ndim)])

    def _stretched(self, x: Proxy, lengths: list[Expr]) -> Proxy:
        if x.origin is None:
            return self._block(lengths, x.fill, x.dtype, x.device)
        grown = [i for i, length in enumerate(lengths) if length != x.lengths[i]]
        if len(grown) > 1 or not all(self.path.proves(sympy.Eq(x.lengths[i], 1)) for i in grown):
            raise Refused("an arm repeats data")
        return x.but(border=Border("repeat", grown[0], lengths[grown[0]])) if grown else x

    def op_permute(self, x: Proxy, *dims: Any) -> Proxy:
        return x.but(order=tuple(x.order[dim] for dim in _listed(dims)))

    def op_transpose(self, x: Proxy, dim0: int, dim1: int) -> Proxy:
        dims = list(range(x.ndim))
        dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
        return self.op_permute(x, dims)

    def op_unsqueeze(self, x: Proxy, dim: int) -> Proxy:
        return self._inserted(x, dim % (x.ndim + 1))

    def _inserted(self, x: Proxy, dim: int) -> Proxy:
        hidden = min({*range(len(x.start))} - {*x.order}, default=None)
        return x.but(order=(*x.order[:dim], hidden, *x.order[dim:]))

    def op_view(self, x: Proxy, *shape: Any) -> Proxy:
        """Record a view, which may only insert axes of length 1 and take them out again."""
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

    def op_squeeze(self, x: Proxy, dim: int) -> Proxy:
        if x.order[dim] is not None:
            raise Refused("an arm calls squeeze")
        return x.but(order=tuple(a for i, a in enumerate(x.order) if i != dim % x.ndim))

    def op_contiguous(self, x: Proxy) -> Proxy:
        return x

    def op_clone(self, x: Proxy) -> Proxy:
        if not x.steps and x.origin is not None:
            raise Refused("an arm calls clone")
        return x.but(copied=True)

    def op_to(self, x: Proxy, *targets: Any, **options: Any) -> Proxy:
        if options.get("copy"):
            raise Refused("an arm calls clone")
        dtype, device = x.dtype, x.device
        for target in (*targets, *options.values()):
            if isinstance(target, torch.Tensor | Proxy):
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

    def op_type(self, x: Proxy, dtype: Any = None) -> Any:
        if isinstance(dtype, torch.dtype):
            return self.op_to(x, dtype)
        name = _TYPE_NAMES.get(x.dtype) if x.device.type == "cpu" else None
        if name is None or dtype not in (None, *_TYPE_NAMES.values()):
            raise Refused("an arm casts data")
        if dtype is None:
            return name
        return self.op_to(x, *(kind for kind, named in _TYPE_NAMES.items() if named == dtype))

    def op_mul(self, x: Proxy, other: Any) -> Proxy:
        exact = {torch.float32: (int, float), torch.float64: (int, float), torch.int64: (int,)}
        if x.origin is not None or x.fill != 1 or type(other) not in exact.get(x.dtype, ()):
            raise Refused("an arm calls mul")
        return self._block(x.lengths, other, x.dtype, x.device)

    def op_fill_(self, x: Proxy, value: Any) -> Proxy:
        if not _is_own_block(x):
            raise Refused("an arm writes into a tensor")
        x.fill = self._block(x.lengths, value, x.dtype, x.device).fill
        return x

    def op_zero_(self, x: Proxy) -> Proxy:
        return self.op_fill_(x, 0)

    def _block(self, lengths: Sequence[Expr], fill: Any, dtype: Any, device: Any) -> Proxy:
        if not isinstance(fill, int | float):
            raise Refused("an arm fills with a value that is not known")
        if not dtype.is_floating_point and abs(fill) > 2**53:
            raise Refused("torch's pad would round its fill")
        order = tuple(range(len(lengths)))
        return Proxy(self, None, tuple(lengths), dtype, torch.device(device), order, fill=fill)

    def op_full(self, size: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Proxy:
        dtypes = {bool: torch.bool, int: torch.int64}
        dtype = dtype or dtypes.get(type(fill_value), torch.get_default_dtype())
        return self._block(list(map(self._size, size)), fill_value, dtype, device or "cpu")

    def op_new_full(self, x: Proxy, size: Any, fill_value: Any, **options: Any) -> Proxy:
        return self.op_full(size, fill_value, **{"dtype": x.dtype, "device": x.device, **options})

    def op_full_like(self, x: Proxy, fill_value: Any, **options: Any) -> Proxy:
        return self.op_new_full(x, x.lengths, fill_value, **options)

    def op_zeros(self, *lengths: Any, size: Any = None, **options: Any) -> Proxy:
        return self.op_full(size or _listed(lengths), 0.0, **options)

    def op_ones(self, *lengths: Any, size: Any = None, **options: Any) -> Proxy:
        return self.op_full(size or _listed(lengths), 1.0, **options)

    def op_new_zeros(self, x: Proxy, *lengths: Any, size: Any = None, **options: Any) -> Proxy:
        return self.op_new_full(x, size or _listed(lengths), 0, **options)

    def op_new_ones(self, x: Proxy, *lengths: Any, size: Any = None, **options: Any) -> Proxy:
        return self.op_new_full(x, size or _listed(lengths), 1, **options)

    def op_zeros_like(self, x: Proxy, **options: Any) -> Proxy:
        return self.op_full_like(x, 0, **options)

    def op_ones_like(self, x: Proxy, **options: Any) -> Proxy:
        return self.op_full_like(x, 1, **options)


_OTHER_NAMES = {
    "concat": "cat",
    "concatenate": "cat",
    "type_as": "to",
    "swapaxes": "transpose",
    "reshape": "view",
    "empty": "zeros",
    "new_empty": "new_zeros",
    "empty_like": "zeros_like",
}
_RESIZES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic")
_CASTS = ("long", "int", "bool", "half", "float", "double")
_TYPE_NAMES = {torch.float32: "torch.FloatTensor", torch.int64: "torch.LongTensor"}


def _is_own_block(x: Proxy) -> bool:
    """Whether it is a block of one value, whose memory nothing else shares."""
    return x.origin is None and not (x.derived or x.derived_from or x.border)


def _listed(values: Sequence[Any]) -> Sequence[Any]:
    """torch takes several sizes, or one sequence of them."""
    return values[0] if len(values) == 1 and isinstance(values[0], list | tuple) else values
