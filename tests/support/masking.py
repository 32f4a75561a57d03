"""A padded batch through `anypad.torch.masked`, against each of its samples alone."""

import math

import torch
from torch import nn
from torch.export import Dim

import anypad.torch


class Net(nn.Module):
    """A function of the data and of some layers. The data is first scaled and shifted, so that the
    padding holds no zeros and every result has a gradient for a parameter."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        self.gain, self.shift = nn.Parameter(torch.tensor(1.25)), nn.Parameter(torch.tensor(0.75))
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x * self.gain + self.shift)


def together(cases, **layers):
    """One module for several functions, since a capture costs more than its operators."""
    return Net(lambda m, x: {name: case(m, x) for name, case in cases.items()}, **layers)


def declared(lead, sizes, spare=2):
    low, high = min(map(min, sizes)), max(map(max, sizes)) + spare
    axes = range(len(lead), len(lead) + len(sizes[0]))
    return ({axis: Dim(f"n{axis}", min=low, max=high) for axis in axes},)


def padded(samples, shape=None, fill=math.nan):
    shape = shape or [max(lengths) for lengths in zip(*(x.shape for x in samples), strict=True)]
    batch = samples[0].new_full((len(samples), *shape[1:]), fill)
    for row, x in zip(batch, samples, strict=True):
        row[tuple(map(slice, x.shape[1:]))] = x[0].detach()
    return batch


def named_results(results):
    return results if isinstance(results, dict) else {"the result": results}


def assert_like_alone(module, lead, sizes, gradients=True):
    """Values, zeros past the extent, lengths and gradients, in float64."""
    module = module.double()
    for (
        parameter
    ) in module.parameters():  # A norm starts with a bias of 0, which would hide a leak.
        parameter.data += 0.1 * torch.randn_like(parameter)
    samples = [torch.randn(*lead, *size, dtype=torch.float64, requires_grad=True) for size in sizes]
    masked = anypad.torch.masked(module, (samples[0],), dynamic_shapes=declared(lead, sizes))
    batch, lengths = padded(samples).requires_grad_(), torch.tensor(sizes)
    got, got_lengths = map(named_results, masked(batch, lengths=lengths))
    with torch.no_grad():  # Here the masks take another way, and write in place.
        longer = padded(samples, [*lead, *(n + 1 for n in batch.shape[len(lead) :])])
        quick = named_results(masked(longer, lengths=lengths)[0])
    alone = [named_results(module(x)) for x in samples]
    weights = [each for each in module.parameters() if each.requires_grad]
    for name in got:
        wanted = [results[name] for results in alone]

        def with_name(message, name=name):
            return f"{name}: {message}"

        for y in (got[name], quick[name]):
            torch.testing.assert_close(y, padded(wanted, y.shape, 0), msg=with_name)
        for y, own in zip(wanted, got_lengths[name].tolist(), strict=True):
            lengths_left = iter(y.shape)
            assert all(length in lengths_left for length in own), name
        if not (gradients and wanted[0].requires_grad):
            continue
        seed = torch.randn_like(got[name])
        parts = [seed[i : i + 1][tuple(map(slice, y.shape))] for i, y in enumerate(wanted)]
        options = {"retain_graph": True, "materialize_grads": True}
        expected = torch.autograd.grad(wanted, [*samples, *weights], parts, **options)
        expected = (padded(expected[: len(sizes)], fill=0), *expected[len(sizes) :])
        found = torch.autograd.grad(got[name], [batch, *weights], seed, **options)
        torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-6, msg=with_name)
    return masked
