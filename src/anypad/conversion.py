"""`anypad.convert`: a torch module in, and out a model that is right at every declared size."""

import logging
import os
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from anypad.core.errors import PadError, PadWarning, brief, missing_extra
from anypad.lowering.report import Finding, Report, Status

if TYPE_CHECKING:
    import torch

    from anypad.export.programs import Captured
    from anypad.targets.built import Built

_TIME_LIMIT = 600
_progress = logging.getLogger("anypad.verify")
BRANCH = "a branch on sizes"


@dataclass(frozen=True)
class Converted:
    """A model in its target's own form, with what is known of it."""

    report: Report
    _built: "Built" = field(repr=False)

    @property
    def model(self) -> Any:
        return self._built.model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model in its target's format, whole or not at all."""
        self._built.save(path)


def convert(
    module: "torch.nn.Module | torch.export.ExportedProgram",
    args: tuple[Any, ...] | None,
    target: str,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    verify: bool = True,
    inputs: Sequence[Any] | None = None,
    **options: Any,
) -> Converted:
    """Capture a module, convert it, mend its pads for the target, and verify the result.

    Raises PadError if there is no model to give. A model that is in doubt comes with a report
    that is not ok, and a `PadWarning`.

    Args:
        module: An unmodified module, or an exported program.
        args: Example inputs, as for `torch.export.export`. None takes a program's own.
        target: Such as `onnxruntime` or `openvino`.
        kwargs: Example keyword inputs.
        dynamic_shapes: The sizes that the model must be right at, as for `torch.export.export`.
        verify: Whether to run the result on the target, against the module.
        inputs: Inputs to verify with beside the made-up ones. Each is a tuple of arguments, a dict
            of keywords, or a pair of those.
        options: For the target's own converter.
    """
    try:
        import torch
    except ImportError as error:
        raise missing_extra("convert", error) from error
    from anypad.targets import builder_for
    from anypad.verify.inputs import Examples
    from anypad.verify.module import Comparison
    from anypad.verify.worker import Worker

    build = builder_for(target)
    if inputs is not None and not (verify and isinstance(inputs, list | tuple)):
        raise PadError(f"inputs is a list such as [(x,)], for verify=True; got {brief(inputs)}")
    _progress.info("capturing the module")
    if isinstance(module, torch.export.ExportedProgram):
        from anypad.export.programs import read_program

        if not args and not kwargs:
            if module.example_inputs is None:
                raise PadError("the program has lost its example inputs; give them as args")
            args, kwargs = module.example_inputs
        captured = read_program(module, dynamic_shapes)
        reference: tuple[Any, str] = module.module(), "the exported program"
    else:
        captured = _capture(module, args, kwargs, dynamic_shapes)
        reference = module, "the eager module"
    examples = Examples(captured, args or (), kwargs or {})
    given = [examples.given(f"inputs[{i}]", entry) for i, entry in enumerate(inputs or ())]
    _progress.info("converting for %s", target)
    built = build(captured, examples, target, options)
    report = replace(built.report, notes=(*built.report.notes, "Not verified: nothing was run."))
    if verify:
        with Worker(_TIME_LIMIT) as worker:
            report = Comparison(captured, examples, *reference).report(built, worker, given)
    findings, notes = (
        (*_of_capture(captured), *report.findings),
        (*_proved(captured), *report.notes),
    )
    report = replace(report, findings=findings, notes=notes)
    if doubts := [each for each in report.findings if each.status is not Status.RUNS]:
        words = ": ".join(filter(None, (doubts[0].source or doubts[0].where, doubts[0].reason)))
        more = f"; the report has {len(doubts) - 1} more" * (len(doubts) > 1)
        warnings.warn(words + more, PadWarning, stacklevel=2)
    return Converted(report, built)


def _capture(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> "Captured":
    from anypad.export import sources
    from anypad.export.capture import capture, check_call
    from anypad.verify.worker import Failure

    check_call(module, args)
    try:
        return capture(module, args, kwargs, dynamic_shapes, {}, tidy=True)
    except PadError:
        raise
    except Exception as error:  # the user's code, or whatever torch meets in it
        stack = "".join(traceback.format_tb(error.__traceback__))
        where = f" at {line}" if (line := sources.user_line(stack)) else ""
        cause = Failure.of(error, first_paragraph=True).message
        raise PadError(f"torch cannot capture the module{where}: {cause}") from error


def _of_capture(captured: "Captured") -> Iterator[Finding]:
    for source in dict.fromkeys(each.source for each in captured.merged):
        first, *others = (each for each in captured.merged if each.source == source)
        again = f", and on {len(others)} more of its runs" * bool(others)
        reason = f"merged for `{captured.sizes.words(first.cases[0])}`{again}"
        yield Finding(where=BRANCH, form="", status=Status.RUNS, reason=reason, source=source)
    for doubt in captured.guards.doubts():
        status = Status.UNKNOWN if doubt.breaks_at is None else Status.CONDITIONAL
        yield Finding(
            where="the capture", form="", status=status, reason=doubt.words, source=doubt.source
        )


def _proved(captured: "Captured") -> Iterator[str]:
    sizes = captured.sizes
    if ranges := ", ".join(sizes.ranges()):
        yield f"Proved for {ranges}: each merge, each width, and each assumption not listed."
    if limits := list(dict.fromkeys(map(sizes.words, captured.guards.limits()))):
        yield f"The module itself takes only sizes where {'; '.join(limits)}."
