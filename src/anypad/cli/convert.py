"""The command `convert`: its flags, and what it prints."""

import contextlib
import sys
from dataclasses import replace
from typing import Annotated

import typer

from anypad.cli import printing
from anypad.cli.arguments import parse_buckets, parse_dims, parse_names, parse_target
from anypad.cli.flags import Accepted, Dims, Inputs, Json, Output, Target
from anypad.conversion import commands
from anypad.lowering.report import BRANCH, Report


def convert(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="FILE.py:NAME or package.module:NAME: a module, or a function that builds one.",
        ),
    ],
    shapes: Annotated[
        list[str],
        typer.Option(
            "--input",
            "-i",
            metavar="[NAME=]SHAPE[:DTYPE]",
            help="An argument of the module, such as 1,3,h,w or input_ids=1,n:int64. Repeatable.",
        ),
    ],
    target: Target,
    output: Output,
    dim: Dims = None,
    arguments: Annotated[
        list[str] | None,
        typer.Option(
            "--arg",
            metavar="[KEY=]VALUE",
            help="An argument for the function that builds the module. Repeatable.",
        ),
    ] = None,
    cache: Annotated[
        str | None,
        typer.Option(
            metavar="DIM",
            help="Pass a decoder's cache in and out. Name the --dim of its length, such as past.",
        ),
    ] = None,
    static: Annotated[
        bool,
        typer.Option("--static", help="Fix every shape at its largest, and add the input lengths."),
    ] = False,
    buckets: Annotated[
        list[str] | None,
        typer.Option(
            "--bucket",
            metavar="SIZE",
            help="Also write a smaller static model, such as 64 or 96x128. Repeatable.",
        ),
    ] = None,
    run: Annotated[
        bool, typer.Option("--verify/--no-verify", help="Run the result on the target.")
    ] = True,
    inputs: Inputs = None,
    accept: Accepted = None,
    as_json: Json = False,
) -> None:
    """Convert a PyTorch module, right at every declared size. This runs the module's code.

    Exits with 0 if the model is right, 1 if it is in doubt, and 2 if there is no model to give.
    """
    with (
        printing.one_line_errors(),
        printing.showing_progress("converting"),
        contextlib.redirect_stdout(sys.stderr),  # The user's code must not print into the JSON.
    ):
        options = commands.Options(
            dims=parse_dims(dim or ()),
            accept=parse_names(accept or ()),
            inputs=inputs or (),
            verify=run,
            cache=cache,
            static=parse_buckets(buckets or ()) or static,
        )
        outcome = commands.convert(
            model, arguments or (), shapes, parse_target(target), output, options
        )
    report = outcome.report
    if as_json:
        paths = [str(path) for path in outcome.written]
        printing.print_json({"ok": report.ok, "written": paths, "report": report.to_dict()})
    else:
        _print(report)
        printing.print_written(outcome.written)
    raise typer.Exit(0 if report.ok else 1)


def _print(report: Report) -> None:
    """The merges and the trouble. A pad that runs is only counted."""
    for merged in (finding for finding in report.findings if finding.where == BRANCH):
        printing.say(f"{merged.source}: {merged.reason}")
    rest = replace(report, findings=tuple(f for f in report.findings if f.where != BRANCH))
    printing.say()
    if report.ok and not report.compared:
        printing.print_summary([rest])
    else:
        printing.print_verification(rest)
