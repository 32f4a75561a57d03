"""Reports, progress and errors on a terminal. Text from a model is never read as markup."""

import contextlib
import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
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
    return f"{shown}..." if len(whole) > _LONGEST_TEXT else shown


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def print_json(document: dict[str, Any]) -> None:
    typer.echo(json.dumps(document, indent=2, default=str))


def print_written(paths: Sequence[Path]) -> None:
    say(f"Wrote {' and '.join(map(str, paths))}")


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
        _print_alike(pads, [report.target for report in reports], fix_label)


def _print_alike(pads: list[tuple[Finding, ...]], targets: list[str], fix_label: str) -> None:
    """Pads that fare the same. Each has one finding for each target."""
    firsts = [pad[0] for pad in pads]
    table = _grid(Column(width=len(Status.WRONG)))
    if firsts[0].form:
        table.add_row(Text("at", "dim"), _some([finding.where for finding in firsts]))
    here = os.getcwd() + os.sep
    sources = dict.fromkeys(f.source.removeprefix(here) for f in firsts if f.source)
    if sources:
        table.add_row(Text("from", "dim"), _some(list(sources)))
    verdicts: dict[tuple[Status, str, str], list[str]] = {}
    for target, finding in zip(targets, pads[0], strict=True):
        verdicts.setdefault((finding.status, finding.reason, finding.fix), []).append(target)
    for (status, reason, fix), names in verdicts.items():
        words = Text.assemble((", ".join(names), "bold"))
        if reason:
            words.append(printable(f": {reason}"))
        if fix:
            words.append(f"\n{fix_label}: {printable(fix)}", "cyan")
        table.add_row(Text(status, _COLOURS[status]), words)
    _print(Text(printable(_heading(firsts)), "bold"))
    _print(table)
    say()


def _heading(findings: list[Finding]) -> str:
    first = findings[0]
    if not first.form:
        return first.where
    count = _count(len(findings), _WINDOW if isinstance(first, WindowFinding) else "pad")
    if any(finding.form != first.form for finding in findings):
        return f"{count}, such as {first.form}"
    return f"{count}, {first.form}"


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
    # It leaves `sys.stdout` and `sys.stderr` alone, which the work swaps for its own ends.
    spinner = Live(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    dots = Spinner("dots")
    stages: set[str] = set()

    def show(message: str) -> None:
        stage = message.partition(":")[0]
        if console.is_interactive:
            dots.update(text=Text(printable(f"{doing}: {message}")))
            spinner.update(dots)
            spinner.start()
        elif stage not in stages:
            typer.echo(f"{doing}: {stage}", console.file)
        stages.add(stage)

    handler = _Handler(show)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        spinner.stop()
        logger.removeHandler(handler)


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
    """Print without the spaces that Rich puts at the end of each line of a table."""
    console = Console()
    for segments in console.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _some(names: Sequence[str]) -> Text:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return Text(", ".join(map(printable, names[:_MOST_NAMES])) + more)


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
