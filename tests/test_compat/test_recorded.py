"""torchvision and TensorFlow, as scripts/record_vectors.py recorded them."""

import builtins
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

from anypad import compat


def vectors(peer, key):
    lines = (Path(__file__).parent / "vectors" / f"{peer}.jsonl").read_text().splitlines()
    found = [vector for vector in map(json.loads, lines) if key in vector]
    assert len(found) > 80
    return found


def counting(vector):
    shape = vector["shape"]
    return np.arange(1, math.prod(shape) + 1).reshape(shape).astype(vector["dtype"])


def replay(function, x, vector):
    if "error" in vector:
        # InvalidArgumentError is a ValueError while TensorFlow is not loaded.
        with pytest.raises(getattr(builtins, vector["error"], ValueError)):
            function(x, *vector["arguments"])
        return None
    y = function(x, *vector["arguments"])
    want = np.array(vector["result"], np.asarray(x).dtype)
    assert_array_equal(np.asarray(y), want, str(vector), strict=True)
    return y


@pytest.mark.parametrize("library", [torch.from_numpy, np.asarray])
def test_torchvision_tensors(library):
    for vector in vectors("torchvision", "api"):
        replay(compat.torchvision.pad, library(counting(vector)), vector)


def test_torchvision_pictures():
    for vector in vectors("torchvision", "picture"):
        picture = Image.frombytes(vector["picture"], (3, 2), bytes(range(65, 65 + 24)))
        if picture.mode == "P":
            picture.putpalette([1, 2, 3, 4, 5, 6])
        y = replay(compat.torchvision.pad, picture, vector)
        if y:
            assert (y.mode, y.getpalette()) == (vector["result_mode"], vector["palette"])


def test_the_two_torch_conventions_stay_apart():
    x = torch.zeros(8, 3)
    assert compat.torch.pad(x, (1, 2)).shape == (8, 6)
    assert compat.torchvision.pad(x, (1, 2)).shape == (12, 5)


def test_torchvisions_wrong_values_are_not_reproduced():
    big = torch.full((1, 1, 1), 2**24 + 1)
    assert compat.torchvision.pad(big, 1, padding_mode="edge").unique().tolist() == [2**24 + 1]
    for kind in ("CMYK", "HSV", "YCbCr", "LAB"):
        picture = Image.frombytes(kind, (1, 1), b"\x01\x02\xf3\x04")
        y = compat.torchvision.pad(picture, 1, padding_mode="edge")
        assert (y.mode, y.getpixel((0, 0))) == (kind, picture.getpixel((0, 0)))


def test_tensorflow():
    for vector in vectors("tensorflow", "shape"):
        replay(compat.tensorflow.pad, counting(vector), vector)


def test_tensorflow_beyond_its_kernels():
    x = np.array([1, 2, 3])
    assert compat.tensorflow.pad(x, [[1, 1]], "WRAP").tolist() == [3, 1, 2, 3, 1]
    assert compat.tensorflow.pad(x, [[0, 4]], "REFLECT").tolist() == [1, 2, 3, 2, 1, 2, 3]
    assert compat.tensorflow.pad(np.array(["a"]), [[1, 0]]).tolist() == ["", "a"]
