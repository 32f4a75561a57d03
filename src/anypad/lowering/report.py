"""What anypad says about the pads of a model."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

BRANCH, CAPTURE = "a branch on sizes", "the capture"
"""Where a finding is, if it is about a merge or an assumption of the capture."""


class Status(StrEnum):
    RUNS = "runs"
    REFUSED = "refused"
    WRONG = "silently wrong"
    CONDITIONAL = "conditional"
    """Fails under the condition that the reason states."""
    UNKNOWN = "unknown"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One pad on one target."""

    where: str
    form: str
    status: Status
    reason: str = ""
    fix: str = ""
    """The rewrite proposed or made. Empty if there is none."""
    source: str = ""
    """The line of the user's code, where the exporter recorded one."""


class WindowFinding(Finding):
    """The padding inside one convolution or pool."""


@dataclass(frozen=True, kw_only=True)
class Report:
    target: str
    basis: str
    """What the verdicts rest on: a measured runtime and its version, a run, or documentation."""
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    """What the verdicts assume."""
    accepted: tuple[str, ...] = ()
    """The names of the findings that the user cleared, and that would have stood."""
    compared: str = ""
    """What a run was compared with, and at how many sizes. Empty if nothing ran."""

    @property
    def ok(self) -> bool:
        return all(finding.status is Status.RUNS for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The report in JSON's types."""
        return {
            "target": self.target,
            "ok": self.ok,
            "basis": self.basis,
            "notes": list(self.notes),
            "accepted": list(self.accepted),
            "compared": self.compared,
            "findings": [asdict(f) | {"status": f.status.value} for f in self.findings],
        }
