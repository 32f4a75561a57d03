"""Replace a method of one module, with no change of class and no reference cycle.

A bound method in a module's `__dict__` would keep the module alive, and a shallow copy would go on
calling the original. So the method holds its module weakly, and each way of copying a module binds
it anew.
"""

# Pickles name `WeakMethod` and `rebuild`. Keep their names, their module and their arguments.

import inspect
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from torch import nn

from anypad.arrays.tensors.hooks import REPLICATE_METHOD

Function = Callable[..., Any]


class WeakMethod:
    """Calls `function(module, ...)`, and does not keep the module alive."""

    def __init__(self, function: Function, module: nn.Module) -> None:
        self.func = function  # named as in `functools.partial`
        self.module = weakref.ref(module)

    def __call__(self, *args: Any, **options: Any) -> Any:
        module = self.module()
        if module is None:
            raise ReferenceError("this method's layer was freed; keep the layer, and call that")
        return self.func(module, *args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return WeakMethod, (self.func, self.module())

    # torch.export reads these two of a module's `forward`.
    @property
    def __code__(self) -> CodeType:
        return self.func.__code__

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = list(inspect.signature(self.func).parameters.values())
        return inspect.Signature(parameters[1:])

    @property
    def __globals__(self) -> NoReturn:
        raise AttributeError(
            "torch.jit.script cannot compile a layer whose forward set_padding has replaced; use "
            "torch.jit.trace or torch.export, or switch only the convolutions with where="
        )


def replace_method(module: nn.Module, name: str, function: Function) -> None:
    """Make this module and all its copies call `function(module, ...)` for the method `name`."""
    attributes = vars(module)
    attributes[name] = WeakMethod(function, module)
    # copy.copy, copy.deepcopy, pickle and DataParallel look these up on the instance.
    attributes["__reduce_ex__"] = WeakMethod(_reduce, module)
    attributes[REPLICATE_METHOD] = WeakMethod(_replicate, module)


def restore_method(module: nn.Module, name: str) -> None:
    """Give the module the method of its class again."""
    for key in (name, "__reduce_ex__", REPLICATE_METHOD):
        vars(module).pop(key, None)


def rebuild(create: Function, arguments: tuple[Any, ...], methods: dict[str, Function]) -> Any:
    """An empty module with its own replaced methods, into which a copy's state then goes."""
    module = create(*arguments)
    for name, function in methods.items():
        replace_method(module, name, function)
    return module


def _replaced_methods(module: nn.Module) -> dict[str, Function]:
    return {
        name: method.func
        for name, method in vars(module).items()
        if isinstance(method, WeakMethod) and name not in ("__reduce_ex__", REPLICATE_METHOD)
    }


def _reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
    reduced: Any = type(module).__reduce_ex__(module, protocol)
    create, arguments, *rest = reduced
    if rest and isinstance(rest[0], dict):
        rest[0] = {key: item for key, item in rest[0].items() if not isinstance(item, WeakMethod)}
    return rebuild, (create, arguments, _replaced_methods(module)), *rest


def _replicate(module: nn.Module) -> Any:
    replica = getattr(type(module), REPLICATE_METHOD)(module)
    for name, function in _replaced_methods(module).items():
        replace_method(replica, name, function)
    return replica
