"""What a target's converter is given, and what it gives back.

A converter is a module with these functions:

- `check(source, options) -> Report`: what the target's own tools would do with each pad.
- `build(source, options) -> Built`: the model, mended and guarded.
- `load(source, path) -> Built`: one that was saved before.
- `stored_ranges(path) -> StoredRanges`: the sizes that such a file was made for.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from shutil import copy
from typing import Any, Self

import torch
from torch import fx

from anypad import saving
from anypad.capture import hooks
from anypad.capture.assumptions import Assumption
from anypad.capture.programs import Captured, nodes_of
from anypad.core.errors import brief
from anypad.lowering.report import Report
from anypad.program.range_guard import StoredRanges
from anypad.program.read_pads import PADS
from anypad.sizes.expressions import Expr
from anypad.targets import Target
from anypad.targets.common.errors import operator_named_in
from anypad.verify import loop
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.reference import CapturedReference, culprit_of
from anypad.verify.runtime import Call, Culprit, Runtime
from anypad.verify.tolerance import share_for
from anypad.verify.worker import Failure, Worker

TIME_LIMIT = 600
_MOVES = {"cat", "flip", "clone", "index_select"}


@dataclass(frozen=True)
class Source:
    target: Target
    captured: Captured
    examples: Examples
    reference: torch.nn.Module
    """What the result must match: the eager module, or the program if there is no other."""

    regions: tuple["Region", ...] = ()
    """If the sizes were split, these hold the captures, and `captured` has only the inputs."""

    def build(self, options: dict[str, Any]) -> "Built":
        built: Built = self.target.converter().build(self, dict(options))
        built.options = options
        return built

    def report(self, basis: str, findings: Sequence[Any] = (), *notes: str) -> Report:
        return Report(target=self.target.name, basis=basis, findings=(*findings,), notes=notes)

    def refuse_options(self, options: dict[str, Any], known: Sequence[str]) -> None:
        unknown = [name for name in options if name not in known]
        if unknown:
            takes = ", ".join(known)
            raise TypeError(f"{self.target.name} has no option {brief(unknown[0])}; use {takes}")


@dataclass(frozen=True)
class Region:
    """A capture for some of the declared sizes."""

    source: Source
    condition: Expr
    """A size belongs to the first region whose condition it meets."""
    branches: Sequence[Assumption]
    """What the capture assumed that other regions make good."""


@dataclass
class Built(Runtime):
    source: Source
    report: Report
    """The findings on its pads, and on what else the conversion could not prove."""
    options: dict[str, Any] | None = field(default=None, kw_only=True)
    """The options that it was converted with. None if it was read from a file."""
    at_its_stored_range: bool = field(default=False, kw_only=True)
    """Whether it was read from a file, and the sizes are just those that the file stores."""

    @abstractmethod
    def model(self) -> Any:
        """The target's own object."""

    @abstractmethod
    def write(self, path: Path) -> object:
        """Write its files into an empty folder."""

    def verify(self, given: Sequence[Call] = (), time_limit: float = TIME_LIMIT) -> Report:
        """Run it against the module, and return its report with what the runs showed."""
        source = self.source
        reference = CapturedReference(source.captured, source.examples, source.reference)
        with Worker(time_limit) as worker:
            return loop.verify(reference, self, self.report, worker, given)

    def save(self, path: saving.FilePath, inputs: Collection[Path] = ()) -> list[Path]:
        """Write all of its files or none, and return them. None of `inputs` is replaced."""
        return saving.save(
            path,
            self.write,
            suffixes=self.source.target.suffixes,
            inputs=inputs,
            is_earlier_output=partial(self.holds_weights_of, Path(path)),
        )

    def holds_weights_of(self, model: Path, file: Path) -> bool:
        """Whether a file is the weights of a saved model, for a target that keeps them apart."""
        return False

    @property
    def share(self) -> float:
        """How far its outputs may differ from the module's."""
        tensors = [n for n in nodes_of(self.source.captured.program) if _is_tensor(n)]
        half = any(n.meta["val"].dtype in (torch.float16, torch.bfloat16) for n in tensors)
        quantized = any("quantize" in culprit_of(node).operator for node in tensors)
        return share_for(all(map(_only_moves, tensors)), half, quantized)

    @property
    def refuses_other_sizes(self) -> bool:
        """A file that was saved before may have a wider range than is being verified."""
        return self.options is not None or self.at_its_stored_range

    def failing(self, worker: Worker, call: Call, failure: Failure) -> Culprit | None:
        """The operator at which a run fails."""
        said = f"{failure.message}\n{worker.last_words()}"
        return operator_named_in(said, self.source.captured.program)

    def with_outputs(self, nodes: Sequence[fx.Node]) -> "Built | None":
        if self.options is None:
            return None
        captured = self.source.captured
        captured = replace(captured, program=hooks.with_outputs(captured.program, nodes))
        return replace(self.source, captured=captured).build(self.options)


@dataclass
class Saved(Built):
    """A model that its runtime reads from a file."""

    runtime_words: str
    job: Callable[..., Iterator[list[Any] | Failure]]
    """Runs the file in the worker. It takes the path, the calls and `arguments`."""
    writer: Callable[[Path], object]
    opener: Callable[[], Any]
    arguments: tuple[Any, ...] = ()
    path: Path | None = field(default=None, kw_only=True)
    """Where the model is, if it was saved before."""

    @classmethod
    def at(
        cls, path: Path, source: Source, report: Report, runtime: str, job: Any, *arguments: Any
    ) -> Self:
        path = path.absolute()
        return cls(
            source, report, runtime, job, partial(copy, path), path.read_bytes, arguments, path=path
        )

    def model(self) -> Any:
        return self.opener()

    def write(self, path: Path) -> object:
        return self.writer(path)

    def describe(self, worker: Worker) -> str | Failure:
        return self.runtime_words

    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[list[Any] | Failure]:
        path = self.path
        if path is None:
            path = worker.new_folder() / f"model{self.source.target.suffixes[0]}"
            self.write(path)
        return worker.stream(self.job, path, calls, *self.arguments)


def ranges_from_a_worker(job: Callable[[Path], Iterator[str]], path: Path) -> StoredRanges:
    """The job loads a file on its runtime, which may crash. An older file stores no ranges."""
    with Worker(TIME_LIMIT) as worker:
        text, *_ = worker.stream(job, path.absolute())
    return {} if isinstance(text, Failure) else json.loads(text)


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _only_moves(node: fx.Node) -> bool:
    moves = node.target in PADS or culprit_of(node).operator in _MOVES
    return node.op != "call_function" or moves or getattr(node.target, "is_view", False)
