"""`anypad.torch.set_padding`, against torch's own `padding_mode`."""

import copy
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from anypad import PadError
from anypad.torch import Pad, set_padding


def network(mode="zeros"):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=(1, 2), padding_mode=mode),
        nn.Tanh(),
        nn.Conv2d(4, 4, (4, 2), padding="same", dilation=(1, 3), groups=2, padding_mode=mode),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 3, 2, 1, padding_mode=mode)),
        nn.Conv2d(4, 1, 1),
    )


def step(model):
    x = torch.arange(2 * 7 * 8.0).sin().reshape(1, 2, 7, 8).requires_grad_()
    y = model(x)
    return [y, *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_it_gives_torchs_values_and_can_be_switched_back(mode):
    model = network()
    switched = set_padding(model, mode)
    assert (switched.changed, switched.skipped) == (("0", "2", "3"), {})
    torch.testing.assert_close(model.state_dict(), network().state_dict())
    torch.testing.assert_close(step(model), step(network(mode)))
    again = set_padding(model, "zeros")
    torch.testing.assert_close(step(model), step(network()), rtol=0, atol=0)
    again.undo()
    torch.testing.assert_close(step(model), step(network(mode)))
    switched.undo()
    assert b"anypad" not in pickle.dumps(model[:3])


def test_a_copy_has_a_border_of_its_own():
    model = network()[:3]
    set_padding(model, ("symmetric", "wrap"))
    want, copies = step(model), [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    set_padding(model, "edge")
    for other in copies:
        torch.testing.assert_close(step(other), want, rtol=0, atol=0)


@pytest.mark.parametrize(("mode", "axes"), [("wrap", (2, 3)), (("edge", "wrap"), (3,))])
def test_a_wrapped_network_commutes_with_roll(mode, axes):
    model = nn.Sequential(nn.Conv2d(1, 4, 5, padding=2), nn.ReLU(), network()[2])
    x = torch.rand(1, 1, 3, 9)
    set_padding(model, mode)
    torch.testing.assert_close(
        model(x.roll([2] * len(axes), axes)), model(x).roll([2] * len(axes), axes)
    )


def test_it_says_what_it_could_not_switch():
    class Centred(nn.Conv2d):
        def forward(self, x):
            return torch.conv2d(x, self.weight - self.weight.mean(), padding=self.padding)

    layers = {
        "plain": nn.Conv2d(1, 1, 3, padding=1),
        "up": nn.ConvTranspose2d(1, 1, 3),
        "own": Centred(1, 1, 3, padding=1),
        "pool": nn.MaxPool2d(3, padding=1),
        "line": nn.Conv1d(1, 1, 3, padding=1),
        "corners": nn.UpsamplingBilinear2d(scale_factor=2),
        "patches": nn.Unfold(3, padding=1),
        "borderless": nn.Sequential(nn.MaxPool2d(2), nn.Upsample(4), nn.MaxUnpool2d(3, 2, 1)),
    }
    model = nn.ModuleDict(layers)
    switched = set_padding(model, ("wrap", "edge"))
    assert switched.changed == ("plain", "up", "pool")
    assert list(switched.skipped) == ["own", "line", "corners", "patches"]
    assert "align_corners" in switched.skipped["corners"]
    del model["patches"]
    chosen = set_padding(model, "wrap", where=lambda name, layer: name == "line")
    assert (chosen.changed, chosen.skipped) == (("line",), {})
    assert model["plain"].padding_mode == ("circular", "replicate")


def test_where_picks_the_convolutions_and_zeros_gives_every_layer_back():
    model = nn.Sequential(
        nn.Conv2d(1, 1, 3, padding=1),
        nn.ConvTranspose2d(1, 1, 3),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.Upsample(8, mode="bilinear"),
    )
    attributes = [dict(vars(layer)) for layer in model]
    convolutions = set_padding(model, "wrap", where=lambda _, layer: isinstance(layer, nn.Conv2d))
    assert convolutions.changed == ("0",)
    assert set_padding(model, {-1: ("reflect", "edge")}).changed == ("0", "1", "2", "3")
    assert model[2].padding_mode == ("zeros", ("reflect", "replicate"))
    set_padding(model, "zeros")
    assert [vars(layer) for layer in model] == attributes


def test_the_result_is_pickled_with_its_model():
    model = network()[:3]
    model, switched = pickle.loads(pickle.dumps((model, set_padding(model, "symmetric"))))
    switched.undo()
    assert b"anypad" not in pickle.dumps(model)


def test_a_bad_mode_changes_nothing():
    model = network()
    with pytest.raises(PadError, match="unknown mode"):
        set_padding(model, ("wrap", "reflct"))
    assert model[0].padding_mode == "zeros"


def test_the_example_has_a_seam_only_with_zeros():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "tiling.py")
    torch.manual_seed(0)
    model = nn.Sequential(nn.MaxPool2d(9, 2, 4), nn.Upsample(scale_factor=2, mode="bicubic"))
    before, after = example["with_zeros_and_wrap"](model, example["smooth_noise"](3, 96, 15), 2)
    assert example["seam"](before.image) > 3
    assert example["seam"](after.image) < 1.5
    assert before.roll_error > 0.01
    assert after.roll_error < 1e-5


@pytest.mark.parametrize("padding", [np.int64(1), np.array([1, 1]), (1,)])
def test_padding_as_torch_takes_it_and_an_input_with_no_batch(padding):
    model = nn.Sequential(nn.Conv2d(1, 1, 3, padding=padding), nn.ReLU(inplace=True), Pad(0))
    switched, x = set_padding(model, "wrap"), torch.rand(1, 4, 5, requires_grad=True)
    assert (switched.changed, list(switched.skipped)) == (("0",), ["2"])
    wrapped = nn.functional.pad(x, [1] * 4, "circular")
    want = nn.functional.conv2d(wrapped, model[0].weight, model[0].bias).relu()
    got = model(x)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (got, want)))
