"""Keep coremltools' passes from breaking pads and sizes, and check every pad in a last pass."""

from collections.abc import Callable, Iterator
from typing import Any

from anypad.core.spec import PadSpec, spec_of_pairs
from anypad.lowering.target import Site
from anypad.targets.coreml.builder import GATHER_NAME, lower, site_of
from anypad.targets.coreml.hooks import Op, mb, types
from anypad.targets.coreml.lengths import INT16_MAX
from anypad.targets.coreml.native_pad import MODES_BY_NAME, native
from anypad.targets.coreml.sizes import Sizes, is_static, operands

_ARITHMETIC = {
    *("add", "sub", "mul", "real_div", "floor_div", "mod", "pow", "maximum", "minimum", "clip"),
    *("abs", "sign", "floor", "ceil", "round", "sqrt", "log", "exp", "exp2", "select", "cast"),
    *("identity", "squeeze", "expand_dims", "concat", "stack", "range_1d", "reduce_max"),
    *("reduce_min", "reduce_sum", "cumsum", "fill", "fill_like", "reshape", "slice_by_index"),
}


def pad_spec(rank: int, widths: list[Any], mode: str) -> PadSpec:
    """The spec of a MIL pad, whose flat widths cover the last axes."""
    first = rank - len(widths) // 2
    return spec_of_pairs(zip(widths[::2], widths[1::2], strict=True), MODES_BY_NAME[mode], first)


def rename_clashing_outputs(program: Any) -> None:
    """A trace names an output after a variable, and anypad's pad calls its own `x`, as users do."""
    for function in program.functions.values():
        chosen = {entry.name for entry in function.output_types or ()}
        for output in function.outputs:
            if output.op and output.name in function.inputs and output.name not in chosen:
                output.set_name(f"{output.name}_out")


def illegal_pads(function: Any) -> Iterator[tuple[Op, Site, Sizes]]:
    """The pads that are not proved legal. The caller may replace each as it comes."""
    sizes = Sizes()
    sizes.declare(function.input_types or ())
    for op in list(_pads(function)):
        spec = pad_spec(op.x.rank, sizes.values(op.pad), op.mode.val)
        site = site_of(op.x, spec, op.constant_val.val[()], sizes)
        if not native(site).runs:
            yield op, site, sizes


def mend_illegal_pads(program: Any) -> None:
    """Lower each pad that is not proved legal, whichever operator or pass made it."""
    for function in program.functions.values():
        for op, site, sizes in illegal_pads(function):
            with op.enclosing_block as block, mb.set_before_op(op):
                result, _ = lower(op.x, site, op.constant_val.val[()], sizes)
                result = mb.identity(x=result, name=op.outputs[0].name)
                block.replace_uses_of_var_after_op(op, op.outputs[0], result)
                block.remove_ops([op])


def _pads(block: Any) -> Iterator[Op]:
    for op in block.operations:
        if op.op_type == "pad":
            yield op
        for inner in op.blocks:
            yield from _pads(inner)


def _is_fixed_pad(op: Op) -> bool:
    return op.op_type == "pad" and op.pad.val is not None


def _may_merge(op: Op) -> bool:
    """Two copying pads of one axis can add up to one that is too wide."""
    if not _is_fixed_pad(op) or op.outputs[0] in op.enclosing_block.outputs:
        return False
    children = op.outputs[0].child_ops
    if len(children) != 1 or not _is_fixed_pad(children[0]):
        return False
    padded = (each.pad.val.reshape(-1, 2).any(axis=1)[::-1] for each in (op, children[0]))
    return op.mode.val == "constant" or not any(map(all, zip(*padded, strict=False)))


def _may_cross_transpose(op: Op) -> bool:
    """A copying pad could leave the last two axes."""
    return _is_fixed_pad(op) and op.mode.val == "constant" and op.pad.val.size == 2 * op.x.rank


def _may_become_reflect(op: Op) -> bool:
    """The pass crashes on run-time slices, and on data other than fp32."""
    if op.op_type != "concat" or op.outputs[0].dtype != types.fp32:
        return False
    slices = [part.op for part in op.values if part.op and part.op.op_type == "slice_by_index"]
    return all(each.begin.val is not None and each.end.val is not None for each in slices)


def _may_use_int16(op: Op) -> bool:
    """Only indices are narrowed, only where they must fit, and never those of a pad."""
    x = op.inputs.get("x")
    if x is None or isinstance(x, list | tuple) or op.name.startswith(GATHER_NAME):
        return False
    return types.is_float(x.dtype) and all(is_static(n) and n <= INT16_MAX for n in x.shape)


class _Fp16Guard:
    """Keeps fp32 for float arithmetic that starts from integers and ends in one."""

    def __init__(self) -> None:
        self._kept: dict[Any, set[Op]] = {}

    def __call__(self, op: Op) -> bool:
        block = op.enclosing_block
        if block not in self._kept:
            self._kept[block] = _integer_arithmetic(block)
        return op not in self._kept[block]


def _integer_arithmetic(block: Any) -> set[Op]:
    from_integers: set[Op] = set()
    for op in block.operations:
        if op.op_type in _ARITHMETIC and all(
            var.val is not None or not types.is_float(var.dtype) or var.op in from_integers
            for var in operands(op)
        ):
            from_integers.add(op)
    kept: set[Op] = set()
    for op in reversed(list(block.operations)):
        ends_here = op.op_type == "cast" and types.is_int(op.outputs[0].dtype)
        if op in from_integers and (ends_here or op in kept):
            kept.update(v.op for v in operands(op) if v.op and types.is_float(v.dtype))
    return kept & from_integers


FIRST, LAST = "anypad::first", "anypad::last"
NEW = {FIRST: rename_clashing_outputs, LAST: mend_illegal_pads}
MAY_REWRITE: dict[str, Callable[[Op], bool]] = {
    "common::merge_consecutive_paddings": _may_merge,
    "common::fuse_pad_conv": _may_cross_transpose,
    "common::use_reflection_padding": _may_become_reflect,
}


def may_narrow() -> dict[str, Callable[[Op], bool]]:
    return {"common::add_fp16_cast": _Fp16Guard(), "common::add_int16_cast": _may_use_int16}
