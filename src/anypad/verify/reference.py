"""What verification needs of the model that is taken to be right."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from anypad.lowering.report import Finding
from anypad.verify.inputs import Input
from anypad.verify.runtime import Call, Outputs
from anypad.verify.space import Space
from anypad.verify.tolerance import FLOAT
from anypad.verify.worker import Failure

if TYPE_CHECKING:
    from anypad.verify.loop import Evidence


@dataclass(frozen=True)
class Trial:
    """One call, with the right outputs for it."""

    call: Call
    outputs: Outputs
    pads: Mapping[Any, Sequence[Any]] = field(default_factory=dict)
    """For each pad that the reference saw run, the `spec` and the `shape` of each of its runs."""


class Reference(ABC):
    """An eager module, an exported program or an ONNX file."""

    name: str
    """How a report speaks of it, such as `the eager module`."""
    inputs: Sequence[Input]
    example: Call | None = None
    """The user's own call, which is always tried."""
    in_worker = False
    """Whether a run may crash. It is then pickled, and runs in the worker."""
    shows_pads = False
    """Whether its trials have `pads`, from which a search learns which sizes are new cases."""

    @abstractmethod
    def space(self) -> Space:
        """The sizes that it takes."""

    @abstractmethod
    def run(self, call: Call) -> Trial | Failure:
        """A failure says that it rejects this call. If it can run no call at all, it raises."""

    @abstractmethod
    def at_two_precisions(self, call: Call, share: float) -> tuple[Outputs, Outputs] | None:
        """Its outputs in the precision that `share` stands for, and in a higher one."""

    @abstractmethod
    def explain(self, evidence: "Evidence") -> Iterator[Finding | str]:
        """The findings and the notes for a verdict, with the operator at fault if there is one."""

    @abstractmethod
    def compared(self, trials: Sequence[Trial]) -> str:
        """One sentence on what the runs were compared with."""

    def many_runs(self) -> AbstractContextManager[Any]:
        """A block in which its runs share what each would otherwise set up."""
        return nullcontext()

    def rounds_at(self, share: float) -> bool:
        """Whether its rounding error may widen this tolerance. Moving data never rounds."""
        return share >= FLOAT

    def output_name(self, number: int) -> str:
        return f"output {number}"
