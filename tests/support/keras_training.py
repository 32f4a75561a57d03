"""A Keras model with a pad inside, and a fill that it learns."""

import os
import sys
from importlib import import_module
from unittest.mock import patch

import numpy as np

import anypad


def load_keras(backend):
    with patch.dict(os.environ, KERAS_BACKEND=backend):
        if import_module("keras").backend.backend() != backend:
            sys.modules["keras"].config.set_backend(backend)  # this imports it anew
    return sys.modules["keras"]


def check_training(backend):
    keras = load_keras(backend)
    assert keras.backend.backend() == backend

    class Border(keras.Layer):
        def build(self, shape):
            self.fill = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            return anypad.pad(x, {1: (5, 1), 2: (0, 1)}, {1: "reflect"}, value=self.fill)

    given = keras.Input((None, 2))
    model = keras.Model(given, Border()(keras.layers.Dense(2, None, False, "ones")(given)))
    assert model.output_shape == (None, None, 3)
    x, before = np.arange(12, dtype="f4").reshape(2, 3, 2), model.get_weights()
    want = np.pad(x @ before[0], ((0, 0), (5, 1), (0, 0)), "reflect")
    want = np.pad(want, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    np.testing.assert_array_equal(model.predict_on_batch(x), want)
    model.compile(keras.optimizers.SGD(0.01), "mse")
    model.train_on_batch(x, 0 * want)
    assert all((old != new).all() for old, new in zip(before, model.get_weights(), strict=True))
    assert keras.ops.is_tensor(anypad.pad(model.weights[0], 1))
