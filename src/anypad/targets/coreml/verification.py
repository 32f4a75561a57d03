"""`anypad.coreml.verify`: a model that was converted from a trace or an export, against its module.

There is no captured program here, so the sizes and the inputs are read from the Core ML model.
"""

import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from typing import Any

import coremltools as ct
import numpy as np
import sympy
import torch

from anypad.capture.hooks import TracedModule, pytree
from anypad.core.errors import PadError, brief
from anypad.lowering.report import Finding, Report, Status
from anypad.program.range_guard import STORED_AS
from anypad.sizes.expressions import Expr, Mod
from anypad.sizes.ranges import Range
from anypad.targets.common.interface import TIME_LIMIT
from anypad.targets.coreml import hazards, hooks, shapes
from anypad.targets.coreml.evaluate import uses_fp16
from anypad.targets.coreml.hooks import main_function
from anypad.targets.coreml.lengths import INT32_MAX
from anypad.targets.coreml.runtime import CoreMLRuntime
from anypad.targets.coreml.shapes import Accepted, Shapes
from anypad.verify import loop
from anypad.verify.inputs import Input, Use
from anypad.verify.modules.reference import ModuleReference
from anypad.verify.modules.tensors import as_array, as_tensor, leaves_of
from anypad.verify.runtime import Call
from anypad.verify.space import Axis, Length, Space, batch_axes, length_at
from anypad.verify.tolerance import ROUNDED
from anypad.verify.trials import Scope
from anypad.verify.verdict import Outcome
from anypad.verify.worker import Worker

_MODEL = "the model"
_ENUMERATED = sympy.Symbol("enumerated shape", integer=True)
_MOST_ELEMENTS = 2**24
_MOST_IN_A_ROW = 512
# Capture may have frozen a divisor away, so the program does not show every period.
_LEAST_PERIOD = 16
# Ever smaller vocabularies. Ids past 32767 show int16, and those past 2048 show fp16.
_VOCABULARIES = (50257, 30000, 4096, 1000, 100, 10, 2)


def verify(
    mlmodel: Any, module: Callable[..., Any], inputs: Sequence[tuple[Any, ...]] | None = None
) -> Report:
    """Compare a converted model with the eager module that it came from.

    On macOS the model predicts. Elsewhere its final MIL program is evaluated, and Apple's runtime
    is not run. What cannot be evaluated is reported as unknown.

    Args:
        mlmodel: What `convert` returned, or an `MLModel` read from an .mlpackage.
        module: The eager module, not its trace: a trace has the same sizes frozen in it.
        inputs: A list of argument tuples. By default they are made up, at the smallest sizes,
            at each remainder and at the largest.
    """
    if not isinstance(mlmodel, ct.models.MLModel):
        raise TypeError(f"verify takes the converted MLModel first, not {type(mlmodel).__name__}")
    if isinstance(module, torch.export.ExportedProgram) or not callable(module):
        raise TypeError(f"verify takes the eager module second, not {type(module).__name__}")
    if inputs is not None and not (_is_list(inputs) and all(map(_is_list, inputs))):
        raise PadError(f"inputs is a list of argument tuples, such as [(x,)], not {brief(inputs)}")
    spec = mlmodel.get_spec()
    accepted = shapes.accepted_shapes(spec)
    arrays = all(output.type.HasField("multiArrayType") for output in spec.description.output)
    if accepted is None or not arrays or spec.WhichOneof("Type") != "mlProgram":
        reason = "only an ML Program whose inputs and outputs are all arrays can be compared"
        finding = Finding(where=_MODEL, form="", status=Status.UNKNOWN, reason=reason)
        return Report(target="coreml", basis=loop.NOTHING_RAN, findings=(finding,))
    runtime = CoreMLRuntime(mlmodel, predicts=sys.platform == "darwin")
    reference = _Module(module, mlmodel, accepted)
    given = [reference.given(f"inputs[{i}]", tuple(each)) for i, each in enumerate(inputs or ())]
    with Worker(TIME_LIMIT) as worker:
        report = Report(target="coreml", basis=runtime.describe(worker), findings=())
        scope = Scope.NONE if given else Scope.ALL
        return loop.verify(reference, runtime, report, worker, given, scope)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


class _Module(ModuleReference):
    """An eager module, at the shapes that its Core ML model accepts."""

    def __init__(self, module: Callable[..., Any], mlmodel: Any, accepted: list[Accepted]) -> None:
        super().__init__(module)
        self._program, self._accepted = hooks.program_of(mlmodel), accepted
        description = mlmodel.get_spec().description
        self._output_names = [feature.name for feature in description.output]
        self._axes: dict[Expr, Axis] = {}
        self._given: dict[str, tuple[Any, ...]] = {}
        names = [feature.name for feature in description.input]
        self._stored = json.loads(mlmodel.user_defined_metadata.get(STORED_AS, "{}"))
        self.inputs = [
            self._input(name, self._shape(name, number), dtype)
            for number, (name, dtype) in enumerate(zip(names, self._types(), strict=False))
        ]

    def given(self, label: str, arguments: tuple[Any, ...]) -> Call:
        self._given[label] = arguments = pytree.tree_map_only(np.ndarray, as_tensor, arguments)
        leaves = pytree.tree_leaves(arguments)
        arrays = [as_array(x) for x in leaves if isinstance(x, torch.Tensor | int | float)]
        call = Call(label, {str(number): x for number, x in enumerate(arrays)})
        if not shapes.takes(self._accepted, _shapes_of(call)):
            smallest = self._shapes_at({symbol: axis.low for symbol, axis in self._axes.items()})
            raise PadError(
                f"the model does not take {shapes.in_words(_shapes_of(call)) or 'no tensors'}; "
                f"give one tensor an input, such as {shapes.in_words(smallest)}"
            )
        return call

    def arguments(self, call: Call) -> tuple[Any, Any]:
        if call.label in self._given:
            return pytree.tree_map_only(torch.Tensor, torch.clone, self._given[call.label]), {}
        return tuple(leaves_of(call)), {}

    def space(self) -> Space:
        input_shapes = [each.shape or () for each in self.inputs]
        periods = _periods(main_function(self._program))
        in_a_row = max(min(max(periods), _MOST_IN_A_ROW), *(len(e.listed) for e in self._accepted))
        batches = batch_axes(input_shapes) - {_ENUMERATED}
        axes = {s: replace(axis, batch=s in batches) for s, axis in self._axes.items()}
        long_periods = [period for period in periods if period > in_a_row]
        cases = [Mod(symbol, period) for symbol in axes for period in long_periods]
        return Space(
            axes=axes,
            shapes=input_shapes,
            most_elements=_MOST_ELEMENTS,
            cases=cases,
            sweep=in_a_row,
        )

    def output_name(self, number: int) -> str:
        return "it"

    def explain(self, evidence: loop.Evidence) -> Iterator[Finding | str]:
        findings = []
        for failing in evidence.survey.failing:
            if failing.combination:  # Many modules need their inputs' lengths to agree.
                continue
            where = shapes.in_words(self._shapes_at(failing.first))
            if hasattr(self.module, "range_constraints"):  # an export, which checks its guards
                cause = f"the export itself fails at {where} ({failing.message})"
                findings.append(hazards.frozen_by_export(cause))
            else:
                yield f"The eager module itself {failing.words}. At {where}: {failing.message}"
        if not evidence.outcome.runs:
            findings.append(self._failure(evidence.outcome))
        elif evidence.survey.too_large:
            reason = f"inputs of over {_MOST_ELEMENTS} elements are not made up; give inputs="
            form = f"at {shapes.in_words(self._shapes_at(evidence.survey.too_large))}"
            findings.append(Finding(where=_MODEL, form=form, status=Status.UNKNOWN, reason=reason))
        yield from findings or self._matches(evidence)
        if isinstance(self.module, TracedModule):
            yield "The reference is a trace, so what tracing froze was not checked."
        if self.trains and evidence.outcome.status is Status.WRONG:
            yield "The module is in training mode; call .eval() if it has dropout."

    def _matches(self, evidence: loop.Evidence) -> Iterator[Finding]:
        tried = [_shapes_of(trial.call) for trial in evidence.trials]
        smallest, largest = min(tried, key=shapes.elements), max(tried, key=shapes.elements)
        form = (
            f"{len(tried)} inputs, from {shapes.in_words(smallest)} to {shapes.in_words(largest)}"
        )
        share = evidence.runtime.share * evidence.outcome.factor
        how = f"within {share:.2g}" if share > ROUNDED else "exactly"
        for name in self._output_names:
            yield Finding(where=name, form=form, status=Status.RUNS, reason=f"matches torch {how}")

    def _failure(self, outcome: Outcome) -> Finding:
        """The finding for a failed run, with its cause if tracing the module again shows one."""
        found = Finding(where=_MODEL, form="", status=outcome.status, reason=outcome.reason)
        if outcome.trial is None:
            return found
        found = replace(found, form=f"at {shapes.in_words(_shapes_of(outcome.trial.call))}")
        if outcome.output is None or outcome.got is None:
            return found
        found = replace(found, where=self._output_names[outcome.output])
        traced, frozen = hazards.retrace(self.module, self.arguments(outcome.trial.call)[0])
        got, want = outcome.got[outcome.output], outcome.trial.outputs[outcome.output]
        overflowed = got.shape == want.shape and (np.isinf(got) & np.isfinite(want)).any()
        if overflowed and uses_fp16(self._program):
            for fill in itertools.chain(*map(hazards.overflowing_fills, (self.module, traced))):
                return replace(found, reason=f"{found.reason}; {fill.reason}", source=fill.source)
            return replace(
                found, reason=f"{found.reason}; fp16 overflows, so {hazards.SMALLER_FILL}"
            )
        if not frozen:
            return found
        reason = f"{found.reason}; capture froze a Python value at {', '.join(frozen)}"
        return replace(found, reason=reason, fix=hazards.UNFREEZE, source=frozen[0])

    def _shapes_at(self, point: dict[Expr, int]) -> Shapes:
        return tuple(tuple(length_at(n, point) for n in each.shape or ()) for each in self.inputs)

    def _shape(self, name: str, number: int) -> tuple[Length, ...]:
        """An input's shape, with a new axis for each range. Enumerated shapes share one axis."""
        accepted = self._accepted[number]
        if accepted.listed:
            last = max(len(each.listed) for each in self._accepted)
            self._axes[_ENUMERATED] = Axis(1, last, name=_ENUMERATED.name)
            return tuple(map(_chosen, zip(*accepted.listed, strict=False)))
        shape: list[Length] = []
        for place, (low, high) in enumerate(accepted.ranges):
            symbol = sympy.Symbol(f"{name}.shape[{place}]", integer=True)
            if low != high:
                # A model from `convert` also stores its multiple, which Core ML cannot describe.
                *_, multiple = self._stored.get(f"{number}.{place}", [1])
                end = high if high < INT32_MAX else None
                sizes = Range.within(low, end, multiple, low) or Range(low, low)
                self._axes[symbol] = Axis(*astuple(sizes), name=symbol.name, low_declared=True)
            shape.append(low if low == high else symbol)
        return tuple(shape)

    def _types(self) -> list[Any]:
        """Core ML takes a bool as a float, so the declared types say more than the final ones."""
        function = main_function(self._program)
        final = [var.dtype for var in function.inputs.values()]
        declared = [each.dtype for each in function.input_types or ()]
        return [first or second for first, second in itertools.zip_longest(declared, final)]

    def _input(self, name: str, shape: tuple[Length, ...], mil_type: Any) -> Input:
        if hooks.types.is_bool(mil_type):
            return Input(name, np.dtype(bool), shape)
        if not hooks.types.is_int(mil_type):
            weights = self.module.parameters() if isinstance(self.module, torch.nn.Module) else ()
            floats = next((w.dtype for w in weights if w.is_floating_point()), torch.float32)
            dtype = as_array(torch.zeros((), dtype=floats)).dtype
            return Input(name, dtype, shape, stored_as=np.float16)
        if all(length == 1 for length in shape):  # A lone integer may be a width.
            return Input(name, np.dtype(np.int64), shape, Use.STEERING, integers=((0, 3), (0, 1)))
        most = _VOCABULARIES[0] if mil_type == hooks.types.int32 else 128
        integers = tuple((0, min(count, most) - 1) for count in _VOCABULARIES)
        return Input(name, np.dtype(np.int64), shape, integers=integers)


def _chosen(lengths: tuple[int, ...]) -> Length:
    """The length of one axis in whichever enumerated shape is being tried."""
    cases = [(length, sympy.Le(_ENUMERATED, number)) for number, length in enumerate(lengths, 1)]
    return sympy.Piecewise(*cases[:-1], (lengths[-1], True))


def _shapes_of(call: Call) -> Shapes:
    """Core ML has no 0-d arrays."""
    return tuple(x.shape or (1,) for x in call.arrays)


def _periods(function: Any) -> set[int]:
    """For each stride and divisor, how many consecutive lengths meet all of its remainders."""
    strides: dict[Any, int] = {}
    periods = {_LEAST_PERIOD}
    for op in function.operations:
        stride = max((strides.get(var, 1) for var in op.get_flattened_inputs()), default=1)
        if op.op_type in ("conv", "conv_transpose", "avg_pool", "max_pool"):
            step = int(op.strides.val.max())
            stride = max(stride // step, 1) if op.op_type == "conv_transpose" else stride * step
        elif op.op_type in ("floor_div", "mod") and op.y.val is not None and op.y.rank == 0:
            periods.add(stride * int(min(abs(op.y.val), 2**31)))
        periods.add(stride)
        strides.update(dict.fromkeys(op.outputs, stride))
    return periods
