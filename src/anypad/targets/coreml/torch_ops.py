"""The torch operators that anypad converts itself: pads, and the arithmetic of their widths."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from anypad.capture.source_lines import user_line
from anypad.core.arguments import parse_mode
from anypad.core.errors import PadError
from anypad.core.sizes import Size
from anypad.core.spec import Mode, PadSpec, spec_of_pairs
from anypad.lowering.choose import Strategy
from anypad.lowering.target import Site
from anypad.sizes.symbols import SYMBOLS
from anypad.targets.coreml.builder import MilBuilder, lower, numpy_type, site_of
from anypad.targets.coreml.hooks import TorchNode, Var, mb, types
from anypad.targets.coreml.lengths import INT32_MAX
from anypad.targets.coreml.size_writer import Writer, index_op
from anypad.targets.coreml.sizes import Sizes, is_static, rounded
from anypad.targets.coreml.windows import window_ops

_FIXED_MODES: dict[str, Mode] = {
    "constant_pad_nd": "constant",
    "_pad_circular": "wrap",
    **{f"reflection_pad{n}d": "reflect" for n in (1, 2, 3)},
    **{f"replication_pad{n}d": "edge" for n in (1, 2, 3)},
}
# The types that are not floats, by the numbers that a torch graph gives them.
_DTYPES: dict[int, np.dtype[Any]] = {**dict.fromkeys(range(5), np.dtype("i4")), 11: np.dtype(bool)}
_INTEGERS = (torch.int16, torch.int32, torch.int64)
_ROUNDINGS = ("floor", "ceil", "trunc", "int")


@dataclass(frozen=True)
class LoweredPad:
    name: str
    source: str
    site: Site
    strategy: Strategy


class TorchOps:
    """The overrides of one conversion, and the pads that they met."""

    def __init__(self, inputs: Any) -> None:
        self.pads: list[LoweredPad] = []
        self._inputs = inputs or ()
        self._sizes: Sizes | None = None
        self._constants: dict[str, Any] = {}

    def table(self) -> dict[str, Callable[[TorchNode], None]]:
        aliases = {
            "mod": "remainder",
            "sym_max": "maximum",
            "sym_min": "minimum",
            "sym_not": "logical_not",
            "or": "logical_or",
            "alias": "clone",
        }
        return {
            **dict.fromkeys(("pad", *_FIXED_MODES), self._pad),
            **dict.fromkeys(_ROUNDINGS, self._round),
            **dict.fromkeys(("div", "floordiv", "floor_divide"), _divide),
            **dict.fromkeys(("expand", "expand_copy"), self._expand),
            **dict.fromkeys(("clamp", "clip"), _clamp),
            **{kind: _alias(stock) for kind, stock in aliases.items()},
            **dict.fromkeys(("slice", "slice_copy"), self._slice),
            **window_ops(self._zero_pad),
            "constant": self._constant,
            "full": _full,
            "sum": _sum,
            "lstm.input": lambda node: node.convert_as_traced("lstm", results=3),
            "new_ones": self._new_ones,
            "index_select": self._index_select,
            "sym_float": lambda node: node.give(mb.cast(x=node.arguments()[0], dtype="fp32")),
        }

    def _sizes_at(self, node: TorchNode) -> Sizes:
        if self._sizes is None:
            self._sizes = Sizes()
            self._sizes.declare([node.model_inputs, self._inputs])
        return self._sizes

    def _constant(self, node: TorchNode) -> None:
        # coremltools rounds a constant to fp32, and makes infinity finite. A fill needs it whole.
        self._constants[node.name] = node.constant
        node.convert_as_stock()

    def _pad(self, node: TorchNode) -> None:
        x, listed, *rest = node.arguments()
        # coremltools makes floats of some integers, such as `ones_like(ids)`. An export knows.
        if types.is_float(x.dtype) and getattr(node.meta.get("val"), "dtype", None) in _INTEGERS:
            x = mb.cast(x=x, dtype="int32")
        mode = _FIXED_MODES.get(node.kind)
        if mode is None:
            name = rest[0] if rest else node.keyword("mode") or "constant"
            mode = parse_mode(getattr(name, "val", name))
        sizes = self._sizes_at(node)
        widths = _integers(listed, sizes)
        # torch lists the last axis first, and crops first only in circular mode.
        pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
        spec = spec_of_pairs(pairs, mode, x.rank - len(pairs), crop_first=mode == "wrap")
        fill = self._fill(node, rest) if mode == "constant" else 0
        if types.is_complex(x.dtype):
            real = self._lower(node, mb.complex_real(data=x), spec, fill)
            imag = self._lower(node, mb.complex_imag(data=x), spec, getattr(fill, "imag", 0))
            node.give(mb.complex(real_data=real, imag_data=imag, name=node.name))
        else:
            node.give(self._lower(node, x, spec, fill))

    def _fill(self, node: TorchNode, rest: list[Any]) -> Any:
        position = 1 if node.kind == "pad" else 0
        var = rest[position] if len(rest) > position else node.keyword("value")
        literal = node.operands[position + 2] if len(rest) > position else None
        literal = self._constants.get(literal) if isinstance(literal, str) else literal
        if isinstance(literal, int | float):
            return literal
        if var is None:
            return 0
        return var if var.val is None else var.val.item()

    def _lower(self, node: TorchNode, x: Var, spec: PadSpec, fill: Any) -> Var:
        sizes = self._sizes_at(node)
        if isinstance(fill, int | float | complex):
            fill = _cast_fill(fill.real, numpy_type(x))
        site = site_of(x, spec, fill, sizes)
        y, strategy = lower(x, site, fill, sizes)
        source = user_line(node.meta.get("stack_trace"))
        self.pads.append(LoweredPad(node.name, source, site, strategy))
        return y

    def _zero_pad(self, node: TorchNode, x: Var, spec: PadSpec) -> Var:
        sizes, zero = self._sizes_at(node), numpy_type(x).type(0)
        return lower(x, site_of(x, spec, zero, sizes), zero, sizes)[0]

    def _round(self, node: TorchNode) -> None:
        """Python's `ceil`, `floor` and `int` give integers, and `ceil(n / 4)` needs no float."""
        x = node.arguments()[0]
        if node.kind != "int" and not isinstance(node.meta.get("val"), int | torch.SymInt):
            return node.convert_as_stock()
        if x.can_be_folded_to_const() and node.kind == "int":
            return node.give(np.int32(np.ravel(x.val)[0]))
        x = mb.squeeze(x=x) if x.rank else x
        if types.is_float(x.dtype):
            sizes = self._sizes_at(node)
            exact = sizes.numbers(x)
            if exact:
                return node.give(Writer(sizes).scalar(rounded(node.kind, exact[0])))
            x = getattr(mb, node.kind)(x=x) if node.kind in ("floor", "ceil") else x
        return node.give(mb.cast(x=x, dtype="int32"))

    def _expand(self, node: TorchNode) -> None:
        """coremltools divides the two shapes in floats, and forgets every length on the way."""
        x, lengths = node.arguments()[:2]
        sizes = self._sizes_at(node)
        wanted = _integers(lengths, sizes)
        shape = (1,) * (len(wanted) - x.rank) + sizes.shape(x)
        grown = {i: new for i, new in enumerate(wanted) if new not in (-1, shape[i])}
        # Whether a flexible axis has length 1, or a new length is -1, only the run can tell.
        if not wanted or not all(shape[i] == 1 and SYMBOLS.proves(0, n) for i, n in grown.items()):
            return node.convert_as_stock()
        if len(wanted) > x.rank:
            x = mb.expand_dims(x=x, axes=list(range(len(wanted) - x.rank)))
        # `tile` cannot make an axis empty, but a slice can.
        cut = {i: new for i, new in grown.items() if not SYMBOLS.proves(1, new)}
        builder = MilBuilder(sizes)
        x = builder.tile(x, [grown.get(i, 1) + int(i in cut) for i in range(x.rank)])
        for axis, length in cut.items():
            x = builder.slice(x, axis, 0, length)
        return node.give(x)

    def _slice(self, node: TorchNode) -> None:
        """A slice from the end of a flexible axis is written as a pad's own is."""
        x, axis, start, stop, step = _arguments(node, 5)
        ends = [end for end in (start, stop) if end is not None]
        if (
            not any(end.val is not None and end.val < 0 for end in ends)
            or not _are_integers(*ends)
            or (step is not None and step.val != 1)
            or not types.is_tensor(x.sym_type)
            or types.is_complex(x.dtype)
            or is_static(x.shape[axis.val])
        ):
            return node.convert_as_stock()
        sizes = self._sizes_at(node)
        start = 0 if start is None else sizes.integers(start)[0]
        stop = None if stop is None or stop.val == INT32_MAX else sizes.integers(stop)[0]
        return node.give(MilBuilder(sizes).slice(x, int(axis.val) % x.rank, start, stop))

    def _new_ones(self, node: TorchNode) -> None:
        """The mask of `anypad.stack` starts from one."""
        like, lengths, code = _arguments(node, 3)
        code = code or node.keyword("dtype")
        dtype = numpy_type(like) if code is None else _DTYPES.get(int(code.val), np.dtype("f4"))
        sizes = self._sizes_at(node)
        shape = Writer(sizes).vector(_integers(lengths, sizes))
        node.give(mb.fill(shape=shape, value=dtype.type(1)))

    def _index_select(self, node: TorchNode) -> None:
        x, axis, index = node.arguments()
        index = index if index.rank else mb.expand_dims(x=index, axes=[0])
        if x.dtype != types.bool:
            return node.give(MilBuilder(self._sizes_at(node)).gather(x, axis, index))
        gathered = mb.gather(x=mb.cast(x=x, dtype="int32"), indices=index, axis=axis)
        return node.give(mb.cast(x=gathered, dtype="bool"))


def _cast_fill(fill: float, dtype: np.dtype[Any]) -> Any:
    """Cast a fill as torch does. Core ML holds int64 data as int32, which may be too small."""
    if dtype.kind in "iu" and not -INT32_MAX - 1 <= fill <= INT32_MAX:
        raise PadError(f"the fill {fill} does not fit Core ML's int32; use a smaller one")
    return np.array(fill).astype(dtype)[()]


def _arguments(node: TorchNode, count: int) -> list[Any]:
    """The first `count` arguments, with None for each one that an export left out."""
    return [*node.arguments(), *[None] * count][:count]


def _integers(listed: Any, sizes: Sizes) -> list[Size]:
    """A torch list of integers: one vector if all are constants, or else a list of scalars."""
    parts = listed if isinstance(listed, list | tuple) else [listed]
    return [value for part in parts for value in sizes.integers(part)]


def _alias(kind: str) -> Callable[[TorchNode], None]:
    return lambda node: node.convert_as(kind)


def _are_integers(*operands: Var) -> bool:
    return all(operand.dtype == types.int32 for operand in operands)


def _divide(node: TorchNode) -> None:
    """A rounded quotient of integers stays an integer. coremltools makes it a float."""
    a, b, *rest = node.arguments()
    rounding = "floor"
    if node.kind == "div":
        rounding = rest[0] if rest else node.keyword("rounding_mode")
    if rounding is None or not _are_integers(a, b):
        return node.convert_as_stock()
    if getattr(rounding, "val", rounding) == "floor":
        return node.give(index_op("floordiv", a, b))
    quotient = index_op("floordiv", mb.abs(x=a), mb.abs(x=b))
    return node.give(mb.mul(x=quotient, y=mb.mul(x=mb.sign(x=a), y=mb.sign(x=b))))


def _clamp(node: TorchNode) -> None:
    """Integers stay integers. coremltools puts a float in the place of a missing limit."""
    x, low, high = _arguments(node, 3)
    limits = {"max": low or node.keyword("min"), "min": high or node.keyword("max")}
    given = {op: limit for op, limit in limits.items() if limit is not None}
    if not _are_integers(x, *given.values()):
        return node.convert_as_stock()
    for op, limit in given.items():
        x = index_op(op, x, limit)
    return node.give(x)


def _sum(node: TorchNode) -> None:
    """A sum of integers or flags is an integer. coremltools makes it a float, which fp16 rounds."""
    x, *rest = node.arguments()
    dtype = rest[-1] if len(rest) in (1, 3) and not node.meta else node.keyword("dtype")
    if types.is_float(x.dtype) or types.is_complex(x.dtype) or dtype is not None:
        return node.convert_as_stock()
    total = node.stock_result()
    return node.give(mb.cast(x=total, dtype="int32") if types.is_float(total.dtype) else total)


def _full(node: TorchNode) -> None:
    """`torch.full((), size)`, which coremltools takes only with a constant value."""
    shape, value, *rest = node.arguments()
    dtype = rest[0] if rest else node.keyword("dtype")
    is_scalar = not isinstance(shape, list) and shape.shape == (0,)
    if (
        is_scalar
        and _are_integers(value)
        and dtype is not None
        and _DTYPES.get(int(dtype.val)) == np.int32
    ):
        return node.give(value)
    return node.convert_as_stock()
