"""Import a torch program into TVM, with anypad's converters for its pads and its sizes."""

import math
from functools import cache, partial
from typing import Any

import torch
import tvm
from torch import fx
from tvm import relax

from anypad.arrays.validation import type_name
from anypad.capture.foreign_programs import read_program
from anypad.capture.hooks import named_arguments
from anypad.capture.programs import Captured
from anypad.core.errors import brief
from anypad.core.sizes import is_known
from anypad.program.integer_sizes import without_floats
from anypad.program.read_pads import PADS, PIECES, TorchPad, pads_of
from anypad.targets.tvm import hooks
from anypad.targets.tvm.hooks import Converter, Expr, TorchScope
from anypad.targets.tvm.pads import PadWriter
from anypad.targets.tvm.slices import sliced
from anypad.targets.tvm.torch_sizes import OPERATORS, ProgramSizes, name_of, scalar_tensor

_aten = torch.ops.aten
_ITEMS = ("item.default", "_local_scalar_dense.default")
# With a size as an operand of these, TVM fails, or calls back into Python at run time.
_WITH_SIZES = [
    f"{name}.{overload}"
    for name in ("add", "sub", "mul", "remainder", "eq", "ne", "lt", "le", "gt", "ge")
    for overload in ("Tensor", "Scalar")
] + ["full.default", "div.Tensor"]


def read(program: torch.export.ExportedProgram) -> Captured:
    if not isinstance(program, torch.export.ExportedProgram):
        raise TypeError(f"the program is what torch.export.export returns, not {brief(program)}")
    return read_program(program)


def imported(
    captured: Captured,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: dict[str, Any] | None = None,
    decompose: bool = True,
) -> Any:
    program = _prepared(without_floats(captured, exact_only=True).program, decompose)
    options = keep_params_as_input, unwrap_unit_return_tuple, no_bind_return_tuple
    return hooks.import_program(
        program, (*options, custom_convert_map), partial(_converters, captured)
    )


def _prepared(program: torch.export.ExportedProgram, decompose: bool) -> Any:
    """The program as TVM would decompose it, but with each pad still one operator."""
    stored = (*program.state_dict.values(), *program.constants.values())
    if not decompose or any(torch.is_tensor(x) and x.layout != torch.strided for x in stored):
        return program
    table: Any = torch.export.default_decompositions()
    for target in PADS:
        table.pop(target, None)
    table[_aten.pad.default] = _decompose_pad
    return program.run_decompositions(table)


def _decompose_pad(x: Any, widths: Any, mode: str = "constant", value: Any = None) -> Any:
    """A caller's own converter for `constant_pad_nd` must see the nodes that TVM shows it."""
    if mode != "constant" or not isinstance(value, int | float | None):
        return NotImplemented
    return _aten.constant_pad_nd.default(x, widths, 0.0 if value is None else float(value))


def _converters(
    captured: Captured, scope: TorchScope, stock: dict[str, Converter]
) -> dict[str, Converter]:
    own = _Converters(scope)
    table: dict[str, Converter] = {
        **stock,
        **{name: partial(own.sizes.operator, stock=stock.get(name)) for name in OPERATORS},
        **{name: partial(own.item, stock[name]) for name in _ITEMS},
        **{name: partial(own.with_size, stock[name]) for name in _WITH_SIZES if name in stock},
        "slice.Tensor": partial(sliced, scope, own.sizes, captured.sizes, stock["slice.Tensor"]),
        "sym_size.int": own.sizes.length,
        "div.Tensor_mode": partial(own.quotient, stock["div.Tensor_mode"]),
        "index_select.default": partial(own.index_select, stock["index_select.default"]),
    }
    table["full.default"] = partial(own.full, table["full.default"])
    names = (target.__name__ for target in (*PADS, *PIECES))
    return table | {name: partial(own.piece, table.get(name)) for name in names}


class _Converters:
    def __init__(self, scope: TorchScope) -> None:
        self._scope, self.sizes = scope, ProgramSizes(scope)
        self._pads = cache(pads_of)

    def pad(self, pad: TorchPad, node: fx.Node) -> Expr:
        x, sizes = self.sizes.tensor(pad.data), self.sizes.sizes
        spec = pad.spec([sizes.length(n) for n in x.ty.shape], self.sizes.size)
        steps = self.sizes.steps([size for arguments in pad.axes.values() for size in arguments])
        writer = PadWriter(self._scope.builder, pad.name, sizes, list(steps.values()))
        return writer.write(x, spec, _fill(pad.fill, node))

    def piece(self, other: Any, node: fx.Node) -> Expr:
        """A node that may be a pad, or a part of one."""
        pads = self._pads(node.graph)
        if node not in pads:
            return other(node)
        pad = pads[node]
        return None if pad is None else self.pad(pad, node)

    def full(self, other: Converter, node: Any) -> Expr:
        """TVM's fails on an infinity or a NaN."""
        size, number = node.args[:2]
        if not isinstance(number, float) or math.isfinite(number):
            return other(node)
        shape = [self._scope.values[n] if isinstance(n, fx.Node) else n for n in size]
        filled = relax.op.broadcast_to(_fill(number, node), relax.ShapeExpr(shape))
        return self._scope.builder.emit(filled)

    def index_select(self, stock: Converter, node: Any) -> Expr:
        """TVM's checks no bound, and no index is in bounds once a dynamic axis is empty."""
        data, axis, index = node.args
        x, positions = self.sizes.tensor(data), self.sizes.tensor(index)
        if x.ty.ndim == 0 or positions.ty.ndim != 1 or is_known(data.meta["val"].shape[axis]):
            return stock(node)
        writer = PadWriter(self._scope.builder, node.name, self.sizes.sizes)
        return writer.gather(x, axis % x.ty.ndim, positions, _fill(0, node))

    def quotient(self, stock: Converter, node: Any) -> Expr:
        """TVM's takes a plain divisor for an int32, whatever the data is."""
        data, divisor = node.args[:2]
        mode, values = node.kwargs.get("rounding_mode"), self._scope.values
        if mode == "trunc" and not node.meta["val"].is_floating_point():
            divide = relax.op.divide  # It truncates integers, and TVM's `trunc` takes only floats.
        elif mode == "floor" and type(divisor) is int:
            divide = relax.op.floor_divide
        else:
            return self.with_size(stock, node)
        x = values[data]
        y = relax.const(divisor, x.ty.dtype) if type(divisor) is int else values[divisor]
        if tvm.ir.is_prim_expr(y):
            y = scalar_tensor(self._scope.builder, y, str(x.ty.dtype))
        return self._scope.builder.emit(divide(x, y))

    def item(self, stock: Converter, node: fx.Node) -> Expr:
        sizing = any(
            name_of(user) in OPERATORS or (user.target in PADS and node in user.args[1])  # type: ignore[operator]
            for user in node.users
        )
        is_integer = isinstance(node.meta.get("val"), torch.SymInt)
        return self.sizes.item(node) if is_integer and sizing else stock(node)

    def with_size(self, stock: Converter, node: fx.Node) -> Expr:
        """TVM's converter, with a tensor in the place of a size, and floats for a true division."""
        values, builder = self._scope.values, self._scope.builder
        given = {x: values[x] for x in node.args[:2] if isinstance(x, fx.Node)}
        examples = (x.meta["val"] for x in given)
        like = next((x for x in examples if torch.is_tensor(x)), node.meta["val"])
        for operand, value in given.items():
            if tvm.ir.is_prim_expr(value):
                number = 1.0 if isinstance(operand.meta["val"], torch.SymFloat) else 1
                dtype = type_name(torch.result_type(torch.empty(1, dtype=like.dtype), number))
                values[operand] = scalar_tensor(builder, value, dtype)
            if node.target is _aten.div.Tensor:
                dtype = type_name(node.meta["val"].dtype)
                values[operand] = builder.emit(relax.op.astype(values[operand], dtype))
        try:
            return self._with_alpha(stock, node)
        finally:
            values |= given

    def _with_alpha(self, stock: Converter, node: Any) -> Expr:
        """TVM's `add` and `sub` drop the factor of their second operand."""
        alpha = named_arguments(node).get("alpha", 1)
        if alpha == 1:
            return stock(node)
        builder, dtype = self._scope.builder, type_name(node.meta["val"].dtype)

        def tensor(operand: Any) -> Expr:
            if not isinstance(operand, fx.Node):
                return relax.const(operand, dtype)
            value = self._scope.values[operand]
            if tvm.ir.is_prim_expr(value):
                return scalar_tensor(builder, value, dtype)
            return builder.emit(relax.op.astype(value, dtype))

        a, b = map(tensor, node.args[:2])
        combine = relax.op.add if node.target.overloadpacket is _aten.add else relax.op.subtract
        return builder.emit(combine(a, builder.emit(relax.op.multiply(b, tensor(alpha)))))


def _fill(value: Any, node: fx.Node) -> Expr:
    """The number in the type of the node's result, cast as torch casts it."""
    dtype = node.meta["val"].dtype
    cast = torch.constant_pad_nd(
        torch.empty(0, dtype=dtype, device="cpu"), [1, 0], 0 if value is None else value
    )
    return relax.const(tvm.runtime.from_dlpack(cast.reshape(())), type_name(dtype))
