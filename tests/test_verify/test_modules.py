"""The sizes and the inputs at which a module is tried, and the check of its capture."""

import itertools
import warnings
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support.capturing import as_module
from support.converting import along, noise, trouble
from support.verifying import verified
from torch import nn
from torch.export import Dim

import anypad
from anypad import PadWarning
from anypad.capture.tracing import capture
from anypad.lowering.report import Status
from anypad.verify.loop import GUARD
from anypad.verify.modules.captured_program import announce_faults
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.reference import CapturedReference
from anypad.verify.reference import Trial
from anypad.verify.runtime import Runtime
from anypad.verify.sizes import MOST_PATHS
from anypad.verify.trials import Scope, find_trials


def search(function, args, shapes):
    """The calls that are made up for it, and what else the search found."""
    module = as_module(function)
    captured = capture(module, args, {}, shapes, {}, tidy=True)
    reference = CapturedReference(captured, Examples(captured, (args, {})), module)
    *trials, survey = find_trials(reference, [], Scope.ALL, outside=True)
    assert all(isinstance(trial, Trial) for trial in trials)
    return [trial.call for trial in trials], survey


def lengths(calls):
    return [tuple(x.shape[-1] for x in call.arrays) for call in calls]


def padding_unless_divisible(divisors):
    def forward(x):
        n = x.size(-1)
        for divisor in divisors:
            if n % divisor:
                x = F.pad(x, (0, 1))
        return x

    return forward


def test_each_feasible_path_is_run():
    divisors, sizes = (2, 4, 3, 7), range(5, 301)
    calls, survey = search(
        padding_unless_divisible(divisors), (noise(9),), ({0: Dim("n", min=5, max=300)},)
    )

    def paths(sizes):
        return {tuple(n % divisor == 0 for divisor in divisors) for n in sizes}

    assert paths(n for (n,) in lengths(calls)) == paths(sizes)
    assert len(paths(sizes)) == 12 and len(calls) < 20 and not survey.notes


def test_the_limit_on_paths_is_stated():
    function = padding_unless_divisible((2, 3, 5, 7, 11, 13))
    calls, survey = search(function, (noise(17),), ({0: Dim("n", min=5, max=3000)},))
    assert f"{MOST_PATHS} were given a run" in survey.notes[0] and len(calls) < 2 * MOST_PATHS


def test_each_pair_of_axes_meets_at_its_corners():
    ends = [(2, 9), (3, 11), (4, 13)]
    shapes = tuple(
        {0: Dim(name, min=low, max=high)} for name, (low, high) in zip("abc", ends, strict=True)
    )
    calls, _ = search(lambda a, b, c: torch.cat([a, b, c]), (noise(5), noise(6), noise(7)), shapes)
    for i, j in itertools.combinations(range(3), 2):
        assert set(itertools.product(ends[i], ends[j])) <= {(n[i], n[j]) for n in lengths(calls)}


def test_a_mask_stays_as_long_as_the_cache_and_the_new_tokens():
    def forward(past, x, mask):
        return torch.cat([past, x]) * mask

    shapes = [{0: Dim.AUTO(min=low, max=high)} for low, high in [(0, 64), (1, 16), (1, 70)]]
    calls, survey = search(forward, (noise(5), noise(3), torch.ones(8)), tuple(shapes))
    tried = lengths(calls)
    assert all(past + new == mask <= 70 for past, new, mask in tried) and not survey.failing
    assert {0, 1, 64} <= {n[0] for n in tried} and {1, 16} <= {n[1] for n in tried}


@pytest.mark.parametrize("size", [16, 10])
def test_an_integer_that_is_used_as_a_size_follows_its_axis_or_varies(size):
    def forward(x, size):
        return F.pad(x, (0, 64 - x.size(-1)))[: size[0].item()]

    shapes = {0: Dim("n", min=8, max=60)}, None
    calls, _ = search(forward, (noise(16), torch.tensor([size])), shapes)
    pairs = [(len(x), int(given[0])) for x, given in (call.arrays for call in calls)]
    assert len({given for _, given in pairs}) > 1
    assert all(given == n if size == 16 else 2 <= given <= size for n, given in pairs)


def test_the_size_that_a_finding_names_is_run():
    def rare(x):
        return (x * 2, x * 3) if x.size(-1) == 777 else x + 1

    with pytest.warns(PadWarning):
        converted = anypad.convert(
            as_module(rare), (noise(8),), "onnxruntime", verify=False, **along(0, 2, 1000)
        )
    report = verified(converted._built)
    assert len(trouble(report)) == 1
    assert any(note.startswith("At n=777") and "was right" not in note for note in report.notes)


class Clipping(Runtime):
    """It wraps a model, and lets it take any length by cutting the input to an allowed one."""

    refuses_other_sizes = True

    def __init__(self, inner, allowed):
        self.inner, self.allowed = inner, allowed

    @property
    def share(self):
        return self.inner.share

    def describe(self, worker):
        return self.inner.describe(worker)

    def run(self, worker, calls):
        return self.inner.run(worker, [self.clipped(call) for call in calls])

    def clipped(self, call):
        ((name, x),) = call.inputs.items()
        return replace(call, inputs={name: noise(8).numpy()}) if len(x) in self.allowed else call


@pytest.fixture(scope="module")
def in_fours():
    shapes = ({0: 4 * Dim("d", min=2, max=10)},)
    module = as_module(lambda x: F.pad(x, (1, 1)))
    return anypad.convert(
        module, (noise(12),), "onnxruntime", verify=False, dynamic_shapes=shapes
    )._built


def test_a_file_is_seen_to_refuse_other_sizes(in_fours):
    report = verified(in_fours, Clipping(in_fours, set()))
    assert report.ok and "=4; " in report.notes[-1] and report.notes[-1].startswith("Refused")


@pytest.mark.parametrize("size", [4, 44, 9])
def test_a_file_that_runs_outside_its_range_is_not_ok(in_fours, size):
    (finding,) = trouble(verified(in_fours, Clipping(in_fours, {size})))
    assert (finding.where, finding.status) == (GUARD, Status.WRONG)
    assert f"={size}, which is outside" in finding.reason


class TestExport:
    @staticmethod
    def warnings_of(module, low=5):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            anypad.torch.export(module, (noise(2, 2, 9),), **along(2, low, 40))
        return [str(each.message) for each in seen if each.category is PadWarning]

    def test_a_path_that_was_merged_wrongly_is_found(self):
        right = padding_unless_divisible((2, 3))
        args, shapes = (noise(7),), ({0: Dim("n", min=5, max=40)},)
        captured = capture(as_module(right), args, {}, shapes, {})
        announce_faults(captured, as_module(right), args, {})
        assert not captured.guards.doubts()
        other = as_module(lambda x: right(x) + (x.size(-1) % 6 == 0))
        announce_faults(captured, other, args, {})
        (doubt,) = captured.guards.doubts()
        assert "at n=6" in doubt.words

    @pytest.mark.parametrize("size", [0, 1])
    def test_a_size_that_torch_assumes_away_is_run(self, size):
        def forward(x):
            special = not torch.compiler.is_exporting() and x.size(-1) == size
            return x.sum(-1) + special

        (warning,) = self.warnings_of(as_module(forward), low=0)
        assert f"at n={size}" in warning
        assert not self.warnings_of(as_module(forward), low=2)

    @pytest.mark.parametrize(
        "noisy",
        [
            nn.Dropout(),
            nn.BatchNorm1d(2),
            lambda x: x + torch.rand_like(x),
        ],
    )
    def test_randomness_and_training_raise_no_alarm_and_change_nothing(self, noisy):
        module = nn.Sequential(
            as_module(padding_unless_divisible((2, 3))),
            noisy if isinstance(noisy, nn.Module) else as_module(noisy),
        ).train()
        before = torch.get_rng_state(), *(x.clone() for x in module.buffers())
        assert not self.warnings_of(module, low=1)
        assert all(map(torch.equal, before, (torch.get_rng_state(), *module.buffers())))
