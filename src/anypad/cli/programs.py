"""What `check`, `fix` and `verify` do with a .pt2 file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anypad import saving
from anypad.cli import printing
from anypad.cli.arguments import read_arrays
from anypad.core.errors import PadError
from anypad.lowering.report import Report
from anypad.targets import Target, target_named

if TYPE_CHECKING:
    from anypad.targets.common.interface import Built, Source


def is_program(model: Path) -> bool:
    return model.suffix.lower() == ".pt2"


def options_for(profile: Target, accept: Sequence[str]) -> dict[str, Any]:
    if accept and not profile.writes_onnx:
        raise PadError(f"--accept is for ONNX models, and {profile.name} gets none; leave it out")
    return {"accept": accept} if accept else {}


@dataclass(frozen=True)
class Program:
    path: Path
    dims: Mapping[str, Any] | None
    accept: Sequence[str]

    def check(self, targets: Sequence[str]) -> list[Report]:
        if self.accept:
            raise PadError("check takes --accept for an ONNX model only; leave it out")
        profiles = [target_named(name) for name in targets]
        with printing.silently():
            sources = self._sources(profiles)
            from anypad.conversion import pipeline

            return [pipeline.check(source) for source in sources]

    def built(self, target: str, saved: Path | None = None, output: Path | None = None) -> "Built":
        """Converted now, or else read from a file that was converted before."""
        options = options_for(profile := target_named(target), self.accept)
        if output is not None:
            saving.check_destination(output, profile.suffixes)
        with printing.silently():
            (source,) = self._sources([profile])
            from anypad.conversion import pipeline

            return pipeline.load(source, saved) if saved else pipeline.build(source, options)

    def _sources(self, profiles: Sequence[Target]) -> list["Source"]:
        for profile in profiles:
            profile.converter()
        from anypad.conversion import pipeline
        from anypad.program import loading

        program = loading.load(self.path)
        ranges = loading.ranges_for(program, self.dims or {})
        return [pipeline.of_program(profile, program, ranges=ranges) for profile in profiles]


def verify(built: "Built", inputs: Sequence[Path], time_limit: int) -> Report:
    from anypad.conversion import pipeline

    given = [built.source.examples.named(repr(str(path)), read_arrays(path)) for path in inputs]
    with printing.showing_progress("verifying"), printing.silently():
        return pipeline.verify(built, given, time_limit)
