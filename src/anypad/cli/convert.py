"""`anypad convert`."""

import contextlib
import sys
import warnings
from dataclasses import replace
from typing import Annotated

import typer

from anypad import saving
from anypad.cli import printing
from anypad.cli.arguments import parse_dims, parse_names, parse_target, read_arrays
from anypad.cli.models import Accepted, Dims, Inputs, Json, Output, Target
from anypad.cli.programs import options_for
from anypad.conversion import convert as convert_module
from anypad.core.errors import PadError
from anypad.lowering.report import BRANCH, Report
from anypad.targets import target_named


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
    # What the user's code prints must not end up in the JSON.
    with printing.one_line_errors(), contextlib.redirect_stdout(sys.stderr):
        profile = target_named(parse_target(target))
        options = options_for(profile, parse_names(accept or ()))
        saving.check_destination(output, profile.suffixes)
        with printing.silently():
            profile.converter()
        from anypad.cli import modules

        if inputs and not run:
            raise PadError("--inputs is for verifying; leave out either it or --no-verify")
        modules.check_output(output, model, inputs or ())
        declared = modules.Declared(shapes, parse_dims(dim or ()) or {})
        given = [declared.named(read_arrays(path), path) for path in inputs or ()]
        with printing.showing_progress("converting"), contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            module = modules.load(model, arguments or ())
            args, kwargs, dynamic_shapes = declared.example(module)
            stack.enter_context(printing.silently())
            converted = convert_module(
                module,
                args,
                profile.name,
                kwargs=kwargs,
                dynamic_shapes=dynamic_shapes,
                verify=run,
                inputs=given or None,
                **options,
            )
        report, written = converted.report, converted._built.save(output)
    if as_json:
        paths = [str(path) for path in written]
        printing.print_json({"ok": report.ok, "written": paths, "report": report.to_dict()})
    else:
        _print(report)
        printing.say(f"Wrote {' and '.join(map(str, written))}")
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
