"""`anypad.stack`."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import anypad
from anypad import PadError
from anypad.kernel import is_native

sides = st.sampled_from(["start", "end", "both"])


X = np.ones((2, 5))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: anypad.stack([]), PadError, "no arrays"),
        (lambda: anypad.stack([X, X[0]]), PadError, "item 1 has 1 axes"),
        (lambda: anypad.stack([X, X.astype(int)]), PadError, "item 1 has type int64"),
        (lambda: anypad.stack([torch.ones(2), torch.ones(1).half()]), PadError, "float16"),
        (lambda: anypad.stack([torch.ones(2), X[0]]), TypeError, "two libraries"),
        (lambda: anypad.stack([X, None]), TypeError, "item 1 is None"),
        (lambda: anypad.stack([X], size=4), PadError, "over the size 4"),
        (lambda: anypad.stack([torch.arange(2)], size=3, value=0.5), PadError, "does not fit"),
    ],
)
def test_bad_arguments_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@given(st.data(), st.integers(0, 3), sides, st.sampled_from([np.asarray, torch.tensor]))
def test_stack_places_each_array_under_its_mask(data, rank, side, convert):
    shapes = data.draw(st.lists(st.tuples(*[st.integers(0, 4)] * rank), min_size=1, max_size=4))
    arrays = [np.arange(math.prod(shape)).reshape(shape) for shape in shapes]
    stacked = anypad.stack(map(convert, arrays), side=side, value=-1)
    longest = tuple(map(max, zip(*shapes, strict=True)))
    want = np.stack([anypad.pad_to(x, longest, side=side, value=-1) for x in arrays])
    assert stacked.shapes == tuple(shapes)
    np.testing.assert_array_equal(np.asarray(stacked.batch), want, strict=True)
    np.testing.assert_array_equal(np.asarray(stacked.mask()), want >= 0, strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.cfloat])
@pytest.mark.parametrize(("side", "torchs"), [("end", "right"), ("start", "left")])
def test_stack_and_its_gradient_are_pad_sequences(dtype, side, torchs):
    items = [torch.randn(n, 3, dtype=dtype, requires_grad=True) for n in (4, 1, 0, 2)]
    got, want = anypad.stack(items, side=side, value=2).batch, pad_sequence(items, True, 2, torchs)
    upstream = torch.randn_like(want)
    results = [(y, torch.autograd.grad(y, items, upstream)) for y in (got, want)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_stack_passes_gradcheck_with_a_learned_fill_too():
    a, b, fill = (torch.randn(s, dtype=torch.float64, requires_grad=True) for s in (3, 1, ()))
    for call, inputs in [
        (lambda a, b: anypad.stack([a, b], side="both").batch, (a, b)),
        (lambda a, b, fill: anypad.stack([a, b], value=fill).batch, (a, b, fill)),
    ]:
        assert torch.autograd.gradcheck(call, inputs)
        assert torch.autograd.gradgradcheck(call, inputs)


@pytest.mark.skipif(not is_native, reason="the NumPy fallback pads each array apart")
def test_stack_allocates_the_batch_only():
    arrays = [np.ones(n) for n in (100_000, 50_000, 10)]
    tracemalloc.start()
    batch = anypad.stack(arrays).batch
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.05 * batch.nbytes


def test_stack_takes_lists_of_token_ids_and_survives_a_worker_process():
    stacked = pickle.loads(pickle.dumps(anypad.stack([[5, 6], [], [7]], side="start")))
    np.testing.assert_array_equal(stacked.batch, np.array([[5, 6], [0, 0], [0, 7]]), strict=True)
    assert stacked.mask().sum(1).tolist() == [2, 0, 1]


def test_stack_keeps_masks_and_takes_a_colour():
    masked = np.ma.array([1, 2], mask=[True, False])
    assert anypad.stack([np.array([3]), masked]).batch.tolist() == [[3, 0], [None, 2]]
    batch = anypad.stack([np.zeros((2, 2)), np.zeros((1, 2))], value=[4, 5]).batch
    assert batch[1].tolist() == [[0, 0], [4, 5]]
