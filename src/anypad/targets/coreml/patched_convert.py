"""Call coremltools, with anypad's operators and passes in place."""

import copy
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import coremltools as ct
import torch

from anypad.capture.hooks import exclusive
from anypad.capture.programs import Captured, input_nodes
from anypad.core.errors import PadWarning
from anypad.lowering.report import Finding
from anypad.program import integer_sizes
from anypad.targets.coreml import hazards, hooks, passes
from anypad.targets.coreml.evaluate import uses_fp16
from anypad.targets.coreml.torch_ops import LoweredPad, TorchOps

Pass: TypeAlias = Callable[[Any], None]
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


@dataclass(frozen=True)
class Conversion:
    model: Any
    pads: list[LoweredPad]
    hazards: list[Finding]


def convert(model: Any, *arguments: Any, **options: Any) -> Any:
    """`coremltools.convert`, with its arguments and its result, and every pad converted right.

    It warns where it can see that capture froze a size, or that fp16 cannot hold a fill. It
    cannot see every such case: `verify` compares the result with the eager module.
    """
    options |= dict(zip(_POSITIONAL, arguments, strict=False))
    with exclusive():
        if isinstance(model, torch.export.ExportedProgram):
            captured, shapes = hazards.read_export(model, options.get("inputs"))
            conversion = of_captured(captured, **options)
            found = [*conversion.hazards, *hazards.broken_guards(captured, shapes)]
        else:
            conversion = _run(model, **options)
            found = conversion.hazards
        for hazard in found:
            warnings.warn(": ".join(filter(None, (hazard.source, hazard.reason))), PadWarning, 2)
    return conversion.model


def of_captured(captured: Captured, last_pass: Pass | None = None, **options: Any) -> Conversion:
    whole = integer_sizes.without_floats(replace(captured, program=functional(captured.program)))
    done = _run(whole.program, last_pass, **options)
    roundings = integer_sizes.rounded_in_float32(integer_sizes.needing_float64(whole))
    return replace(done, hazards=[*done.hazards, *roundings])


def _run(model: Any, last_pass: Pass | None = None, **options: Any) -> Conversion:
    # coremltools removes passes from the pipeline that it is given.
    pipeline = copy.copy(options.pop("pass_pipeline", None) or ct.PassPipeline())
    if isinstance(options.get("inputs"), list):
        options["inputs"] = _with_integer_types(options["inputs"], model)
    ops = TorchOps(options.get("inputs"))
    extra = {} if last_pass is None else {"anypad::extra": last_pass}
    with hooks.overriding(ops.table(), passes.MAY_REWRITE, passes.may_narrow(), passes.NEW | extra):
        pipeline.passes = [passes.FIRST, *pipeline.passes, passes.LAST, *extra]
        converted = ct.convert(model, pass_pipeline=pipeline, **options)
    return Conversion(converted, ops.pads, _hazards(model, converted, ops.pads))


def _with_integer_types(inputs: list[Any], model: Any) -> list[Any]:
    """coremltools makes a float of an input that has no stated type, which rounds token ids."""
    dtypes = _input_types(model)
    if len(dtypes) != len(inputs):
        return inputs
    inputs = list(inputs)
    for number, (entry, dtype) in enumerate(zip(inputs, dtypes, strict=True)):
        if dtype in _INTEGERS and type(entry) is ct.TensorType and entry.dtype is None:
            inputs[number] = copy.copy(entry)
            inputs[number].dtype = hooks.types.int32
    return inputs


def _input_types(model: Any) -> list[Any]:
    if isinstance(model, torch.export.ExportedProgram):
        return [getattr(node.meta.get("val"), "dtype", None) for node in input_nodes(model)]
    if isinstance(model, torch.jit.ScriptModule):
        _, *values = model.graph.inputs()
        kinds = (value.type() for value in values)
        return [kind.dtype() if isinstance(kind, torch.TensorType) else None for kind in kinds]
    return []


def functional(program: Any) -> Any:
    """An export in the dialect that coremltools takes."""
    return program.run_decompositions({}) if program.dialect == "TRAINING" else program


def _hazards(source: Any, converted: Any, pads: list[LoweredPad]) -> list[Finding]:
    is_model = isinstance(converted, ct.models.MLModel)
    found: list[Finding] = []
    if uses_fp16(hooks.program_of(converted) if is_model else converted):
        found += hazards.overflowing_fills(source)
    if isinstance(source, torch.jit.ScriptModule):
        found += hazards.frozen_roundings(source, pads)
    return found


_POSITIONAL = list(inspect.signature(ct.convert).parameters)[1:]
