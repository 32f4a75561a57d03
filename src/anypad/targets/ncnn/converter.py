"""Convert a captured program to ncnn, through pnnx, at fixed sizes."""

import math
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pnnx
import torch

from anypad.capture import hooks
from anypad.core.errors import PadError
from anypad.lowering.report import Finding, Report, Status
from anypad.lowering.target import Site, Verdict
from anypad.program import decompose
from anypad.program.range_guard import StoredRanges
from anypad.targets.common.errors import refusal
from anypad.targets.common.interface import TIME_LIMIT, Built, Saved, Source
from anypad.targets.ncnn import pools, range_guard, runtime
from anypad.targets.ncnn.tracing import as_function
from anypad.verify.compare import retyped
from anypad.verify.modules.tensors import leaves_of
from anypad.verify.tolerance import HALF
from anypad.verify.worker import Worker

_BASIS = "measured on ncnn and pnnx 20261020"
_RUNTIME = f"ncnn {version('ncnn')}, in float32"
_TYPES = {torch.float32: "f32", torch.int32: "i32", torch.int64: "i64"}
_BATCH_AXIS = re.compile(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)")


def _faults(site: Site) -> Iterator[Verdict]:
    widths = site.spec.widths
    for pad in site.spec.active:
        if pad.mode == "wrap":
            yield Verdict(Status.WRONG, "pnnx writes zeros for a circular pad")
        if min(widths) < 0 and (pad.mode != "constant" or max(widths) > 0):
            yield Verdict(Status.REFUSED, "does not load a pad with a negative width")
        if pad.axis < len(site.shape) - 3:
            yield Verdict(Status.WRONG, "pads only the last three axes")
        if max(widths) > 0 and not all(math.isfinite(fill or 0) for fill in site.fills):
            yield Verdict(Status.REFUSED, "does not read a fill that is infinite or NaN")


RULES = decompose.Rules(_faults)


def check(source: Source, options: dict[str, Any]) -> Report:
    return _report(source, _convert(source, options), fixed=False)


def build(source: Source, options: dict[str, Any]) -> Built:
    files = _convert(source, options)
    report = _report(source, files, fixed=True)
    return _Net(source, report, _RUNTIME, runtime.run, files.write, files.net, (files.batch,))


def load(source: Source, path: Path) -> Built:
    """A saved model does not say which axis is the batch, so pnnx is asked again."""
    batch = _convert(source, {}).batch
    return _Net.at(path, source, source.report(_BASIS), _RUNTIME, runtime.run, batch)


def stored_ranges(path: Path) -> StoredRanges:
    shapes = range_guard.stored_shapes(path.read_text("latin-1"))
    return {f"{i}.{axis}": (n, n, 1) for i in shapes for axis, n in enumerate(shapes[i])}


class _Net(Saved):
    @property
    def share(self) -> float:
        return HALF if (self.options or {}).get("fp16") else super().share

    @property
    def refuses_other_sizes(self) -> bool:
        """ncnn runs any number of samples, and the batch axis may be the declared one."""
        return False

    def holds_weights_of(self, model: Path, file: Path) -> bool:
        with Worker(TIME_LIMIT) as worker:  # ncnn may crash on a file that is not its own.
            answers = worker.stream(runtime.reads_all_of, model.absolute(), file.absolute())
            return list(answers) == [True]

    def comparable(self, got: Any, want: Any) -> Any:
        """ncnn holds only floats, and has no 0-d tensor."""
        return retyped(got, want)


@dataclass(frozen=True)
class _Files:
    graph: str
    weights: bytes
    batch: dict[str, int]
    """For each input and output, the axis that ncnn takes for the batch."""

    def write(self, path: Path) -> None:
        path.write_text(self.graph)
        path.with_suffix(".bin").write_bytes(self.weights)

    def net(self) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.param")
            self.write(path)
            return runtime.open_net(path)

    def notes(self) -> Iterator[str]:
        for axis in sorted(set(self.batch.values()) - {range_guard.NO_BATCH}):
            names = ", ".join(name for name in self.batch if self.batch[name] == axis)
            yield f"Axis {axis} of {names} is the batch: ncnn takes one sample without that axis."


def _report(source: Source, files: _Files, fixed: bool) -> Report:
    captured = source.captured
    pads = decompose.findings(captured, RULES, fixed)
    if 0 in files.batch.values():
        sites = decompose.sites(captured).values()
        pads = [_unless_it_pads_the_batch(*pair) for pair in zip(pads, sites, strict=True)]
    return source.report(_BASIS, [*pads, *pools.findings(captured, fixed)], *files.notes())


def _unless_it_pads_the_batch(finding: Finding, site: Site) -> Finding:
    if all(pad.axis for pad in site.spec.active):
        return finding
    reason = "it may pad the batch, and ncnn runs one sample at a time"
    return replace(finding, status=Status.UNKNOWN, reason=reason)


def _require_fixed_sizes(source: Source) -> None:
    sizes = source.captured.sizes
    for symbol, axis in sizes.axis_of.items():
        span = sizes.domain.spans[symbol]
        if span.low != span.high:
            raise PadError(
                f"{axis.name} is dynamic, and pnnx silently drops slices at dynamic sizes; "
                "convert for ncnn once for each size, with no dynamic shapes"
            )


def _convert(source: Source, options: dict[str, Any]) -> _Files:
    source.refuse_options(options, ["fp16", "optlevel"])
    _require_fixed_sizes(source)
    leaves = leaves_of(source.examples.example)
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    for x in tensors:
        if x.dtype not in _TYPES:
            raise PadError(f"ncnn takes no input of {x.dtype}; convert the module with .float()")
    shapes = ",".join(f"[{','.join(map(str, x.shape))}]{_TYPES[x.dtype]}" for x in tensors)
    # pnnx halves the weights by default, which is the user's choice to make.
    flags = [f"{name}={int(value)}" for name, value in ({"fp16": False} | options).items()]
    with source.captured.converting():
        plain = decompose.decomposed(source.captured, RULES).program
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [pnnx.EXEC_PATH, "model.pt", f"inputshape={shapes}", *flags]
        try:
            with hooks.exclusive(), warnings.catch_warnings(action="ignore"):
                _trace(as_function(plain, leaves), tensors).save(folder / "model.pt")
            subprocess.run(command, cwd=folder, capture_output=True, timeout=TIME_LIMIT, check=True)
            graph = (folder / "model.ncnn.param").read_text()
            _require_known_layers(graph)
        except (RuntimeError, OSError, subprocess.SubprocessError) as error:
            raise refusal("pnnx", error, source.captured.program) from error
        found = _BATCH_AXIS.findall((folder / "model_ncnn.py").read_text())
        weights = (folder / "model.ncnn.bin").read_bytes()
    batch = {name: int(axis) for name, axis in found}
    return _Files(range_guard.guarded(graph, [x.shape for x in tensors], batch), weights, batch)


def _trace(module: torch.nn.Module, tensors: list[torch.Tensor]) -> Any:
    with torch.no_grad(), pools.RoundingDown():
        return torch.jit.trace(module, tensors, check_trace=False)  # type: ignore[no-untyped-call]


def _require_known_layers(graph: str) -> None:
    """pnnx writes an operator that it cannot convert under torch's name, and reports success."""
    for line in graph.splitlines()[2:]:
        kind = line.split()[0]
        if not kind.isalnum():
            raise RuntimeError(f"ncnn has no layer for {kind}")
