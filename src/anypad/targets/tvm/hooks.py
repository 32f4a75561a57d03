"""All that leans on TVM's internals: its importers' classes, and two built-ins of its VM."""

import re
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

import tvm
from tvm import relax

SUPPORTED = "0.27"

Expr: TypeAlias = Any
"""A TVM expression: a Relax value, or a TIR integer."""
Converter: TypeAlias = Callable[[Any], Any]

PAD_ENTRY = "anypad_entry"
"""The attribute that numbers the ONNX nodes that anypad converts."""
_INJECTIVE = 2


@dataclass(frozen=True)
class OnnxScope:
    builder: Any
    values: MutableMapping[Any, Expr]
    """What is imported so far, by name. An entry made in a branch of an If ends with it."""


@dataclass(frozen=True)
class TorchScope:
    _importer: Any

    @property
    def builder(self) -> Any:
        return self._importer.block_builder

    @property
    def values(self) -> dict[Any, Expr]:
        """What is imported so far, by node."""
        values: dict[Any, Expr] = self._importer.env
        return values


def import_onnx(
    graph: Any,
    opset: int,
    options: Sequence[Any],
    convert_pad: Callable[[OnnxScope, int], Expr],
) -> Any:
    base = _importer_class(
        "onnx.onnx_frontend", "ONNXGraphImporter", "from_onnx _convert_operator _convert_subgraph"
    )
    _require(relax.BlockBuilder, "_begin_binding_block _end_block begin_scope end_scope")

    class Importer(base):  # type: ignore[misc, valid-type]
        def _convert_operator(self, op_name: str, inputs: Any, attrs: Any, opset: int) -> Expr:
            if PAD_ENTRY not in attrs:
                return super()._convert_operator(op_name, inputs, attrs, opset)
            return convert_pad(OnnxScope(self.bb, self._nodes), attrs[PAD_ENTRY])

        def _convert_subgraph(self, bb: Any, graph: Any) -> Expr:
            # TVM emits a branch before its If, where a pad would run even if it is not taken.
            bb.begin_scope()
            bb._begin_binding_block()
            result = bb.emit(super()._convert_subgraph(bb, graph))
            block = bb._end_block()
            bb.end_scope()
            return relax.SeqExpr([block], result)

    importer = Importer(*options)
    _require(importer, "bb _nodes")
    return importer.from_onnx(graph, opset)


def import_program(
    program: Any,
    options: Sequence[Any],
    converters: Callable[[TorchScope, dict[str, Converter]], dict[str, Converter]],
) -> Any:
    """`converters` gets TVM's own by name, and gives those that replace or join them."""
    base = _importer_class(
        "torch.exported_program_translator",
        "ExportedProgramImporter",
        "from_exported_program _process_derived_symbol",
    )

    values = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    axes = {str(length) for value in values for length in getattr(value, "shape", ())}

    class Importer(base):  # type: ignore[misc, valid-type]
        def _process_derived_symbol(self, length: Any, *arguments: Any) -> tuple[str, Expr]:
            # TVM does not compile an axis of `4 * d` if no axis is `d`. So that is one symbol.
            if not axes.issuperset(map(str, length.free_symbols)):
                return re.sub(r"\W+", "_", f"n_{length}"), None
            name, expression = super()._process_derived_symbol(length, *arguments)
            # Fusion matches lengths by their spelling.
            return name, None if expression is None else tvm.sym.Analyzer().simplify(expression)

    importer = Importer()
    _require(importer, "block_builder env convert_map")
    # Not as a `custom_convert_map`: TVM calls those wrongly inside `torch.cond`.
    importer.convert_map.update(converters(TorchScope(importer), dict(importer.convert_map)))
    return importer.from_exported_program(program, *options)


def emit_fusable(builder: Any, name: str, kernel: Callable[..., Any], x: Expr, *more: Any) -> Expr:
    """`emit_te`, for a kernel that reads a single element of `x` for each that it writes."""
    # Fusion matches lengths by their spelling, and a concat's `1 + n + 1` will become `n + 2`.
    lengths = [tvm.sym.Analyzer().simplify(n) for n in x.ty.shape]
    data = relax.Var("data", relax.TensorType(lengths, x.ty.dtype, x.ty.vdevice))
    # TVM's own analysis calls a kernel opaque, and never fuses it, if an index holds a length.
    attributes = {"op_pattern": _INJECTIVE}
    call = builder.call_te(kernel, data, *more, primfunc_name_hint=name, primfunc_attrs=attributes)
    function, operands = call.args
    return builder.emit(relax.call_tir(function, [x, *operands.fields[1:]], call.ty_args[0]))


def assert_zero(builder: Any, fault: Expr, message: str, tensor: Expr) -> Expr:
    """A step that raises unless the integer is 0. It runs after `tensor` is computed."""
    equals_constant = 0
    operands = fault, tensor, equals_constant, 0, message
    return builder.emit(_call("vm.builtin.match_prim_value", operands, relax.AnyType()))


def after(builder: Any, steps: Sequence[Expr], tensor: Expr) -> Expr:
    """The same tensor, once the steps have run.

    TVM's passes drop or move a step that no tensor depends on, even one that defines a size.
    """
    return builder.emit(passing(steps, tensor)) if steps else tensor


def passing(steps: Sequence[Expr], value: Expr) -> Expr:
    """The call that `after` emits."""
    return _call("vm.builtin.tuple_getitem", (relax.Tuple([value, *steps]), 0), value.ty)


def _call(name: str, operands: Sequence[Any], result: Any) -> Expr:
    if tvm.get_global_func(name, allow_missing=True) is None:
        raise _unsupported(name)
    return relax.call_pure_packed(name, *operands, ty_args=result)


def _importer_class(module: str, name: str, methods: str) -> Any:
    module = f"tvm.relax.frontend.{module}"
    try:
        found = import_module(module)
    except ModuleNotFoundError as error:
        raise _unsupported(module) from error
    _require(found, name)
    _require(getattr(found, name), methods)
    return getattr(found, name)


def _require(owner: object, names: str) -> None:
    for name in names.split():
        if not hasattr(owner, name):
            raise _unsupported(name)


def _unsupported(hook: str) -> ImportError:
    return ImportError(
        f"anypad needs TVM's `{hook}`, which TVM {tvm.__version__} lacks. It supports TVM "
        f"{SUPPORTED}: run pip install 'apache-tvm=={SUPPORTED}.*'"
    )
