"""What verification needs of a converted model: a way to run it. Each target fills this in."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anypad.verify.worker import Failure, Worker

Outputs: TypeAlias = list[Any]


@dataclass(frozen=True)
class Call:
    """The inputs of one run."""

    label: str
    """How a report names it, such as `n=5`."""
    inputs: dict[str, Any]
    """By name, in the model's order. Each tensor is a NumPy array."""
    constants: frozenset[str] = frozenset()
    """The inputs that the converted model holds as constants."""
    sizes: Mapping[Any, int] = field(default_factory=dict)
    """The size of each dynamic axis, if the inputs were made up."""

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What the converted model takes."""
        return [np.asarray(x) for name, x in self.inputs.items() if name not in self.constants]


class Culprit(NamedTuple):
    """The operator at fault."""

    operator: str
    source: str
    """The line of the user's code, if it is known."""


class Runtime(ABC):
    """A converted model on its target. To wrap one, change the calls and the outputs in `run`."""

    @abstractmethod
    def describe(self, worker: Worker) -> str | Failure:
        """What `run` runs on, in words, or why it cannot run here."""

    @abstractmethod
    def run(self, worker: Worker, calls: Sequence[Call]) -> Iterator[Outputs | Failure]:
        """The outputs for each call, in order. It may end early after a failure.

        Whatever may crash or hang belongs in the worker.
        """

    @property
    @abstractmethod
    def share(self) -> float:
        """How far its outputs may differ: one of the shares in `tolerance`."""

    @property
    def refuses_other_sizes(self) -> bool:
        """Whether it claims to fail outside the declared sizes. The claim is then tested."""
        return False

    @property
    def is_stand_in(self) -> bool:
        """Whether something other than the target itself runs the model."""
        return False

    @property
    def stage(self) -> str:
        """How the progress names its runs."""
        return "running the converted model"

    def comparable(self, got: Any, want: Any) -> Any:
        """An output in the reference's type and shape, for a target that lacks some."""
        return got

    def failing(self, worker: Worker, call: Call, failure: Failure) -> Culprit | None:
        """The operator at which a run fails."""
        return None

    def with_outputs(self, nodes: Sequence[Any]) -> "Runtime | None":
        """The same conversion again, with these nodes of the captured program as its outputs."""
        return None
