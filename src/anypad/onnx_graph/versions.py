"""How the Pad operator differs between opsets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PadVersion:
    since: int
    inputs: int
    widths_attribute: str = ""
    """Empty once the widths and the fill are inputs."""


_NEWEST_FIRST = (
    PadVersion(18, 4),
    PadVersion(11, 3),
    PadVersion(2, 1, "pads"),
    PadVersion(1, 1, "paddings"),
)
FIRST_WRAP = 19


def pad_version(opset: int) -> PadVersion:
    return next((version for version in _NEWEST_FIRST if version.since <= opset), _NEWEST_FIRST[-1])
