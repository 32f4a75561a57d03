import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import anypad
from anypad.torch import Pad

DROP_INS = [name for name in anypad.torch.__all__ if name.endswith(("1d", "2d", "3d"))]


def build(package, name, padding):
    return getattr(package, name)(padding, *[2.5] * name.startswith("Constant"))


def test_all_of_torchs_modules_are_there():
    assert sorted(DROP_INS) == sorted(nn.modules.padding.__all__)


@pytest.mark.parametrize("name", DROP_INS)
def test_each_drop_in_gives_torchs_result(name):
    axes = int(name[-2])
    for padding in (2, (1, 2, 3, 0, 2, 1)[: 2 * axes], (-2, 2, 1, -1, 0, 1)[: 2 * axes]):
        ours, theirs = build(anypad.torch, name, padding), build(nn, name, padding)
        assert isinstance(ours, type(theirs))
        assert repr(ours) == repr(theirs)
        x = torch.rand(2, 3, *[4] * axes)
        for data in (x, x[0], x.transpose(0, 1)):
            torch.testing.assert_close(ours(data), theirs(data), rtol=0, atol=0)


def test_one_width_a_side():
    assert anypad.torch.ConstantPad1d((1, 0), value=0)(torch.ones(2)).tolist() == [0, 1, 1]


def test_drop_ins_do_what_torch_has_no_kernel_for():
    y = anypad.torch.ReflectionPad1d((0, 5))(torch.tensor([1, 2, 3]))
    assert y.tolist() == [1, 2, 3, 2, 1, 2, 3, 2]


def test_bad_widths_are_refused_at_once():
    with pytest.raises(anypad.PadError, match="two for each axis"):
        anypad.torch.ZeroPad2d((1, 2, 3))
    with pytest.raises(TypeError, match="must be an integer"):
        anypad.torch.ZeroPad2d(1.5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"widths": 1.5}, "must be an integer"),
        ({"widths": 1, "mode": "reflct"}, "nearest is 'reflect'"),
        ({"widths": (1, 2, 3, 4)}, "flat list"),
        ({"widths": [(1, 1)] * 2, "mode": ["wrap"] * 3}, "3 modes for 2 axes"),
        ({"widths": {0: 1}, "axes": 0}, "names its own axes"),
        ({"widths": 1, "mode": "wrap", "interior": 1}, "needs mode 'constant'"),
        ({"widths": 1, "value": "red"}, "red"),
    ],
)
def test_a_pad_that_fits_no_data_is_refused_at_once(arguments, words):
    with pytest.raises((anypad.PadError, TypeError), match=words):
        Pad(**arguments)


def test_a_bad_fill_is_refused_at_once():
    for value in ("1", [1, 2]):
        with pytest.raises((anypad.PadError, TypeError), match="value"):
            anypad.torch.ConstantPad1d(1, value)


def test_pad_takes_the_functions_arguments():
    module, x = Pad(np.array([1, 2]), value=np.int64(7), axes=0, interior=1), torch.ones(2, 1)
    assert module(x).flatten().tolist() == [7, 1, 7, 1, 7, 7]
    assert repr(module) == "Pad((1, 2), 'constant', value=7, axes=0, interior=1)"


def test_a_tensor_value_is_state_of_the_module():
    learned = Pad(1, value=nn.Parameter(torch.tensor(2.0)))
    learned(torch.ones(3)).sum().backward()
    assert [p.grad for p in learned.parameters()] == [2]
    assert Pad(1, value=torch.tensor(2.0)).double().state_dict()["value"].dtype == torch.float64


def test_modules_stored_by_the_first_release_still_run():
    # Never regenerate this file: it stands for the models that users have saved.
    stored = (Path(__file__).parent / "modules.pickle").read_bytes()
    modules, x = pickle.loads(stored), torch.rand(1, 2, 4, 4, 4)
    for name in DROP_INS:
        assert torch.equal(modules[name](x), build(anypad.torch, name, 1)(x))
    want = anypad.pad(x, {2: (1, 2), 3: 1}, {2: "constant", 3: "wrap"}, value=5, interior={2: 1})
    assert torch.equal(modules["Pad"](x), want)
    assert {type(module).__module__ for module in modules.values()} == {"anypad.torch"}
