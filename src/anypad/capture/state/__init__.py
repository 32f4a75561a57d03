"""A module's state: saved before its code runs, and put back afterwards."""

from anypad.capture.state.snapshot import Snapshot, preserved

__all__ = ["Snapshot", "preserved"]
