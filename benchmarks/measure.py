"""Time each part of the benchmark, after checking anypad's values against a peer's."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import anypad
from benchmarks.cases import CASES, TRAINING, Case
from benchmarks.networks import NETWORKS, between_layers, border_costs, wide_dilation
from benchmarks.peers import peers, torch_pad
from benchmarks.timing import Call, Times, race

# Past this, each new array is fresh from the system, and page faults would be all that is timed.
_REUSED_BYTES = 32 << 20


def measure(part: str, threads: int) -> dict[str, Any]:
    """Needs a process of its own: JAX takes its number of threads from the CPUs that it may use."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    for set_threads in (anypad.set_num_threads, torch.set_num_threads, cv2.setNumThreads):
        set_threads(threads)
    match part:
        case "arrays":
            return {name: _forward(case, threads) for name, case in CASES.items()}
        case "layers":
            return {net.name: between_layers(net) for net in NETWORKS}
        case "borders":
            return {"networks": [*map(border_costs, NETWORKS)], "dilation": wide_dilation()}
        case "training":
            return {case.name: _training(case) for case in TRAINING}
        case "uses":
            return {name: _duel(ours, theirs) for name, ours, theirs in _uses()}
        case "batches":
            from benchmarks import collating  # transformers is slow to import

            duels = {name: _duel(ours, theirs) for name, ours, theirs in collating.batches()}
            return {"duels": duels, "tiles": collating.tile_times()}
    raise ValueError(f"there is no part {part!r}")


def _forward(case: Case, threads: int) -> Times:
    x, widths, mode, pad = case.data(), case.widths, case.mode, anypad.pad
    want = np.pad(x, widths, mode)
    out = np.empty_like(want) if want.nbytes > _REUSED_BYTES else None
    assert np.array_equal(pad(x, widths, mode, out=out), want), case.name
    calls = {"anypad": partial(pad, x, widths, mode), "copy": want.copy}
    if out is not None:
        calls = {"anypad": partial(calls["anypad"], out=out), "copy": partial(np.copyto, out, want)}
    return race(calls | peers(case, x, threads))


def _duel(ours: Call, theirs: Call, **others: Call) -> Times:
    torch.testing.assert_close(ours(), theirs())
    return race({"anypad": ours, "peer": theirs, **others})


def _training(case: Case) -> Times:
    x = torch.from_numpy(case.data()).requires_grad_()
    theirs, widths = torch_pad(case), case.widths
    upstream = torch.randint_like(theirs(x), 9)
    return _duel(
        lambda: torch.autograd.grad(anypad.pad(x, widths, case.mode), x, upstream),
        lambda: torch.autograd.grad(theirs(x), x, upstream),
        copy=lambda: (upstream.clone(), x.detach().clone()),
    )


def _uses() -> Iterator[tuple[str, Call, Call]]:
    def ours(case: Case, x: Any) -> Call:
        widths = ((0, 0),) * (x.ndim - len(case.shape)) + case.widths
        return partial(anypad.pad, x, widths, case.mode)

    for name in ("token ids", "patch", "early conv"):
        case = CASES[name]
        tensor = torch.from_numpy(case.data()[None] if name == "patch" else case.data())
        yield f"{name}: tensor; `F.pad`", ours(case, tensor), partial(torch_pad(case), tensor)
        if tensor.ndim == 4:
            last = tensor.contiguous(memory_format=torch.channels_last)
            yield (
                f"{name}: channels_last; `F.pad`",
                ours(case, last),
                partial(torch_pad(case), last),
            )
    for name, how, index in [
        ("photo", "channels reversed", np.s_[..., ::-1]),
        ("style", "every second pixel", np.s_[..., ::2, ::2]),
    ]:
        case = CASES[name]
        view = case.data()[index]
        theirs = partial(np.pad, view, case.widths, case.mode)
        yield f"{name}: {how}; `np.pad`", ours(case, view), theirs
    for name in ("patch", "photo"):
        arguments = CASES[name].data(), CASES[name].widths, CASES[name].mode
        drop_in = partial(anypad.compat.numpy.pad, *arguments)
        yield f"{name}: `compat.numpy.pad`; `np.pad`", drop_in, partial(np.pad, *arguments)
    lengths = np.random.default_rng(1).integers(50, 500, 64)
    for name, inner in (("token lists", ()), ("spectrograms", (80,))):
        items = [torch.rand(length, *inner) for length in lengths]
        stack = partial(lambda arrays: anypad.stack(arrays).batch, items)
        yield f"64 {name}: `stack`; `pad_sequence`", stack, partial(pad_sequence, items, True)
