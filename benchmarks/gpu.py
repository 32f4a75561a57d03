"""Time the Triton kernels on a GPU beside `F.pad` and a copy, for docs/performance.md."""

import os
import statistics
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F

import anypad
import anypad.torch
from benchmarks import report
from benchmarks.cases import GPU_CASES, TORCH_MODES, Case
from benchmarks.networks import Network
from benchmarks.timing import Call

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
_CALLS, _ROUNDS = 20, 7
NETWORKS = [
    Network("generator", (16, 128, 128, 128), "reflect"),
    Network("decoder", (4, 256, 256, 256), "circular", channels_last=True),
    Network("volume", (2, 32, 64, 64, 64), "circular"),
    Network("late stage", (4, 128, 14, 14), "replicate"),
]


def median_micros(batch: Call) -> float:
    """Of one call, where `batch` makes `_CALLS` of them."""
    times = []
    for _ in range(_ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        batch()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) / _CALLS * 1e6


def repeated(call: Call) -> Call:
    def batch() -> None:
        for _ in range(_CALLS):
            call()

    return batch


def timed(call: Call) -> tuple[float, float]:
    """The microseconds of a call in a CUDA graph, and from Python."""
    batch = repeated(call)
    batch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch()
    return median_micros(graph.replay), median_micros(batch)


def contenders(case: Case, backward: bool) -> dict[str, Call]:
    """It checks anypad's values against torch's first."""
    x = torch.randint(9, case.shape, device="cuda").to(getattr(torch, case.dtype))
    if case.channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    widths, flat, mode = case.widths, case.torch_widths, TORCH_MODES.get(case.mode, case.mode)
    upstream = torch.randint_like(anypad.pad(x, widths, case.mode), 9)

    def with_gradient(pad):
        def step():
            leaf = x.detach().requires_grad_()
            return torch.autograd.grad(pad(leaf), leaf, upstream)

        return step if backward else lambda: pad(x)

    calls = {
        "anypad": with_gradient(lambda data: anypad.pad(data, widths, case.mode)),
        "torch": with_gradient(lambda data: F.pad(data, flat, mode)),
        "copy": (lambda: (upstream.clone(), x.clone())) if backward else upstream.clone,
    }
    torch.testing.assert_close(calls["anypad"](), calls["torch"](), rtol=0, atol=0)
    return calls


def rows(backward: bool) -> Iterator[list[str]]:
    for case in GPU_CASES:
        calls = contenders(case, backward)
        ours, theirs, copy = (timed(calls[name]) for name in ("anypad", "torch", "copy"))
        with mock.patch.dict(os.environ, ANYPAD_TRITON="0"):
            operators = timed(calls["anypad"])
        ratios = [ours[0] / copy[0], theirs[0] / ours[0], operators[0] / ours[0]]
        from_python = [theirs[1] / ours[1], operators[1] / ours[1]]
        yield [
            case.describe(),
            report.micros(ours[0]),
            *map(report.ratio, ratios),
            report.micros(ours[1]),
            *map(report.ratio, from_python),
        ]


def training_micros(net: Network, mode: str, switch: bool = False) -> float:
    """Of one step in bfloat16, called from Python."""
    model, x = (part.to("cuda", torch.bfloat16) for part in net.build(net.width, mode))
    if switch:
        anypad.torch.set_padding(model, mode)
    inputs, upstream = [x.requires_grad_(), *model.parameters()], torch.randn_like(x)
    return median_micros(repeated(lambda: torch.autograd.grad(model(x), inputs, upstream)))


def network_row(net: Network) -> list[str]:
    zeros = training_micros(net, "zeros")
    ours, theirs = (training_micros(net, net.mode, switch) for switch in (True, False))
    return [
        net.describe(),
        report.micros(zeros),
        *map(report.ratio, (ours / zeros, theirs / zeros)),
    ]


def main() -> None:
    os.environ["ANYPAD_TRITON"] = "1"
    parts = []
    for title, backward in (("Forward:", False), ("Forward and backward:", True)):
        copies = "two copies" if backward else "a copy"
        speed_ups = ["Speed-up over `F.pad`", "Over anypad without Triton"]
        head = ["Pad", "In a graph, µs", f"Time over {copies}", *speed_ups]
        table = report.table([*head, "From Python, µs", *speed_ups], rows(backward))
        print(table, end="\n\n", flush=True)
        parts += [title, table]
    head = ["Training in bfloat16", "With zeros, µs", "anypad over zeros", "torch over zeros"]
    parts.append(report.table(head, map(network_row, NETWORKS)))
    print(parts[-1], flush=True)
    parts.append(
        f"Measured on an {torch.cuda.get_device_name()}, with torch {torch.__version__} and "
        f"Triton {version('triton')}."
    )
    report.rewrite(PAGE, {"gpu": "\n\n".join(parts)})


if __name__ == "__main__":
    main()
