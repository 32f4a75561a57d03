"""Convert a captured program for any ONNX target: torch's exporter, and then `fix`."""

import operator
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import sympy
import torch
from onnxscript import opset18
from torch.export import ExportedProgram

from anypad import saving
from anypad.capture import hooks
from anypad.capture.programs import Captured, nodes_of
from anypad.lowering.report import Finding, Report, Status
from anypad.lowering.target import Site, Verdict, unless_cropping
from anypad.onnx_graph import files, range_guard, regions, rewrite
from anypad.onnx_graph.acceptance import noted, parse_accept
from anypad.onnx_graph.backend import NARROW_64
from anypad.onnx_graph.frozen import FROZEN
from anypad.onnx_graph.protos import required_inputs
from anypad.onnx_graph.range_guard import Guard
from anypad.program import decompose, integer_sizes
from anypad.program.attention_layout import with_plain_attention
from anypad.program.empty_rows import with_empty_rows_as_zeros
from anypad.program.exact_quotients import with_exact_quotients
from anypad.program.range_guard import StoredRanges, checks_of, fault_of, fed_inputs, relied_on
from anypad.sizes.input_checks import Check
from anypad.targets.common import onnx_doubles
from anypad.targets.common.errors import refusal
from anypad.targets.common.hooks import quick_export
from anypad.targets.common.interface import TIME_LIMIT, Built, Source
from anypad.verify.modules.examples import Examples
from anypad.verify.onnx_files.runtime import OnnxRuntime, share_of
from anypad.verify.runtime import Call, Culprit
from anypad.verify.worker import Failure, Worker

_SMALL_INTEGERS = (
    "The target keeps 64-bit integers in 32 bits. The integer inputs are ids and masks, which fit."
)


def _faults(site: Site) -> Iterator[Verdict]:
    effect = "crops before it copies, where torch crops after"
    for pad in site.spec.active:
        if not pad.crop_first:
            yield from unless_cropping(site, pad.widths, Status.WRONG, effect)


RULES = decompose.Rules(_faults)
"""The faults of torch's exporter. `fix` sees to the runtime's own."""


def check(source: Source, options: dict[str, Any]) -> Report:
    asked = parse_accept(options.pop("accept", None))
    model, guard = _export(source, options)
    backend = source.target.backend()
    (report,) = rewrite.check(model, [backend], None, (*_settled(source), *asked), guard)
    exporter = decompose.findings(source.captured, RULES, fixed=False)
    return _report(source, report, asked, [f for f in exporter if f.status is not Status.RUNS])


def build(source: Source, options: dict[str, Any]) -> Built:
    asked = parse_accept(options.pop("accept", None))
    model, guard = _export(source, options)
    fixed = rewrite.fix(model, source.target.backend(), None, (*_settled(source), *asked), guard)
    return _OnnxFile(source, _report(source, fixed.report, asked, []), files.Loaded(fixed.model))


def join(source: Source, parts: Sequence[Built]) -> Built:
    """One file for all of the source's regions, from the file of each."""
    models = [range_guard.removed(part.model()) for part in parts]
    inputs, dims = _declared_inputs(models[0], source.captured)
    names = [value.name for value in inputs]
    faults = [fault_of(source.captured, region.condition, names) for region in source.regions[:-1]]
    proto = regions.joined(models, faults, inputs)
    for region in source.regions:
        region.source.captured.guards.settle(region.branches)
    checks = (*checks_of(source.captured, names), *_checks_of_regions(source, names))
    guard = Guard(range_guard.ranges_of(proto, dims), checks)
    range_guard.add(proto, guard, source.target.backend().gate)
    return _JoinedFile(source, source.report(parts[0].report.basis), files.Loaded(proto), parts)


def _declared_inputs(
    model: onnx.ModelProto, captured: Captured
) -> tuple[list[onnx.ValueInfoProto], dict[str, Any]]:
    """The model's inputs, with the axes that its own region may have fixed. And their ranges."""
    names, dims = _axis_names(captured)
    inputs = []
    for value, node in zip(model.graph.input, fed_inputs(captured.program), strict=True):
        lengths = getattr(node.meta["val"], "shape", ())
        shape = [n if isinstance(n, int) else names.get(str(hooks.expr_of(n))) for n in lengths]
        dtype = value.type.tensor_type.elem_type
        inputs.append(onnx.helper.make_tensor_value_info(value.name, dtype, shape))
    shown = {dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim}
    return inputs, {name: sizes for name, sizes in dims.items() if name in shown}


def _checks_of_regions(source: Source, names: Sequence[str]) -> Iterator[Check]:
    """What each region's capture relies on, for the sizes that belong to that region."""
    earlier = sympy.false
    for region in source.regions:
        for condition, words in relied_on(region.source.captured):
            holds = earlier | ~region.condition | condition
            yield Check(fault_of(source.captured, holds, names), words)
        earlier |= region.condition


def stored_ranges(path: Path) -> StoredRanges:
    proto = files.load(path).proto
    dims: Any = range_guard.stored(proto).dims
    return {
        f"{number}.{axis}": dims[dim.dim_param]
        for number, value in enumerate(proto.graph.input)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if dim.dim_param in dims
    }


def load(source: Source, path: Path) -> Built:
    return _OnnxFile(source, source.report(source.target.backend().basis), files.load(path))


def _settled(source: Source) -> tuple[str, ...]:
    """The signs of a frozen pad are guesses, and the capture has settled them."""
    if _fits_32_bits(source.captured.program, source.examples):
        return (*FROZEN, NARROW_64)
    return tuple(FROZEN)


def _report(source: Source, report: Report, asked: Sequence[str], more: list[Finding]) -> Report:
    accepted = tuple(name for name in report.accepted if name in asked)
    notes = list(report.notes)
    if NARROW_64 in report.accepted and NARROW_64 not in asked:
        notes.append(_SMALL_INTEGERS)
    roundings = integer_sizes.needing_float64(integer_sizes.without_floats(source.captured))
    if source.target.has_float64:
        roundings = [node for node in roundings if not onnx_doubles.can_compute(node)]
    floats = integer_sizes.rounded_in_float32(roundings)
    return replace(
        report,
        findings=(*report.findings, *more, *floats),
        notes=(*notes, *noted(accepted)),
        accepted=accepted,
    )


def _export(source: Source, options: dict[str, Any]) -> tuple[files.Loaded, Guard]:
    """The model, and the guard that it is to get."""
    captured = source.captured
    with captured.converting(), quick_export():
        plain = decompose.decomposed(integer_sizes.without_floats(captured), RULES)
        if source.target.backend().divides_by_reciprocal:
            plain = with_exact_quotients(plain)
        program = with_plain_attention(with_empty_rows_as_zeros(plain).program)
        table = onnx_doubles.TRANSLATIONS | (options.pop("custom_translation_table", None) or {})
        # The exporter writes `//` of sizes as a division that rounds toward zero.
        divisions = (node for node in nodes_of(program) if node.target is operator.floordiv)
        if any(integer_sizes.has_negative_operand(plain, node) for node in divisions):
            table.setdefault(operator.floordiv, _floor_divide)
        options = {"verbose": False, "output_names": _output_names(program), **options}
        in_doubles = source.target.has_float64 and integer_sizes.needing_float64(plain)
        try:
            exported: Any = torch.onnx.export(
                program,
                custom_translation_table=table,
                **(options | {"optimize": False} if in_doubles else options),
            )
        except (torch.onnx.OnnxExporterError, ir.passes.PassError) as error:
            raise refusal("torch's ONNX exporter", error, program) from error
        if in_doubles:
            decomposed = replace(captured, program=exported.exported_program)
            roundings = filter(onnx_doubles.can_compute, integer_sizes.needing_float64(decomposed))
            onnx_doubles.compute_in_doubles(exported.model, list(roundings))
            exported.optimize()
    dims = _name_axes(exported.model, captured)
    proto = exported.model_proto
    checks = tuple(checks_of(captured, required_inputs(proto.graph)))
    return files.load(proto), Guard(range_guard.ranges_of(proto, dims), checks)


def _floor_divide(self: Any, other: Any) -> Any:
    return opset18.Div(opset18.Sub(self, opset18.Mod(self, other)), other)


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


def _axis_names(captured: Captured) -> tuple[dict[str, str], dict[str, Any]]:
    """The user's name for each of torch's, and the range that goes by each of those."""
    sizes, names, dims = captured.sizes, {}, {}
    for symbol, axis in sizes.axis_of.items():
        in_torch = hooks.expr_of(axis.length)
        if in_torch.free_symbols and str(in_torch) not in names:
            names[str(in_torch)] = name = re.sub(
                r"\W+", "_", axis.name.replace(".shape", "")
            ).strip("_")
            span = sizes.domain.spans[symbol]
            high = None if span.high == sympy.oo else int(span.high)
            dims[name] = span.low, high, 1 if axis.offset % axis.scale else axis.scale
    return names, dims


def _name_axes(model: ir.Model, captured: Captured) -> dict[str, Any]:
    """Give the inputs' axes the user's names for torch's. Returns the range of each."""
    names, dims = _axis_names(captured)
    shown: set[str] = set()
    outputs = (value for node in model.graph.all_nodes() for value in node.outputs)
    for value in (*model.graph.inputs, *outputs):
        if value.shape is not None and not value.shape.is_static():
            value.shape = ir.Shape([names.get(str(dim), dim) for dim in value.shape])
            if value.is_graph_input():
                shown.update(map(str, value.shape))
    return {name: span for name, span in dims.items() if name in shown}


@dataclass
class _OnnxFile(Built):
    loaded: files.Loaded

    def model(self) -> onnx.ModelProto:
        return self.loaded.proto

    def write(self, path: Path) -> list[Path]:
        return files.save(self.loaded, path)

    def save(self, path: saving.FilePath, inputs: Collection[Path] = ()) -> list[Path]:
        return files.save(self.loaded, path, inputs)

    @property
    def _runtime(self) -> OnnxRuntime:
        backend = self.source.target.backend()
        return OnnxRuntime(self.loaded, backend, share_of(self.loaded.proto, backend))

    @property
    def share(self) -> float:
        return self._runtime.share

    @property
    def is_stand_in(self) -> bool:
        return self._runtime.is_stand_in

    def describe(self, worker: Worker) -> str | Failure:
        return self._runtime.describe(worker)

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[list[Any] | Failure]:
        return self._runtime.run(worker, [self._in_its_names(call) for call in calls])

    def failing(self, worker: Worker, call: Call, failure: Failure) -> Culprit | None:
        return self._runtime.failing(worker, self._in_its_names(call), failure)

    def _in_its_names(self, call: Call) -> Call:
        names = [value.name for value in self.loaded.proto.graph.input]
        return Call(call.label, dict(zip(names, call.arrays, strict=False)))


@dataclass
class _JoinedFile(_OnnxFile):
    parts: Sequence[Built]

    def verify(self, given: Sequence[Call] = (), time_limit: float = TIME_LIMIT) -> Report:
        """The whole file runs at the sizes that each region's own program calls for."""
        report, runs = self.report, []
        for number, part in enumerate(self.parts):
            whole = _OnnxFile(part.source, report, self.loaded, options=part.options)
            runs.append(whole.verify(given if number == 0 else (), time_limit))
        compared = f"Compared with the eager module in each of {len(runs)} regions of the sizes."
        was_run = all(run.compared for run in runs)
        return replace(Report.joined(runs), compared=compared if was_run else "")
