"""A module's state: saved before its code runs, and put back afterwards."""

from anypad.capture.state.snapshot import Snapshot, gpus_of, preserved

__all__ = ["Snapshot", "gpus_of", "preserved"]
