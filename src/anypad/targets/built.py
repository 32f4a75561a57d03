"""What a target gives back: its model, and the means to save it and to run it."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import fx
from torch.export import ExportedProgram

from anypad.core.errors import PadError
from anypad.export.programs import nodes_of
from anypad.export.sources import user_line
from anypad.lowering.report import Report
from anypad.verify.inputs import Call
from anypad.verify.worker import Failure, Worker


class Culprit(NamedTuple):
    operator: str
    source: str

    @classmethod
    def of(cls, node: fx.Node) -> "Culprit":
        name = getattr(node.target, "__name__", str(node.target))
        return cls(name.partition(".")[0], user_line(node.meta.get("stack_trace")))


@dataclass
class Built(ABC):
    model: Any
    report: Report
    """On its pads, and on what else the conversion could not prove."""
    share: float
    """How far its outputs may differ from the module's."""

    @abstractmethod
    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes all or nothing, and returns the files."""

    @abstractmethod
    def runtime(self, worker: Worker) -> str | Failure:
        """What `run` runs on, in words, or why it cannot run here."""

    @abstractmethod
    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[list[Any] | Failure]:
        """The outputs for each call. A failure to load is the only item."""

    def culprit(self, worker: Worker, call: Call, failure: Failure | None) -> Culprit | None:
        """The first operator that fails, or with no failure the first that is wrong."""
        return None


def refusal(who: str, error: BaseException, program: ExportedProgram) -> PadError:
    """A converter's error in one line, with the operator that it names and the user's line."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None:
        chain.append(cause)
    text = "\n".join(map(str, reversed(chain)))
    words = Failure.of(chain[-1], first_paragraph=True).message
    known = {str(node.target).rpartition(".")[0]: node for node in reversed(nodes_of(program))}
    named = re.findall(r"target=torch\.ops\.(\w+\.\w+)", text) or [
        name for name in re.findall(r"\w+\.\w+", text.replace("torch.ops.", "")) if name in known
    ]
    if not named:
        return PadError(f"{who} fails: {words}")
    source = user_line(text) or (Culprit.of(known[named[0]]).source if named[0] in known else "")
    place = named[0].partition(".")[2] + f" ({source})" * bool(source)
    return PadError(f"{who} fails at the operator {place}: {words}")
