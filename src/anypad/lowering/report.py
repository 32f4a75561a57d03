"""What anypad says about the pads of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    unmeasured: bool = False
    """It is unknown only because the target was never measured on this form. A run can clear it."""

    def to_dict(self) -> dict[str, str]:
        """The finding as the JSON report has it."""
        return {
            "where": self.where,
            "form": self.form,
            "status": self.status.value,
            "reason": self.reason,
            "fix": self.fix,
            "source": self.source,
        }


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

    @classmethod
    def joined(cls, reports: Sequence["Report"]) -> "Report":
        """One report on a model whose parts have these, with nothing said twice."""
        return replace(
            reports[0],
            findings=tuple(dict.fromkeys(each for part in reports for each in part.findings)),
            notes=tuple(dict.fromkeys(each for part in reports for each in part.notes)),
            accepted=tuple(dict.fromkeys(each for part in reports for each in part.accepted)),
        )

    def verified(self) -> "Report":
        """The report after this very model gave the right results on the target itself."""
        reason = "outside the measured forms, and right in this model's verification"
        findings = tuple(
            replace(finding, status=Status.RUNS, reason=reason, unmeasured=False)
            if finding.unmeasured
            else finding
            for finding in self.findings
        )
        return replace(self, findings=findings)

    def to_dict(self) -> dict[str, Any]:
        """The report in JSON's types."""
        return {
            "target": self.target,
            "ok": self.ok,
            "basis": self.basis,
            "notes": list(self.notes),
            "accepted": list(self.accepted),
            "compared": self.compared,
            "findings": [finding.to_dict() for finding in self.findings],
        }
