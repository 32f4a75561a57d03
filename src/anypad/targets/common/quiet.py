"""Silence what torch and the converters print and log, such as a whole graph when one fails."""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

_thread = threading.local()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Other threads still print and log, and so does anypad's own progress.

    It swaps `sys.stdout`, `sys.stderr` and the filters of warnings, which must be put back in
    order. So where another thread may be converting, enter it with the capture's lock held.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, _thread, "quiet", _is_quiet())
        _thread.quiet = True
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stdout(_Muted(sys.stdout)))
        stack.enter_context(contextlib.redirect_stderr(_Muted(sys.stderr)))
        only_ours = _OnlyOurs()
        for handler in _log_handlers():
            handler.addFilter(only_ours)
            stack.callback(handler.removeFilter, only_ours)
        yield


def _is_quiet() -> bool:
    return getattr(_thread, "quiet", False)


def _log_handlers() -> set[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {handler for logger in loggers for handler in getattr(logger, "handlers", ())}


class _OnlyOurs(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return not _is_quiet() or record.name.startswith("anypad")


class _Muted:
    """A stream that drops what a quiet thread writes."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if not _is_quiet() and self._stream is not None:
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        if self._stream is not None:
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
