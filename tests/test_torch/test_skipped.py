"""What `set_padding` reports about the borders that a `forward` makes itself."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import anypad
from anypad.torch import set_padding


def model_with(forward, **attributes):
    model = type("Model", (nn.Module,), {"forward": forward})()
    model.conv = nn.Conv1d(1, 1, 3, padding=1)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


def resized(x, mode="nearest"):
    return F.interpolate(x, scale_factor=2, mode=mode)


def convolved(layer, x):
    return torch.conv1d(x, layer.weight.flip(-1), padding=2)


def applied(layer, x):
    return layer(x)


def pads(self, x):
    return F.pad(x, (0, 1))


def pads_by_a_list(self, x):
    widths = [0, 0]
    widths[1] = x.shape[-1] % 2
    return F.pad(x, widths)


def pads_with_anypad(self, x):
    return anypad.pad(x, {-1: self.width})


def pads_if_set(self, x):
    if self.width % 2 == 0 or not self.enabled:
        return x
    from torch.nn import functional

    return functional.pad(x, (1, 1))


def resizes_by_setting(self, x):
    return resized(x, self.mode)


def resizes_by_default(self, x):
    mode = "area"
    return resized(F.interpolate(x, 4, mode=mode))


def resizes_in_training(self, x):
    mode = "nearest"
    if self.training:
        mode = "linear"
    return resized(x, mode)


def calls_an_attribute(self, x):
    return self.step(x)


def pools(self, x):
    return F.max_pool1d(x, 3, 2, self.width)


def builds_a_layer(self, x):
    return nn.ZeroPad1d(1)(x)


@pytest.mark.parametrize(
    ("forward", "attributes", "function"),
    [
        (pads, {}, "pad"),
        (pads_by_a_list, {}, "pad"),
        (pads_with_anypad, {"width": 1}, "pad"),
        (pads_if_set, {"width": 1, "enabled": True}, "pad"),
        (pads_if_set, {"width": 0, "enabled": True}, None),
        (pads_if_set, {"width": 1, "enabled": False}, None),
        (resizes_by_setting, {"mode": "linear"}, "interpolate"),
        (resizes_by_setting, {"mode": "nearest"}, None),
        (resizes_by_default, {}, None),
        (resizes_in_training, {"training": False}, "interpolate"),
        (calls_an_attribute, {"step": partial(F.interpolate, mode="linear")}, "interpolate"),
        (calls_an_attribute, {"step": partial(F.interpolate, size=3)}, None),
        (calls_an_attribute, {"step": lambda x: F.pad(x, (1, 1))}, "pad"),
        (pools, {"width": 1}, "max_pool1d"),
        (pools, {"width": 0}, None),
        (builds_a_layer, {}, "ZeroPad1d"),
        (eval("lambda self, x: F.pad(self.conv(x), (1, 1))"), {}, "pad"),
    ],
)
def test_a_function_with_a_border_is_listed_if_it_can_be_reached(forward, attributes, function):
    switched = set_padding(nn.Sequential(model_with(forward, **attributes)), "wrap")
    assert switched.changed == ("0.conv",)
    if function is None:
        assert switched.skipped == {}
    else:
        assert list(switched.skipped) == ["0"]
        assert f"calls {function} directly" in switched.skipped["0"]


def test_inherited_and_decorated_methods_are_read():
    class Base(nn.Module):
        @staticmethod
        def grow(x):
            return F.pad(x, (1, 1))

        def forward(self, x):
            return self.grow(x)

    class Derived(Base):
        @torch.no_grad()
        def forward(self, x):
            return super().forward(x)

    assert list(set_padding(Derived(), "wrap").skipped) == [""]


def borrows(self, x):
    return F.conv1d(x, self.conv.weight, self.conv.bias, padding=1)


def lends_to_a_helper(self, x):
    return convolved(self.conv, x)


def borrows_in_a_loop(self, x):
    for _, layer in enumerate(self.layers):
        x = convolved(layer, x)
    return x


def reads_the_type(self, x):
    return self.get_submodule("conv")(x.to(self.conv.weight.dtype))


def calls_and_borrows(self, x):
    return applied(self.conv, x) * self.conv.weight.norm()


def checkpoints_and_borrows(self, x):
    return checkpoint(self.conv, x) * self.conv.weight.norm()


@pytest.mark.parametrize("forward", [borrows, lends_to_a_helper, borrows_in_a_loop])
def test_a_layer_that_only_lends_its_weights_is_not_listed_as_changed(forward):
    model = model_with(forward)
    model.layers = nn.ModuleList([model.conv])
    switched = set_padding(model, "wrap")
    assert (switched.changed, list(switched.skipped)) == ((), ["", "conv"])
    assert "uses its weights" in switched.skipped["conv"]


@pytest.mark.parametrize("forward", [reads_the_type, calls_and_borrows, checkpoints_and_borrows])
def test_a_layer_that_is_called_is_listed_as_changed(forward):
    switched = set_padding(model_with(forward), "wrap")
    assert (switched.changed, switched.skipped) == (("conv",), {})


def test_a_block_that_keeps_its_layers_padding_is_not_listed():
    assert set_padding(model_with(calls_and_borrows, padding=1), "wrap").skipped == {}
