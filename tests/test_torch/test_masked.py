"""`anypad.torch.masked` as users call it. tests/test_program/test_masking has each operator."""

import copy
import pickle
import random

import pytest
import torch
from support.masking import Net, assert_like_alone, padded
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import anypad
from anypad import PadError
from anypad.torch import masked

pytestmark = pytest.mark.usefixtures("seeded_on_one_thread")
TIME = Dim("time", min=4, max=12)
LENGTHS = torch.tensor([9, 4, 12])


def sequences(channels=2):
    return [torch.randn(1, channels, length) for length in LENGTHS]


def over_time(module, time=TIME):
    return masked(module, (torch.randn(1, 2, 8),), dynamic_shapes=({2: time},))


def alone(module, samples, like):
    return padded([module(x) for x in samples], like.shape, 0)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = nn.Conv1d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.Conv1d(4, 2, 3, padding=1)
    return over_time(nn.Sequential(*layers).eval())


def test_it_takes_what_collate_gives_and_returns_lengths_for_ctc(network):
    samples = sequences()
    batch, lengths = anypad.collate([x[0] for x in samples], axis=1, multiple=16, lengths=True)
    output, output_lengths = network(batch, lengths=lengths)
    assert output.shape == network.module(batch).shape
    assert_close(output, alone(network.module, samples, output))
    assert output_lengths.tolist() == [5, 2, 6]
    assert network(batch, lengths=[[9], [4], [12]])[1].tolist() == [[5], [2], [6]]


@pytest.mark.parametrize(
    ("lengths", "error", "words"),
    [
        ([9, 3, 8], PadError, "sample 1 has the length 3, but time was declared to be at least 4"),
        ([9, 4, 13], PadError, "sample 2 has the length 13, but time .* at most 12"),
        ([11, 4, 8], PadError, "sample 0 has the length 11, but that is longer than the batch"),
        ([9, 4], PadError, r"with 2 rows in lengths, it must be \(2, 2, any\)"),
        ([[9, 1], [4, 1], [8, 1]], PadError, "lengths has 2 columns"),
        ([0.9, 0.4, 1.0], TypeError, "lengths holds integers"),
        (None, TypeError, "lengths is a tensor"),
        ([], PadError, "one at least"),
    ],
)
def test_bad_lengths_are_named(network, lengths, error, words):
    with pytest.raises(error, match=words):
        network(torch.zeros(3, 2, 10), lengths=lengths)


def test_the_batch_is_left_as_it_was():
    module, batch = over_time(nn.ReLU(inplace=True)), padded(sequences())
    before = batch.clone()
    with torch.no_grad():
        module(batch, lengths=LENGTHS)
    assert_close(batch, before, equal_nan=True)


def test_only_the_needed_masks_are_written():
    layers = nn.Conv1d(2, 2, 3, padding=1), nn.Conv1d(2, 2, 2), nn.ReLU(), nn.Conv1d(2, 2, 2)
    module = over_time(nn.Sequential(nn.Tanh(), *layers))
    with torch.profiler.profile() as profile:
        module(padded(sequences()).requires_grad_(), lengths=LENGTHS)
    masks = [e for e in profile.events() if e.name == "aten::where" and e.cpu_parent is None]
    assert len(masks) == 2  # the input's and the result's


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.rnn = nn.Embedding(9, 2), nn.GRU(2, 2, batch_first=True)

    def forward(self, source, words, *, weights, scale, negate):
        text, state = self.rnn(self.table(words) * weights.unsqueeze(-1))
        scores = (text @ source * scale).softmax(-1)
        return {"scores": -scores if negate else scores, "more": (state, None, words.shape[1])}


def test_several_inputs_and_nested_outputs():
    module, words = Translator(), Dim("words", min=2, max=7)
    fixed = {"scale": torch.tensor(0.5), "negate": True}
    calls = [
        ((x, torch.randint(9, (1, n))), {"weights": torch.rand(1, n), **fixed})
        for x, n in zip(sequences(), (3, 6, 2), strict=True)
    ]
    shapes = ({2: TIME}, {1: words}, {1: words}, None, None)
    wrapped = masked(module, *calls[0], dynamic_shapes=shapes)
    batch = padded([args[0] for args, _ in calls]), padded([args[1] for args, _ in calls], fill=-5)
    keywords = {**fixed, "weights": padded([kwargs["weights"] for _, kwargs in calls])}
    got, lengths = wrapped(*batch, **keywords, lengths=[[9, 3], [4, 6], [12, 2]])
    wanted = [module(*args, **kwargs) for args, kwargs in calls]
    assert_close(got["scores"], padded([y["scores"] for y in wanted], fill=0))
    assert_close(got["more"][0], torch.cat([y["more"][0] for y in wanted], 1))
    assert got["more"][1] is None and got["more"][2].tolist() == [3, 6, 2]
    assert lengths["scores"].tolist() == [[3, 9], [6, 4], [2, 12]]
    with pytest.raises(PadError, match=r"sample 1 .* weights.shape\[1\] was declared to be words"):
        wrapped(*batch, **keywords, lengths=[[9, 3, 3], [4, 6, 5], [12, 2, 2]])
    with pytest.raises(PadError, match="negate was True in the example"):
        wrapped(*batch, **keywords | {"negate": False}, lengths=[[9, 3], [4, 6], [12, 2]])


def test_three_padded_axes():
    layers = nn.Conv3d(1, 2, 3, padding=1), nn.InstanceNorm3d(2), nn.MaxPool3d(3, 2, 1)
    assert_like_alone(nn.Sequential(*layers), (1, 1), ((4, 5, 6), (6, 3, 3), (3, 4, 5)))


def test_multiples_and_a_batch_that_is_none():
    module = Net(lambda m, x: x.unflatten(-1, (-1, 4)).flip(-2).flatten(-2))
    wrapped = over_time(module, 4 * Dim("blocks", min=2, max=5))
    samples = [torch.randn(1, 2, n) for n in (12, 8)]
    got, _ = wrapped(padded(samples, (1, 2, 15)), lengths=[12, 8])
    assert_close(got, alone(module, samples, got))
    with pytest.raises(PadError, match="sample 1 has the length 9"):
        wrapped(padded(samples), lengths=[12, 9])


def test_batch_norm_counts_only_real_elements_and_follows_the_mode():
    norm, samples = nn.BatchNorm1d(2).eval(), [x.requires_grad_() for x in sequences()]
    twin, wrapped = copy.deepcopy(norm).train(), over_time(norm).train()
    batch, seed = padded(samples).requires_grad_(), torch.randn(1, 2, int(LENGTHS.sum()))
    got, _ = wrapped(batch, lengths=LENGTHS)
    wanted = twin(torch.cat(samples, -1))
    assert_close(got, padded(wanted.split(LENGTHS.tolist(), -1), fill=0))
    assert_close(norm.state_dict(), twin.state_dict())
    got.backward(padded(seed.split(LENGTHS.tolist(), -1), fill=1))
    wanted.backward(seed)
    assert_close(
        (batch.grad, norm.weight.grad),
        (padded([x.grad for x in samples], fill=0), twin.weight.grad),
    )
    norm.eval()
    assert_close(wrapped(batch, lengths=LENGTHS)[0], alone(twin.eval(), samples, got))


def test_dropout_draws_for_each_sample():
    module = Net(lambda m, x: m.drop(torch.ones(1, 50, x.shape[2])), drop=nn.Dropout())
    got, _ = over_time(module)(padded(sequences()), lengths=LENGTHS)
    assert got[2].unique().tolist() == [0, 2] and not got[1, :, 4:].any()
    assert not torch.equal(got[0, :, :4], got[1, :, :4])


def test_it_shares_the_parameters_and_survives_a_copy_and_a_cast(network):
    assert set(network.parameters()) == set(network.module.parameters())
    twin, samples = pickle.loads(pickle.dumps(network)).double(), [x.double() for x in sequences()]
    twin.module[2].bias = nn.Parameter(torch.ones(2, dtype=torch.float64))
    got, _ = twin(padded(samples), lengths=LENGTHS)
    assert_close(got, alone(twin.module, samples, got))


def test_under_autocast(network):
    samples = sequences()
    with torch.autocast("cpu", torch.bfloat16):
        got, _ = network(padded(samples), lengths=LENGTHS)
        assert_close(got, alone(network.module, samples, got), atol=0.03, rtol=0)


def test_compiled_as_one_graph(network):
    compiled, samples = torch.compile(network, fullgraph=True, backend="aot_eager"), sequences()
    got, _ = compiled(padded(samples), lengths=LENGTHS)
    assert_close(got, alone(network.module, samples, got))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(padded(samples), lengths=torch.tensor([4, 4, 5]))[1].tolist() == [2, 2, 3]
        with pytest.raises(PadError, match="sample 1 has the length 2"):
            compiled(padded(samples), lengths=torch.tensor([4, 2, 5]))


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


class Branching(nn.Module):
    def forward(self, x):
        return x.sin() if x.shape[2] > 6 else x.cos()


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen.add_(x.mean())
        return x


class Counting(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x * min(self.steps / 100, 1)


class Skipping(nn.Module):
    def forward(self, x):
        return x if random.random() < 0.01 else x.sin()


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Spectrum, r"cannot mask fft_rfft at .*test_masked.py:\d+: .* axis whose length varies"),
        (Branching, r"not right at all its sizes: .*test_masked.py:\d+"),
        (Averaging, r"cannot mask add_ at .*test_masked.py:\d+: it stores a sample's data"),
        (Counting, "it keeps state in '.*steps'"),
        (Skipping, "draws from Python's or NumPy's random numbers"),
        (lambda: nn.Upsample(scale_factor=2.1), "rounded to 2, and torch's kernels disagree"),
    ],
)
def test_what_cannot_be_masked_is_refused_with_its_line(module, words):
    with pytest.raises(PadError, match=words):
        over_time(module())


def test_a_backward_of_the_modules_own_is_refused():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: -gradient)

    got, _ = over_time(Net(lambda m, x: Reversed.apply(x)))(padded(sequences()), lengths=LENGTHS)
    with pytest.raises(PadError, match="Reversed has a backward of its own"):
        got.sum().backward()


def test_a_hook_on_a_gradient_is_refused():
    def reversing(m, x):
        if x.requires_grad:
            x.register_hook(torch.neg)
        return x.sin()

    got, _ = over_time(Net(reversing))(padded(sequences()), lengths=LENGTHS)
    with pytest.raises(PadError, match="a hook on a tensor's gradient"):
        got.sum().backward()


def test_it_trains_a_module_that_asks_for_its_inputs_gradient():
    class Asking(nn.Conv1d):
        def forward(self, x):
            x = x[:, :1]
            x.requires_grad = True  # as wav2vec2 does
            return super().forward(x)

    module, samples = Asking(1, 2, 3, padding=1), sequences()
    got, _ = over_time(module)(padded(samples), lengths=LENGTHS)
    wanted = sum(module(x).sum() for x in samples)
    assert_close(*(torch.autograd.grad(y, module.weight) for y in (got.sum(), wanted)))
