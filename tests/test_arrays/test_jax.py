import jax
import jax.numpy as jnp
import numpy as np
import pytest

import anypad
from anypad.core.spec import MODES


@pytest.mark.parametrize("mode", MODES)
def test_jit_vmap_and_grad(mode):
    def call(x):
        return anypad.pad(x, (4, 1), mode)

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    want = np.pad(x, ((0, 0), (4, 1)), mode)
    np.testing.assert_array_equal(jax.jit(jax.vmap(call))(x), want, strict=True)
    np.testing.assert_array_equal(
        jax.jit(jax.jacrev(call))(x[0]), np.pad(np.eye(3), ((4, 1), (0, 0)), mode)
    )


def test_a_traced_fill_gets_its_gradient():
    assert jax.grad(lambda fill: anypad.pad(jnp.ones(3), (2, 1), value=fill).sum())(0.5) == 3


def test_a_traced_fill_that_may_not_fit_is_refused():
    with pytest.raises(anypad.PadError, match="cast it to uint8 first"):
        jax.jit(lambda fill: anypad.pad(jnp.ones(3, "uint8"), 1, value=fill))(300)


def test_a_traced_width_is_refused():
    with pytest.raises(TypeError, match="a width must be an integer"):
        jax.jit(lambda width: anypad.pad(jnp.ones(3), width))(1)


def test_narrow_floats():
    y = anypad.pad(jnp.ones(1, jnp.bfloat16), 1, value=257)
    assert (y.dtype, y.tolist()) == (jnp.bfloat16, [256, 1, 256])


def test_the_graph_does_not_grow_with_the_width():
    graphs = [
        jax.make_jaxpr(lambda x, width=width: anypad.pad(x, width, "reflect"))(jnp.ones(3))
        for width in (10**4, 10**7)
    ]
    assert len(graphs[0].eqns) == len(graphs[1].eqns)
    assert sum(np.size(constant) for constant in graphs[1].consts) < 100


def test_symbolic_shapes():
    def call(x):
        return (
            anypad.pad(x, (3, x.shape[0]), "reflect"),
            anypad.pad_to(x, multiple=4, side="both", value=9),
            anypad.pad_same(x, 3, stride=2, mode="edge"),
        )

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int32)
    exported = jax.export.export(jax.jit(call))(shape)
    for length in (1, 2, 4, 7):
        x = np.arange(length, dtype=np.int32)
        assert [y.tolist() for y in exported.call(x)] == [y.tolist() for y in call(x)]


def test_an_exported_function_refuses_the_sizes_that_the_plain_call_refuses():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int32)
    exported = jax.export.export(jax.jit(lambda x: anypad.pad_to(x, 3)))(shape)
    assert exported.call(np.ones(2, np.int32)).tolist() == [1, 1, 0]
    with pytest.raises(ValueError) as caught:
        exported.call(np.ones(4, np.int32))
    assert "longer than the size" in f"{caught.value} {caught.value.__cause__}"


@pytest.mark.parametrize("mode", ["mean", "median", "linear_ramp"])
def test_computed_borders_of_traced_integers_are_exact(mode):
    x = np.random.default_rng(0).integers(2**24, 2**30, (2, 6), np.int32)
    padded = jax.jit(jax.vmap(lambda row: anypad.compat.numpy.pad(row, 7, mode)))(x)
    assert padded.tolist() == [np.pad(row, 7, mode).tolist() for row in x]
