"""One model of the census: how it is built and called, and the sizes that it is tried at."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

VOCABULARY = 50
RANDOM_SIZES = 6


def between(low, high, step=1):
    return range(low, high + 1, step)


@dataclass(frozen=True)
class Input:
    shape: tuple[int | str, ...]
    """A name is a dynamic axis, and `2*h` is a multiple of one."""
    holds: str = "noise"
    """Or `tokens`, or `ones` for a mask."""

    def axes(self):
        """The place, the factor and the name of each dynamic axis."""
        for place, entry in enumerate(self.shape):
            if isinstance(entry, str):
                factor, _, name = entry.rpartition("*")
                yield place, int(factor or 1), name

    def tensor(self, size, generator):
        shape = list(self.shape)
        for place, factor, name in self.axes():
            shape[place] = factor * size[name]
        if self.holds == "tokens":
            return torch.randint(3, VOCABULARY, shape, generator=generator)
        if self.holds == "ones":
            return torch.ones(shape, dtype=torch.int64)
        return torch.randn(shape, generator=generator)


class Called(nn.Module):
    """Tensors in and a list of tensors out, whatever the model's own signature."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, inputs):
        return pytree.tree_leaves(self.call(self.model, *inputs))


@dataclass(frozen=True)
class Case:
    build: Callable[[], nn.Module]
    inputs: list[Input]
    ranges: dict[str, range]
    call: Callable[..., Any] = lambda model, *inputs: model(*inputs)
    gain: float = 1
    """Of each weight matrix, for a model in which the signal would fade."""

    def module(self):
        """A fresh copy, with weights that let every layer show in the output."""
        torch.manual_seed(0)
        module = Called(self.build(), self.call).eval().requires_grad_(False)
        for name, weight in module.named_parameters():
            if weight.squeeze().ndim > 1:
                weight.normal_(std=self.gain * math.sqrt(len(weight) / weight.numel()))
            else:
                weight.normal_(0 if "bias" in name else 0.8, 0.1)
        return module

    def sizes(self):
        """The example's first, then both ends of the range, then random ones."""
        ranges = self.ranges.items()
        example = {name: span[len(span) // 2 + i] for i, (name, span) in enumerate(ranges)}
        ends = [{name: span[end] for name, span in ranges} for end in (0, -1)]
        pick = random.Random(0).choice
        others = [{name: pick(span) for name, span in ranges} for _ in range(RANDOM_SIZES)]
        return [example, *ends, *others]

    def tensors(self, size, seed=0):
        generator = torch.Generator().manual_seed(seed + sum(size.values()))
        return [each.tensor(size, generator) for each in self.inputs]

    def named_dims(self):
        """The `dynamic_shapes` for anypad."""
        steps = {
            name: Dim(name, min=span[0] // span.step, max=span[-1] // span.step)
            for name, span in self.ranges.items()
        }

        def dim(factor, name):
            factor *= self.ranges[name].step
            return steps[name] if factor == 1 else factor * steps[name]

        return self._dynamic_shapes(dim)

    def automatic_dims(self):
        """The same ranges for torch, which refuses a named `Dim` if it has to assume anything."""

        def dim(factor, name):
            span = self.ranges[name]
            return Dim.AUTO(min=factor * span[0], max=factor * span[-1])

        return self._dynamic_shapes(dim)

    def _dynamic_shapes(self, dim):
        axes = (each.axes() for each in self.inputs)
        return ([{place: dim(factor, name) for place, factor, name in own} for own in axes],)
