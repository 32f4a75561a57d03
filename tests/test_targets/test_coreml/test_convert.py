"""Conversions are slow, so one model returns many pads."""

import itertools
import math

import coremltools as ct
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.coreml import (
    CAPTURES,
    OPTIONS,
    assert_exact,
    capture,
    converted,
    counting,
    kinds,
    operations,
    run,
)
from torch import nn

import anypad
import anypad.coreml

MODES = ("constant", "reflect", "replicate", "circular")
LONG = (2049, 70001)
captures = pytest.mark.parametrize("how", CAPTURES)
both_kinds = pytest.mark.parametrize(
    ("how", "dtype"), [("trace", torch.int32), ("export", torch.float32)]
)


@pytest.mark.parametrize(
    ("how", "rank"), [*itertools.product(["trace"], range(1, 6)), ("export", 1), ("export", 5)]
)
def test_a_width_from_the_shape_with_enumerated_shapes(how, rank):
    def pad(x):
        return F.pad(x, (1, x.size(-1)))

    shapes = [(2,) * (rank - 1) + (n,) for n in (1, 2, 3)]
    source = capture(pad, how, counting(shapes[-1]), [rank - 1])
    inputs = [ct.TensorType("x", ct.EnumeratedShapes(shapes))]
    model = anypad.coreml.convert(source, inputs=inputs, **OPTIONS)
    assert_exact(model, pad, shapes)
    assert "pad" in kinds(model)


def test_every_mode_on_three_axes_and_with_crops():
    def pads(x):
        widths = (1, 2, 3, 0, 2, 1), (-1, 2, 1, -2, 0, 0)
        return tuple(F.pad(x, w, mode) for w, mode in itertools.product(widths, MODES))

    model = converted(pads, "trace", (1, 2, (3, 9), 5, (4, 9)))
    assert_exact(model, pads, [(1, 2, 3, 5, 4), (1, 2, 9, 5, 5)])
    assert "gather" not in kinds(model)


@both_kinds
def test_computed_widths_are_right_at_great_lengths(how, dtype):
    def pads(x):
        n = x.size(-1)
        rounded = [F.pad(x, (2, -n % 4), mode) for mode in MODES]
        return *rounded, *(F.pad(x, ((n + 1) // 3, n // 2), mode) for mode in MODES)

    model = converted(pads, how, (1, 2, (6, 100_000)), dtype)
    assert_exact(model, pads, [(1, 2, n) for n in (6, 7, 8, 9, *LONG)], dtype)
    assert not any(op.outputs[0].is_tensor_or_scalar_of("int16") for op in operations(model))


def test_a_width_may_pad_at_one_size_and_crop_at_another():
    def pads(x):
        return tuple(F.pad(x, (1, 10 - x.size(-1)), mode) for mode in MODES)

    model = converted(pads, "trace", (1, 2, (6, 200)))
    assert_exact(model, pads, [(1, 2, n) for n in (6, 9, 10, 11, 200)])


def test_float_arithmetic_on_sizes_avoids_fp16():
    def pads(x):
        n = x.size(-1)
        n = n if torch.is_tensor(n) else torch.tensor(n)
        multiple = (torch.ceil(n / 3) * 3).long() - n
        tenth, root = (n * 0.1).long(), torch.sqrt(n * 4.0).int()
        short = torch.div(5 - n, 2, rounding_mode="trunc").clamp(min=-3)
        return tuple(F.pad(x, (0, width)) for width in (multiple, tenth, root, short))

    model = converted(pads, "trace", (1, (4, 100_000)))
    assert_exact(model, pads, [(1, n) for n in (4, 5, 8, 12, *LONG)])


def test_a_width_that_counts_elements_avoids_fp16():
    def pads(x):
        return F.pad(x, (0, (x != 0).sum())), F.pad(x, (torch.ones_like(x).sum(), 0))

    model = converted(pads, "trace", (1, (4, 100_000)), torch.int32)
    assert_exact(model, pads, [(1, n) for n in LONG], torch.int32)


def test_an_exports_integers_that_coremltools_makes_floats():
    def pads(x):
        offsets = F.pad((x != 0).sum(-1).cumsum(0), (1, 0))
        return offsets, F.pad(torch.ones_like(x), (1, 0), value=50257)

    model = converted(pads, "export", (2, (4, 100_000)), torch.int32)
    assert_exact(model, pads, [(2, n) for n in LONG], torch.int32)


def test_an_export_keeps_ceil_and_max():
    def pad(x):
        width = max((math.ceil(x.size(-1) / 3) - 1) * 3 + 2 - x.size(-1), 0)
        return F.pad(x, (width // 2, width - width // 2))

    model = converted(pad, "export", (1, (4, 100_000)))
    assert_exact(model, pad, [(1, n) for n in (4, 5, 6, *LONG)])


@captures
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [(torch.int32, 2**24 + 1), (torch.bool, True), (torch.float32, -math.inf)],
)
def test_fills_are_exact(how, dtype, fill):
    def pads(x):
        return F.pad(x, (1, 2), value=fill), F.pad(x, (x.size(-1), 0, 1, 0), value=fill)

    options = {"compute_precision": ct.precision.FLOAT32} if dtype.is_floating_point else {}
    model = converted(pads, how, (2, (2, 100)), dtype, **options)
    assert_exact(model, pads, [(2, 2), (2, 100)], dtype)


def test_a_fill_past_int32_is_refused():
    with pytest.raises(anypad.PadError, match="does not fit Core ML's int32"):
        converted(lambda x: F.pad(x.long(), (1, 1), value=2**40), "trace", (3,), torch.int32)


def test_pad_modules_and_convolutions():
    names = ("Zero", "Reflection", "Replication", "Circular")
    layers = [getattr(nn, f"{name}Pad2d")((1, 2, 3, 0)) for name in names]
    layers += [nn.Conv2d(2, 2, 3, padding=1, padding_mode=mode) for mode in MODES[1:]]
    network = nn.Sequential(*layers, nn.ConstantPad1d(1, 5.0)).eval()
    model = converted(network, "trace", (1, 2, 4, (4, 7)))
    assert anypad.coreml.verify(model, network).ok
    assert kinds(model).count("pad") == 6


@both_kinds
def test_anypads_own_pad(how, dtype):
    def pads(x):
        n = x.shape[-1]
        modes = ("constant", "edge", "reflect", "symmetric", "wrap")
        fixed = [anypad.pad(x, ((1, 4), (-1, 7)), mode, value=1) for mode in modes]
        computed = [anypad.pad(x, {-1: (n // 2, -n % 4)}, mode, value=1) for mode in modes[:3]]
        return *fixed, *computed, anypad.pad(x, 1, interior=1, value={0: (0, 0), 1: (1, 1)})

    model = converted(pads, how, (3, (3, 100_000)), dtype)
    assert_exact(model, pads, [(3, n) for n in (3, 4, 70001)], dtype)


@captures
def test_anypads_helpers(how):
    def pads(x):
        padded = anypad.pad_to(x, multiple=8, axes=-1, mode="reflect", side="both")
        return (
            padded,
            anypad.crop_to(padded, x.shape[-1], axes=-1, side="both") + 0,
            anypad.pad_to(x, multiple=(4, 16), value=-2),
            anypad.pad_same(x, 5, stride=3, axes=-1, mode="edge"),
            anypad.pad_same(x, 2, stride=3, axes=-1),
        )

    model = converted(pads, how, (1, 2, (3, 100_000)))
    assert_exact(model, pads, [(1, 2, n) for n in (3, 4, 5, 8, *LONG)])


@captures
def test_fills_and_widths_that_are_tensors(how):
    class Padder(nn.Module):
        def forward(self, x, fill):
            colour = anypad.pad(x, 1, axes=(1, 2), value=torch.tensor([7.0, 8.0]))
            return colour, anypad.pad(x, {-1: (2, x.shape[-1])}, value=fill)

    module, examples = Padder().eval(), (counting((2, 3, 4)), torch.tensor([1.0]))
    if how == "trace":
        source = torch.jit.trace(module, examples)
    else:
        dims = {2: torch.export.Dim.DYNAMIC}, None
        source = torch.export.export(module, examples, dynamic_shapes=dims)
    inputs = [ct.TensorType("x", (2, 3, ct.RangeDim(2, 5))), ct.TensorType("fill", (1,))]
    assert anypad.coreml.verify(anypad.coreml.convert(source, inputs=inputs, **OPTIONS), module).ok


def test_a_stack_and_its_mask():
    def stacked(x):
        stack = anypad.stack([x, x[2:]], multiple=4)
        return stack.batch, stack.mask()

    assert_exact(converted(stacked, "trace", ((5, 40_000),)), stacked, [(5,), (8,), (39_999,)])


def test_widths_that_are_an_input():
    class Padder(nn.Module):
        def forward(self, x, widths):
            return tuple(F.pad(x, (widths[0], widths[1]), mode) for mode in MODES)

    module, x = Padder().eval(), counting((1, 2, 6))
    source = torch.jit.trace(module, (x, torch.tensor([1, 2])))
    inputs = [ct.TensorType("x", x.shape), ct.TensorType("widths", (2,), dtype=np.int32)]
    model = anypad.coreml.convert(source, inputs=inputs, **OPTIONS)
    widths = [(0, 0), (5, 3), (-2, 3), (3, -2)]
    assert anypad.coreml.verify(model, module, [(x, torch.tensor(w)) for w in widths]).ok


def test_the_default_decompositions_of_an_export():
    def pads(x):
        return tuple(F.pad(x, (1, 2), mode) for mode in MODES[1:])

    source = capture(pads, "export", counting((1, 2, 6)), [2]).run_decompositions()
    inputs = [ct.TensorType("x", (1, 2, ct.RangeDim(4, 100_000)))]
    model = anypad.coreml.convert(source, inputs=inputs, **OPTIONS)
    assert_exact(model, pads, [(1, 2, n) for n in (4, 7, *LONG)])


@settings(max_examples=25, phases=[Phase.generate])
@given(
    st.lists(st.tuples(st.integers(-2, 3), st.integers(0, 3)), min_size=4, max_size=4),
    st.sampled_from(MODES),
    st.sampled_from([torch.float32, torch.int32]),
)
def test_any_mix_of_constants_and_sizes(terms, mode, dtype):
    def pad(x):
        n = x.size(-1)
        return F.pad(x, [min(k, 3 - d) + (n % (d + 1) if d else 0) for k, d in terms], mode)

    model = converted(pad, "trace", (1, (9, 20), (9, 20)), dtype)
    assert_exact(model, pad, [(1, 9 + i, 12 - i) for i in range(4)], dtype)


def test_two_axes_that_share_a_range_may_differ():
    def pad(x):
        x = x.abs()
        return F.pad(x, (2, -x.size(-1) % 4, 0, -x.size(-2) % 4), "circular")

    side = ct.RangeDim(4, 40)
    inputs = [ct.TensorType("x", (1, side, side))]
    model = anypad.coreml.convert(
        capture(pad, "trace", counting((1, 5, 6))), inputs=inputs, **OPTIONS
    )
    assert_exact(model, pad, [(1, 5, 6), (1, 11, 4)])


def test_a_range_proves_a_native_pad_legal():
    def pad(x):
        return F.pad(x, (3, 0), "reflect")

    assert kinds(converted(pad, "trace", (1, 1, (4, 50)))).count("pad") == 1
    unproved = converted(pad, "trace", (1, 1, (3, 50)))
    assert "pad" not in kinds(unproved)
    assert_exact(unproved, pad, [(1, 1, 4), (1, 1, 50)])


def test_ranges_carry_through_other_layers():
    layers = [nn.Conv2d(1, 1, 3, 2), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)]
    layers.append(nn.ConvTranspose2d(1, 1, 4, 2, 1))
    # 13 becomes 6, 3, 6 and 12.
    for width, native in ((11, True), (12, False)):
        network = nn.Sequential(*layers, nn.ReflectionPad2d((width, 0, 0, 0))).eval()
        source = torch.jit.trace(network, counting((1, 1, 13, 17)))
        inputs = [ct.TensorType("x", (1, 1, 13, ct.RangeDim(13, 17)))]
        model = anypad.coreml.convert(source, inputs=inputs, **OPTIONS)
        assert ("pad" in kinds(model)) == native
        assert anypad.coreml.verify(model, network).ok


class CausalEncoder(nn.Module):
    def __init__(self, rounded_up):
        super().__init__()
        self.rounded_up = rounded_up
        self.convs = nn.ModuleList(nn.Conv1d(2, 2, 2 * s, s) for s in (2, 4, 3))

    def forward(self, x):
        for conv in self.convs:
            stride, n = conv.stride[0], x.shape[-1]
            x = F.elu(conv(F.pad(x, (stride, self.rounded_up(n, stride) - n), "reflect")))
        return x


@pytest.mark.parametrize(
    ("how", "rounded_up"),
    [
        ("trace", lambda n, s: (n + s - 1) // s * s),
        ("export", lambda n, s: math.ceil(n / s) * s),
    ],
)
def test_a_causal_encoder_matches_at_every_remainder(how, rounded_up):
    torch.manual_seed(0)
    encoder = CausalEncoder(rounded_up).eval()
    model = converted(encoder, how, (1, 2, (48, 96_000)))
    for n in (*range(48, 48 + 24), 40_001):
        x = torch.randn(1, 2, n)
        np.testing.assert_allclose(run(model, x)[0], encoder(x).detach(), atol=5e-3)
    assert kinds(model).count("pad") == 3
    assert not any(op.op_type == "gather" and op.x.rank > 1 for op in operations(model))
    convs = [op for op in operations(model) if op.op_type == "conv"]
    assert all(op.x.is_tensor_or_scalar_of("fp16") for op in convs)


@captures
def test_3d_reflect_and_circular_from_bug_reports(how):
    """apple/coremltools#2576 and pytorch/executorch#11710."""
    for shape, mode in (((1, 1, 4, 4, 4), "reflect"), ((1, 1, 4, 4), "circular")):

        def pad(x, mode=mode):
            return F.pad(x, (1, 1) * (x.ndim - 2), mode)

        model = converted(pad, how, shape)
        assert run(model, counting(shape))[0].shape == (1, 1) + (6,) * (len(shape) - 2)
        assert_exact(model, pad, [shape])
