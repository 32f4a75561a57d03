"""The commands `check`, `fix` and `verify`: their flags, and what they print."""

from pathlib import Path
from typing import Annotated

import typer

from anypad.cli import printing
from anypad.cli.arguments import parse_dims, parse_names, parse_target, parse_targets
from anypad.cli.flags import (
    TARGET_NAMES,
    Accepted,
    Dims,
    Inputs,
    Json,
    Model,
    Output,
    Target,
    TimeLimit,
    path_from,
)
from anypad.conversion import commands
from anypad.conversion.commands import Options, Outcome, is_saved_export


def check(
    model: Model,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            metavar="NAME",
            help=f"{TARGET_NAMES}. Repeatable. "
            "By default all for an ONNX file, and coreml for a .pt2.",
        ),
    ] = None,
    dim: Dims = None,
    accept: Accepted = None,
    as_json: Json = False,
) -> None:
    """Say how each pad fares on each target.

    No runtime is needed. Exits with 0 if every pad runs, 1 if not, and 2 for bad input.
    """
    with printing.one_line_errors():
        options = Options(dims=parse_dims(dim or ()), accept=parse_names(accept or ()))
        reports = commands.check(model, parse_targets(target or ()), options)
    ok = all(report.ok for report in reports)
    if as_json:
        printing.print_json({"ok": ok, "reports": [report.to_dict() for report in reports]})
    else:
        if is_saved_export(model):  # Each converter makes its own pads of a torch program.
            for report in reports:
                printing.print_pads([report])
        else:
            printing.print_pads(reports)
        printing.print_summary(reports)
    raise typer.Exit(0 if ok else 1)


def fix(
    model: Model,
    target: Target,
    output: Output,
    dim: Dims = None,
    accept: Accepted = None,
    run: Annotated[
        bool | None,
        typer.Option(
            "--verify/--no-verify",
            help="Run the result on the target. By default, if its runtime is installed.",
            show_default=False,
        ),
    ] = None,
    inputs: Inputs = None,
    time_limit: TimeLimit = Options.time_limit,
    overwrite_input: Annotated[
        bool, typer.Option("--overwrite-input", help="Let OUT be MODEL itself.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rewrite the pads that a target gets wrong, and verify.

    Exits with 0 if every pad now runs, 1 if not or if verifying fails, and 2 for bad input.
    """
    doing = "converting" if is_saved_export(model) else "verifying"
    with printing.one_line_errors(), printing.showing_progress(doing):
        options = Options(
            dims=parse_dims(dim or ()),
            accept=parse_names(accept or ()),
            inputs=inputs or (),
            verify=run,
            time_limit=time_limit,
        )
        outcome = commands.fix(model, parse_target(target), output, options, overwrite_input)
    if as_json:
        printing.print_json(
            {
                "ok": outcome.ok,
                "written": [str(path) for path in outcome.written],
                "report": outcome.report.to_dict(),
                "verification": outcome.verification and outcome.verification.to_dict(),
                "skipped": outcome.skipped or None,
            }
        )
    else:
        _print_fix(outcome)
    raise typer.Exit(0 if outcome.ok else 1)


def verify(
    original: Annotated[
        Path,
        typer.Argument(parser=path_from, metavar="ORIGINAL", help="The model as it was exported."),
    ],
    target: Target,
    fixed: Annotated[
        Path | None,
        typer.Argument(
            parser=path_from,
            metavar="FIXED",
            help="What to run. By default ORIGINAL itself, or for a .pt2 what fix makes of it.",
        ),
    ] = None,
    dim: Dims = None,
    accept: Accepted = None,
    inputs: Inputs = None,
    time_limit: TimeLimit = Options.time_limit,
    as_json: Json = False,
) -> None:
    """Run a model on the target, against the original's meaning.

    Exits with 0 if it is verified, 1 if it fails or was not verified, and 2 for bad input.
    """
    with printing.one_line_errors(), printing.showing_progress("verifying"):
        options = Options(
            dims=parse_dims(dim or ()),
            accept=parse_names(accept or ()),
            inputs=inputs or (),
            time_limit=time_limit,
        )
        report = commands.verify(original, fixed, parse_target(target), options)
    if as_json:
        printing.print_json(report.to_dict())
    else:
        printing.print_verification(report)
    raise typer.Exit(0 if report.ok else 1)


def _print_fix(outcome: Outcome) -> None:
    printing.print_pads([outcome.report], fix_label="fixed" if outcome.written else "fix")
    printing.print_summary([outcome.report])
    printing.say()
    if outcome.verification is not None:
        printing.say("Verification", "bold")
        printing.print_verification(outcome.verification)
    else:
        printing.say(f"Not verified: {outcome.skipped}.", "bold yellow")
    if outcome.written:
        printing.print_written(outcome.written)
    else:
        printing.say("The input was left as it is. To keep the result, give -o another name.")
