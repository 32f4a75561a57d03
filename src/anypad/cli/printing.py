"""Reports, progress and errors on a terminal. Text from a model is never read as markup."""

import contextlib
import io
import json
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from anypad.core.errors import PadError
from anypad.lowering.report import CAPTURE, Finding, Report, Status, WindowFinding

_COLOURS = {
    Status.RUNS: "green",
    Status.REFUSED: "red",
    Status.WRONG: "bold red",
    Status.CONDITIONAL: "yellow",
    Status.UNKNOWN: "yellow",
}
_MOST_NAMES = 2
_WINDOW = "window operator"
_LONGEST_TEXT = 1000


def printable(text: object) -> str:
    """One line of bounded length, with control characters spelled out."""
    whole = str(text)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in whole[:_LONGEST_TEXT])
    return shown + "..." * (len(whole) > _LONGEST_TEXT)


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def print_json(document: dict[str, Any]) -> None:
    typer.echo(json.dumps(document, indent=2, default=str))


def print_pads(reports: Sequence[Report], fix_label: str = "fix") -> None:
    """Each kind of pad once, with its verdict on each target."""
    groups: dict[object, list[tuple[Finding, ...]]] = {}
    plain = 0
    for pad in zip(*(report.findings for report in reports), strict=True):
        verdicts = [(finding.status, finding.reason, finding.fix) for finding in pad]
        form = pad[0].form
        if isinstance(pad[0], WindowFinding):
            if set(verdicts) == {(Status.RUNS, "", "")}:
                plain += 1
                continue
            form = ""  # A network has windows of many widths, and their verdicts tell them apart.
        groups.setdefault((form, type(pad[0]), *verdicts), []).append(pad)
    if plain:
        say(f"{_count(plain, _WINDOW)} {'runs as it is' if plain == 1 else 'run as they are'}.")
        say()
    # Trouble comes last, where a long listing leaves it on the screen.
    for pads in sorted(groups.values(), key=lambda g: any(f.status != Status.RUNS for f in g[0])):
        first = pads[0][0]
        table = _grid(Column(width=len(Status.WRONG)))
        if first.form:
            noun = _WINDOW if isinstance(first, WindowFinding) else "pad"
            others = len({pad[0].form for pad in pads}) > 1
            heading = f"{_count(len(pads), noun)}, {'such as ' * others}{first.form}"
            table.add_row(Text("at", "dim"), _some([pad[0].where for pad in pads]))
        else:
            heading = first.where
        if sources := list(dict.fromkeys(pad[0].source for pad in pads if pad[0].source)):
            here = os.getcwd() + os.sep
            table.add_row(Text("from", "dim"), _some([s.removeprefix(here) for s in sources]))
        targets: dict[tuple[Status, str, str], list[str]] = {}
        for report, finding in zip(reports, pads[0], strict=True):
            verdict = finding.status, finding.reason, finding.fix
            targets.setdefault(verdict, []).append(report.target)
        for (status, reason, fix), names in targets.items():
            words = Text.assemble((", ".join(names), "bold"), printable(reason and f": {reason}"))
            if fix:
                words.append(f"\n{fix_label}: {printable(fix)}", "cyan")
            table.add_row(Text(status, _COLOURS[status]), words)
        _print(Text(printable(heading), "bold"))
        _print(table)
        say()


def print_summary(reports: Sequence[Report]) -> None:
    """For each target: the count of each status, and what the verdicts rest on."""
    table = _grid(Column(no_wrap=True))
    notes: dict[str, list[str]] = {}
    for report in reports:
        counts = Counter(finding.status for finding in report.findings if finding.form)
        parts = [Text(f"{s}: {counts[s]}", _COLOURS[s]) for s in Status if counts[s]]
        others = dict.fromkeys((f.where, f.status) for f in report.findings if not f.form)
        parts = parts or [Text("no pads")]
        parts += [Text(f"{printable(where)}: {s}", _COLOURS[s]) for where, s in others]
        basis = Text(f"\n{printable(report.basis)}", "dim")
        table.add_row(Text(report.target, "bold"), Text(", ").join(parts) + basis)
        for note in report.notes:
            notes.setdefault(note, []).append(report.target)
    _print(table)
    for note, targets in notes.items():
        only = "" if len(targets) == len(reports) else f"{', '.join(targets)}: "
        _print(Text(printable(only + note), "dim"))


def print_verification(report: Report) -> None:
    failed = tuple(finding for finding in report.findings if finding.status is not Status.RUNS)
    print_pads([Report(target=report.target, basis=report.basis, findings=failed)])
    print_summary([report])
    if report.ok:
        say(f"{report.compared} Verified.".strip(), "bold green")
    elif all(finding.status is Status.UNKNOWN for finding in failed):
        say("Not verified.", "bold yellow")
    elif all(finding.where == CAPTURE or finding.status is Status.UNKNOWN for finding in failed):
        say("Not right at every declared size.", "bold red")
    else:
        say("Verification failed.", "bold red")


@contextlib.contextmanager
def showing_progress(doing: str) -> Iterator[None]:
    """A spinner on a terminal; elsewhere a line for each stage, without its counter."""
    console, logger = Console(file=sys.stderr), logging.getLogger("anypad.verify")
    spinner, stages = console.status(Text(doing)), set()

    def show(message: str) -> None:
        if console.is_interactive:
            spinner.update(Text(f"{doing}: {message}"))
        elif (stage := message.partition(":")[0]) not in stages:
            stages.add(stage)
            typer.echo(f"{doing}: {stage}", console.file)

    logger.addHandler(handler := _Handler(show))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with spinner if console.is_interactive else contextlib.nullcontext():
            yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def silently() -> Iterator[None]:
    """Without what torch and the converters print, such as a whole graph when one fails."""
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        # Not `logging.disable`, which would end anypad's own progress too.
        for name in ("torch", "torch.onnx", "torch.export", "coremltools", "torchao"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        yield


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Exit status 2 for whatever stops a command: Python's own 1 would read as findings."""
    try:
        yield
    except Exception as error:
        cause = str(error)
        if not isinstance(error, PadError | ImportError):
            cause = f"anypad cannot handle this model ({type(error).__name__}: {error})"
        typer.echo(f"error: {printable(cause)}", err=True)
        raise typer.Exit(2) from None


class _Handler(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())


def _grid(first: Column) -> Table:
    return Table.grid(first, Column(overflow="fold"), padding=(0, 0, 0, 2), pad_edge=True)


def _print(renderable: Text | Table) -> None:
    """Without the spaces that Rich puts at the end of each line of a table."""
    console = Console()
    for segments in console.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _some(names: Sequence[str]) -> Text:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return Text(", ".join(map(printable, names[:_MOST_NAMES])) + more)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
