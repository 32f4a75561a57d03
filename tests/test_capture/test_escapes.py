"""A size acts as the `int` that it stands for, or else the capture says what it assumed."""

import collections
import contextlib
import functools
import logging
import operator
import random
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.capturing import along_last_axis, as_module, assert_right, export, signal
from torch.export import Dim

from anypad.capture.branches import merging


def rounded_to_tens(x):
    return F.pad(x, (0, round(x.size(-1), -1) % 7))


def to_a_power_of_two(x):
    return F.pad(x, (0, (1 << (x.size(-1) - 1).bit_length()) - x.size(-1)))


def only_in_messages(x):
    logging.getLogger("model").debug(f"length {x.size(-1)}")
    assert x.ndim == 3, f"{x.size(-1):>4}"
    return x + 1


def a_key_that_no_size_is(x):
    return x * {100: 2.0}.get(x.size(-1), 3.0)


def a_key_that_the_call_stores(x):
    seen = {}
    seen[2, x.size(-1)] = x + 1
    return seen[2, x.size(-1)]


def asked_for_its_type(x):
    return x * (2 if type(x.size(-1)) is int and isinstance(x.size(-1), int) else 3)


def an_error_that_eager_torch_raises_too(x):
    try:
        return x * {}["gain"]
    except KeyError:
        return x + 1


def a_number_that_is_drawn_and_ignored(x, training=False):
    chance = random.random()
    return x if training and chance < 0.1 else x + 1


@pytest.mark.parametrize(
    "function",
    [
        *(rounded_to_tens, to_a_power_of_two, only_in_messages, a_key_that_no_size_is),
        *(a_key_that_the_call_stores, asked_for_its_type, an_error_that_eager_torch_raises_too),
        lambda x: a_number_that_is_drawn_and_ignored(x),
    ],
)
def test_it_is_right_at_every_size(function):
    assert_right(function, 12, low=2)


def in_a_match(x):
    match x.size(-1):
        case int(n) if n == 23:
            return -x
    return x


def in_a_handler(x):
    try:
        return x * (1, 2)[x.size(-1) // 23 * 2]
    except IndexError:
        return -x


def under_suppress(x):
    with contextlib.suppress(RuntimeError):
        x = F.pad(x, (8, 8), "reflect")
    return x


@pytest.mark.parametrize(
    ("function", "condition"),
    [
        (lambda x: x * {"23": 2.0}.get(str(x.size(-1)), 1.0), "n == 12"),
        (lambda x: x * len(f"{x.size(-1):d}"), "n == 12"),
        (lambda x: x * len(repr(x.shape)), "n == 12"),
        (lambda x: x * {23: 2.0}.get(x.size(-1), 1.0), "n != 23"),
        (lambda x: -x if x.size(-1) in {23} else x, "n != 23"),
        (lambda x: x * collections.Counter([23])[x.size(-1)], "n == 12"),
        (in_a_match, "n == 12"),
        (in_a_handler, "n // 23"),
        (under_suppress, "8"),
    ],
)
def test_what_a_size_decides_is_announced(function, condition):
    module, program, doubts = along_last_axis(function, 12, low=2)
    assert any("the capture assumed" in doubt and condition in doubt for doubt in doubts), doubts
    assert torch.equal(program.module()(signal(1, 2, 12)), module(signal(1, 2, 12)))


def test_a_caught_error_that_only_a_capture_raises_is_announced():
    def forward(x):
        try:
            return x * float(x.numpy().max() > 0)
        except RuntimeError:
            return x

    assert "only a capture may raise" in along_last_axis(forward, 12, low=2)[2][0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if random.random() < 1e-9 else x + 1,
        lambda x: x * (1 + 1e-9 * np.random.rand()),
        lambda x: x + random.randrange(1),
        lambda x: x if time.time() < 0 else x + 1,
    ],
)
def test_chance_and_the_clock_are_announced(function):
    assert "a random number or the time" in along_last_axis(function, 12, low=2)[2][0]


class Dial:
    def __init__(self):
        self.gains, self.queue, self.array = [1.0], collections.deque([1.0]), np.ones(1)

    @property
    def turned(self):
        self.gains[0] = 2.0

    def gain(self):
        return self.gains[0] * self.queue[-1] * float(self.array[0])


@pytest.mark.parametrize(
    "effect",
    [
        lambda dial: operator.setitem(dial.gains, 0, 2.0),
        lambda dial: functools.partial(list.insert, dial.gains, 0)(2.0),
        lambda dial: list(map(dial.queue.append, [2.0])),
        lambda dial: np.add(dial.array, 1, dial.array),
        lambda dial: dial.array.fill(2),
        lambda dial: dial.turned,
    ],
)
def test_an_arm_with_an_effect_is_neither_merged_nor_run(effect):
    def forward(x):
        dial = Dial()
        if x.size(-1) % 4:
            x = F.pad(x, (0, -x.size(-1) % 4))
            effect(dial)
        return x * dial.gain()

    _, program, (doubt,) = along_last_axis(forward, 12, low=2)
    assert "assumed n % 4 == 0" in doubt
    assert torch.equal(program.module()(signal(1, 2, 8)), signal(1, 2, 8))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, y: y.sum() + (y is x),
        lambda x, y: y.sum() + (id(y) == id(x)),
        lambda x, y: (x[..., :1].zero_(), y)[1],
        lambda x, y: (F.relu(y.sub_(5), inplace=True), x)[1],
    ],
)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_a_merge_does_not_part_two_names_of_one_tensor(use, mode):
    def forward(x):
        y = x = x + 1
        if x.size(-1) % 4:
            y = F.pad(x, (0, -x.size(-1) % 4))
        return use(x, y)

    with mode():
        _, program, (doubt,) = along_last_axis(forward, 12, low=2)
    assert "assumed n % 4 == 0" in doubt
    assert torch.equal(program.module()(signal(1, 2, 8)), forward(signal(1, 2, 8)))


def test_a_write_between_two_pads_is_kept_under_inference_mode():
    def forward(x):
        x = x + 1
        if x.size(-1) % 4:
            x = F.pad(x, (0, -x.size(-1) % 4))
        x.add_(2)
        if x.size(-1) % 8:
            x = F.pad(x, (4, 0))
        return x.mul_(3)

    with torch.inference_mode():
        assert_right(forward, 13, low=2)


@pytest.mark.parametrize("flag", [torch.compiler.is_compiling, torch.compiler.is_exporting])
def test_a_branch_that_the_module_hides_from_a_capture_is_run(flag):
    def model(gain):
        def forward(x):
            if not flag() and x.size(0) == 14 and x.size(1) == 23:
                return x * gain
            return x

        sizes = {0: Dim("h", min=2, max=99), 1: Dim("w", min=2, max=99)}
        return export(as_module(forward), (signal(5, 6),), (sizes,))[1]

    assert model(gain=1) == []
    assert "h=14, w=23" in model(gain=2)[0]


def test_the_work_grows_with_the_branches_and_not_with_the_paths(monkeypatch):
    explore, paths = merging.explore, []

    def counting(*args):
        found = list(explore(*args))
        paths.extend(found)
        return found

    def forward(x):
        for k in range(12):
            if x.size(-1) < 70 + 3 * k:
                x = F.pad(x, (0, 2))
            elif x.size(-1) % 3:
                x = F.pad(x, (0, 1))
        return x

    monkeypatch.setattr(merging, "explore", counting)
    program = assert_right(forward, 100, low=64, high=128)
    assert 12 <= len(paths) <= 3 * 12
    assert len(program.graph.nodes) <= 40 * 12
