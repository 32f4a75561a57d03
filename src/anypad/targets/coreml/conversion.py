"""One call of coremltools, with anypad's operators and passes in place."""

import copy
import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any

import coremltools as ct
import torch

from anypad.capture.programs import Captured
from anypad.core.errors import PadWarning
from anypad.lowering.report import Finding
from anypad.program import integer_sizes
from anypad.targets.coreml import hazards, hooks, passes
from anypad.targets.coreml.evaluate import uses_fp16
from anypad.targets.coreml.torch_ops import LoweredPad, TorchOps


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
    if isinstance(model, torch.export.ExportedProgram):
        captured, shapes = hazards.read_export(model, options.get("inputs"))
        conversion = of_captured(captured, **options)
        found = [*conversion.hazards, *hazards.broken_guards(captured, shapes)]
    else:
        found = (conversion := _run(model, **options)).hazards
    for hazard in found:
        warnings.warn(": ".join(filter(None, (hazard.source, hazard.reason))), PadWarning, 2)
    return conversion.model


def of_captured(captured: Captured, **options: Any) -> Conversion:
    whole = integer_sizes.without_floats(replace(captured, program=functional(captured.program)))
    done = _run(whole.program, **options)
    return replace(done, hazards=[*done.hazards, *integer_sizes.rounded_in_float32(whole)])


def _run(model: Any, **options: Any) -> Conversion:
    # coremltools removes passes from the pipeline that it is given.
    pipeline = copy.copy(options.pop("pass_pipeline", None) or ct.PassPipeline())
    ops = TorchOps(options.get("inputs"))
    with hooks.overriding(ops.table(), passes.MAY_REWRITE, passes.may_narrow(), passes.NEW):
        pipeline.passes = [passes.FIRST, *pipeline.passes, passes.LAST]
        converted = ct.convert(model, pass_pipeline=pipeline, **options)
    return Conversion(converted, ops.pads, _hazards(model, converted, ops.pads))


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
