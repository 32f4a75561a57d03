"""Pad JAX arrays and tracers, with symbolic shapes too."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.lax.lax import pad as lax_pad  # a user may have patched anypad over `jax.lax.pad`

from anypad.arrays.array_api import ArrayBuilder
from anypad.arrays.operators import by_operators, has_one_fill
from anypad.arrays.validation import check_unread_fill, lengths_that_suffice
from anypad.core.fills import fill_shape, numpy_fill
from anypad.core.peers import private
from anypad.core.sizes import INTEGERS, Size, is_known
from anypad.core.spec import PadSpec
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Capabilities, Site, Verdict

_shape_assertion = private("jax._src.export.shape_poly:shape_assertion")


class _Dimensions:
    """The arithmetic of integers and of `jax.export`'s symbolic dimensions."""

    def integer(self, value: Any) -> Size:
        return value if jax.export.is_symbolic_dim(value) else INTEGERS.integer(value)

    def maximum(self, a: Size, b: Size) -> Size:
        return jax.core.max_dim(a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        return jax.core.min_dim(a, b)

    def proves(self, low: Size, high: Size) -> bool:
        try:
            return bool(low <= high)
        except jax.errors.InconclusiveDimensionOperation:
            return False

    def asserted(self, size: Size, margin: Size, problem: str) -> Size:
        _shape_assertion(jnp.asarray(margin) >= 0, error_message=f"anypad: {problem}")
        return size


sizes = _Dimensions()


def shape(x: Any) -> tuple[Size, ...]:
    return tuple(x.shape)


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    if out is not None:
        raise TypeError("a JAX array cannot be written to; leave out out=")
    spec.output_shape(x.shape, sizes)
    lengths_that_suffice(spec, x.shape, sizes)
    cast = [_fill(fill, x, spec) for fill in fills]
    constants = all(isinstance(fill, np.ndarray) and not fill.ndim for fill in cast)
    return _lowered(x, cast, spec, constants)


def stack(arrays: Sequence[Any]) -> Any:
    return jnp.stack(arrays)


def trues(like: Any, shape: Sequence[Size]) -> Any:
    return jnp.ones_like(like, bool, shape)


def _fill(value: Any, x: Any, spec: PadSpec) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        value = jnp.asarray(value)
        check_unread_fill(value.dtype, x.dtype)
        return value.astype(x.dtype).reshape(fill_shape(value.shape, spec, x.shape))
    return numpy_fill(value, np.dtype(x.dtype), spec, x.shape)


# Outside `jit`, this compiles the pad once as a whole, not once for each of its operators.
@partial(jax.jit, static_argnums=(2, 3), inline=True)
def _lowered(x: Any, fills: Sequence[Any], spec: PadSpec, constants: bool) -> Any:
    def native(site: Site) -> Verdict:
        if not (fills and has_one_fill(site)):
            return Verdict(Status.REFUSED, "lax.pad takes one fill")
        if not constants:
            return Verdict(Status.REFUSED, "lax.pad has no colour, and no gradient of a fill alone")
        return RUNS

    if jax.typeof(x).weak_type:
        # A fill of a strong type would make the result's type strong.
        fills = [jax.lax.full_like(x, fill, shape=fill.shape) for fill in fills]
    site, target = Site(spec, x.shape, sizes=sizes), Capabilities(native, symbolic_slices=False)
    return by_operators(x, site, target, _Builder(jnp, fills))


class _Builder(ArrayBuilder):
    def pad(self, x: Any, spec: PadSpec) -> Any:
        widths = {pad.axis: (pad.before, pad.after, pad.interior) for pad in spec.axes}
        config = tuple(widths.get(axis, (0, 0, 0)) for axis in range(x.ndim))
        return lax_pad(x, self.fills[spec.axes[0].fills[0]], config)

    def gather(self, x: Any, axis: int, index: Any) -> Any:
        return jnp.take(x, index, axis=axis, mode="clip")

    def scalar(self, size: Size) -> Any:
        return size if is_known(size) else jnp.asarray(size)
