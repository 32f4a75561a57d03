"""Make Dynamo, torch.fx and AutoGraph take a pad as one call, and not trace its Python."""

from collections.abc import Callable
from functools import wraps
from sys import modules
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def is_recorded(x: Any) -> bool:
    torch = modules.get("torch")
    return torch is not None and (
        torch.compiler.is_dynamo_compiling() or isinstance(x, torch.fx.Proxy)
    )


def record(module: str, name: str, /, *args: Any, **options: Any) -> Any:
    """Enter in the graph a call of the function with this name."""
    from anypad.arrays.tensors import graphs

    return graphs.record(module, name, *args, **options)


def opaque(function: Function) -> Function:
    """Keep TensorFlow's AutoGraph from rewriting a function and all that it calls.

    This is the mark that `tf.autograph.experimental.do_not_convert` leaves.
    """
    vars(function)["autograph_info__"] = None
    return function


def one_call(function: Function) -> Function:
    """Have a function recorded as one call. Its first argument is an array or a list of them."""
    module, name, first = function.__module__, function.__name__, function.__code__.co_varnames[0]

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if not args and first in options:
            args = (options.pop(first),)
        if args and is_recorded(args[0]):
            return record(module, name, *args, **options)
        return function(*args, **options)

    return opaque(cast(Function, call))
