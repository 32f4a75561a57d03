"""Copies of a switched layer, and of a `Pad`, use their own state, and nothing leaks."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from anypad.torch import Pad, set_padding

pytestmark = pytest.mark.usefixtures("seeded_on_one_thread")

LAYERS = {
    "conv": lambda: nn.Conv2d(2, 2, 3, padding=1),
    "transposed": lambda: nn.ConvTranspose2d(2, 2, 3, padding=1),
    "pool": lambda: nn.AvgPool2d(3, 1, 1),
    "upsample": lambda: nn.Upsample(scale_factor=2, mode="bicubic"),
}
X = torch.arange(2 * 5 * 6.0).sin().reshape(1, 2, 5, 6)


def replicate(module):
    """As `torch.nn.parallel.replicate` does it on a GPU."""
    replica = module._replicate_for_data_parallel()
    for name, parameter in module.named_parameters():
        setattr(replica, name, parameter.detach().clone())
    return replica


COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda module: pickle.loads(pickle.dumps(module)),
    "replica": replicate,
    "copy of a copy": lambda module: copy.copy(copy.deepcopy(module)),
}


def build(kind, mode="symmetric"):
    torch.manual_seed(0)
    layer = LAYERS[kind]()
    set_padding(layer, mode)
    return layer


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_copy_stands_alone_and_both_are_freed_at_once(kind, how):
    layer = build(kind)
    want, twin = layer(X).detach(), COPIES[how](layer)
    assert type(twin) is type(LAYERS[kind]())
    switched = set_padding(layer, "wrap")
    assert torch.equal(twin(X), want)
    original = weakref.ref(layer)
    del layer
    assert original() is None
    switched.undo()
    assert torch.equal(twin.forward(X), want)
    twin.padding_mode = "wrap"
    assert torch.equal(twin(X), build(kind, "wrap")(X))
    copied = weakref.ref(twin)
    del twin
    assert copied() is None


@pytest.mark.parametrize("how", ["copy", "replica"])
@pytest.mark.parametrize("kind", ["conv", "transposed"])
def test_a_shallow_copy_uses_its_own_weights_and_settings(kind, how):
    layer = build(kind)
    twin = COPIES[how](layer)
    twin._parameters = {}
    vars(twin).update(weight=torch.zeros_like(layer.weight), bias=None, stride=(2, 2))
    assert not twin(X).any()
    assert twin(X).shape != layer(X).shape


@pytest.mark.parametrize("switch_first", [True, False])
@pytest.mark.parametrize("kind", ["conv", "transposed"])
def test_parametrizations_come_and_go(kind, switch_first):
    layer = build(kind, "symmetric" if switch_first else "zeros")
    parametrize.register_parametrization(layer, "weight", nn.Hardtanh())
    if not switch_first:
        set_padding(layer, "symmetric")
    twin, want = copy.deepcopy(layer), build(kind)(X)
    layer.bias.data += 1
    torch.testing.assert_close(twin(X), want)
    parametrize.remove_parametrizations(layer, "weight")
    torch.testing.assert_close(COPIES["pickle"](layer)(X), want + 1)


@pytest.mark.parametrize("lazy", [nn.LazyConv2d, nn.LazyConvTranspose2d])
def test_a_lazy_layer_keeps_its_border(lazy):
    layer = lazy(2, 3, padding=1)
    set_padding(layer, "wrap")
    torch.testing.assert_close(layer(X.roll(2, 3)), layer(X).roll(2, 3))


@pytest.mark.parametrize("kind", LAYERS)
def test_to_the_state_dict_and_export(kind):
    layer, want = build(kind), build(kind)(X)
    assert list(layer.state_dict()) == list(LAYERS[kind]().state_dict())
    sizes = {"input": {3: torch.export.Dim("width", min=4, max=32)}}
    program = torch.export.export(layer, (X,), dynamic_shapes=sizes)
    torch.testing.assert_close(program.module()(X[..., 1:]), layer(X[..., 1:]))
    torch.testing.assert_close(layer.to(torch.float64)(X.double()).float(), want)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_compiled_model_follows_each_switch_and_each_copy():
    torch.compiler.reset()
    model = nn.Sequential(*(make() for make in LAYERS.values()))
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for mode in ("zeros", "wrap", "edge", "zeros", "wrap"):
        set_padding(model, mode)
        torch.testing.assert_close(compiled(X), model(X))
    twin = copy.deepcopy(model)
    twin[1].bias.data += 1
    compiled = torch.compile(twin, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(X), model(X) + 1)


def learned_pad():
    fill = nn.Parameter(torch.tensor(2.0))
    return Pad({0: 1, 1: 1}, value={0: fill, 1: (torch.tensor(3.0), [fill])})


def test_tensors_anywhere_in_a_value_train_move_and_are_saved():
    layer, x = learned_pad(), torch.ones(1, 1)
    assert layer(x).tolist() == [[3, 2, 2], [3, 1, 2], [3, 2, 2]]
    layer(x).sum().backward()
    assert [parameter.grad for parameter in layer.parameters()] == [5]
    assert list(layer.state_dict()) == ["value_0", "value_1"]
    layer.load_state_dict({"value_0": torch.tensor(4.0), "value_1": torch.tensor(5.0)}, assign=True)
    assert layer(x)[1].tolist() == [5, 1, 4]
    assert layer.to(torch.float64).value[1][0].dtype is torch.float64
    colour = Pad({1: 1}, value=[nn.Parameter(torch.tensor(1.0)), 7])
    assert colour(torch.zeros(2, 0)).tolist() == [[1, 1], [7, 7]]
    assert len(list(colour.parameters())) == 1


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_of_a_pad_uses_its_own_fills(how):
    layer, x = learned_pad(), torch.ones(1, 1)
    twin = COPIES[how](layer)
    twin._buffers = {"value_1": torch.tensor(9.0)}
    assert (twin(x)[1].tolist(), layer(x)[1].tolist()) == ([9, 1, 2], [3, 1, 2])


def test_a_pads_fill_can_be_parametrized_and_compiled():
    layer = learned_pad()
    parametrize.register_parametrization(layer, "value_0", nn.Hardtanh())
    for call in (layer, torch.compile(layer, fullgraph=True, backend="eager")):
        assert call(torch.zeros(1, 1))[1].tolist() == [3, 0, 1]


def test_a_state_dict_from_before_those_tensors_were_registered_loads():
    old = nn.Identity().state_dict()  # no keys, and version 1
    learned_pad().load_state_dict(old)
    with pytest.raises(RuntimeError, match="Missing key"):
        learned_pad().load_state_dict(Pad(1).state_dict())
