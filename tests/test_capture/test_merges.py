"""Each way in which models write a pad comes out right at every size, from any example."""

import dataclasses
import functools
import logging
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.capturing import (
    an_assert_with_a_way_out,
    as_module,
    assert_right,
    export,
    operators,
    signal,
)
from torch import nn
from torch.export import Dim

log = logging.getLogger(__name__)


def unless_a_multiple(x):
    if x.shape[-1] % 4:
        x = F.pad(x, (0, 4 - x.shape[-1] % 4))
    return x.view(1, 2, -1, 4)


def early_return(x):
    rest = x.size(-1) % 4
    if rest == 0:
        return x
    width = 4 - rest
    return F.pad(x, (width // 2, width - width // 2), value=-1.0)


def conditional_expression(x):
    n = x.shape[-1]
    return (F.pad(x, (4 - n % 4, 0), "replicate") if n % 4 else x) * 2


def widths_from_a_branch(x):
    n = x.shape[-1]
    if n % 3 == 0:  # noqa: SIM108
        width = max(5 - 3, 0)
    else:
        width = max(5 - n % 3, 0)
    return F.avg_pool1d(F.pad(x, (width // 2, width - width // 2)), 5, 3)


def float_arithmetic(x):
    n = x.shape[-1]
    width = max((math.ceil(n / 3) - 1) * 3 + 5 - n, 0)
    if width > 0:
        x = F.pad(x, (width // 2, width - width // 2))
    return x


def float_frames(x):
    frames = (x.shape[-1] - 7 + 4) / 3 + 1
    return F.pad(x, (4, (math.ceil(frames) - 1) * 3 + 3 - x.shape[-1]))


def other_roundings(x):
    n = x.shape[-1]
    widths = int(np.ceil(n / 6) * 6) - n, round(n / 2) + int((n - 9) / 4) + 2 + int(n * 0.1)
    return F.pad(x, widths)


def pad_work_crop(x):
    n, padded = x.shape[-1], False
    if n % 4 != 0:
        x, padded = F.pad(x, (0, -n % 4)), True
    x = x.view(1, 2, -1, 4).flip(-1).flatten(2)
    if padded is True:
        x = x[..., :n].contiguous()
    return x.view(-1)


def a_list_of_widths(x):
    widths = [0, 0]
    for side, multiple in enumerate((2, 3)):
        if x.shape[-1] % multiple:
            widths[side] += 1
    y = F.pad(x, widths).cumsum(-1)
    if any(width > 0 for width in widths):
        y = y[..., widths[0] : y.shape[-1] - widths[1]]
    return y


def widths_or_none(x):
    widths = None
    if x.shape[-1] % 4:
        extra = 4 - x.shape[-1] % 4
        widths = (0, extra)
    if widths is not None:
        x = F.pad(x, widths)
    x = x.cumsum(-1)
    if widths:
        x = x[..., :-extra]
    return x


def _join_zeros(x, count):
    shape = list(x.shape)
    shape[-1] = count
    log.warning("padding by %s", count)
    return torch.cat([x, x.new_zeros(shape)], dim=-1)


def a_helper_in_the_arm(x):
    if (count := -x.shape[-1] % 8) > 0:
        x = _join_zeros(x, count)
    return x


def too_short_to_reflect(x):
    extra = 0
    if x.shape[-1] <= 6:
        extra = 6 - x.shape[-1] + 1
        x = F.pad(x, (0, extra))
    y = F.pad(x, (6, 2), "reflect")
    return y[..., : y.shape[-1] - extra]


def pad_or_crop(x):
    if x.shape[-1] > 10:
        x = x[:, :, :10]
    elif x.shape[-1] < 10:
        x = F.pad(x, (0, 10 - x.shape[-1]), value=3)
    return x @ torch.ones(10, 2)


def crop_to_a_multiple(x):
    whole, rest = divmod(x.shape[-1] + 4, 4)
    x = F.pad(x, (4, 0))
    return x.narrow(2, rest // 2, whole * 4) if rest else x


def match_another_tensor(x):
    x = F.pad(x, (1, 0))
    up = F.avg_pool1d(x, 2).repeat_interleave(2, dim=-1)
    if up.shape[1:] != x.shape[1:]:
        up = F.pad(up, (0, 1), "replicate")
    return up + x


def a_loop(x):
    while x.shape[-1] % 4:
        x = F.pad(x, (0, 1))
    return x


def skipping_axes(x):
    for axis in (1, 2):
        if x.shape[axis] % 3 == 0:
            continue
        x = x.transpose(axis, -1)
        x = F.pad(x, (0, 3 - x.shape[-1] % 3)).transpose(axis, -1)
    return x


def into_zeros(x):
    n = x.shape[-1]
    if n < 12:
        out = torch.zeros(1, 2, 12, dtype=x.dtype, device=x.device)
        out[..., :n] = x
        return out
    return x


def repeating_the_edge(x):
    if x.shape[-1] % 4 != 0:
        x = torch.cat([x[..., :1].repeat(1, 1, 4 - x.shape[-1] % 4), x], -1)
    return x


def mirroring(x):
    x = F.pad(x, (3, 0))
    n = x.shape[-1]
    if n % 4:
        x = torch.cat([x, torch.flip(x, [2])], 2)[:, :, : n + 4 - n % 4]
    return x


def circular(x):
    x = F.pad(x, (3, 0))
    if x.shape[-1] % 4:
        x = F.pad(x, (0, 4 - x.shape[-1] % 4), mode="circular")
    return x


def a_layer_in_the_arm(x):
    rest = len(x[0, 0]) % 5
    return x if not rest else nn.ConstantPad1d((0, 5 - rest), 2.0)(x)


def _passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@torch.no_grad()
@_passing_on
def behind_decorators(x):
    return functools.partial(lambda y, k: F.pad(y, (0, 1)) if y.shape[-1] % k else y, k=2)(x)


@dataclasses.dataclass
class _Padder:
    length: int

    def widths(self):
        self.before = 0
        if self.length % 2 and self.length > 5:
            self.before = 1
        return self.before, 0


def kept_in_an_object(x):
    return F.pad(x, _Padder(x.shape[-1]).widths())


def a_slice_from_the_end(x):
    return x[..., x.shape[-1] - 9 :]


class SizesInTensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("stride", torch.tensor(4), persistent=False)
        self.register_buffer("kernel", torch.tensor(8))
        self.left = self.kernel - self.stride

    def forward(self, x):
        n = x.shape[-1]
        frames = torch.ceil((n - self.kernel + self.left) / self.stride + 1).to(torch.int64) - 1
        extra = frames * self.stride + self.kernel - self.left - n
        if max(self.left, extra) >= n:
            x = F.pad(x, (0, 1))
        return F.pad(x, (self.left, extra))


class Hooked(nn.Module):
    """A wrapper on the instance, as accelerate leaves one, and a hook that pads."""

    def __init__(self):
        super().__init__()
        self.inner = nn.Identity()
        self.inner.register_forward_pre_hook(lambda _, args: (early_return(*args),))
        self.old_forward = self.forward
        self.forward = functools.update_wrapper(functools.partial(_wrapped, self), self.old_forward)

    def forward(self, x):
        return self.inner(self.__pad(x))

    def __pad(self, x):
        return F.pad(x, (1, 0)) if x.shape[-1] in (3, 17) else x


def _wrapped(module, x):
    return module.old_forward(x)


def lack(x):
    return -x.size(-1) % 4


def a_pop_in_the_test(x):
    lengths = [8, x.size(-1)]
    x = F.max_pool1d(x, 2, ceil_mode=True).repeat_interleave(2, -1)
    if x.size(-1) != lengths.pop():
        x = x[..., :-1]
    return x * len(lengths)


def a_list_that_grows_later(x):
    widths = [0, 0]
    if lack(x):
        widths = [0, lack(x)]
    widths += [1, 0]
    return F.pad(x, widths)


def by_the_device(x):
    if lack(x):
        x = x.view(1, 2, 1, -1)
        x = F.pad(x, (0, lack(x), 0, 0), "constant" if x.is_cuda else "replicate").view(1, 2, -1)
    return x


def blocks_of_one_value(x):
    if x.size(-1) % 2:
        x = torch.cat([x, -torch.ones(1, 2, 1).long().type(x.type())], -1)
    if lack(x):
        x = torch.cat([x, x.new_empty(1, 2, lack(x)).fill_(7)], -1)
    return x


def the_last_frame(x):
    if lack(x):
        x = torch.cat([x, x[..., -1].unsqueeze(-1).repeat(1, 1, lack(x))], -1)
    return x


def a_slice_of_a_flip(x):
    return torch.cat([x, x.flip(-1)[..., :3]], -1) if x.size(-1) > 5 else x


def a_whole_quotient(x):
    if (x.size(-1) / 4).is_integer():
        return x
    return F.pad(x, (0, lack(x)))


def a_trim_by_index(x):
    if x.size(-1) > 20:
        x = x.index_select(dim=-1, index=torch.arange(20, device=x.device))
    return x


def a_crop_or_none(x):
    extra = lack(x)
    y = F.pad(x, (0, extra)).cumsum(-1)
    return y[..., : -extra or None]


KINDS = [
    *(a_pop_in_the_test, a_list_that_grows_later, by_the_device, blocks_of_one_value),
    *(the_last_frame, a_slice_of_a_flip, a_whole_quotient, a_trim_by_index, a_crop_or_none),
    an_assert_with_a_way_out,
    *(unless_a_multiple, early_return, conditional_expression, widths_from_a_branch),
    *(float_arithmetic, float_frames, other_roundings, pad_work_crop, a_list_of_widths),
    *(widths_or_none, a_helper_in_the_arm, too_short_to_reflect, pad_or_crop, crop_to_a_multiple),
    *(match_another_tensor, a_loop, skipping_axes, into_zeros, repeating_the_edge, mirroring),
    *(circular, a_layer_in_the_arm, behind_decorators, kept_in_an_object, a_slice_from_the_end),
    *(SizesInTensors, Hooked),
]


@pytest.mark.parametrize("example", [3, 24])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_it_is_right_at_every_size(kind, example):
    program = assert_right(kind() if isinstance(kind, type) else kind, example)
    assert not {"cond", "truediv", "ceil", "item"} & set(operators(program))


@pytest.mark.parametrize("kind", [early_return, pad_or_crop, a_loop, into_zeros])
def test_a_branch_becomes_one_pad(kind):
    names = operators(assert_right(kind, 9))
    assert names.count("pad") == 1
    assert not {"slice", "cat"} & set(names)


def test_an_arm_may_be_invalid_at_the_example():
    def reflect_if_long(x):
        return F.pad(x, (20, 0), "reflect") if x.shape[-1] > 20 else x

    assert_right(reflect_if_long, 4)


@pytest.mark.parametrize("kind", [unless_a_multiple, too_short_to_reflect, pad_work_crop])
def test_a_range_with_no_end_is_proved_too(kind):
    module = as_module(kind)
    program, doubts = export(module, (signal(1, 2, 9),), ({2: Dim("n")},))
    assert not doubts
    for n in (1, 4, 100_003):
        torch.testing.assert_close(program.module()(signal(1, 2, n)), module(signal(1, 2, n)))


def test_two_inputs_are_padded_to_the_longer():
    def add(a, b):
        if a.shape[0] < b.shape[0]:
            a = F.pad(a, (0, b.shape[0] - a.shape[0]))
        elif b.shape[0] < a.shape[0]:
            b = F.pad(b, (0, a.shape[0] - b.shape[0]))
        return a + b

    program, doubts = export(as_module(add), (signal(5), signal(5)), ({0: "n"}, {0: "m"}))
    assert not doubts
    for n, m in [(1, 7), (7, 2), (4, 4)]:
        assert torch.equal(program.module()(signal(n), signal(m)), add(signal(n), signal(m)))


def test_shared_and_derived_dims_and_a_batch_of_one():
    def masked(x, *, mask):
        return early_return(x)[..., ::2] * early_return(mask)[..., ::2]

    batch, n = Dim("batch", max=8), 2 * Dim("half", min=1, max=20)
    shapes = {"x": {0: batch, 1: n}, "mask": {0: batch, 1: n}}
    program, doubts = export(
        as_module(masked), (signal(1, 6),), shapes, kwargs={"mask": signal(1, 6)}
    )
    assert not doubts
    for shape in [(1, 2), (3, 8), (8, 38)]:
        x = signal(*shape)
        assert torch.equal(program.module()(x, mask=x + 1), masked(x, mask=x + 1))
    with pytest.raises(AssertionError, match="Guard failed"):
        program.module()(signal(1, 42), mask=signal(1, 42))


def test_a_recurrent_layer_keeps_its_length_dynamic():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(2, 3)

        def forward(self, x):
            return self.lstm(early_return(x).permute(2, 0, 1))[0]

    assert_right(Recurrent(), 6, high=9)
