"""A converted model against the eager module, at many sizes."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import coremltools as ct
import numpy as np
import torch

from anypad.capture.hooks import TracedModule, pytree
from anypad.core.errors import PadError, brief
from anypad.lowering.report import Finding, Report, Status
from anypad.targets.coreml import hazards, hooks, shapes
from anypad.targets.coreml.evaluate import (
    BASIS,
    NoResult,
    evaluate,
    main_function,
    share_of,
    uses_fp16,
)
from anypad.targets.coreml.kernels import Array
from anypad.targets.coreml.samples import made_up, periods_of
from anypad.targets.coreml.shapes import Accepted, Shapes
from anypad.verify.compare import difference, retyped
from anypad.verify.inputs import as_array
from anypad.verify.module import outputs_of
from anypad.verify.tolerance import ROUNDED

_GUARD_FAILED = "Guard failed: "
_MOST_ELEMENTS = 2**24
_MOST_STEPS = 512
_MOST_REFUSALS = 4096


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
        finding = Finding(where="the model", form="", status=Status.UNKNOWN, reason=reason)
        return Report(target="coreml", basis="nothing was run", findings=(finding,))
    check = _Check(mlmodel, module, accepted)
    with contextlib.suppress(_Failed):
        if inputs is None:
            check.sweep()
        for arguments in inputs or ():
            check.given(tuple(arguments))
    return check.report()


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


class _Failed(Exception):
    """One failure settles the verdict, so the other sizes are not run."""


class _Check:
    def __init__(self, mlmodel: Any, module: Callable[..., Any], accepted: list[Accepted]) -> None:
        self.mlmodel, self.module, self.accepted = mlmodel, module, accepted
        self.program = hooks.program_of(mlmodel)
        self.tolerance, self.fp16 = share_of(self.program), uses_fp16(self.program)
        description = mlmodel.get_spec().description
        self.input_names = [feature.name for feature in description.input]
        self.output_names = [feature.name for feature in description.output]
        self.compared: list[Shapes] = []
        self.refused: dict[Shapes, str] = {}
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.heeds_guards = True
        if isinstance(module, TracedModule):
            self.notes.append("The reference is a trace, so what tracing froze was not checked.")

    def sweep(self) -> None:
        periods = periods_of(main_function(self.program))
        period = max(periods)
        steps = max(min(period, _MOST_STEPS), *(len(each.listed) for each in self.accepted), 1)
        if period > steps and any(each.count > steps for each in self.accepted):
            self.notes.append(f"Only {steps} of the {period} remainders were tried.")
        for sizes in shapes.rising(self.accepted):
            if len(self.compared) >= steps or len(self.refused) >= _MOST_REFUSALS:
                break
            if not self._made_up(sizes):
                return
        # Axes that rise together would hide a width taken from the wrong one.
        first = len(self.refused)
        for step, stagger in itertools.product(range(first, first + 4), (1, 3)):
            self._made_up(shapes.shapes_at(self.accepted, step, stagger))
        self._unequal_inputs(first)
        if not (largest := shapes.largest(self.accepted)):
            self.notes.append("An axis has no upper bound, so only small sizes were tried.")
            return
        between = shapes.between(self.accepted, (each for each in periods if each > steps))
        for sizes in (*largest[::-1], *between):
            if not self._made_up(sizes):
                return

    def given(self, arguments: tuple[Any, ...]) -> None:
        arguments = pytree.tree_map_only(np.ndarray, torch.tensor, arguments)
        sizes = tuple(tuple(leaf.shape) or (1,) for leaf in _tensors(arguments))
        if not shapes.takes(self.accepted, sizes):
            raise PadError(
                f"the model does not take {shapes.in_words(sizes) or 'no tensors'}; give one "
                f"tensor an input, such as {shapes.in_words(shapes.shapes_at(self.accepted, 0))}"
            )
        if not self._compare(arguments, sizes):
            self._add(Status.UNKNOWN, sizes, f"the eager module fails: {self.refused[sizes]}")

    def report(self) -> Report:
        findings, notes = self.findings, self.notes
        if not findings and not self.compared:
            cause = next(iter(self.refused.values()))
            reason = f"the eager module fails on every made-up input; give inputs= ({cause})"
            findings = [Finding(where="the model", form="", status=Status.UNKNOWN, reason=reason)]
        elif self.refused:
            first, cause = next(iter(self.refused.items()))
            count, words = len(self.refused), shapes.in_words(first)
            notes = [
                *notes,
                f"The eager module itself fails at {count} sizes, first {words}: {cause}",
            ]
        if not findings:
            ends = [
                shapes.in_words(pick(self.compared, key=shapes.elements)) for pick in (min, max)
            ]
            how = f"within {self.tolerance:g}" if self.tolerance > ROUNDED else "exactly"
            form = f"{len(self.compared)} inputs, from {ends[0]} to {ends[1]}"
            findings = [
                Finding(where=name, form=form, status=Status.RUNS, reason=f"matches torch {how}")
                for name in self.output_names
            ]
        if getattr(self.module, "training", False) and any(
            f.status is Status.WRONG for f in findings
        ):
            notes = [*notes, "The module is in training mode; call .eval() if it has dropout."]
        return Report(target="coreml", basis=_basis(), findings=tuple(findings), notes=tuple(notes))

    def _unequal_inputs(self, step: int) -> None:
        """Many modules need their inputs' lengths to agree, so a refusal here is no news."""
        refused, self.heeds_guards = dict(self.refused), False
        for sizes in shapes.staggered(self.accepted, step):
            self._made_up(sizes)
        self.refused, self.heeds_guards = refused, True

    def _made_up(self, sizes: Shapes) -> bool:
        """Whether the sizes were small enough to try."""
        if shapes.elements(sizes) > _MOST_ELEMENTS:
            reason = f"inputs of over {_MOST_ELEMENTS} elements are not made up; give inputs="
            self._add(Status.UNKNOWN, sizes, reason)
            return False
        if sizes not in self.compared and sizes not in self.refused:
            any(self._compare(each, sizes) for each in made_up(self.program, self.module, sizes))
        return True

    def _compare(self, arguments: tuple[Any, ...], sizes: Shapes) -> bool:
        """Whether the eager module gave something to compare with."""
        wanted = outputs_of(
            self.module, pytree.tree_map_only(torch.Tensor, torch.clone, arguments), {}
        )
        if isinstance(wanted, str):
            if self.heeds_guards and wanted.startswith(_GUARD_FAILED):
                condition = wanted.removeprefix(_GUARD_FAILED)
                self.findings.append(hazards.guard_finding(condition, shapes.in_words(sizes)))
                raise _Failed
            self.refused[sizes] = wanted
            return False
        self.refused.pop(sizes, None)
        try:
            got = self._outputs([*map(as_array, _tensors(arguments))])
        except NoResult as error:
            self._add(error.status, sizes, str(error))
            raise _Failed from None
        if len(got) != len(wanted):
            self._add(Status.WRONG, sizes, f"{len(got)} outputs, where torch gives {len(wanted)}")
            raise _Failed
        differences = [
            self._explained(name, sizes, f"it {words}", arguments, _overflowed(have, want))
            for name, have, want in zip(self.output_names, got, wanted, strict=True)
            if (words := difference(retyped(have, want), want, self.tolerance))
        ]
        self.findings += differences
        if differences:
            raise _Failed
        self.compared.append(sizes)
        return True

    def _outputs(self, inputs: list[Array]) -> list[Array]:
        inputs = [np.atleast_1d(array) for array in inputs]
        if sys.platform != "darwin":
            return evaluate(self.program, inputs)
        typed = [a.astype(np.int32 if a.dtype.kind in "iu" else np.float32) for a in inputs]
        try:
            outputs = self.mlmodel.predict(dict(zip(self.input_names, typed, strict=True)))
        except Exception as error:  # coremltools raises the bare class
            raise NoResult(Status.UNKNOWN, f"Core ML did not predict: {error}") from error
        return [outputs[name] for name in self.output_names]

    def _explained(
        self, name: str, sizes: Shapes, reason: str, arguments: tuple[Any, ...], overflow: bool
    ) -> Finding:
        found = Finding(where=name, form=f"at {shapes.in_words(sizes)}", status=Status.WRONG)
        traced, frozen = hazards.retrace(self.module, arguments)
        if overflow and self.fp16:
            for fill in itertools.chain(*map(hazards.overflowing_fills, (self.module, traced))):
                return replace(found, reason=f"{reason}; {fill.reason}", source=fill.source)
            return replace(found, reason=f"{reason}; fp16 overflows, so {hazards.SMALLER_FILL}")
        if not frozen:
            return replace(found, reason=reason)
        reason += f"; capture froze a Python value at {', '.join(frozen)}"
        return replace(found, reason=reason, fix=hazards.UNFREEZE, source=frozen[0])

    def _add(self, status: Status, sizes: Shapes, reason: str) -> None:
        form = f"at {shapes.in_words(sizes)}"
        self.findings.append(Finding(where="the model", form=form, status=status, reason=reason))


def _basis() -> str:
    if sys.platform == "darwin":
        return f"predictions of Core ML, through coremltools {ct.__version__}"
    return BASIS


def _tensors(tree: Any) -> list[torch.Tensor]:
    leaves = [
        leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor | int | float)
    ]
    return [torch.as_tensor(leaf) for leaf in leaves]


def _overflowed(got: Array, want: Array) -> bool:
    return got.shape == want.shape and bool((np.isinf(got) & np.isfinite(want)).any())
