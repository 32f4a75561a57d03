"""Let `finally` blocks run when the process is told to end, so that no draft is left behind."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """The signal unwinds the block, and then ends the process. A caller's own handler stays."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second signal must not break off the tidying.
            raise SystemExit(128 + number)

    may_handle = threading.current_thread() is threading.main_thread()
    taken = [each for each in _SIGNALS if may_handle and signal.getsignal(each) is signal.SIG_DFL]
    try:
        for each in taken:
            signal.signal(each, unwind)
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
