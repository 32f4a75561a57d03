"""The `anypad` command. A framework is imported only by the command that needs it."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

import anypad
from anypad import kernel
from anypad.cli.convert import convert
from anypad.cli.explain import Command, explain
from anypad.cli.model_files import check, fix, verify
from anypad.core.termination import unwinding_on_termination

__all__ = ["main"]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (convert, check, fix, verify):
    app.command(no_args_is_help=True)(command)
app.command(cls=Command)(explain)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"anypad {anypad.__version__} ({kernel.describe()})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Make every pad in a model run right on its target."""


def _skip_the_last_collections() -> None:
    # Extensions that come with torch would report their objects as leaked.
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> None:
    # A graph is a million long-lived objects, and the default scans them again and again.
    gc.set_threshold(1_000_000)
    atexit.register(_skip_the_last_collections)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with unwinding_on_termination():
            app(prog_name="anypad")
    except OSError as error:  # A command reports its own files, so this is about stdout.
        # Python would try the same write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        print(f"error: cannot print the report: {error.strerror or error}", file=sys.stderr)
        sys.exit(2)
