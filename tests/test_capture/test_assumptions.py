"""What cannot be merged is announced, and nothing else is. The module is left as it was."""

import builtins
import copy
import inspect
import queue
import re
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from support.capturing import along_last_axis, as_module, assert_right, export, signal
from torch import nn
from torch.export import Dim

import anypad


def to_multiple(x):
    if x.shape[-1] % 4:
        x = F.pad(x, (0, 4 - x.shape[-1] % 4))
    return x


def other_work(x):
    if x.shape[-1] % 2:  # here
        x = x * 2
    return to_multiple(x)


def one_in_a_thousand(x):
    if x.shape[-1] == 777:  # here
        return -x
    return x


def work_after_a_pad(x):
    if x.shape[-1] < 5:  # here
        x = F.pad(x, (0, 1)).relu()
    return x


def a_loop_over_the_length(x):
    return sum(x[..., i] for i in range(x.shape[-1]))  # here


def a_squeeze(x):
    return x.squeeze()  # here


def different_fills(x):
    fill = 1.0
    if x.shape[-1] > 30:  # here
        fill = 2.0
    return F.pad(x, (1, 1), value=fill)


def a_write_that_shows(x):
    y = x = x + 1
    if x.shape[-1] % 4:  # here
        y = F.pad(x, (0, 1))
    y.mul_(2)
    return x


def an_error_as_a_branch(x):
    if x.shape[-1] < 9:  # here
        try:
            x = F.pad(x, (4, 4), "reflect")
        except RuntimeError:
            x = F.pad(x, (4, 4))
    return x


def a_requirement(x):
    if x.shape[-1] % 2:  # here
        raise ValueError("odd")
    return x


@pytest.mark.parametrize(
    "function",
    [
        *(other_work, one_in_a_thousand, work_after_a_pad, a_loop_over_the_length, a_squeeze),
        *(different_fills, a_write_that_shows, an_error_as_a_branch, a_requirement),
    ],
)
def test_the_warning_has_the_line_and_a_size_that_breaks_it(function):
    module, program, (doubt,) = along_last_axis(function, 12, high=1000)
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, text in enumerate(lines) if "# here" in text)
    assert doubt.startswith(f"{__file__}:{line}: ")
    x = signal(1, 2, int(re.search(r"false at n=(\d+)", doubt)[1]))
    if function is not a_squeeze:  # torch does not guard a length of 1
        with pytest.raises(AssertionError, match="Guard failed"):
            program.module()(x)
    assert torch.equal(program.module()(signal(1, 2, 12)), module(signal(1, 2, 12)))


def test_the_warning_has_the_condition_and_the_cause():
    (doubt,) = along_last_axis(other_work, 12)[2]
    assert "assumed n % 2 == 0, which is false at n=1" in doubt
    assert "an arm calls mul" in doubt


def test_a_branch_that_the_range_decides_is_no_assumption():
    assert_right(work_after_a_pad, 12, low=5)
    assert_right(one_in_a_thousand, 12)


def test_a_rare_branch_is_found_in_a_range_with_no_end():
    def rare(x):
        return -x if x.shape[0] % 99_991 == 5 and x.shape[0] > 10 else x

    (doubt,) = export(as_module(rare), (signal(12),), ({0: Dim.AUTO},))[1][:1]
    assert "false at x.shape[0]=99996" in doubt


def test_code_without_source_is_announced():
    names = {"F": F}
    exec(inspect.getsource(to_multiple), names)
    (doubt,) = along_last_axis(names["to_multiple"], 12)[2]
    assert doubt.startswith("<string>:2: the capture assumed n % 4 == 0")


def test_source_that_changed_after_its_import_is_not_trusted(tmp_path):
    path = tmp_path / "model.py"
    text = inspect.getsource(to_multiple)
    path.write_text(text)
    names = {"F": F}
    exec(compile(text, str(path), "exec"), names)
    assert_right(names["to_multiple"], 12)
    exec(compile(text.replace("4", "3"), str(path), "exec"), names)
    assert "n % 3 == 0" in along_last_axis(names["to_multiple"], 12)[2][0]


def test_an_arm_that_is_not_taken_leaves_no_trace():
    seen = []

    class Counting(nn.Module):
        def forward(self, x):
            if x.shape[-1] % 4:
                seen.append(1)
            if x.shape[-1] > 20:
                self.long = True
            return x

    module, _, doubts = along_last_axis(Counting(), 12)
    assert (seen, hasattr(module, "long"), len(doubts)) == ([], False, 2)


def test_a_buffer_that_counts_is_no_constant():
    class Growing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("width", torch.tensor(1))

        def forward(self, x):
            y = F.pad(x, (0, self.width))
            self.width.add_(1)
            return y

    run = along_last_axis(Growing(), 12)[1].module()
    assert [run(signal(1, 2, 5)).shape[-1] for _ in range(2)] == [6, 7]


def test_float32_sizes_are_announced_past_their_exact_range():
    class Frames(nn.Module):
        def __init__(self):
            super().__init__()
            self.stride = torch.tensor(3)

        def forward(self, x):
            return F.pad(
                x,
                (
                    0,
                    torch.ceil((x.shape[0] + self.stride - 3) / self.stride).long() * 3
                    - x.shape[0],
                ),
            )

    assert "n < 8388608" in export(Frames(), (signal(8),), ({0: Dim("n")},))[1][0]
    assert not export(Frames(), (signal(8),), ({0: Dim("n", max=10**6)},))[1]


@pytest.mark.parametrize("dim", [Dim.AUTO, Dim("n"), Dim("n", min=8, max=64)])
def test_a_plain_network_gives_torchs_own_program_and_no_warning(dim):
    layers = nn.Conv2d(2, 3, 3, 2), nn.GroupNorm(1, 3), nn.ReflectionPad2d(1), nn.Flatten(2)
    module, args = nn.Sequential(*layers).eval(), (signal(1, 2, 16, 16),)
    program, doubts = export(module, args, ({2: dim},))
    assert not doubts
    theirs = torch.export.export(module, args, dynamic_shapes=({2: Dim.AUTO},))
    assert program.graph_module.code == theirs.graph_module.code


def test_the_metadata_is_torchs_too():
    class Plain(nn.Module):
        def forward(self, x, twice=True):
            y = F.pad(x, (0, max(x.shape[-1] - 3, 1)))
            return y * 2 if twice else y

    shapes, args = ({2: Dim("n", min=4, max=9)},), (signal(1, 2, 6),)
    theirs = torch.export.export(Plain(), args, dynamic_shapes=shapes)
    assert str(export(Plain(), args, shapes)[0]) == str(theirs)


class Stateful(nn.Module):
    def __init__(self, error):
        super().__init__()
        self.error, self.norm, self.log = error, nn.BatchNorm1d(2), []
        self.norm.register_forward_pre_hook(lambda _, args: to_multiple(args[0]))

    def forward(self, x):
        self.length = x.shape[-1]
        self.log.append("ran")
        x = self.norm(x)
        if self.error:
            raise self.error
        return x


@pytest.mark.parametrize("error", [None, ValueError("mine"), KeyboardInterrupt()])
def test_the_module_and_torch_are_left_as_they_were(error):
    module = Stateful(error)

    def state():
        own = [
            {key: copy.copy(v) if isinstance(v, list | dict) else v for key, v in vars(m).items()}
            for m in module.modules()
        ]
        shared = dict(vars(Stateful)), builtins.max, F.pad, nn.Module.__call__
        return own, shared, Stateful.forward.__code__, torch.overrides._get_current_function_mode()

    before = state()
    if error is None:
        assert not export(module, (signal(1, 2, 6),), ({2: Dim("n", min=2)},))[1]
    else:
        with pytest.raises(type(error)):
            export(module, (signal(1, 2, 6),), ({2: Dim("n", min=2)},))
    assert state() == before
    assert module.norm.num_batches_tracked == 0


def test_another_thread_runs_the_same_class_meanwhile():
    results = queue.SimpleQueue()

    class Padding(nn.Module):
        def forward(self, x, spawn=True):
            if spawn:
                thread = threading.Thread(target=lambda: results.put(other(signal(6), False)))
                thread.start()
                thread.join()
            return to_multiple(x)

    other = Padding()
    assert not export(Padding(), (signal(9),), ({0: Dim("n")},))[1]
    assert results.get().tolist() == [1, 2, 3, 4, 5, 6, 0, 0]


def test_the_program_loads_and_runs_without_anypad(tmp_path):
    path = tmp_path / "model.pt2"
    torch.export.save(along_last_axis(to_multiple, 12)[1], path)
    script = f"""
import sys, torch
sys.modules["anypad"] = None
run = torch.export.load({str(path)!r}).module()
print([run(torch.ones(1, 2, n)).shape[-1] for n in (1, 4, 37)])
run(torch.ones(1, 2, 41))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[4, 4, 40]"
    assert "Guard failed" in done.stderr


@pytest.mark.parametrize(
    ("args", "shapes", "error", "words"),
    [
        (signal(4), None, TypeError, "tuple"),
        ((signal(4),), ({0: Dim("n", min=5)},), anypad.PadError, "n is 4 in the example"),
    ],
)
def test_bad_arguments(args, shapes, error, words):
    with pytest.raises(error, match=words):
        export(as_module(to_multiple), args, shapes)


def needs_a_multiple(x):
    if x.size(-1) % 4:
        raise ValueError("no multiple")


def a_caught_error(x):
    try:
        needs_a_multiple(x)
    except ValueError:
        return -x
    return x


def a_caught_operator(x):
    try:
        return F.pad(x, (8, 8), "reflect")
    except RuntimeError:
        return F.pad(x, (8, 8))


def a_list_with_two_names(x):
    left, right = [0], [0]
    side = left if x.size(-1) % 2 else right
    side[0] = 3
    return F.pad(x, left + right)


def a_write_before_the_choice(x):
    x, padded = x * 1, None
    if x.size(-1) % 4:
        padded = F.pad(x, (0, 1))
    x.neg_()
    return x if padded is None else padded


def a_fill_that_a_double_rounds(x):
    x = x.long()
    return torch.cat([x, x.new_full((1, 2, 1), 2**63 - 1)], -1) if x.size(-1) % 4 else x


@pytest.mark.parametrize(
    "function",
    [
        *(a_caught_error, a_caught_operator, a_list_with_two_names),
        *(a_write_before_the_choice, a_fill_that_a_double_rounds),
    ],
)
def test_what_would_be_merged_or_excused_wrongly_is_announced(function):
    x = signal(1, 2, 32 if function is a_caught_error else 33)
    program, doubts = export(as_module(function), (x,), ({2: Dim.DYNAMIC},))
    assert doubts and torch.equal(program.module()(x), function(x))


def test_a_dynamic_axis_of_length_one_stays_dynamic():
    program, doubts = export(as_module(to_multiple), (signal(1, 2, 8),), ({0: Dim.DYNAMIC},))
    assert not doubts and program.module()(signal(3, 2, 8)).shape == (3, 2, 8)


WINDOWS = {}


def test_no_stand_in_stays_in_a_global_cache():
    def forward(x):
        if "hann" not in WINDOWS:
            WINDOWS["hann"] = torch.hann_window(2)[:, None]
        return to_multiple(x * WINDOWS["hann"])

    assert_right(forward, 8)


def test_torchs_attention_layer_takes_a_batch_of_one_too():
    layer = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()
    module = as_module(lambda x: layer(x, x, x, need_weights=False)[0])
    shapes = ({0: Dim("batch", min=1, max=4)},)
    program, doubts = export(module, (signal(3, 5, 8).sin(),), shapes)
    assert not doubts
    for batch in range(1, 5):
        x = signal(batch, 5, 8).sin()
        torch.testing.assert_close(program.module()(x), module(x))
