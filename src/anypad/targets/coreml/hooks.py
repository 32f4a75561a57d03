"""Everything that leans on coremltools' internals. Supported: coremltools 9, tested on 9.0."""

import copy
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import coremltools as ct
import numpy as np

from anypad.capture.hooks import exclusive

# MIL has no type annotations.
Var: TypeAlias = Any
Op: TypeAlias = Any

# coremltools keeps its registries, and the block that is being built, in globals. It also traces
# with torch, so it takes turns by the same lock.
_LOCK = exclusive()


def _attribute(owner: Any, path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), owner)
    except AttributeError:
        raise _missing(path) from None


def _internal(module: str, path: str) -> Any:
    try:
        return _attribute(importlib.import_module(f"coremltools.converters.mil.{module}"), path)
    except ImportError:
        raise _missing(module) from None


def _missing(hook: str) -> ImportError:
    return ImportError(
        f"coremltools {ct.__version__} has no {hook}, which anypad.coreml needs. "
        "Install a supported version: pip install 'coremltools>=9.0,<10'"
    )


mb = _internal("mil", "Builder")
types = _internal("mil", "types")
Function = _internal("mil", "Function")


@dataclass(frozen=True)
class TorchNode:
    """One torch operator while it is being converted."""

    _context: Any
    _node: Any
    _stock: Callable[[Any, Any], None] | None

    @property
    def kind(self) -> str:
        return str(self._node.kind).removesuffix("_")

    @property
    def name(self) -> str:
        return str(self._node.name)

    @property
    def meta(self) -> Mapping[str, Any]:
        """What torch.export recorded. Empty in a trace."""
        return self._node.meta or {}

    @property
    def operands(self) -> list[Any]:
        """The positional arguments as the graph has them: names of values, or literals."""
        return list(self._node.inputs)

    @property
    def constant(self) -> Any:
        """The value of a trace's constant."""
        return self._node.attr["value"]

    @property
    def model_inputs(self) -> list[Any]:
        return list(self._context.torch_graph.inputs.values())

    def arguments(self) -> list[Any]:
        return list(_internal("frontend.torch.ops", "_get_inputs")(self._context, self._node))

    def keyword(self, name: str) -> Any:
        read = _internal("frontend.torch.ops", "_get_kwinputs")
        return read(self._context, self._node, name, [None])[0]

    def convert_as(self, kind: str) -> None:
        _torch_ops()[kind](self._context, self._node)

    def convert_as_traced(self, kind: str, results: int) -> None:
        """A trace names each result of an operator, where an export names their tuple."""
        node = copy.copy(self._node)
        node.outputs = [f"{self.name}_result_{i}" for i in range(results)]
        _torch_ops()[kind](self._context, node)
        self._context.add([self._context[name] for name in node.outputs], self.name)

    def convert_as_stock(self) -> None:
        if self._stock is None:
            raise NotImplementedError(f"PyTorch convert function for op '{self.kind}' is missing")
        self._stock(self._context, self._node)

    def stock_result(self) -> Var:
        """What coremltools makes of an operator with one result, which is not yet given."""
        assert self._stock is not None
        node = copy.copy(self._node)
        node.name = f"{self.name}_stock"
        node.outputs = [node.name]
        self._stock(self._context, node)
        return self._context[node.name]

    def give(self, result: Var) -> None:
        """Make `result` the operator's. An output of the model takes its name from here."""
        if isinstance(result, np.generic):
            result = mb.const(val=result, name=self.name)
        elif result.name != self.name and self.name in self._context.torch_graph.outputs:
            result = mb.identity(x=result, name=self.name)
        self._context.add(result, self.name)

    def give_values(self, values: Var) -> None:
        """Give the values of an operator that also has indices, which MIL does not compute."""
        self._context.add((values, None), self.name)


def promoted(*operands: Var) -> list[Var]:
    """The operands, cast to the type that they share."""
    return list(_internal("mil.ops.defs._utils", "promote_input_dtypes")(list(operands)))


@contextmanager
def building() -> Iterator[None]:
    """Build MIL operators, and leave coremltools' tables of names as they were."""
    tables = _attribute(mb, "name_count"), _internal("mil.program", "k_used_symbols")
    with _LOCK:
        saved = [dict(table) for table in tables]
        try:
            yield
        finally:
            for table, entries in zip(tables, saved, strict=True):
                table.clear()
                table.update(entries)


@contextmanager
def overriding(
    torch_ops: Mapping[str, Callable[[TorchNode], None]],
    may_rewrite: Mapping[str, Callable[[Op], bool]],
    may_narrow: Mapping[str, Callable[[Op], bool]],
    new_passes: Mapping[str, Callable[[Any], None]],
) -> Iterator[None]:
    """For one conversion: replace torch operators, restrain passes, and register new ones."""
    stock = _torch_ops()
    passes = _internal("mil.passes.pass_registry", "PASS_REGISTRY.passes")
    base = _internal("mil.passes.graph_pass", "AbstractGraphPass")
    with _LOCK, ExitStack() as undo:
        for kind, convert in torch_ops.items():
            undo.enter_context(_replaced(stock, kind, _adapted(convert, stock.get(kind))))
        for method, guards in (("_match_pattern", may_rewrite), ("is_valid_op", may_narrow)):
            for name, allows in guards.items():
                if name not in passes:
                    raise _missing(name)
                undo.enter_context(_replaced(passes, name, _guarded(passes[name], method, allows)))
        for name, apply in new_passes.items():
            new = type(apply.__name__, (base,), {"apply": staticmethod(apply)})
            undo.enter_context(_replaced(passes, name, new))
        try:
            yield
        finally:
            # coremltools does this itself only after a success.
            _internal("converter", "_reset_conversion_state")()


def main_function(program: Any) -> Any:
    return program.functions[program.default_function_name]


def program_of(mlmodel: Any) -> Any:
    """The MIL program that the model was written from, or else the one read back from it."""
    program = _attribute(mlmodel, "_mil_program")
    if program is not None:
        return program
    spec = mlmodel.get_spec()
    with building():
        load = _internal("frontend.milproto.load", "load")
        return load(spec, spec.specificationVersion, mlmodel.weights_dir)


def _torch_ops() -> dict[str, Any]:
    registry = "frontend.torch.torch_op_registry", "_TORCH_OPS_REGISTRY.name_to_func_mapping"
    table: dict[str, Any] = _internal(*registry)
    return table


@contextmanager
def _replaced(table: dict[str, Any], key: str, value: Any) -> Iterator[None]:
    before = table.get(key)
    table[key] = value
    try:
        yield
    finally:
        if before is None:
            del table[key]
        else:
            table[key] = before


def _adapted(convert: Callable[[TorchNode], None], stock: Any) -> Callable[[Any, Any], None]:
    return lambda context, node: convert(TorchNode(context, node, stock))


def _guarded(stock: type, method: str, allows: Callable[[Op], bool]) -> type:
    """The pass, passing over each operator that `allows` turns down."""
    _attribute(stock, method)

    def guard(self: Any, *arguments: Any) -> Any:
        op = next(argument for argument in arguments if hasattr(argument, "op_type"))
        return getattr(super(guarded, self), method)(*arguments) if allows(op) else None

    guarded: Any = type(stock.__name__, (stock,), {method: guard})
    return guarded  # type: ignore[no-any-return]
