"""`anypad check`, `fix` and `verify`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from anypad.cli import printing, programs
from anypad.cli.arguments import parse_dims, parse_names, parse_target, parse_targets, read_arrays
from anypad.cli.programs import Program, is_program
from anypad.core.errors import PadError
from anypad.lowering.report import Report, Status
from anypad.targets import ONNX_TARGETS, TARGETS, target_named

if TYPE_CHECKING:
    from anypad.onnx_graph.files import Loaded

_FOR_ONNX = ONNX_TARGETS
_FOR_TORCH = [name for name in TARGETS if name not in _FOR_ONNX]
_TARGETS = f"{', '.join(_FOR_ONNX)}; for a torch model also {', '.join(_FOR_TORCH)}"


def _path(text: str) -> Path:
    # A shell leaves the tilde in `--output=~/model.onnx`.
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def _output(text: str) -> Path:
    if os.path.basename(text) in ("", "."):  # A Path forgets the slash.
        with printing.one_line_errors():
            raise PadError(f"cannot write {text!r}: it is a folder; give the name of a file")
    return _path(text)


Model = Annotated[
    Path, typer.Argument(parser=_path, metavar="MODEL", help="An .onnx or a .pt2 file.")
]
Target = Annotated[
    list[str], typer.Option("--target", "-t", metavar="NAME", help=f"One of {_TARGETS}.")
]
Output = Annotated[
    Path, typer.Option("--output", "-o", parser=_output, metavar="OUT", help="The file to write.")
]
Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dim",
        metavar="NAME=LOW:HIGH",
        help="The sizes that a named input axis takes: n=4000:96000, n=4000:, n=8, or "
        "n=32:1024:32 for multiples of 32. Repeatable.",
    ),
]
Accepted = Annotated[
    list[str] | None,
    typer.Option(
        "--accept",
        metavar="NAME",
        help="Clear a finding that you know to be harmless. Its reason has the name. Repeatable.",
    ),
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--inputs",
        parser=_path,
        metavar="FILE.npz",
        help="Verify with these arrays, named after the inputs, not made-up ones. Repeatable.",
    ),
]
TimeLimit = Annotated[
    int,
    typer.Option(min=1, max=10**6, metavar="SECONDS", help="For each compilation and each run."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def check(
    model: Model,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            metavar="NAME",
            help=f"{_TARGETS}. Repeatable. By default all for an ONNX file, and coreml for a .pt2.",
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
        targets, dims = parse_targets(target or ()), parse_dims(dim or ())
        names = parse_names(accept or ())
        if is_program(model):
            reports = Program(model, dims, names).check(targets or ["coreml"])
        else:
            from anypad import onnx  # noqa: F401
            from anypad.conversion.onnx_files import check_each

            reports = check_each(model, targets or _FOR_ONNX, dims, names)
    ok = all(report.ok for report in reports)
    if as_json:
        printing.print_json({"ok": ok, "reports": [report.to_dict() for report in reports]})
    else:
        # Each converter makes its own pads of a torch program.
        for alike in [[report] for report in reports] if is_program(model) else [reports]:
            printing.print_pads(alike)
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
    time_limit: TimeLimit = 600,
    overwrite_input: Annotated[
        bool, typer.Option("--overwrite-input", help="Let OUT be MODEL itself.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rewrite the pads that a target gets wrong, and verify.

    Exits with 0 if every pad now runs, 1 if not or if verifying fails, and 2 for bad input.
    """
    skipped, verification = "--no-verify was given" if run is False else "", None
    with printing.one_line_errors():
        name, dims = parse_target(target), parse_dims(dim or ())
        if inputs and run is False:
            raise PadError("--inputs is for verifying; leave out either it or --no-verify")
        in_place = _is_among(output, [model])
        if (in_place and not overwrite_input) or _is_among(output, inputs or ()):
            flag = ", or add --overwrite-input" * in_place
            raise PadError(f"{str(output)!r} is an input; choose another name for -o{flag}")
        if is_program(model):
            if in_place:
                raise PadError("a converted model is no .pt2 file; choose another name for -o")
            built = Program(model, dims, parse_names(accept or ())).built(name, output=output)
            if not skipped:
                verification = programs.verify(built, inputs or (), time_limit)
            report, written = built.report, built.save(output)
        else:
            from anypad import onnx
            from anypad.onnx_graph import files
            from anypad.onnx_graph.verification.verdicts import missing_runtime

            original = files.load(model)
            files.check_destination(original, output)
            fixed = onnx.fix(original, name, dims=dims, accept=parse_names(accept or ()))
            if run is None and not inputs:
                skipped = missing_runtime(target_named(name).backend())
            if not skipped:
                verification = _verify(
                    original, fixed._loaded, name, inputs, dims, time_limit, accept
                )
            keep = in_place and verification is not None and _failed(verification)
            report, written = fixed.report, [] if keep else files.save(fixed._loaded, output)
    ok = report.ok and (verification is None or verification.ok)
    if as_json:
        printing.print_json(
            {
                "ok": ok,
                "written": [str(path) for path in written],
                "report": report.to_dict(),
                "verification": verification and verification.to_dict(),
                "skipped": skipped or None,
            }
        )
    else:
        _print_fix(report, verification, skipped, written)
    raise typer.Exit(0 if ok else 1)


def verify(
    original: Annotated[
        Path, typer.Argument(parser=_path, metavar="ORIGINAL", help="The model as it was exported.")
    ],
    target: Target,
    fixed: Annotated[
        Path | None,
        typer.Argument(
            parser=_path,
            metavar="FIXED",
            help="What to run. By default ORIGINAL itself, or for a .pt2 what fix makes of it.",
        ),
    ] = None,
    dim: Dims = None,
    accept: Accepted = None,
    inputs: Inputs = None,
    time_limit: TimeLimit = 600,
    as_json: Json = False,
) -> None:
    """Run a model on the target, against the original's meaning.

    Exits with 0 if it is verified, 1 if it fails or was not verified, and 2 for bad input.
    """
    with printing.one_line_errors():
        name, dims = parse_target(target), parse_dims(dim or ())
        if is_program(original):
            built = Program(original, dims, parse_names(accept or ())).built(name, saved=fixed)
            report = programs.verify(built, inputs or (), time_limit)
        else:
            from anypad.onnx_graph import files

            meant = files.load(original)
            ran = meant if fixed is None else files.load(fixed)
            report = _verify(meant, ran, name, inputs, dims, time_limit, accept)
    if as_json:
        printing.print_json(report.to_dict())
    else:
        printing.print_verification(report)
    raise typer.Exit(0 if report.ok else 1)


def _is_among(path: Path, others: Sequence[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def _failed(report: Report) -> bool:
    return any(finding.status not in (Status.RUNS, Status.UNKNOWN) for finding in report.findings)


def _verify(
    original: "Loaded",
    fixed: "Loaded",
    target: str,
    paths: list[Path] | None,
    dims: Any,
    time_limit: int,
    accept: list[str] | None,
) -> Report:
    from anypad import onnx

    inputs = [read_arrays(path) for path in paths] if paths else None
    with printing.showing_progress("verifying"):
        return onnx.verify(
            original,
            fixed,
            target,
            inputs=inputs,
            dims=dims,
            time_limit=time_limit,
            accept=parse_names(accept or ()),
        )


def _print_fix(
    report: Report, verification: Report | None, skipped: str, written: list[Path]
) -> None:
    printing.print_pads([report], fix_label="fixed" if written else "fix")
    printing.print_summary([report])
    printing.say()
    if verification is not None:
        printing.say("Verification", "bold")
        printing.print_verification(verification)
    elif skipped:
        printing.say(f"Not verified: {skipped}.", "bold yellow")
    if written:
        printing.say(f"Wrote {' and '.join(map(str, written))}")
    else:
        printing.say("The input was left as it is. To keep the result, give -o another name.")
