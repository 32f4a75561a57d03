"""The ONNX targets: torch's exporter, and then `fix`."""

import operator
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import sympy
import torch
from onnxscript import opset18
from torch import fx
from torch.export import ExportedProgram

from anypad.export import hooks
from anypad.export.programs import Captured, nodes_of, with_plain_attention
from anypad.lowering.report import Finding, Status
from anypad.onnx import files
from anypad.onnx.acceptance import noted, parse_accept
from anypad.onnx.reader import source_of
from anypad.onnx.rewrite import FROZEN, fix
from anypad.onnx.targets import profile_for
from anypad.onnx.targets.profile import NARROW_64
from anypad.onnx.verification import graphs, runtimes
from anypad.onnx.verification.compare import tolerance
from anypad.onnx.verification.culprit import first_failing_node
from anypad.onnx.verification.verdicts import missing_runtime, runtime_for
from anypad.targets.built import Built, Culprit, refusal
from anypad.verify.compare import FLOAT, HALF, difference
from anypad.verify.inputs import Call, Examples, as_array
from anypad.verify.worker import Failure, Worker

_SMALL_INTEGERS = (
    "The target keeps 64-bit integers in 32 bits. The integer inputs are ids and masks, which fit."
)


def build(captured: Captured, examples: Examples, target: str, options: dict[str, Any]) -> Built:
    asked = parse_accept(options.pop("accept", None))
    exported = _export(captured, options)
    dims = _name_axes(exported.model, captured)
    # The signs of a frozen pad are guesses, and the capture has settled them.
    own = {*FROZEN, *([NARROW_64] if _fits_32_bits(captured.program, examples) else [])}
    fixed = fix(exported.model_proto, target, dims=dims, accept=[*own, *asked])
    report = fixed.report
    accepted = tuple(name for name in report.accepted if name in asked)
    notes = [note for note in report.notes if not note.startswith(("Holds for", "Accepted by"))]
    notes += [_SMALL_INTEGERS] * (NARROW_64 in {*report.accepted} - {*accepted})
    report = replace(
        report,
        findings=(*report.findings, *_float_sizes(captured)),
        notes=(*notes, *noted(accepted)),
        accepted=accepted,
    )
    share = tolerance(fixed.model)
    if profile_for(target).half_precision:
        share = max(share and HALF, share, FLOAT)
    return _OnnxFile(fixed.model, report, share, exported.exported_program)


def _export(captured: Captured, options: dict[str, Any]) -> Any:
    program = with_plain_attention(captured.program)
    table = dict(options.pop("custom_translation_table", None) or {})
    if _divides_a_negative(captured):
        table.setdefault(operator.floordiv, _floor_divide)
    options = {"verbose": False, "output_names": _output_names(program), **options}
    try:
        with captured.converting():
            return torch.onnx.export(program, custom_translation_table=table, **options)
    except torch.onnx.OnnxExporterError as error:
        raise refusal("torch's ONNX exporter", error, program) from error


def _divides_a_negative(captured: Captured) -> bool:
    """The exporter writes `//` of sizes as a division that rounds toward zero."""
    sizes = captured.sizes
    nodes = (node for node in nodes_of(captured.program) if node.target is operator.floordiv)
    operands = (x.meta["val"] if isinstance(x, fx.Node) else x for n in nodes for x in n.args)
    return not all(sizes.domain.proves(sizes.read(x) >= 0) for x in operands)


def _floor_divide(self: Any, other: Any) -> Any:
    return opset18.Div(opset18.Sub(self, opset18.Mod(self, other)), other)


def _float_sizes(captured: Captured) -> Iterator[Finding]:
    """Python rounds in float64 and the file in float32, so the two may part at some size."""
    sizes = captured.sizes
    for node in nodes_of(captured.program):
        operands = [each.meta.get("val") for each in node.all_input_nodes]
        if isinstance(node.meta.get("val"), torch.SymInt) and torch.SymFloat in map(type, operands):
            expr = hooks.expr_of(node.meta["val"])
            if sizes.knows(expr) and not sizes.integral.is_exact(expr):
                yield Finding(
                    where="a size",
                    form="",
                    status=Status.UNKNOWN,
                    reason="it is rounded from floats, which the file holds in float32; "
                    "write it with // and %",
                    source=Culprit.of(node).source,
                )


def _fits_32_bits(program: ExportedProgram, examples: Examples) -> bool:
    values = (node.meta.get("val") for node in nodes_of(program))
    doubles = any(getattr(value, "dtype", None) is torch.float64 for value in values)
    return examples.small_integers and not doubles


def _output_names(program: ExportedProgram) -> list[str] | None:
    """The keys of a dict of tensors, as Hugging Face's models return."""
    spec, names = program.call_spec.out_spec, program.graph_signature.user_outputs
    keys = spec.context if isinstance(spec.context, list) else []
    usable = len(keys) == len(names) == len(set(names)) and all(isinstance(k, str) for k in keys)
    taken = {node.name for node in program.graph.nodes} - set(names)
    return keys if usable and None not in names and not taken & set(keys) else None


def _name_axes(model: ir.Model, captured: Captured) -> dict[str, Any]:
    """Give the inputs' axes the user's names for torch's. Returns the range of each."""
    sizes, names, dims = captured.sizes, {}, {}
    for symbol, axis in sizes.axis_of.items():
        if (now := hooks.expr_of(axis.length)).free_symbols and str(now) not in names:
            names[str(now)] = name = re.sub(r"\W+", "_", axis.name.replace(".shape", "")).strip("_")
            span = sizes.domain.spans[symbol]
            high = None if span.high == sympy.oo else int(span.high)
            dims[name] = span.low, high, 1 if axis.offset % axis.scale else axis.scale
    shown = set()
    outputs = (value for node in model.graph.all_nodes() for value in node.outputs)
    for value in (*model.graph.inputs, *outputs):
        if value.shape is not None and not value.shape.is_static():
            value.shape = ir.Shape([names.get(str(dim), dim) for dim in value.shape])
            shown |= set(map(str, value.shape)) if value.is_graph_input() else set()
    return {name: span for name, span in dims.items() if name in shown}


@dataclass
class _OnnxFile(Built):
    decomposed: ExportedProgram
    """Each of its nodes gave its name to a value of the file."""

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        return files.save(files.Loaded(self.model), path)

    def runtime(self, worker: Worker) -> str | Failure:
        target = self.report.target
        if missing := missing_runtime(target):
            return Failure(missing)
        (version,) = worker.stream(runtimes.version, runtime_for(target))
        if isinstance(version, Failure):
            return version
        stand_in = f", for the values only: {target} itself was not run"
        return f"{runtime_for(target)} {version}" + stand_in * (not profile_for(target).runtime)

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[list[Any] | Failure]:
        return self._run(worker, files.Loaded(self.model), calls)

    def _run(self, worker: Worker, model: files.Loaded, calls: Sequence[Call]) -> Iterator[Any]:
        names = [value.name for value in self.model.graph.input]
        feeds = [dict(zip(names, call.arrays, strict=False)) for call in calls]
        model = files.sendable(model, worker.folder / "model.onnx")
        return worker.stream(runtimes.run, runtime_for(self.report.target), model, feeds)

    def culprit(self, worker: Worker, call: Call, failure: Failure | None) -> Culprit | None:
        if failure is None:
            return self._first_wrong(worker, call)

        def fails(model: files.Loaded) -> bool:
            return isinstance(list(self._run(worker, model, [call]))[-1], Failure)

        if (node := first_failing_node(files.Loaded(self.model), fails)) is None:
            return None
        return Culprit(graphs.kind(node), source_of(ir.serde.deserialize_node(node)))

    def _first_wrong(self, worker: Worker, call: Call) -> Culprit | None:
        made = {name for node in self.model.graph.node for name in node.output}
        module = self.decomposed.module(check_guards=False)
        interpreter = fx.Interpreter(module, garbage_collect_values=False)
        try:
            with torch.no_grad():
                interpreter.run(*call.copied().leaves, enable_io_processing=False)
        except Exception:  # This is only a search for a hint.
            return None
        wanted = {n: x for n, x in interpreter.env.items() if n.name in made and torch.is_tensor(x)}
        (probe := onnx.ModelProto()).CopyFrom(self.model)
        del probe.graph.output[:]
        probe.graph.output.extend(onnx.ValueInfoProto(name=node.name) for node in wanted)
        *_, got = self._run(worker, files.Loaded(probe), [call])
        for (node, want), have in zip(
            wanted.items(), [] if isinstance(got, Failure) else got, strict=False
        ):
            if difference(have, as_array(want), self.share):
                return Culprit.of(node)
        return None
