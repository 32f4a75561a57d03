"""`anypad.convert`: a torch module in, and out a model that is right at every declared size."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from anypad.core.errors import PadError, PadWarning, brief
from anypad.lowering.report import Report, Status
from anypad.targets import target_named

if TYPE_CHECKING:
    import torch

    from anypad.conversion.static.building import StaticBuilt
    from anypad.targets.common.interface import Built


@dataclass(frozen=True)
class Converted:
    """A model in its target's own form, with what is known of it."""

    report: Report
    _built: "Built" = field(repr=False)

    @cached_property
    def model(self) -> Any:
        return self._built.model()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model in its target's format, whole or not at all."""
        self._built.save(path)


@dataclass(frozen=True)
class StaticConverted(Converted):
    """A model of fixed shapes for each bucket. `model` is the largest, which takes every size."""

    @property
    def _static(self) -> "StaticBuilt":
        return cast("StaticBuilt", self._built)

    @property
    def buckets(self) -> list[tuple[int, ...]]:
        """For each model, the largest value of each column of `lengths`. The smallest is first."""
        return [bucket.size for bucket in self._static.buckets.all]

    @cached_property
    def models(self) -> list[Any]:
        return [each.model() for each in self._static.models]

    def pad(self, *inputs: Any) -> tuple[int, dict[str, Any]]:
        """The smallest bucket that holds one sample, and its model's inputs by name, in NumPy."""
        return self._static.buckets.padded(inputs)

    def crop(self, outputs: Sequence[Any]) -> list[Any]:
        """Take all of a model's outputs, and give the module's own without their padding."""
        return self._static.buckets.cropped(outputs)


def convert(
    module: "torch.nn.Module | torch.export.ExportedProgram",
    args: tuple[Any, ...] | None,
    target: str,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    cache: "torch.export.Dim | None" = None,
    static: bool | Sequence[int | Sequence[int]] = False,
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
        target: Such as `onnxruntime`, `openvino`, `tvm`, `coreml`, `executorch` or `ncnn`.
        kwargs: Example keyword inputs.
        dynamic_shapes: The sizes that the model must be right at, as for `torch.export.export`.
        cache: The length of a decoder's cache, whose tensors become inputs and outputs. The
            example is then a first call, with no cache.
        static: Fix every shape at the top of the range, and add the input `lengths`. A list of
            sizes adds a smaller model for each. The result is then a `StaticConverted`.
        verify: Whether to run the result on the target, against the module.
        inputs: Inputs to verify with beside the made-up ones. Each is a tuple of arguments, a dict
            of keywords, or a pair of those.
        options: For the target's own converter.
    """
    row = target_named(target)
    row.converter()
    import torch

    from anypad.conversion import pipeline

    if inputs is not None and not (verify and isinstance(inputs, list | tuple)):
        raise PadError(f"inputs is a list such as [(x,)], for verify=True; got {brief(inputs)}")
    if not isinstance(static, bool | list | tuple | range):
        raise PadError(f"static is True or a list of sizes, such as [64, 128]; got {brief(static)}")
    if cache is not None:
        from anypad.conversion.caches import with_cache_as_tensors

        if static is not False:
            raise PadError("a cache grows, so it cannot have static shapes; leave out one of them")
        module, kwargs, dynamic_shapes = with_cache_as_tensors(
            module, args, kwargs, dynamic_shapes, cache
        )
        args = ()
    if isinstance(module, torch.export.ExportedProgram):
        example = (args or (), kwargs or {}) if args or kwargs else None
        source = pipeline.of_program(row, module, example, dynamic_shapes)
    else:
        source = pipeline.of_module(row, module, args, kwargs, dynamic_shapes, static is False)
    given = [source.examples.given(f"inputs[{i}]", entry) for i, entry in enumerate(inputs or ())]
    if static is False:
        built = pipeline.build(source, options)
    else:
        from anypad.conversion.static import building

        built = building.build(source, () if static is True else static, options)
    if verify:
        report = pipeline.verify(built, given)
    else:
        report = replace(
            built.report, notes=(*built.report.notes, "Not verified: nothing was run.")
        )
    _warn_of_doubts(report)
    return Converted(report, built) if static is False else StaticConverted(report, built)


def _warn_of_doubts(report: Report) -> None:
    from anypad.capture import hooks

    doubts = [finding for finding in report.findings if finding.status is not Status.RUNS]
    if not doubts:
        return
    words = ": ".join(filter(None, (doubts[0].source or doubts[0].where, doubts[0].reason)))
    if len(doubts) > 1:
        words += f"; the report has {len(doubts) - 1} more"
    with hooks.exclusive():  # A converter in another thread silences every warning as it runs.
        warnings.warn(words, PadWarning, stacklevel=3)
