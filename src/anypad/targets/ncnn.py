"""ncnn, through its converter pnnx, at fixed sizes."""

import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
import pnnx
import torch

from anypad.capture.programs import as_function
from anypad.core.errors import PadError
from anypad.lowering.report import Report, Status
from anypad.lowering.target import Site, Verdict
from anypad.program import decompose
from anypad.targets.common.interface import TIME_LIMIT, Built, Saved, Source, refusal
from anypad.verify.compare import retyped
from anypad.verify.modules.tensors import leaves_of
from anypad.verify.runtime import Call
from anypad.verify.tolerance import HALF

_BASIS = "measured on ncnn and pnnx 20261020"
_RUNTIME = f"ncnn {version('ncnn')}, in float32"
_TYPES = {torch.float32: "f32", torch.int32: "i32", torch.int64: "i64"}
_NO_BATCH = 233
_PADS_THE_BATCH: dict[str, Any] = {
    "status": Status.UNKNOWN,
    "reason": "it may pad the batch, and ncnn runs one sample at a time",
}
_BATCH_AXIS = re.compile(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)")


def _faults(site: Site) -> Iterator[Verdict]:
    widths = [width for pad in site.spec.active for width in (pad.before, pad.after)]
    for pad in site.spec.active:
        if pad.mode == "wrap":
            yield Verdict(Status.WRONG, "pnnx writes zeros for a circular pad")
        if min(widths) < 0 and (pad.mode != "constant" or max(widths) > 0):
            yield Verdict(Status.REFUSED, "does not load a pad with a negative width")
        if pad.axis < len(site.shape) - 3:
            yield Verdict(Status.WRONG, "pads only the last three axes")


RULES = decompose.Rules(_faults)


def check(source: Source, options: dict[str, Any]) -> Report:
    _require_fixed_sizes(source)
    return source.report(_BASIS, decompose.findings(source.captured, RULES, fixed=False))


def build(source: Source, options: dict[str, Any]) -> Built:
    source.refuse_options(options, ["fp16", "optlevel"])
    files = _convert(source, options)
    pads = decompose.findings(source.captured, RULES, fixed=True)
    if 0 in files.batch.values():
        pads = [replace(p, **_PADS_THE_BATCH) if "axis 0 by" in p.form else p for p in pads]
    report = source.report(_BASIS, pads, *files.notes())
    return _Net(source, report, _RUNTIME, run, files.write, files.net, (files.batch,))


def load(source: Source, path: Path) -> Built:
    """A saved model does not say which axis is the batch, so pnnx is asked again."""
    return _Net.at(path, source, source.report(_BASIS), _RUNTIME, run, _convert(source, {}).batch)


class _Net(Saved):
    @property
    def share(self) -> float:
        return HALF if (self.options or {}).get("fp16") else super().share

    def holds_weights_of(self, model: Path, file: Path) -> bool:
        return model.is_file()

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
            self.write(path := Path(folder, "model.param"))
            return _net(path)

    def notes(self) -> Iterator[str]:
        for axis in sorted(set(self.batch.values()) - {_NO_BATCH}):
            names = ", ".join(name for name in self.batch if self.batch[name] == axis)
            yield f"Axis {axis} of {names} is the batch: ncnn takes one sample without that axis."


def _require_fixed_sizes(source: Source) -> None:
    sizes = source.captured.sizes
    for symbol, axis in sizes.axis_of.items():
        if (span := sizes.domain.spans[symbol]).low != span.high:
            raise PadError(
                f"{axis.name} is dynamic, and pnnx silently drops slices at dynamic sizes; "
                "convert for ncnn once for each size, with no dynamic shapes"
            )


def _convert(source: Source, options: dict[str, Any]) -> _Files:
    _require_fixed_sizes(source)
    leaves, program = leaves_of(source.examples.example), source.captured.program
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    if odd := [x.dtype for x in tensors if x.dtype not in _TYPES]:
        raise PadError(f"ncnn takes no input of {odd[0]}; convert the module with .float()")
    shapes = ",".join(f"[{','.join(map(str, x.shape))}]{_TYPES[x.dtype]}" for x in tensors)
    # pnnx halves the weights by default, which is the user's choice to make.
    flags = [f"{name}={int(value)}" for name, value in ({"fp16": False} | options).items()]
    with source.captured.converting():
        plain = decompose.decomposed(source.captured, RULES).program
    with tempfile.TemporaryDirectory() as name:
        folder, command = Path(name), [pnnx.EXEC_PATH, "model.pt", f"inputshape={shapes}", *flags]
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                module = as_function(plain, leaves)
                torch.jit.trace(module, tensors, check_trace=False).save(folder / "model.pt")  # type: ignore[no-untyped-call]
            subprocess.run(command, cwd=folder, capture_output=True, timeout=TIME_LIMIT, check=True)
            graph = (folder / "model.ncnn.param").read_text()
            _require_known_layers(graph)
        except (RuntimeError, OSError, subprocess.SubprocessError) as error:
            raise refusal("pnnx", error, program) from error
        batch = _BATCH_AXIS.findall((folder / "model_ncnn.py").read_text())
        weights = (folder / "model.ncnn.bin").read_bytes()
    return _Files(graph, weights, {name: int(axis) for name, axis in batch})


def _require_known_layers(graph: str) -> None:
    """pnnx writes an operator that it cannot convert under torch's name, and reports success."""
    for line in graph.splitlines()[2:]:
        if not (kind := line.split()[0]).isalnum():
            raise RuntimeError(f"ncnn has no layer for {kind}")


def _net(path: Path) -> Any:
    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("ncnn does not load the model")
    return net


def run(path: Path, calls: Sequence[Call], batch: dict[str, int]) -> Iterator[list[Any]]:
    net = _net(path)
    for call in calls:
        with net.create_extractor() as extractor:
            for number, x in enumerate(call.arrays):
                x = x.astype(np.int32 if x.dtype.kind == "i" else np.float32)
                name = f"in{number}"
                extractor.input(name, ncnn.Mat(x, batch_index=batch[name]).clone())
            results = {name: extractor.extract(name) for name in batch if name.startswith("out")}
            if any(code for code, _ in results.values()):
                raise RuntimeError("ncnn gives no result")
            yield [y.numpy(batch_index=batch[name]).copy() for name, (_, y) in results.items()]
