import contextlib

import pytest
import torch
import torch.nn.functional as F
from support import converting
from support.capturing import as_module
from support.converting import along, convert, executorch_function, noise, partitions, same
from torch import nn

import anypad
from anypad import PadError
from anypad.conversion import pipeline
from anypad.targets import target_named

MODES = ("constant", "reflect", "replicate", "circular")


def right(manager, function, lengths):
    run = executorch_function(manager)
    for x in (noise(1, 2, 5, n) for n in lengths):
        wanted = function(x)
        pairs = zip(run(x), wanted if isinstance(wanted, list) else [wanted], strict=True)
        if not all(same(got.numpy(), want) for got, want in pairs):
            return False
    return True


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_mode_with_crops_and_computed_widths(dynamic):
    def pads(x):
        n = x.size(-1)
        widths = [(2, 3, 1, 0), (-1, 2, 3, -2), (1, -n % 3, 0, 0)]
        found = [F.pad(x, each, mode) for mode in MODES for each in widths]
        return [*found, F.pad(x, (2, n % 3 - 1), value=4), F.pad(x, (20, 0, 0, 0), "replicate")]

    sizes = along(3, 7, 12) if dynamic else {}
    converted = convert(pads, "executorch", noise(1, 2, 5, 7), verify=dynamic, **sizes)
    assert converted.report.ok, converted.report
    assert right(converted.model, pads, range(7, 13 if dynamic else 8))


@pytest.mark.parametrize(
    ("function", "dynamic", "runs"),
    [
        (lambda x: F.pad(x, (-1, 2)), False, False),
        (lambda x: F.pad(x, (-1, 2, 0, 0), "reflect"), False, True),
        (lambda x: F.pad(x, (1, 2, 0, 0), "circular"), False, True),
        (lambda x: F.pad(x, (1, 2, 0, 0), "circular"), True, False),
        (lambda x: F.pad(x, (0, -x.size(-1) % 4)), True, False),
        (lambda x: F.pad(x, (0, x.size(-1) % 4)), True, True),
        (lambda x: F.pad(x, (0, max(x.size(-1) - 9, 0))), True, False),
        (lambda x: (x * 9).long() % 4, False, False),
    ],
)
def test_each_claim_about_the_stock_exporter(function, dynamic, runs):
    module, x = as_module(function), noise(1, 2, 5, 7)
    shapes = ({3: torch.export.Dim.AUTO(min=7, max=12)},) if dynamic else None
    program = torch.export.export(module, (x,), dynamic_shapes=shapes)
    source = pipeline.of_program(target_named("executorch"), program)
    stock_is_right = False
    with contextlib.suppress(Exception):
        manager = converting.stock_executorch(module, x, shapes)
        stock_is_right = right(manager, function, range(7, 13 if dynamic else 8))
    assert pipeline.check(source).ok == stock_is_right == runs


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_network_with_copied_borders_is_all_in_one_partition(mode):
    network, x = nn.Conv2d(2, 2, 5, padding=2, padding_mode=mode).eval(), noise(1, 2, 5, 7)
    network.requires_grad_(False)
    manager = convert(network, "executorch", x, verify=False).model
    assert partitions(manager) == 1
    assert not manager.executorch_program.execution_plan[0].operators
    assert right(manager, network, [7])
    if mode == "reflect":
        stock = converting.stock_executorch(network, x)
        assert stock.executorch_program.execution_plan[0].operators


def test_a_size_with_no_upper_bound_is_refused():
    with pytest.raises(PadError, match="needs a largest size"):
        convert(lambda x: x + 1, "executorch", noise(4), **along(0, 2, None))


def test_the_examples_order_in_memory_is_kept_if_the_runtime_has_it():
    class Both(nn.Conv2d):
        def forward(self, x, y):
            return super().forward(x), F.pad(y, (1, 0), "circular") * 2

    module = Both(3, 4, 3, padding=1, padding_mode="circular").eval().requires_grad_(False)
    x, y = noise(1, 3, 8, 9).contiguous(memory_format=torch.channels_last), noise(5, 3).T
    sizes = {3: torch.export.Dim("n", min=8, max=12)}, None
    converted = convert(module, "executorch", x, y, dynamic_shapes=sizes)
    assert not converting.trouble(converted.report)
    assert "As in the example, give x in channels-last order." in converted.report.notes
    results = executorch_function(converted.model)(x, y.contiguous())
    assert all(same(got.numpy(), want) for got, want in zip(results, module(x, y), strict=True))


def test_a_convolution_takes_a_batch_on_both_sides_of_16():
    module, batch = torch.nn.Conv2d(2, 2, 3).eval(), torch.export.Dim("batch", min=1, max=32)
    example = (torch.randn(2, 2, 5, 5),)
    converted = anypad.convert(module, example, "executorch", dynamic_shapes=({0: batch},))
    assert converted.report.ok and "batch=32" in " ".join(converted.report.notes)
