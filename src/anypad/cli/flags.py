"""The flags that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from anypad.cli import printing
from anypad.core.errors import PadError
from anypad.targets import ONNX_TARGETS, TARGETS

_FOR_TORCH = [name for name in TARGETS if name not in ONNX_TARGETS]
TARGET_NAMES = f"{', '.join(ONNX_TARGETS)}; for a torch model also {', '.join(_FOR_TORCH)}"


def path_from(text: str) -> Path:
    # A shell leaves the tilde in `--output=~/model.onnx`.
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def _output(text: str) -> Path:
    # A Path forgets the slash, which a shell adds to the name of a Core ML package.
    if os.path.basename(text) in ("", ".") and Path(text).suffix != ".mlpackage":
        with printing.one_line_errors():
            raise PadError(f"cannot write {text!r}: it is a folder; give the name of a file")
    return path_from(text)


Model = Annotated[
    Path, typer.Argument(parser=path_from, metavar="MODEL", help="An .onnx or a .pt2 file.")
]
Target = Annotated[
    list[str], typer.Option("--target", "-t", metavar="NAME", help=f"One of {TARGET_NAMES}.")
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
        parser=path_from,
        metavar="FILE.npz",
        help="Verify with these arrays, named after the inputs, not made-up ones. Repeatable.",
    ),
]
TimeLimit = Annotated[
    int,
    typer.Option(min=1, max=10**6, metavar="SECONDS", help="For each compilation and each run."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
