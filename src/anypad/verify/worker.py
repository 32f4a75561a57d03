"""A second process for work that may crash or hang, as runtimes do on valid models."""

import contextlib
import faulthandler
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "CI": "true"}
_LONGEST_MESSAGE = 300
_WINDOWS_CRASHES = 0xC0000000
# Status codes, and places in the runtimes' own source. A node's name stays if it is a sentence,
# as that of a range's guard is.
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ :|Non-zero status code returned while running"
    r"|Name:'\S*' Status Message:|Load model from .*? failed:"
    r"|(Exception from|Check '.*' failed at) \S+:\d+:"
)


@dataclass(frozen=True)
class Failure:
    """Work that gave no result."""

    message: str
    crashed: bool = False
    late: bool = False
    """Whether the time ran out, which says nothing about the result."""
    undecided: bool = False
    """Whether what stopped it is anypad's own lack, and no fault of the model."""

    @classmethod
    def of(cls, error: BaseException, first_paragraph: bool = False) -> Self:
        text = str(error).strip().partition("\n\n")[0] if first_paragraph else str(error)
        text = " ".join(_BOILERPLATE.sub("", text).split()) or type(error).__name__
        half = _LONGEST_MESSAGE // 2
        return cls(text if len(text) <= 2 * half else f"{text[:half]} ... {text[-half:]}")


class Worker:
    """Runs generator functions in one child process, which is started again after a crash."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._process: subprocess.Popen[bytes] | None = None
        # The child's temporary files go here, so that a crash leaves none behind.
        self._folder = tempfile.TemporaryDirectory(prefix="anypad-", ignore_cleanup_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()

    def stream(self, job: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T | Failure]:
        """What the job yields, each within the time limit; then a Failure if it ends early."""
        if self._process is None:
            self._process = self._start()
        process = self._process
        assert process.stdin and process.stdout
        finished = False
        try:
            pickle.dump((job, arguments), process.stdin)
            process.stdin.flush()
            while True:
                answer = pickle.load(process.stdout)
                if not answer:
                    break
                yield answer[0]
            finished = True
        except (EOFError, OSError, pickle.UnpicklingError):
            yield self._cause_of_death(process.wait())
        finally:
            if not finished:
                self.stop()

    def stop(self) -> None:
        """End the child. The next job starts another."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError), process:
                pass

    @property
    def folder(self) -> Path:
        """A folder for files that last as long as the worker."""
        return Path(self._folder.name)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def last_words(self) -> str:
        """The end of what the child printed, where some runtimes name the cause of a failure."""
        return self._log.read_text(errors="replace")[-2000:] if self._log.exists() else ""

    @property
    def _log(self) -> Path:
        return self.folder / "log"

    @property
    def _timeout_log(self) -> Path:
        """The child's timer alone writes here, so the file is empty unless the time ran out."""
        return self.folder / "timeout"

    def _start(self) -> subprocess.Popen[bytes]:
        # Not multiprocessing: it would run the caller's script again, or fork its threads.
        code = f"from {__name__} import serve; serve({float(self._time_limit)})"
        self._timeout_log.write_bytes(b"")
        paths = os.pathsep.join(path for path in sys.path if path)
        folders = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._folder.name)
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-c", code, self._timeout_log],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | _NO_TELEMETRY | folders | {"PYTHONPATH": paths},
            )

    def _cause_of_death(self, code: int) -> Failure:
        if code < 0:
            return Failure(f"the process crashed ({signal.strsignal(-code)})", crashed=True)
        if code >= _WINDOWS_CRASHES:
            return Failure(f"the process crashed (exception {code:#x})", crashed=True)
        if self._timeout_log.stat().st_size:
            return Failure(f"no answer within the time limit of {self._time_limit:g} s", late=True)
        log = self._log.read_text(errors="replace")
        last = "".join(log.strip().splitlines()[-1:])
        return Failure.of(RuntimeError(f"the process ended with status {code}: {last}"))


def serve(time_limit: float) -> None:
    """The child's loop. It keeps its own time, so it ends even if its parent was killed."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    timeout_log = os.open(sys.argv.pop(), os.O_WRONLY)

    def send(*answer: object) -> None:
        pickle.dump(answer, answers)
        answers.flush()
        faulthandler.dump_traceback_later(time_limit, file=timeout_log, exit=True)

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job, arguments = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(time_limit, file=timeout_log, exit=True)
        try:
            for item in job(*arguments):
                send(item)
        except Exception as error:
            send(Failure.of(error))
        send()
        faulthandler.cancel_dump_traceback_later()
