"""Write the measurements as the tables and the chart of docs/performance.md."""

import platform
import re
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeAlias

import matplotlib
from matplotlib.figure import Figure

from anypad.kernel import _native
from benchmarks.cases import CASES
from benchmarks.networks import NETWORKS
from benchmarks.timing import Times

Results: TypeAlias = dict[int, dict[str, Any]]  # by number of threads

PEERS = ("NumPy", "torch", "ONNX Runtime", "JAX", "OpenCV")
_PACKAGES = ("numpy", "torch", "onnxruntime", "jax", "opencv-python-headless")


def rewrite(page: Path, parts: dict[str, str]) -> None:
    """Replace what stands between each `<!-- name -->` and the next `<!-- end -->`."""
    pattern = re.compile(rf"<!-- ({'|'.join(parts)}) -->.*?<!-- end -->", re.DOTALL)
    text = page.read_text(encoding="utf-8")
    text = pattern.sub(lambda m: f"<!-- {m[1]} -->\n{parts[m[1]]}\n<!-- end -->", text)
    page.write_text(text, encoding="utf-8")


def draw(forward: dict[str, Times], path: Path) -> None:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="0.4", linewidth=1)
    for name, marker in zip(("anypad", *PEERS), "os^vDx", strict=True):
        rows = [(i, t[name] / t["copy"]) for i, t in enumerate(forward.values()) if name in t]
        places, ratios = zip(*rows, strict=True)
        style: dict[str, Any] = (
            {"s": 70, "color": "black", "zorder": 3} if name == "anypad" else {"s": 28}
        )
        axes.scatter(ratios, places, marker=marker, label=name, **style)
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(forward)), list(forward))
    axes.invert_yaxis()
    axes.set_xlabel("Time as a multiple of a plain copy, on one thread (left is faster)")
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "anypad"}):
        figure.savefig(path, metadata={"Date": None})


def _lead(times: Times) -> float:
    return min(t for name, t in times.items() if name not in ("anypad", "copy")) / times["anypad"]


def _arrays(results: Results) -> str:
    def row(name: str) -> list[str]:
        case, times = CASES[name], results[1][name]
        widths = ", ".join(f"{axis}: {pair}" for axis, pair in case.padded.items())
        leads = [ratio(_lead(found[name])) for found in results.values()]
        fastest = min((peer for peer in PEERS if peer in times), key=times.get)
        pad = f"{case.shape} {case.dtype}, {case.mode} {{{widths}}}"
        cost = ratio(times["anypad"] / times["copy"])
        return [name, pad, micros(times["anypad"]), cost, fastest, *leads]

    cost = geometric_mean(t["anypad"] / t["copy"] for t in results[1].values())
    means = [_mean(map(_lead, found.values())) for found in results.values()]
    head = ["Workload", "Pad", "Microseconds", "Time over a copy", "Fastest peer"]
    return table(
        [*head, *_each("Speed-up", results)],
        [*map(row, CASES), ["**Mean**", "", "", f"**{ratio(cost)}**", "", *means]],
    )


def _layers(results: Results) -> str:
    def leads(ours: str) -> list[list[float]]:
        return [[t["peer"] / t[ours] for t in found.values()] for found in results.values()]

    columns, drop_in = leads("anypad"), [lead for column in leads("drop-in") for lead in column]
    rows = [
        [net.name, net.describe(), *(ratio(column[i]) for column in columns)]
        for i, net in enumerate(NETWORKS)
    ]
    head = ["Network", "Layer", *_each("Speed-up", results)]
    return (
        f"{table(head, [*rows, ['**Mean**', '', *map(_mean, columns)]])}\n\n"
        f"For `anypad.compat.torch.pad` the mean is {ratio(geometric_mean(drop_in))}, "
        f"and the worst is {ratio(min(drop_in))}."
    )


def _borders(results: Results) -> str:
    kinds = ("training", "inference")
    columns = [[net[kind] for net in r["networks"]] for kind in kinds for r in results.values()]
    rows = [
        [net.name, *(_over_zeros(column[i]) for column in columns)]
        for i, net in enumerate(NETWORKS)
    ]
    rows.append(["**Mean**", *(f"**{_over_zeros(*column)}**" for column in columns)])
    head = ["Network", *(title for kind in kinds for title in _each(kind.capitalize(), results))]
    memory = _over_zeros(*(net["memory"] for net in results[1]["networks"]))
    return (
        f"{table(head, rows)}\n\nThe memory that autograd keeps is {memory}. On one thread, a 3x3 "
        f"convolution of a 28x28 image with a dilation of 256 takes "
        f"{_over_zeros(results[1]['dilation'])}."
    )


def _over_zeros(*costs: Times) -> str:
    """anypad's mean, and torch's in brackets."""
    ours, theirs = (
        geometric_mean(c[who] / c["zeros"] for c in costs) for who in ("anypad", "peer")
    )
    return f"{ratio(ours)} ({ratio(theirs)})"


def _duels(title: str, results: Results) -> str:
    rows = [
        [name, micros(times["anypad"]), *(ratio(_lead(r[name])) for r in results.values())]
        for name, times in results[1].items()
    ]
    return table([title, "Microseconds", *_each("Speed-up", results)], rows)


def _training(results: Results) -> str:
    rows = []
    for name, times in results[1].items():
        leads = [_lead(found[name]) for found in results.values()]
        costs = [found[name]["anypad"] / found[name]["copy"] for found in results.values()]
        rows.append([name, micros(times["anypad"]), *map(ratio, leads + costs)])
    ratios = [*_each("Speed-up", results), *_each("Time over two copies", results)]
    return table(["Pad", "Microseconds", *ratios], rows)


def _batches(results: Results) -> str:
    tiles = results[1]["tiles"]
    duels = _duels("Samples; peer", {n: found["duels"] for n, found in results.items()})
    return (
        f"{duels}\n\n`region` reads a 256x256 tile over the corner of a 102 GB zarr store in "
        f"{ratio(tiles['vast'] / tiles['small'])} the time that it takes for a 4 MB store."
    )


PARTS = {
    "arrays": _arrays,
    "layers": _layers,
    "borders": _borders,
    "training": _training,
    "uses": partial(_duels, "Use; peer"),
    "batches": _batches,
}


def machine() -> str:
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cpu = f"{len(models)} CPUs of {models[0]}" if models else platform.machine()
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return (
        f"Measured on {cpu} with the `{_native.instruction_sets()[-1]}` kernel, "
        f"{platform.system()}, Python {platform.python_version()}, {packages}."
    )


def _threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def _each(title: str, results: Results) -> list[str]:
    return [f"{title}, {_threads(threads)}" for threads in results]


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def _mean(ratios: Iterable[float]) -> str:
    return f"**{ratio(geometric_mean(ratios))}**"


def micros(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
