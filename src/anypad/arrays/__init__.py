"""Find the backend for an array's type. A library is touched only if the caller imported it."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np

from anypad.arrays import ndarray, numpy_subclass
from anypad.arrays.unsupported import WAYS_OUT, refusal
from anypad.core.peers import require_recent, top_package
from anypad.core.sizes import Arithmetic, Size
from anypad.core.spec import PadSpec

SHORTCUTS: dict[type, Callable[..., Any]] = {}
"""By array type, a quick `anypad.pad` for usual calls that gives None for others. A backend
adds its own when it is loaded."""

# A library's module and class, and its backend in this package. The first match counts.
# To add an array type, write a module that is a `Backend`, and give it a row here.
_BACKENDS = (
    ("torch", "Tensor", "tensors"),
    ("numpy.ma", "MaskedArray", "masked"),
    ("astropy.utils.masked", "Masked", "masked"),
    ("astropy.units", "Quantity", "units"),
    ("pint", "Quantity", "units"),
    ("xarray", "DataArray", "xarray_array"),
    ("xarray", "Variable", "xarray_array"),
    ("dask.array", "Array", "dask_array"),
    ("jax", "Array", "jax_array"),
    ("tensorflow", "Tensor", "tf_tensor"),
    ("tensorflow", "Variable", "tf_tensor"),
    ("mlx.core", "array", "mlx_array"),
    ("cupy", "ndarray", "array_api"),
)
_WITH_EXTRAS = {"jax_array": "jax", "dask_array": "dask"}
# With one of these, a class says that it is an array in its own right, and not a NumPy array.
_OWN_RULES = ("__array_function__", "__array_ufunc__", "__dlpack__")


class Backend(Protocol):
    """A module that pads the arrays of one library."""

    @property
    def sizes(self) -> Arithmetic: ...

    def shape(self, x: Any) -> tuple[Size, ...]: ...

    def pad(self, x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
        """`fills` are as the user gave them: the backend casts them and checks the sizes."""


class Stacking(Protocol):
    """What `anypad.stack` needs of the backend of a padded array."""

    def stack(self, arrays: Sequence[Any]) -> Any:
        """Arrays of one shape, along a new first axis."""

    def trues(self, like: Any, shape: Sequence[Size]) -> Any:
        """A bool array in the library and on the device of `like`."""


def backend_for(x: Any) -> Backend:
    """Raises TypeError for an array whose meaning no backend would keep."""
    if type(x) in (np.ndarray, list, tuple, int, float) or isinstance(x, np.generic | np.memmap):
        return ndarray
    for module, name, backend in _BACKENDS:
        if is_instance(x, module, name):
            return _load(backend)
    if isinstance(x, np.ndarray):
        return numpy_subclass
    for (module, name), way_out in WAYS_OUT.items():
        if is_instance(x, module, name):
            raise refusal(x, way_out)
    if hasattr(x, "__array_namespace__"):
        return _load("array_api")
    if any(top_package(kind) == "pandas" for kind in type(x).__mro__):
        return ndarray
    if any(getattr(type(x), rule, None) for rule in _OWN_RULES):
        raise refusal(x)
    return _load("store") if is_store(x) else ndarray


def is_store(x: Any) -> bool:
    """For an object of no known library: whether it can be read a part at a time."""
    return all(hasattr(x, name) for name in ("shape", "dtype", "__getitem__"))


def axis_names(x: Any) -> tuple[Hashable, ...]:
    labelled = is_instance(x, "xarray", "DataArray") or is_instance(x, "xarray", "Variable")
    return tuple(x.dims) if labelled else ()


def unwrapped(value: Any) -> Any:
    """A Keras variable as its framework's own tensor, which has its gradient."""
    if "keras" in sys.modules and type(value) in (list, tuple):
        return type(value)(map(unwrapped, value))
    return value.value if is_instance(value, "keras", "Variable") else value


def is_backend(backend: Backend, name: str) -> bool:
    """Whether it is the backend of this name. Asking does not load that one, or its library."""
    return backend is sys.modules.get(f"{__name__}.{name}")


def is_instance(x: Any, module: str, name: str) -> bool:
    """`isinstance`, for the class of a library that may not be loaded."""
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ()))


@cache
def _load(name: str) -> Backend:
    library = _WITH_EXTRAS.get(name)
    if library:
        require_recent(library, only=library)
    return cast(Backend, import_module(f"{__name__}.{name}"))
