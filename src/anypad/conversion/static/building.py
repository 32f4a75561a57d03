"""Convert the masked program once for each bucket, and verify the models on unpadded samples."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anypad import saving
from anypad.api import pad
from anypad.capture.failures import explained
from anypad.conversion import pipeline
from anypad.conversion.static import files
from anypad.conversion.static.buckets import Buckets
from anypad.core.errors import PadError
from anypad.lowering.report import Report, Status
from anypad.program.masking.builder import Style
from anypad.program.masking.fixed_shapes import REFUSED, FixedShapes
from anypad.targets.common.interface import Built, Source
from anypad.verify.runtime import Call, Culprit, Outputs
from anypad.verify.worker import Failure, Worker

_CANNOT_FAIL = (
    "The target cannot stop at a value of an input. For lengths outside the range, each float of "
    f"the results is NaN (over 65,504 on a device with no NaN), and each integer is {REFUSED}."
)
_IN_FLOATS = (
    "The target has no integers, so `lengths` holds floats, and a mask multiplies. The padding "
    "must be finite, and a length over 2,048 needs 32-bit storage."
)


def build(source: Source, sizes: Sequence[Any], options: dict[str, Any]) -> "StaticBuilt":
    target = source.target
    style = Style(
        batch=False, infinities=not target.has_16_bit_floats, integers=target.has_integers
    )
    fixed = FixedShapes(source.captured, source.reference, style, target.checks_indices)
    buckets, models = Buckets(fixed, sizes), []
    for bucket in buckets.all:
        with explained():
            program = fixed.program(bucket.symbols)
        models.append(pipeline.build(pipeline.of_program(target, program), options))
    report = pipeline.with_capture(_joined(models, buckets, fixed), source.captured)
    return StaticBuilt(source, report, buckets, models, options=options)


def _joined(models: Sequence[Built], buckets: Buckets, fixed: FixedShapes) -> Report:
    """The largest model's report, with the trouble of the others."""
    *smaller, largest = (model.report for model in models)
    trouble = [
        each for report in smaller for each in report.findings if each.status is not Status.RUNS
    ]
    columns = ", ".join(axis.name for axis in fixed.lengths.columns)
    labels = ", ".join(bucket.label for bucket in buckets.all)
    notes = [f"Its shapes are fixed at {labels}. The last input, `lengths`, holds {columns}."]
    if not models[0].source.target.checks_indices:
        notes.append(_CANNOT_FAIL)
    if not models[0].source.target.has_integers:
        notes.append(_IN_FLOATS)
    findings = tuple(dict.fromkeys((*largest.findings, *trouble)))
    return replace(largest, findings=findings, notes=(*notes, *largest.notes))


@dataclass
class StaticBuilt(Built):
    """The models of all buckets.

    Its `source` is the module's own, so it is verified against samples that have no padding.
    """

    buckets: Buckets
    models: list[Built]

    def model(self) -> Any:
        return self.models[-1].model()

    def write(self, path: Path) -> None:
        files.write(self._by_path(path), path)

    def save(self, path: saving.FilePath, inputs: Collection[Path] = ()) -> list[Path]:
        if len(self.models) == 1:
            return self.models[0].save(path, inputs)
        return files.save(self, self._by_path(Path(path)), Path(path), inputs)

    def _by_path(self, path: Path) -> dict[Path, Built]:
        """The largest has the user's name, since it serves every size."""
        smaller = [
            path.with_suffix(f".{each.label}{path.suffix}") for each in self.buckets.all[:-1]
        ]
        return dict(zip([*smaller, path], self.models, strict=True))

    @property
    def share(self) -> float:
        return max(model.share for model in self.models)

    @property
    def refuses_other_sizes(self) -> bool:
        return True

    @property
    def is_stand_in(self) -> bool:
        return self.models[0].is_stand_in

    def describe(self, worker: Worker) -> str | Failure:
        return self.models[0].describe(worker)

    def comparable(self, got: Any, want: Any) -> Any:
        return self.models[0].comparable(got, want)

    def with_outputs(self, nodes: Sequence[Any]) -> None:
        return None

    def failing(self, worker: Worker, call: Call, failure: Failure) -> Culprit | None:
        place, padded = self._padded(call, 0)
        return self.models[place].failing(worker, padded, failure)

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[Outputs | Failure]:
        padded = [self._padded(call, turn) for turn, call in enumerate(calls)]
        results: dict[int, Outputs | Failure] = {}
        for place, model in enumerate(self.models):
            turns = [turn for turn, (chosen, _) in enumerate(padded) if chosen == place]
            if turns:
                outputs = list(model.run(worker, [padded[turn][1] for turn in turns]))
                results |= zip(turns, map(self._cropped, outputs), strict=False)
        for turn in range(len(calls)):
            if turn not in results:  # Its model stopped at an earlier failure.
                return
            yield results[turn]

    def _padded(self, call: Call, turn: int) -> tuple[int, Call]:
        """Pad a call for its bucket with noise, which on every other turn holds NaN too."""
        random = np.random.default_rng(turn)
        with_nan = turn % 2 == 1 and not self.source.target.has_16_bit_floats

        def with_noise(x: NDArray[Any], widths: Any) -> NDArray[Any]:
            is_data = pad(np.ones(x.shape, bool), widths)
            noise = random.integers(0 if x.dtype.kind in "bu" else -99, 100, is_data.shape)
            noise = (noise % 2 if x.dtype == bool else noise).astype(x.dtype)
            if with_nan and x.dtype.kind == "f":
                noise[noise > 0] = np.nan
            return np.asarray(np.where(is_data, pad(x, widths), noise))

        place = self.buckets.choose(self.buckets.lengths_of(call.arrays))
        return place, Call(call.label, self.buckets.feed(place, call.arrays, with_noise))

    def _cropped(self, outputs: Outputs | Failure) -> Outputs | Failure:
        if isinstance(outputs, Failure):
            return outputs
        try:
            results = self.buckets.cropped(outputs)
        except PadError as error:
            return Failure(str(error))
        if not self.source.target.checks_indices and all(map(_is_marked, outputs)):
            return Failure("every result is NaN, as for lengths outside the range")
        for whole, own in zip(outputs, results, strict=False):
            if np.count_nonzero(whole) != np.count_nonzero(own):
                return Failure("a result is not zero past its own extent")
        return results


def _is_marked(y: NDArray[Any]) -> bool:
    """QNN reads the bits of a 16-bit NaN as a number past that type's largest."""
    return bool(y.dtype == bool or np.all((y == REFUSED) | ~(y <= np.finfo(np.float16).max)))
