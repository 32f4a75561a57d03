"""Bring every way to write `dynamic_shapes` into one form, and tie the axes that it relates."""

import ast
import copy
import operator
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import Dim

from anypad.capture import hooks
from anypad.capture.dims import FORMULA, FROM_ZERO, WAS_DYNAMIC, Axis, declared_axes
from anypad.capture.hooks import pytree
from anypad.capture.operators import tensors_in
from anypad.capture.state import preserved
from anypad.core.errors import PadError, brief

_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul}


def plain_dims(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    """`dynamic_shapes` as a tree of `Dim`s, none of which makes a guard an error."""
    shapes = as_dims(module, args, kwargs, dynamic_shapes)
    axes = declared_axes(module, args, kwargs, shapes)
    for axis in axes:
        _check_example(axis, _lengths_by_name(axes))
    empty = {
        name for name in _may_start_at_zero(axes) if _runs_empty(module, args, kwargs, axes, name)
    }
    return pytree.tree_map_only(Dim, lambda dim: _from_zero_if_in(empty, dim), shapes)


def as_dims(
    module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any, *more: Dim
) -> Any:
    """With a `Dim` or a hint for each text. A text may also name one of `more`."""
    if hooks.uses_shapes_spec(module, dynamic_shapes):
        raise PadError(
            "sizes that are declared with ShapesSpec or @dynamic_spec have no example value, "
            "which merging a branch needs; declare them with torch.export.Dim, as in "
            'dynamic_shapes={"x": {2: Dim("n", min=8, max=512)}}'
        )
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # a ShapesCollection or AdditionalInputs
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    given = (dim for dim in pytree.tree_leaves(dynamic_shapes) if isinstance(dim, Dim))
    named = {dim.__name__: dim for dim in (*given, *more)}

    def plain(dim: Any) -> Any:
        if isinstance(dim, str) and dim.isidentifier():
            return named.setdefault(dim, Dim(dim))
        if isinstance(dim, str):
            return _marked(Dim.AUTO(), **{WAS_DYNAMIC: True, FORMULA: dim})
        if isinstance(dim, hooks.Hint) and dim.type == Dim.DYNAMIC.type:
            return _marked(Dim.AUTO(min=dim.min, max=dim.max), **{WAS_DYNAMIC: True})
        return dim

    shapes = pytree.tree_map(plain, dynamic_shapes)
    hooks.check_dims(module, args, kwargs, shapes)
    return shapes


def resized(inputs: Any, axes: list[Axis], sizes: Mapping[str, int]) -> Any:
    """Copies of the inputs, for other sizes of some of the named `Dim`s."""
    changes = [(a, a.scale * sizes[a.root] + a.offset) for a in axes if a.root in sizes]
    lengths = _lengths_by_name(axes) | dict(sizes) | {axis.name: n for axis, n in changes}
    changes += [(axis, _value_of(axis.formula, lengths)) for axis in axes if axis.formula]

    def changed(tensor: torch.Tensor) -> torch.Tensor:
        new = tensor.detach().clone()
        for axis, length in changes:
            if axis.tensor is tensor:
                new = tiled(new, axis.index, max(length, 0))
        return new

    return pytree.tree_map_only(torch.Tensor, changed, inputs)


def tiled(x: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    """Cut, or repeated, to a length along one axis."""
    if not x.shape[axis]:
        return x.new_zeros(*x.shape[:axis], length, *x.shape[axis:][1:])
    return x.index_select(axis, torch.arange(length, device=x.device) % x.shape[axis])


def from_zero(dim: Dim) -> Dim:
    """A copy of a `Dim` with `min=0` that says that the 0 was meant, which torch does not keep."""
    root = getattr(dim, "root", None)
    if root is None:
        return _marked(dim, **{FROM_ZERO: True})  # type: ignore[no-any-return]
    return _marked(dim, root=from_zero(root))  # type: ignore[no-any-return]


def join_axes(axes: list[Axis]) -> None:
    """Tell torch which axes share a `Dim` or follow from others, before the module runs.

    torch gives each axis a symbol of its own, and would join those of one `Dim` only at the end.
    """
    first: dict[str, Axis] = {}
    for axis in sorted(axes, key=lambda axis: axis.scale):
        anchor = first.setdefault(axis.root, axis)
        if axis.root and anchor is not axis:
            left, right = axis.length - axis.offset, anchor.length - anchor.offset
            # torch records this comparison, and from then on writes one length in the other.
            if not left * anchor.scale == right * axis.scale:
                raise PadError(
                    f"two axes share the Dim {axis.root!r}, but their lengths in the example "
                    "differ; give each its own Dim"
                )
    for axis in axes:
        if axis.formula and hooks.expr_of(axis.length).is_Symbol:
            hooks.define_size(axis.length, _value_of(axis.formula, _lengths_by_name(axes)))


def _marked(dim: Any, **marks: Any) -> Any:
    marked = copy.copy(dim)
    vars(marked).update(marks)
    return marked


def _from_zero_if_in(roots: set[str], dim: Dim) -> Dim:
    return from_zero(dim) if getattr(dim, "root", dim).__name__ in roots else dim


def _check_example(axis: Axis, lengths: Mapping[str, int]) -> None:
    if axis.formula and _value_of(axis.formula, lengths) != axis.length:
        raise PadError(
            f"{axis.name} is {axis.length} in the example, but {brief(axis.formula)} is "
            f"{_value_of(axis.formula, lengths)}; give an example within the declared sizes"
        )
    if not axis.allows(axis.length):
        raise PadError(
            f"{axis.name} is {axis.length} in the example, which its Dim does not allow; "
            "give an example within the declared sizes"
        )


def _lengths_by_name(axes: list[Axis]) -> dict[str, Any]:
    """The size that each `Dim`'s name stands for."""
    named = [axis for axis in axes if axis.root]
    lengths = {axis.name: axis.length for axis in named}
    for axis in named:
        if axis.root not in lengths:
            lengths[axis.root] = (axis.length - axis.offset) // axis.scale
    return lengths


def _value_of(formula: str, lengths: Mapping[str, Any]) -> Any:
    """The value of a sum or a product of named sizes, such as `past + n`."""
    problem = PadError(
        f"cannot read {brief(formula)} in dynamic_shapes; write a name, or a sum or a product of "
        'the names of other Dims, such as "past + n"'
    )

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) if name in lengths:
                return lengths[name]
            case ast.Name(id=name):
                raise PadError(
                    f"{brief(formula)} names {brief(name)}, which is the Dim of no axis; "
                    "declare it on an axis of its own"
                )
            case ast.BinOp(op=ast.Sub(), right=ast.Constant(value=int(number))):
                return value(node.left) - number
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        raise problem

    try:
        return value(ast.parse(formula.strip(), mode="eval").body)
    except SyntaxError:
        raise problem from None


def _may_start_at_zero(axes: list[Axis]) -> list[str]:
    """The `Dim`s whose `min` is 0, which is also what torch stores if none was given."""
    return list(dict.fromkeys(axis.root for axis in axes if axis.root and axis.low is None))


def _runs_empty(
    module: torch.nn.Module, args: Any, kwargs: Any, axes: list[Axis], root: str
) -> bool:
    """Whether 0 is a size that the user can have meant: the module gives real results there.

    A `Dim` with no bound starts at 1, unless another input holds the data, as beside a cache.
    """
    own = [axis for axis in axes if axis.root == root]
    if any(axis.length == 0 for axis in own):
        return True
    if any(axis.offset < 0 for axis in own):
        return False
    args, kwargs = resized((args, kwargs), axes, {root: 0})
    has_bound = any(axis.high is not None for axis in own)
    if not has_bound and not any(tensor.numel() for tensor in tensors_in((args, kwargs))):
        return False
    try:
        with preserved(module), torch.no_grad(), warnings.catch_warnings(action="ignore"):
            results = tensors_in(module(*args, **kwargs))
            return bool(results) and all(x.numel() and not x.isnan().any() for x in results)
    except Exception:  # whatever the module raises for an empty input
        return False
