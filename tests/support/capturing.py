"""Capture a function of tensors, and compare the program with it at every size."""

import warnings

import torch
from torch import nn
from torch.export import Dim

import anypad
import anypad.torch


def as_module(function):
    """The function as `forward`, so that its arguments keep their names."""
    if isinstance(function, nn.Module):
        return function.eval()
    return type("Function", (nn.Module,), {"forward": staticmethod(function)})().eval()


def signal(*shape):
    return torch.arange(1.0, 1 + torch.Size(shape).numel()).reshape(shape)


def export(module, args, dynamic_shapes, **options):
    """The program, and the text of each PadWarning."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        program = anypad.torch.export(module, args, dynamic_shapes=dynamic_shapes, **options)
    return program, [str(w.message) for w in seen if w.category is anypad.PadWarning]


def along_last_axis(function, example, low=1, high=40):
    module = as_module(function)
    program, doubts = export(module, (signal(1, 2, example),), ({2: Dim("n", min=low, max=high)},))
    return module, program, doubts


def assert_right(function, example, low=1, high=40):
    module, program, doubts = along_last_axis(function, example, low, high)
    assert not doubts
    run = program.module()
    for n in range(low, high + 1):
        x = signal(1, 2, n)
        torch.testing.assert_close(run(x.clone()), module(x), msg=lambda text, n=n: f"{n}: {text}")
    return program


def operators(program):
    nodes = program.graph.nodes
    return [node.target.__name__.split(".")[0] for node in nodes if node.op == "call_function"]


def an_assert_with_a_way_out(x, may_pad=True):
    """It stands here, since pytest rewrites the asserts of a test's own file."""
    assert x.size(-1) % 4 == 0 or may_pad
    return nn.functional.pad(x, (0, -x.size(-1) % 4))
