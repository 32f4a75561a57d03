"""TensorFlow and Keras. test_types.py runs this file in a process of its own."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from numpy.testing import assert_array_equal
from support import array_types, strategies
from support.keras_training import check_training

import anypad
from anypad.arrays import backend_for
from anypad.compat.tensorflow import pad as drop_in
from anypad.core.formula import pad_by_formula
from anypad.core.spec import MODES

every_mode = pytest.mark.parametrize("mode", MODES)


def graph(function, *shapes, dtype="float32", autograph=False):
    specs = [tf.TensorSpec(shape, dtype) for shape in shapes]
    return tf.function(function, autograph=autograph).get_concrete_function(*specs)


@pytest.mark.parametrize("mode", [*MODES, *array_types.TWO_MODES], ids=str)
def test_every_mode_is_the_formula(mode):
    array_types.check_against_the_formula("TensorFlow", mode)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(strategies.cases())
def test_any_spec_gives_the_formulas_bits_with_lengths_known_or_not(case):
    x, spec, fills = case
    want, tensor = pad_by_formula(x, spec, fills), tf.constant(x)

    def call(x):
        return backend_for(x).pad(x, spec, fills)

    named = {pad.axis for pad in spec.axes}
    unknown = [None if axis in named else n for axis, n in enumerate(x.shape)]
    for y in (call(tensor), graph(call, unknown, dtype=x.dtype)(tensor)):
        assert (y.shape, y.numpy().tobytes()) == (want.shape, want.tobytes())


@every_mode
@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "bfloat16", "complex128", "string"])
def test_every_type_at_any_rank(mode, dtype):
    for rank in (1, 7):
        numbers = np.array([1, 0, 1]).reshape([1] * (rank - 1) + [3])
        cast = tf.strings.as_string if dtype == "string" else lambda x: tf.cast(x, dtype)
        y = anypad.pad(cast(numbers), {-1: 2}, mode)
        assert_array_equal(y.numpy(), cast(anypad.pad(numbers, {-1: 2}, mode)).numpy(), strict=True)


@every_mode
@pytest.mark.parametrize("widths", [(1, 2), (7, 0), (-1, 3)])
def test_the_data_and_the_fill_get_dense_gradients(mode, widths):
    x, fill = tf.Variable([1.0, 2.0, 3.0]), tf.Variable(0.0)
    for value in (0.0, fill):
        with tf.GradientTape() as tape:
            y = anypad.pad(x, widths, mode, value=value)
            loss = tf.reduce_sum(y * np.arange(len(y)))
        of_data, of_fill = tape.gradient(loss, [x, fill], unconnected_gradients="zero")
        sources = anypad.pad(np.eye(3), {0: widths}, mode)
        assert_array_equal(of_data.numpy(), np.arange(len(y)) @ sources)
        assert of_fill == np.arange(len(y)) @ (1 - sources.sum(1)) * (value is fill)


def test_a_graph_keeps_static_lengths_and_follows_the_others(caplog):
    def call(x):
        length = tf.shape(x)[1]
        return (
            anypad.pad(x, {1: (length, 1), 2: 3}, "reflect"),
            anypad.pad_to(x, multiple=4, axes=1, value=9),
            anypad.pad_same(x, 3, stride=2, axes=(1, 2), mode="wrap"),
            anypad.crop_to(x, 1, axes=1),
            anypad.region(x, {1: (-3, 2)}, "symmetric"),
            anypad.stack([x, x[:, :1]]).batch,
            anypad.stack([x, x[:, :1]]).mask(),
        )

    traced = graph(call, [2, None, 4], autograph=True)
    assert [y.shape.as_list() for y in traced.outputs[:2]] == [[2, None, 10], [2, None, 4]]
    assert "AutoGraph" not in caplog.text
    for length in (1, 4, 7):
        x = np.arange(8 * length, dtype="f4").reshape(2, length, 4)
        for got, want in zip(traced(tf.constant(x)), call(x), strict=True):
            assert_array_equal(got.numpy(), want, strict=True)


def test_xla_compiles_it():
    compiled = tf.function(lambda x: anypad.pad(x, (4, -1), "wrap"), jit_compile=True)
    assert compiled(tf.range(3)).numpy().tolist() == [0, 1, 0, 1, 0, 1]


def test_a_crop_with_no_result_fails_when_the_graph_runs():
    for mode, widths in [("constant", (-2, -2)), ("edge", (-3, 2))]:
        traced = graph(lambda x, mode=mode, widths=widths: anypad.pad(x, widths, mode), [None])
        with pytest.raises(tf.errors.InvalidArgumentError, match="cropped too far"):
            traced(tf.ones(3))


def test_fills_are_checked():
    x = tf.ones(2, tf.uint8)
    for value in (300, tf.constant(300)):
        with pytest.raises(anypad.PadError, match="300 does not fit uint8"):
            anypad.pad(x, 1, value=value)
    with pytest.raises(anypad.PadError, match="cast it to uint8 first"):
        graph(lambda fill: anypad.pad(x, 1, value=fill), [], dtype="int32")
    assert anypad.pad(x, (1, 0), value=tf.constant(9)).numpy().tolist() == [9, 1, 1]


def test_what_would_lose_its_meaning_is_refused():
    for x, way_out in [
        (tf.ragged.constant([[1], []]), "to_tensor"),
        (tf.sparse.eye(2), "to_dense"),
        (tf.keras.Input((2,)), "Lambda"),
    ]:
        with pytest.raises(TypeError, match=way_out):
            anypad.pad(x, 1)
    with pytest.raises(anypad.PadError, match="ensure_shape"):
        graph(lambda x: anypad.pad(x, 1), None, autograph=True)


@pytest.mark.parametrize("mode", ["CONSTANT", "REFLECT", "SYMMETRIC"])
@pytest.mark.parametrize("shape", [[2, 3], [2, None], None], ids=str)
@pytest.mark.parametrize(
    "paddings",
    [
        lambda x: [[0, 1], [2, 0]],
        lambda x: tf.constant([[0, 1], [2, 0]], tf.int64),
        lambda x: [[1, 0], [0, 5 - tf.shape(x)[1]]],
        lambda x: tf.stack([[1, 0], [0, 5 - tf.shape(x)[1]]]),
    ],
)
def test_the_drop_in_gives_tensorflows_values_and_static_shape(mode, shape, paddings, monkeypatch):
    x = tf.reshape(tf.range(6.0), (2, 3))
    theirs = graph(lambda x: tf.pad(x, paddings(x), mode, 7), shape)
    monkeypatch.setattr(tf, "pad", drop_in)
    ours = graph(lambda x: tf.pad(x, paddings(x), mode, 7), shape)
    assert ours.outputs[0].shape.is_subtype_of(theirs.outputs[0].shape)
    for y in (ours(x), tf.pad(tf.Variable(x), paddings(x), mode, 7)):
        assert_array_equal(y.numpy(), theirs(x).numpy(), strict=True)


def test_the_drop_in_refuses_as_tensorflow_does_and_has_more_modes():
    x = tf.constant([1.0, 2.0])
    for pad in (tf.pad, drop_in):
        with pytest.raises(tf.errors.InvalidArgumentError):
            pad(x, [[-1, 1]])
        with pytest.raises(tf.errors.InvalidArgumentError):
            graph(lambda x, pad=pad: pad(x, [[0, 1 - tf.size(x)]]), [None])(x)
        assert pad(tf.constant(["a"]), [[1, 0]]).numpy().tolist() == [b"", b"a"]
    assert drop_in(x, [[3, 0]], "WRAP").numpy().tolist() == [2, 1, 2, 1, 2]


def test_keras_trains_through_a_pad():
    check_training("tensorflow")


def test_a_bound_past_int32_and_a_fill_that_is_no_text_are_errors():
    specs = [tf.TensorSpec([3]), tf.TensorSpec([], "int64")]
    read = tf.function(lambda x, a: anypad.region(x, {0: (a, a + 2)}, "wrap"), specs)
    assert read([1.0, 2, 3], 4).numpy().tolist() == [2, 3]
    with pytest.raises(tf.errors.InvalidArgumentError, match="int32"):
        read([1.0, 2, 3], 2**32)
    with pytest.raises(TypeError, match="give text"):
        anypad.pad(tf.constant(["a"]), 1, value=None)


def test_a_graph_refuses_an_axis_that_is_longer_than_the_size():
    graph = tf.function(lambda x: anypad.pad_to(x, 3), input_signature=[tf.TensorSpec([None])])
    assert graph(tf.ones(2)).numpy().tolist() == [1, 1, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="longer than the size"):
        graph(tf.ones(4))
