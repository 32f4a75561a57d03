import math

import pytest
import torch
import torch.nn.functional as F
from support.compiled import assert_same, compiled, fused, kernels
from torch import nn
from tvm import relax

import anypad
from anypad.tvm import from_exported_program

MODES = ("constant", "reflect", "replicate", "circular")


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def data(*shape):
    return torch.arange(1.0, math.prod(shape) + 1).reshape(shape)


def export(function, *inputs, dynamic=(-1,)):
    axes = [{a % x.ndim: torch.export.Dim.DYNAMIC for a in dynamic if x.ndim} for x in inputs]
    return torch.export.export(Call(function).eval(), inputs, dynamic_shapes=(tuple(axes),))


def check(run, function, *inputs):
    for got, want in zip(run(*inputs), function(*inputs), strict=True):
        assert_same(got, want.detach().numpy())


def check_lengths(function, fuse=False):
    run = compiled(from_exported_program(export(function, data(1, 2, 9))), fuse)
    for length in range(7, 13):
        check(run, function, data(1, 2, length))
    return run


@pytest.mark.parametrize("stage", ["as exported", "not decomposed", "decomposed"])
def test_each_mode_is_one_kernel_in_torchs_crop_order(stage):
    def pads(x):
        return [F.pad(x, (-3, x.size(-1) // 2 - 1, 2, -1), mode) for mode in MODES]

    program = export(pads, data(1, 2, 4, 8))
    program = program.run_decompositions() if stage == "decomposed" else program
    before = str(program)
    module = from_exported_program(program, run_ep_decomposition=stage == "as exported")
    assert str(program) == before
    assert kernels(module) == ["pad", "pad1", "pad2", "pad3"]
    assert "R.take" not in str(module)
    run = compiled(module)
    for length in (6, 7, 8):
        check(run, pads, data(1, 2, 4, length))


@pytest.mark.parametrize("decomposed", [False, True])
def test_modules(decomposed):
    conv = nn.Conv3d(1, 1, 3, padding=(1, 0, 2), padding_mode="circular", bias=False)
    nn.init.ones_(conv.weight)
    widths = (1, 2, 0, 1, 2, 0)
    layers = nn.Sequential(
        nn.ReflectionPad3d(widths),
        conv,
        nn.ReplicationPad3d(widths),
        nn.ConstantPad1d(1, -math.inf),
    )
    x = data(1, 1, 3, 3, 4)
    program = torch.export.export(layers, (x,))
    program = program.run_decompositions() if decomposed else program
    check(compiled(from_exported_program(program)), lambda x: [layers(x)], x)


def test_a_pad_fuses_even_after_a_concat():
    def pad(x):
        return [F.pad(torch.cat([x, x.sum(-1, True), x], -1).abs(), (2, 1), "reflect").relu()]

    module = from_exported_program(export(pad, data(1, 2, 9)))
    assert [name for name in kernels(fused(module)) if name.endswith("abs_pad_relu")]
    check(compiled(module, fuse=True), pad, data(1, 2, 5))


def test_widths_computed_from_sizes():
    def pads(x):
        n = x.size(-1)
        same = max((math.ceil(n / 3) - 1) * 3 + 4 - n, 0)
        return [
            F.pad(x, (same // 2, same - same // 2)),
            F.pad(x, (math.floor(n * 0.3), round(n / 2))),
            F.pad(x, (torch.sym_min(n, 9), n**2 % 5)),
            F.pad(F.pad(x, (0, (4 - n % 4) % 4)), (0, -(-n % 4))) + x,
        ]

    check_lengths(pads)


def test_widths_computed_in_0_d_tensors():
    def pad(x, stride):
        frames = torch.ceil((x.size(-1) - stride) / stride).long() + 1
        return [F.pad(x, (0, frames * stride - x.size(-1)))]

    stride = torch.tensor(4)
    run = compiled(from_exported_program(export(pad, data(1, 9), stride)))
    for length in range(7, 13):
        check(run, pad, data(1, length), stride)


def test_a_frozen_branch_is_announced():
    program = export(lambda x: F.pad(x, (0, 1)) if x.size(-1) % 4 else x + 1, data(1, 8))
    with pytest.warns(anypad.PadWarning, match="% 4 == 0"):
        from_exported_program(program)


def test_a_width_from_a_tensor():
    def pads(x, width):
        return [F.pad(x.abs(), (1, x.size(-1) % width.item())), F.pad(x.abs(), (width.item(), 1))]

    x = data(1, 2, 7)
    run = compiled(from_exported_program(export(pads, x, torch.tensor(3))), fuse=True)
    for width in (4, -3):
        check(run, pads, x, torch.tensor(width))
    for width, cause in [(0, "divides by 0"), (-9, "less than nothing"), (2**62, "beyond")]:
        with pytest.raises(RuntimeError, match=cause):
            run(x, torch.tensor(width))


def test_fills_are_cast_as_torch_casts_them():
    def pads(x):
        return [
            F.pad(x.int(), (1, 0), value=2.7),
            torch.constant_pad_nd(x.long(), (1, 0), 2**53 + 1),
            F.pad(x > 2, (1, 0), value=True),
            F.pad(x.bfloat16(), (1, 0), value=0.1).float(),
        ]

    check_lengths(pads)


def test_anypads_own_pads():
    def pads(x):
        n = x.size(-1)
        return [
            anypad.pad(x, {-1: (-1, 20)}, "symmetric"),
            anypad.pad(x, {-1: (1, n)}, value={-1: (x.max(), 4)}),
            anypad.pad(x, {-1: 1}, interior={-1: 2}),
            anypad.pad_same(x, 5, stride=2, axes=-1, mode="reflect"),
            anypad.crop_to(anypad.pad_to(x, multiple=4, mode="wrap"), n, axes=-1) + x,
        ]

    run = check_lengths(pads, fuse=True)
    with pytest.raises(RuntimeError, match="the size is refused"):
        run(data(1, 2, 0))


def test_a_pad_in_a_branch():
    def pad(x):
        branches = lambda x: F.pad(x, (2, 1), "circular"), lambda x: F.pad(x, (1, 2))
        return [torch.cond(x.sum() > 0, *branches, (x,))]

    x = data(1, 2, 3)
    run = compiled(from_exported_program(export(pad, x, dynamic=())))
    assert_same(run(x)[0], F.pad(x, (2, 1), "circular").numpy())
    assert_same(run(-x)[0], F.pad(-x, (1, 2)).numpy())


def test_a_callers_converter_wins():
    def negate(node, importer):
        return importer.block_builder.emit(relax.op.negative(importer.env[node.args[0]]))

    x = data(1, 2, 3)
    program = export(lambda x: F.pad(F.pad(x, (0, 0)), (1, 1), "circular"), x)
    own = {"constant_pad_nd.default": negate}
    module = from_exported_program(program, custom_convert_map=own, unwrap_unit_return_tuple=True)
    assert_same(compiled(module)(x), F.pad(-x, (1, 1), "circular").numpy())
    assert own == {"constant_pad_nd.default": negate}


def test_a_module_is_no_program():
    with pytest.raises(TypeError, match=r"torch\.export\.export"):
        from_exported_program(nn.ReLU())
