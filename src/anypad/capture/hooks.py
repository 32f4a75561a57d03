"""Every private name of torch that capture uses."""

# ruff: noqa: E402

import contextlib
import copy
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeAlias

import sympy
import torch

from anypad.core.peers import lost_name, private, require_names

# Capture replaces some of these, so a lost one would turn a check off and raise nothing.
_SHAPE_ENV = "torch.fx.experimental.symbolic_shapes:ShapeEnv."
require_names(
    _SHAPE_ENV + "evaluate_expr",
    _SHAPE_ENV + "_maybe_evaluate_static",
    _SHAPE_ENV + "_suppress_guards_tls",
    _SHAPE_ENV + "produce_guards",
    _SHAPE_ENV + "replace",
    "torch.fx.experimental.symbolic_shapes:make_symbol",
    "torch.nn:Module._call_impl",
    "torch._dispatch.python:enable_python_dispatcher",
    "torch._prims_common:is_contiguous_or_false",
    "torch._refs:_reshape_view_helper_core_alg",
    "torch._subclasses.fake_tensor:FakeTensor",
    "torch.export._patches:_register_rnn_while_loop_decomposition",
    "torch.export._patches:gru_while_loop_impl",
    "torch.export._patches:lstm_while_loop_impl",
    "torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl",
    "torch._subclasses.fake_tensor:FakeTensorMode._dispatch_impl",
    "torch.export._trace",
    "torch.export.dynamic_shapes:_DimHint",
    "torch.fx.experimental._config:backed_size_oblivious",
    "torch.jit._trace:TracedModule",
    "torch.utils._python_dispatch:_disable_current_modes",
    "torch.utils._pytree",
    "torch.utils._sympy.functions:PythonMod",
    "torch.utils._sympy.value_ranges:ValueRanges",
)

from torch import _prims_common, _refs
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import _patches
from torch.export import dynamic_shapes as _dims
from torch.export import graph_signature as signatures
from torch.fx.experimental import _config, proxy_tensor, symbolic_shapes
from torch.jit._trace import TracedModule
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._sympy import functions as _functions
from torch.utils._sympy.value_ranges import ValueRanges

__all__ = ["TorchDispatchMode", "TracedModule", "pytree"]

Expr: TypeAlias = Any
"""A SymPy expression or condition, in torch's symbols and functions."""
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

BranchOnData = symbolic_shapes.GuardOnDataDependentSymNode
Hint: Any = _dims._DimHint
EXPORTERS = ("torch.export._trace", "torch.export.exported_program", "torch.onnx")
"""The modules that start a capture."""
CHECKS = (torch._assert, torch._check)
MODULE_TABLES = ("_buffers", "_parameters", "_modules")
SYM_SQRT, SYM_LOG2 = vars(torch)["_sym_sqrt"], vars(torch)["_sym_log2"]
CAST = torch.ops.aten._to_copy.default
NEAREST_EXACT = [getattr(torch.ops.aten, f"_upsample_nearest_exact{n}d").vec for n in (1, 2, 3)]
ASSERT_SCALAR = torch.ops.aten._assert_scalar.default
ASSERT_METADATA = torch.ops.aten._assert_tensor_metadata.default
_IN_PLACE_OPERATORS = {
    f"__i{name}__"
    for name in [
        "add",
        "sub",
        "mul",
        "div",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]
}
_TORCH_LOCK = threading.RLock()
_combine_args = private("torch.export.dynamic_shapes:_combine_args")
_tree_map_with_path = private("torch.export.dynamic_shapes:_tree_map_with_path")
_check_dynamic_shapes = private("torch.export.dynamic_shapes:_check_dynamic_shapes")
_IntWrapper = private("torch.export.dynamic_shapes:_IntWrapper")


def named_arguments(node: Any) -> dict[str, Any]:
    """What a node gives its operator, by the operator's own names."""
    return by_schema(node.target, node.args, node.kwargs)


def by_schema(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments of one call of an operator, by the operator's own names."""
    has_schema = isinstance(function, torch._ops.OpOverload)
    names = [argument.name for argument in function._schema.arguments] if has_schema else []
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def writes_in_place(node: Any) -> bool:
    return is_mutating(node.target)


def expr_of(number: Any) -> Expr:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number, strict=True)


def example_of(number: Any) -> Any:
    """The value at the example's size. A program that was read from a file may have none."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def shape_env_of(number: Any) -> Any:
    return number.node.shape_env


def guards_suppressed(shape_env: Any) -> bool:
    return bool(shape_env._suppress_guards_tls())


def is_stand_in(value: Any) -> bool:
    return isinstance(value, FakeTensor)


def holds_data(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, FakeTensor) and not tensor.is_meta


def node_of(tensor: torch.Tensor) -> torch.fx.Node | None:
    """The node that gives a tensor, in the graph that is being captured."""
    mode = proxy_tensor.get_proxy_mode()
    slot: Any = mode and proxy_tensor.get_proxy_slot(tensor, mode.tracer, None)
    return slot.proxy.node if slot else None


def stored_number(tensor: torch.Tensor) -> Any:
    """The element of a real tensor, read without the capture seeing it."""
    with real_tensors():
        return tensor.item()


@contextlib.contextmanager
def real_tensors() -> Iterator[None]:
    """Operators run as in eager torch, unseen by the capture."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def exclusive() -> contextlib.AbstractContextManager[Any]:
    """torch's tracers set flags and patch classes for the whole process, so they take turns."""
    return _TORCH_LOCK


@contextlib.contextmanager
def outside_inference_mode() -> Iterator[None]:
    """Leave inference mode, in which torch does not count the writes to a tensor."""
    with_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
        yield


def is_torch_function(function: Any) -> bool:
    """Whether a torch function mode sees each call of it."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return True
    name = getattr(function, "__name__", "")
    if function is getattr(torch._C._VariableFunctions, name, None):
        return True
    owners = (torch.Tensor, torch.nn.functional)
    return any(function is getattr(owner, name, None) for owner in owners)


def is_in_place(name: str, kwargs: dict[str, Any]) -> bool:
    """Whether a call of torch's function writes into its first argument, or into `out`."""
    if kwargs.get("inplace") or kwargs.get("out") is not None:
        return True
    if name.endswith("__"):
        return name == "__setitem__" or name in _IN_PLACE_OPERATORS
    return name.endswith("_")


def storage_of(tensor: torch.Tensor) -> int:
    """Equal for views of the same memory."""
    with torch._C.DisableTorchFunction():
        return int(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else 0


def writes_to(tensor: torch.Tensor) -> int:
    """A count that rises with each write to the tensor or to a view of it."""
    with torch._C.DisableTorchFunction():
        if tensor.is_inference():
            return int(getattr(tensor.untyped_storage(), "anypad_writes", 0))
        return int(tensor._version)


def count_write(tensor: torch.Tensor) -> None:
    """torch keeps no count for a tensor that was made under `inference_mode`."""
    with torch._C.DisableTorchFunction():
        if tensor.is_inference() and isinstance(tensor, FakeTensor):
            vars(tensor.untyped_storage())["anypad_writes"] = writes_to(tensor) + 1


def tables_of(module: torch.nn.Module) -> list[dict[Any, Any]]:
    """Where a module keeps what is no plain attribute."""
    return [vars(module)[name] for name in MODULE_TABLES]


def with_own_graph(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """A program that shares the weights, and whose nodes may be edited."""
    twin = copy.copy(program)
    twin._graph_module = copy.deepcopy(program.graph_module)
    return twin


def with_outputs(
    program: torch.export.ExportedProgram, nodes: Sequence[torch.fx.Node]
) -> torch.export.ExportedProgram:
    """A copy that returns the tensors of these nodes, in the place of its own results."""
    twin, signature = with_own_graph(program), program.graph_signature
    output, named = twin.graph.output_node(), {node.name: node for node in twin.graph.nodes}
    user = signatures.OutputKind.USER_OUTPUT
    pairs = zip(output.args[0], signature.output_specs, strict=True)
    kept = [(node, spec) for node, spec in pairs if spec.kind is not user]
    for node in nodes:
        spec = signatures.OutputSpec(user, signatures.TensorArgument(node.name), None)
        kept.append((named[node.name], spec))
    output.args = (tuple(node for node, _ in kept),)
    twin.graph.eliminate_dead_code(lambda node: node.op != "call_function" or writes_in_place(node))
    twin.graph_module.recompile()
    twin._graph_signature = replace(signature, output_specs=[spec for _, spec in kept])
    call, *others = program.module_call_graph
    assert call.signature is not None
    flat = replace(call.signature, out_spec=pytree.tree_structure((0,) * len(nodes)))
    twin._module_call_graph = [replace(call, signature=flat), *others]
    return twin


@contextlib.contextmanager
def faking(graph: torch.fx.Graph) -> Iterator[None]:
    """Operators give the kind of value that this graph's nodes record."""
    values = (node.meta.get("val") for node in graph.nodes)
    mode = next(value.fake_mode for value in values if isinstance(value, FakeTensor))
    with mode, enable_python_dispatcher():
        yield


def hooks_of(module: torch.nn.Module) -> list[dict[int, Any]]:
    return [module._forward_pre_hooks, module._forward_hooks]


def ones_as_symbols(on: bool) -> Any:
    """A context in which an example's length of 1 may be dynamic."""
    return _config.patch(backed_size_oblivious=on)  # type: ignore[attr-defined]


@contextlib.contextmanager
def symbols_from_zero() -> Iterator[None]:
    """torch's symbols are positive, so SymPy would settle `n == 0` before anything saw it."""
    make_symbol = vars(symbolic_shapes)["make_symbol"]

    def make_from_zero(*args: Any, positive: Any = None, **options: Any) -> Any:
        return make_symbol(*args, **options, **({"nonnegative": True} if positive else {}))

    vars(symbolic_shapes)["make_symbol"] = make_from_zero
    try:
        yield
    finally:
        vars(symbolic_shapes)["make_symbol"] = make_symbol


def around_call(module: torch.nn.Module, around: Callable[..., Any]) -> None:
    """Give this instance's calls, with their hooks, to `around(call, args, kwargs)`."""
    call = module._call_impl
    vars(module)["_call_impl"] = lambda *args, **kwargs: around(call, args, kwargs)


def named_inputs(module: torch.nn.Module, args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(_combine_args(module, args, kwargs))


def dims_of_inputs(
    module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any
) -> list[tuple[str, Any, Any]]:
    """The name, the value and the entry in `dynamic_shapes` of each input."""
    combined = named_inputs(module, args, kwargs)
    if not isinstance(dynamic_shapes, dict):
        dynamic_shapes = dict(zip(combined, dynamic_shapes, strict=False))
    found = []

    def visit(path: Any, value: Any, entry: Any) -> None:
        found.append((path[0].key + pytree.keystr(path[1:]), value, entry))

    _tree_map_with_path(visit, combined, dynamic_shapes, tree_name="inputs")
    return found


def check_dims(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
    """Raises torch's error for `dynamic_shapes` that do not fit the inputs."""
    wrapped = pytree.tree_map_only(int, _IntWrapper, (args, kwargs))
    _check_dynamic_shapes(named_inputs(module, *wrapped), dynamic_shapes)


def guard_sources(program: torch.export.ExportedProgram) -> tuple[list[str], dict[str, Any]]:
    """The program's guards as Python source, and the names that it may use."""
    if not hasattr(program, "_guards_code"):
        raise lost_name("torch.export:ExportedProgram._guards_code")
    return list(program._guards_code), dict(symbolic_shapes.SYMPY_INTERP)


@contextlib.contextmanager
def answering(
    shape_env: Any, guard: Callable[..., Any], fact: Callable[[Expr], Any], files: set[str]
) -> Iterator[None]:
    """Put one capture's questions about sizes to these functions. No class is changed.

    `guard` stands in for `evaluate_expr`. `fact` answers what needs no guard: True or False, None
    if it depends on the size, and NotImplemented to ask torch.
    """
    static = shape_env._maybe_evaluate_static

    @functools.wraps(static)
    def evaluate_static(expr: Expr, **options: Any) -> Any:
        plain = not any(options.values()) and options.get("axioms") is None
        answer = fact(expr) if plain else NotImplemented
        return static(expr, **options) if answer is NotImplemented else sympy.sympify(answer)

    # torch tells an `assert` on data from a branch by the first frame outside these files.
    skipped = symbolic_shapes.uninteresting_files()
    added = (files | {__file__}) - skipped
    skipped |= added
    vars(shape_env).update(evaluate_expr=guard, _maybe_evaluate_static=evaluate_static)
    try:
        yield
    finally:
        del shape_env.evaluate_expr, shape_env._maybe_evaluate_static
        skipped -= added


@contextlib.contextmanager
def tidying(shape_env: Any, tidy: Callable[[Expr], Expr]) -> Iterator[None]:
    """Have each of torch's sizes read as `tidy` writes it."""
    replace = shape_env.replace
    shape_env.replace = functools.wraps(replace)(lambda expr: tidy(replace(expr)))
    read_sizes_again(shape_env)
    try:
        yield
    finally:
        del shape_env.replace


@contextlib.contextmanager
def plain_views(shape_env: Any) -> Iterator[None]:
    """A view of contiguous data is contiguous.

    torch would pair the old axes with the new, and assume whatever the example happens to allow.
    """
    pairing_axes = _refs._reshape_view_helper_core_alg

    def view(x: Any, shape: Any, allow_copy: bool) -> Any:
        is_ours = isinstance(x, FakeTensor) and x.fake_mode.shape_env is shape_env
        is_recorded = proxy_tensor.get_proxy_mode() is not None
        if is_ours and not is_recorded and _prims_common.is_contiguous_or_false(x):
            return x.as_strided(shape, _prims_common.make_contiguous_strides_for(shape))
        return pairing_axes(x, shape, allow_copy)

    vars(_refs)["_reshape_view_helper_core_alg"] = view
    try:
        yield
    finally:
        vars(_refs)["_reshape_view_helper_core_alg"] = pairing_axes


@contextlib.contextmanager
def uncached_views(example: Any) -> Iterator[None]:
    """To rebuild a view of symbolic size from torch's cache takes longer than to compute it."""
    if not isinstance(example, FakeTensor):
        yield
        return
    mode = example.fake_mode
    cached = mode._cached_dispatch_impl

    def dispatch(operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
        is_view = is_overload(operator) and operator.is_view and bool(args)
        is_symbolic = is_view and getattr(args[0], "_has_symbolic_sizes_strides", True)
        return (mode._dispatch_impl if is_symbolic else cached)(operator, types, args, kwargs)

    vars(mode)["_cached_dispatch_impl"] = dispatch
    try:
        yield
    finally:
        del vars(mode)["_cached_dispatch_impl"]


@contextlib.contextmanager
def at_most(length: Any, high: int) -> Iterator[None]:
    """Have torch take this for the largest value of a size that is one symbol."""
    spans, symbol = shape_env_of(length).var_to_range, expr_of(length)
    before = spans[symbol]
    spans[symbol] = ValueRanges(min(before.lower, high), min(before.upper, high))
    try:
        yield
    finally:
        spans[symbol] = before


@contextlib.contextmanager
def looping_recurrences() -> Iterator[None]:
    """torch finds the shape of an LSTM or a GRU by unrolling it, which fixes its length."""

    def replaced(operator: Any, loop: Any) -> Any:
        def from_compact_state(x: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
            # The loop cannot carry a state whose strides are symbols, as those of a slice are.
            copy = functools.partial(torch.clone, memory_format=torch.contiguous_format)
            return loop(x, pytree.tree_map(copy, state), *args, **kwargs)

        return _patches._register_rnn_while_loop_decomposition(operator.input, from_compact_state)

    with (
        replaced(torch.ops.aten.lstm, _patches.lstm_while_loop_impl),
        replaced(torch.ops.aten.gru, _patches.gru_while_loop_impl),
        warnings.catch_warnings(),
    ):
        # Both are about torch's own code.
        warnings.filterwarnings("ignore", "_check_is_size will be removed")
        warnings.filterwarnings("ignore", r"The tensor attributes (\S+_flat_weights\S+ )+were")
        yield


def strides_of(tensor: torch.Tensor) -> set[Expr]:
    """The tensor's strides that are not also one of its lengths."""
    with torch._C.DisableTorchFunction():
        strides = tensor.stride() if tensor.layout is torch.strided else ()
        return set(map(expr_of, strides)) - set(map(expr_of, tensor.shape))


def ask_torch(shape_env: Any, *args: Any, **kwargs: Any) -> Any:
    """torch's own answer, which it keeps as a guard unless it can prove it."""
    return type(shape_env).evaluate_expr(shape_env, *args, **kwargs)


def torch_proves(shape_env: Any, condition: Expr) -> bool:
    return type(shape_env)._maybe_evaluate_static(shape_env, condition) is sympy.true


def recorded(shape_env: Any, symbols: Any) -> Iterator[Expr]:
    """All that torch holds true of these symbols, however it came to."""
    yield from (guard.expr for guard in shape_env.guards)
    for symbol in symbols:
        span = shape_env.var_to_range[symbol]
        if span.lower > 2:
            yield symbol >= span.lower
        if span.upper < sys.maxsize - 1:
            yield symbol <= span.upper


def allow_guards(shape_env: Any) -> None:
    """torch ends with an error if a named `Dim` has a guard. Have it keep the guard instead."""

    def produce_guards(*args: Any, equalities_inputs: Any, **options: Any) -> Any:
        del shape_env.produce_guards
        object.__setattr__(equalities_inputs, "warn_only", True)
        options |= {"input_contexts": None, "equalities_inputs": equalities_inputs}
        guards = shape_env.produce_guards(*args, **options)
        # This only words the error's advice, which is slow and can itself fail.
        shape_env.dim_constraints = SimpleNamespace(
            solve=dict, forced_specializations=dict, prettify_results=lambda *_: ""
        )
        return guards

    shape_env.produce_guards = produce_guards


def size_function(name: str) -> Any:
    """One of torch's SymPy functions for sizes."""
    return getattr(_functions, name)


def is_overload(function: Any) -> bool:
    return isinstance(function, torch._ops.OpOverload)


def bound_arguments(operator: Any, args: Any, kwargs: Any) -> tuple[dict[str, Any], int]:
    """All of an operator's arguments by name, with defaults, and how many may be positional."""
    declared = operator._schema.arguments
    named = {each.name: kwargs.get(each.name, each.default_value) for each in declared}
    named.update(zip(named, args, strict=False))
    return named, sum(not each.kwarg_only for each in declared)


def written_arguments(node: Any) -> list[Any]:
    """What a node gives its operator to write to."""
    if not writes_in_place(node):
        return []
    given, declared = named_arguments(node), node.target._schema.arguments
    return [given.get(each.name) for each in declared if each.is_write]


READ_SCALAR = torch.ops.aten._local_scalar_dense.default


def is_mutating(operator: Any) -> bool:
    return isinstance(operator, torch._ops.OpOverload) and operator._schema.is_mutable


def add_guard_source(program: torch.export.ExportedProgram, condition: str) -> None:
    """Have the program check one more condition as it runs, also once it is saved and loaded."""
    program._guards_code = [*guard_sources(program)[0], condition]


def define_size(length: Any, value: Any) -> None:
    """Have torch write a size that is one symbol as this other size, from now on."""
    shape_env = shape_env_of(length)
    shape_env.replacements[expr_of(length)] = expr_of(value)
    read_sizes_again(shape_env)
    shape_env._update_version_counter()


def read_sizes_again(shape_env: Any) -> None:
    """Each size remembers its expression until this is called."""
    shape_env._replacements_version_counter += 1


def uses_shapes_spec(module: torch.nn.Module, dynamic_shapes: Any) -> bool:
    """Whether sizes are declared in the way that torch 2.14 added, by argument or by decorator."""
    declared = [getattr(module.forward, "_dynamic_spec", None), *pytree.tree_leaves(dynamic_shapes)]
    return any(type(each).__module__ == "torch.fx.experimental.dynamic_spec" for each in declared)


def custom_function_of(step: Any) -> type | None:
    """The `autograd.Function` that made a node of the backward graph, if one did."""
    return getattr(step, "_forward_cls", None)
