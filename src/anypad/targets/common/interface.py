"""What a target is given, and what it gives back: its model, with the means to save and run it."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from shutil import copy
from typing import Any, Self

import torch
from torch import fx
from torch.export import ExportedProgram

from anypad import saving
from anypad.capture import hooks
from anypad.capture.programs import Captured, nodes_of
from anypad.capture.source_lines import user_line
from anypad.capture.state import preserved
from anypad.core.errors import PadError, brief
from anypad.lowering.report import Report
from anypad.program.read_pads import PADS
from anypad.targets import Target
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

    def build(self, options: dict[str, Any]) -> "Built":
        built: Built = self.target.converter().build(self, dict(options))
        built.options = options
        return built

    def report(self, basis: str, findings: Sequence[Any] = (), *notes: str) -> Report:
        return Report(target=self.target.name, basis=basis, findings=(*findings,), notes=notes)

    def refuse_options(self, options: dict[str, Any], known: Sequence[str]) -> None:
        if unknown := [name for name in options if name not in known]:
            takes = ", ".join(known)
            raise TypeError(f"{self.target.name} has no option {brief(unknown[0])}; use {takes}")


@dataclass
class Built(Runtime):
    source: Source
    report: Report
    """On its pads, and on what else the conversion could not prove."""
    options: dict[str, Any] | None = field(default=None, kw_only=True)
    """Those that it was converted with. None if it was read from a file."""

    @abstractmethod
    def model(self) -> Any:
        """The target's own object."""

    @abstractmethod
    def write(self, path: Path) -> object:
        """Into an empty folder."""

    def verify(self, given: Sequence[Call] = (), time_limit: float = TIME_LIMIT) -> Report:
        """Its report, with what runs against the module showed."""
        source = self.source
        reference = CapturedReference(source.captured, source.examples, source.reference)
        with Worker(time_limit) as worker, preserved(source.reference):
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

    def failing(self, worker: Worker, call: Call, failure: Failure) -> Culprit | None:
        """The operator at which a run fails."""
        return _named_in(f"{failure.message}\n{worker.last_words()}", self.source.captured.program)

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
    job: Callable[..., Iterator[list[Any]]]
    """From a path, the calls and `arguments`, in the worker."""
    writer: Callable[[Path], object]
    opener: Callable[[], Any]
    arguments: tuple[Any, ...] = ()
    path: Path | None = field(default=None, kw_only=True)
    """Of a model that was saved before."""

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
        if (path := self.path) is None:
            self.write(path := worker.new_folder() / f"model{self.source.target.suffixes[0]}")
        return worker.stream(self.job, path, calls, *self.arguments)


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _only_moves(node: fx.Node) -> bool:
    moves = node.target in PADS or culprit_of(node).operator in _MOVES
    return node.op != "call_function" or moves or getattr(node.target, "is_view", False)


def refusal(who: str, error: BaseException, program: ExportedProgram) -> PadError:
    """A converter's error in one line, with the operator that it names and the user's line."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None:
        chain.append(cause)
    words = Failure.of(chain[-1], first_paragraph=True).message
    if (culprit := _named_in("\n".join(map(str, reversed(chain))), program)) is None:
        return PadError(f"{who} fails: {words}")
    place = culprit.operator + f" ({culprit.source})" * bool(culprit.source)
    return PadError(f"{who} fails at the operator {place}: {words}")


def _named_in(text: str, program: ExportedProgram) -> Culprit | None:
    """The first of torch's operators that a message names, as `aten.add`, `aten::add` or 'add'."""
    nodes = (node for node in reversed(nodes_of(program)) if node.op == "call_function")
    known = {culprit.operator: culprit for culprit in map(culprit_of, nodes)}
    certain = re.findall(r"target=torch\.ops\.\w+\.(\w+)", text)
    likely = re.findall(r"(?:aten\.|aten::|torch\.|F\.|['\"`])(\w+)", text)
    if (name := next(iter(certain or [name for name in likely if name in known]), None)) is None:
        return None
    # A decomposition may have dropped a prefix, such as that of `special_zeta`.
    own = known.get(name) or next((c for n, c in known.items() if n.endswith(f"_{name}")), None)
    return Culprit(name, user_line(text) or (own.source if own else ""))
