"""Run a Core ML model: by evaluating its MIL program, or on a Mac by its own prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import coremltools as ct
import numpy as np

from anypad.lowering.report import Status
from anypad.targets.coreml import hooks
from anypad.targets.coreml.evaluate import BASIS, NoResult, evaluate, share_of
from anypad.targets.coreml.kernels import Array
from anypad.targets.coreml.shapes import accepted_shapes, takes
from anypad.verify.compare import retyped
from anypad.verify.runtime import Call, Outputs, Runtime
from anypad.verify.worker import Failure, Worker


@dataclass(frozen=True)
class CoreMLRuntime(Runtime):
    """The evaluator is anypad's own Python, so it needs no worker."""

    mlmodel: Any
    predicts: bool = False
    """Whether Apple's runtime runs it, which only macOS has."""

    def describe(self, worker: Worker) -> str:
        if self.predicts:
            return f"predictions of Core ML, through coremltools {ct.__version__}"
        return BASIS

    @property
    def share(self) -> float:
        return share_of(hooks.program_of(self.mlmodel))

    @property
    def is_stand_in(self) -> bool:
        return not self.predicts

    def comparable(self, got: Any, want: Any) -> Any:
        return retyped(got, want)

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[Outputs | Failure]:
        program, accepted = hooks.program_of(self.mlmodel), accepted_shapes(self.mlmodel.get_spec())
        for call in calls:
            arrays = [np.atleast_1d(x) for x in call.arrays]
            if not takes(accepted or [], tuple(x.shape for x in arrays)):
                yield Failure("Core ML takes no inputs of those shapes")
                continue
            try:
                yield self._predict(arrays) if self.predicts else evaluate(program, arrays)
            except NoResult as error:
                yield Failure(str(error), undecided=error.status is Status.UNKNOWN)
                return

    def _predict(self, arrays: list[Array]) -> Outputs:
        description = self.mlmodel.get_spec().description
        feed = {
            feature.name: x.astype(np.int32 if x.dtype.kind in "iu" else np.float32)
            for feature, x in zip(description.input, arrays, strict=True)
        }
        try:
            outputs = self.mlmodel.predict(feed)
        except Exception as error:  # coremltools raises the bare class
            raise NoResult(Status.UNKNOWN, f"Core ML did not predict: {error}") from error
        return [outputs[feature.name] for feature in description.output]
