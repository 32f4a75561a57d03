"""Time pads inside small networks: between layers, and as the border of a convolution."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch
from torch import nn

import anypad.torch
from benchmarks.timing import race

_DEPTH = 3
_CLASSES = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


@dataclass(frozen=True)
class Network:
    name: str
    shape: tuple[int, ...]
    mode: str
    kernel: int = 3
    dilation: int = 1
    groups: int = 1
    channels_last: bool = False

    @property
    def width(self) -> int:
        return self.kernel // 2 * self.dilation

    def describe(self) -> str:
        options = {"kernel": self.kernel, "dilation": self.dilation, "groups": self.groups}
        given = [f"{name} {number}" for name, number in options.items() if number > 1]
        if self.channels_last:
            given.append("channels-last")
        return ", ".join([str(self.shape), self.mode, *given])

    def build(self, padding: int, mode: str = "zeros") -> tuple[nn.Module, torch.Tensor]:
        """The model and its input, with the same random values at each call."""
        torch.manual_seed(0)
        channels, layers = self.shape[1], []
        for _ in range(_DEPTH):
            convolution = _CLASSES[len(self.shape) - 2](
                channels,
                channels,
                self.kernel,
                padding=padding,
                dilation=self.dilation,
                groups=self.groups,
                padding_mode=mode,
            )
            layers += [convolution, nn.Tanh()]
        model, x = nn.Sequential(*layers), torch.randn(self.shape)
        if self.channels_last:
            return tuple(part.to(memory_format=torch.channels_last) for part in (model, x))
        return model, x


NETWORKS = [
    Network("style transfer", (1, 64, 64, 64), "reflect"),
    Network("segmentation", (2, 16, 112, 112), "reflect"),
    Network("late stage", (4, 128, 14, 14), "replicate"),
    Network("dilated", (1, 32, 41, 41), "replicate", dilation=8),
    Network("texture", (1, 32, 96, 96), "circular", channels_last=True),
    Network("depthwise", (2, 48, 56, 56), "circular", 7, groups=48, channels_last=True),
    Network("audio", (1, 48, 6000), "reflect", 7, 3),
    Network("volume", (1, 12, 24, 24, 24), "circular"),
]


@torch.no_grad()
def between_layers(net: Network) -> dict[str, float]:
    """The median microseconds of each pad when it runs right after a layer, as in a model."""
    model, x = net.build(padding=0)
    axes, flat = tuple(range(2, x.ndim)), (net.width,) * 2 * (x.ndim - 2)
    pads = {
        "peer": lambda y: nn.functional.pad(y, flat, net.mode),
        "anypad": lambda y: anypad.pad(y, net.width, net.mode, axes=axes),
        "drop-in": lambda y: anypad.compat.torch.pad(y, flat, net.mode),
    }
    assert all(torch.equal(pad(x), pads["peer"](x)) for pad in pads.values()), net.name
    layer, seconds = model[:2], {name: [] for name in pads}
    for _ in range(8):
        for name, pad in pads.items():
            y = x
            for _ in range(6):
                start = time.perf_counter()
                y = pad(y)
                seconds[name].append(time.perf_counter() - start)
                y = layer(y)
    return {name: median(times) * 1e6 for name, times in seconds.items()}


def border_costs(net: Network) -> dict[str, dict[str, float]]:
    """The time and the memory of zeros, of `set_padding` and of torch's `padding_mode`."""
    zeros, x = net.build(net.width)
    models = {"zeros": zeros, "anypad": copy.deepcopy(zeros)}
    models["peer"] = net.build(net.width, net.mode)[0]
    anypad.torch.set_padding(models["anypad"], net.mode)
    upstream = torch.randn_like(x.requires_grad_())

    def train(model: nn.Module) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(model(x), [x, *model.parameters()], upstream)

    torch.testing.assert_close(train(models["anypad"]), train(models["peer"]), rtol=1e-3, atol=1e-2)
    costs = {"training": race({name: partial(train, m) for name, m in models.items()}, rounds=5)}
    with torch.no_grad():
        costs["inference"] = race({name: partial(m, x) for name, m in models.items()}, rounds=5)
    return costs | {"memory": {name: _kept_bytes(partial(m, x)) for name, m in models.items()}}


@torch.no_grad()
def wide_dilation() -> dict[str, float]:
    """The microseconds of a convolution whose dilation is far wider than its input."""
    x, weight = torch.randn(1, 16, 28, 28), torch.randn(16, 16, 3, 3)
    calls = {
        "zeros": lambda: torch.conv2d(x, weight, padding=256, dilation=256),
        "anypad": lambda: anypad.torch.conv(x, weight, dilation=256, mode="replicate"),
        "peer": lambda: torch.conv2d(
            nn.functional.pad(x, (256,) * 4, "replicate"), weight, dilation=256
        ),
    }
    torch.testing.assert_close(calls["anypad"](), calls["peer"](), rtol=1e-4, atol=1e-4)
    return race(calls)


def _kept_bytes(forward: Callable[[], torch.Tensor]) -> float:
    """The size of the tensors that autograd keeps for the backward pass, each counted once."""
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t), lambda t: t):
        forward()
    return sum({t.data_ptr(): t.nbytes for t in kept}.values())
