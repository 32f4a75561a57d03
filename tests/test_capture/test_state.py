"""State between calls is announced wherever it is kept, and a capture leaves it as it was."""

import collections
import functools
import itertools
import threading
import types

import numpy as np
import onnx
import pytest
import torch
from support.capturing import along_last_axis, assert_right, signal
from support.converting import along, convert, trouble
from torch import nn

from anypad.capture.state import Snapshot

CALLS = 0


class Gain(nn.Module):
    """It is `step()` that has the state, and no result shows it for a thousand calls."""

    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        return x * (2 if self.step() > 1000 else 1)


def in_a_global():
    global CALLS
    CALLS = 0

    def step():
        global CALLS
        CALLS += 1
        return CALLS

    return step


def in_a_closure():
    calls = 0

    def step():
        nonlocal calls
        calls += 1
        return calls

    return step


def in_a_default():
    def step(calls=[]):  # noqa: B006
        calls.append(None)
        return len(calls)

    return step


def in_a_class():
    class Counter:
        calls = 0

        def __call__(self):
            type(self).calls += 1
            return self.calls

    return Counter()


def in_a_slot():
    class Counter:
        __slots__ = ("calls",)

        def step(self):
            self.calls = getattr(self, "calls", 0) + 1
            return self.calls

    return Counter().step


def in_an_array():
    held = types.SimpleNamespace(calls=np.zeros(1))

    def step():
        held.calls += 1
        return held.calls[0]

    return step


def in_a_deque():
    calls = collections.deque()
    return lambda: calls.append(None) or len(calls)


@pytest.mark.parametrize(
    "make",
    [in_a_global, in_a_closure, in_a_default, in_a_class, in_a_slot, in_an_array, in_a_deque],
)
def test_state_is_announced_and_put_back(make):
    module, _, (doubt,) = along_last_axis(Gain(make()), 12, low=2)
    assert "keeps state" in doubt
    assert module.step() == 1


def test_an_iterator_is_state():
    calls = itertools.count()
    (doubt,) = along_last_axis(Gain(lambda: next(calls)), 12, low=2)[2]
    assert "the iterator 'calls'" in doubt


def test_a_streaming_layer_is_announced_and_keeps_its_context():
    class Streaming(nn.Module):
        def forward(self, x):
            x = torch.cat([self.context, x], -1)
            self.context = x[..., -2:]
            return x

    module = Streaming()
    module.context = context = torch.zeros(1, 2, 2)
    assert "keeps state in 'context'" in along_last_axis(module, 12, low=2)[2][0]
    assert module.context is context and not context.any()


def test_a_value_that_the_first_size_decides_is_state():
    class Scaled(nn.Module):
        length = None

        def forward(self, x):
            self.length = self.length or x.size(-1)
            return x / self.length

    module, _, doubts = along_last_axis(Scaled(), 12, low=2)
    assert "keeps state in 'length'" in doubts[0] and module.length is None


def test_a_hook_that_the_first_call_installs_is_no_state():
    class Capturing(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.is_hooked = nn.Tanh(), False

        def forward(self, x):
            if not self.is_hooked:
                self.inner.register_forward_hook(lambda module, args, y: y * 2)
                self.is_hooked = True
            return self.inner(x)

    assert_right(Capturing(), 12, low=2, high=14)


def test_a_module_may_hold_an_object_with_no_dict_of_its_own():
    module = Gain(lambda: 0)
    module.description = onnx.ModelProto()
    assert_right(module, 12, low=2, high=14)


def test_a_cache_or_a_record_is_no_state_and_keeps_no_stand_in():
    @functools.cache
    def ramp(length):
        return torch.arange(length)

    class Recording(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.last = 0, None

        def forward(self, x):
            self.calls += 1
            self.last = x + ramp(x.size(-1)) + ramp(1)
            return self.last

    module = along_last_axis(Recording(), 12, low=2)[0]
    assert (module.calls, module.last) == (0, None)
    assert type(ramp(1)) is type(ramp(12)) is torch.Tensor
    assert_right(module, 12, low=2)


def test_converting_leaves_the_weights_and_buffers_that_a_call_changes():
    class Tracking(nn.Embedding):
        def forward(self, ids):
            y = super().forward(ids)
            with torch.no_grad():
                self.mean.lerp_(y.mean(), 0.1)
            return y - self.mean

    module = Tracking.from_pretrained(signal(9, 4), freeze=False, max_norm=0.5)
    module.register_buffer("mean", torch.zeros(()))
    report = convert(module, "onnxruntime", torch.arange(8)[None], **along(1, 2, 20)).report
    assert any("keeps state in 'mean'" in finding.reason for finding in trouble(report))
    assert torch.equal(module.weight, signal(9, 4)) and module.mean == 0


def test_state_for_each_thread_is_put_back():
    class Counts(threading.local):
        pass

    module = nn.Module()
    module.counts = Counts()
    module.counts.calls = 0
    snapshot = Snapshot(module)
    module.counts.calls += 1
    assert snapshot.changes()
    snapshot.restore()
    assert module.counts.calls == 0


class Unbuilt:
    """Like pydantic's stand-in for a validator, it raises for whatever is not set."""

    __slots__ = ("empty",)

    def __getattr__(self, name):
        raise RuntimeError(f"{name} is not built")


class Unbound:
    """Like a proxy for a web request, outside any request."""

    @property
    def __class__(self):
        raise RuntimeError("there is no request")


SERVICES = {"validator": Unbuilt(), "request": Unbound(), "all": [Unbuilt(), Unbound()]}


def test_objects_that_raise_when_they_are_looked_at_do_not_stop_a_capture():
    assert_right(lambda x: x + len(SERVICES), 12, low=2)


def test_an_assert_that_pytest_rewrote_does_not_lead_into_pytest(request):
    def checked(x):
        assert x.ndim == 3
        return x

    assert "@pytest_ar" in checked.__code__.co_names
    assert not Snapshot(checked).holds(request.config)
